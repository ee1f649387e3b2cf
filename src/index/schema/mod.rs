//! Creates the user's tables, adopts those that exist, and widens and indexes them.
//!
//! Only an operator's `edit` narrows anything, since the newest schema may arrive first. A table and its entry in the catalog change in one
//! transaction, under the table's exclusive lock. Only a concurrent index build is outside any transaction.

mod adopt;
mod alter;
mod columns;
mod concurrent;
mod dependents;
mod diagnose;
mod edit;
mod evolve;
mod exclusions;
mod existing;
mod fill;
mod follow;
mod learn;
mod origins;
mod preview;
mod remove;
mod reshape;
mod secondary;
mod shards;
mod trial;

use std::collections::BTreeSet;

pub use self::concurrent::build_concurrently;
pub use self::diagnose::diagnose;
pub use self::edit::{Edit, Editor};
pub use self::evolve::is_ready;
pub use self::existing::has_versions;
pub use self::preview::{Plan, plan};
pub use self::secondary::{IndexBuilds, warn_of_waiting};
use super::ledger::Catalog;
use super::sql::{Connection, Lock};
use super::table::Table;
use crate::config::TableSettings;
use crate::model::{Error, Millis, Result, Tablet};
use crate::policy::archive::manifest::TableManifest;

pub struct Schema<'a> {
    db: &'a mut dyn Connection,
    builds: IndexBuilds,
}

impl<'a> Schema<'a> {
    pub(super) fn new(db: &'a mut dyn Connection, builds: IndexBuilds) -> Self {
        Self { db, builds }
    }

    /// Makes a table fit these changes, and returns its entry. It takes no lock if the table fits already.
    pub(super) fn evolve(
        &mut self,
        name: &str,
        tablets: &[&Tablet],
        settings: &TableSettings,
    ) -> Result<Table> {
        evolve::evolve(self.db, name, tablets, settings, self.builds)
    }

    /// For changes that are written in a transaction which has begun, as a rebuild's are. They may come to a column
    /// that the table lacks, if statements were first read out of order or if the properties have changed.
    pub fn make_room(&mut self, name: &str, tablets: &[Tablet], settings: &TableSettings) -> Result<()> {
        let own: Vec<&Tablet> = tablets.iter().filter(|tablet| tablet.shape().table == name).collect();
        let settings = TableSettings { may_merge: true, indexes: Default::default(), ..settings.clone() };
        self.evolve(name, &own, &settings).map(drop)
    }

    /// Builds the secondary indexes that a table lacks. Its writers wait meanwhile.
    pub fn add_indexes(&mut self, name: &str, settings: &TableSettings) -> Result<()> {
        evolve::evolve(self.db, name, &[], settings, IndexBuilds::InTransaction)?;
        Ok(())
    }

    /// Shuts a table's writers out until the transaction ends.
    pub fn lock(&mut self, name: &str) -> Result<()> {
        self.db.lock(Lock::AlterTable(name))
    }

    /// Drops the tables that a topic fills, and their archive. It fails if another topic fills one too.
    pub fn drop_tables_of(&mut self, topic: &str, now: Millis) -> Result<()> {
        remove::drop_tables_of(self.db, topic, now)
    }

    /// Makes each of a topic's tables that someone has dropped again, empty. It is suspect unless the topic is read
    /// afresh.
    pub fn create_dropped_tables_of(&mut self, topic: &str, is_read_afresh: bool) -> Result<()> {
        remove::create_dropped_tables_of(self.db, topic, is_read_afresh)
    }

    /// What someone has done to a table that keeps it from being read or written, if anything.
    pub fn fault(&mut self, name: &str) -> Result<Option<Error>> {
        diagnose(self.db, name)
    }

    /// The columns of a table that its topic's lists leave out, or have left out since a change last brought them.
    pub fn excluded(&mut self, name: &str, settings: &TableSettings) -> Result<BTreeSet<String>> {
        Ok(exclusions::wanted(&Catalog::new(self.db).existing(name)?, &[], settings))
    }

    /// For an operator's change to a table. To make it rather than plan it, lock the table first.
    pub fn editor(self, name: &str) -> Result<Editor<'a>> {
        Editor::new(self.db, name)
    }

    /// Leaves a table that is empty and fits the manifest. One that exists is not dropped, so that its grants
    /// and views stay.
    ///
    /// `is_same` means that the table's rows came from that archive's own changes. `risk` is told of whatever
    /// would go that the archive cannot bring back, and may refuse.
    pub fn make_empty(
        &mut self,
        manifest: &TableManifest,
        settings: &TableSettings,
        is_same: bool,
        risk: &dyn Fn(&str) -> Result<()>,
    ) -> Result<()> {
        remove::make_empty(self.db, manifest, settings, is_same, risk)
    }
}

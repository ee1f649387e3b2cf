//! Creates the user's tables, adopts those that exist, and widens and indexes them.
//!
//! Only an operator's `edit` narrows anything, since the newest schema may arrive first. A table and its entry in the
//! catalog change in one transaction, under the table's exclusive lock. Only a concurrent index build is outside any
//! transaction.

mod adopt;
mod aids;
mod alter;
mod columns;
mod concurrent;
mod dependents;
mod diagnose;
mod edit;
mod entry;
mod enums;
mod evolve;
mod exclusions;
mod existing;
mod fill;
mod follow;
mod learn;
mod lookalike;
mod natures;
mod origins;
mod preview;
mod rehearsal;
mod remove;
mod reshape;
mod rule_checks;
mod rules;
mod secondary;
mod shards;
mod trial;
mod versions_view;

use std::collections::BTreeSet;

use itertools::Itertools;

pub use self::concurrent::build_concurrently;
pub use self::diagnose::diagnose;
pub use self::edit::{Edit, Editor};
pub use self::existing::has_versions;
pub use self::preview::{Plan, plan};
use self::rule_checks::Occasion;
pub use self::secondary::{Failures, add_indexes};
use super::ledger::Catalog;
use super::sql::{Connection, Lock};
use super::table::Table;
use crate::config::TableSettings;
use crate::model::{Error, Millis, Origin, Result, Tablet};
use crate::policy::archive::manifest::TableManifest;
use crate::policy::shaping::{Indexing, RuleBook};

/// Whether [`Schema::evolve`] would have nothing to do.
pub fn is_ready(table: &Table, tablets: &[&Tablet], settings: &TableSettings) -> bool {
    origins(tablets).all(|origin| rules::are_recorded(table, origin, &settings.rules))
        && evolve::is_ready(table, tablets, settings)
}

/// One origin for each topic that the changes are from.
fn origins<'t>(tablets: &[&'t Tablet]) -> impl Iterator<Item = &'t Origin> {
    tablets.iter().map(|tablet| &tablet.shape().origin).unique_by(|origin| &origin.topic)
}

pub struct Schema<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Schema<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// Makes a table fit these changes, and returns its entry. It takes no lock if the table fits already.
    pub(super) fn evolve(
        &mut self,
        name: &str,
        tablets: &[&Tablet],
        settings: &TableSettings,
        indexing: Indexing,
    ) -> Result<Table> {
        for origin in origins(tablets) {
            rules::follow(self.db, name, origin, &settings.rules, Occasion::Changes)?;
        }
        let first_indexes = if indexing == Indexing::Now { &settings.rules } else { &RuleBook::default() };
        evolve::evolve(self.db, name, tablets, settings, first_indexes)
    }

    /// Whether `Index::prepare` would have nothing to do.
    pub fn is_ready(&mut self, tablets: &[Tablet], settings: &TableSettings) -> Result<bool> {
        for (name, tablets) in tablets.iter().into_group_map_by(|tablet| tablet.shape().table.as_str()) {
            if !Catalog::new(self.db).get(name)?.is_some_and(|table| is_ready(&table, &tablets, settings)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Records the rules under which a topic now fills a table that gets no changes.
    pub(super) fn follow_rules(
        &mut self,
        table: &Table,
        topic: &str,
        settings: &TableSettings,
    ) -> Result<()> {
        let Some(origin) = table.origins.iter().find(|origin| origin.topic == topic) else { return Ok(()) };
        rules::follow(self.db, &table.name, origin, &settings.rules, Occasion::Changes)
    }

    /// Records the rules under which a topic fills a table that is about to be filled again.
    pub fn adopt_rules(&mut self, name: &str, origin: &Origin, settings: &TableSettings) -> Result<()> {
        rules::follow(self.db, name, origin, &settings.rules, Occasion::Refill)
    }

    /// Tells `status` how far the indexes that a topic declares for a table have got. Returns why any is not built.
    pub(super) fn report_indexes(
        &mut self,
        name: &str,
        topic: &str,
        book: &RuleBook,
        failures: &Failures,
        indexing: Indexing,
    ) -> Result<Vec<Error>> {
        let Some(table) = Catalog::new(self.db).get(name)? else { return Ok(Vec::new()) };
        secondary::report(self.db, &table, topic, book, failures, indexing)?;
        Ok(secondary::obstacles(self.db.dialect(), &table, book, failures))
    }

    /// Makes a table fit changes within the transaction that writes them, as a rebuild must. They may bring a column
    /// that the table lacks, if statements were first read out of order or if the properties have changed.
    pub fn make_room(&mut self, name: &str, tablets: &[Tablet], settings: &TableSettings) -> Result<()> {
        let own: Vec<&Tablet> = tablets.iter().filter(|tablet| tablet.shape().table == name).collect();
        let settings = TableSettings { may_merge: true, ..settings.clone() };
        evolve::evolve(self.db, name, &own, &settings, &RuleBook::default()).map(drop)
    }

    /// Builds the secondary indexes that a table lacks. Its writers wait meanwhile.
    pub fn add_indexes(&mut self, name: &str, topic: &str, settings: &TableSettings) -> Result<()> {
        let mut failures = Failures::new();
        add_indexes(self.db, name, &settings.rules, &mut failures)?;
        for obstacle in self.report_indexes(name, topic, &settings.rules, &failures, Indexing::Now)? {
            tracing::warn!(table = name, "{obstacle}");
        }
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

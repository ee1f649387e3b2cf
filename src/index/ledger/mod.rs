//! Freshet's own tables, all named `_freshet_*`. What their entries mean, and the rules by which they change,
//! are in `policy::ledger`; this part stores and locks them.
//!
//! There is a handle for each table. Most entries are JSON that is read, changed and stored whole, so a
//! caller must hold the entry's lock from before it reads until it commits. Steps that span several tables
//! are methods of [`Ledger`] itself.

mod anchors;
mod archive;
mod catalog;
mod completeness;
mod controllers;
mod corrections;
mod counters;
mod cuts;
mod damage;
mod dead_letters;
mod followers;
mod history;
pub mod index_states;
mod json;
mod lock_out;
mod lost_topics;
mod manifest;
mod migrate;
mod outbox;
pub mod own_columns;
mod partitions;
mod register;
mod reset;
mod segments;
mod suspicions;
mod topics;
mod unarchived;
mod unmigrated;
mod view;

use std::collections::BTreeSet;

use self::anchors::Anchors;
pub use self::archive::{ArchiveLedger, new_id};
pub use self::catalog::Catalog;
pub use self::completeness::complete_ms;
use self::controllers::Controllers;
use self::corrections::StoredCorrections;
pub use self::counters::{Counter, Counters};
use self::cuts::Cuts;
use self::dead_letters::DeadLetters;
pub use self::followers::Followers;
pub use self::history::with_other_masks;
pub use self::json::unreadable;
pub use self::lock_out::{check_first_release_gone, lock_out_first_release};
use self::lost_topics::LostTopics;
#[cfg(test)]
pub use self::migrate::Migration;
pub use self::migrate::{Identity, MIGRATIONS, identity, migrate};
pub use self::outbox::{Outbox, all_rows_changed};
use self::partitions::PartitionLedgers;
pub use self::segments::SealedSegment;
use self::segments::Segments;
pub use self::suspicions::{Suspicions, suspect_column, suspect_table};
use self::topics::Topics;
use super::sql::{Connection, Lock};
use crate::model::{Millis, Origin, Result, TopicNumber};
use crate::policy::archive::manifest::Manifest;
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::{TopicLedger, TopicMetadata};
use crate::policy::ledger::view::{LedgerView, UnresolvedCounts};

pub struct Ledger<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    pub fn counters(self) -> Counters<'a> {
        Counters::new(self.db)
    }

    pub fn topics(self) -> Topics<'a> {
        Topics::new(self.db)
    }

    pub fn lost_topics(self) -> LostTopics<'a> {
        LostTopics::new(self.db)
    }

    pub fn partitions(self) -> PartitionLedgers<'a> {
        PartitionLedgers::new(self.db)
    }

    pub fn anchors(self) -> Anchors<'a> {
        Anchors::new(self.db)
    }

    pub fn segments(self) -> Segments<'a> {
        Segments::new(self.db)
    }

    pub fn dead_letters(self) -> DeadLetters<'a> {
        DeadLetters::new(self.db)
    }

    pub fn cuts(self) -> Cuts<'a> {
        Cuts::new(self.db)
    }

    pub fn corrections(self) -> StoredCorrections<'a> {
        StoredCorrections::new(self.db)
    }

    pub fn controllers(self) -> Controllers<'a> {
        Controllers::new(self.db)
    }

    pub fn followers(self) -> Followers<'a> {
        Followers::new(self.db)
    }

    pub fn outbox(self, follower: &'a str) -> Outbox<'a> {
        Outbox::new(self.db, follower)
    }

    pub fn catalog(self) -> Catalog<'a> {
        Catalog::new(self.db)
    }

    pub fn archive(self) -> ArchiveLedger<'a> {
        ArchiveLedger::new(self.db)
    }

    /// `None` if there is no ledger. One whose format is too new is refused.
    pub fn identity(self) -> Result<Option<Identity>> {
        identity(self.db)
    }

    /// Every topic, partition, table and controller, as stored. The unresolved counts are left at zero.
    pub fn view(self) -> Result<LedgerView> {
        view::read(self.db)
    }

    /// The part of the view that says how far the index has got: the topics, their partitions and the groups.
    pub fn progress(self) -> Result<LedgerView> {
        view::read_progress(self.db)
    }

    /// This reads an index entry for each row that has unresolved values, so call it rarely.
    pub fn unresolved_counts(self) -> Result<UnresolvedCounts> {
        view::unresolved_counts(self.db)
    }

    /// The view for a person: with the unresolved counts, and with each topic whose ledger is damaged shown
    /// as failed, even if no controller has found that yet. It needs a read transaction.
    pub fn view_for_status(self, now: Millis) -> Result<LedgerView> {
        view::read_for_status(self.db, now)
    }

    /// Enters a topic in the ledger, or its new partitions, and returns its ledger as stored. It is harmless to
    /// repeat. If the topic cannot be read, as when it was made again or its ledger is damaged, the reason is
    /// stored as its `failure` and is no error here.
    pub fn register(self, name: &str, metadata: &TopicMetadata, now: Millis) -> Result<TopicLedger> {
        register::register(self.db, name, metadata, now)
    }

    /// Forgets how far a topic was read under `number`, which fences whoever is reading it, and clears its
    /// damage. The caller holds the topic's lock, and has yet to store its ledger without that number.
    pub fn reset(self, name: &str, number: TopicNumber) -> Result<()> {
        reset::reset(self.db, name, number)
    }

    /// Only deletes what is kept under a topic's number, for a caller that puts other entries in its place.
    pub fn delete_offsets(self, name: &str, number: TopicNumber) -> Result<()> {
        LostTopics::new(self.db).unmark(name)?;
        reset::delete_offsets(self.db, number)
    }

    /// Makes the owners of a topic's partitions start again from the ledger.
    pub fn fence_owners(self, topic: TopicNumber) -> Result<()> {
        let mut partitions = PartitionLedgers::new(self.db);
        let mut ledgers = partitions.lock_all(topic)?;
        for ledger in ledgers.values_mut() {
            ledger.epoch = ledger.epoch.next();
            ledger.owner = None;
        }
        partitions.store(topic, &ledgers)
    }

    /// Withdraws every suspicion of a topic's tables, when an operator says that they have been mended.
    pub fn clear_suspicions(self, topic: &str) -> Result<()> {
        let suspect = Suspicions::new(self.db).all()?;
        let mut tables = Catalog::new(self.db).tables_of(topic)?;
        tables.retain(|table| suspect.contains_key(&table.id));
        for table in &tables {
            self.db.lock(Lock::UseTable(&table.name))?;
        }
        for table in &tables {
            self.db.lock(Lock::Notes(&table.name))?;
            Suspicions::new(self.db).clear(table.id)?;
        }
        Ok(())
    }

    /// All that a rebuild needs besides the files. It fails if the ledger is damaged.
    pub fn manifest(self, now: Millis) -> Result<Manifest> {
        manifest::read(self.db, now)
    }

    /// The partitions of these topics, leaving out any topic that has been removed.
    pub fn partitions_of(self, topics: &BTreeSet<String>) -> Result<Vec<PartitionLedger>> {
        let mut partitions = Vec::new();
        for name in topics {
            if let Some(topic) = Topics::new(self.db).get(name)?.filter(|topic| topic.is_wanted(true)) {
                partitions.extend(PartitionLedgers::new(self.db).of(topic.log)?.into_values());
            }
        }
        Ok(partitions)
    }

    /// The time up to which every partition that feeds a table with these origins is complete, if any.
    pub fn complete_ms(self, origins: &[Origin]) -> Result<Option<Millis>> {
        complete_ms(self.db, origins)
    }
}

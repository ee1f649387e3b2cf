//! The one write path. Lanes, loads, replays and rebuilds all write rows through [`Rows`].
//!
//! The tables come out the same in whatever order, batching and repetition the changes arrive. The one
//! exception is a key change that has lost its headers: its halves are linked only if they are decoded together.
//!
//! Changes that are not in their table's present shape are first conformed. A write then has two steps:
//!
//! 1. Each key whose newest change is a whole row is written by an upsert that leaves a newer row alone.
//!    Cheaper statements go first, which do the same if a guess is right. Writers do this side by side.
//! 2. Under the lock on the table's notes, so one writer at a time, it *resolves* the other keys: those that are
//!    deleted, partial or moved, or that have a note. Whichever writer comes second sees what the first
//!    committed. If its first step wrote a row over a newer delete marker, it takes that back before any reader
//!    can see it.
//!
//! A table with no key is written wholly in the second step, by `keyless`.
//!
//! Resolving a key change may write to the row of a key in another writer's partition, but only if that row has
//! a note. The first step leaves such rows alone, so that it holds no lock which the second step of another
//! writer needs. Two writers can still deadlock if both have changes to one key. That happens after a topic
//! gains partitions, when `table.key` is not the key that Kafka partitions by, or when several topics or a load
//! fill one table.

mod bisect;
mod exact;
mod fold;
mod keyless;
mod lookup;
mod notes;
mod relatives;
mod removals;
mod resolve;
mod revise;
mod stored;
mod sweep;
mod target;
mod trial;
mod truncate;
mod version_sql;
mod witness;
mod write;

use std::collections::HashMap;

#[cfg(feature = "internals")]
pub use self::fold::Fold;
pub use self::lookup::{Lookup, read_typed, typed};
pub use self::notes::{Notes, tables_with_notes};
pub use self::removals::Removals;
pub use self::revise::Reviser;
pub use self::stored::{StoredRows, check_row_security};
pub use self::trial::write_rows_alone;
use super::ledger::Catalog;
use super::sql::Connection;
use crate::model::{LaneKind, Millis, Result, Selection, SortedBatch, Tablet};
use crate::policy::follow::Queue;
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::ledger::sweep::{SweepPage, Swept};

pub struct Rows<'a> {
    db: &'a mut dyn Connection,
    /// Set to a table's name when a statement on that table fails.
    blamed: &'a mut Option<String>,
    queue: Queue,
}

impl<'a> Rows<'a> {
    pub(super) fn new(db: &'a mut dyn Connection, blamed: &'a mut Option<String>) -> Self {
        Self { db, blamed, queue: Queue::default() }
    }

    /// Says which kind of lane has read the changes, since followers send the head's changes before backfill's.
    pub fn of_lane(self, lane: LaneKind) -> Self {
        Self { queue: lane.into(), ..self }
    }

    /// Sorts the changes and writes them all.
    pub fn write(&mut self, tablets: &[Tablet]) -> Result<()> {
        self.write_selection(&SortedBatch::new(tablets.to_vec()).all())
    }

    /// Writes changes that `Index::prepare` has made room for. Lock any partitions first.
    pub fn write_selection(&mut self, selection: &Selection<'_>) -> Result<()> {
        write::write(self.db, selection, &HashMap::new(), self.queue, self.blamed)
    }

    /// Drops the notes on one page of a table that no change can need any more. Those with unresolved values
    /// stay, to be counted. Any controller may do this at any time. It fails as `Damaged` if the ledger of a
    /// topic that fills the table is.
    pub fn sweep(&mut self, page: &SweepPage) -> Result<Swept> {
        sweep::sweep(self.db, page)
    }

    /// Whether an update or a delete of a table with no key has yet to find its row.
    pub fn has_free_removal(&mut self, name: &str) -> Result<bool> {
        let table = Catalog::new(self.db).existing(name)?;
        Removals::new(self.db, table.id).has_free_before(Millis::MAX)
    }

    pub(super) fn find_refused(&mut self, tablets: &[Tablet], max: usize) -> Result<Refusals> {
        bisect::find_refused(self.db, tablets, max)
    }
}

//! Whether a group's cuts are states that the source had, and when they are again after a reason to doubt it.
//!
//! Two things are kept apart. *Doubt* is what readers are told. *Being counted* is what allows a record at an old
//! position to be left out as a copy, which would lose it if it had never been applied.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::reason::Reason;
use super::truncates::Truncates;
use crate::model::{Millis, SnapshotRow, SnapshotStage, TableHash};

/// An incremental snapshot is taken to be over once it has sent nothing for this long.
const INCREMENTAL_PAUSE_MS: Millis = 5000;
/// Where brokers date the records, a snapshot's last rows may be dated after the first END. This allows for that even
/// if `index.lag.timestamp.buffer.ms` is less.
const REORDERING_MS: Millis = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trust {
    pub doubt: Option<Doubt>,
    /// Records that are dated up to this are loose, and their transactions are waived. It is 0 for a group that has
    /// been counted from its first record.
    pub waived_ms: Millis,
    /// Set while some passed transaction may have records that are yet to come. No such record that is known
    /// of is dated after this.
    pub uncounted_ms: Option<Millis>,
    /// When the source committed the newest change that was applied without being counted, or 0.
    uncounted_source_ms: Millis,
    pub unblocked: Option<Unblocked>,
    /// The tables whose changes have been passed over as not mirrored.
    pub unawaited: BTreeSet<TableHash>,
    pub has_watermarks: bool,
    /// The date of the latest END that was a copy and counted no changes. The transaction after it may be numbered anew.
    pub empty_copy_ms: Option<Millis>,
    pub truncates: Truncates,
    snapshot: Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub reason: Reason,
    /// The doubt lasts until every partition has been read past this time, and the group is counted.
    pub until_ms: Millis,
}

/// The last time that an operator unblocked the group.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unblocked {
    pub at_ms: Millis,
    /// The source's time of the newest transaction that was waived for it.
    pub source_ms: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Snapshot {
    /// A snapshot is under way while the newest of its rows is later than the newest sign of its end.
    row_ms: Millis,
    ended_ms: Millis,
    /// Where in the source's log the first snapshot was taken, and the date of the first END. A snapshot at another place,
    /// or after that END, may mean that the connector has lost its offset, and with it some deletes.
    position: Option<u64>,
    first_end_ms: Option<Millis>,
    newest_row_ms: Millis,
    /// Set from the first sign of such a second snapshot until the doubt ends.
    is_second: bool,
}

impl Snapshot {
    /// Whether a row of this date was sent after a transaction.
    fn follows_first_end(&self, row_ms: Millis, buffer_ms: Millis) -> bool {
        self.first_end_ms.is_some_and(|end_ms| end_ms + buffer_ms.max(REORDERING_MS) < row_ms)
    }
}

impl Trust {
    /// For a group that has no cut to go on from. Its partitions may have been read up to records of this date, or
    /// not at all if that is 0.
    pub fn joining(read_ms: Millis) -> Self {
        let mut trust = Self::default();
        // A doubt until 0 never ends. The first snapshot or transaction gives it a real time.
        trust.raise(Reason::Starting, 0);
        if read_ms > 0 {
            trust.waive(read_ms);
        }
        trust
    }

    /// Whether the topic's name ends in that of a table whose changes have been passed over.
    pub fn has_passed_over(&self, topic: &str) -> bool {
        topic.match_indices('.').any(|(at, _)| self.unawaited.contains(&TableHash::of(&topic[at + 1..])))
    }

    pub fn is_counted(&self) -> bool {
        self.uncounted_ms.is_none()
    }

    pub fn raise(&mut self, reason: Reason, until_ms: Millis) {
        let doubt = self.doubt.get_or_insert(Doubt { reason, until_ms });
        doubt.until_ms = doubt.until_ms.max(until_ms);
        doubt.reason = doubt.reason.max(reason);
    }

    /// Gives up counting what is dated up to `until_ms`.
    pub fn waive(&mut self, until_ms: Millis) {
        self.waived_ms = self.waived_ms.max(until_ms);
        self.lose_count(until_ms);
    }

    pub fn stop_counting(&mut self, dated_ms: Millis) {
        self.uncounted_ms = self.uncounted_ms.max(Some(dated_ms));
    }

    /// For something of this date that is applied without being counted. If it is a copy it turns a row back, and only
    /// a later transaction shows that the connector has sent all that follows it again.
    pub fn lose_count(&mut self, dated_ms: Millis) {
        self.stop_counting(dated_ms);
        self.raise(Reason::Starting, dated_ms);
    }

    /// For a change that is applied without being counted. A commit time that is later than the record's own date is
    /// not believed, since a source that reports it in the wrong time zone would keep the group in doubt for hours.
    pub fn see_uncounted(&mut self, source_ms: Millis, dated_ms: Millis) {
        self.uncounted_source_ms = self.uncounted_source_ms.max(source_ms.min(dated_ms));
    }

    /// Call this once every copy has been read. Returns whether a truncate may have left rows that it should have erased.
    pub fn count_again(&mut self) -> bool {
        self.uncounted_ms = None;
        self.truncates.conclude()
    }

    /// Whether a transaction of this commit time is later at the source than the changes that were not counted.
    ///
    /// A witness was only sent after them. It may have been committed before them, if a crash lost its BEGIN and its END
    /// and the connector has sent it again.
    pub fn is_past_uncounted(&self, source_ms: Millis) -> bool {
        self.uncounted_source_ms == 0 || source_ms > self.uncounted_source_ms
    }

    /// Returns whether the row is of a second snapshot.
    pub fn take_snapshot_row(&mut self, row: SnapshotRow, dated_ms: Millis, buffer_ms: Millis) -> bool {
        match row.stage {
            SnapshotStage::Incremental => {
                self.raise(Reason::Snapshot, dated_ms + INCREMENTAL_PAUSE_MS);
                return false;
            }
            SnapshotStage::Ongoing => self.snapshot.row_ms = self.snapshot.row_ms.max(dated_ms),
            SnapshotStage::Last => self.end_snapshot(dated_ms),
        }
        self.raise(Reason::Snapshot, dated_ms);
        let snapshot = &mut self.snapshot;
        snapshot.newest_row_ms = snapshot.newest_row_ms.max(dated_ms);
        let is_second = *snapshot.position.get_or_insert(row.position) != row.position
            || snapshot.follows_first_end(dated_ms, buffer_ms);
        snapshot.is_second |= is_second;
        is_second
    }

    /// A connector sends no transaction during a snapshot. Returns whether the END shows that rows which have been read
    /// were of a second snapshot.
    pub fn take_end(&mut self, dated_ms: Millis, buffer_ms: Millis) -> bool {
        self.end_snapshot(dated_ms);
        if self.snapshot.first_end_ms.is_some() {
            return false;
        }
        self.snapshot.first_end_ms = Some(dated_ms);
        let is_second = self.snapshot.follows_first_end(self.snapshot.newest_row_ms, buffer_ms);
        self.snapshot.is_second |= is_second;
        is_second
    }

    fn end_snapshot(&mut self, dated_ms: Millis) {
        self.snapshot.ended_ms = self.snapshot.ended_ms.max(dated_ms);
    }

    /// Whether a transaction that ended at this time was sent after all the records that were not counted. If its
    /// connector was restarted in between, it has sent those again first.
    pub fn is_witness(&self, ended_ms: Millis, buffer_ms: Millis) -> bool {
        self.uncounted_ms.is_some_and(|uncounted_ms| ended_ms > uncounted_ms + buffer_ms)
    }

    /// Whether the doubt is over, given that every record that is dated before the barrier is in the cut.
    pub fn is_doubt_over(&self, barrier_ms: Millis) -> bool {
        self.doubt.is_some_and(|doubt| barrier_ms > doubt.until_ms) && self.needs_only_time()
    }

    /// Whether there is a doubt that will end even if the source sends nothing more.
    pub fn needs_only_time(&self) -> bool {
        self.doubt.is_some_and(|doubt| doubt.until_ms > 0)
            && self.is_counted()
            && self.snapshot.row_ms <= self.snapshot.ended_ms
    }

    /// Returns whether there was a second snapshot meanwhile.
    pub fn end_doubt(&mut self) -> bool {
        self.doubt = None;
        std::mem::take(&mut self.snapshot.is_second)
    }
}

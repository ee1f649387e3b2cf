//! Tells one partition's repeated batches from its other records, by their timestamps.
//!
//! A producer that is not idempotent repeats a batch with the timestamps that it had. A restarted connector also sends
//! copies, but dates them anew, and sends them all before it goes on with an incremental snapshot.

use crate::model::{Millis, Offset};

/// Each field in milliseconds is the newest timestamp among some of the partition's records. The first three include
/// all the records before the head that the lane began with.
pub struct Repeats {
    /// All records.
    newest_ms: Millis,
    /// The changes that are to be applied, other than snapshot rows.
    changed_ms: Millis,
    /// Those of them that have been added to their transactions.
    counted_ms: Millis,
    /// The copies from repeated batches that are to be applied.
    repeated_ms: Millis,
    open_snapshot_row: Option<Offset>,
}

impl Repeats {
    pub fn new(before_head_ms: Millis) -> Self {
        Self {
            newest_ms: before_head_ms,
            changed_ms: before_head_ms,
            counted_ms: before_head_ms,
            repeated_ms: 0,
            open_snapshot_row: None,
        }
    }

    pub fn newest_ms(&self) -> Millis {
        self.newest_ms
    }

    /// Takes in any record, before the method for its kind does.
    pub fn see_record(&mut self, dated_ms: Millis) {
        self.newest_ms = self.newest_ms.max(dated_ms);
        if dated_ms > self.changed_ms {
            self.end_batch();
        }
    }

    /// A row that is newer than every change so far cannot undo one, even if it is a repeat.
    pub fn see_snapshot_row(&mut self, offset: Offset, dated_ms: Millis) {
        self.open_snapshot_row = (dated_ms <= self.changed_ms).then_some(offset);
    }

    pub fn see_counted_change(&mut self, dated_ms: Millis) {
        self.see_change(dated_ms);
        self.counted_ms = self.counted_ms.max(dated_ms);
        self.end_batch();
    }

    /// Takes in a change that is to be applied, whether or not it is counted.
    pub fn see_change(&mut self, dated_ms: Millis) {
        self.changed_ms = self.changed_ms.max(dated_ms);
    }

    /// Takes in a copy from a repeated batch that is to be applied.
    pub fn see_repeat(&mut self, dated_ms: Millis) {
        self.repeated_ms = self.repeated_ms.max(dated_ms);
    }

    /// No record that is yet to come is in one repeated batch with those so far.
    pub fn end_batch(&mut self) {
        self.open_snapshot_row = None;
    }

    /// The offset of a snapshot row that may be a repeat, for as long as the records after it may be the rest of its
    /// batch. No cut passes it, so that this is known again after a crash.
    pub fn open_snapshot_row(&self) -> Option<Offset> {
        self.open_snapshot_row
    }

    /// Whether a copy of this date is from a repeated batch.
    pub fn is_repeat(&self, dated_ms: Millis) -> bool {
        dated_ms <= self.counted_ms
    }

    /// Whether a change of this date may have a repeat that is applied as well.
    pub fn may_have_repeat(&self, dated_ms: Millis) -> bool {
        dated_ms <= self.repeated_ms
    }
}

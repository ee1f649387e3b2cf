//! A partition that this controller has claimed.

use crate::model::{Millis, Offset};
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::watermark::{EndOffset, Watermark};

/// A partition counts as caught up if it has reached an end that was seen this recently.
const CAUGHT_UP_MS: Millis = 5000;

/// Where a partition ended when Kafka was asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct End {
    pub seen: EndOffset,
    /// The last stable offset, which is lower than the true end while a transaction is open.
    pub stable: Offset,
}

#[derive(Clone, Debug)]
pub struct Owned {
    /// As this controller last saw it committed. After a lost reply the index may be further on.
    pub ledger: PartitionLedger,
    pub watermark: Watermark,
    pub end: Option<End>,
    /// A head lane does not start until it has been decided whether it jumps first.
    pub may_start: bool,
}

impl Owned {
    pub fn new(ledger: PartitionLedger) -> Self {
        Self { watermark: Watermark::resume(ledger.watermark_ms), ledger, end: None, may_start: false }
    }

    pub fn see_end(&mut self, end: End, buffer_ms: Millis) {
        self.end = Some(end);
        // An end below the head is either old news or belongs to a recreated topic, and proves nothing.
        if end.seen.end >= self.ledger.head {
            self.watermark.sight(end.seen, self.ledger.head, buffer_ms);
        }
    }

    pub fn has_caught_up(&self, now_ms: Millis) -> bool {
        now_ms - self.watermark.reached_ms() <= CAUGHT_UP_MS
    }

    /// Raises a ledger's watermark to the one that is known in memory.
    pub fn raise_watermark(&self, ledger: &mut PartitionLedger) {
        ledger.watermark_ms = ledger.watermark_ms.max(self.watermark.ms());
    }

    /// Copies into a ledger the anchor, the end offset and whether it has caught up, which memory knows first.
    pub fn annotate(&self, ledger: &mut PartitionLedger, now_ms: Millis) {
        ledger.anchor = ledger.anchor.max(self.ledger.anchor);
        ledger.caught_up |= self.has_caught_up(now_ms);
        if let Some(End { seen, stable }) = self.end {
            ledger.end = seen.end;
            ledger.held = seen.end - stable.max(ledger.head).min(seen.end);
        }
    }
}

//! One lane: where it stands in its partition, and what it has read since the last chunk.

use crate::model::{Anchor, Millis, Offset, Span};
use crate::policy::memory::window::LaneTime;
use crate::scheduler::LaneRange;
use crate::telemetry::now_ms;

pub struct Lane {
    /// The span that is being read: from the end of the last closed span to the next offset.
    pub open: Span,
    pub end: Offset,
    pub time: LaneTime,
    /// Whether the consumer has the partition.
    pub is_fetching: bool,
    /// False while the scan window or the topic's group pauses the lane.
    pub may_fetch: bool,
    /// Paused for a moment, so that other lanes get a fetch.
    pub is_yielding: bool,
    /// Where it stood when the lanes' progress was last compared.
    pub compared_at: Offset,
    /// See [`Start::unread_from`](crate::kafka::Start::unread_from).
    pub unread_from: Offset,
    previous_ms: Millis,
    /// The latest anchor among the ledger's and those of the closed spans.
    anchor: Option<Anchor>,
}

impl Lane {
    pub fn new(range: LaneRange) -> Self {
        Self {
            open: Span::empty(range.partition, range.offsets.from),
            end: range.offsets.to,
            time: LaneTime::default(),
            is_fetching: false,
            may_fetch: range.may_fetch,
            is_yielding: false,
            compared_at: range.offsets.from,
            previous_ms: 0,
            anchor: range.anchor,
            unread_from: range.unread_from,
        }
    }

    pub fn next(&self) -> Offset {
        self.open.range.to
    }

    /// The record that the partition must still have, for the lane to go on.
    pub fn anchor(&self) -> Option<Anchor> {
        self.anchor.max(self.open.anchor)
    }

    pub fn is_done(&self) -> bool {
        self.next() >= self.end
    }

    /// Passes over offsets that hold no record: markers, aborted records, what compaction took.
    pub fn pass_to(&mut self, offset: Offset) {
        self.open.range.to = self.next().max(offset.min(self.end));
    }

    /// Counts the record at the next offset. Returns whether it is dated before the last one.
    /// `clock_ms` is a recent reading of the clock, and is read again only if the record seems to be later.
    #[inline]
    pub fn count(
        &mut self,
        timestamp_ms: Millis,
        bytes: usize,
        is_barrier: bool,
        clock_ms: &mut Millis,
    ) -> bool {
        if timestamp_ms > *clock_ms {
            *clock_ms = now_ms();
        }
        self.time.read(timestamp_ms, is_barrier, *clock_ms);
        let span = &mut self.open;
        // A record from the future says nothing about how fresh the lane is.
        if (1..=*clock_ms).contains(&timestamp_ms) {
            span.last_ms = timestamp_ms;
        }
        let heard_ms = if timestamp_ms > 0 { timestamp_ms.min(*clock_ms) } else { now_ms() };
        span.heard_ms = span.heard_ms.max(heard_ms);
        if span.records == 0 {
            span.first_ms = timestamp_ms;
        }
        span.range.to += 1;
        span.records += 1;
        span.bytes += bytes as u64;
        timestamp_ms < std::mem::replace(&mut self.previous_ms, timestamp_ms)
    }

    /// `None` if the lane has not moved since the last span.
    pub fn close_span(&mut self) -> Option<Span> {
        if self.open.range.is_empty() {
            return None;
        }
        self.anchor = self.anchor();
        let next = Span::empty(self.open.partition, self.next());
        Some(std::mem::replace(&mut self.open, next))
    }
}

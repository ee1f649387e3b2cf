//! The account of one partition's offsets.
//!
//! Every offset from `start` to `head` is in exactly one place: a gap, a lost range, an open segment
//! or a sealed one. Each step here keeps that true, and repeating a step changes nothing, so a commit
//! whose reply was lost can simply be tried again.

use serde::{Deserialize, Serialize};

use crate::model::{Anchor, Epoch, Error, LaneKind, Millis, Offset, OffsetRange, Result, Span};
use crate::policy::breaker::Breaker;
use crate::policy::unknown::UnknownFields;

const STALLED_MS: Millis = 30_000;
/// A gap's pace is measured over no more than this, so that it follows a change of the limit on backfill's rate.
const PACE_MS: Millis = 60_000;

/// Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartitionLedger {
    /// Rises with each claim. A write must present the epoch that it claimed.
    pub epoch: Epoch,
    pub owner: Option<String>,
    pub start: Offset,
    /// The next offset for the head lane.
    pub head: Offset,
    /// Applied by the head lane and not yet sealed.
    pub open: Option<Segment>,
    /// Oldest first. Neighbours stay apart, since a backfill lane knows its gap by where it ends.
    pub gaps: Vec<Gap>,
    /// Counts the backfill turns that wrote rows without moving a gap, so that a failover which takes one back shows.
    pub turns: u64,
    pub lost: Vec<OffsetRange>,
    /// The lost offsets that an operator has repaired.
    pub acknowledged: Vec<OffsetRange>,
    /// How many sealed segments the ledger lists.
    pub segments: i64,
    /// How many of those have their files in the store.
    pub archived: i64,
    /// Applied, but gone from Kafka before they could be archived.
    pub missed: Vec<OffsetRange>,
    /// How many dead letters are pending.
    pub dead_letters: i64,
    pub caught_up: bool,
    pub jumps: u64,
    pub jumped_ms: Millis,
    pub collisions: u32,
    /// The last of the topic's jump requests that has been served here.
    pub jump_request: u64,
    /// Why the partition is behind and still reads in order.
    pub refused: Option<Breaker>,
    /// The end of the log when the owner last wrote.
    pub end: Offset,
    /// How many offsets before `end` an open transaction held back.
    pub held: i64,
    /// The head has applied everything that was produced before this time.
    pub watermark_ms: Millis,
    /// The newest timestamp among the head's records, heartbeats included, but no later than when they were read. After a
    /// cut it may be that of the first change beyond the head.
    pub record_ms: Millis,
    /// When the source committed the head's last change.
    pub source_ms: Millis,
    /// The latest commit time of any applied change. Release 0.1 drops this field, which leaves `source_ms` to go by.
    pub newest_source_ms: Millis,
    /// The last record that has been applied, by any lane. It has a table of its own, which only the owner reads.
    #[serde(skip)]
    pub anchor: Option<Anchor>,
    /// No later record has been applied. Release 0.1 applies records and leaves the anchor behind, but it also drops this field.
    pub is_anchor_last: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gap {
    /// What the jump skipped.
    pub skipped: OffsetRange,
    /// The next offset for the backfill lane.
    pub next: Offset,
    pub open: Option<Segment>,
    pub opened_ms: Millis,
    /// Nothing that was produced before this time is still in the gap.
    pub complete_ms: Millis,
    /// The time and offset from which the pace is measured.
    pub paced_from: Option<(Millis, Offset)>,
    pub advanced_ms: Millis,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub range: OffsetRange,
    pub rows: u64,
    pub bytes: u64,
    pub opened_ms: Millis,
    /// The timestamp of its first record, or 0.
    #[serde(default)]
    pub first_ms: Millis,
}

/// A segment is sealed when it reaches any of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SealLimits {
    pub rows: u64,
    pub bytes: u64,
    pub age_ms: Millis,
}

impl Gap {
    pub fn remaining(&self) -> OffsetRange {
        OffsetRange::new(self.next, self.skipped.to)
    }

    /// Offsets filled per second of late, the waits between turns included. `None` until there is a measure.
    pub fn pace(&self) -> Option<f64> {
        let (since_ms, from) = self.paced_from?;
        let seconds = (self.advanced_ms - since_ms) as f64 / 1000.0;
        (seconds > 0.0).then(|| (self.next - from) as f64 / seconds)
    }

    pub fn is_stalled(&self, now: Millis) -> bool {
        now - self.advanced_ms > STALLED_MS
    }

    fn record_progress(&mut self, span: &Span, now: Millis) {
        // Time spent down, or waiting behind other gaps, says nothing about the pace from here on.
        if self.paced_from.is_none_or(|(since_ms, _)| since_ms == now) || self.is_stalled(now) {
            self.paced_from = Some((now, span.range.to));
        }
        if let Some((since_ms, from)) = &mut self.paced_from
            && now - *since_ms > PACE_MS
        {
            *since_ms = since_ms.midpoint(now);
            *from = Offset(from.0.midpoint(span.range.to.0));
        }
        self.advanced_ms = now;
        self.complete_ms = self.complete_ms.max(span.last_ms.min(self.opened_ms));
    }
}

impl PartitionLedger {
    pub fn starting_at(start: Offset) -> Self {
        Self { start, head: start, end: start, ..Self::default() }
    }

    pub fn claim(&mut self, owner: &str) {
        self.epoch = self.epoch.next();
        self.owner = Some(owner.to_owned());
    }

    pub fn check_epoch(&self, claimed: Epoch) -> Result<()> {
        if self.epoch == claimed {
            return Ok(());
        }
        Err(Error::fenced(format!(
            "claimed since by {}",
            self.owner.as_deref().unwrap_or("a command or another controller")
        )))
    }

    /// A failover or a restore can take commits back. Rows and ledger go together, so claiming afresh mends it.
    pub fn check_follows(&self, earlier: &Self) -> Result<()> {
        if self.head >= earlier.head
            && self.complete_to() >= earlier.complete_to()
            && self.turns >= earlier.turns
        {
            return Ok(());
        }
        Err(Error::fenced("the ledger has gone back, as after a failover of the index"))
    }

    /// Every offset below this is applied or lost. Kafka's committed offset never passes it.
    pub fn complete_to(&self) -> Offset {
        self.gaps.first().map_or(self.head, |gap| gap.next)
    }

    /// The first offset after the anchor that may hold a record, though the head has passed it. `MAX` if there is none.
    pub fn unread_from(&self) -> Offset {
        let Some(anchor) = self.anchor else { return Offset::MAX };
        if !self.is_anchor_last {
            return anchor.offset + 1;
        }
        self.gaps.iter().map(|gap| gap.next).find(|next| *next > anchor.offset).unwrap_or(Offset::MAX)
    }

    pub fn has_passed(&self, offset: Offset) -> bool {
        offset < self.head && !self.gaps.iter().any(|gap| gap.remaining().contains(offset))
    }

    /// Whether every offset of a range is applied or lost.
    pub fn has_passed_all(&self, range: OffsetRange) -> bool {
        range.to <= self.head && self.gaps.iter().all(|gap| gap.remaining().within(range).is_empty())
    }

    /// The lost ranges that no operator has repaired.
    pub fn unrepaired(&self) -> impl Iterator<Item = OffsetRange> {
        self.lost.iter().flat_map(|lost| lost.without(&self.acknowledged))
    }

    pub fn gap_offsets(&self) -> i64 {
        self.gaps.iter().map(|gap| gap.remaining().len()).sum()
    }

    /// The time up to which nothing is missing, given how fresh the head is.
    pub fn complete_ms(&self, watermark_ms: Millis) -> Millis {
        self.gaps.iter().map(|gap| gap.complete_ms).fold(watermark_ms, Millis::min)
    }

    /// Records what a lane has read, and returns the segments that this seals.
    pub fn advance(
        &mut self,
        lane: LaneKind,
        span: &Span,
        limits: SealLimits,
        now: Millis,
    ) -> Result<Vec<Segment>> {
        self.anchor = self.anchor.max(span.anchor);
        self.is_anchor_last |= lane == LaneKind::Head && span.anchor.is_some();
        let ends_in = |gap: &Gap| gap.next < span.range.to && span.range.to <= gap.skipped.to;
        let (next, open) = match lane {
            LaneKind::Head => (&mut self.head, &mut self.open),
            LaneKind::Backfill => {
                let Some(gap) = self.gaps.iter_mut().find(|gap| ends_in(gap)) else { return Ok(Vec::new()) };
                gap.record_progress(span, now);
                (&mut gap.next, &mut gap.open)
            }
        };
        if span.range.from > *next {
            return Err(Error::fenced(format!(
                "the {} lane read {} but the ledger stands at {next}",
                lane.name(),
                span.range
            )));
        }
        let new = OffsetRange::new(*next, span.range.to);
        if new.is_empty() {
            return Ok(Vec::new());
        }
        *next = new.to;

        let mut sealed = Vec::new();
        sealed.extend(open.take_if(|open| span.lost || open.rows + span.records > limits.rows));
        if span.lost {
            self.lost = OffsetRange::joined(self.lost.iter().copied().chain([new]));
        } else {
            let segment =
                open.get_or_insert(Segment { range: new, rows: 0, bytes: 0, opened_ms: now, first_ms: 0 });
            if segment.rows == 0 {
                segment.first_ms = span.first_ms;
            }
            segment.range.to = new.to;
            segment.rows += span.records;
            segment.bytes += span.bytes;
        }
        self.newest_source_ms = self.newest_source_ms.max(span.newest_source_ms);
        if lane == LaneKind::Head {
            self.record_ms = self.record_ms.max(span.heard_ms);
            if span.source_ms > 0 {
                self.source_ms = span.source_ms;
            }
        }
        sealed.extend(self.gaps.extract_if(.., |gap| gap.remaining().is_empty()).filter_map(|gap| gap.open));
        if self.gaps.is_empty() {
            self.collisions = 0;
        }
        sealed.extend(self.seal_due(limits, now));
        Ok(sealed)
    }

    /// Moves the head to `to` and opens a gap behind it, in one step. Returns the head's last segment.
    pub fn jump(&mut self, to: Offset, oldest_ms: Millis, now: Millis) -> Option<Segment> {
        assert!(to > self.head, "a jump goes forwards");
        self.collisions += u32::from(!self.gaps.is_empty());
        self.gaps.push(Gap {
            skipped: OffsetRange::new(self.head, to),
            next: self.head,
            opened_ms: now,
            advanced_ms: now,
            complete_ms: if self.watermark_ms > 0 { self.watermark_ms } else { oldest_ms },
            ..Gap::default()
        });
        self.head = to;
        self.jumps += 1;
        self.jumped_ms = now;
        self.refused = None;
        self.open.take()
    }

    pub fn seal_due(&mut self, limits: SealLimits, now: Millis) -> Vec<Segment> {
        self.seal_if(|open| {
            open.rows >= limits.rows || open.bytes >= limits.bytes || now - open.opened_ms >= limits.age_ms
        })
    }

    /// Gives the partition up at a clean stop.
    pub fn release(&mut self) -> Vec<Segment> {
        self.owner = None;
        self.seal_all()
    }

    pub fn seal_all(&mut self) -> Vec<Segment> {
        self.seal_if(|_| true)
    }

    pub fn open_segments(&self) -> impl Iterator<Item = &Segment> {
        self.gaps.iter().map(|gap| &gap.open).chain([&self.open]).flatten()
    }

    /// The ranges that are in the index.
    pub fn applied(&self) -> Vec<OffsetRange> {
        let holes = self.gaps.iter().map(Gap::remaining).chain(self.lost.iter().copied());
        OffsetRange::new(self.start, self.head).without(&holes.collect::<Vec<_>>())
    }

    fn seal_if(&mut self, due: impl Fn(&Segment) -> bool) -> Vec<Segment> {
        let open = self.gaps.iter_mut().map(|gap| &mut gap.open).chain([&mut self.open]);
        open.filter_map(|open| open.take_if(|segment| due(segment))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::LaneKind::{Backfill, Head};
    use super::*;

    const LIMITS: SealLimits = SealLimits { rows: 100, bytes: 1000, age_ms: 60_000 };

    fn span(from: i64, to: i64) -> Span {
        Span { range: OffsetRange::of(from, to), records: (to - from) as u64, ..Span::default() }
    }

    fn ranges(segments: Vec<Segment>) -> Vec<(i64, i64)> {
        segments.into_iter().map(|segment| (segment.range.from.0, segment.range.to.0)).collect()
    }

    #[test]
    fn segments_are_sealed_by_rows_size_time_and_a_clean_stop() {
        let mut ledger = PartitionLedger::default();
        let mut advance = |span, now| ranges(ledger.advance(Head, &span, LIMITS, now).unwrap());
        assert_eq!(advance(span(0, 60), 0), []);
        assert_eq!(advance(span(60, 120), 0), [(0, 60)]);
        assert_eq!(advance(Span { bytes: 1000, ..span(120, 121) }, 0), [(60, 121)]);
        assert_eq!(advance(span(121, 122), 0), []);
        assert_eq!(advance(span(122, 123), 60_000), [(121, 123)]);
        assert_eq!(advance(span(123, 124), 60_000), []);
        assert_eq!(ranges(ledger.release()), [(123, 124)]);
    }

    #[test]
    fn a_repeated_span_changes_nothing_and_a_skipping_one_is_refused() {
        let mut ledger = PartitionLedger::default();
        ledger.advance(Head, &span(0, 10), LIMITS, 0).unwrap();
        let before = ledger.clone();
        ledger.advance(Head, &span(0, 10), LIMITS, 0).unwrap();
        assert!(ledger.advance(Head, &span(11, 12), LIMITS, 0).is_err());
        assert_eq!(ledger, before);
    }

    #[test]
    fn a_gap_holds_back_the_complete_offset_until_it_is_filled_or_lost() {
        let mut ledger = PartitionLedger::starting_at(Offset(100));
        ledger.jump(Offset(700), 0, 0);
        ledger.jump(Offset(900), 0, 0);
        assert_eq!((ledger.complete_to(), ledger.collisions), (Offset(100), 1));
        for lost in [span(100, 200), span(200, 650)] {
            ledger.advance(Backfill, &Span { lost: true, ..lost }, LIMITS, 0).unwrap();
        }
        assert_eq!(ranges(ledger.advance(Backfill, &span(650, 700), LIMITS, 0).unwrap()), [(650, 700)]);
        assert_eq!((ledger.complete_to(), ledger.collisions), (Offset(700), 1));
        ledger.advance(Backfill, &span(700, 900), LIMITS, 0).unwrap();
        assert_eq!((ledger.complete_to(), ledger.collisions), (Offset(900), 0));
        assert_eq!(ledger.lost, [OffsetRange::of(100, 650)]);
    }

    #[test]
    fn the_pace_of_a_gap_follows_its_progress() {
        let mut ledger = PartitionLedger::default();
        ledger.jump(Offset(1_000_000), 0, 0);
        let mut pace_after = |from, to, now| {
            ledger.advance(Backfill, &span(from, to), LIMITS, now).unwrap();
            ledger.gaps[0].pace()
        };
        assert_eq!([pace_after(0, 50, 5000), pace_after(50, 100, 5000)], [None, None]);
        assert_eq!(pace_after(100, 600, 5500), Some(1000.0));
        assert_eq!([pace_after(600, 700, 99_000), pace_after(700, 900, 100_000)], [None, Some(200.0)]);
        let mut next = 900;
        for second in 101..=900 {
            let step = if second <= 700 { 200 } else { 2000 };
            pace_after(next, next + step, second * 1000);
            next += step;
        }
        assert!(ledger.gaps[0].pace() > Some(1950.0), "it follows a cap that was raised");
    }

    #[test]
    fn a_ledger_that_has_lost_a_backfill_turn_does_not_follow() {
        let before = PartitionLedger::starting_at(Offset(5));
        let after = PartitionLedger { turns: 1, ..before.clone() };
        assert!(after.check_follows(&before).is_ok() && before.check_follows(&after).is_err());
    }
}

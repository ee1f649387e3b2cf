//! Stretches of a partition's log.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::temporal::Millis;
use super::value::Value;

/// A place in a partition: that of a record, or the one just past the last.
///
/// The distance between two offsets is a count, which is a plain `i64`. An offset is stored and shown as a
/// plain number.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Offset(pub i64);

impl Offset {
    pub const ZERO: Self = Self(0);
    /// Past the end of every partition.
    pub const MAX: Self = Self(i64::MAX);
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, count: i64) -> Self {
        Self(self.0 + count)
    }
}

impl AddAssign<i64> for Offset {
    fn add_assign(&mut self, count: i64) {
        self.0 += count;
    }
}

impl Sub<i64> for Offset {
    type Output = Self;

    fn sub(self, count: i64) -> Self {
        Self(self.0 - count)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// Shows the bare number, because logs and messages print lists of offsets with `{:?}`.
impl fmt::Debug for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl From<Offset> for Value<'_> {
    fn from(offset: Offset) -> Self {
        Self::Int(offset.0)
    }
}

/// The offsets `[from, to)`, written in JSON as `[from, to]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Offset, Offset)", into = "(Offset, Offset)")]
pub struct OffsetRange {
    pub from: Offset,
    pub to: Offset,
}

impl OffsetRange {
    pub fn new(from: Offset, to: Offset) -> Self {
        Self { from, to }
    }

    /// Lets a test write a range with plain numbers.
    #[cfg(test)]
    pub fn of(from: i64, to: i64) -> Self {
        Self::new(Offset(from), Offset(to))
    }

    /// Every offset of the range, in order.
    #[cfg(test)]
    pub fn offsets(self) -> impl DoubleEndedIterator<Item = Offset> + Clone {
        (self.from.0..self.to.0).map(Offset)
    }

    /// The number of offsets. There may be fewer records, since transaction markers and compaction leave holes.
    pub fn len(self) -> i64 {
        self.to.0.saturating_sub(self.from.0).max(0)
    }

    pub fn contains(self, offset: Offset) -> bool {
        (self.from..self.to).contains(&offset)
    }

    /// The offsets that are in both ranges. If there are none, `to` may be less than `from`.
    pub fn within(self, other: Self) -> Self {
        Self::new(self.from.max(other.from), self.to.min(other.to))
    }

    /// The ranges that are left, in order, when the holes are taken out. The holes may overlap.
    pub fn without(self, holes: &[Self]) -> Vec<Self> {
        let mut holes: Vec<_> =
            holes.iter().map(|hole| hole.within(self)).filter(|hole| !hole.is_empty()).collect();
        holes.sort_by_key(|hole| hole.from);
        let mut left = Vec::new();
        let mut from = self.from;
        for hole in holes.into_iter().chain([Self::new(self.to, self.to)]) {
            if from < hole.from {
                left.push(Self::new(from, hole.from));
            }
            from = from.max(hole.to);
        }
        left
    }

    /// The same offsets in as few ranges as can hold them, in order.
    pub fn joined(ranges: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let sorted = ranges.into_iter().filter(|range| !range.is_empty()).sorted_by_key(|range| range.from);
        let join = |earlier: Self, later: Self| {
            if later.from > earlier.to {
                return Err((earlier, later));
            }
            Ok(Self::new(earlier.from, earlier.to.max(later.to)))
        };
        sorted.coalesce(join).collect()
    }

    pub fn is_empty(self) -> bool {
        self.to <= self.from
    }
}

impl From<(Offset, Offset)> for OffsetRange {
    fn from((from, to): (Offset, Offset)) -> Self {
        Self { from, to }
    }
}

impl From<OffsetRange> for (Offset, Offset) {
    fn from(range: OffsetRange) -> Self {
        (range.from, range.to)
    }
}

impl fmt::Display for OffsetRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {})", self.from, self.to)
    }
}

/// A lane reads one partition in order, from one offset on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LaneKind {
    /// Follows the end of the partition.
    Head,
    /// Fills a gap.
    Backfill,
}

impl LaneKind {
    pub const BOTH: [Self; 2] = [Self::Head, Self::Backfill];

    pub fn name(self) -> &'static str {
        match self {
            Self::Head => "head",
            Self::Backfill => "backfill",
        }
    }
}

/// A record's offset, and the epoch of the leader that wrote it. While a partition still has its anchor, it has not been
/// truncated below that offset. Anchors are ordered by offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor {
    pub offset: Offset,
    pub leader_epoch: i32,
}

/// What a lane found in one stretch of a partition. A lane's spans join end to end, holes included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub partition: i32,
    pub range: OffsetRange,
    /// Kafka had deleted these offsets before the lane reached them.
    pub lost: bool,
    pub records: u64,
    pub bytes: u64,
    /// Timestamp of the first record.
    pub first_ms: Millis,
    /// Timestamp of the last record that was not dated in the future.
    pub last_ms: Millis,
    /// The newest timestamp. A record counts as dated when it was read, if that is sooner or it has no timestamp.
    pub heard_ms: Millis,
    /// When the source committed the last change.
    pub source_ms: Millis,
    /// The latest commit time of any change. It is later than `source_ms` if the connector has gone back to resend.
    pub newest_source_ms: Millis,
    /// The last record's anchor, if the broker has leader epochs. All the records of a span have the same epoch.
    pub anchor: Option<Anchor>,
}

impl Span {
    pub fn empty(partition: i32, at: Offset) -> Self {
        Self { partition, range: OffsetRange::new(at, at), ..Self::default() }
    }

    /// Whether a record with this anchor may be added to the span.
    pub fn fits(&self, anchor: Option<Anchor>) -> bool {
        self.anchor.zip(anchor).is_none_or(|(own, other)| own.leader_epoch == other.leader_epoch)
    }

    /// Makes one span of this and the next. `None` if either is lost, something lies between them, or their leaders
    /// differ.
    pub fn join(self, next: Self) -> Option<Self> {
        let known = |first: Millis, otherwise: Millis| if first == 0 { otherwise } else { first };
        let adjoin = self.partition == next.partition && self.range.to == next.range.from;
        if !adjoin || self.lost || next.lost || !self.fits(next.anchor) {
            return None;
        }
        Some(Self {
            range: OffsetRange::new(self.range.from, next.range.to),
            records: self.records + next.records,
            bytes: self.bytes + next.bytes,
            first_ms: known(self.first_ms, next.first_ms),
            last_ms: known(next.last_ms, self.last_ms),
            heard_ms: next.heard_ms.max(self.heard_ms),
            source_ms: known(next.source_ms, self.source_ms),
            newest_source_ms: next.newest_source_ms.max(self.newest_source_ms),
            anchor: self.anchor.max(next.anchor),
            ..self
        })
    }

    /// The parts before and from an offset that lies inside it. Records and bytes are shared out by offsets, and
    /// rounded up. The first part is taken to end at the time of its first record, so that the lag is never understated.
    pub fn split(self, at: Offset) -> (Self, Self) {
        let part = |range: OffsetRange| {
            let share = |total: u64| (total * range.len() as u64).div_ceil(self.range.len() as u64);
            Self { range, records: share(self.records), bytes: share(self.bytes), ..self }
        };
        let before = Self {
            last_ms: self.first_ms.min(self.last_ms),
            source_ms: 0,
            newest_source_ms: 0,
            anchor: self.anchor.map(|last| Anchor { offset: last.offset.min(at - 1), ..last }),
            ..part(OffsetRange::new(self.range.from, at))
        };
        (before, part(OffsetRange::new(at, self.range.to)))
    }
}

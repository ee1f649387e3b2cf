//! Which lanes a topic runs, and how much they have yet to read.

use super::lanes::{LaneRange, ReaderId};
use super::partition::Owned;
use super::topic::Topic;
use super::window::LaneProgress;
use crate::model::{LaneKind, Offset, OffsetRange};

impl Topic {
    pub fn lanes(&self, lane: LaneKind) -> Vec<LaneRange> {
        let may_run = match lane {
            LaneKind::Head => self.member.as_ref().is_none_or(|member| member.may_read),
            LaneKind::Backfill => self.may_backfill,
        };
        if !self.can_read() || !may_run {
            return Vec::new();
        }
        let range = |(&partition, owned): (&i32, &Owned)| {
            let offsets = match lane {
                LaneKind::Head if owned.may_start => OffsetRange::new(owned.ledger.head, Offset::MAX),
                LaneKind::Head => return None,
                LaneKind::Backfill => owned.ledger.gaps.first()?.remaining(),
            };
            let may_fetch = lane == LaneKind::Backfill || !self.is_head_paused(partition);
            Some(LaneRange {
                partition,
                offsets,
                anchor: owned.ledger.anchor,
                unread_from: owned.ledger.unread_from(),
                may_fetch,
            })
        };
        self.owned.iter().filter_map(range).collect()
    }

    /// Whether a head lane is so far ahead that it waits for the others, in its group or else in its topic.
    pub fn is_head_paused(&self, partition: i32) -> bool {
        match &self.member {
            Some(member) => member.paused.contains(&partition),
            None => self.window.is_paused(partition),
        }
    }

    /// The lanes that one reader runs.
    pub fn lanes_of(&self, reader: ReaderId) -> Vec<LaneRange> {
        let mut lanes = self.lanes(reader.lane);
        lanes.retain(|range| reader.reads(self.ledger.log, range.partition));
        lanes
    }

    /// How many offsets a head lane is known to have ahead of it.
    pub fn unread_in(&self, partition: i32) -> i64 {
        let Some((owned, end)) = self.owned.get(&partition).zip(self.ends.get(&partition)) else { return 0 };
        (end.stable - self.queue(LaneKind::Head).position(partition, owned.ledger.head)).max(0)
    }

    /// The offsets that a lane is known to have ahead of it.
    fn unread_by(&self, lane: LaneKind, range: LaneRange) -> OffsetRange {
        let next = self.queue(lane).position(range.partition, range.offsets.from);
        let end = self.ends.get(&range.partition).map_or(next, |end| end.stable);
        OffsetRange::new(next, end.min(range.offsets.to))
    }

    /// How many offsets these lanes are known to have ahead of them.
    pub fn unread(&self, lane: LaneKind) -> i64 {
        self.lanes(lane).into_iter().map(|range| self.unread_by(lane, range).len()).sum()
    }

    pub fn head_progress(&self) -> Vec<LaneProgress> {
        let progress = |range: LaneRange| {
            let unread = self.unread_by(LaneKind::Head, range);
            LaneProgress { partition: range.partition, next: unread.from, is_behind: !unread.is_empty() }
        };
        self.lanes(LaneKind::Head).into_iter().map(progress).collect()
    }
}

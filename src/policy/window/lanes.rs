//! Where each head lane stands in commit time, and which of them the window holds.

use crate::model::Millis;

#[derive(Clone, Copy, Debug, Default)]
pub struct LaneTime {
    /// The latest sound timestamp that it has read.
    read_ms: Option<Millis>,
    has_read: bool,
    /// The time of its last schema change or truncate.
    barrier_ms: Millis,
    /// It has records ahead of it, and is neither idle nor stale.
    pub is_live: bool,
}

impl LaneTime {
    /// Timestamps that are absent, in the future or behind an earlier one do not move a lane.
    #[inline]
    pub fn read(&mut self, timestamp_ms: Millis, is_barrier: bool, now: Millis) {
        self.has_read = true;
        if (1..=now).contains(&timestamp_ms) {
            self.read_ms = self.read_ms.max(Some(timestamp_ms));
        }
        if is_barrier {
            self.barrier_ms = self.read_ms.unwrap_or(0);
        }
    }

    /// From a schema change or a truncate, a lane has a window of its own. The rows that depend on it then
    /// follow without waiting for a lane that has nothing to do with it.
    pub fn is_held(&self, base_ms: Option<Millis>, window_ms: Millis) -> bool {
        self.read_ms
            .zip(base_ms)
            .is_some_and(|(read_ms, base_ms)| read_ms > base_ms.max(self.barrier_ms) + window_ms)
    }
}

/// The time of the slowest live lane, which is thus never held. One that has yet to read anything may be
/// as far behind as any, and counts as 0. One that has read only undated records does not count.
pub fn base_ms(lanes: impl Iterator<Item = LaneTime>) -> Option<Millis> {
    lanes
        .filter(|lane| lane.is_live)
        .filter_map(|lane| if lane.has_read { lane.read_ms } else { Some(0) })
        .min()
}

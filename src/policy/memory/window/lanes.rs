//! Where each head lane stands in commit time, and which of them the window pauses.

use crate::model::Millis;

#[derive(Clone, Copy, Debug, Default)]
pub struct LaneTime {
    read_ms: Option<Millis>,
    /// The last record's timestamp, unless it was absent or in the future.
    last_ms: Option<Millis>,
    has_read: bool,
    /// The time of its last schema change or truncate.
    barrier_ms: Millis,
    /// It has records ahead of it, and is neither idle nor stale.
    pub is_live: bool,
}

impl LaneTime {
    /// A lane stands at the earlier of its last two timestamps, so a single late one cannot get it paused.
    /// While they are absent or in the future, it stands nowhere: it is not paused, and gets no other paused.
    #[inline]
    pub fn read(&mut self, timestamp_ms: Millis, is_barrier: bool, now: Millis) {
        self.has_read = true;
        let sound = if (1..=now).contains(&timestamp_ms) { Some(timestamp_ms) } else { None };
        self.read_ms = match (self.last_ms, sound) {
            (Some(last_ms), Some(ms)) => Some(last_ms.min(ms)),
            (last_ms, ms) => last_ms.or(ms),
        };
        self.last_ms = sound;
        if is_barrier {
            self.barrier_ms = sound.unwrap_or(0);
        }
    }

    /// After a schema change or a truncate, a lane's window counts from that record if the base is earlier. The rows
    /// that depend on the record then follow it without waiting for an unrelated lane.
    pub fn must_pause(&self, base_ms: Option<Millis>, window_ms: Millis) -> bool {
        let (Some(read_ms), Some(base_ms)) = (self.read_ms, base_ms) else { return false };
        read_ms > base_ms.max(self.barrier_ms) + window_ms
    }
}

/// The time of the slowest live lane, which is thus never paused. One that has yet to read anything may be
/// as far behind as any, and counts as 0.
pub fn base_ms(lanes: impl Iterator<Item = LaneTime>) -> Option<Millis> {
    lanes
        .filter(|lane| lane.is_live)
        .filter_map(|lane| if lane.has_read { lane.read_ms } else { Some(0) })
        .min()
}

//! Chooses how long a broker may keep a fetch that has nothing to return.
//!
//! A new record ends the wait at once, so the wait adds no latency. But a partition that is started must let
//! the fetch under way end first, and back-pressure stops and starts partitions all the time. So the wait is
//! usually short. Against that, librdkafka's work on each reply grows with the square of its topics, even if
//! the reply is empty: with 2,000 topics, five replies a second take an eighth of a core. So a consumer with
//! many topics gets a long wait once it has gone a while without a start.

use std::time::{Duration, Instant};

const SHORT_MS: u32 = 200;
const LONG_MS: u32 = 1000;
/// Up to this many topics, the short wait costs little.
const MANY_TOPICS: usize = 800;
/// A change of the wait costs a new consumer, so it is not made in every lull.
const QUIET_PERIOD: Duration = Duration::from_secs(10);

pub struct FetchWait {
    millis: u32,
    last_start_at: Instant,
}

impl FetchWait {
    pub fn new(now: Instant) -> Self {
        Self { millis: SHORT_MS, last_start_at: now }
    }

    pub fn millis(&self) -> u32 {
        self.millis
    }

    /// Call this when a partition is started. Returns whether the wait has changed.
    pub fn observe_start(&mut self, now: Instant) -> bool {
        self.last_start_at = now;
        self.set(SHORT_MS)
    }

    /// Call this when a poll finds nothing, with the number of topics that are assigned. Returns whether the
    /// wait has changed.
    pub fn observe_lull(&mut self, topics: usize, now: Instant) -> bool {
        topics > MANY_TOPICS && now - self.last_start_at >= QUIET_PERIOD && self.set(LONG_MS)
    }

    fn set(&mut self, millis: u32) -> bool {
        std::mem::replace(&mut self.millis, millis) != millis
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_long_only_while_many_topics_go_without_a_start() {
        let origin = Instant::now();
        let at = |seconds| origin + Duration::from_secs(seconds);
        let mut wait = FetchWait::new(origin);
        assert!(!wait.observe_lull(2000, at(9)));
        assert!(!wait.observe_lull(200, at(60)));
        assert_eq!(wait.millis(), SHORT_MS);

        assert!(wait.observe_lull(2000, at(60)));
        assert!(!wait.observe_lull(2000, at(61)));
        assert_eq!(wait.millis(), LONG_MS);

        assert!(wait.observe_start(at(62)));
        assert!(!wait.observe_start(at(63)));
        assert!(!wait.observe_lull(2000, at(72)));
        assert_eq!(wait.millis(), SHORT_MS);
    }
}

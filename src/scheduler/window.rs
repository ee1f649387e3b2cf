//! One topic's scan window: when memory is scarce, head lanes that run far ahead of the slowest are paused.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::config::WindowRules;
use crate::model::{Millis, Offset};
use crate::policy::memory::window::{LaneTime, Reaction, ScanWindow, Usage, base_ms};

pub struct Window {
    size: ScanWindow,
    lanes: BTreeMap<i32, Lane>,
    /// The time of the slowest lane that is expected to move.
    base_ms: Option<Millis>,
    /// How often the topic has had to drop a queue since the last report.
    releases: u32,
}

struct Lane {
    time: LaneTime,
    next: Offset,
    /// Since when the lane has been fetching at `next` without getting a record.
    waiting_since: Instant,
    /// It has waited too long, so it holds no other lane back until it moves.
    is_stale: bool,
    is_paused: bool,
}

/// Where a head lane stands.
#[derive(Clone, Copy)]
pub struct LaneProgress {
    pub partition: i32,
    pub next: Offset,
    /// Kafka has records that it has not read.
    pub is_behind: bool,
}

/// The window as its metrics show it.
pub struct WindowSample {
    pub ms: Millis,
    pub base_ms: Option<Millis>,
    pub paused_lanes: usize,
    pub usage: Usage,
    pub score: f64,
    pub is_in_band: bool,
}

impl Lane {
    fn new(now: Instant) -> Self {
        Self {
            time: LaneTime::default(),
            next: Offset(-1),
            waiting_since: now,
            is_stale: false,
            is_paused: false,
        }
    }
}

impl Window {
    pub fn new(now_ms: Millis) -> Self {
        Self { size: ScanWindow::new(now_ms), lanes: BTreeMap::new(), base_ms: None, releases: 0 }
    }

    pub fn is_paused(&self, partition: i32) -> bool {
        self.lanes.get(&partition).is_some_and(|lane| lane.is_paused)
    }

    pub fn paused_lanes(&self) -> usize {
        self.lanes.values().filter(|lane| lane.is_paused).count()
    }

    /// The window's size, or `None` while memory is so plentiful that the window pauses no lane.
    pub fn applied_ms(&self, rules: WindowRules) -> Option<Millis> {
        (self.size.usage.fast >= rules.from_usage).then_some(self.size.ms)
    }

    /// To be called when the head lanes start again. The time of an old lane would hold the new ones back for good.
    pub fn forget_lanes(&mut self) {
        self.lanes.clear();
        self.base_ms = None;
    }

    pub fn set_time(&mut self, partition: i32, time: LaneTime, now: Instant) {
        self.lanes.entry(partition).or_insert_with(|| Lane::new(now)).time = time;
    }

    pub fn count_release(&mut self) {
        self.releases += 1;
    }

    /// Resizes the window by the part of its share that the topic uses. To be called once a second.
    pub fn report(&mut self, usage: f64, now_ms: Millis) -> Reaction {
        self.size.report(usage, std::mem::take(&mut self.releases), now_ms)
    }

    /// Decides which lanes to pause. Without `has_room` none is being fetched, so none can go stale.
    pub fn update(&mut self, lanes: &[LaneProgress], has_room: bool, rules: WindowRules, now: Instant) {
        for progress in lanes {
            let lane = self.lanes.entry(progress.partition).or_insert_with(|| Lane::new(now));
            if lane.next != progress.next || !progress.is_behind {
                lane.next = progress.next;
                lane.waiting_since = now;
                lane.is_stale = false;
            } else if lane.is_paused || !has_room {
                lane.waiting_since = now;
            } else if now >= lane.waiting_since + rules.stale_after {
                lane.is_stale = true;
            }
            lane.time.is_live = progress.is_behind && !lane.is_stale;
        }
        self.base_ms = base_ms(self.lanes.values().map(|lane| lane.time));
        let applied_ms = self.applied_ms(rules);
        for lane in self.lanes.values_mut() {
            lane.is_paused = applied_ms.is_some_and(|ms| lane.time.must_pause(self.base_ms, ms));
        }
    }

    pub fn sample(&self) -> WindowSample {
        WindowSample {
            ms: self.size.ms,
            base_ms: self.base_ms,
            paused_lanes: self.paused_lanes(),
            usage: self.size.usage,
            score: self.size.score,
            is_in_band: self.size.is_in_band(),
        }
    }
}

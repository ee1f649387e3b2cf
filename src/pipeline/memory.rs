//! Holds the queues to the budget, and reports their usage to each topic's scan window.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::shared::{Board, State};
use super::topic::Topic;
use crate::model::{LaneKind, Millis};
use crate::policy::memory::budget::Holdings;
use crate::policy::memory::window::ScanWindow;
use crate::telemetry::metrics::{BAND_CROSSINGS, RELEASES, WINDOW_ADJUSTMENTS};

/// A write that takes longer than this is not keeping up.
const SLOW_WRITE: Duration = Duration::from_secs(2);
/// How long a topic that has given its memory up waits before it reads again.
const RELEASE_PAUSE: Duration = Duration::from_secs(3);

/// A topic's scan window, and what its head lanes last made of it.
pub struct Scanning {
    pub window: ScanWindow,
    /// The time of each reader's slowest live lane, and how many of its lanes the window holds.
    pub by_reader: BTreeMap<usize, (Option<Millis>, usize)>,
    /// Since the last report.
    releases: u32,
    pub paused_until: Option<Instant>,
}

/// The state of the budget at one moment.
#[derive(Clone, Copy)]
pub struct Room {
    pub share: usize,
    /// For head and backfill lanes: whether they must all wait.
    pub is_spent: [bool; 2],
    pub held: usize,
    /// Most of the budget is unused.
    is_ample: bool,
}

impl Scanning {
    pub fn new(now: Millis) -> Self {
        Self { window: ScanWindow::new(now), by_reader: BTreeMap::new(), releases: 0, paused_until: None }
    }

    pub fn base_ms(&self) -> Option<Millis> {
        self.by_reader.values().filter_map(|(base_ms, _)| *base_ms).min()
    }

    pub fn held_lanes(&self) -> usize {
        self.by_reader.values().map(|(_, held)| held).sum()
    }
}

impl Topic {
    pub fn held_bytes(&self, kind: LaneKind) -> usize {
        let in_flight = self.work.in_flight.filter(|flight| flight.kind == kind);
        self.queue(kind).held_bytes() + in_flight.map_or(0, |flight| flight.bytes)
    }

    /// Whether its lanes of this kind should wait for the index.
    pub fn is_full(&self, kind: LaneKind, room: Room) -> bool {
        self.queue(kind).is_full(room.share / 2) || self.held_bytes(kind) >= room.share
    }

    fn is_stalled(&self) -> bool {
        self.work.backoff.failures() > 0
            || self.work.in_flight.is_some_and(|flight| flight.began.elapsed() > SLOW_WRITE)
    }

    /// The part of its share that the head holds. A batch that is being written at a healthy pace is as
    /// good as gone, so a topic that keeps up stays at a half or less, however long its backlog.
    fn usage(&self, room: Room) -> f64 {
        let waiting = if self.is_stalled() {
            self.held_bytes(LaneKind::Head)
        } else {
            self.head.bytes.min(room.share / 2)
        };
        // Many topics that hold next to nothing make shares small, which is no pressure.
        let most = if room.is_ample { 0.5 } else { f64::MAX };
        (waiting as f64 / room.share as f64).min(most)
    }

    /// The window, unless it is off or memory is free.
    pub fn window_ms(&self) -> Option<Millis> {
        let window = &self.scanning.window;
        self.settings.window.filter(|rules| window.usage.fast >= rules.from_usage).map(|_| window.ms)
    }
}

impl Board {
    pub fn room(&self, state: &State) -> Room {
        let (budget, mut held) = (self.config.settings.budget, Holdings::default());
        for [head, backfill] in
            state.topics.values().map(|topic| LaneKind::BOTH.map(|kind| topic.held_bytes(kind)))
        {
            held = budget.add(held, head, backfill);
        }
        Room {
            share: budget.share(held),
            is_spent: LaneKind::BOTH.map(|kind| budget.is_spent(held, kind)),
            held: held.head + held.backfill,
            is_ample: held.head + held.backfill < budget.tablets / 4,
        }
    }

    /// Once the budget is spent, a stalled topic cannot keep the larger share that it once had. It drops
    /// its queue, which its lanes read again later.
    pub fn release_stalled(&self, state: &mut State, room: Room) {
        let stalled = state.topics.iter().filter(|(_, topic)| topic.is_stalled());
        let queues = stalled.flat_map(|(name, topic)| {
            // A slow backfill would lose its turns so far, and might never get to its last.
            let may_release = |kind: &LaneKind| *kind == LaneKind::Head || topic.work.backoff.failures() > 0;
            LaneKind::BOTH
                .into_iter()
                .filter(may_release)
                .map(move |kind| (topic.queue(kind).held_bytes(), topic.held_bytes(kind), name, kind))
        });
        let greediest =
            queues.filter(|(free, held, ..)| *free > 0 && *held > room.share).max_by_key(|(free, ..)| *free);
        let Some((name, kind)) = greediest.map(|(_, _, name, kind)| (name.clone(), kind)) else { return };
        if let Some(topic) = state.topics.get_mut(&name) {
            topic.queue_mut(kind).restart();
            topic.scanning.releases += 1;
            topic.scanning.paused_until = Some(Instant::now() + RELEASE_PAUSE);
        }
        RELEASES.add([&name], 1);
        self.announce(state, &name);
    }

    /// To be called once a second.
    pub fn report_memory(&self, state: &mut State, now: Millis) {
        let room = self.room(state);
        for (name, topic) in state.topics.iter_mut().filter(|(_, topic)| topic.settings.window.is_some()) {
            let (usage, releases) = (topic.usage(room), std::mem::take(&mut topic.scanning.releases));
            let reaction = topic.scanning.window.report(usage, releases, now);
            reaction.reason.into_iter().for_each(|reason| WINDOW_ADJUSTMENTS.add([name, reason.name()], 1));
            if reaction.crossed_band {
                BAND_CROSSINGS.add([name], 1);
            }
        }
    }
}

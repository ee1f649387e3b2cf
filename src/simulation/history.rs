//! One history: some seconds of changes and faults, then calm, in which everything must come right.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::checks::{self, Checks};
use super::controller::Controller;
use super::faults::Faults;
use super::log::Log;
use super::replica::Replica;
use super::setup::Setup;
use super::world::World;
use crate::index::Index;
use crate::index::tests::shaped;
use crate::scheduler::{Event, Phase};

/// Bursts of changes, each followed by a pause and perhaps a fault.
const ROUNDS: usize = 14;
/// Once the faults are over, work that takes longer than this has stalled.
const MAX_CALM_SECONDS: usize = 40;
/// An idle topic's lag swings with the polls of Kafka's ends and of the ledger, and with checkpoints.
const MAX_CALM_LAG_SECONDS: f64 = 5.0;
/// A history takes a few thousand steps. Many more are a loop that does no work.
const MAX_STEPS: usize = 30_000;

pub struct History {
    setup: Setup,
    world: World,
    controllers: Vec<Controller>,
    checks: Checks,
    replica: Option<Replica>,
    /// The faults are over, and so are their consequences.
    has_settled: bool,
    started: usize,
    steps: usize,
}

impl History {
    pub fn new(seed: u64, index: Index) -> Self {
        Self::of(seed, index, false)
    }

    pub fn with_rules(seed: u64, index: Index) -> Self {
        Self::of(seed, index, true)
    }

    fn of(seed: u64, index: Index, has_rules: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let setup = Setup::new(&mut random, has_rules);
        let logs =
            setup.topics.iter().map(|&name| (name.to_owned(), Log::new(name, random.usize(1..4)))).collect();
        let world = World::new(random, index, logs);
        Self {
            setup,
            world,
            controllers: Vec::new(),
            checks: Checks::default(),
            replica: None,
            has_settled: false,
            started: 0,
            steps: 0,
        }
    }

    pub fn run(mut self) -> World {
        for _ in 0..ROUNDS {
            if self.controllers.len() < self.setup.controllers && !self.world.one_in(4) {
                self.start_controller();
            }
            self.faults().produce();
            if self.world.random.bool() {
                self.faults().break_something();
            }
            let until = self.world.within(1200);
            self.run_until(until);
        }
        self.world.is_flaky = false;
        self.settle();
        self.has_settled = true;
        self.stop_cleanly();
        for log in self.world.logs.values().filter(|log| log.starts.is_empty()) {
            log.source.assert_mirrored(&mut self.world.index, "the table differs from its source");
            if self.setup.has_rules {
                shaped::assert_mirrored(&log.source, &mut self.world.index);
            }
        }
        self.world
    }

    fn faults(&mut self) -> Faults<'_> {
        Faults {
            setup: &self.setup,
            world: &mut self.world,
            controllers: &mut self.controllers,
            checks: &mut self.checks,
            replica: &mut self.replica,
        }
    }

    fn start_controller(&mut self) {
        self.started += 1;
        self.controllers.push(Controller::new(format!("c{}", self.started), &self.setup, &self.world));
    }

    /// Every record must be applied and every index built, lag must come down, and every outage must leave `status`.
    fn settle(&mut self) {
        for _ in 0..MAX_CALM_SECONDS {
            if self.controllers.is_empty() {
                self.start_controller();
            }
            self.faults().repair();
            self.run_until(self.world.now.at + Duration::from_secs(1));
            let is_calm = |controller: &Controller| {
                let view = controller.scheduler.view();
                let presence = view.presence(self.world.now.ms);
                let has_outage = !presence.outages.is_empty() || !presence.retrying.is_empty();
                let topics = view.status(self.world.now.ms).topics;
                !has_outage
                    && topics.iter().all(|topic| topic.lag_seconds < MAX_CALM_LAG_SECONDS)
                    && controller.frozen_until.is_none()
                    && view.unreadiness().is_none()
                    && view.queued_bytes() == 0
            };
            if self.controllers.iter().all(is_calm)
                && !self.world.is_index_away()
                && self.world.logs.values().all(|log| checks::has_caught_up(log, &mut self.world.index))
                && (!self.setup.has_rules
                    || self.world.logs.values().all(|log| checks::has_index(log, &mut self.world.index)))
            {
                return;
            }
        }
        let statuses =
            self.controllers.iter().map(|controller| controller.scheduler.view().status(self.world.now.ms));
        panic!("work has stalled: {}", serde_json::to_string(&statuses.collect::<Vec<_>>()).unwrap());
    }

    fn stop_cleanly(&mut self) {
        for controller in &mut self.controllers {
            controller.step(Event::Entered(Phase::StopReading), &mut self.world);
        }
        let deadline = self.world.now.at + Duration::from_secs(10);
        while !self.controllers.is_empty() {
            assert!(self.world.now.at < deadline, "a controller does not stop");
            self.run_until(self.world.now.at + Duration::from_millis(100));
        }
    }

    /// Runs one thread after another, picked at random from those that can run. Time passes a little with each
    /// step, and leaps when none can.
    fn run_until(&mut self, until: Instant) {
        while self.world.now.at < until {
            self.steps += 1;
            assert!(self.steps < MAX_STEPS, "some thread spins");
            self.end_stopped_controllers();
            let mut actors = Vec::new();
            for (at, controller) in self.controllers.iter().enumerate() {
                actors.extend(
                    controller.actors(&self.world).into_iter().map(|(time, actor)| (time, at, actor)),
                );
            }
            let now = self.world.now.at;
            let ready: Vec<_> = actors.iter().filter(|(time, ..)| *time <= now).collect();
            if self.world.group.needs_rebalance
                && !self.world.is_kafka_away()
                && (ready.is_empty() || self.world.one_in(20))
            {
                self.world.group.rebalance(&self.world.logs, &mut self.world.random);
            } else if let Some(&(_, at, actor)) = self.world.random.choice(ready) {
                self.controllers[at].act(actor, &mut self.world, &mut self.checks);
                if self.world.one_in(4) {
                    self.world.advance_to(now + Duration::from_millis(1));
                }
            } else {
                for controller in &mut self.controllers {
                    controller.assert_nothing_is_forgotten(&mut self.world);
                }
                self.world.advance_to(actors.iter().map(|(time, ..)| *time).fold(until, Instant::min));
            }
        }
    }

    fn end_stopped_controllers(&mut self) {
        let world = &mut self.world;
        self.controllers.retain_mut(|controller| {
            let has_closed = controller.frozen_until.is_none() && controller.continue_stop(world);
            if has_closed {
                let drained = controller.scheduler.view().check_drained();
                assert!(drained.is_ok() || !self.has_settled, "a stop has left work undone: {drained:?}");
                world.count("clean stop", drained.is_ok().into());
                world.group.leave(&controller.id);
            }
            !has_closed
        });
    }
}

//! Plays one scenario under faults, and checks each commit against the source's states.

use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;
use itertools::Itertools;
use twox_hash::XxHash64;

use super::controller::Controller;
use super::kafka::{Kafka, Sent};
use super::source::State;
use crate::config::Config;
use crate::decode::{Decoder, Registry};
use crate::index::Index;
use crate::model::{Corrections, Error, Millis, SuspicionKind, Value};
use crate::policy::memory::budget::Budget;
use crate::policy::shaping::Indexing;
use crate::scheduler::tests::stand_ins::later;
use crate::scheduler::{Event, JobKind, Now};
use crate::simulation::in_memory;
use crate::simulation::world::Tally;

/// How long after the last record everything must be in the index.
const PATIENCE_MS: Millis = 40_000;

pub struct Scenario {
    pub records: Vec<Sent>,
    /// In the order of their commits.
    pub states: Vec<State>,
    pub leader: String,
    /// The topics to mirror.
    pub pattern: String,
    /// The first controller applies each topic by itself.
    pub is_turned_on_late: bool,
    /// Whether the group may stop being consistent once it has been.
    pub may_doubt_again: bool,
}

pub struct Run {
    scenario: Scenario,
    random: Rng,
    kafka: Kafka,
    index: Index,
    config: Arc<Config>,
    /// The consumer group knows only the last controller. One before it has yet to learn that it was replaced.
    controllers: Vec<Controller>,
    now: Now,
    /// The position of the state that the last consistent commit had.
    reached: Option<usize>,
    tally: Tally,
}

impl Run {
    pub fn new(scenario: Scenario, mut random: Rng, index: Index) -> Self {
        let kafka = Kafka::new(&scenario.records, &mut random);
        let now = Now { at: Instant::now(), ms: kafka.now_ms };
        let config = configure(&scenario, !scenario.is_turned_on_late, &mut random);
        let controllers = vec![Controller::new("first", &config, now)];
        let config = configure(&scenario, true, &mut random);
        Self { scenario, random, kafka, index, config, controllers, now, reached: None, tally: Tally::new() }
    }

    pub fn finish(self) -> Tally {
        self.play().unwrap_or_else(|status| panic!("it cannot go on: {status}"))
    }

    /// Plays the scenario to its end. It fails with the status if the group stops, or waits in vain.
    pub fn play(mut self) -> Result<Tally, String> {
        let last_ms = self.kafka.last_arrival_ms();
        // A group that is turned on needs some later transactions to become consistent.
        if !self.scenario.is_turned_on_late && self.random.bool() {
            let down_ms = self.random.i64(0..last_ms - self.now.ms + 5000);
            self.pass_time(down_ms);
        }
        let turn_on_ms = self.now.ms + self.random.i64(0..8000);
        let mut is_on = !self.scenario.is_turned_on_late;
        let mut slowness = 0;
        for step in 0u64.. {
            let is_calm = self.now.ms > last_ms + 5000;
            if step % 60 == 0 {
                slowness = self.random.u64(..);
                let count = self.controllers.len();
                for (at, controller) in self.controllers.iter_mut().enumerate() {
                    controller.look_around(&self.kafka, &mut self.index, at + 1 == count, self.now);
                }
                if is_on && self.now.ms > last_ms && self.is_done() {
                    break;
                }
                if self.now.ms > last_ms + PATIENCE_MS {
                    return Err(self.status());
                }
            }
            if !is_on && self.now.ms >= turn_on_ms {
                is_on = true;
                self.replace_controller(false);
            } else if is_on && !is_calm && self.random.u32(..1500) == 0 {
                let lingers = self.random.bool();
                self.count(if lingers { "takeover" } else { "crash" }, 1);
                self.replace_controller(lingers);
            }
            let at = self.random.usize(..self.controllers.len());
            if self.random.u8(..4) == 0 {
                self.work(at, is_calm);
            } else {
                // For a while, some partitions are not read at all.
                let is_slow = |name: &str, partition: i32| {
                    !is_calm
                        && XxHash64::oneshot(slowness ^ partition as u64, name.as_bytes()).is_multiple_of(4)
                };
                let has_paused = self.controllers[at].read(&self.kafka, is_slow, &mut self.random, self.now);
                self.count("paused", has_paused.into());
            }
            let ms = self.random.i64(0..12);
            self.pass_time(ms);
        }
        // These connectors send every early truncate again.
        assert!(!self.suspects(SuspicionKind::TruncateOutOfOrder), "a false warning of a truncate");
        if self.suspects(SuspicionKind::RepeatedNearTruncate) {
            self.count("suspect", 1);
        } else {
            assert_eq!(Some(&state_of(&mut self.index)), self.scenario.states.last());
            self.check_rereading();
            self.count("equal in the end", 1);
        }
        self.count("read again", self.kafka.rereads);
        Ok(self.tally)
    }

    fn pass_time(&mut self, ms: Millis) {
        self.now = later(self.now, ms);
        self.kafka.now_ms = self.now.ms;
    }

    fn count(&mut self, mark: &'static str, times: u64) {
        *self.tally.entry(mark).or_default() += times;
    }

    fn replace_controller(&mut self, lingers: bool) {
        self.controllers.drain(..self.controllers.len() - usize::from(lingers));
        self.controllers.push(Controller::new(&format!("at {}", self.now.ms), &self.config, self.now));
    }

    fn status(&self) -> String {
        let status = self.controllers.last().unwrap().scheduler.view().status(self.now.ms);
        let topics = status.topics.into_iter().map(|topic| {
            let heads = topic.partitions.iter().map(|it| format!("{}/{}", it.head, it.end)).join(" ");
            format!("{} {heads} {:?} {:?}", topic.name, topic.error, topic.retrying)
        });
        format!("{:#?}", (topics.collect_vec(), status.groups))
    }

    /// Whether every head is at its end, and the group has no doubt.
    fn is_done(&mut self) -> bool {
        let view = self.index.read(|tx| tx.ledger().view()).unwrap();
        let has_arrived = |(name, ends): (String, Vec<_>)| {
            let heads =
                view.topics.get(&name).into_iter().flat_map(|it| it.partitions.values()).map(|it| it.head);
            heads.eq(ends) || (!self.config.selects(&name) && name != self.scenario.leader)
        };
        let entry = view.groups.get(&self.scenario.leader);
        entry.is_some_and(|entry| entry.standing.doubt().is_none())
            && self.kafka.ends().into_iter().all(has_arrived)
    }

    /// Hands a job out, or does one, or tells the scheduler how one went.
    fn work(&mut self, at: usize, is_calm: bool) {
        let controller = &mut self.controllers[at];
        if controller.jobs.is_empty() || (controller.jobs.len() < 3 && self.random.u8(..4) == 0) {
            return controller.take_job(self.now);
        }
        let (mut job, result) = controller.jobs.swap_remove(self.random.usize(..controller.jobs.len()));
        if let Some(result) = result {
            return controller.scheduler.step(Event::JobEnded { job, result: Box::new(result) }, self.now);
        }
        let kind = job.task.kind();
        let mut result = controller.writer.perform(&mut self.index, &mut job, &mut self.kafka);
        if result.is_ok() && kind == JobKind::Cut {
            self.check_commit();
        }
        self.count("ordinary write", matches!(kind, JobKind::Write(_)).into());
        if !is_calm && self.random.u8(..40) == 0 {
            self.count("lost reply", 1);
            result = Err(Error::outage("the reply was lost", ""));
        }
        self.controllers[at].jobs.push((job, Some(result)));
    }

    fn suspects(&mut self, kind: SuspicionKind) -> bool {
        let sql = format!("SELECT 1 FROM _freshet_suspicions WHERE kind = '{}'", kind.name());
        !self.index.read(|tx| tx.query(&sql, &[])).unwrap().is_empty()
    }

    fn check_commit(&mut self) {
        let told =
            self.index.read(|tx| tx.query("SELECT is_consistent, state FROM _freshet_cuts", &[])).unwrap();
        if told[0][0] != Value::Int(1) {
            assert!(self.reached.is_none() || self.scenario.may_doubt_again, "in doubt again: {told:?}");
            return;
        }
        let state = state_of(&mut self.index);
        let from = self.reached.unwrap_or(0);
        let found = self.scenario.states[from..].iter().position(|known| *known == state);
        assert!(found.is_some(), "{state:?} is no state of the source's from number {from} on: {told:?}");
        self.reached = found.map(|found| from + found);
        self.count("checked cut", 1);
    }

    /// The archive and `verify` read the log again, with the ledger's corrections. That must give the same tables.
    fn check_rereading(&mut self) {
        let mut copy = in_memory();
        for (name, topic) in self.index.read(|tx| tx.ledger().topics().all()).unwrap() {
            let stored = self.index.read(|tx| tx.ledger().corrections().of(topic.log)).unwrap();
            let redated = stored.iter().filter(|correction| correction.dated_ms.is_some()).count();
            self.count("redated", redated as u64);
            self.count("left out", (stored.len() - redated) as u64);
            let corrections = Corrections::of(&stored);
            let settings = self.config.topic(&name, &topic.overrides).table;
            let mut decoder =
                Decoder::new(&name, topic.log, &settings, Vec::new(), &Registry::for_command(None).unwrap());
            for stored in self.kafka.topics[&name].iter().flatten() {
                if let Some(record) = corrections.apply(&stored.record.borrowed()) {
                    decoder.decode(&record).unwrap();
                }
            }
            let tablets = decoder.take();
            let entered = copy.transact(|tx| {
                let mut entry = tx.ledger().topics().lock(&name, 0)?;
                entry.ledger = topic;
                tx.ledger().topics().store(entry)
            });
            entered.unwrap();
            copy.prepare(&tablets, &settings, Indexing::Now).unwrap();
            copy.transact(|tx| tx.rows().write(&tablets)).unwrap();
        }
        assert_eq!(
            state_of(&mut copy),
            state_of(&mut self.index),
            "the log gives other tables when it is read again"
        );
    }
}

fn configure(scenario: &Scenario, is_grouped: bool, random: &mut Rng) -> Arc<Config> {
    let mut properties = vec![
        format!("stream.kafka.topic.pattern={}", scenario.pattern),
        format!("decode.threads={}", random.u8(1..=2)),
        format!("scan.window.enable={}", random.u8(..4) > 0),
        "segment.store=none".into(),
        "tables.log.keyless=keep".into(),
    ];
    if is_grouped {
        properties.push(format!("stream.kafka.transaction.topic={}", scenario.leader));
    }
    let mut config = Config::load(None, &properties).unwrap();
    // The smaller limit is below what the properties allow, so that a few dozen records fill the memory.
    config.settings.budget = Budget::of([300 << 10, 64 << 20][random.usize(..2)]);
    Arc::new(config)
}

/// The columns `id` and `note` of each table.
fn state_of(index: &mut Index) -> State {
    let text = |value: &Value<'_>| {
        value.as_int().map_or_else(|| value.as_text().unwrap_or("NULL").into(), |n| n.to_string())
    };
    let state = index.read(|tx| {
        let mut state = State::new();
        for table in tx.ledger().catalog().all()?.into_iter().filter(|table| table.position("note").is_some())
        {
            let rows = tx.query(&format!("SELECT id, note FROM {}", table.quoted()), &[])?;
            state
                .insert(table.name, rows.iter().map(|row| row.iter().map(text).join("|")).sorted().collect());
        }
        Ok(state)
    });
    state.unwrap().into_iter().filter(|(_, rows)| !rows.is_empty()).collect()
}

//! One controller: the real scheduler and writer, and a stand-in for each of their threads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checks::{self, Checks};
use super::reader::Reader;
use super::setup::Setup;
use super::world::World;
use crate::model::{Error, LaneKind, Offset, OffsetRange, Record, Result};
use crate::pipeline::{Log, Writer};
use crate::policy::jump::{Oldest, Retention};
use crate::policy::ledger::dead_letter::Address;
use crate::policy::shaping::Indexing;
use crate::scheduler::tests::stand_ins::{ends_seen, measured};
use crate::scheduler::{
    Activity, ControllerState, Detail, Event, Job, JobKind, KafkaTopic, Next, Outcome, PEEKERS, Peeked,
    Phase, ReaderId, Report, Scheduler, Task, Thread, Worker,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const DISCOVERY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Controller {
    pub id: String,
    pub scheduler: Scheduler,
    /// No thread runs before this.
    pub frozen_until: Option<Instant>,
    writer: Writer,
    started_ms: i64,
    rung: BTreeSet<Thread>,
    workers: Vec<(Worker, WorkerState)>,
    readers: Vec<Reader>,
    poll_at: Instant,
    discover_at: Instant,
    /// A limit on the scheduler's memory: the budget, and one chunk over for each reader.
    max_bytes: usize,
    budget_bytes: usize,
}

enum WorkerState {
    Asleep(Option<Instant>),
    /// The job takes effect at this time.
    Working(Box<Job>, Instant),
    /// The job has taken effect, and the scheduler is told at this time.
    Returning(Box<Job>, Box<Result<Outcome>>, Instant),
    Ended,
}

/// A thread that can take a step.
#[derive(Clone, Copy)]
pub enum Actor {
    Worker(usize),
    Reader(usize),
    LedgerPoll,
    Discovery,
    Membership,
}

/// A `Log` that is never read. Only a group's cut reads records again, and this simulation has no groups.
struct NoRecords;

impl Log for NoRecords {
    fn read(
        &mut self,
        _: &str,
        _: i32,
        _: OffsetRange,
        _: &mut dyn FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()> {
        unreachable!("no topic is in a group")
    }
}

fn away(what: &str) -> Error {
    Error::outage(format!("{what} is away"), "Wait")
}

impl Controller {
    pub fn new(id: String, setup: &Setup, world: &World) -> Self {
        let now = world.now;
        let settings = &setup.config.settings;
        let state = ControllerState {
            tuning: setup.tuning,
            ..ControllerState::new(setup.config.clone(), id.clone(), now.ms)
        };
        let pool = |worker| match worker {
            Worker::Writer => vec![worker; settings.writers],
            Worker::Peeker => vec![worker; PEEKERS],
            _ => vec![worker],
        };
        let workers = Worker::ALL.into_iter().flat_map(pool);
        Self {
            scheduler: Scheduler::new(state, now),
            frozen_until: None,
            writer: Writer::new(setup.config.clone(), &id, None),
            started_ms: now.ms,
            rung: BTreeSet::new(),
            workers: workers.map(|worker| (worker, WorkerState::Asleep(Some(now.at)))).collect(),
            readers: ReaderId::all(settings.readers).map(Reader::new).collect(),
            poll_at: now.at,
            discover_at: now.at,
            max_bytes: settings.budget.tablets,
            budget_bytes: settings.budget.tablets,
            id,
        }
    }

    pub fn step(&mut self, event: Event, world: &mut World) {
        self.scheduler.step(event, world.now);
        self.take_effects(world);
        let bytes = self.scheduler.view().queued_bytes();
        assert!(bytes <= self.max_bytes, "{bytes} bytes are queued, of {}", self.budget_bytes);
    }

    fn take_effects(&mut self, world: &mut World) {
        let effects = self.scheduler.take_effects();
        self.rung.extend(effects.wake);
        for report in effects.reports {
            match report {
                Report::Fenced { .. } => world.count("fenced", 1),
                Report::WentBack { .. } => world.count("went back", 1),
                Report::MemoryReleased { .. } => world.count("memory released", 1),
                _ => {}
            }
        }
    }

    /// Each thread that has something to do, with when. Threads that wait only to be woken are left out.
    pub fn actors(&self, world: &World) -> Vec<(Instant, Actor)> {
        let now = world.now.at;
        let is_rung = |thread| self.rung.contains(&thread);
        let mut actors = vec![(self.poll_at, Actor::LedgerPoll)];
        actors.push((if is_rung(Thread::Discovery) { now } else { self.discover_at }, Actor::Discovery));
        if is_rung(Thread::Membership) || world.group.has_news(&self.id) {
            actors.push((now, Actor::Membership));
        }
        for (at, (worker, state)) in self.workers.iter().enumerate() {
            let time = match state {
                WorkerState::Asleep(_) if is_rung(Thread::Worker(*worker)) => Some(now),
                WorkerState::Asleep(until) => *until,
                WorkerState::Working(_, time) | WorkerState::Returning(_, _, time) => Some(*time),
                WorkerState::Ended => None,
            };
            actors.extend(time.map(|time| (time, Actor::Worker(at))));
        }
        for (at, reader) in self.readers.iter().enumerate() {
            if reader.unsent.is_some()
                || is_rung(Thread::Reader(reader.id))
                || reader.readable(world).next().is_some()
            {
                actors.push((now, Actor::Reader(at)));
            }
        }
        if let Some(thaw) = self.frozen_until {
            for (time, _) in &mut actors {
                *time = thaw.max(*time);
            }
        }
        actors
    }

    pub fn act(&mut self, actor: Actor, world: &mut World, checks: &mut Checks) {
        if self.frozen_until.take().is_some() {
            world.group.set_expired(&self.id, false);
        }
        match actor {
            Actor::Worker(at) => self.work(at, world, checks),
            Actor::Reader(at) => self.read(at, world),
            Actor::LedgerPoll => self.poll_ledger(world),
            Actor::Discovery => self.discover(world),
            Actor::Membership => self.serve_group(world),
        }
    }

    /// To be called when no thread can run. A job that is due although a worker is asleep has been forgotten.
    pub fn assert_nothing_is_forgotten(&mut self, world: &mut World) {
        if self.frozen_until.is_some() {
            return;
        }
        for pool in Worker::ALL {
            let sleepers = self.workers.iter().filter_map(|(worker, state)| match state {
                WorkerState::Asleep(until) if *worker == pool => Some(*until),
                _ => None,
            });
            let sleepers: Vec<Option<Instant>> = sleepers.collect();
            if sleepers.is_empty() {
                continue;
            }
            match self.scheduler.next_job(pool, world.now) {
                Next::Run(job) => panic!("{:?} is due, but every free {pool:?} sleeps", job.task.kind()),
                Next::Done => panic!("a {pool:?} sleeps although it should end"),
                Next::Wait(None) => {}
                Next::Wait(Some(due)) => {
                    assert!(
                        sleepers.iter().flatten().any(|until| *until <= due),
                        "every free {pool:?} will oversleep"
                    );
                }
            }
        }
    }

    /// Takes a stopping controller to its next phase, if it is time. Returns whether it has closed.
    pub fn continue_stop(&mut self, world: &mut World) -> bool {
        let has_ended = |pool| {
            self.workers.iter().all(|(worker, state)| *worker != pool || matches!(state, WorkerState::Ended))
        };
        let next = match self.scheduler.view().phase() {
            Phase::StopReading
                if self.readers.iter().all(|reader| reader.should_stop && reader.unsent.is_none()) =>
            {
                Phase::Drain
            }
            Phase::Drain if has_ended(Worker::Writer) => Phase::Archive,
            Phase::Archive if has_ended(Worker::Archiver) => Phase::Close,
            _ => return false,
        };
        self.step(Event::Entered(next), world);
        next == Phase::Close
    }

    fn work(&mut self, at: usize, world: &mut World, checks: &mut Checks) {
        let worker = self.workers[at].0;
        self.workers[at].1 = match std::mem::replace(&mut self.workers[at].1, WorkerState::Ended) {
            WorkerState::Working(mut job, _) => {
                let result = self.perform(&mut job, world, checks);
                let outcome = result.as_ref().map(drop).map_err(|error| &error.cause);
                world.record(format_args!("{} {} {:?} {outcome:?}", self.id, job.topic, job.task.kind()));
                WorkerState::Returning(job, Box::new(result), world.within(20))
            }
            WorkerState::Returning(job, result, _) => {
                self.step(Event::JobEnded { job, result }, world);
                WorkerState::Asleep(Some(world.now.at))
            }
            WorkerState::Asleep(_) | WorkerState::Ended => {
                self.rung.remove(&Thread::Worker(worker));
                let next = self.scheduler.next_job(worker, world.now);
                self.take_effects(world);
                match next {
                    Next::Run(job) => {
                        let is_slow = world.is_flaky && world.one_in(30);
                        let usual_ms = if matches!(job.task, Task::Write(_)) { 300 } else { 30 };
                        WorkerState::Working(job, world.within(if is_slow { 2500 } else { usual_ms }))
                    }
                    Next::Wait(until) => WorkerState::Asleep(until),
                    Next::Done => WorkerState::Ended,
                }
            }
        };
    }

    fn perform(&self, job: &mut Job, world: &mut World, checks: &mut Checks) -> Result<Outcome> {
        let needs_kafka = matches!(job.task.kind().worker(), Worker::Peeker | Worker::DeadLetterSender);
        let is_away = if needs_kafka { world.is_kafka_away() } else { world.is_index_away() };
        if is_away || (world.is_flaky && world.one_in(25)) {
            return Err(away("a server"));
        }
        match &mut job.task {
            Task::Peek(_) => return Ok(Detail::Peeked(peek(job, world)).into()),
            Task::SendDeadLetters(write) => {
                for letter in write.batch.dead_letters_mut() {
                    letter.copy =
                        Some(Address { topic: "dead-letters".into(), partition: 0, offset: Offset::ZERO });
                    world.count("dead letter", 1);
                }
                return Ok(Outcome::default());
            }
            Task::BuildIndexes if job.settings.table.rules.any(|rules| !rules.indexes.is_empty()) => {
                world.count("index deferred", (job.indexing == Indexing::AfterLoad).into());
                world.index.build_indexes(&job.topic, &job.settings.table, job.indexing)?;
                return Ok(Outcome::default());
            }
            Task::BuildIndexes | Task::Archive => return Ok(Outcome::default()),
            _ => {}
        }
        let outcome = self.writer.perform(&mut world.index, job, &mut NoRecords)?;
        if job.task.kind() != JobKind::Register {
            checks.after_commit(job, world);
        }
        count(job, &outcome, world);
        if world.is_flaky && world.one_in(15) {
            world.count("lost reply", 1);
            return Err(away("the reply"));
        }
        Ok(outcome)
    }

    fn read(&mut self, at: usize, world: &mut World) {
        let reader_count = self.readers.len();
        let reader = &mut self.readers[at];
        if let Some(event) = reader.unsent.take() {
            self.step(event, world);
        } else if self.rung.remove(&Thread::Reader(reader.id)) {
            reader.follow(self.scheduler.take_news(reader.id));
            world.count("reader gated", reader.is_gated.into());
        } else {
            let bytes = reader.read(&mut self.scheduler, world);
            self.max_bytes = self.max_bytes.max(self.budget_bytes + reader_count * bytes);
        }
    }

    fn poll_ledger(&mut self, world: &mut World) {
        self.poll_at = world.now.at + POLL_INTERVAL;
        let mut result = Err(away("the index"));
        if !world.is_index_away() {
            let presence = self.scheduler.view().presence(world.now.ms);
            let view = world.index.transact(|tx| {
                tx.ledger().controllers().store(&self.id, &presence, 0)?;
                tx.ledger().view()
            });
            self.step(Event::LedgerRead { view: Arc::new(view.unwrap()), began: world.now.at }, world);
            result = Ok(());
        }
        self.step(Event::Tried { topic: None, activity: Activity::ReadLedger, result }, world);
        let status = self.scheduler.view().status(world.now.ms);
        checks::status_does_not_flatter(&status, world.now.ms - self.started_ms, world);
    }

    /// Does what discovery and the ticker do.
    fn discover(&mut self, world: &mut World) {
        self.rung.remove(&Thread::Discovery);
        self.discover_at = world.now.at + DISCOVERY_INTERVAL;
        self.step(Event::Tick, world);
        if !self.scheduler.view().has_read_ledger() {
            return;
        }
        let result = if world.is_kafka_away() { Err(away("Kafka")) } else { Ok(()) };
        self.step(Event::Tried { topic: None, activity: Activity::ReachKafka, result }, world);
        if world.is_kafka_away() {
            return;
        }
        let listed = world
            .logs
            .iter()
            .map(|(name, log)| (name.clone(), Some(KafkaTopic { id: None, partitions: log.partitions() })));
        self.step(Event::TopicsListed { asked: listed.collect(), others: BTreeSet::new() }, world);
        for due in self.scheduler.view().unregistered() {
            let offsets = world.logs[&due.topic].extents().collect();
            self.step(measured(&due.topic, due.known_partitions, offsets), world);
        }
        let ends =
            world.logs.iter().map(|(name, log)| (name.clone(), log.extents().map(|it| it.to).collect()));
        self.step(ends_seen(ends, world.now), world);
    }

    fn serve_group(&mut self, world: &mut World) {
        if self.rung.remove(&Thread::Membership) {
            world.group.subscribe(&self.id, self.scheduler.view().subscription());
            if self.scheduler.take_rejoin() {
                world.group.rejoin(&self.id);
            }
        } else if let Some(event) = world.group.poll(&self.id) {
            self.step(event, world);
        }
    }
}

fn peek(job: &Job, world: &World) -> Peeked {
    let Task::Peek(stable_ends) = &job.task else { unreachable!() };
    let log = &world.logs[&job.topic];
    let mut oldest = BTreeMap::new();
    for (&partition, owned) in &job.owned {
        if log.extent(partition).contains(owned.ledger.head) {
            let timestamp_ms = log.timestamp_ms(partition, owned.ledger.head);
            oldest.insert(partition, Some(Oldest { timestamp_ms, bytes: 1 }));
        }
    }
    Peeked { stable_ends: stable_ends.clone(), oldest, retention: Some(Retention::default()) }
}

fn count(job: &Job, outcome: &Outcome, world: &mut World) {
    for (partition, ledger) in &outcome.partitions {
        let Some(before) = job.owned.get(partition).map(|owned| &owned.ledger) else { continue };
        world.count("jump", (ledger.jumps > before.jumps).into());
        world.count("lost range", (ledger.lost != before.lost).into());
    }
    match (job.task.kind(), &outcome.detail) {
        (JobKind::Stop, _) => world.count("halt", 1),
        (JobKind::Write(LaneKind::Backfill), Detail::Written { next_turn: Some(_), .. }) => {
            world.count("backfill turn", 1)
        }
        (_, Detail::Swept(swept)) => world.count("swept note", swept.dropped),
        _ => {}
    }
}

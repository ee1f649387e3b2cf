//! A scheduler, and just enough around it to tell a story. Each topic has one partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::stand_ins::{ends_seen, later, measured};
use crate::config::Config;
use crate::model::{Error, LaneKind, Millis, Offset, OffsetRange, OwnedRecord, Span, TopicNumber};
use crate::policy::ledger::dead_letter::DeadLetter;
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::{Notice, TopicLedger};
use crate::policy::ledger::view::{LedgerView, TopicView};
use crate::scheduler::{
    Chunk, ControllerState, Detail, Event, Generation, Job, JobKind, KafkaTopic, LanePlan, Next, Now,
    Outcome, Peeked, ReaderId, Scheduler, Task, Worker,
};

pub const HEAD: JobKind = JobKind::Write(LaneKind::Head);
pub const BACKFILL: JobKind = JobKind::Write(LaneKind::Backfill);

pub struct Rig {
    pub scheduler: Scheduler,
    pub now: Now,
    /// What the index would hold.
    pub topics: BTreeMap<String, TopicLedger>,
    pub partitions: BTreeMap<String, PartitionLedger>,
    ends: BTreeMap<String, Offset>,
    plans: BTreeMap<(String, LaneKind), LanePlan>,
}

pub fn outage(cause: &str) -> Error {
    Error::outage(cause, "Wait")
}

impl Rig {
    /// The topics are registered and assigned, and not yet claimed.
    pub fn assigned(names: &[&str], properties: &[&str]) -> Self {
        let mut arguments: Vec<String> = properties.iter().map(|property| property.to_string()).collect();
        arguments.extend([format!("stream.kafka.topic.name={}", names.join(",")), "decode.threads=1".into()]);
        let config = Arc::new(Config::load(None, &arguments).unwrap());
        let now = Now { at: Instant::now(), ms: 1_000_000 };
        let mut rig = Self {
            scheduler: Scheduler::new(ControllerState::new(config, "me".into(), now.ms), now),
            now,
            topics: BTreeMap::new(),
            partitions: BTreeMap::new(),
            ends: BTreeMap::new(),
            plans: BTreeMap::new(),
        };
        for (number, name) in (2..).zip(names) {
            let ledger = TopicLedger {
                revision: 1,
                log: TopicNumber(number),
                partitions: 1,
                ..TopicLedger::default()
            };
            rig.topics.insert(name.to_string(), ledger);
            rig.partitions
                .insert(name.to_string(), PartitionLedger { caught_up: true, ..PartitionLedger::default() });
            rig.ends.insert(name.to_string(), Offset::ZERO);
            rig.change_topic(name, |_| {});
        }
        rig.poll_ledger(now.at);
        rig.register(names);
        let partitions = names.iter().map(|name| (name.to_string(), 0)).collect();
        rig.step(Event::Assigned { partitions, subscribed: Vec::new() });
        rig
    }

    /// The topics are being read, and no job is due.
    pub fn running(names: &[&str], properties: &[&str]) -> Self {
        let mut rig = Self::assigned(names, properties);
        rig.see_ends();
        rig.finish_all();
        rig
    }

    /// Has discovery find these topics, and a writer check them against the ledger.
    pub fn register(&mut self, names: &[&str]) {
        self.list(names);
        for due in self.scheduler.view().unregistered() {
            self.measure(&due.topic);
            self.finish(&due.topic, JobKind::Register);
        }
    }

    pub fn measure(&mut self, name: &str) {
        self.step(measured(name, 1, vec![OffsetRange::default()]));
    }

    pub fn list(&mut self, names: &[&str]) {
        let kafka = KafkaTopic { id: None, partitions: 1 };
        let asked = names.iter().map(|name| (name.to_string(), Some(kafka.clone()))).collect();
        self.step(Event::TopicsListed { asked, others: BTreeSet::new() });
    }

    /// Tells the scheduler what `topics` holds.
    pub fn poll_ledger(&mut self, began: Instant) {
        let view = |ledger: &TopicLedger| TopicView { ledger: ledger.clone(), partitions: BTreeMap::new() };
        let topics = self.topics.iter().map(|(name, ledger)| (name.clone(), view(ledger))).collect();
        self.step(Event::LedgerRead {
            view: Arc::new(LedgerView::new(topics, Vec::new(), BTreeMap::new())),
            began,
        });
    }

    pub fn step(&mut self, event: Event) {
        self.scheduler.step(event, self.now);
    }

    pub fn pass_ms(&mut self, ms: Millis) {
        self.now = later(self.now, ms);
    }

    /// As a command would.
    pub fn change_topic(&mut self, name: &str, change: impl FnOnce(&mut TopicLedger)) {
        let ledger = self.topics.get_mut(name).unwrap();
        change(ledger);
        ledger.revision += 1;
        let ledger = Box::new(ledger.clone());
        self.step(Event::TopicChanged { topic: name.into(), ledger });
    }

    pub fn grow_to(&mut self, name: &str, end: i64) {
        self.ends.insert(name.into(), Offset(end));
        self.see_ends();
    }

    pub fn see_ends(&mut self) {
        self.step(ends_seen(self.ends.iter().map(|(name, end)| (name.clone(), vec![*end])), self.now));
    }

    /// What the reader has last been told about a topic.
    pub fn plan(&mut self, name: &str, lane: LaneKind) -> Option<&LanePlan> {
        for (topic, plan) in self.scheduler.take_news(reader(lane)).plans {
            match plan {
                Some(plan) => self.plans.insert((topic, lane), plan),
                None => self.plans.remove(&(topic, lane)),
            };
        }
        self.plans.get(&(name.into(), lane))
    }

    pub fn generation(&mut self, name: &str) -> Generation {
        self.plan(name, LaneKind::Head).expect("the head lane runs").generation
    }

    pub fn read(&mut self, name: &str, lane: LaneKind, from: i64, to: i64) {
        self.send(name, lane, self.chunk(OffsetRange::of(from, to), Vec::new()));
    }

    /// Reads one bad record of this size at the head.
    pub fn read_bad(&mut self, name: &str, offset: i64, bytes: usize) {
        let offset = Offset(offset);
        let record = OwnedRecord { offset, value: Some(vec![0; bytes]), ..OwnedRecord::default() };
        let letter =
            DeadLetter { record, error: Error::bad_record("bad", "Fix it"), was_refused: false, copy: None };
        self.send(name, LaneKind::Head, self.chunk(OffsetRange::new(offset, offset + 1), vec![letter]));
    }

    /// The head lanes meet a bad record that is not tolerated.
    pub fn halt(&mut self, name: &str) {
        let generation = self.generation(name);
        let halt = Some(Error::bad_record("bad", "Fix it"));
        self.step(Event::Read { topic: name.into(), lane: LaneKind::Head, generation, chunk: None, halt });
    }

    /// Reads records at the head, of which this many are inserts.
    pub fn read_inserts(&mut self, name: &str, from: i64, to: i64, inserts: usize) {
        let mut chunk = self.chunk(OffsetRange::of(from, to), Vec::new());
        chunk.inserts = inserts;
        self.send(name, LaneKind::Head, chunk);
    }

    /// Reads one row of a snapshot at the head.
    pub fn read_snapshot(&mut self, name: &str, offset: i64) {
        let mut chunk = self.chunk(OffsetRange::of(offset, offset + 1), Vec::new());
        chunk.has_snapshot_rows = true;
        self.send(name, LaneKind::Head, chunk);
    }

    fn chunk(&self, range: OffsetRange, letters: Vec<DeadLetter>) -> Chunk {
        let span = Span { range, records: range.len() as u64, first_ms: self.now.ms, ..Span::default() };
        Chunk::new(Vec::new(), vec![span], letters, BTreeMap::new(), self.now.at)
    }

    fn send(&mut self, name: &str, lane: LaneKind, chunk: Chunk) {
        let generation = self.plan(name, lane).expect("the lane runs").generation;
        self.step(Event::Read { topic: name.into(), lane, generation, chunk: Some(chunk), halt: None });
    }

    pub fn next(&mut self, worker: Worker) -> Option<Box<Job>> {
        match self.scheduler.next_job(worker, self.now) {
            Next::Run(job) => Some(job),
            Next::Wait(_) | Next::Done => None,
        }
    }

    /// The next job for this kind's worker, which must be that one.
    #[track_caller]
    pub fn expect(&mut self, name: &str, kind: JobKind) -> Box<Job> {
        let job = self.next(kind.worker()).expect("a job is due");
        assert_eq!((job.topic.as_str(), job.task.kind()), (name, kind));
        job
    }

    #[track_caller]
    pub fn expect_none(&mut self, worker: Worker) {
        assert_eq!(self.next(worker).map(|job| (job.task.kind(), job.topic)), None);
    }

    /// Does a job that is expected.
    #[track_caller]
    pub fn finish(&mut self, name: &str, kind: JobKind) {
        let job = self.expect(name, kind);
        self.commit(job);
    }

    pub fn finish_all(&mut self) {
        while let Some(job) = Worker::ALL.into_iter().find_map(|worker| self.next(worker)) {
            self.commit(job);
        }
    }

    pub fn fail(&mut self, job: Box<Job>, error: Error) {
        self.step(Event::JobEnded { job, result: Box::new(Err(error)) });
    }

    /// Every candidate jumps.
    pub fn commit(&mut self, mut job: Box<Job>) {
        let ledger = self.partitions.get_mut(&job.topic).unwrap();
        let mut outcome = Outcome::default();
        match &mut job.task {
            Task::Claim(_) => ledger.claim("me"),
            Task::Peek(ends) => {
                outcome.detail = Detail::Peeked(Peeked { stable_ends: ends.clone(), ..Peeked::default() })
            }
            Task::Jump(check) => drop(ledger.jump(check.peeked.stable_ends[&0], 0, self.now.ms)),
            Task::Write(write) => {
                for span in write.batch.spans() {
                    ledger.advance(write.lane, span, job.settings.seal, self.now.ms).unwrap();
                }
                outcome.detail = Detail::Written { records: write.batch.records(), next_turn: None };
            }
            Task::SendDeadLetters(write) => {
                for letter in write.batch.dead_letters_mut() {
                    letter.copy =
                        serde_json::from_str(r#"{"topic": "dead", "partition": 0, "offset": 0}"#).ok();
                }
            }
            Task::Stop(error) => {
                let topic = self.topics.get_mut(&job.topic).unwrap();
                topic.failure = Some(Notice::of(error, self.now.ms));
                topic.revision += 1;
                outcome.topic = Some(topic.clone());
            }
            _ => {}
        }
        outcome.partitions.insert(0, ledger.clone());
        self.step(Event::JobEnded { job, result: Box::new(Ok(outcome)) });
    }

    /// What `status` lists under a topic.
    pub fn retrying(&self, name: &str) -> Vec<String> {
        let status = self.scheduler.view().status(self.now.ms);
        status.topics.into_iter().find(|topic| topic.name == name).unwrap().retrying
    }
}

pub fn reader(lane: LaneKind) -> ReaderId {
    ReaderId::of_lane(lane, 1).next().unwrap()
}

//! One controller, whose threads take a step each when they are told to.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use super::kafka::Kafka;
use crate::config::Config;
use crate::decode::Registry;
use crate::index::Index;
use crate::model::{LaneKind, Offset, OffsetRange, Result};
use crate::pipeline::{TopicLanes, Writer};
use crate::scheduler::tests::stand_ins::{ends_seen, measured};
use crate::scheduler::{
    ControllerState, Event, Job, KafkaTopic, Next, Now, Outcome, ReaderId, Scheduler, Tuning, Worker,
};

pub struct Controller {
    pub scheduler: Scheduler,
    pub writer: Writer,
    /// The jobs that have been handed out, and the results of those that have been done.
    pub jobs: Vec<(Box<Job>, Option<Result<Outcome>>)>,
    config: Arc<Config>,
    lanes: BTreeMap<(ReaderId, String), TopicLanes>,
}

impl Controller {
    pub fn new(id: &str, config: &Arc<Config>, now: Now) -> Self {
        let tuning = Tuning { backlog_offsets: 20, ..Tuning::default() };
        let state = ControllerState { tuning, ..ControllerState::new(config.clone(), id.into(), now.ms) };
        Self {
            scheduler: Scheduler::new(state, now),
            writer: Writer::new(config.clone(), id, None),
            jobs: Vec::new(),
            config: config.clone(),
            lanes: BTreeMap::new(),
        }
    }

    /// Does what the ledger poll, discovery and the ticker do. With `is_member`, the group gives it everything.
    pub fn look_around(&mut self, kafka: &Kafka, index: &mut Index, is_member: bool, now: Now) {
        let view = Arc::new(index.read(|tx| tx.ledger().view()).unwrap());
        self.scheduler.step(Event::LedgerRead { view, began: now.at }, now);
        let ends = kafka.ends();
        let (asked, others): (Vec<_>, Vec<_>) =
            ends.iter().partition(|(name, _)| self.config.selects(name) || self.scheduler.view().wants(name));
        let described = |ends: &[Offset]| Some(KafkaTopic { id: None, partitions: ends.len() as i32 });
        let asked = asked.into_iter().map(|(name, ends)| (name.clone(), described(ends))).collect();
        let others = others.into_iter().map(|(name, _)| name.clone()).collect();
        self.scheduler.step(Event::TopicsListed { asked, others }, now);
        for due in self.scheduler.view().unregistered() {
            let offsets = ends[&due.topic].iter().map(|end| OffsetRange::new(Offset::ZERO, *end));
            self.scheduler.step(measured(&due.topic, due.known_partitions, offsets.collect()), now);
        }
        self.scheduler.step(ends_seen(ends.clone(), now), now);
        self.scheduler.step(Event::Tick, now);
        if is_member {
            let subscribed = self.scheduler.view().subscription();
            let all = subscribed
                .iter()
                .flat_map(|name| (0..ends[name].len() as i32).map(move |at| (name.clone(), at)));
            self.scheduler.step(Event::Assigned { partitions: all.collect(), subscribed }, now);
        }
    }

    pub fn take_job(&mut self, now: Now) {
        if let Next::Run(job) = self.scheduler.next_job(Worker::Writer, now) {
            self.jobs.push((job, None));
        }
    }

    /// Reads a few records of one topic, unless it `is_slow` for now. Returns whether any lane is paused.
    pub fn read(
        &mut self,
        kafka: &Kafka,
        is_slow: impl Fn(&str, i32) -> bool,
        random: &mut Rng,
        now: Now,
    ) -> bool {
        let reader = random
            .choice(ReaderId::of_lane(LaneKind::Head, self.config.settings.readers).collect::<Vec<_>>())
            .unwrap();
        let news = self.scheduler.take_news(reader);
        for (name, plan) in news.plans {
            let old = self.lanes.remove(&(reader, name.clone()));
            let Some(plan) = plan else { continue };
            let new = || TopicLanes::new(&name, LaneKind::Head, &plan, &Registry::for_command(None).unwrap());
            let mut lanes = old.filter(|old| old.generation == plan.generation).unwrap_or_else(new);
            lanes.follow(&plan);
            self.lanes.insert((reader, name), lanes);
        }
        let has_paused =
            self.lanes.values().flat_map(|lanes| lanes.lanes.values()).any(|lane| !lane.may_fetch);
        let own = self
            .lanes
            .iter_mut()
            .filter(|((id, _), lanes)| *id == reader && lanes.has_room && !news.is_gated);
        let Some(((_, name), lanes)) = random.choice(own.collect::<Vec<_>>()) else { return has_paused };
        for _ in 0..random.usize(1..10) {
            let (&partition, lane) = random.choice(&lanes.lanes).unwrap();
            if lane.may_fetch
                && !is_slow(name, partition)
                && let Some(record) = kafka.record(name, partition, lane.next())
            {
                lanes.read(&record, None, |_| false).unwrap();
            }
        }
        if let chunk @ Some(_) = lanes.take_chunk("", now.at) {
            let read = Event::Read {
                topic: name.clone(),
                lane: reader.lane,
                generation: lanes.generation,
                chunk,
                halt: None,
            };
            self.scheduler.step(read, now);
        }
        has_paused
    }
}

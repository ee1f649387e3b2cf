//! A stand-in for a reader thread. It follows the scheduler's plans as the real one does, but takes its
//! changes straight from the log.

use std::collections::BTreeMap;

use super::log::Log;
use super::world::World;
use crate::index::tests::shaped;
use crate::index::tests::source::Event as Change;
use crate::model::{Error, Offset, OffsetRange, OwnedRecord, Span, Version};
use crate::policy::ledger::dead_letter::DeadLetter;
use crate::policy::memory::window::LaneTime;
use crate::scheduler::{Chunk, Event, LanePlan, ReaderId, ReaderNews, Scheduler};

/// Each partition begins with a snapshot.
const SNAPSHOT_END: Offset = Offset(3);

pub struct Reader {
    pub id: ReaderId,
    /// What it has read and not yet handed in. Anything may happen in between.
    pub unsent: Option<Event>,
    pub is_gated: bool,
    pub should_stop: bool,
    topics: BTreeMap<String, TopicLanes>,
}

struct TopicLanes {
    plan: LanePlan,
    lanes: BTreeMap<i32, Lane>,
}

struct Lane {
    unread: OffsetRange,
    may_fetch: bool,
    time: LaneTime,
}

/// One chunk in the making.
#[derive(Default)]
struct Reading {
    changes: Vec<Change>,
    spans: Vec<Span>,
    dead_letters: Vec<DeadLetter>,
    lane_times: BTreeMap<i32, LaneTime>,
    halt: Option<Error>,
}

impl Lane {
    fn can_read(&self, partition: i32, log: &Log) -> bool {
        self.may_fetch && self.unread.from < self.unread.to.min(log.extent(partition).to)
    }
}

impl Reader {
    pub fn new(id: ReaderId) -> Self {
        Self { id, unsent: None, is_gated: false, should_stop: false, topics: BTreeMap::new() }
    }

    pub fn follow(&mut self, news: ReaderNews) {
        self.is_gated = news.is_gated;
        self.should_stop = news.should_stop;
        for (name, plan) in news.plans {
            let old = self.topics.remove(&name);
            let Some(plan) = plan else { continue };
            let mut lanes = old
                .filter(|old| old.plan.generation == plan.generation)
                .map(|old| old.lanes)
                .unwrap_or_default();
            for range in &plan.lanes {
                let new = || Lane { unread: range.offsets, may_fetch: true, time: LaneTime::default() };
                let lane = lanes.entry(range.partition).or_insert_with(new);
                if lane.unread.to != range.offsets.to {
                    *lane = new();
                }
                lane.may_fetch = range.may_fetch;
            }
            self.topics.insert(name, TopicLanes { plan, lanes });
        }
    }

    /// The topics in which it could read something now.
    pub fn readable<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a String> {
        let may_read = !self.is_gated && !self.should_stop && !world.is_kafka_away();
        let readable = self.topics.iter().filter(move |(name, topic)| {
            let mut lanes = topic.lanes.iter();
            may_read
                && topic.plan.has_room
                && lanes.any(|(partition, lane)| lane.can_read(*partition, &world.logs[*name]))
        });
        readable.map(|(name, _)| name)
    }

    /// Reads a few records of one topic into `unsent`, and returns the chunk's size.
    pub fn read(&mut self, scheduler: &mut Scheduler, world: &mut World) -> usize {
        let names: Vec<String> = self.readable(world).cloned().collect();
        let name = world.random.choice(names).unwrap();
        let log = &world.logs[&name];
        let TopicLanes { plan, lanes } = self.topics.get_mut(&name).unwrap();
        let mut reading = Reading::default();
        let mut readable: Vec<(&i32, &mut Lane)> =
            lanes.iter_mut().filter(|(partition, lane)| lane.can_read(**partition, log)).collect();
        world.random.shuffle(&mut readable);
        readable.truncate(world.random.usize(1..=3));
        for (&partition, lane) in readable {
            let extent = log.extent(partition);
            if lane.unread.from < extent.from {
                let lost = OffsetRange::new(lane.unread.from, extent.from.min(lane.unread.to));
                reading.spans.push(Span { partition, range: lost, lost: true, ..Span::default() });
                lane.unread.from = lost.to;
            }
            let mut span = Span::empty(partition, lane.unread.from);
            let readable = OffsetRange::new(lane.unread.from, lane.unread.to.min(extent.to));
            for offset in readable.offsets().take(world.random.usize(1..6)) {
                let reserve = || {
                    scheduler.reserve_dead_letter(&name, self.id.lane, plan.generation, (partition, offset))
                };
                if reading.halt.is_some() || !reading.take(log, plan, (partition, offset), reserve) {
                    break;
                }
                span.last_ms = log.timestamp_ms(partition, offset);
                span.first_ms = log.timestamp_ms(partition, span.range.from);
                span.range.to += 1;
                span.records += 1;
                lane.time.read(span.last_ms, false, world.now.ms);
            }
            lane.unread.from = span.range.to;
            reading.lane_times.insert(partition, lane.time);
            if !span.range.is_empty() {
                reading.spans.push(span);
            }
        }
        let Reading { changes, spans, dead_letters, lane_times, halt } = reading;
        let mut tablets = log.source.tablets(&changes);
        let book = &plan.settings.table.rules;
        if !book.by_table.is_empty() {
            tablets.extend(shaped::tablets(&log.source, &changes, book));
        }
        let chunk = (!spans.is_empty()).then(|| {
            let mut chunk = Chunk::new(tablets, spans, dead_letters, lane_times, world.now.at);
            chunk.has_snapshot_rows = chunk.spans.iter().any(|span| span.range.from < SNAPSHOT_END);
            chunk
        });
        let bytes = chunk.as_ref().map_or(0, Chunk::bytes);
        let generation = plan.generation;
        if halt.is_some() {
            self.topics.remove(&name);
        }
        self.unsent = Some(Event::Read { topic: name, lane: self.id.lane, generation, chunk, halt });
        bytes
    }
}

impl Reading {
    /// Returns false if the record halts the topic.
    fn take(
        &mut self,
        log: &Log,
        plan: &LanePlan,
        place: (i32, Offset),
        reserve: impl FnOnce() -> bool,
    ) -> bool {
        let (partition, offset) = place;
        let change = log.record(partition, offset);
        if !log.bad.contains(&place) {
            self.changes
                .push(Change { version: Version { log: plan.number, ..change.version }, ..change.clone() });
            return true;
        }
        let error = Error::bad_record("a bad record", "Tolerate it");
        if plan.settings.max_dead_letters.is_none() || !reserve() {
            self.halt = Some(error);
            return false;
        }
        let timestamp_ms = Some(change.version.timestamp_ms);
        let record = OwnedRecord { partition, offset, timestamp_ms, ..OwnedRecord::default() };
        self.dead_letters.push(DeadLetter { record, error, was_refused: false, copy: None });
        true
    }
}

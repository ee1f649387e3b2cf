//! One unbroken reading of all of a group's head lanes, from a cut in the ledger.

use std::time::{Duration, Instant};

use super::context::Context;
use super::mirrored::Mirrored;
use crate::model::{LaneKind, Millis, Result};
use crate::policy::cut::Cutter;
use crate::policy::ledger::group::{GroupEntry, Standing, TopicPlace};
use crate::scheduler::batch::Chunk;
use crate::scheduler::now::Now;
use crate::scheduler::queue::Generation;
use crate::scheduler::topic::Topic;

/// A transaction that has got no further for this long is reported.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Reading {
    pub cutter: Cutter,
    pub leader: String,
    /// The members that it reads, in order. The cutter knows each by its position here.
    pub names: Vec<String>,
    /// For each of those members, the generation of its head queue and its number of partitions.
    lanes: Vec<(Generation, usize)>,
    pub began: Now,
    pub last_cut_at: Instant,
    /// When Kafka made the listing of topics by which the cutter's tables were last chosen.
    chosen_ms: Millis,
    headway: (u64, u64),
    /// When the cutter's `headway` last changed, or the group last had a good reason to make none.
    pub moved_at: Instant,
}

fn lanes_of(topic: &Topic) -> (Generation, usize) {
    (topic.queue(LaneKind::Head).generation(), topic.owned.len())
}

impl Reading {
    pub fn begin(
        leader: &str,
        names: Vec<String>,
        stored: Option<&GroupEntry>,
        last: Option<Self>,
        context: &Context<'_>,
    ) -> Self {
        let now = context.now;
        let topics = || names.iter().map(|name| &context.topics[name]);
        let places = topics().map(|topic| TopicPlace::of(topic.ledger.log, topic.ledgers()));
        let standing = Standing::resume(
            stored.map(|stored| &stored.standing),
            names.iter().cloned().zip(places).collect(),
            topics().flat_map(Topic::ledgers),
            now.ms,
        );
        let ledgers: Vec<Vec<_>> = topics().map(|topic| topic.ledgers().collect()).collect();
        let mut cutter = Cutter::new(standing, &ledgers, context.topics[leader].settings.lag_buffer_ms);
        if let Some(last) = last.filter(|last| last.names == names && last.cutter.must_start_again()) {
            cutter.learn_from(last.cutter);
        }
        let lanes = topics().map(lanes_of).collect();
        Self {
            cutter,
            leader: leader.to_owned(),
            lanes,
            names,
            began: now,
            last_cut_at: now.at,
            chosen_ms: 0,
            headway: (0, 0),
            moved_at: now.at,
        }
    }

    /// Whether these are still its topics, and their lanes have gone on without a break.
    pub fn is_of<'a>(&self, topics: impl Iterator<Item = (&'a String, &'a Topic)>) -> bool {
        let present = topics.map(|(name, topic)| (name, lanes_of(topic)));
        present.eq(self.names.iter().zip(self.lanes.iter().copied())) && !self.cutter.must_start_again()
    }

    pub fn take_marks(&mut self, name: &str, chunk: &mut Chunk, now: Now) {
        if let Ok(topic) = self.names.binary_search_by(|own| own.as_str().cmp(name)) {
            self.cutter.read(topic, std::mem::take(&mut chunk.marks), &chunk.spans, now.ms);
        }
    }

    pub fn topics<'a>(&'a self, context: &'a Context<'_>) -> impl Iterator<Item = &'a Topic> + Clone {
        self.names.iter().map(|name| &context.topics[name])
    }

    /// Tells the cutter what is known of Kafka, and moves the cut.
    pub fn advance(&mut self, context: &Context<'_>) {
        let buffer_ms = context.topics[&self.leader].settings.lag_buffer_ms;
        for (at, name) in self.names.iter().enumerate() {
            let topic = &context.topics[name];
            for (&partition, end) in topic.ends.range(..topic.owned.len() as i32) {
                self.cutter.see_end(at, partition, end.seen.end, end.seen.asked_ms - buffer_ms);
            }
        }
        let listed_ms = context.controller.listed_ms;
        if self.cutter.has_new_tables() || self.chosen_ms != listed_ms {
            self.chosen_ms = listed_ms;
            let mirrored = Mirrored::new(&self.leader, &self.names, context);
            self.cutter.choose_tables(|table| mirrored.has(table));
        }
        self.cutter.advance(listed_ms - buffer_ms);
        let headway = self.cutter.headway();
        if self.headway != headway {
            self.headway = headway;
            self.moved_at = context.now.at;
        }
    }

    /// Fails if the next transaction has long been waiting for something that Kafka does not have.
    pub fn check_headway(&mut self, context: &Context<'_>) -> Result<()> {
        let Some(hold_up) = self.cutter.hold_up() else {
            self.moved_at = context.now.at;
            return Ok(());
        };
        if context.now.at < self.moved_at + PATIENCE {
            return Ok(());
        }
        let mirrored = Mirrored::new(&self.leader, &self.names, context);
        Err(hold_up.explain(&self.leader, &self.names, |table| mirrored.topic_of(table)))
    }
}

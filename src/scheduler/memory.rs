//! Holds the queues to the memory budget. `docs/memory.md` explains the shares.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::activity::JobKind;
use super::topic::Topic;
use crate::model::LaneKind;
use crate::policy::memory::budget::{Budget, Holdings};

/// A write that takes longer than this is not keeping up.
const SLOW_WRITE: Duration = Duration::from_secs(2);

/// What the queues hold. It is kept as a running sum, so that no event has to look at every topic.
pub struct Memory {
    budget: Budget,
    total: Holdings,
    /// Only the topics that hold anything.
    by_topic: BTreeMap<String, Holdings>,
}

impl Memory {
    pub fn new(budget: Budget) -> Self {
        Self { budget, total: Holdings::default(), by_topic: BTreeMap::new() }
    }

    pub fn update(&mut self, name: &str, topic: &Topic) {
        // A group has one share, under its leader's name.
        let head = topic.member.as_ref().map_or_else(|| topic.bytes(LaneKind::Head), |member| member.bytes);
        let backfill = topic.bytes(LaneKind::Backfill);
        let new = self.budget.add(Holdings::default(), head, backfill);
        let old = if head + backfill > 0 {
            self.by_topic.insert(name.to_owned(), new)
        } else {
            self.by_topic.remove(name)
        };
        let old = old.unwrap_or_default();
        self.total.head = self.total.head + new.head - old.head;
        self.total.backfill = self.total.backfill + new.backfill - old.backfill;
        self.total.queues = self.total.queues + new.queues - old.queues;
    }

    pub fn bytes(&self) -> usize {
        self.total.head + self.total.backfill
    }

    pub fn holders(&self) -> impl Iterator<Item = &String> {
        self.by_topic.keys()
    }

    /// What one queue may hold at the moment.
    pub fn share(&self) -> usize {
        self.budget.share(self.total)
    }

    /// Whether all lanes of this kind must wait, in every topic.
    pub fn is_exhausted(&self, lane: LaneKind) -> bool {
        self.budget.is_spent(self.total, lane)
    }

    /// Whether a topic's lanes of this kind must wait for the index.
    pub fn is_full(&self, topic: &Topic, lane: LaneKind) -> bool {
        let share = self.share();
        let bytes = topic.bytes(lane);
        bytes > 0 && (topic.queue(lane).has_whole_batch(share / 2) || bytes >= share)
    }

    /// Whether a topic's lanes of this kind may add to their queue.
    pub fn has_room(&self, topic: &Topic, lane: LaneKind, now: Instant) -> bool {
        match topic.member_for(lane) {
            Some(member) => member.has_room,
            None => !self.is_full(topic, lane) && !topic.queue(lane).is_paused(now),
        }
    }

    /// The part of its share that a topic's head holds. A batch that is being written at a healthy pace is as
    /// good as gone, so a topic that keeps up stays at a half or less, however long its backlog.
    pub fn usage(&self, topic: &Topic, now: Instant) -> f64 {
        let share = self.share();
        let is_failing = JobKind::with_batch(LaneKind::Head).into_iter().any(|kind| topic.failures(kind) > 0);
        let waiting = if is_failing || is_slow(topic, now) {
            topic.bytes(LaneKind::Head)
        } else {
            topic.queue(LaneKind::Head).waiting_bytes().min(share / 2)
        };
        let usage = waiting as f64 / share as f64;
        // Many topics that hold next to nothing make shares small, which is no pressure.
        let is_plentiful = self.bytes() < self.budget.tablets / 4;
        if is_plentiful { usage.min(0.5) } else { usage }
    }

    /// Once the budget is used up, a stalled topic cannot keep the larger share that it had when it was
    /// alone. This is the queue to drop: the one that frees the most.
    pub fn queue_to_release(
        &self,
        topics: &BTreeMap<String, Topic>,
        now: Instant,
    ) -> Option<(String, LaneKind)> {
        if !LaneKind::BOTH.into_iter().any(|lane| self.is_exhausted(lane)) {
            return None;
        }
        let may_release = |&(name, lane): &(&String, LaneKind)| {
            let topic = &topics[name];
            // A group sheds its tablets instead.
            if topic.member_for(lane).is_some() {
                return false;
            }
            // This asks the batch and not the outage, so that a batch which is read again after a release is tried
            // before it is released again.
            let has_failed = topic.queue(lane).has_failed();
            // A backfill that is only slow is not released: it would lose the turns that it has written, and might
            // never get to its last.
            let is_stalled = has_failed || (lane == LaneKind::Head && is_slow(topic, now));
            is_stalled && topic.queue(lane).bytes() > 0 && topic.bytes(lane) > self.share()
        };
        let queues = self.holders().flat_map(|name| LaneKind::BOTH.map(|lane| (name, lane)));
        let largest =
            queues.filter(may_release).max_by_key(|(name, lane)| topics[*name].queue(*lane).bytes());
        largest.map(|(name, lane)| (name.clone(), lane))
    }
}

fn is_slow(topic: &Topic, now: Instant) -> bool {
    topic.running.iter().any(|running| running.kind.is_exclusive() && now > running.began + SLOW_WRITE)
}

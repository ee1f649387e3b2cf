//! What the readers and the group's member have been told, so that each is woken only for a change.

use std::collections::{BTreeMap, BTreeSet};

use super::effects::{Effects, Thread};
use super::memory::Memory;
use super::now::Now;
use super::queue::Generation;
use super::reader::ReaderId;
use super::topic::Topic;
use crate::model::{LaneKind, Offset};

pub struct News {
    readers_per_lane: usize,
    told: BTreeMap<String, Told>,
    /// For each reader, the topics whose plan it has yet to fetch.
    unread: BTreeMap<ReaderId, BTreeSet<String>>,
    /// Topics with lanes that wait for memory. That can come free with no event for the topic itself.
    waiting: BTreeSet<String>,
}

#[derive(Default)]
struct Told {
    lanes: BTreeMap<LaneKind, ToldLanes>,
    is_subscribed: bool,
}

/// The part of a plan that a reader acts on. It leaves out where each lane starts, since that moves with
/// every commit and matters only to a lane that is new.
#[derive(PartialEq)]
struct ToldLanes {
    generation: Generation,
    has_room: bool,
    lanes: Vec<ToldLane>,
}

#[derive(PartialEq)]
struct ToldLane {
    partition: i32,
    end: Offset,
    may_fetch: bool,
}

/// Whether a topic's lanes of this kind may add to their queue.
pub fn has_room(topic: &Topic, lane: LaneKind, memory: &Memory, now: Now) -> bool {
    match &topic.member {
        Some(member) if lane == LaneKind::Head => member.has_room,
        _ => !memory.is_full(topic, lane) && !topic.queue(lane).is_paused(now.at),
    }
}

impl News {
    pub fn new(readers_per_lane: usize) -> Self {
        Self { readers_per_lane, told: BTreeMap::new(), unread: BTreeMap::new(), waiting: BTreeSet::new() }
    }

    pub fn update(&mut self, name: &str, topic: &Topic, memory: &Memory, now: Now, effects: &mut Effects) {
        let told = self.told.entry(name.to_owned()).or_default();
        if told.is_subscribed != topic.should_subscribe() {
            told.is_subscribed = topic.should_subscribe();
            effects.wake.insert(Thread::Membership);
        }
        let mut is_waiting = false;
        for lane in LaneKind::BOTH {
            let ranges = topic.lanes(lane).into_iter().map(|range| ToldLane {
                partition: range.partition,
                end: range.offsets.to,
                may_fetch: range.may_fetch,
            });
            let lanes = ToldLanes {
                generation: topic.queue(lane).generation(),
                has_room: has_room(topic, lane, memory, now),
                lanes: ranges.collect(),
            };
            is_waiting |= !lanes.has_room || lanes.lanes.iter().any(|lane| !lane.may_fetch);
            let is_news = told.lanes.get(&lane).map_or(!lanes.lanes.is_empty(), |known| *known != lanes);
            if !is_news {
                continue;
            }
            if lanes.lanes.is_empty() {
                told.lanes.remove(&lane);
            } else {
                told.lanes.insert(lane, lanes);
            }
            for reader in ReaderId::of_lane(lane, self.readers_per_lane) {
                self.unread.entry(reader).or_default().insert(name.to_owned());
                effects.wake.insert(Thread::Reader(reader));
            }
        }
        if is_waiting {
            self.waiting.insert(name.to_owned());
        } else {
            self.waiting.remove(name);
        }
    }

    pub fn take(&mut self, reader: ReaderId) -> BTreeSet<String> {
        self.unread.remove(&reader).unwrap_or_default()
    }

    /// What a plan must say. The memory's own answer may have changed since the last update, and a reader
    /// that was given that would never hear of it changing back.
    pub fn has_room(&self, name: &str, lane: LaneKind) -> bool {
        self.told.get(name).and_then(|told| told.lanes.get(&lane)).is_some_and(|lanes| lanes.has_room)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &String> {
        self.waiting.iter()
    }
}

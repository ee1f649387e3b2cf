//! What the readers and the group's member have been told, so that each is woken only for a change.

use std::collections::{BTreeMap, BTreeSet};

use super::effects::{Effects, Thread};
use super::lanes::ReaderId;
use super::memory::Memory;
use super::now::Now;
use super::queue::Generation;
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
                has_room: memory.has_room(topic, lane, now.at),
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

    /// Whether a plan says that the queue has room, which is as of the last `update`. `Memory` may answer otherwise
    /// by now, but a reader that was given that answer would not be woken if it changed back.
    pub fn has_room(&self, name: &str, lane: LaneKind) -> bool {
        self.told.get(name).and_then(|told| told.lanes.get(&lane)).is_some_and(|lanes| lanes.has_room)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &String> {
        self.waiting.iter()
    }
}

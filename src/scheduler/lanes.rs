//! How lanes are divided among the reader threads, and what each reader is told to read.

use std::sync::Arc;

use super::queue::Generation;
use crate::config::TopicSettings;
use crate::model::{Anchor, LaneKind, Offset, OffsetRange, Shape, TopicNumber};
use crate::policy::ledger::dead_letter::Refusals;

/// One reader. It runs the lanes of one kind, in every `of`th partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId {
    pub lane: LaneKind,
    number: usize,
    of: usize,
}

impl ReaderId {
    /// The readers of one kind of lane, of which there are `count`.
    pub fn of_lane(lane: LaneKind, count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(move |number| Self { lane, number, of: count })
    }

    pub fn all(count: usize) -> impl Iterator<Item = Self> {
        LaneKind::BOTH.into_iter().flat_map(move |lane| Self::of_lane(lane, count))
    }

    /// Whether this reader runs a partition's lane. Each topic starts at a different reader, so that topics with
    /// one partition spread out too.
    pub fn reads(self, topic: TopicNumber, partition: i32) -> bool {
        (topic.0 as usize + partition as usize) % self.of == self.number
    }
}

/// What has changed for one reader since it last asked.
pub struct ReaderNews {
    /// Hand in what is decoded, and end.
    pub should_stop: bool,
    /// The memory for this kind of lane is used up, so take no record from the consumer.
    pub is_gated: bool,
    /// The topics that have changed. With `None`, the reader has no lane in that topic.
    pub plans: Vec<(String, Option<LanePlan>)>,
}

/// One reader's lanes in one topic.
pub struct LanePlan {
    pub generation: Generation,
    pub number: TopicNumber,
    /// The id of the topic that the ledger's offsets belong to, if Kafka has such ids.
    pub kafka_id: Option<String>,
    pub settings: Arc<TopicSettings>,
    /// The tables that the topic has filled.
    pub shapes: Arc<[Shape]>,
    /// Records whose rows the index refuses. The lanes treat them like any that do not decode.
    pub refused: Arc<Refusals>,
    /// Whether its chunks must have marks.
    pub needs_marks: bool,
    pub max_chunk_bytes: usize,
    /// Whether the topic's queue can take more.
    pub has_room: bool,
    pub lanes: Vec<LaneRange>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaneRange {
    pub partition: i32,
    /// From the lane's position in the ledger to its end. A lane that is running already goes on from where it
    /// stands, unless its end has changed: then it has filled one gap, and this is the next.
    pub offsets: OffsetRange,
    /// The partition must still have this record.
    pub anchor: Option<Anchor>,
    /// The first offset after the anchor that may hold a record, though the head has passed it.
    pub unread_from: Offset,
    /// False while the scan window or the topic's group pauses the lane.
    pub may_fetch: bool,
}

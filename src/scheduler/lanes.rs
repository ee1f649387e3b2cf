//! What a reader is told to read.

use std::sync::Arc;

use super::queue::Generation;
use crate::config::TopicSettings;
use crate::model::{Anchor, OffsetRange, Shape, TopicNumber};
use crate::policy::ledger::dead_letter::Refusals;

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
    /// From where the ledger has the lane to where it ends. A lane that is running already goes on from where
    /// it stands, unless its end has changed: then it has filled one gap, and this is the next.
    pub offsets: OffsetRange,
    /// The partition must still have this record.
    pub anchor: Option<Anchor>,
    /// False while the scan window pauses it.
    pub may_fetch: bool,
}

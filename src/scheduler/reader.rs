//! How lanes are divided among the reader threads.

use crate::model::{LaneKind, TopicNumber};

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

    /// Each topic starts at another reader, so that topics of one partition spread out too.
    pub fn reads(self, topic: TopicNumber, partition: i32) -> bool {
        (topic.0 as usize + partition as usize) % self.of == self.number
    }
}

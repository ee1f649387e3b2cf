//! How lanes are dealt out among the reader threads.

use crate::model::{LaneKind, TopicNumber};

/// One reader's part: the lanes of one kind, in every `of`th partition.
#[derive(Clone, Copy, Debug)]
pub struct Post {
    pub kind: LaneKind,
    pub number: usize,
    of: usize,
}

impl Post {
    /// `readers` for each kind of lane, in the order of [`Self::at`].
    pub fn all(readers: usize) -> impl Iterator<Item = Self> {
        let posts = move |kind| (0..readers).map(move |number| Self { kind, number, of: readers });
        LaneKind::BOTH.into_iter().flat_map(posts)
    }

    /// Its place among all readers.
    pub fn at(self) -> usize {
        self.kind as usize * self.of + self.number
    }

    /// Each topic starts at another reader, so that topics of one partition spread out too.
    pub fn reads(self, log: TopicNumber, partition: i32) -> bool {
        (log.0 as usize + partition as usize) % self.of == self.number
    }
}

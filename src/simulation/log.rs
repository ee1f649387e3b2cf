//! A Kafka topic: the changes of a random source table, with some records that hold no change.

use std::collections::{BTreeMap, BTreeSet};

use crate::index::tests::shaped::UNUSED_KEY;
use crate::index::tests::source::{Event, Source};
use crate::model::{Millis, Offset, OffsetRange, Op};

pub struct Log {
    pub source: Source,
    /// Where retention has left each partition's start, if it has moved it.
    pub starts: BTreeMap<i32, Offset>,
    /// The records that do not decode, by partition and offset.
    pub bad: BTreeSet<(i32, Offset)>,
}

impl Log {
    pub fn new(name: &str, partitions: usize) -> Self {
        Self { source: Source::new(name, 0, partitions), starts: BTreeMap::new(), bad: BTreeSet::new() }
    }

    pub fn partitions(&self) -> i32 {
        self.source.partitions.len() as i32
    }

    /// The offsets that Kafka still has.
    pub fn extent(&self, partition: i32) -> OffsetRange {
        let start = self.starts.get(&partition).copied().unwrap_or(Offset::ZERO);
        OffsetRange::new(start, Offset(self.source.partitions[partition as usize].len() as i64))
    }

    pub fn extents(&self) -> impl Iterator<Item = OffsetRange> {
        (0..self.partitions()).map(|partition| self.extent(partition))
    }

    /// A record, even if retention has deleted it.
    pub fn record(&self, partition: i32, offset: Offset) -> &Event {
        &self.source.partitions[partition as usize][offset.0 as usize]
    }

    pub fn timestamp_ms(&self, partition: i32, offset: Offset) -> Millis {
        self.record(partition, offset).version.timestamp_ms
    }

    pub fn append_bad_record(&mut self, partition: i32) {
        self.bad.insert((partition, self.extent(partition).to));
        let key = UNUSED_KEY * i64::from(self.partitions()) + i64::from(partition);
        self.source.emit(Op::Delete, key, [None; 2], None);
    }
}

//! Gives each of a topic's messages its version.

use crate::model::{Millis, Record, TopicNumber, Version};
use crate::policy::shaping::Stamp;

pub struct Versions {
    topic: TopicNumber,
    /// The time for a record that has no Kafka timestamp: the last that a message stated.
    pub fallback_ms: Millis,
    /// The same, but 0 until a message has stated one.
    stated_ms: Millis,
    /// The hash of the last record, and of those before it in a dump that has no dates.
    dump_hash: u64,
    /// The version of the previous message's first change.
    previous: Version,
}

impl Versions {
    pub fn new(topic: TopicNumber) -> Self {
        Self { topic, fallback_ms: 0, stated_ms: 0, dump_hash: 0, previous: Version::OLDEST }
    }

    /// The version of the message's first change. `position` is from [`Version::position_of`].
    pub fn of_message(&mut self, record: &Record<'_>, sent_ms: Option<Millis>, position: u64) -> Version {
        self.fallback_ms = sent_ms.unwrap_or(self.fallback_ms);
        self.stated_ms = sent_ms.unwrap_or(self.stated_ms);
        self.previous = Version {
            timestamp_ms: record.timestamp_ms.unwrap_or(self.fallback_ms).max(0),
            position,
            log: self.topic,
            partition: record.partition as u32,
            offset: record.offset.0 as u64,
            row: 0,
        };
        self.previous
    }

    /// The stamp of the record that has just been given its version.
    pub fn stamp(&mut self, record: &Record<'_>, topic: &str, source_ms: Millis) -> Stamp {
        let offset = record.offset.0 as u64;
        // A dump's offsets begin with a number that is new at each load, and it has no topic. So its records are
        // told apart by their number within the file, and by their bytes.
        let (number, distinct) = match self.topic {
            Version::LOAD_LOG => (offset % (1 << Version::LOAD_RECORD_BITS), record.value.or(record.key)),
            _ => (offset, Some(topic.as_bytes())),
        };
        let time_ms = record.timestamp_ms.unwrap_or(self.stated_ms).max(0);
        // With no date, two dumps may well have the same record on the same line.
        let seed = if time_ms == 0 && self.topic == Version::LOAD_LOG { self.dump_hash } else { 0 };
        self.dump_hash = twox_hash::XxHash64::oneshot(seed, distinct.unwrap_or_default());
        Stamp { time_ms, number, salt: self.dump_hash as u32, source_ms }
    }

    /// A tombstone has no source position. It takes that of the record just before it, which is normally its
    /// delete, so that the two sort alike against changes in other partitions.
    pub fn of_tombstone(&mut self, record: &Record<'_>) -> Version {
        let follows_previous = self.previous.partition == record.partition as u32
            && self.previous.offset + 1 == record.offset.0 as u64;
        let position = if follows_previous { self.previous.position } else { 0 };
        self.of_message(record, None, position)
    }
}

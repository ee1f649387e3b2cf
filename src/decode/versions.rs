//! Gives each of a topic's messages its version.

use crate::model::{Millis, Record, TopicNumber, Version};

pub struct Versions {
    topic: TopicNumber,
    /// The time for a record that has no Kafka timestamp: the last that a message stated.
    fallback_ms: Millis,
    /// The version of the previous message's first change.
    previous: Version,
}

impl Versions {
    pub fn new(topic: TopicNumber) -> Self {
        Self { topic, fallback_ms: 0, previous: Version::OLDEST }
    }

    pub fn date_from(&mut self, now: Millis) {
        self.fallback_ms = now;
    }

    /// The version of the message's first change. `position` is from [`Version::position_of`].
    pub fn of_message(&mut self, record: &Record<'_>, sent_ms: Option<Millis>, position: u64) -> Version {
        self.fallback_ms = sent_ms.unwrap_or(self.fallback_ms);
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

    /// A tombstone has no source position. It takes that of the record just before it, which is normally its
    /// delete, so that the two sort alike against changes in other partitions.
    pub fn of_tombstone(&mut self, record: &Record<'_>) -> Version {
        let follows_previous = self.previous.partition == record.partition as u32
            && self.previous.offset + 1 == record.offset.0 as u64;
        let position = if follows_previous { self.previous.position } else { 0 };
        self.of_message(record, None, position)
    }
}

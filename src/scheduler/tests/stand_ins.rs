//! What the clock and discovery would say, for the rig and the simulations. Their Kafka has no topic ids and no open
//! transactions.

use std::time::Duration;

use crate::model::{Millis, Offset, OffsetRange};
use crate::policy::ledger::topic::TopicMetadata;
use crate::policy::ledger::watermark::EndOffset;
use crate::scheduler::{End, Event, Now};

pub fn later(now: Now, ms: Millis) -> Now {
    Now { at: now.at + Duration::from_millis(ms as u64), ms: now.ms + ms }
}

/// `offsets` has what Kafka holds of each partition.
pub fn measured(topic: &str, known_partitions: i32, offsets: Vec<OffsetRange>) -> Event {
    let metadata = TopicMetadata {
        kafka_id: None,
        partitions: offsets.len() as i32,
        known_partitions,
        offsets: Some(offsets),
        refusal: None,
        is_first: false,
    };
    Event::TopicMeasured { topic: topic.to_owned(), metadata }
}

/// `ends` has each topic's name, with the end of each of its partitions.
pub fn ends_seen(ends: impl IntoIterator<Item = (String, Vec<Offset>)>, now: Now) -> Event {
    let seen = |end| End { seen: EndOffset { asked_ms: now.ms, end }, stable: end };
    let by_partition = |ends: Vec<Offset>| (0..).zip(ends.into_iter().map(seen)).collect();
    Event::EndsSeen(ends.into_iter().map(|(name, ends)| (name, by_partition(ends))).collect())
}

//! Enters a topic in the ledger, and later its new partitions.

use super::counters::{Counter, Counters};
use super::damage;
use super::lost_topics::LostTopics;
use super::partitions::PartitionLedgers;
use super::topics::Topics;
use crate::index::sql::Connection;
use crate::model::{Error, Millis, Offset, Result, TopicNumber};
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::{Listing, Notice, Partitions, TopicLedger, TopicMetadata};
use crate::policy::ledger::watermark;

pub fn register(
    db: &mut dyn Connection,
    name: &str,
    metadata: &TopicMetadata,
    now: Millis,
) -> Result<TopicLedger> {
    let mut locked = Topics::new(db).lock(name, now)?;
    let topic = &mut locked.ledger;
    if topic.listing != Listing::Removed {
        let known = PartitionLedgers::new(db).of(topic.log)?;
        match obstacle(db, name, topic, &known, metadata)? {
            // Storing the same failure with a new time would make every controller look at the topic again.
            Some(error) if topic.failure.as_ref().is_some_and(|failure| failure.cause == error.cause) => {}
            Some(error) => topic.failure = Some(Notice::of(&error, now)),
            None => {
                if metadata.is_first {
                    topic.failure = None;
                }
                add_partitions(db, topic, &known, metadata)?;
            }
        }
    }
    Topics::new(db).store(locked)
}

/// Why the topic cannot be read, if there is a reason.
fn obstacle(
    db: &mut dyn Connection,
    name: &str,
    topic: &TopicLedger,
    known: &Partitions,
    metadata: &TopicMetadata,
) -> Result<Option<Error>> {
    if let Err(error) = topic.check_identity(name, metadata.kafka_id.as_deref(), metadata.partitions) {
        return Ok(Some(error));
    }
    if !topic.log.is_none() {
        return Ok(topic.check_partitions(name, known).err());
    }
    // Starting afresh might skip changes that its tables are owed, so that is for a person to decide.
    if LostTopics::new(db).found_ms(name)?.is_some() {
        return Ok(Some(damage::lost_entry(name)));
    }
    if metadata.offsets.is_none() {
        return Ok(None);
    }
    Ok(metadata.refusal.clone())
}

fn add_partitions(
    db: &mut dyn Connection,
    topic: &mut TopicLedger,
    known: &Partitions,
    metadata: &TopicMetadata,
) -> Result<()> {
    let Some(offsets) = &metadata.offsets else { return Ok(()) };
    if metadata.partitions <= topic.partitions {
        return Ok(());
    }
    let is_new = topic.log.is_none();
    if is_new {
        topic.log = TopicNumber(Counters::new(db).increment(Counter::Topic)? as u32);
        topic.kafka_id.clone_from(&metadata.kafka_id);
    }
    let watermark_ms = watermark::inherited(known.values().map(|parent| parent.watermark_ms));
    let mut added = Partitions::new();
    for partition in topic.partitions..metadata.partitions {
        // An added partition is owed from its very first offset, even if that has expired since.
        let start = if is_new { offsets[partition as usize].from } else { Offset::ZERO };
        let ledger = PartitionLedger {
            jump_request: topic.jump_requests.count,
            watermark_ms,
            ..PartitionLedger::starting_at(start)
        };
        added.insert(partition, ledger);
    }
    let ends: Vec<_> = offsets.iter().map(|range| range.to).collect();
    topic.grow(&ends, known);
    PartitionLedgers::new(db).store(topic.log, &added)
}

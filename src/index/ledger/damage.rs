//! Finds where the ledger's tables contradict each other, as they do when someone has deleted rows from one.
//!
//! Freshet changes them together, so a contradiction never comes from a crash. A write transaction can see one
//! for a moment, when another commits between two of its statements, so each check reads again to be sure.

use std::collections::{BTreeSet, HashMap};

use super::partitions::PartitionLedgers;
use super::topics::Topics;
use crate::index::sql::Connection;
use crate::model::{Error, Result, TopicNumber};
use crate::policy::archive::manifest::Archived;
use crate::policy::ledger::topic::{Partitions, TopicLedger, damaged};

/// Fails if `partitions`, which were read after `topic`, lack any that it counts.
pub fn check_partitions(
    db: &mut dyn Connection,
    name: &str,
    topic: &TopicLedger,
    partitions: &Partitions,
) -> Result<()> {
    let Err(error) = topic.check_partitions(name, partitions) else { return Ok(()) };
    let has_same_number = Topics::new(db).get(name)?.is_some_and(|now| now.log == topic.log);
    if has_same_number { Err(error) } else { Ok(()) }
}

/// For each partition, how many archived segments account for its offsets.
pub struct ArchivedCounts(HashMap<(TopicNumber, i32), i64>);

impl ArchivedCounts {
    pub fn of(segments: &[Archived]) -> Self {
        let mut counts = HashMap::new();
        for segment in segments.iter().filter(|segment| !segment.is_supplement) {
            *counts.entry((segment.log, segment.partition)).or_default() += 1;
        }
        Self(counts)
    }

    /// Fails if a partition counts more archived segments than are listed. The archive must not have changed
    /// between the reading of the two.
    pub fn check(&self, name: &str, topic: TopicNumber, partitions: &Partitions) -> Result<()> {
        for (&partition, ledger) in partitions {
            if ledger.archived > self.0.get(&(topic, partition)).copied().unwrap_or(0) {
                return Err(damaged(
                    name,
                    &format!("_freshet_archive lacks segments of partition {partition}"),
                ));
            }
        }
        Ok(())
    }
}

/// The numbers under which there are partitions, but which no topic has.
pub fn stray_numbers(db: &mut dyn Connection) -> Result<BTreeSet<TopicNumber>> {
    let mut numbers = PartitionLedgers::new(db).topic_numbers()?;
    for topic in Topics::new(db).all()?.values() {
        numbers.remove(&topic.log);
    }
    if numbers.is_empty() {
        return Ok(numbers);
    }
    Ok(&numbers & &PartitionLedgers::new(db).topic_numbers()?)
}

/// For a topic that has tables and no number, while there are stray numbers. They are likely to be its own.
pub fn lost_number(name: &str) -> Error {
    damaged(name, "_freshet_topics has lost the entry that says how far it was read")
}

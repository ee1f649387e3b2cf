//! Forgets how far a topic has been read. This is also the way out of a damaged ledger.

use super::archive::ArchiveLedger;
use super::catalog::Catalog;
use super::damage::{self, ArchivedCounts};
use super::dead_letters::DeadLetters;
use super::partitions::PartitionLedgers;
use super::segments::Segments;
use super::topics::Topics;
use crate::index::sql::Connection;
use crate::model::{Result, TopicNumber};
use crate::policy::ledger::partition::PartitionLedger;

/// What is not archived by now never will be. Tables that have such changes are marked, so that a rebuild
/// will not empty them unasked. So are those for which a damaged ledger cannot say.
pub fn reset(db: &mut dyn Connection, name: &str, number: TopicNumber) -> Result<()> {
    let partitions = PartitionLedgers::new(db).lock_all(number)?;
    let topics = Topics::new(db).all()?;
    let archived = ArchivedCounts::of(&ArchiveLedger::new(db).all()?);
    let stored = topics.get(name).filter(|stored| stored.log == number);
    let is_damaged = stored.is_some_and(|stored| stored.check_partitions(name, &partitions).is_err())
        || archived.check(name, number, &partitions).is_err();
    let has_unarchived = is_damaged || partitions.values().any(is_ahead_of_archive);
    delete_offsets(db, number)?;

    // Nothing says whose the stray numbers were, so any topic that has no number may have lost its offsets.
    let strays = damage::stray_numbers(db)?;
    for &stray in &strays {
        delete_offsets(db, stray)?;
    }
    let has_number = |topic: &str| topics.get(topic).is_some_and(|ledger| !ledger.log.is_none());
    let is_in_doubt =
        |topic: &str| (topic == name && has_unarchived) || (!strays.is_empty() && !has_number(topic));
    let tables = Catalog::new(db).all()?;
    let in_doubt = tables.iter().filter(|table| table.topics().any(is_in_doubt));
    Catalog::new(db).mark_unarchived(in_doubt.map(|table| table.name.as_str()))
}

pub fn delete_offsets(db: &mut dyn Connection, topic: TopicNumber) -> Result<()> {
    let mut partitions = PartitionLedgers::new(db);
    partitions.lock_all(topic)?;
    partitions.delete(topic)?;
    Segments::new(db).delete(topic)?;
    DeadLetters::new(db).delete(topic)
}

fn is_ahead_of_archive(ledger: &PartitionLedger) -> bool {
    ledger.segments > ledger.archived || ledger.open_segments().any(|open| open.rows > 0)
}

//! Forgets how far a topic has been read. This is also the way out of a damaged ledger.

use super::archive::ArchiveLedger;
use super::catalog::Catalog;
use super::damage::{self, ArchivedCounts};
use super::dead_letters::DeadLetters;
use super::lost_topics::LostTopics;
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
    let archived = ArchivedCounts::of(&ArchiveLedger::new(db).all()?);
    let stored = Topics::new(db).get(name)?.filter(|stored| stored.log == number);
    let was_lost = LostTopics::new(db).found_ms(name)?.is_some();
    let is_damaged = was_lost
        || stored.is_some_and(|stored| stored.check_partitions(name, &partitions).is_err())
        || archived.check(name, number, &partitions).is_err();
    delete_offsets(db, number)?;
    if was_lost {
        LostTopics::new(db).unmark(name)?;
        delete_unowned_offsets(db, name)?;
    }
    if is_damaged || partitions.values().any(is_ahead_of_archive) {
        let tables = Catalog::new(db).tables_of(name)?;
        Catalog::new(db).mark_unarchived(tables.iter().map(|table| table.name.as_str()))?;
    }
    Ok(())
}

/// A lost entry leaves offsets under a number that no topic has. Nothing says whose they were, so they are kept
/// until the last lost topic is reset.
fn delete_unowned_offsets(db: &mut dyn Connection, being_reset: &str) -> Result<()> {
    if damage::lost_topics(db)?.iter().any(|lost| lost != being_reset) {
        return Ok(());
    }
    // A topic and its partitions are entered together, so the topics are read second.
    let mut numbers = PartitionLedgers::new(db).topic_numbers()?;
    for topic in Topics::new(db).all()?.values() {
        numbers.remove(&topic.log);
    }
    numbers.into_iter().try_for_each(|number| delete_offsets(db, number))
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

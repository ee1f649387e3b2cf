//! Forgets how far a topic has been read. This is also the way out of a damaged ledger.

use super::anchors::Anchors;
use super::archive::ArchiveLedger;
use super::catalog::Catalog;
use super::corrections::StoredCorrections;
use super::damage::{self, ArchivedCounts};
use super::dead_letters::DeadLetters;
use super::lost_topics::LostTopics;
use super::partitions::PartitionLedgers;
use super::segments::Segments;
use super::topics::Topics;
use super::unarchived::{self, Unarchived};
use crate::index::sql::{Connection, Lock};
use crate::model::{OffsetRange, Result, TableId, TopicNumber};
use crate::policy::archive::manifest::Archived;
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::Partitions;

/// Changes that are not archived by now will be archived only if they are read again. Tables that have such changes
/// are marked, so that a rebuild will not empty them unasked. If the ledger is damaged, all the topic's tables are.
pub fn reset(db: &mut dyn Connection, name: &str, number: TopicNumber) -> Result<()> {
    let partitions = PartitionLedgers::new(db).lock_all(number)?;
    let segments = ArchiveLedger::new(db).all()?;
    let archived = ArchivedCounts::of(&segments);
    let stored = Topics::new(db).get(name)?.filter(|stored| stored.log == number);
    let was_lost = LostTopics::new(db).found_ms(name)?.is_some();
    let is_damaged = was_lost
        || stored.as_ref().is_some_and(|stored| stored.check_partitions(name, &partitions).is_err())
        || archived.check(name, number, &partitions).is_err();
    let lacking = if is_damaged {
        None
    } else if partitions.values().any(is_ahead_of_archive) {
        let kafka_id = stored.and_then(|stored| stored.kafka_id);
        kafka_id.map(|id| unarchived_ranges(name, &id, number, &partitions, &segments))
    } else {
        Some(Vec::new())
    };
    mark_tables(db, name, lacking.as_deref())?;
    delete_offsets(db, number)?;
    if was_lost {
        LostTopics::new(db).unmark(name)?;
        delete_unowned_offsets(db, name)?;
    }
    Ok(())
}

fn unarchived_ranges(
    topic: &str,
    kafka_id: &str,
    number: TopicNumber,
    partitions: &Partitions,
    segments: &[Archived],
) -> Vec<Unarchived> {
    let mut all = Vec::new();
    for (&partition, ledger) in partitions {
        let own =
            segments.iter().filter(|segment| segment.is_of(number, partition) && !segment.is_supplement);
        let archived: Vec<OffsetRange> = own.map(|segment| segment.range).collect();
        for range in ledger.applied().into_iter().flat_map(|applied| applied.without(&archived)) {
            all.push(Unarchived { topic: topic.to_owned(), kafka_id: kafka_id.to_owned(), partition, range });
        }
    }
    all
}

/// `lacking` is what the archive lacks of the topic, or `None` if that cannot be said. What earlier resets took
/// and has been read again since is settled here, while the offsets that show it are still there.
fn mark_tables(db: &mut dyn Connection, topic: &str, lacking: Option<&[Unarchived]>) -> Result<()> {
    let mut tables = Catalog::new(db).tables_of(topic)?;
    tables.retain(|table| table.has_unarchived || lacking.is_none_or(|lacking| !lacking.is_empty()));
    for table in &tables {
        db.lock(Lock::UseTable(&table.name))?;
    }
    for table in &tables {
        let earlier = if table.has_unarchived { awaited(db, table.id)? } else { Some(Vec::new()) };
        let all = earlier.zip(lacking).map(|(earlier, lacking)| [&earlier, lacking].concat());
        let lacks_any = all.as_ref().is_none_or(|all| !all.is_empty());
        Catalog::new(db).amend(&table.name, |table| table.has_unarchived = lacks_any)?;
        match all {
            Some(all) if lacks_any => unarchived::store(db, table.id, &all)?,
            _ => unarchived::forget(db, table.id)?,
        }
    }
    Ok(())
}

/// A lost entry leaves offsets under a number that no topic has. Nothing says whose they were, so they are kept
/// until the last lost topic is reset.
fn delete_unowned_offsets(db: &mut dyn Connection, being_reset: &str) -> Result<()> {
    if damage::lost_topics(db)?.iter().any(|lost| lost != being_reset) {
        return Ok(());
    }
    // A topic and its partitions are entered together. Read in this order, a new topic's partitions never look unowned.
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
    Anchors::new(db).delete(topic)?;
    Segments::new(db).delete(topic)?;
    StoredCorrections::new(db).delete(topic)?;
    DeadLetters::new(db).delete(topic)
}

fn is_ahead_of_archive(ledger: &PartitionLedger) -> bool {
    ledger.segments > ledger.archived || ledger.open_segments().any(|open| open.rows > 0)
}

/// What resets have taken from a table, and has yet to be read again. `None` if that is not known.
fn awaited(db: &mut dyn Connection, table: TableId) -> Result<Option<Vec<Unarchived>>> {
    let Some(all) = unarchived::get(db, table)? else { return Ok(None) };
    let mut awaited = Vec::new();
    for unarchived in all {
        let topic = Topics::new(db).get(&unarchived.topic)?.unwrap_or_default();
        let applied =
            PartitionLedgers::new(db).of(topic.log)?.get(&unarchived.partition).map(|it| it.applied());
        let is_same_topic = topic.kafka_id.as_ref() == Some(&unarchived.kafka_id);
        if !is_same_topic || !unarchived.range.without(&applied.unwrap_or_default()).is_empty() {
            awaited.push(unarchived);
        }
    }
    Ok(Some(awaited))
}

/// Whether the archive lacks nothing of a table that a reset has marked.
pub fn is_read_again(db: &mut dyn Connection, table: TableId) -> Result<bool> {
    Ok(awaited(db, table)?.is_some_and(|awaited| awaited.is_empty()))
}

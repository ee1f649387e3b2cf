//! A rebuild that makes the ledger too. That ledger has applied exactly what is archived, and `run` reads the rest.

use std::collections::BTreeSet;

use super::fill::Filler;
use crate::archive::files::new_path;
use crate::archive::folder::no_store;
use crate::index::{Counter, Transaction, new_id};
use crate::model::{Correction, Error, OffsetRange, Result, TopicNumber, Version};
use crate::policy::archive::manifest::{Archived, Manifest, TopicRecord, restored};
use crate::policy::ledger::dead_letter::Fate;
use crate::policy::ledger::topic::{Partitions, TopicLedger};
use crate::segment::Store;
use crate::telemetry::now_ms;

/// `own_store` is the target index's folder, which gets a copy of each file. Returns how many changes were written.
pub fn restore(
    tx: &mut Transaction<'_>,
    filler: &Filler<'_>,
    manifest: &Manifest,
    own_store: &Store,
) -> Result<u64> {
    let numbers = topic_numbers(manifest);
    for (name, topic) in tx.ledger().topics().all()? {
        if !manifest.topics.contains_key(&name) && numbers.contains(&topic.log) {
            return Err(Error::conflict(
                format!("the target's own topic {name} has a number that the archive's rows use"),
                "Rebuild into an empty database",
            ));
        }
    }
    for (name, record) in &manifest.topics {
        restore_topic(tx, name, record, manifest)?;
    }
    tx.ledger().counters().raise(Counter::Format, manifest.format.into())?;
    let is_same = tx.ledger().counters().lineage()? == manifest.lineage;
    let changes = filler.fill(tx, manifest, &[], is_same)?;

    let topics = manifest.topics.keys().map(String::as_str).collect();
    let tables = manifest.tables.iter().map(|table| table.name.as_str()).collect();
    tx.ledger().archive().remove(&topics, &tables, now_ms())?;
    let began_ms = now_ms();
    let copies = copy_files(manifest, filler.store.as_ref().ok_or_else(no_store)?, own_store)?;

    let loads = manifest.segments.iter().filter(|segment| segment.log == Version::LOAD_LOG);
    let last_load = loads.map(|segment| segment.range.to.0 >> Version::LOAD_RECORD_BITS).max();
    let mut counters = tx.ledger().counters();
    counters.raise(Counter::Load, last_load.unwrap_or(0))?;
    counters.raise(Counter::Topic, numbers.last().map_or(0, |number| number.0.into()))?;
    counters.raise(Counter::Archive, manifest.revision)?;
    counters.raise(Counter::Lineage, i64::from_str_radix(&manifest.lineage, 16).unwrap_or(0))?;
    tx.ledger().archive().add(&copies, began_ms)?;
    Ok(changes)
}

/// The topic numbers that the rebuilt rows' versions may hold, including those from before a reset.
fn topic_numbers(manifest: &Manifest) -> BTreeSet<TopicNumber> {
    let current = manifest.topics.values().map(|record| record.ledger.log);
    let archived = manifest.segments.iter().map(|segment| segment.log);
    current.chain(archived).filter(|number| !number.is_none()).collect()
}

fn restore_topic(
    tx: &mut Transaction<'_>,
    name: &str,
    record: &TopicRecord,
    manifest: &Manifest,
) -> Result<()> {
    let number = record.ledger.log;
    let mut locked = tx.ledger().topics().lock(name, now_ms())?;
    let replaced = tx.ledger().partitions().lock_all(locked.ledger.log)?;
    tx.ledger().delete_offsets(name, locked.ledger.log)?;
    // Each partition's archive ends at a place of its own, which need not be between two transactions.
    tx.ledger().cuts().leave(name, None)?;
    let mut ledgers = Partitions::new();
    for (&partition, was) in &record.partitions {
        let mut ledger = restored(was, &manifest.ranges_of(number, partition), now_ms());
        if let Some(replaced) = replaced.get(&partition) {
            // This fences whoever owns it now.
            ledger.epoch = replaced.epoch.next();
        }
        for letter in record.dead_letters.iter().filter(|letter| letter.partition == partition) {
            // A dead letter that the ledger has not passed is found again when its record is read.
            if ledger.has_passed(letter.offset) && tx.ledger().dead_letters().add(number, letter)? {
                ledger.dead_letters += i64::from(letter.fate == Fate::Pending);
            }
        }
        for correction in record.corrections.iter().filter(|correction| correction.partition == partition) {
            // Corrections beyond the head are worked out again when those records are read.
            let range = correction.range.within(OffsetRange::new(ledger.start, ledger.head));
            if !range.is_empty() {
                tx.ledger().corrections().add(number, &Correction { range, ..*correction })?;
            }
        }
        ledgers.insert(partition, ledger);
    }
    tx.ledger().partitions().store(number, &ledgers)?;
    locked.ledger = TopicLedger {
        revision: locked.ledger.revision,
        cursor: locked.ledger.cursor,
        failure: None,
        stopped: None,
        ..record.ledger.clone()
    };
    tx.ledger().topics().store(locked)?;
    Ok(())
}

/// Returns the segments as the target's ledger is to list them.
fn copy_files(manifest: &Manifest, from: &Store, to: &Store) -> Result<Vec<Archived>> {
    let mut copies = Vec::new();
    for segment in &manifest.segments {
        let mut copy = Archived { id: new_id(), missed: Vec::new(), lost: Vec::new(), ..segment.clone() };
        for file in &mut copy.files {
            let path = new_path(segment, &file.table);
            to.copy_from(from, &file.path, &path)?;
            file.path = path;
        }
        copies.push(copy);
    }
    Ok(copies)
}

//! The ledger as a manifest. A manifest decides which rows and files are deleted, so a damaged ledger gives none.

use std::collections::BTreeMap;

use super::archive::ArchiveLedger;
use super::catalog::Catalog;
use super::corrections::StoredCorrections;
use super::counters::{Counter, Counters, id_text};
use super::damage::{self, ArchivedCounts};
use super::dead_letters::DeadLetters;
use super::suspicions::Suspicions;
use super::topics::Topics;
use super::{history, own_columns, reset, view};
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Error, Millis, Result, Suspicion};
use crate::policy::archive::manifest::{Manifest, TableManifest, TopicRecord};
use crate::policy::ledger::view::TopicView;

pub fn read(db: &mut dyn Connection, now: Millis) -> Result<Manifest> {
    if let Some(name) = damage::lost_topics(db)?.first() {
        return Err(damage::lost_entry(name));
    }
    let revision = Counters::new(db).get(Counter::Archive)?;
    let views = view::topics(db)?;
    let mut segments = ArchiveLedger::new(db).all()?;
    segments.sort_by_key(|segment| (segment.log, segment.partition, segment.range.from));
    let archived = ArchivedCounts::of(&segments);
    let mut topics = BTreeMap::new();
    for (name, TopicView { ledger, partitions }) in views {
        // Partitions that are missing are no damage if the topic has been reset since its ledger was read.
        if let Err(error) = ledger.check_partitions(&name, &partitions)
            && Topics::new(db).get(&name)?.is_some_and(|now| now.log == ledger.log)
        {
            return Err(error);
        }
        if let Err(error) = archived.check(&name, ledger.log, &partitions) {
            if Counters::new(db).get(Counter::Archive)? != revision {
                return Err(Error::outage("the archive has just been compacted", "Try again"));
            }
            return Err(error);
        }
        let dead_letters = DeadLetters::new(db).of(ledger.log)?;
        let corrections = StoredCorrections::new(db).of(ledger.log)?;
        topics.insert(name, TopicRecord { ledger, partitions, dead_letters, corrections });
    }
    let mut suspicions = Suspicions::new(db).all()?;
    let mut tables = Vec::new();
    for table in Catalog::new(db).all()? {
        let own = suspicions.remove(&table.id).unwrap_or_default();
        tables.push(describe(db, table, own)?);
    }
    let mut counters = Counters::new(db);
    Ok(Manifest {
        format: counters.required(Counter::Format)? as u32,
        index: id_text(counters.required(Counter::Id)?),
        lineage: counters.lineage()?,
        revision,
        written_ms: now,
        topics,
        tables,
        segments,
    })
}

fn describe(db: &mut dyn Connection, mut table: Table, suspicions: Vec<Suspicion>) -> Result<TableManifest> {
    if table.may_have_relatives() {
        table.relatives = own_columns::relatives(db, &table)?;
    }
    table.history = history::get(db, table.id)?;
    table.has_unarchived = table.has_unarchived && !reset::is_read_again(db, table.id)?;
    let suspicions = suspicions.iter().map(|it| (it.column.clone(), it.stored())).collect();
    Ok(TableManifest { suspicions, ..table.manifest() })
}

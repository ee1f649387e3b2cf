//! The table that a command is for, and the transaction in which it is changed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use crate::archive::{Archive, no_store, open_ledger};
use crate::config::{Config, TableSettings};
use crate::index::{Edit, Index, Transaction};
use crate::model::{Error, Response, Result};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::shaping::journal;
use crate::telemetry::now_ms;

/// While a command waits for a reader's lock on the table, later readers queue behind it. So it soon gives up, and
/// tries again.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TRIES: usize = 12;

pub struct Target {
    pub config: Arc<Config>,
    pub index: Index,
    pub archive: Option<Arc<Archive>>,
    /// This and `manifest` are as they were when the command began.
    pub table: TableManifest,
    manifest: Manifest,
}

impl Target {
    /// `name` is the table's own, or the one that it has in the database.
    pub fn find(config: &Arc<Config>, name: &str) -> Result<Self> {
        let mut index =
            Index::for_command(config).with_cache(config.settings.budget).with_lock_timeout(LOCK_TIMEOUT);
        let archive = Archive::of(config, &open_ledger(config, &mut index)?)?;
        let (manifest, entries) =
            index.read(|tx| Ok((tx.ledger().manifest(now_ms())?, tx.ledger().catalog().all()?)))?;
        let entries = || entries.iter().filter(|it| !it.is_only_a_marker());
        let entry = entries().find(|it| it.name == name).or(entries().find(|it| it.sql_name == name));
        let Some(table) = manifest.tables.iter().find(|table| entry.is_some_and(|it| it.name == table.name))
        else {
            return Err(Error::usage(format!("Freshet has no table {name}"), "See `freshet table list`"));
        };
        match &archive {
            Some(archive) => archive.check_mark(&mut index, "")?,
            None if manifest.segments.iter().any(|segment| !segment.files.is_empty()) => {
                return Err(no_store());
            }
            None => {}
        }
        Ok(Self {
            config: config.clone(),
            index,
            archive: archive.map(Arc::new),
            table: table.clone(),
            manifest,
        })
    }

    /// The table, those that share its rows, and its journal.
    pub fn family(&self) -> impl Iterator<Item = &TableManifest> {
        self.manifest.tables.iter().filter(|other| other.is_in_family_of(&self.table.name))
    }

    pub fn journal(&self) -> Option<&TableManifest> {
        self.family()
            .find(|other| other.is_journal() && other.name != self.table.name && !other.key.is_empty())
    }

    /// The edit with its column named as the changes name it, if it was named as the database does.
    pub fn resolve(&mut self, edit: &Edit) -> Result<Edit> {
        let columns = self.index.read(|tx| tx.ledger().catalog().existing(&self.table.name))?.columns;
        let mut edit = edit.clone();
        if let Some(name) = edit.column_mut()
            && columns.iter().all(|it| it.name != *name)
            && let Some(column) = columns.iter().find(|it| it.sql_name == *name)
        {
            name.clone_from(&column.name);
        }
        Ok(edit)
    }

    /// The tables that are partitions of this one in the index.
    pub fn partitions(&mut self) -> Result<Vec<String>> {
        let relatives = self.index.read(|tx| tx.ledger().catalog().existing(&self.table.name))?.relatives;
        Ok(relatives.into_iter().filter(|it| !it.is_above).map(|it| it.name).collect())
    }

    /// The topics that fill its family, in the order in which to lock them.
    pub fn topics(&self) -> Vec<String> {
        self.family().flat_map(TableManifest::topics).sorted().dedup().map(String::from).collect()
    }

    /// The empty name stands for loads.
    pub fn settings(&self, topic: &str) -> TableSettings {
        self.config.topic_in(&self.manifest, topic).table
    }

    /// Does `work` in one transaction, which locks the family and any `new_name`, and fences the topics' owners. It
    /// also clears each topic's failure if the remedy for that is a `freshet table` command.
    pub fn change<T>(
        &mut self,
        new_name: Option<&str>,
        mut work: impl FnMut(&mut Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let topics = self.topics();
        let new_names = new_name.into_iter().flat_map(|name| [name.to_owned(), journal::name_of(name)]);
        let names: BTreeSet<String> =
            self.family().map(|table| table.name.clone()).chain(new_names).collect();
        let mut tries = 1;
        let done = loop {
            let mut is_committing = false;
            let result = self.index.transact(|tx| {
                for topic in &topics {
                    let mut locked = tx.ledger().topics().lock(topic, now_ms())?;
                    locked.ledger.failure.take_if(|failure| failure.remedy.contains("`freshet table "));
                    let number = tx.ledger().topics().store(locked)?.log;
                    tx.ledger().fence_owners(number)?;
                }
                for name in &names {
                    tx.schema().lock(name)?;
                }
                let done = work(tx)?;
                is_committing = true;
                Ok(done)
            });
            match result {
                // A commit whose reply was lost may have happened, so it is left to the operator to look.
                Err(error) if error.response() == Response::Retry && !is_committing && tries < MAX_TRIES => {
                    tracing::warn!("trying again: {}", error.cause);
                    std::thread::sleep(Duration::from_secs(1));
                    tries += 1;
                }
                Err(error) if error.response() == Response::Retry => {
                    return Err(Error {
                        remedy: "Once that has passed, run the command again".into(),
                        ..error
                    });
                }
                result => break result?,
            }
        };
        self.publish()?;
        Ok(done)
    }

    pub fn publish(&mut self) -> Result<()> {
        self.archive.as_ref().map_or(Ok(()), |archive| archive.publish_or_warn(&mut self.index))
    }
}

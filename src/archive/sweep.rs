//! Deletes the files that the ledger does not name. The regular sweep waits until no reader should still be using them.

use std::collections::HashSet;
use std::time::Duration;

use super::files::{TABLES, is_in_folder_of, named_ms};
use super::folder::Archive;
use crate::index::{Counter, Index, Transaction};
use crate::model::{Millis, Result};
use crate::policy::archive::manifest::TableManifest;
use crate::telemetry::now_ms;

/// Returns how many files it deleted.
pub fn sweep(archive: &Archive, index: &mut Index) -> Result<usize> {
    let grace_ms = archive.config.settings.sweep_grace_ms;
    let before_ms = now_ms().saturating_sub(grace_ms);
    let orphans = condemn_orphans(index, archive.store.list(TABLES)?, before_ms)?;
    let mut retired = index.read(|tx| tx.ledger().archive().retired())?;
    retired.retain(|_, since_ms| *since_ms < before_ms);

    // The store's manifest must no longer name a file when it goes.
    archive.publish(index)?;
    for path in orphans.iter().chain(retired.keys()) {
        archive.store.delete(path)?;
    }
    if !retired.is_empty() {
        index
            .transact(|tx| retired.keys().try_for_each(|path| tx.ledger().archive().forget_retired(path)))?;
    }
    archive.store.delete_unfinished(Duration::from_millis(grace_ms as u64));
    Ok(orphans.len() + retired.len())
}

impl Archive {
    /// Deletes a table's unused files without waiting for the sweep, since they may have values that must go. These are
    /// its retired files, and the uploads from before `before_ms` that were refused or never committed.
    pub fn sweep_table(&self, index: &mut Index, table: &TableManifest, before_ms: Millis) -> Result<()> {
        let names = || table.history.former_table_names().chain([&*table.name]);
        let is_own = |path: &String| names().any(|name| is_in_folder_of(path, name));
        let stored = self.store.list(TABLES)?.into_iter().filter(is_own).collect();
        let orphans = condemn_orphans(index, stored, before_ms)?;
        let retired = index.read(|tx| tx.ledger().archive().retired())?;
        self.publish(index)?;
        orphans
            .into_iter()
            .chain(retired.into_keys().filter(is_own))
            .try_for_each(|path| self.store.delete(&path))
    }
}

/// Those of the stored files from before `before_ms` that the ledger has never named, and after this call never will.
fn condemn_orphans(index: &mut Index, stored: Vec<String>, before_ms: Millis) -> Result<Vec<String>> {
    let mut orphans = stored;
    orphans.retain(|path| named_ms(path).is_some_and(|ms| ms < before_ms));
    let named = index.read(named_paths)?;
    orphans.retain(|path| !named.contains(path));
    // An orphan may belong to a controller that is only frozen. Once the counter is raised, its commit is refused.
    if let Some(newest_ms) = orphans.iter().filter_map(|path| named_ms(path)).max() {
        let named = index.transact(|tx| {
            tx.ledger().counters().raise(Counter::SweptMs, newest_ms)?;
            named_paths(tx)
        })?;
        orphans.retain(|path| !named.contains(path));
    }
    Ok(orphans)
}

/// The files that the ledger lists, in use or retired. They are taken from a manifest so that a damaged ledger fails.
fn named_paths(tx: &mut Transaction<'_>) -> Result<HashSet<String>> {
    let segments = tx.ledger().manifest(now_ms())?.segments;
    let in_use = segments.into_iter().flat_map(|segment| segment.files).map(|file| file.path);
    Ok(in_use.chain(tx.ledger().archive().retired()?.into_keys()).collect())
}

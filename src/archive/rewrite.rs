//! Replaces one table's files segment by segment, for example to erase a dropped column's values. Each segment commits
//! by itself, so this can be interrupted and run again.

use std::collections::HashSet;

use super::files::read_file;
use super::folder::Archive;
use crate::index::Index;
use crate::model::{Response, Result};
use crate::policy::archive::manifest::{Archived, EditedTables, Manifest, SegmentFile, TableManifest};
use crate::segment::{ScanLimits, Spool, scan};
use crate::telemetry::now_ms;

/// A compaction or another edit may get in between, and the rest is then planned again.
const MAX_TRIES: usize = 10;

/// One table's share of one segment.
#[derive(Clone, Copy)]
pub struct TableSegment<'a> {
    pub manifest: &'a Manifest,
    pub table: &'a TableManifest,
    pub segment: &'a Archived,
}

impl TableSegment<'_> {
    pub fn files(&self) -> impl Iterator<Item = &SegmentFile> {
        self.segment.files.iter().filter(|file| file.table == self.table.name)
    }
}

/// Returns the changes that are to replace the table's files in the segment, or `None` to leave them.
type Remake<'a> = dyn FnMut(TableSegment<'_>) -> Result<Option<Spool>> + 'a;

impl Archive {
    /// Erases the values of a table's dropped columns, and deletes each file that the table no longer uses.
    pub fn erase(&self, index: &mut Index, name: &str) -> Result<()> {
        let began_ms = now_ms();
        let limits = ScanLimits { rows: usize::MAX, bytes: 2 * self.config.settings.budget.row_group };
        self.rewrite(index, name, None, &mut |old| {
            let Some(shape) = old.table.shapes().next() else { return Ok(None) };
            let conformer = old.table.conformer();
            let mut spool = self.spool()?;
            let mut has_values = false;
            for file in old.files() {
                scan(&read_file(&self.store, file)?, &shape, limits, &mut |tablet| {
                    has_values = has_values || conformer.erased(&tablet).is_some();
                    spool.push_all(&[tablet])
                })?;
            }
            Ok(has_values.then_some(spool))
        })?;

        let table = index.read(|tx| tx.ledger().catalog().existing(name))?;
        self.sweep_table(index, &table.manifest(), began_ms)
    }

    /// Offers `remake` each segment that has files of the table, or of the table `beside`.
    pub(super) fn rewrite(
        &self,
        index: &mut Index,
        name: &str,
        beside: Option<&str>,
        remake: &mut Remake<'_>,
    ) -> Result<()> {
        let mut done = HashSet::new();
        let mut tries = 0;
        loop {
            let (manifest, edited) =
                index.read(|tx| Ok((tx.ledger().manifest(now_ms())?, tx.ledger().catalog().edited()?)))?;
            let Some(table) = manifest.tables.iter().find(|table| table.name == name) else {
                return Ok(());
            };
            let is_concerned = |file: &&SegmentFile| file.table == name || Some(&*file.table) == beside;
            let pass: Result<()> = manifest.segments.iter().try_for_each(|segment| {
                if segment.files.iter().filter(is_concerned).all(|file| done.contains(&file.path)) {
                    return Ok(());
                }
                let old = TableSegment { manifest: &manifest, table, segment };
                let new = match remake(old)? {
                    Some(spool) => self.replace_files(index, old, spool, &edited)?,
                    None => segment.clone(),
                };
                done.extend(new.files.iter().filter(is_concerned).map(|file| file.path.clone()));
                Ok(())
            });
            tries += 1;
            match pass {
                Err(error) if error.response() == Response::Retry && tries < MAX_TRIES => {}
                pass => return pass,
            }
        }
    }

    /// Returns the segment as the ledger now lists it.
    fn replace_files(
        &self,
        index: &mut Index,
        old: TableSegment<'_>,
        mut spool: Spool,
        edited: &EditedTables,
    ) -> Result<Archived> {
        let uploaded = self.upload(old.segment.clone(), &mut spool, edited)?;
        let mut new = uploaded.segment;
        let pruned_ms = old.files().map(|file| file.pruned_ms).min().unwrap_or(0);
        for file in &mut new.files {
            file.pruned_ms = pruned_ms;
        }
        new.files.extend(old.segment.files.iter().filter(|file| file.table != old.table.name).cloned());
        index.transact(|tx| {
            let new = std::slice::from_ref(&new);
            tx.ledger().archive().replace(&[old.segment], new, uploaded.began_ms, now_ms())?;
            tx.ledger().archive().check_edits(uploaded.edits)
        })?;
        Ok(new)
    }
}

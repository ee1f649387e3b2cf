//! Makes one table's files again, segment by segment, as to erase a dropped column's values. Each segment commits
//! by itself, so this can be interrupted and run again.

use std::collections::HashSet;

use super::files::{is_in_folder_of, read_file};
use super::folder::Archive;
use crate::index::Index;
use crate::model::{Error, Response, Result};
use crate::policy::archive::manifest::{Archived, EditedTables, Manifest, SegmentFile, TableManifest};
use crate::segment::{ScanLimits, Spool, scan};
use crate::telemetry::now_ms;

/// A compaction or another edit may get in between, and the rest is then planned again.
const MAX_TRIES: usize = 10;

/// Given a segment and the table's files in it, the changes that are to take their place, if any.
type Remake<'a> = dyn FnMut(&Manifest, &TableManifest, &Archived) -> Result<Option<Spool>> + 'a;

impl Archive {
    /// Erases the values of a table's dropped columns, and deletes each file that it no longer uses. Returns how many
    /// segments had any.
    pub fn erase(&self, index: &mut Index, name: &str) -> Result<usize> {
        let limits = ScanLimits { rows: usize::MAX, bytes: 2 * self.config.settings.budget.row_group };
        let rewritten = self.rewrite(index, name, None, &mut |_, table, segment| {
            let Some(shape) = table.shapes().next() else { return Ok(None) };
            let conformer = table.conformer();
            let mut spool = self.spool()?;
            let mut has_values = false;
            for file in files_of(segment, name) {
                scan(&read_file(&self.store, file)?, &shape, limits, &mut |tablet| {
                    has_values = has_values || conformer.erased(&tablet).is_some();
                    spool.push_all(&[tablet])
                })?;
            }
            Ok(has_values.then_some(spool))
        })?;

        let table = index.read(|tx| tx.ledger().catalog().existing(name))?;
        self.delete_retired(index, &table.manifest())?;
        Ok(rewritten)
    }

    /// Deletes the files that a table no longer uses, without waiting for the sweep.
    pub fn delete_retired(&self, index: &mut Index, table: &TableManifest) -> Result<()> {
        let retired = index.read(|tx| tx.ledger().archive().retired())?;
        self.publish(index)?;
        let names = || table.history.former_table_names().chain([&*table.name]);
        let mut own = retired.keys().filter(|path| names().any(|name| is_in_folder_of(path, name)));
        own.try_for_each(|path| self.store.delete(path))
    }

    /// Offers `remake` each segment that has files of the table, or of the table `beside`.
    pub(super) fn rewrite(
        &self,
        index: &mut Index,
        name: &str,
        beside: Option<&str>,
        remake: &mut Remake<'_>,
    ) -> Result<usize> {
        let mut done = HashSet::new();
        let mut rewritten = 0;
        let mut tries = 0;
        loop {
            let (manifest, edited) =
                index.read(|tx| Ok((tx.ledger().manifest(now_ms())?, tx.ledger().catalog().edited()?)))?;
            let Some(table) = manifest.tables.iter().find(|table| table.name == name) else {
                return Ok(rewritten);
            };
            let pass = manifest.segments.iter().try_for_each(|segment| {
                let is_concerned = |file: &&SegmentFile| file.table == name || Some(&*file.table) == beside;
                if segment.files.iter().filter(is_concerned).any(|file| !done.contains(&file.path)) {
                    let new = match remake(&manifest, table, segment)? {
                        Some(spool) => self.replace_files(index, segment, name, spool, &edited)?,
                        None => segment.clone(),
                    };
                    rewritten += usize::from(new.id != segment.id);
                    done.extend(new.files.iter().filter(is_concerned).map(|file| file.path.clone()));
                }
                Ok::<_, Error>(())
            });
            tries += 1;
            match pass {
                Err(error) if error.response() == Response::Retry && tries < MAX_TRIES => {}
                pass => return pass.map(|()| rewritten),
            }
        }
    }

    /// Returns the segment as the ledger now lists it.
    fn replace_files(
        &self,
        index: &mut Index,
        old: &Archived,
        name: &str,
        mut spool: Spool,
        edited: &EditedTables,
    ) -> Result<Archived> {
        let uploaded = self.upload(old.clone(), &mut spool, edited)?;
        let mut new = uploaded.segment;
        let pruned_ms = files_of(old, name).map(|file| file.pruned_ms).min().unwrap_or(0);
        for file in &mut new.files {
            file.pruned_ms = pruned_ms;
        }
        new.files.extend(old.files.iter().filter(|file| file.table != name).cloned());
        index.transact(|tx| {
            tx.ledger().archive().replace(&[old], std::slice::from_ref(&new), uploaded.began_ms, now_ms())?;
            tx.ledger().archive().check_edits(uploaded.edits)
        })?;
        Ok(new)
    }
}

pub(super) fn files_of<'a>(segment: &'a Archived, table: &'a str) -> impl Iterator<Item = &'a SegmentFile> {
    segment.files.iter().filter(move |file| file.table == table)
}

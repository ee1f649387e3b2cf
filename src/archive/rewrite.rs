//! Makes one table's files again, segment by segment: without a dropped column's values, or from Kafka under today's
//! properties. Each segment commits by itself, so either can be interrupted and run again.

use std::collections::HashSet;

use super::files::{is_in_folder_of, read_file};
use super::folder::Archive;
use super::reread::{KnownTopic, Rereader};
use crate::index::Index;
use crate::model::{Error, Response, Result, Tablet, table_command};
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
        let rewritten = self.rewrite(index, name, &mut |_, table, segment| {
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

    /// Reads each of a table's segments that Kafka still has from there again. Returns how many there were.
    pub fn refresh(&self, index: &mut Index, name: &str) -> Result<usize> {
        let mut kafka = None;
        self.rewrite(index, name, &mut |manifest, table, segment| {
            let is_current =
                manifest.topics.get(&segment.topic).is_some_and(|topic| topic.ledger.log == segment.log);
            // A change that thinning has dropped must stay so, since the delete that hid it may have gone too.
            let is_thinned = files_of(segment, name).any(|file| file.pruned_ms > file.oldest_ms);
            if !is_current || is_thinned || segment.is_supplement {
                return Ok(None);
            }
            let connected = kafka.take().map_or_else(|| Rereader::connect(&self.config), Ok)?;
            let kafka = kafka.insert(connected);
            let topic = KnownTopic::of(manifest, &segment.topic, segment.has_supplement);
            let extent = kafka.extent(&topic, kafka.find(&topic)?, segment.partition)?;
            if segment.range.within(extent) != segment.range {
                return Ok(None);
            }
            let mut spool = self.spool()?;
            let mut rows = 0;
            let reread = kafka.read(&topic, segment.partition, segment.range, u64::MAX, &mut |tablet| {
                if tablet.shape().table != name || tablet.is_statement() {
                    return Ok(());
                }
                check_fits(table, &tablet)?;
                rows += tablet.rows() as u64;
                spool.push_all(&[tablet])
            })?;
            // Kafka may have compacted away a change that the archive still has and needs.
            let archived: u64 = files_of(segment, name).map(|file| file.rows).sum();
            Ok((rows >= archived && reread.bad.is_empty()).then_some(spool))
        })
    }

    fn rewrite(&self, index: &mut Index, name: &str, remake: &mut Remake<'_>) -> Result<usize> {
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
                if files_of(segment, name).any(|file| !done.contains(&file.path)) {
                    let new = match remake(&manifest, table, segment)? {
                        Some(spool) => self.replace_files(index, segment, name, spool, &edited)?,
                        None => segment.clone(),
                    };
                    rewritten += usize::from(new.id != segment.id);
                    done.extend(files_of(&new, name).map(|file| file.path.clone()));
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

/// Changes that the table cannot take would make every later rebuild fail.
fn check_fits(table: &TableManifest, tablet: &Tablet) -> Result<()> {
    let refuse = |cause: String, command: String| {
        Err(Error::conflict(
            format!("under today's properties {cause}"),
            format!("Set them back, or first run {command}"),
        ))
    };
    for shape in table.conformer().shapes(tablet) {
        if !shape.key.is_empty() && !shape.key_names().eq(table.key_names()) {
            let key = shape.key_names().collect::<Vec<_>>().join(",");
            return refuse(format!("its key is ({key})"), table_command("rekey", &[&table.name, &key]));
        }
        for (at, column) in shape.columns.iter().enumerate() {
            let Some(own) = table.columns.iter().find(|own| own.name == column.name) else { continue };
            let wider =
                if shape.key.contains(&at) { own.ty.widen_key(&column.ty) } else { own.ty.join(&column.ty) };
            if wider.is_none() {
                let retype = table_command("retype", &[&table.name, &own.name, &column.ty.to_string()]);
                return refuse(format!("column {} is {}", own.name, column.ty), retype);
            }
        }
    }
    Ok(())
}

fn files_of<'a>(segment: &'a Archived, table: &'a str) -> impl Iterator<Item = &'a SegmentFile> {
    segment.files.iter().filter(move |file| file.table == table)
}

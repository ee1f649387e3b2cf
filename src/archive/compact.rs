//! Compaction: thins old history, merges neighbouring segments, and deletes the files that this leaves unused.
//!
//! It needs to own no partition. Segments never change, so replacing them commits only if they are all
//! still there.

use std::collections::BTreeMap;

use super::files::read_file;
use super::folder::Archive;
use super::manifest::newest_revision;
use super::publish;
use super::sweep::sweep;
use crate::config::TopicSettings;
use crate::index::{Counter, Index, Transaction, new_id};
use crate::model::{Millis, Response, Result};
use crate::policy::archive::manifest::{Archived, Manifest, SegmentFile, TableManifest};
use crate::policy::archive::merge::{merged, merges, worthwhile};
use crate::segment::{Input, Pruning, merge, merge_groups};
use crate::telemetry::now_ms;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Compaction {
    /// How many fewer segments there are.
    pub merged: usize,
    pub dropped_changes: u64,
    pub swept_files: usize,
}

impl Archive {
    /// Thinning reads the keys of a whole table's archive, so unless `is_thorough` it waits until a good
    /// part of that is due. So does merging into a large segment.
    pub fn compact(&self, index: &mut Index, topic: Option<&str>, is_thorough: bool) -> Result<Compaction> {
        let manifest = publish::check(&self.store, index)?.manifest;
        manifest.check_topic(topic)?;
        let files = by_table(manifest.segments.iter());
        let mut compactor =
            Compactor { archive: self, index, manifest: &manifest, files, topic, is_thorough };
        // A table with a damaged file must not keep the rest of the archive from shrinking, so errors come last.
        let thinned: Vec<Result<u64>> =
            manifest.tables.iter().map(|table| compactor.thin_if_due(table)).collect();
        let merged = compactor.merge_segments();
        let swept_files = sweep(self, index)?;
        Ok(Compaction {
            dropped_changes: thinned.into_iter().sum::<Result<_>>()?,
            merged: merged?,
            swept_files,
        })
    }

    /// Gives up the files, so that whatever Kafka still has is archived again.
    pub fn start_over(&self, index: &mut Index) -> Result<()> {
        // No file is given up on a damaged ledger's word.
        index.read(|tx| tx.ledger().manifest(now_ms()))?;
        self.mark()?;
        let stored = newest_revision(&self.store)?.unwrap_or(0);
        index.transact(|tx| {
            tx.ledger().archive().start_over(now_ms())?;
            tx.ledger().counters().raise(Counter::Archive, stored + 1)
        })?;
        publish::replace(&self.store, index)
    }
}

struct Compactor<'a> {
    archive: &'a Archive,
    index: &'a mut Index,
    /// From when the compaction began.
    manifest: &'a Manifest,
    /// The manifest's files, by table.
    files: BTreeMap<&'a str, Vec<&'a SegmentFile>>,
    /// `None` for all.
    topic: Option<&'a str>,
    is_thorough: bool,
}

impl Compactor<'_> {
    fn settings(&self, topic: &str) -> TopicSettings {
        self.archive.config.topic_in(self.manifest, topic)
    }

    /// Returns how many changes it dropped.
    fn thin_if_due(&mut self, table: &TableManifest) -> Result<u64> {
        if self.topic.is_some_and(|topic| table.topics().all(|own| own != topic)) {
            return Ok(0);
        }
        let Some(files) = self.files.get(table.name.as_str()) else { return Ok(0) };
        // Of the topics that fill it, the one that keeps most decides.
        let settings: Vec<_> = table.origins.iter().map(|origin| self.settings(&origin.topic)).collect();
        let history_ms = settings.iter().map(|settings| settings.history_ms).max().unwrap_or(Millis::MAX);
        let grace_ms = settings.iter().map(|settings| settings.marker_grace_ms).max().unwrap_or(0);
        let cutoff_ms = now_ms().saturating_sub(history_ms);
        if !self.is_due(files, cutoff_ms) {
            return Ok(0);
        }
        self.thin(table, cutoff_ms, grace_ms).map_err(|error| error.at(format!("table {}", table.name)))
    }

    fn is_due(&self, files: &[&SegmentFile], cutoff_ms: Millis) -> bool {
        let rows: u64 = files.iter().map(|file| file.rows).sum();
        let rows_due: f64 = files.iter().map(|file| file.rows_due(cutoff_ms)).sum();
        let is_a_quarter_due = rows_due > 0.0 && 4.0 * rows_due >= rows as f64;
        is_a_quarter_due || (self.is_thorough && files.iter().any(|file| file.oldest_ms < cutoff_ms))
    }

    /// All of a table's files change in one commit, since a delete may go only with all that it hides.
    fn thin(&mut self, table: &TableManifest, cutoff_ms: Millis, grace_ms: Millis) -> Result<u64> {
        let archive = self.archive;
        let (all, archived_ms, history) = self.index.read(|tx| {
            let history = tx.ledger().catalog().existing(&table.name)?.history;
            Ok((tx.ledger().archive().all()?, archived_ms(tx, table)?, history))
        })?;
        let horizon_ms = archived_ms.map_or(0, |ms| ms.saturating_sub(grace_ms));
        let mut pruning = Pruning::new(cutoff_ms, horizon_ms, archive.config.settings.budget.row_group)?;
        let is_own = |file: &&SegmentFile| file.table == table.name;
        let old: Vec<&Archived> =
            all.iter().filter(|segment| segment.files.iter().any(|file| is_own(&file))).collect();
        for file in old.iter().flat_map(|segment| &segment.files).filter(is_own) {
            pruning.add(&read_file(&archive.store, file)?, &history)?;
        }
        let (kept_rows, forgotten_ms) = pruning.finish()?;

        let began_ms = now_ms();
        let mut kept_rows = kept_rows.into_iter();
        let mut new = Vec::new();
        let mut dropped = 0;
        for &was in &old {
            let mut segment = Archived { id: new_id(), ..was.clone() };
            segment.files.retain(|other| !is_own(&other));
            for (file, kept) in was.files.iter().filter(is_own).zip(&mut kept_rows) {
                let rows = kept.count_set_bits() as u64;
                dropped += file.rows - rows;
                let thinned = match rows {
                    0 => continue,
                    _ if rows == file.rows => file.clone(),
                    _ => {
                        let input = Input { reader: read_file(&archive.store, file)?, kept: Some(kept) };
                        archive.put(
                            &segment,
                            merge(&table.name, &[input], archive.write_limits(), archive.spool_folder()?)?,
                        )?
                    }
                };
                segment.files.push(SegmentFile { pruned_ms: cutoff_ms, ..thinned });
            }
            new.push(segment);
        }
        self.index.transact(|tx| {
            if let Some(forgotten_ms) = forgotten_ms {
                tx.ledger().catalog().raise_horizon(&table.name, forgotten_ms + 1)?;
            }
            tx.ledger().archive().replace(&old, &new, began_ms, now_ms())
        })?;
        Ok(dropped)
    }

    /// A merge takes only so many segments, so this goes round until none is left to make. Returns how many
    /// fewer segments there are.
    fn merge_segments(&mut self) -> Result<usize> {
        let mut fewer = 0;
        loop {
            let mut by_topic: BTreeMap<String, Vec<Archived>> = BTreeMap::new();
            for segment in self.index.read(|tx| tx.ledger().archive().all())? {
                if self.topic.is_none_or(|topic| segment.topic == topic) {
                    by_topic.entry(segment.topic.clone()).or_default().push(segment);
                }
            }
            let before = fewer;
            let mut failure = None;
            for (topic, segments) in &by_topic {
                for run in merges(segments, self.manifest, self.settings(topic).seal.bytes) {
                    let run = if self.is_thorough { &run } else { worthwhile(&run) };
                    if run.len() > 1 {
                        match self.merge_run(run) {
                            Ok(()) => fewer += run.len() - 1,
                            Err(error) if error.response() == Response::Retry => return Err(error),
                            Err(error) => failure = failure.or(Some(error)),
                        }
                    }
                }
            }
            if fewer == before {
                return failure.map_or(Ok(fewer), Err);
            }
        }
    }

    fn merge_run(&mut self, run: &[&Archived]) -> Result<()> {
        let began_ms = now_ms();
        let mut merged = Archived { id: new_id(), ..merged(run, self.manifest) };
        for (table, files) in by_table(run.iter().copied()) {
            let files = self.merge_table(&merged, table, &files)?;
            merged.files.extend(files);
        }
        self.index.transact(|tx| tx.ledger().archive().merge(run, &merged, began_ms, now_ms()))
    }

    /// Makes as few files of a table's as can hold its changes.
    fn merge_table(
        &self,
        merged: &Archived,
        table: &str,
        files: &[&SegmentFile],
    ) -> Result<Vec<SegmentFile>> {
        if let [only] = *files {
            return Ok(vec![only.clone()]);
        }
        let mut inputs = Vec::new();
        for file in files {
            inputs.push(Input { reader: read_file(&self.archive.store, file)?, kept: None });
        }
        let mut groups: BTreeMap<usize, (Vec<&SegmentFile>, Vec<Input>)> = BTreeMap::new();
        for ((group, file), input) in merge_groups(&inputs)?.into_iter().zip(files).zip(inputs) {
            let (files, inputs) = groups.entry(group).or_default();
            files.push(file);
            inputs.push(input);
        }
        groups.values().map(|(files, inputs)| self.merge_files(merged, table, files, inputs)).collect()
    }

    fn merge_files(
        &self,
        merged: &Archived,
        table: &str,
        files: &[&SegmentFile],
        inputs: &[Input],
    ) -> Result<SegmentFile> {
        if let [only] = *files {
            return Ok(only.clone());
        }
        let written = merge(table, inputs, self.archive.write_limits(), self.archive.spool_folder()?)?;
        // The result is thinned up to the oldest change that has not been through a thinning.
        let unthinned = files.iter().filter(|file| file.newest_ms >= file.pruned_ms);
        let oldest_unthinned_ms = unthinned.map(|file| file.pruned_ms.max(file.oldest_ms)).min();
        let pruned_ms = oldest_unthinned_ms.unwrap_or(written.entry.newest_ms + 1);
        Ok(SegmentFile { pruned_ms, ..self.archive.put(merged, written)? })
    }
}

fn by_table<'a>(segments: impl Iterator<Item = &'a Archived>) -> BTreeMap<&'a str, Vec<&'a SegmentFile>> {
    let mut tables: BTreeMap<&str, Vec<&SegmentFile>> = BTreeMap::new();
    for file in segments.flat_map(|segment| &segment.files) {
        tables.entry(&file.table).or_default().push(file);
    }
    tables
}

/// The time up to which every partition that feeds a table is complete, and archived too.
fn archived_ms(tx: &mut Transaction<'_>, table: &TableManifest) -> Result<Option<Millis>> {
    if table.topics().next().is_none() || !table.relatives.is_empty() {
        // A dump of any age may yet be loaded, and a relative's files may hold the row that a delete hides.
        return Ok(None);
    }
    let Some(mut until_ms) = tx.ledger().complete_ms(&table.origins)? else { return Ok(None) };
    for topic in table.topics() {
        let number = tx.ledger().topics().get(topic)?.unwrap_or_default().log;
        for ledger in tx.ledger().partitions().of(number)?.values() {
            if ledger.segments > ledger.archived {
                return Ok(None);
            }
            for open in ledger.open_segments().filter(|open| open.rows > 0) {
                until_ms = until_ms.min(open.first_ms);
            }
        }
    }
    Ok(Some(until_ms))
}

//! Compaction: thins old history, and merges neighbouring segments.
//!
//! It needs to own no partition. Segments never change, so replacing them commits only if they are all
//! still there.

use std::collections::BTreeMap;

use super::{Archive, read_file};
use crate::config::TopicSettings;
use crate::index::{Counter, Index, Transaction, new_id};
use crate::model::{Millis, OffsetRange, Result};
use crate::policy::archive::manifest::{Archived, Manifest, SegmentFile, TableManifest};
use crate::policy::archive::merge::{merges, worthwhile};
use crate::segment::{Input, Pruning, merge};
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
        let mut done = Compaction::default();
        let manifest = index.read(|tx| tx.ledger().manifest(now_ms()))?;
        manifest.check_topic(topic)?;
        for table in manifest
            .tables
            .iter()
            .filter(|table| topic.is_none_or(|topic| table.topics().any(|own| own == topic)))
        {
            let settings = self.settings_of(&manifest, table.origins.iter().map(|origin| &*origin.topic));
            let cutoff_ms = now_ms().saturating_sub(
                settings.iter().map(|settings| settings.history_ms).max().unwrap_or(Millis::MAX),
            );
            let grace_ms = settings.iter().map(|settings| settings.marker_grace_ms).max().unwrap_or(0);
            let files = || {
                manifest
                    .segments
                    .iter()
                    .flat_map(|segment| &segment.files)
                    .filter(|file| file.table == table.name)
            };
            let due_rows: f64 = files().map(|file| file.rows_due(cutoff_ms)).sum();
            let is_due =
                due_rows > 0.0 && 4.0 * due_rows >= files().map(|file| file.rows).sum::<u64>() as f64;
            if is_due || (is_thorough && files().any(|file| file.oldest_ms < cutoff_ms)) {
                done.dropped_changes += self
                    .prune(index, table, cutoff_ms, grace_ms)
                    .map_err(|error| error.at(format!("table {}", table.name)))?;
            }
        }
        loop {
            let mut by_topic: BTreeMap<String, Vec<Archived>> = BTreeMap::new();
            for segment in index
                .read(|tx| tx.ledger().archive().all())?
                .into_iter()
                .filter(|segment| topic.is_none_or(|topic| segment.topic == topic))
            {
                by_topic.entry(segment.topic.clone()).or_default().push(segment);
            }
            let before = done.merged;
            for (topic, segments) in &by_topic {
                for run in merges(segments, self.settings_of(&manifest, [topic.as_str()])[0].seal.bytes) {
                    if let run @ [_, _, ..] = if is_thorough { &run } else { worthwhile(&run) } {
                        self.merge_run(index, run)?;
                        done.merged += run.len() - 1;
                    }
                }
            }
            if done.merged == before {
                return Ok(Compaction { swept_files: self.sweep(index)?, ..done });
            }
        }
    }

    fn settings_of<'a>(
        &self,
        manifest: &Manifest,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Vec<TopicSettings> {
        topics.into_iter().map(|topic| self.config.topic(topic, &manifest.overrides(topic))).collect()
    }

    fn merge_run(&self, index: &mut Index, run: &[&Archived]) -> Result<()> {
        let (began_ms, end) =
            (now_ms(), run.iter().map(|segment| segment.range.to).max().unwrap_or_default());
        let missed = run.iter().flat_map(|segment| segment.missed.clone()).collect();
        let mut merged = Archived {
            id: new_id(),
            range: OffsetRange::new(run[0].range.from, end),
            missed,
            files: Vec::new(),
            has_supplement: run.iter().any(|segment| segment.has_supplement),
            ..run[0].clone()
        };
        let mut by_table: BTreeMap<&str, Vec<&SegmentFile>> = BTreeMap::new();
        run.iter()
            .flat_map(|segment| &segment.files)
            .for_each(|file| by_table.entry(&file.table).or_default().push(file));
        for (table, files) in by_table {
            let file = if let [only] = files[..] {
                only.clone()
            } else {
                let inputs =
                    files.iter().map(|file| Ok(Input { reader: read_file(&self.store, file)?, kept: None }));
                let written = merge(table, &inputs.collect::<Result<Vec<_>>>()?, self.write_limits())?;
                // A file that is thinned as far as it reaches is thinned as far as any other.
                let pending = files
                    .iter()
                    .filter(|file| file.newest_ms >= file.pruned_ms)
                    .map(|file| file.pruned_ms.max(file.oldest_ms))
                    .min();
                SegmentFile {
                    pruned_ms: pending.unwrap_or(written.entry.newest_ms + 1),
                    ..self.put(&merged, written)?
                }
            };
            merged.files.push(file);
        }
        index.transact(|tx| tx.ledger().archive().merge(run, &merged, began_ms, now_ms()))
    }

    /// All of a table's files change in one commit, since a delete may go only with all that it hides.
    fn prune(
        &self,
        index: &mut Index,
        table: &TableManifest,
        cutoff_ms: Millis,
        grace_ms: Millis,
    ) -> Result<u64> {
        let (mut old, archived_ms) =
            index.read(|tx| Ok((tx.ledger().archive().all()?, archived_ms(tx, table)?)))?;
        let position = |segment: &Archived| segment.files.iter().position(|file| file.table == table.name);
        old.retain(|segment| position(segment).is_some());
        let files = Vec::from_iter(old.iter().filter_map(|segment| Some((segment, position(segment)?))));
        let horizon_ms = archived_ms.map_or(0, |ms| ms.saturating_sub(grace_ms));
        let mut pruning = Pruning::new(cutoff_ms, horizon_ms, self.config.settings.budget.row_group)?;
        files
            .iter()
            .try_for_each(|(segment, at)| pruning.add(&read_file(&self.store, &segment.files[*at])?))?;
        let ((kept, forgotten_ms), began_ms) = (pruning.finish()?, now_ms());
        let (mut new, mut dropped) = (Vec::new(), 0);
        for (&(segment, at), kept) in files.iter().zip(kept) {
            let (mut segment, rows) =
                (Archived { id: new_id(), ..segment.clone() }, kept.count_set_bits() as u64);
            let mut file = segment.files.remove(at);
            dropped += file.rows - rows;
            if (1..file.rows).contains(&rows) {
                let input = Input { reader: read_file(&self.store, &file)?, kept: Some(kept) };
                file = self.put(&segment, merge(&table.name, &[input], self.write_limits())?)?;
            }
            segment.files.extend((rows > 0).then_some(SegmentFile { pruned_ms: cutoff_ms, ..file }));
            new.push(segment);
        }
        index.transact(|tx| {
            forgotten_ms.map_or(Ok(()), |ms| tx.ledger().catalog().raise_horizon(&table.name, ms + 1))?;
            tx.ledger().archive().replace(&Vec::from_iter(&old), &new, began_ms, now_ms())
        })?;
        Ok(dropped)
    }

    /// Gives up the files, so that whatever Kafka still has is archived again.
    pub fn start_over(&self, index: &mut Index) -> Result<()> {
        self.mark()?;
        let stored = super::manifest::newest_revision(&self.store)?.unwrap_or(0);
        index.transact(|tx| {
            tx.ledger()
                .archive()
                .start_over(now_ms())
                .and_then(|()| tx.ledger().counters().raise(Counter::Archive, stored + 1))
        })?;
        self.publish(index)
    }
}

/// The time up to which every partition that feeds a table is complete, and archived too.
fn archived_ms(tx: &mut Transaction<'_>, table: &TableManifest) -> Result<Option<Millis>> {
    if table.topics().next().is_none() {
        // A dump of any age may yet be loaded.
        return Ok(None);
    }
    let mut until = tx.ledger().complete_ms(&table.origins)?;
    for topic in table.topics() {
        let log = tx.ledger().topics().get(topic)?.unwrap_or_default().log;
        for ledger in tx.ledger().partitions().of(log)?.values() {
            let open = ledger.open_segments().filter(|open| open.rows > 0).map(|open| Some(open.first_ms));
            until = open.chain((ledger.segments > ledger.archived).then_some(None)).fold(until, Option::min);
        }
    }
    Ok(until)
}

//! Compares the tables with the log.
//!
//! The ledger and the rows are read in one snapshot, and the log is replayed exactly as far as that ledger
//! says, so a topic that is being written raises no false alarm.

mod coverage;
mod fold;

use std::sync::Arc;

use self::coverage::Coverage;
use self::fold::{Expected, Fold};
use super::reread::{KnownTopic, Rereader};
use super::{Archive, open_ledger, read_file};
use crate::config::Config;
use crate::index::{Found, Index, Transaction};
use crate::model::{OffsetRange, Result, Value, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::segment::{ScanLimits, scan};
use crate::telemetry::now_ms;

const ROWS_AT_ONCE: usize = 1000;

pub enum Difference {
    Missing,
    Extra,
    /// Each column, with what the log says and what the table does.
    Different(Vec<(String, String, String)>),
}

pub struct Verdict {
    pub table: String,
    pub equal: u64,
    pub differing: u64,
    /// Rows that the log cannot vouch for: a gap is open, or their changes are in neither Kafka nor the archive.
    pub unchecked: u64,
}

/// `report` is given the table, the key and the difference.
pub fn verify(
    config: &Arc<Config>,
    topic: Option<&str>,
    report: &mut dyn FnMut(&str, &str, Difference),
) -> Result<Vec<Verdict>> {
    let mut index = Index::new(&config.settings.index_url, None);
    let archive = Archive::of(config, &open_ledger(config, &mut index)?)?;
    index.read(|tx| {
        let mut manifest = tx.ledger().manifest(now_ms())?;
        manifest.narrow_to(topic)?;
        manifest.tables.retain(|table| !table.key.is_empty());
        let mut fold = Fold::new(&manifest.tables, config.settings.budget.batch)?;
        let coverage = gather(config, archive.as_ref(), &manifest, &mut fold)?;
        fold.replay(&coverage)?;
        let tables = manifest.tables.iter().enumerate();
        tables
            .map(|(at, table)| {
                Comparison { tx, fold: &fold, at, table, coverage: &coverage, report }
                    .run(config.settings.budget.row_group)
            })
            .collect()
    })
}

/// Takes each change from Kafka if it can, since that is the truth, and otherwise from the archive.
fn gather(
    config: &Arc<Config>,
    archive: Option<&Archive>,
    manifest: &Manifest,
    fold: &mut Fold<'_>,
) -> Result<Coverage> {
    let mut coverage = Coverage::default();
    let log = (!manifest.topics.is_empty()).then(|| Rereader::connect(config)).transpose()?;
    for (log, (name, record)) in log.iter().cycle().zip(&manifest.topics) {
        let source = KnownTopic::of(manifest, name, true);
        let is_there = log.has(&source)? == Some(true);
        for (&partition, ledger) in &record.partitions {
            let held = if is_there { log.held(&source, partition)? } else { OffsetRange::default() };
            let place = (record.ledger.log, partition as u32);
            for range in ledger.applied() {
                let bad = log
                    .read(&source, partition, range.within(held), u64::MAX, &mut |tablet| {
                        coverage.first_held.entry(place).or_insert(tablet.version(0));
                        fold.add(&tablet, |_| true)
                    })?
                    .bad;
                let bad = Vec::from_iter(bad.into_iter().map(|offset| OffsetRange::new(offset, offset + 1)));
                coverage.replayed.entry(place).or_default().extend(range.within(held).without(&bad));
            }
            // Backfill writes rows ahead of its ledger.
            for gap in &ledger.gaps {
                log.read(&source, partition, gap.remaining().within(held), u64::MAX, &mut |tablet| {
                    fold.doubt(&tablet)
                })?;
            }
        }
    }
    let from_kafka = coverage.replayed.clone();
    for (archive, segment) in archive.iter().cycle().zip(&manifest.segments) {
        let place = (segment.log, segment.partition as u32);
        let read = from_kafka.get(&place).map_or(&[][..], Vec::as_slice);
        let wanted = segment.range.without(&[read, &segment.missed].concat());
        for file in segment.files.iter().filter(|_| !wanted.is_empty()) {
            let Some(shape) = manifest
                .tables
                .iter()
                .find(|table| table.name == file.table)
                .and_then(|table| table.shapes().next())
            else {
                continue;
            };
            let is_wanted =
                |version: Version| wanted.iter().any(|range| range.contains(version.offset as i64));
            let limits = ScanLimits { rows: usize::MAX, bytes: 2 * config.settings.budget.row_group };
            scan(&read_file(&archive.store, file)?, &shape, limits, &mut |tablet| {
                fold.add(&tablet, is_wanted)
            })?;
        }
        coverage.replayed.entry(place).or_default().extend(wanted);
    }
    manifest.topics.iter().for_each(|(name, record)| coverage.find_unread(name, record));
    Ok(coverage)
}

struct Comparison<'a, 't> {
    tx: &'a mut Transaction<'t>,
    fold: &'a Fold<'a>,
    at: usize,
    table: &'a TableManifest,
    coverage: &'a Coverage,
    report: &'a mut dyn FnMut(&str, &str, Difference),
}

impl Comparison<'_, '_> {
    fn run(mut self, max_bytes: usize) -> Result<Verdict> {
        let mut verdict = Verdict { table: self.table.name.clone(), equal: 0, differing: 0, unchecked: 0 };
        let fold = self.fold;
        fold.each_page(self.at, ROWS_AT_ONCE, max_bytes, |page| self.compare(page, &mut verdict))?;
        let Self { tx, at, table, coverage, report, .. } = self;
        tx.inspect().each_row(&table.name, |found| {
            if fold.has_seen(at, &found.key)? {
                return Ok(());
            }
            // The log has never heard of this key.
            if found.version.map_or(table.had_rows, |version| !coverage.has_replayed(version))
                || fold.is_all_doubtful(at)
            {
                verdict.unchecked += 1;
            } else {
                verdict.differing += 1;
                report(&table.name, &found.key, Difference::Extra);
            }
            Ok(())
        })?;
        Ok(verdict)
    }

    fn compare(&mut self, page: &[Expected], verdict: &mut Verdict) -> Result<()> {
        fn cells(row: &Expected) -> Vec<Value<'_>> {
            row.cells.iter().map(|cell| cell.as_ref().map_or(Value::Null, Value::borrowed)).collect()
        }
        let all = self.tx.inspect().compare(&self.table.name, &Vec::from_iter(page.iter().map(cells)))?;
        for (expected, found) in page.iter().zip(all) {
            found.iter().try_for_each(|found| self.fold.see(self.at, &found.key))?;
            let is_unread = |found: &Found| {
                found.version.is_some_and(|version| {
                    version != expected.version
                        && !self.coverage.has_replayed(version)
                        && version.supersedes(&expected.version)
                })
            };
            let is_doubtful = || {
                expected.is_doubtful
                    || (found.is_none() && self.table.has_unarchived)
                    || self.coverage.is_blind_after(expected.version, self.table)
                    || found.as_ref().is_some_and(is_unread)
            };
            match self.difference(expected, found.as_ref()) {
                None => verdict.equal += u64::from(expected.is_live),
                Some(_) if is_doubtful() => verdict.unchecked += 1,
                Some(difference) => {
                    verdict.differing += 1;
                    let key = Vec::from_iter(self.table.key.iter().map(|&at| self.show(expected, at)));
                    (self.report)(&self.table.name, &key.join(", "), difference);
                }
            }
        }
        Ok(())
    }

    /// A column that no change has supplied is not compared.
    fn difference(&self, expected: &Expected, found: Option<&Found>) -> Option<Difference> {
        match (expected.is_live, found) {
            (false, found) => found.and(Some(Difference::Extra)),
            (true, None) => Some(Difference::Missing),
            (true, Some(found)) => {
                let known = found.differences.iter().filter(|(at, _)| expected.cells[*at].is_some());
                let columns = Vec::from_iter(known.map(|(at, text)| {
                    (self.table.columns[*at].name.clone(), self.show(expected, *at), text.clone())
                }));
                (!columns.is_empty()).then_some(Difference::Different(columns))
            }
        }
    }

    fn show(&self, expected: &Expected, column: usize) -> String {
        let text = match self.table.columns[column]
            .ty
            .readable(expected.cells[column].clone().unwrap_or(Value::Null))
        {
            Value::Null => "NULL".into(),
            Value::Bool(value) => value.to_string(),
            Value::Int(value) => value.to_string(),
            Value::Float(value) => value.to_string(),
            Value::Text(text) => format!("'{text}'"),
            Value::Bytes(bytes) => {
                format!("X'{}'", String::from_iter(bytes.iter().take(40).map(|byte| format!("{byte:02X}"))))
            }
        };
        text.chars().take(80).collect()
    }
}

//! Excuses the differences that a change which is still on its way will put right, or has made.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::findings::{Findings, Mismatch};
use super::pairing::Pairing;
use crate::archive::Unapplied;
use crate::config::Config;
use crate::index::Index;
use crate::model::{Millis, Op, Result, Tablet, Value, Version};
use crate::policy::archive::manifest::Manifest;

const POLL: Duration = Duration::from_millis(200);
/// A producer sends to several partitions at once, so an earlier change may be stored a moment after a later one.
const STRAGGLERS: Duration = Duration::from_secs(1);

pub struct Transit<'a> {
    pub config: &'a Arc<Config>,
    /// From before the rows were confirmed.
    pub manifest: &'a Manifest,
    pub findings: &'a Findings,
    pub kindred_topics: &'a BTreeSet<String>,
}

/// A table that has differences, and what is on its way to all of it.
struct Awaiting<'a> {
    pairing: &'a Pairing,
    truncates: Vec<Version>,
    /// A statement, or a change with another key, is on its way. Then nothing can be said of any row.
    is_being_altered: bool,
}

impl Transit<'_> {
    /// `read_ms` is the source's own time, from after the last row was read there.
    pub fn excuse(
        &self,
        pairings: &[Pairing],
        index: &mut Index,
        read_ms: Millis,
        settle: Duration,
    ) -> Result<()> {
        let mut tables = HashMap::new();
        for pairing in pairings {
            if self.findings.has_mismatches(pairing.number)? {
                tables.insert(
                    &*pairing.table.name,
                    Awaiting { pairing, truncates: Vec::new(), is_being_altered: false },
                );
            }
        }
        let topics: Vec<&str> = tables.values().flat_map(|it| it.pairing.table.topics()).unique().collect();
        if topics.is_empty() {
            return Ok(());
        }
        let mut unapplied = Unapplied::of(self.config, self.manifest, topics)?;
        let mut offer = |tablet: Tablet| match tables.get_mut(&*tablet.shape().table) {
            Some(table) => self.offer(table, &tablet),
            None => Ok(()),
        };
        // A connector sends changes in the order of their commits. It has sent all that matter once it has sent a later
        // one, or else once it has been silent for long enough.
        let mut sent_ms = 0;
        let mut advanced_at = Instant::now();
        while sent_ms <= read_ms && advanced_at.elapsed() < settle {
            std::thread::sleep(POLL);
            unapplied.read(&mut offer)?;
            let newest_ms = unapplied.source_ms.max(self.applied_ms(index)?);
            if newest_ms > sent_ms {
                (sent_ms, advanced_at) = (newest_ms, Instant::now());
            }
        }
        std::thread::sleep(STRAGGLERS.min(settle));
        unapplied.read(&mut offer)?;
        tables.values().try_for_each(|table| self.finish(table))
    }

    /// When the source committed the newest change that any of its topics has applied.
    fn applied_ms(&self, index: &mut Index) -> Result<Millis> {
        let all = index.read(|tx| tx.ledger().partitions().all())?;
        let numbers = self
            .kindred_topics
            .iter()
            .filter_map(|name| self.manifest.topics.get(name))
            .map(|it| it.ledger.log);
        Ok(numbers
            .filter_map(|number| all.get(&number))
            .flatten()
            .map(|(_, ledger)| ledger.source_ms)
            .max()
            .unwrap_or(0))
    }

    fn offer(&self, table: &mut Awaiting<'_>, tablet: &Tablet) -> Result<()> {
        let described = &table.pairing.table;
        if tablet.op(0) == Op::Truncate {
            tablet.version(0).keep_as_newest_of_source(&mut table.truncates);
        }
        if tablet.shape().key.is_empty() {
            table.is_being_altered |= tablet.alterations().iter().any(|it| !described.history.knows(it));
            return Ok(());
        }
        for tablet in described.conformer().conform(tablet, 0..tablet.rows()) {
            if tablet.shape().key_names().eq(described.key_names()) {
                self.offer_rows(table.pairing, &tablet)?;
            } else {
                table.is_being_altered = true;
            }
        }
        Ok(())
    }

    fn offer_rows(&self, pairing: &Pairing, tablet: &Tablet) -> Result<()> {
        let shape = tablet.shape();
        // One past the last position stands for all the columns that the shape lacks.
        let position =
            |name: &str| shape.columns.iter().position(|own| own.name == name).unwrap_or(shape.columns.len());
        let positions: Vec<usize> = pairing.columns.iter().map(|column| position(&column.name)).collect();
        for row in 0..tablet.rows() {
            let key = pairing.key_columns().iter().zip(&shape.key).map(|(column, &at)| {
                column.likeness.ours.cast(&shape.columns[at].ty, tablet.value(at, row)).unwrap_or(Value::Null)
            });
            let plain = pairing.plain_key(&key.collect::<Vec<_>>());
            let Some(mut mismatch) =
                self.findings.get(pairing.number, &plain)?.filter(|it| !it.is_on_its_way)
            else {
                continue;
            };
            if !tablet.version(row).supersedes_any(mismatch.version) {
                continue;
            }
            // A change that leaves a column out does not put that one right, unless it brings it from another key.
            let is_whole = tablet.op(row) == Op::Delete || tablet.link(row).is_some();
            mismatch.columns.retain(|column| !is_whole && tablet.is_missing(positions[column.at], row));
            mismatch.is_on_its_way = mismatch.columns.is_empty();
            self.findings.put(pairing.number, &plain, &mismatch)?;
        }
        Ok(())
    }

    fn finish(&self, table: &Awaiting<'_>) -> Result<()> {
        let Awaiting { pairing, truncates, is_being_altered } = table;
        let has_gap = has_gap(self.manifest, pairing);
        if truncates.is_empty() && !is_being_altered && !has_gap {
            return Ok(());
        }
        self.findings.each_mismatch(pairing.number, |plain, mut mismatch: Mismatch| {
            let is_truncated =
                mismatch.is_in_index && truncates.iter().any(|it| it.supersedes_any(mismatch.version));
            // An older change in the gap may supply such a value, under this key or an earlier one.
            let awaited = mismatch.columns.extract_if(.., |column| has_gap && column.is_unresolved).count();
            mismatch.is_on_its_way |=
                *is_being_altered || is_truncated || (awaited > 0 && mismatch.columns.is_empty());
            self.findings.put(pairing.number, plain, &mismatch)
        })
    }
}

pub fn has_gap(manifest: &Manifest, pairing: &Pairing) -> bool {
    let topics = pairing.table.topics().filter_map(|name| manifest.topics.get(name));
    topics.flat_map(|topic| topic.partitions.values()).any(|ledger| !ledger.gaps.is_empty())
}

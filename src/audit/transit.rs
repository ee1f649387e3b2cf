//! Excuses the differences that a change which is still on its way will put right, or has made.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::findings::Findings;
use super::pairing::Pairing;
use super::report::Report;
use super::sources::connector_of;
use crate::archive::Unapplied;
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, Millis, Op, Result, Tablet, Value, Version};
use crate::policy::archive::manifest::Manifest;

const POLL: Duration = Duration::from_millis(200);
/// A producer sends to several partitions at once, so an earlier change may be stored a moment after a later one.
const STRAGGLERS: Duration = Duration::from_secs(1);

pub struct Transit<'a> {
    pub config: &'a Arc<Config>,
    /// The ledger from before the rows were confirmed.
    pub manifest: &'a Manifest,
    pub findings: &'a Findings,
    pub kindred_topics: &'a BTreeSet<String>,
}

/// A table that has differences, and the unapplied changes that concern all of its rows.
struct Awaiting<'a> {
    pairing: &'a Pairing,
    truncates: Vec<Version>,
    /// A statement, or a change with another key, is on its way. Then nothing can be said of any row.
    is_being_altered: bool,
}

/// How far a connector has come.
struct Progress {
    /// When the source committed the newest change that the connector has sent.
    sent_ms: Millis,
    advanced_at: Instant,
}

impl Transit<'_> {
    /// `read_ms` is the source's own time, from after the last row was read there.
    pub fn excuse(
        &self,
        pairings: &[Pairing],
        index: &mut Index,
        read_ms: Millis,
        settle: Duration,
        report: &mut Report,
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
        let mut unapplied = Unapplied::of(self.config, self.manifest, topics.iter().copied())?;
        let mut offer = |tablet: Tablet| match tables.get_mut(&*tablet.shape().table) {
            Some(table) => self.offer(table, &tablet),
            None => Ok(()),
        };
        // A connector sends changes in the order of their commits. It has sent all that matter once it has sent a later
        // one, or else once it has been silent for long enough.
        let start = || Progress { sent_ms: 0, advanced_at: Instant::now() };
        let mut awaited: HashMap<_, _> = topics.iter().map(|topic| (connector_of(topic), start())).collect();
        while !awaited.is_empty() {
            std::thread::sleep(POLL.min(settle));
            unapplied.read(&mut offer)?;
            let sent = self.sent_ms(index, &unapplied)?;
            awaited.retain(|connector, progress| {
                if let Some(&sent_ms) = sent.get(connector)
                    && sent_ms > progress.sent_ms
                {
                    *progress = Progress { sent_ms, advanced_at: Instant::now() };
                }
                progress.sent_ms <= read_ms && progress.advanced_at.elapsed() < settle
            });
        }
        std::thread::sleep(STRAGGLERS.min(settle));
        unapplied.read(&mut offer)?;
        for table in tables.values() {
            if table.is_being_altered {
                let cause = "a statement or a new key is on its way to it";
                let remedy = "Run the command again once a controller has applied that";
                report.tables[table.pairing.number].fail(&Error::outage(cause, remedy));
            } else {
                self.finish(table)?;
            }
        }
        Ok(())
    }

    /// For each connector, when the source committed the newest change that has been read or applied.
    fn sent_ms(&self, index: &mut Index, unapplied: &Unapplied) -> Result<HashMap<&str, Millis>> {
        let ledgers = index.read(|tx| tx.ledger().partitions().all())?;
        let times = self.kindred_topics.iter().map(|name| {
            let partitions = self.manifest.topics.get(name).and_then(|topic| ledgers.get(&topic.ledger.log));
            let applied = partitions.into_iter().flatten().map(|(_, ledger)| ledger.source_ms);
            (connector_of(name), applied.chain(unapplied.source_ms.get(name).copied()).max().unwrap_or(0))
        });
        Ok(times.into_grouping_map().max())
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
            let version = tablet.version(row);
            if mismatch.columns.is_empty() {
                mismatch.is_on_its_way = version.supersedes_any(mismatch.version);
            } else {
                // A change that leaves a column out does not put that one right, unless it brings it from another key.
                let is_whole = tablet.op(row).is_removal() || tablet.link(row).is_some();
                mismatch.columns.retain(|column| {
                    !version.supersedes_any(column.version)
                        || (!is_whole && tablet.is_missing(positions[column.at], row))
                });
                mismatch.is_on_its_way = mismatch.columns.is_empty();
            }
            self.findings.put(pairing.number, &plain, &mismatch)?;
        }
        Ok(())
    }

    /// Excuses the rows that a truncate on its way will remove, and the values that a gap may yet supply.
    fn finish(&self, table: &Awaiting<'_>) -> Result<()> {
        let Awaiting { pairing, truncates, .. } = table;
        let has_gap = pairing.has_gap(self.manifest);
        if truncates.is_empty() && !has_gap {
            return Ok(());
        }
        self.findings.each_mismatch(pairing.number, |plain, mut mismatch| {
            let reaches = |truncate: &Version| {
                mismatch
                    .version
                    .is_none_or(|row| truncate.supersedes(&row) && !truncate.is_from_another_source(&row))
            };
            let is_truncated = mismatch.is_in_index && truncates.iter().any(reaches);
            // The change to the row's old key, from which it would inherit a value, may be in the gap.
            let awaited =
                mismatch.columns.extract_if(.., |column| has_gap && column.may_be_inherited).count();
            mismatch.is_on_its_way |= is_truncated || (awaited > 0 && mismatch.columns.is_empty());
            self.findings.put(pairing.number, plain, &mismatch)
        })
    }
}

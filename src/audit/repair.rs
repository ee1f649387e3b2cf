//! Writes the source's rows to the index, as changes that are archived like a load's.
//!
//! A repair is dated just after the newest change that had been applied before its row was read at the source. The
//! row has all of those, and any change that it lacks is produced later and so wins. This depends only on the
//! producer's clock, however far that is from this machine's.

use std::sync::Arc;

use itertools::Itertools;

use super::findings::{Findings, Mismatch};
use super::pairing::Pairing;
use super::report::Report;
use crate::archive::{Archive, Restatement, no_store};
use crate::config::Config;
use crate::index::Index;
use crate::model::{
    Change, Error, Millis, Op, Result, Shape, SourceTag, Tablet, TabletBuilder, Value, Version,
};
use crate::policy::archive::manifest::Manifest;
use crate::telemetry::now_ms;

/// A change that is dated further ahead than this comes from a wrong clock, which may have been set right since.
const CLOCK_TOLERANCE_MS: Millis = 60_000;

pub struct Repair<'a> {
    pub config: &'a Arc<Config>,
    pub archive: Option<&'a Archive>,
    /// The ledger from before the rows were confirmed.
    pub manifest: &'a Manifest,
    pub findings: &'a Findings,
}

/// The repair of one table.
struct Mending<'a> {
    repair: &'a Repair<'a>,
    pairing: &'a Pairing,
    /// No row's repair is dated earlier.
    date_ms: Millis,
    /// The positions of the columns in which a row keeps what it has.
    kept: Vec<usize>,
    /// One for each source table.
    builders: Vec<TabletBuilder>,
    bytes: usize,
    written: u64,
}

/// Refuses each table of which a repair would delete rows that may be right. Returns whether it refused any.
pub fn refuse_deletes(pairings: &[Pairing], report: &mut Report) -> bool {
    let mut is_refused = false;
    for pairing in pairings {
        let table = &mut report.tables[pairing.number];
        if table.extra > table.index_rows / 2 || (table.extra > 0 && pairing.has_unseen_source) {
            table.fail(&Error::conflict(
                format!("a repair would delete {} of its {} rows", table.extra, table.index_rows),
                format!("No table was changed. If {} shows all that it should, add --force", report.source),
            ));
            is_refused = true;
        }
    }
    is_refused
}

impl Repair<'_> {
    pub fn run(&self, pairings: &[Pairing], index: &mut Index, report: &mut Report) -> Result<()> {
        match self.archive {
            Some(archive) => archive.attach(index, "")?,
            None if self.manifest.segments.iter().any(|segment| !segment.files.is_empty()) => {
                return Err(no_store());
            }
            None => {}
        }
        let mut restatement = Restatement::begin(index)?;
        for pairing in pairings {
            let mut mending = Mending::new(self, pairing);
            let mended = mending.run(index, &mut restatement);
            let table = &mut report.tables[pairing.number];
            table.repaired = mending.written;
            if let Err(error) = mended {
                table.fail(&error.at("it could not be repaired"));
            }
        }
        Ok(())
    }
}

impl<'a> Mending<'a> {
    fn new(repair: &'a Repair<'a>, pairing: &'a Pairing) -> Self {
        let table = &pairing.table;
        let applied_ms = pairing.partitions(repair.manifest).map(|ledger| ledger.record_ms).max();
        let applied_ms = applied_ms.unwrap_or(Millis::MAX).min(repair.manifest.written_ms);
        let floors = table.floor.iter().chain(&table.history.source_floors).map(|floor| floor.timestamp_ms);
        let mut columns = table.columns.clone();
        for column in &pairing.columns {
            columns[column.at].ty = column.likeness.ours.clone();
        }
        let shape = Shape { table: table.name.clone(), columns, key: table.key.clone(), ..Shape::default() };
        let shapes = pairing.parts.iter().map(|part| Shape {
            origin: part.origin.clone(),
            shaping: table.history.rules_of(&part.origin.topic).shaping,
            ..shape.clone()
        });
        Self {
            repair,
            pairing,
            date_ms: floors.fold(applied_ms, Millis::max) + 1,
            kept: pairing.unread.iter().chain(&pairing.left_out).copied().sorted().collect(),
            builders: shapes.map(|shape| TabletBuilder::new(Arc::new(shape))).collect(),
            bytes: 0,
            written: 0,
        }
    }

    fn run(&mut self, index: &mut Index, restatement: &mut Restatement) -> Result<()> {
        let Repair { config, findings, .. } = self.repair;
        if findings.has_mismatches(self.pairing.number)? {
            index.transact(|tx| {
                restatement.enter(tx, &self.pairing.table.name)?;
                self.pairing.check_unaltered(tx)
            })?;
        }
        findings.each_mismatch(self.pairing.number, |_, mismatch| {
            if !mismatch.is_on_its_way {
                self.push(mismatch, restatement)?;
            }
            if self.bytes >= config.settings.budget.row_group {
                self.write(index, restatement)
            } else {
                Ok(())
            }
        })?;
        self.write(index, restatement)
    }

    fn push(&mut self, mismatch: Mismatch, restatement: &mut Restatement) -> Result<()> {
        let pairing = self.pairing;
        let timestamp_ms = mismatch.version.map_or(0, |version| version.timestamp_ms + 1).max(self.date_ms);
        if timestamp_ms > now_ms() + CLOCK_TOLERANCE_MS {
            return Err(Error::conflict(
                format!(
                    "a change to the row ({}), or a truncate, is dated in the future",
                    pairing.show_key(&mismatch.key)
                ),
                "Correct the producer's clock, and run the command again once that time has passed",
            ));
        }
        let mut values = vec![Value::Null; pairing.table.columns.len()];
        let mut part = 0;
        let mut op = if mismatch.is_filtered_out { Op::Evict } else { Op::Delete };
        if let Some(row) = mismatch.at_source {
            part = row.part;
            op = Op::Update;
            for (column, value) in pairing.columns.iter().zip(row.values) {
                values[column.at] = value;
            }
        }
        // The key is spelled as the index has it.
        for (column, value) in pairing.columns.iter().zip(mismatch.key.values()) {
            values[column.at] = value;
        }
        let origin = &pairing.parts[part].origin;
        let tag = if origin.is_flat || op.is_removal() { 0 } else { SourceTag::of(&origin.source).0 };
        let version = restatement.version(Version { timestamp_ms, row: tag, ..Version::OLDEST });
        let missing = match op {
            Op::Delete | Op::Evict => &[][..],
            _ if mismatch.is_in_index => &self.kept,
            _ => &pairing.unread,
        };
        self.bytes += self.builders[part].push(&Change { op, version, values: &values, missing, link: None });
        Ok(())
    }

    fn write(&mut self, index: &mut Index, restatement: &mut Restatement) -> Result<()> {
        let Repair { config, archive, manifest, .. } = self.repair;
        let tablets: Vec<Tablet> = self.builders.iter_mut().filter_map(TabletBuilder::finish).collect();
        self.bytes = 0;
        if tablets.is_empty() {
            return Ok(());
        }
        let table = &self.pairing.table;
        let topic = table.topics().next().unwrap_or_default();
        let settings = config.topic_in(manifest, topic).table;
        let uploaded = archive
            .map(|archive| archive.upload_supplement(index, restatement.segment(), &tablets))
            .transpose()?;
        // An enum's new label can be used only once it has been committed.
        index.transact(|tx| {
            self.pairing.check_unaltered(tx)?;
            tx.schema().make_room(&table.name, &tablets, &settings)
        })?;
        index.transact(|tx| {
            tx.rows().write(&tablets)?;
            // The write has locked the table, so only this check rules out an alteration before the commit.
            self.pairing.check_unaltered(tx)?;
            if tx.ledger().catalog().existing(&table.name)?.horizon_ms > self.date_ms.max(table.horizon_ms) + 1 {
                return Err(Error::conflict(
                    "delete markers have been dropped since its rows were read, so a deleted row could come back",
                    "Run the command again, with a higher table.delete.marker.grace if this repeats",
                ));
            }
            tx.ledger().archive().add_supplement(uploaded, &tablets)
        })?;
        self.written += tablets.iter().map(|tablet| tablet.rows() as u64).sum::<u64>();
        Ok(())
    }
}

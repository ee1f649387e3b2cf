//! What a comparison found. This is what `--json` prints, so it only gains fields.

use serde::Serialize;

use super::findings::{Findings, Mismatch};
use super::pairing::Pairing;
use crate::archive::{ColumnDifference, Difference};
use crate::model::{Error, Result};

#[derive(Default, Serialize)]
pub struct Report {
    /// The source's URL, without credentials.
    pub source: String,
    pub tables: Vec<TableReport>,
    /// The first differences, up to the request's limit.
    pub differences: Vec<ShownDifference>,
    /// The source's tables that may have rows, and that no topic brings.
    pub tables_without_topic: Vec<String>,
    pub warnings: Vec<Notice>,
    /// The topics whose lost ranges a repair has made good.
    pub acknowledged_topics: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct TableReport {
    pub name: String,
    pub sources: Vec<String>,
    pub source_rows: u64,
    pub index_rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub different: u64,
    /// Rows that were not alike, and that have a change which the index has yet to apply.
    pub on_their_way: u64,
    /// The rows that a repair wrote. This includes rows that were alike, but had a value that no change had supplied.
    pub repaired: u64,
    /// The suspect columns that a repair has cleared.
    pub cleared: Vec<String>,
    /// Why there is nothing to compare.
    pub skipped: Option<&'static str>,
    /// Why the table could not be compared or repaired.
    pub problem: Option<Notice>,
    pub warnings: Vec<Notice>,
}

#[derive(Serialize)]
pub struct Notice {
    pub cause: String,
    pub remedy: String,
}

#[derive(Serialize)]
pub struct ShownDifference {
    pub table: String,
    pub key: String,
    #[serde(flatten)]
    pub difference: Difference,
}

impl Notice {
    pub(super) fn of(error: &Error) -> Self {
        Self { cause: error.cause.clone(), remedy: error.remedy.clone() }
    }
}

impl TableReport {
    pub fn differing(&self) -> u64 {
        self.missing + self.extra + self.different
    }

    pub(super) fn fail(&mut self, error: &Error) {
        let cause = error.cause.strip_prefix(&format!("table {}: ", self.name)).unwrap_or(&error.cause);
        self.problem = Some(Notice { cause: cause.to_owned(), remedy: error.remedy.clone() });
    }
}

impl Report {
    /// Runs a step on each table. If it fails, that becomes the table's problem, and its pairing is dropped.
    pub(super) fn try_each(
        &mut self,
        pairings: &mut Vec<Pairing>,
        mut step: impl FnMut(&Pairing, &mut TableReport) -> Result<()>,
    ) {
        pairings.retain(|pairing| {
            let table = &mut self.tables[pairing.number];
            step(pairing, table).inspect_err(|error| table.fail(error)).is_ok()
        });
    }

    /// Counts a table's differences, and shows them while fewer than `limit` are shown.
    pub(super) fn tally(&mut self, pairing: &Pairing, findings: &Findings, limit: u64) -> Result<()> {
        let table = &mut self.tables[pairing.number];
        findings.each_mismatch(pairing.number, |_, mismatch| {
            if mismatch.is_on_its_way {
                table.on_their_way += 1;
                return Ok(());
            }
            let Some(difference) = difference(pairing, &mismatch) else { return Ok(()) };
            match difference {
                Difference::Missing => table.missing += 1,
                Difference::Extra => table.extra += 1,
                Difference::Different(_) => table.different += 1,
            }
            if (self.differences.len() as u64) < limit {
                let key = pairing.show_key(&mismatch.key);
                self.differences.push(ShownDifference { table: table.name.clone(), key, difference });
            }
            Ok(())
        })
    }
}

fn difference(pairing: &Pairing, mismatch: &Mismatch) -> Option<Difference> {
    let Some(theirs) = &mismatch.at_source else { return Some(Difference::Extra) };
    if !mismatch.is_in_index {
        return Some(Difference::Missing);
    }
    let columns = mismatch.columns.iter().filter_map(|wrong| {
        let column = &pairing.columns[wrong.at];
        let expected = column.likeness.ours.show(&theirs.values[wrong.at]);
        Some(ColumnDifference { name: column.name.clone(), expected, found: wrong.found.clone()? })
    });
    let columns: Vec<_> = columns.collect();
    (!columns.is_empty()).then_some(Difference::Different(columns))
}

//! Compares one table with the rows that the replay expects.

use itertools::Itertools;
use serde::Serialize;

use super::coverage::Coverage;
use super::fold::{Expected, Fold};
use crate::index::{Found, Transaction};
use crate::model::{Error, Result, Suspicion, TopicNumber, Value, Version};
use crate::policy::archive::manifest::TableManifest;

const MAX_PAGE_ROWS: usize = 1000;

#[derive(Serialize)]
#[serde(tag = "kind", content = "columns", rename_all = "snake_case")]
pub enum Difference {
    Missing,
    Extra,
    Different(Vec<ColumnDifference>),
}

#[derive(Serialize)]
pub struct ColumnDifference {
    pub name: String,
    pub expected: String,
    pub found: String,
}

#[derive(Default)]
pub struct Verdict {
    pub table: String,
    pub equal: u64,
    pub differing: u64,
    /// Rows that cannot be vouched for: a gap is open, or their changes are in neither Kafka nor the archive.
    pub unchecked: u64,
    /// Why the table could not be read.
    pub fault: Option<Error>,
    /// Today's properties leave the table out, so the log says nothing of it.
    pub is_excluded: bool,
    /// Reasons to doubt the table that a comparison with the log cannot settle.
    pub suspicions: Vec<Suspicion>,
}

/// In a partitioned table, the same rows are written under the names of the parent and of a partition. This describes
/// the writes that reach one table's rows under the other names.
pub struct Relatives {
    /// A row that one of these topics wrote last is compared under the relative's name. Dumps count as one topic.
    pub topics: Vec<TopicNumber>,
    /// The relatives' newest truncates.
    pub floors: Vec<Version>,
}

pub struct Comparison<'a> {
    pub fold: &'a Fold<'a>,
    /// The table's position in the fold.
    pub at: usize,
    pub table: &'a TableManifest,
    pub coverage: &'a Coverage,
    pub relatives: &'a Relatives,
    pub report: &'a mut dyn FnMut(&str, &str, Difference),
    /// The counts so far.
    pub verdict: Verdict,
}

impl Verdict {
    pub fn of(table: &TableManifest) -> Self {
        Self { table: table.name.clone(), suspicions: table.suspicions().collect(), ..Self::default() }
    }
}

impl Comparison<'_> {
    /// Looks up every expected row, and then looks for rows that no change has named.
    pub fn run(mut self, tx: &mut Transaction<'_>, max_bytes: usize) -> Result<Verdict> {
        let Self { fold, at, table, coverage, .. } = self;
        fold.each_page(at, MAX_PAGE_ROWS, max_bytes, |page| self.compare(tx, page))?;
        fold.each_unused_removal(at, |row| {
            // The row was found, and counted as equal.
            self.verdict.equal = self.verdict.equal.saturating_sub(1);
            self.judge(row, None, Difference::Extra)
        })?;
        tx.inspect().each_row(&table.name, |found| {
            let has_expired =
                found.version.is_some_and(|version| version.timestamp_ms < table.history.expired_ms);
            if fold.has_seen(at, &found.key)? || self.is_from_relative(&found) || has_expired {
                return Ok(());
            }
            let is_from_unread =
                found.version.map_or(table.had_rows, |version| !coverage.has_replayed(version));
            if is_from_unread || fold.is_all_doubtful(at) {
                self.verdict.unchecked += 1;
            } else {
                self.verdict.differing += 1;
                (self.report)(&table.name, &found.key, Difference::Extra);
            }
            Ok(())
        })?;
        Ok(self.verdict)
    }

    fn compare(&mut self, tx: &mut Transaction<'_>, page: &[Expected]) -> Result<()> {
        let rows: Vec<_> = page.iter().map(values).collect();
        for (expected, found) in page.iter().zip(tx.inspect().compare(&self.table.name, &rows)?) {
            let found = found.as_ref();
            if let Some(found) = found {
                self.fold.see(self.at, &found.key)?;
            }
            let Some(difference) = self.difference(expected, found) else {
                self.verdict.equal += u64::from(expected.is_live);
                continue;
            };
            let is_explained = match found {
                None => self.table.is_keyless() && self.fold.use_removal(self.at, expected)?,
                Some(found) => self.has_relative_replaced(expected, found),
            };
            if !is_explained {
                self.judge(expected, found, difference)?;
            }
        }
        Ok(())
    }

    /// Reports a difference, or counts the row as unchecked if the difference may be a false alarm.
    fn judge(&mut self, expected: &Expected, found: Option<&Found>, difference: Difference) -> Result<()> {
        if self.is_doubtful(expected, found)? {
            self.verdict.unchecked += 1;
        } else {
            self.verdict.differing += 1;
            let key = self.show_key(expected);
            (self.report)(&self.table.name, &key, difference);
        }
        Ok(())
    }

    fn is_from_relative(&self, found: &Found) -> bool {
        found.version.is_some_and(|version| self.relatives.topics.contains(&version.log))
    }

    fn has_relative_replaced(&self, expected: &Expected, found: &Found) -> bool {
        self.is_from_relative(found)
            && found.version.is_some_and(|version| version.supersedes(&expected.version))
    }

    /// Whether a change that could not be replayed may explain a difference.
    fn is_doubtful(&self, expected: &Expected, found: Option<&Found>) -> Result<bool> {
        let is_from_unread = found.and_then(|found| found.version).is_some_and(|version| {
            version.supersedes(&expected.version) && !self.coverage.has_replayed(version)
        });
        Ok(expected.is_doubtful
            || is_from_unread
            || (found.is_none()
                && (self.table.has_unarchived
                    || self.relatives.floors.iter().any(|floor| floor.supersedes(&expected.version))
                    || self.fold.has_relative_deleted(self.at, expected)?))
            || self.coverage.is_blind_after(expected.version, self.table))
    }

    /// A column that no change has supplied is not compared.
    fn difference(&self, expected: &Expected, found: Option<&Found>) -> Option<Difference> {
        let found = match (expected.is_live, found) {
            (false, None) => return None,
            (false, Some(_)) => return Some(Difference::Extra),
            (true, None) => return Some(Difference::Missing),
            (true, Some(found)) => found,
        };
        let mut columns = Vec::new();
        for (at, text) in found.differences.iter().filter(|(at, _)| expected.cells[*at].is_some()) {
            let name = self.table.columns[*at].name.clone();
            columns.push(ColumnDifference { name, expected: self.show(expected, *at), found: text.clone() });
        }
        if columns.is_empty() { None } else { Some(Difference::Different(columns)) }
    }

    /// A row with no key is known by all of its values.
    fn show_key(&self, row: &Expected) -> String {
        let TableManifest { columns, key, .. } = self.table;
        if self.table.is_keyless() {
            columns.iter().positions(|column| !column.is_own()).map(|at| self.show(row, at)).join(", ")
        } else {
            key.iter().map(|&at| self.show(row, at)).join(", ")
        }
    }

    fn show(&self, expected: &Expected, column: usize) -> String {
        self.table.columns[column].ty.show(expected.cells[column].as_ref().unwrap_or(&Value::Null))
    }
}

fn values(row: &Expected) -> Vec<Value<'_>> {
    row.cells.iter().map(|cell| cell.as_ref().map_or(Value::Null, Value::borrowed)).collect()
}

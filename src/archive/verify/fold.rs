//! Works out the rows that a single consumer would make by applying every change in order.
//!
//! This is a check on the write path, so it shares no logic with that except the table's history. It keeps everything
//! in a temporary database, so that a table of any size fits.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::coverage::Coverage;
use crate::model::{Column, DELETED_AT, DIGEST, Key, Op, Result, SourceTag, Tablet, Value, Version};
use crate::policy::archive::manifest::TableManifest;
use crate::segment::ScratchDatabase;

/// `None` is a column that was left out, or whose value is not known.
type Cells = Vec<Option<Value<'static>>>;

/// `tab` is a table's position among the fold's.
///
/// - `changes` has every change, until it is replayed into `rows`.
/// - `moved` has each row that a key change has deleted, for the other half of that change to take values from.
/// - `doubts` has the keys that have a change in an open gap.
/// - `equals` counts the inserts and deletes of each distinct row of a table with no key.
/// - `seen` has the keys that the comparison has found in the index.
const SCHEMA: &str = "
    CREATE TABLE changes (clock BLOB, stream BLOB, place BLOB, change BLOB);
    CREATE TABLE rows (tab INTEGER, key BLOB, row BLOB, source INTEGER, PRIMARY KEY (tab, key));
    CREATE TABLE moved (tab INTEGER, key BLOB, row BLOB, source INTEGER, PRIMARY KEY (tab, key));
    CREATE TABLE doubts (tab INTEGER, key BLOB, PRIMARY KEY (tab, key)) WITHOUT ROWID;
    CREATE TABLE equals (tab INTEGER, cells BLOB, inserted INTEGER, removed INTEGER, key BLOB, PRIMARY KEY (tab, cells));
    CREATE TABLE seen (tab INTEGER, key TEXT, PRIMARY KEY (tab, key)) WITHOUT ROWID";

/// Takes each partition in the order of its offsets, and among the partitions' next changes the earliest first.
/// Sorting by the highest timestamp so far in the partition gives that order.
const IN_ORDER: &str = "
    SELECT change FROM (SELECT rowid AS id, stream, place, max(clock) OVER (PARTITION BY stream ORDER BY place) AS tick FROM changes) AS o
    JOIN changes ON changes.rowid = o.id ORDER BY tick, o.stream, o.place";

pub struct Fold<'a> {
    db: ScratchDatabase,
    tables: &'a [TableManifest],
    numbers: HashMap<&'a str, usize>,
    /// Tables with a truncate in an open gap.
    all_doubtful: HashSet<usize>,
}

#[derive(Serialize, Deserialize)]
struct Change {
    table: usize,
    op: u8,
    version: Version,
    key: Key,
    link: Option<Key>,
    cells: Cells,
}

impl Change {
    fn op(&self) -> Op {
        Op::ALL[usize::from(self.op)]
    }
}

/// A key's row, or the fact that it was deleted.
#[derive(Serialize, Deserialize)]
pub struct Expected {
    pub is_live: bool,
    pub version: Version,
    pub cells: Cells,
    /// A change in an open gap, or one that could not be read, may have a say in it.
    pub is_doubtful: bool,
}

/// Where a tablet has one of its table's columns.
struct ColumnInTablet<'a> {
    column: &'a Column,
    /// `None` if the tablet lacks the column.
    at: Option<usize>,
    is_excluded: bool,
}

impl ColumnInTablet<'_> {
    fn cell(&self, tablet: &Tablet, row: usize) -> Option<Value<'static>> {
        let own = &tablet.shape().columns;
        match self.at {
            None if self.column.name == DELETED_AT => Some(Value::Null),
            _ if self.column.name == DIGEST || self.is_excluded => None,
            _ if tablet.is_missing(self.at.unwrap_or(own.len()), row) => None,
            // Today's properties may give the value another type than it had when it was applied.
            Some(at) => self.column.ty.cast(&own[at].ty, tablet.value(at, row)).map(Value::into_owned),
            None => Some(Value::Null),
        }
    }
}

impl<'a> Fold<'a> {
    pub fn new(tables: &'a [TableManifest], memory: usize) -> Result<Self> {
        let db = ScratchDatabase::new(SCHEMA, memory)?;
        let numbers = tables.iter().enumerate().map(|(at, table)| (table.name.as_str(), at)).collect();
        Ok(Self { db, tables, numbers, all_doubtful: HashSet::new() })
    }

    pub fn add(&mut self, tablet: &Tablet, is_wanted: impl Fn(Version) -> bool) -> Result<()> {
        let Some((table, tablets)) = self.conformed(tablet) else { return Ok(()) };
        tablets.iter().try_for_each(|tablet| self.add_conformed(table, tablet, &is_wanted))
    }

    /// The table's position, and the changes in its present shape. `None` if they concern no row of it.
    fn conformed(&self, tablet: &Tablet) -> Option<(usize, Vec<Tablet>)> {
        if tablet.is_statement() {
            return None;
        }
        let &table = self.numbers.get(tablet.shape().table.as_str())?;
        Some((table, self.tables[table].conformer().for_comparison().conform_all(tablet)))
    }

    fn add_conformed(
        &self,
        table: usize,
        tablet: &Tablet,
        is_wanted: impl Fn(Version) -> bool,
    ) -> Result<()> {
        let TableManifest { columns, history, .. } = &self.tables[table];
        let columns = columns.iter().map(|column| ColumnInTablet {
            column,
            at: tablet.shape().columns.iter().position(|own| own.name == column.name),
            is_excluded: history.excluded.contains(&column.name),
        });
        let columns: Vec<_> = columns.collect();
        for row in (0..tablet.rows()).filter(|&row| is_wanted(tablet.version(row))) {
            let change = Change {
                table,
                op: tablet.op(row) as u8,
                version: tablet.version(row),
                key: tablet.key(row),
                link: tablet.link(row),
                cells: columns.iter().map(|column| column.cell(tablet, row)).collect(),
            };
            // A version's bytes are its time and source position (the clock), its topic and partition (the stream),
            // and its offset and row (the place).
            let bytes = tablet.version_bytes(row);
            // Restated rows are not numbered in the order of their dates, so each is a stream to itself.
            let stream =
                if change.version.partition == Version::RESTATED { &bytes[16..] } else { &bytes[16..24] };
            self.db.run(
                "INSERT INTO changes VALUES (?, ?, ?, ?)",
                (&bytes[..16], stream, &bytes[24..], ScratchDatabase::encode(&change)?),
            )?;
        }
        Ok(())
    }

    /// Takes note of changes that may or may not have been written.
    pub fn doubt(&mut self, tablet: &Tablet) -> Result<()> {
        let Some((table, tablets)) = self.conformed(tablet) else { return Ok(()) };
        for tablet in &tablets {
            for row in 0..tablet.rows() {
                // Where there is no key, any change may bear on any row.
                if tablet.op(row) == Op::Truncate || self.tables[table].is_keyless() {
                    self.all_doubtful.insert(table);
                }
                for key in [tablet.key(row)].into_iter().chain(tablet.link(row)) {
                    self.db
                        .run("INSERT OR IGNORE INTO doubts VALUES (?, ?)", (table as i64, key.as_bytes()))?;
                }
            }
        }
        Ok(())
    }

    pub fn replay(&self, coverage: &Coverage) -> Result<()> {
        self.db.each_row(IN_ORDER, [], |row| self.apply(row.decode(0)?, coverage))
    }

    fn apply(&self, mut change: Change, coverage: &Coverage) -> Result<()> {
        let Change { table, version, .. } = change;
        let op = change.op();
        if self.tables[table].is_keyless() {
            self.count_equals(&change)?;
        }
        if op == Op::Truncate {
            return self.truncate(table, version);
        }
        let doubted = "SELECT 1 FROM doubts WHERE tab = ? AND key = ?";
        let mut is_doubtful =
            self.is_all_doubtful(table) || self.db.has(doubted, (table as i64, change.key.as_bytes()))?;
        let is_soft = self.tables[table].history.has_soft_deletes();
        if op == Op::Amend || (op == Op::Delete && change.link.is_none() && is_soft) {
            return self.amend(change, is_doubtful);
        }
        if op == Op::Delete && change.link.is_some() {
            if let Some(row) = self.get_live("rows", table, &change.key)? {
                self.put("moved", table, &change.key, &row)?;
            }
        } else if !op.is_removal() && change.cells.contains(&None) {
            is_doubtful |= self.fill_in(&mut change, coverage)?;
        }
        let row = Expected { is_live: !op.is_removal(), version, cells: change.cells, is_doubtful };
        self.put("rows", table, &change.key, &row)
    }

    fn truncate(&self, table: usize, version: Version) -> Result<()> {
        let Some(tag) = version.source() else {
            return self.db.run("DELETE FROM rows WHERE tab = ?", [table as i64]);
        };
        // A row with no tag goes only with a truncate that emptied the whole table.
        let TableManifest { floor, origins, .. } = &self.tables[table];
        let mut sources = origins.iter().filter(|origin| origin.has_rows());
        let was_whole = sources.all(|origin| SourceTag::of(&origin.source) == tag)
            || floor
                .is_some_and(|floor| !floor.is_from_another_source(&version) && !version.supersedes(&floor));
        self.db.run(
            "DELETE FROM rows WHERE tab = ? AND (source = ? OR (source IS NULL AND ?))",
            (table as i64, tag.0, was_whole),
        )
    }

    /// Applies an amendment or a soft delete, each of which changes a row only if it is there.
    fn amend(&self, change: Change, is_doubtful: bool) -> Result<()> {
        let op = change.op();
        let Change { table, version, key, cells, .. } = change;
        let Some(mut row) = self.get_live("rows", table, &key)? else { return Ok(()) };
        for ((own, cell), column) in row.cells.iter_mut().zip(cells).zip(&self.tables[table].columns) {
            match op {
                Op::Delete if column.name == DELETED_AT => {
                    *own = Some(Value::Int(version.timestamp_ms * 1000))
                }
                Op::Amend if cell.is_some() => *own = cell,
                _ => {}
            }
        }
        row.is_doubtful |= is_doubtful;
        self.put("rows", table, &key, &row)
    }

    /// Gives the columns that a change left out their values from the earlier row, which in a key change is under the
    /// old key. Returns whether those values are in doubt.
    fn fill_in(&self, change: &mut Change, coverage: &Coverage) -> Result<bool> {
        let Change { table, version, .. } = *change;
        let mut is_doubtful = false;
        let earlier = match (self.get_live("rows", table, &change.key)?, &change.link) {
            // The row is from another group of the same change's columns.
            (Some(row), _) if row.version == version => Some(row),
            (_, Some(old)) => {
                let unmoved = self.get_live("rows", table, old)?;
                // If the old row is still there, the delete half has yet to come. But Kafka may have lost that half,
                // and then the index has moved no values to the new key.
                is_doubtful = unmoved.is_some() && coverage.lossy.contains(&version.log);
                unmoved.or(self.get_live("moved", table, old)?)
            }
            (_, None) if change.op() == Op::Create && self.tables[table].history.has_soft_deletes() => None,
            (row, None) => row,
        };
        let Some(earlier) = earlier else { return Ok(is_doubtful) };
        for (cell, earlier) in change.cells.iter_mut().zip(earlier.cells) {
            if cell.is_none() {
                *cell = earlier;
            }
        }
        // A change that could not be read may lie between the two, and have supplied other values.
        Ok(is_doubtful
            || earlier.is_doubtful
            || coverage.is_blind_after(earlier.version, &self.tables[table]))
    }

    /// In a table with no key, a delete takes any one of the rows that equal its own. So all of those rows stay
    /// expected, and the delete is only counted.
    fn count_equals(&self, change: &Change) -> Result<()> {
        let table = change.table as i64;
        let cells = self.values_of(change.table, &change.cells)?;
        match change.op() {
            Op::Truncate => self.db.run("DELETE FROM equals WHERE tab = ?", [table]),
            Op::Evict => Ok(()),
            // The same change has been read again.
            _ if self.get("rows", change.table, &change.key)?.is_some() => Ok(()),
            Op::Delete => self.db.run(
                "UPDATE equals SET removed = removed + 1 WHERE tab = ? AND cells = ? AND removed < inserted",
                (table, cells),
            ),
            _ => self.db.run(
                "INSERT INTO equals VALUES (?, ?, 1, 0, ?) ON CONFLICT DO UPDATE SET inserted = inserted + 1",
                (table, cells, change.key.as_bytes()),
            ),
        }
    }

    fn values_of(&self, table: usize, cells: &Cells) -> Result<Vec<u8>> {
        let of_source = cells.iter().zip(&self.tables[table].columns).filter(|(_, column)| !column.is_own());
        ScratchDatabase::encode(&of_source.map(|(cell, _)| cell).collect::<Vec<_>>())
    }

    /// Whether a delete accounts for the absence of this row of a table with no key. Each delete does so only once.
    pub fn use_removal(&self, table: usize, row: &Expected) -> Result<bool> {
        let sql =
            "UPDATE equals SET removed = removed - 1 WHERE tab = ? AND cells = ? AND removed > 0 RETURNING 1";
        self.db.has(sql, (table as i64, self.values_of(table, &row.cells)?))
    }

    /// For each delete that [`Self::use_removal`] has not used, visits a row that equals the deleted one. The index has
    /// one such row too many.
    pub fn each_unused_removal(
        &self,
        table: usize,
        mut each: impl FnMut(&Expected) -> Result<()>,
    ) -> Result<()> {
        let sql = "WITH RECURSIVE unused (key, removed) AS (SELECT key, removed FROM equals WHERE tab = ?1 AND removed > 0
                       UNION ALL SELECT key, removed - 1 FROM unused WHERE removed > 1)
                   SELECT row FROM unused JOIN rows USING (key) WHERE tab = ?1";
        self.db.each_row(sql, [table as i64], |row| each(&row.decode(0)?))
    }

    pub fn each_page(
        &self,
        table: usize,
        max_rows: usize,
        max_bytes: usize,
        mut each: impl FnMut(&[Expected]) -> Result<()>,
    ) -> Result<()> {
        let mut page = Vec::new();
        let mut page_bytes = 0;
        self.db.each_row("SELECT row FROM rows WHERE tab = ? ORDER BY key", [table as i64], |stored| {
            let row: Expected = stored.decode(0)?;
            page_bytes += stored.blob(0)?.len() + size_of_val(&row.cells[..]);
            page.push(row);
            if page.len() < max_rows && page_bytes < max_bytes {
                return Ok(());
            }
            page_bytes = 0;
            each(&std::mem::take(&mut page))
        })?;
        if page.is_empty() { Ok(()) } else { each(&page) }
    }

    /// Remembers a row of the index, by the database's own text for its key.
    pub fn see(&self, table: usize, key: &str) -> Result<()> {
        self.db.run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (table as i64, key))
    }

    pub fn has_seen(&self, table: usize, key: &str) -> Result<bool> {
        self.db.has("SELECT 1 FROM seen WHERE tab = ? AND key = ?", (table as i64, key))
    }

    /// Whether a relative of the table has deleted the row's key since.
    pub fn has_relative_deleted(&self, table: usize, row: &Expected) -> Result<bool> {
        let own = &self.tables[table];
        let key = Key::of(own.key.iter().filter_map(|&at| row.cells[at].clone()));
        for &relative in own.relatives.iter().filter_map(|name| self.numbers.get(name.as_str())) {
            let deleted = self.get("rows", relative, &key)?.filter(|theirs| !theirs.is_live);
            if deleted.is_some_and(|theirs| theirs.version.supersedes(&row.version)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn is_all_doubtful(&self, table: usize) -> bool {
        self.all_doubtful.contains(&table)
    }

    fn get(&self, from: &str, table: usize, key: &Key) -> Result<Option<Expected>> {
        let sql = format!("SELECT row FROM {from} WHERE tab = ? AND key = ?");
        self.db.get(&sql, (table as i64, key.as_bytes()))
    }

    fn get_live(&self, from: &str, table: usize, key: &Key) -> Result<Option<Expected>> {
        Ok(self.get(from, table, key)?.filter(|row| row.is_live))
    }

    fn put(&self, into: &str, table: usize, key: &Key, row: &Expected) -> Result<()> {
        let sql = format!(
            "INSERT INTO {into} VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET row = excluded.row, source = excluded.source"
        );
        let source = row.version.source().map(|tag| tag.0);
        self.db.run(&sql, (table as i64, key.as_bytes(), ScratchDatabase::encode(row)?, source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::tests::source::{Source, seen};

    #[test]
    fn it_gives_the_source_of_any_history() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut source = Source::new("t", 2, 2);
            for _ in 0..60 {
                source.change(&mut random, true);
            }
            let mut events: Vec<_> = source.partitions.iter().flatten().collect();
            random.shuffle(&mut events);
            let tablets = source.tablets(events);
            let columns = tablets.last().unwrap().shape().columns.clone();
            let tables = [TableManifest { name: "t".into(), columns, ..TableManifest::default() }];
            let mut fold = Fold::new(&tables, 1 << 20).unwrap();
            let mut rows = Vec::new();
            for tablet in &tablets {
                fold.add(tablet, |_| true).unwrap();
            }
            fold.replay(&Coverage::default()).unwrap();
            let keep = |page: &[Expected]| {
                rows.extend(page.iter().filter(|row| row.is_live).map(|row| row.cells.clone()));
                Ok(())
            };
            fold.each_page(0, 7, usize::MAX, keep).unwrap();
            let expected = source
                .rows
                .iter()
                .map(|(id, (step, [a, b]))| [id, step, a, b].map(|cell| seen(*cell).map(Value::Int)));
            assert_eq!(rows, expected.collect::<Vec<_>>(), "seed {seed}");
        }
    }
}

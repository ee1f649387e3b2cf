//! What one in-order consumer would do, written as plainly as it can be. It shares no logic with the write
//! path but the table's history, and keeps everything in a temporary database, so that a table of any size fits.

use std::collections::{HashMap, HashSet};

use rusqlite::{Connection, OptionalExtension, Params};
use serde::{Deserialize, Serialize};

use super::coverage::Coverage;
use crate::model::{Column, DELETED_AT, DIGEST, Key, Op, Result, SourceTag, Tablet, Value, Version};
use crate::policy::archive::manifest::TableManifest;
use crate::segment::{no_scratch, scratch_database};

/// `None` is a column that was left out, or whose value is not known.
type Cells = Vec<Option<Value<'static>>>;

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
    db: Connection,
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

/// A key's row, or the fact that it was deleted.
#[derive(Serialize, Deserialize)]
pub struct Expected {
    pub is_live: bool,
    pub version: Version,
    pub cells: Cells,
    /// A change in an open gap, or one that could not be read, may have a say in it.
    pub is_doubtful: bool,
}

impl<'a> Fold<'a> {
    pub fn new(tables: &'a [TableManifest], memory: usize) -> Result<Self> {
        let db = scratch_database(memory)?;
        db.execute_batch(SCHEMA).map_err(no_scratch)?;
        let numbers = tables.iter().enumerate().map(|(at, table)| (table.name.as_str(), at)).collect();
        Ok(Self { db, tables, numbers, all_doubtful: HashSet::new() })
    }

    pub fn add(&mut self, tablet: &Tablet, is_wanted: impl Fn(Version) -> bool) -> Result<()> {
        let Some((table, tablets)) = self.conformed(tablet) else { return Ok(()) };
        tablets.iter().try_for_each(|tablet| self.add_conformed(table, tablet, &is_wanted))
    }

    /// The table's position, and the changes in its present shape. `None` if they concern no row of it.
    fn conformed(&self, tablet: &Tablet) -> Option<(usize, Vec<Tablet>)> {
        let &table = self.numbers.get(tablet.shape().table.as_str()).filter(|_| !tablet.is_statement())?;
        let conformer = self.tables[table].conformer().for_comparison();
        let is_current = conformer.is_current(tablet);
        Some((
            table,
            if is_current { vec![tablet.clone()] } else { conformer.conform(tablet, 0..tablet.rows()) },
        ))
    }

    fn add_conformed(
        &self,
        table: usize,
        tablet: &Tablet,
        is_wanted: impl Fn(Version) -> bool,
    ) -> Result<()> {
        let own = &tablet.shape().columns;
        let TableManifest { columns, history, .. } = &self.tables[table];
        let source = |column: &Column| own.iter().position(|own| own.name == column.name);
        let sources: Vec<_> = columns.iter().map(|column| (column, source(column))).collect();
        let excluded: Vec<bool> =
            columns.iter().map(|column| history.excluded.contains(&column.name)).collect();
        for row in (0..tablet.rows()).filter(|&row| is_wanted(tablet.version(row))) {
            let cell = |(&(column, source), &is_excluded): (&(&Column, Option<usize>), &bool)| match source {
                None if column.name == DELETED_AT => Some(Value::Null),
                _ if column.name == DIGEST => None,
                _ if is_excluded || tablet.is_missing(source.unwrap_or(own.len()), row) => None,
                // Today's properties may give it another type than it had when it was applied.
                Some(at) => column.ty.cast(&own[at].ty, tablet.value(at, row)).map(Value::into_owned),
                None => Some(Value::Null),
            };
            let change = Change {
                table,
                op: tablet.op(row) as u8,
                version: tablet.version(row),
                key: tablet.key(row),
                link: tablet.link(row),
                cells: sources.iter().zip(&excluded).map(cell).collect(),
            };
            let bytes = tablet.version_bytes(row);
            // A restated row goes by its own date, so it is a stream to itself.
            let stream =
                if change.version.partition == Version::RESTATED { &bytes[16..] } else { &bytes[16..24] };
            self.run(
                "INSERT INTO changes VALUES (?, ?, ?, ?)",
                (&bytes[..16], stream, &bytes[24..], encode(&change)?),
            )?;
        }
        Ok(())
    }

    /// Takes note of changes that may or may not have been written.
    pub fn doubt(&mut self, tablet: &Tablet) -> Result<()> {
        let Some((table, tablets)) = self.conformed(tablet) else { return Ok(()) };
        for (tablet, row) in
            tablets.iter().flat_map(|tablet| (0..tablet.rows()).map(move |row| (tablet, row)))
        {
            // Where there is no key, any change may bear on any row.
            if tablet.op(row) == Op::Truncate || self.tables[table].is_keyless() {
                self.all_doubtful.insert(table);
            }
            for key in [tablet.key(row)].into_iter().chain(tablet.link(row)) {
                self.run("INSERT OR IGNORE INTO doubts VALUES (?, ?)", (table as i64, key.as_bytes()))?;
            }
        }
        Ok(())
    }

    pub fn replay(&self, coverage: &Coverage) -> Result<()> {
        self.each_blob(IN_ORDER, [], |bytes| {
            self.apply(postcard::from_bytes(bytes).map_err(no_scratch)?, coverage)
        })
    }

    fn apply(
        &self,
        Change { table, op, version, key, link, mut cells }: Change,
        coverage: &Coverage,
    ) -> Result<()> {
        let op = Op::ALL[usize::from(op)];
        let at = table as i64;
        let described = &self.tables[table];
        if described.is_keyless() {
            self.count_equals(at, op, &key, &cells)?;
        }
        if op == Op::Truncate {
            let Some(tag) = version.source() else { return self.run("DELETE FROM rows WHERE tab = ?", [at]) };
            // A row with no tag goes only with a truncate that emptied the whole table.
            let TableManifest { floor, origins, .. } = &self.tables[table];
            let mut sources = origins.iter().filter(|origin| origin.has_rows());
            let was_whole = sources.all(|origin| SourceTag::of(&origin.source) == tag)
                || floor.is_some_and(|floor| {
                    !floor.is_from_another_source(&version) && !version.supersedes(&floor)
                });
            return self.run(
                "DELETE FROM rows WHERE tab = ? AND (source = ? OR (source IS NULL AND ?))",
                (at, tag.0, was_whole),
            );
        }
        let live = |from: &str, key: &Key| {
            Ok::<_, crate::model::Error>(self.get(from, at, key)?.filter(|row| row.is_live))
        };
        let doubted = "SELECT 1 FROM doubts WHERE tab = ? AND key = ?";
        let mut is_doubtful =
            self.all_doubtful.contains(&table) || self.has(doubted, (at, key.as_bytes()))?;
        let is_soft = described.history.has_soft_deletes();
        if op == Op::Amend || (op == Op::Delete && link.is_none() && is_soft) {
            let Some(mut row) = live("rows", &key)? else { return Ok(()) };
            for ((own, cell), column) in row.cells.iter_mut().zip(cells).zip(&described.columns) {
                match op {
                    Op::Delete if column.name == DELETED_AT => {
                        *own = Some(Value::Int(version.timestamp_ms * 1000))
                    }
                    Op::Amend if cell.is_some() => *own = cell,
                    _ => {}
                }
            }
            row.is_doubtful |= is_doubtful;
            return self.put("rows", at, &key, &row);
        }
        if op == Op::Delete && link.is_some() {
            if let Some(row) = live("rows", &key)? {
                self.put("moved", at, &key, &row)?;
            }
        } else if !op.is_removal() && cells.contains(&None) {
            let earlier = match (live("rows", &key)?, &link) {
                // Another group of the same change's columns.
                (Some(row), _) if row.version == version => Some(row),
                (_, Some(old)) => {
                    let unmoved = live("rows", old)?;
                    // The delete half has yet to come, unless Kafka lost it. Then no value followed the row.
                    is_doubtful |= unmoved.is_some() && coverage.lossy.contains(&version.log);
                    unmoved.or(live("moved", old)?)
                }
                (_, None) if op == Op::Create && is_soft => None,
                (row, None) => row,
            };
            if let Some(earlier) = earlier {
                // A change that could not be read may lie between the two, and have supplied other values.
                is_doubtful |=
                    earlier.is_doubtful || coverage.is_blind_after(earlier.version, &self.tables[table]);
                for (cell, earlier) in cells.iter_mut().zip(earlier.cells) {
                    if cell.is_none() {
                        *cell = earlier;
                    }
                }
            }
        }
        self.put("rows", at, &key, &Expected { is_live: !op.is_removal(), version, cells, is_doubtful })
    }

    /// In a table with no key, a delete takes any one of the rows that equal its own. So all of those stay expected,
    /// and it is counted here.
    fn count_equals(&self, table: i64, op: Op, key: &Key, cells: &Cells) -> Result<()> {
        let cells = self.values_of(table as usize, cells)?;
        match op {
            Op::Truncate => self.run("DELETE FROM equals WHERE tab = ?", [table]),
            Op::Evict => Ok(()),
            // The same change has been read again.
            _ if self.get("rows", table, key)?.is_some() => Ok(()),
            Op::Delete => self.run(
                "UPDATE equals SET removed = removed + 1 WHERE tab = ? AND cells = ? AND removed < inserted",
                (table, cells),
            ),
            _ => self.run(
                "INSERT INTO equals VALUES (?, ?, 1, 0, ?) ON CONFLICT DO UPDATE SET inserted = inserted + 1",
                (table, cells, key.as_bytes()),
            ),
        }
    }

    fn values_of(&self, table: usize, cells: &Cells) -> Result<Vec<u8>> {
        let of_source = cells.iter().zip(&self.tables[table].columns).filter(|(_, column)| !column.is_own());
        encode(&of_source.map(|(cell, _)| cell).collect::<Vec<_>>())
    }

    /// Whether a delete accounts for the absence of this row of a table with no key. Each does so only once.
    pub fn use_removal(&self, table: usize, row: &Expected) -> Result<bool> {
        let sql =
            "UPDATE equals SET removed = removed - 1 WHERE tab = ? AND cells = ? AND removed > 0 RETURNING 1";
        self.has(sql, (table as i64, self.values_of(table, &row.cells)?))
    }

    /// Visits a row for each delete that has accounted for none. Some row that equals it should be gone.
    pub fn each_unused_removal(
        &self,
        table: usize,
        mut each: impl FnMut(&Expected) -> Result<()>,
    ) -> Result<()> {
        let sql = "WITH RECURSIVE unused (key, removed) AS (SELECT key, removed FROM equals WHERE tab = ?1 AND removed > 0
                       UNION ALL SELECT key, removed - 1 FROM unused WHERE removed > 1)
                   SELECT row FROM unused JOIN rows USING (key) WHERE tab = ?1";
        self.each_blob(sql, [table as i64], |bytes| each(&postcard::from_bytes(bytes).map_err(no_scratch)?))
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
        self.each_blob("SELECT row FROM rows WHERE tab = ? ORDER BY key", [table as i64], |bytes| {
            let row: Expected = postcard::from_bytes(bytes).map_err(no_scratch)?;
            page_bytes += bytes.len() + size_of_val(&row.cells[..]);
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
        self.run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (table as i64, key))
    }

    pub fn has_seen(&self, table: usize, key: &str) -> Result<bool> {
        self.has("SELECT 1 FROM seen WHERE tab = ? AND key = ?", (table as i64, key))
    }

    /// Whether a relative of the table has deleted the row's key since.
    pub fn has_relative_deleted(&self, table: usize, row: &Expected) -> Result<bool> {
        let own = &self.tables[table];
        let key = Key::of(own.key.iter().filter_map(|&at| row.cells[at].clone()));
        for &relative in own.relatives.iter().filter_map(|name| self.numbers.get(name.as_str())) {
            let deleted = self.get("rows", relative as i64, &key)?.filter(|theirs| !theirs.is_live);
            if deleted.is_some_and(|theirs| theirs.version.supersedes(&row.version)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn is_all_doubtful(&self, table: usize) -> bool {
        self.all_doubtful.contains(&table)
    }

    fn get(&self, from: &str, table: i64, key: &Key) -> Result<Option<Expected>> {
        let mut select = self
            .db
            .prepare_cached(&format!("SELECT row FROM {from} WHERE tab = ? AND key = ?"))
            .map_err(no_scratch)?;
        let bytes: Option<Vec<u8>> =
            select.query_row((table, key.as_bytes()), |row| row.get(0)).optional().map_err(no_scratch)?;
        bytes.map(|bytes| postcard::from_bytes(&bytes).map_err(no_scratch)).transpose()
    }

    fn put(&self, into: &str, table: i64, key: &Key, row: &Expected) -> Result<()> {
        let sql = format!(
            "INSERT INTO {into} VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET row = excluded.row, source = excluded.source"
        );
        self.run(&sql, (table, key.as_bytes(), encode(row)?, row.version.source().map(|tag| tag.0)))
    }

    fn run(&self, sql: &str, parameters: impl Params) -> Result<()> {
        self.db
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(parameters))
            .map_err(no_scratch)?;
        Ok(())
    }

    fn has(&self, sql: &str, parameters: impl Params) -> Result<bool> {
        self.db.prepare_cached(sql).and_then(|mut statement| statement.exists(parameters)).map_err(no_scratch)
    }

    fn each_blob(
        &self,
        sql: &str,
        parameters: impl Params,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.db.prepare(sql).map_err(no_scratch)?;
        let mut rows = statement.query(parameters).map_err(no_scratch)?;
        while let Some(row) = rows.next().map_err(no_scratch)? {
            each(row.get_ref(0).map_err(no_scratch)?.as_blob().map_err(no_scratch)?)?;
        }
        Ok(())
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(no_scratch)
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

//! Whole tables: described, emptied and compared, for `rebuild` and `verify`.

use super::Transaction;
use super::catalog::Table;
use super::database::{Bulk, Dialect, Lock, quote};
use super::rows::VERSION;
use crate::config::TableSettings;
use crate::model::{Column, ColumnType, Error, Millis, Result, Value, Version};
use crate::policy::archive::Outline;

/// A row as the table holds it.
pub struct Found {
    /// The database's own text for the key.
    pub key: String,
    /// `None` if Freshet did not write it.
    pub version: Option<Version>,
    /// Each column that is not as expected, and the start of its text.
    pub differences: Vec<(usize, String)>,
}

impl Transaction<'_> {
    pub fn outlines(&mut self) -> Result<Vec<Outline>> {
        let outline = |table: Table| Outline {
            columns: table
                .columns
                .into_iter()
                .map(|column| Column { name: column.name, ty: column.ty })
                .collect(),
            name: table.name,
            key: table.key,
            origins: table.origins,
            horizon_ms: table.horizon_ms,
            had_rows: table.had_rows,
            has_unarchived: table.has_unarchived,
        };
        Ok(self.tables()?.into_iter().map(outline).collect())
    }

    pub fn lock_table(&mut self, name: &str) -> Result<()> {
        self.lock(Lock::AlterTable(name))
    }

    /// Leaves a table that is empty and fits the outline. One that exists is not dropped, so that its grants
    /// and views stay. `risk` is told of whatever goes that the archive cannot bring back; `is_same` means
    /// that the table's rows came from that archive's own changes.
    pub fn make_empty(
        &mut self,
        outline: &Outline,
        settings: &TableSettings,
        is_same: bool,
        risk: &dyn Fn(&str) -> Result<()>,
    ) -> Result<()> {
        self.lock_table(&outline.name)?;
        if let Some(known) = self.table(&outline.name)? {
            self.query("DELETE FROM _freshet_notes WHERE table_id = $1", &[known.id.into()])?;
            if self.query(self.dialect().name_taken_sql(), &[known.sql_name.as_str().into()])?.is_empty() {
                self.query("DELETE FROM _freshet_tables WHERE name = $1", &[known.name.into()])?;
            }
        }
        // Secondary indexes are faster built at the end.
        let settings = TableSettings { may_merge: true, indexes: Default::default(), ..settings.clone() };
        let shapes = Vec::from_iter(outline.shapes());
        let table = self.evolve(&outline.name, &Vec::from_iter(&shapes), &settings)?;
        if !table.key.is_empty()
            && !self.query(&format!("SELECT 1 FROM {} LIMIT 1", table.sql()), &[])?.is_empty()
        {
            let (dialect, name) = (self.dialect(), [Value::from(table.sql_name.as_str())]);
            let known = Vec::from_iter(table.columns.iter().map(|column| &*column.sql_name).chain([VERSION]));
            let is_foreign = |row: &Vec<Value<'_>>| {
                !known
                    .iter()
                    .any(|known| row[0].as_text().is_some_and(|found| dialect.same_name(known, found)))
            };
            let hazards = [
                (table.had_rows || !is_same, "it has rows from elsewhere"),
                (
                    self.query(dialect.columns_sql(), &name)?.iter().any(is_foreign),
                    "it has columns that are not the source's",
                ),
                (
                    !self.query(dialect.referrers_sql(), &name)?.is_empty(),
                    "another table's foreign key refers to it",
                ),
            ];
            hazards.iter().filter(|(holds, _)| *holds).try_for_each(|(_, hazard)| risk(hazard))?;
            self.db.script(&format!("DELETE FROM {}", table.sql()))?;
        }
        self.put_table(&Table { floor: None, horizon_ms: 0, had_rows: false, has_unarchived: false, ..table })
    }

    pub fn add_indexes(&mut self, name: &str, settings: &TableSettings) -> Result<()> {
        self.evolve(name, &[], settings).map(drop)
    }

    /// From now on, changes from before this time may not be replayed.
    pub fn raise_horizon(&mut self, name: &str, horizon_ms: Millis) -> Result<()> {
        self.amend(name, |table| table.horizon_ms = table.horizon_ms.max(horizon_ms))
    }

    pub fn note_unarchived<'a>(&mut self, tables: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let tables = std::collections::BTreeSet::from_iter(tables);
        tables.into_iter().try_for_each(|name| self.amend(name, |table| table.has_unarchived = true))
    }

    pub(super) fn amend(&mut self, name: &str, change: impl FnOnce(&mut Table)) -> Result<()> {
        self.lock(Lock::UseTable(name)).and_then(|()| self.lock(Lock::Notes(name)))?;
        let Some(mut table) = self.table(name)? else { return Ok(()) };
        change(&mut table);
        self.put_table(&table)
    }

    /// Looks up each of some rows by its key. The database itself compares, in each column's own type.
    pub fn compare(&mut self, name: &str, rows: &[Vec<Value<'_>>]) -> Result<Vec<Option<Found>>> {
        let (table, dialect) = (self.existing(name)?, self.dialect());
        let width = table.columns.len();
        let sides = |at: usize| {
            (
                format!("t.{}", quote(&table.columns[at].sql_name)),
                dialect.cell_as(at, &table.columns[at].sql_type),
            )
        };
        let tests = table.columns.iter().enumerate().map(|(at, column)| {
            let (found, expected) = sides(at);
            let has_no_equality =
                ["json", "xml", "point", "polygon"].contains(&column.sql_type.trim_end_matches("[]"));
            let is_same = match dialect {
                Dialect::Sqlite => format!("{found} IS {expected}"),
                Dialect::Postgres if has_no_equality => {
                    format!("{found}::text IS NOT DISTINCT FROM {expected}::text")
                }
                Dialect::Postgres => format!("{found} IS NOT DISTINCT FROM {expected}"),
            };
            format!(", CASE WHEN {is_same} THEN NULL ELSE substr({}, 1, 80) END", literal(dialect, &found))
        });
        let by_key = table.key.iter().map(|&at| <[String; 2]>::from(sides(at)).join(" = "));
        let sql = format!(
            "SELECT {}, {}{} FROM {} AS t {} WHERE {}",
            identity(dialect, &table),
            dialect.cell(width),
            String::from_iter(tests),
            table.sql(),
            dialect.rows(","),
            Vec::from_iter(by_key).join(" AND "),
        );
        let value = |row: usize, at: usize| {
            if at == width { Value::Int(row as i64) } else { rows[row][at].borrowed() }
        };
        let parameters = (0..width).map(|at| table.parameter(at)).chain([ColumnType::Int64.into()]).collect();
        let mut all = Vec::from_iter(rows.iter().map(|_| None));
        for row in self.db.bulk(&sql, &Bulk { parameters, rows: rows.len(), value: &value })? {
            let texts =
                row[3..].iter().enumerate().filter_map(|(at, text)| Some((at, text.as_text()?.to_owned())));
            all[row[2].as_int().unwrap_or_default() as usize] =
                Some(Found { differences: texts.collect(), ..found(&row) });
        }
        Ok(all)
    }

    /// Visits every row, holding one at a time.
    pub fn each_row(&mut self, name: &str, mut each: impl FnMut(Found) -> Result<()>) -> Result<()> {
        let table = self.existing(name)?;
        let sql = format!("SELECT {} FROM {} AS t", identity(self.dialect(), &table), table.sql());
        self.db.stream(&sql, &mut |row| each(found(&row)))
    }

    pub(super) fn existing(&mut self, name: &str) -> Result<Table> {
        self.table(name)?
            .ok_or_else(|| Error::outage(format!("table {name} was dropped a moment ago"), "Try again"))
    }
}

fn literal(dialect: Dialect, column: &str) -> String {
    match dialect {
        Dialect::Sqlite => format!("quote({column})"),
        Dialect::Postgres => format!("quote_nullable({column}::text)"),
    }
}

/// The first two columns of a [`Found`].
fn identity(dialect: Dialect, table: &Table) -> String {
    let key =
        table.key.iter().map(|&at| literal(dialect, &format!("t.{}", quote(&table.columns[at].sql_name))));
    format!("{}, t.{VERSION}", Vec::from_iter(key).join(" || ', ' || "))
}

fn found(row: &[Value<'_>]) -> Found {
    Found {
        key: row[0].as_text().unwrap_or_default().to_owned(),
        version: row[1].as_bytes().and_then(Version::from_bytes),
        differences: Vec::new(),
    }
}

//! Reads a table for `verify`.

use crate::index::Transaction;
use crate::index::ledger::catalog::Table;
use crate::index::rows::stored::VERSION;
use crate::index::sql::connection::Bulk;
use crate::index::sql::dialect::{Dialect, quote};
use crate::model::{ColumnType, Result, Value, Version};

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

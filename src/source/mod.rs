//! Reads the database that the changes were captured from. Only `freshet verify --source` does.
//!
//! Nothing is written there, and each query is a transaction of its own that reads one page of rows.

mod database;
mod mysql;
mod postgres;
mod table;

use itertools::Itertools;

use self::database::{Database, EachRow, text_of, text_rows};
pub use self::table::{Description, SourceColumn, SourceTable};
use crate::config::SourceUrl;
use crate::model::{ColumnType, Error, Millis, Result, Value};

pub struct Source {
    db: Box<dyn Database>,
    /// The URL without its credentials, for errors.
    place: String,
}

/// Some of a table's columns. Each must have a type.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub table: &'a SourceTable,
    /// Positions among the table's columns. The first `key` of them tell its rows apart.
    pub columns: &'a [usize],
    pub key: usize,
}

/// Where a page ends: a literal for each column that the rows are ordered by.
pub struct Cursor(Vec<String>);

impl Source {
    pub fn connect(url: &SourceUrl) -> Result<Self> {
        let place = url.to_string();
        let db: Box<dyn Database> = match url {
            SourceUrl::Postgres(url) => {
                Box::new(postgres::Postgres::connect(url).map_err(|error| error.at(&place))?)
            }
            SourceUrl::Mysql(url) => Box::new(mysql::Mysql::connect(url).map_err(|error| error.at(&place))?),
        };
        Ok(Self { db, place })
    }

    pub fn describe(&mut self) -> Result<Description> {
        self.db.describe().map_err(|error| error.at(&self.place))
    }

    /// The time by the source's clock, or `None` if it no longer answers. Whatever an earlier query has seen was
    /// committed before this time.
    pub fn now_ms(&mut self) -> Option<Millis> {
        let sql = self.db.now_sql();
        let [now] = text_rows(&mut *self.db, sql).ok()?.pop()?;
        now.parse().ok()
    }

    /// Visits the next rows in the source's own order. Returns where the page ends, or `None` if it is the last.
    pub fn page(
        &mut self,
        reading: Reading<'_>,
        after: Option<&Cursor>,
        rows: usize,
        each: &mut EachRow<'_>,
    ) -> Result<Option<Cursor>> {
        let Reading { table, columns, key } = reading;
        let order = table.primary_key().unwrap_or(&columns[..key]);
        let order: Vec<&SourceColumn> = order.iter().map(|&at| &table.columns[at]).collect();
        let names: Vec<&str> = order.iter().map(|column| column.quoted.as_str()).collect();
        let sql = format!(
            "SELECT {}, {} FROM {} {} ORDER BY {} LIMIT {rows}",
            reading.cells(),
            order.iter().map(|column| &column.as_literal).join(", "),
            table.from,
            after.map(|after| format!("WHERE {}", self.db.is_after(&names, &after.0))).unwrap_or_default(),
            names.join(", "),
        );
        let mut left = rows;
        let mut end = None;
        self.stream(&sql, &mut |mut row| {
            left -= 1;
            if left == 0 {
                end = Some(Cursor(row[columns.len()..].iter().map(text_of).collect()));
            }
            row.truncate(columns.len());
            each(reading.typed(row)?)
        })?;
        Ok(end)
    }

    /// Visits the rows that have these keys, in no order. The source's collation may match other rows too.
    pub fn look_up(
        &mut self,
        reading: Reading<'_>,
        keys: &[Vec<Value<'_>>],
        each: &mut EachRow<'_>,
    ) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let columns: Vec<&SourceColumn> =
            reading.columns[..reading.key].iter().map(|&at| &reading.table.columns[at]).collect();
        let tuple = |key: &Vec<Value<'_>>| {
            let types = columns.iter().map(|column| column.ty.as_ref().unwrap_or(&ColumnType::Text));
            format!("({})", types.zip(key).map(|(ty, value)| self.db.literal(ty, value)).join(", "))
        };
        let sql = format!(
            "SELECT {} FROM {} WHERE ({}) IN ({})",
            reading.cells(),
            reading.table.from,
            columns.iter().map(|column| &column.as_key).join(", "),
            keys.iter().map(tuple).join(", "),
        );
        self.stream(&sql, &mut |row| each(reading.typed(row)?))
    }

    /// Adds the source's URL to the source's errors, but not to those of `each`.
    fn stream(&mut self, sql: &str, each: &mut EachRow<'_>) -> Result<()> {
        let mut is_own_error = true;
        let result = self.db.stream(sql, &mut |row| each(row).inspect_err(|_| is_own_error = false));
        result.map_err(|error| if is_own_error { error.at(&self.place) } else { error })
    }
}

impl Reading<'_> {
    fn cells(&self) -> String {
        self.columns.iter().map(|&at| &self.table.columns[at].as_value).join(", ")
    }

    fn typed(&self, mut row: Vec<Value<'static>>) -> Result<Vec<Value<'static>>> {
        for (cell, &at) in row.iter_mut().zip(self.columns) {
            let column = &self.table.columns[at];
            *cell = column.read(std::mem::replace(cell, Value::Null)).ok_or_else(|| {
                Error::conflict(
                    format!("column {} of {} has a value that Freshet cannot read", column.name, self.table),
                    "Leave the column out with column.exclude.list",
                )
            })?;
        }
        Ok(row)
    }
}

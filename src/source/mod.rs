//! Reads the database that the changes were captured from. Only `freshet verify --source` does.
//!
//! Nothing is written there, and each query is a transaction of its own that reads one page of rows.

mod database;
mod mysql;
mod postgres;
mod table;

use itertools::Itertools;

use self::database::Database;
pub use self::table::{Description, SourceColumn, SourceTable};
use crate::config::SourceUrl;
use crate::model::{Error, Millis, Result, Value};

pub struct Source {
    db: Box<dyn Database>,
    /// For errors. It has no credentials.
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

type EachRow<'a> = dyn FnMut(Vec<Value<'static>>) -> Result<()> + 'a;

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

    /// By its own clock, unless it no longer answers. Whatever a query has seen was committed before this.
    pub fn now_ms(&mut self) -> Option<Millis> {
        self.db.rows(self.db.now_sql()).ok()?.first()?[0].parse().ok()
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
        let order = table
            .unique_keys
            .first()
            .filter(|_| table.has_primary_key)
            .map_or(&columns[..key], Vec::as_slice);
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
                end = Some(Cursor(row[columns.len()..].iter().map(database::text_of).collect()));
            }
            row.truncate(columns.len());
            each(reading.typed(row)?)
        })?;
        Ok(end)
    }

    /// Visits the rows that have these keys, in no order. Its collation may find others too.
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
            format!(
                "({})",
                key.iter().zip(&columns).map(|(value, column)| self.db.literal(column, value)).join(", ")
            )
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

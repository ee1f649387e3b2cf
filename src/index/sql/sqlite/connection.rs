//! A connection to a SQLite file.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, Statement};

use super::dialect::SqliteDialect;
use super::errors::{bad_path, classify};
use super::files::create_folder;
use super::{unindexed, wal};
use crate::index::sql::connection::{Access, Bulk, Connection, Guess, Lock, NextCheckpoint, Parameter, Row};
use crate::index::sql::dialect::Dialect;
use crate::index::table::Table;
use crate::model::{ColumnType, Result, Value};

/// How long a statement waits for another program's lock.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Sqlite(rusqlite::Connection);

impl Sqlite {
    pub fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        create_folder(path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_CREATE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags).map_err(bad_path)?;
        connection.busy_timeout(PATIENCE).map_err(classify)?;
        connection.set_prepared_statement_cache_capacity(256);
        connection
            .create_scalar_function("_freshet_text", 1, FunctionFlags::SQLITE_UTF8, text)
            .map_err(classify)?;
        connection
            .create_scalar_function("_freshet_cast", 3, FunctionFlags::SQLITE_UTF8, cast)
            .map_err(classify)?;
        wal::switch_on(&connection, PATIENCE).map_err(classify)?;
        let mut db = Self(connection);
        db.script(&format!("PRAGMA cache_size = -{}", cache_bytes / 1024))?;
        Ok(db)
    }
}

impl Connection for Sqlite {
    fn dialect(&self) -> &'static dyn Dialect {
        &SqliteDialect
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        self.script(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" })
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.0.execute_batch(sql).map_err(classify)
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
        let mut statement = self.0.prepare_cached(sql).map_err(classify)?;
        for (number, value) in (1..).zip(parameters) {
            let at = statement.parameter_index(&format!("${number}")).map_err(classify)?;
            bind(&mut statement, at.unwrap_or(number), value)?;
        }
        rows_of(&mut statement).collect()
    }

    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let mut statement = self.0.prepare(sql).map_err(classify)?;
        rows_of(&mut statement).try_for_each(|row| each(row?))
    }

    fn bulk(&mut self, sql: &str, bulk: &Bulk<'_>) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let _ = self.stream_bulk(sql, bulk, &mut |row| {
            rows.push(row);
            ControlFlow::Continue(())
        })?;
        Ok(rows)
    }

    fn stream_bulk(
        &mut self,
        sql: &str,
        bulk: &Bulk<'_>,
        each: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let mut statement = self.0.prepare_cached(sql).map_err(classify)?;
        let mut sent = bulk.by_row();
        while let Some(cells) = sent.next_row() {
            bind_row(&mut statement, &bulk.parameters, cells)?;
            for row in rows_of(&mut statement) {
                if each(row?).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn may_guess(&mut self, table: &Table, rows: usize) -> Result<bool> {
        Ok(rows >= unindexed::MIN_ROWS && !table.is_adopted() && unindexed::suits(self, table)?)
    }

    /// A row about which the guess is wrong is upserted at once, while its page is at hand.
    fn write_on_guess(&mut self, table: &Table, guess: Guess, rows: &Bulk<'_>) -> Result<bool> {
        if guess == Guess::AllNew || rows.rows == 0 {
            return Ok(false);
        }
        let Some(update) = unindexed::update(self, table)? else { return Ok(false) };
        let mut update = self.0.prepare_cached(&update).map_err(classify)?;
        let mut upsert = self.0.prepare_cached(&SqliteDialect.upsert_rows(table)).map_err(classify)?;
        let mut extra_misses = 0;
        let mut sent = rows.by_row();
        while let Some(cells) = sent.next_row() {
            let changes_a_row = |statement: &mut Statement<'_>| -> Result<bool> {
                bind_row(statement, &rows.parameters, cells)?;
                Ok(statement.raw_execute().map_err(classify)? > 0)
            };
            if extra_misses < unindexed::MAX_EXTRA_MISSES && changes_a_row(&mut update)? {
                extra_misses -= 1;
            } else {
                extra_misses += 1;
                changes_a_row(&mut upsert)?;
            }
        }
        Ok(true)
    }

    fn checkpoint(&mut self) -> Result<NextCheckpoint> {
        wal::checkpoint(&self.0).map_err(classify)
    }

    /// A write transaction already excludes every other.
    fn lock(&mut self, _: Lock<'_>) -> Result<()> {
        Ok(())
    }
}

/// `_freshet_text(VALUE)`. When a column is widened to decimals or text, it gives the old values the same text as new ones.
fn text(call: &mut Context<'_>) -> rusqlite::Result<Option<String>> {
    let value = ColumnType::Text.converted(&ColumnType::Unknown, owned(call.get_raw(0)));
    Ok(value.as_text().map(String::from))
}

/// `_freshet_cast(VALUE, FROM, TO)`, with the names of two types.
fn cast(call: &mut Context<'_>) -> rusqlite::Result<rusqlite::types::Value> {
    let ty = |at: usize| {
        let name = call.get_raw(at).as_str()?;
        Ok::<_, rusqlite::Error>(name.parse().unwrap_or(ColumnType::Unknown))
    };
    let from = ty(1)?;
    let to = ty(2)?;
    let value = from.of_stored(owned(call.get_raw(0))).and_then(|value| to.cast(&from, value));
    Ok(match to.readable(value.unwrap_or(Value::Null)) {
        Value::Null => rusqlite::types::Value::Null,
        Value::Bool(value) => value.into(),
        Value::Int(value) => value.into(),
        Value::Float(value) => value.into(),
        Value::Text(text) => text.into_owned().into(),
        Value::Bytes(bytes) => bytes.into_owned().into(),
    })
}

#[inline]
fn bind_row(statement: &mut Statement<'_>, parameters: &[Parameter], cells: &[Value<'_>]) -> Result<()> {
    for (number, (parameter, cell)) in (1..).zip(parameters.iter().zip(cells)) {
        bind(statement, number, &parameter.ty.readable(cell.borrowed()))?;
    }
    Ok(())
}

#[inline]
fn bind(statement: &mut Statement<'_>, at: usize, value: &Value<'_>) -> Result<()> {
    match value {
        Value::Null => statement.raw_bind_parameter(at, rusqlite::types::Null),
        Value::Bool(value) => statement.raw_bind_parameter(at, value),
        Value::Int(value) => statement.raw_bind_parameter(at, value),
        Value::Float(value) => statement.raw_bind_parameter(at, value),
        Value::Text(text) => statement.raw_bind_parameter(at, &**text),
        Value::Bytes(bytes) => statement.raw_bind_parameter(at, &**bytes),
    }
    .map_err(classify)
}

fn rows_of<'s>(statement: &'s mut Statement<'_>) -> impl Iterator<Item = Result<Row>> + use<'s> {
    let width = statement.column_count();
    let rows =
        statement.raw_query().mapped(move |row| (0..width).map(|at| row.get_ref(at).map(owned)).collect());
    rows.map(|row| row.map_err(classify))
}

fn owned(value: ValueRef<'_>) -> Value<'static> {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(value) => Value::Int(value),
        ValueRef::Real(value) => Value::Float(value),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned().into(),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.to_vec().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ErrorKind;

    #[test]
    fn a_full_disk_is_an_outage() {
        let folder = tempfile::tempdir().unwrap();
        let mut db = Sqlite::open(&folder.path().join("index.db"), 0).unwrap();
        db.script("PRAGMA max_page_count = 3; CREATE TABLE t (a)").unwrap();
        assert_eq!(db.script("INSERT INTO t VALUES (zeroblob(100000))").unwrap_err().kind, ErrorKind::Outage);
    }
}

//! A connection to a SQLite file.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::ValueRef;
use rusqlite::{ErrorCode, OpenFlags, Statement};

use super::dialect::SqliteDialect;
use super::errors::{PATH_REMEDY, classify};
use super::files::create_folder;
use crate::index::sql::connection::{Access, Bulk, Connection, Lock, Row};
use crate::index::sql::dialect::Dialect;
use crate::model::{ColumnType, Error, Result, Value};

/// How long a statement waits for another program's lock.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Sqlite(rusqlite::Connection);

impl Sqlite {
    pub fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        create_folder(path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_CREATE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = rusqlite::Connection::open_with_flags(path, flags)
            .map_err(|error| Error::conflict(error, PATH_REMEDY))?;
        connection.busy_timeout(PATIENCE).map_err(classify)?;
        connection.set_prepared_statement_cache_capacity(256);
        // Used when a column is widened to decimals or text, so that its old values get the same text as new ones.
        let text = |call: &mut Context<'_>| {
            Ok(ColumnType::Text
                .converted(&ColumnType::Unknown, owned(call.get_raw(0)))
                .as_text()
                .map(String::from))
        };
        connection
            .create_scalar_function("_freshet_text", 1, FunctionFlags::SQLITE_UTF8, text)
            .map_err(classify)?;
        connection
            .create_scalar_function("_freshet_cast", 3, FunctionFlags::SQLITE_UTF8, cast)
            .map_err(classify)?;
        use_wal(&connection).map_err(classify)?;
        let mut db = Self(connection);
        // After a power cut, NORMAL may lose the last commits, but rows and ledger lose them together. A controller has a
        // thread for checkpoints, and a commit makes one only so that the log can begin anew.
        db.script(&format!(
            "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -{};
             PRAGMA wal_autocheckpoint = 32768; PRAGMA journal_size_limit = 268435456",
            cache_bytes / 1024
        ))?;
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
        let mut rows = Vec::new();
        step(&mut statement, &mut collect(&mut rows))?;
        Ok(rows)
    }

    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        step(&mut self.0.prepare(sql).map_err(classify)?, each)
    }

    fn bulk(&mut self, sql: &str, bulk: &Bulk<'_>) -> Result<Vec<Row>> {
        let mut statement = self.0.prepare_cached(sql).map_err(classify)?;
        let mut rows = Vec::new();
        let mut sent = bulk.by_row();
        while let Some(cells) = sent.next_row() {
            for (number, (parameter, cell)) in (1..).zip(bulk.parameters.iter().zip(cells)) {
                bind(&mut statement, number, &parameter.ty.readable(cell.borrowed()))?;
            }
            step(&mut statement, &mut collect(&mut rows))?;
        }
        Ok(rows)
    }

    /// A write transaction already excludes every other.
    fn lock(&mut self, _: Lock<'_>) -> Result<()> {
        Ok(())
    }

    fn recover(&mut self) -> Result<()> {
        Ok(())
    }
}

/// In a new file this turns a read into a write, for which SQLite does not wait by itself. Two programs that open such a
/// file at once, as a controller and `status` may, would otherwise fail.
fn use_wal(connection: &rusqlite::Connection) -> rusqlite::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let is_busy = |error: &rusqlite::Error| error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    loop {
        match connection.execute_batch("PRAGMA journal_mode = WAL") {
            Err(error) if is_busy(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5))
            }
            result => return result,
        }
    }
}

/// `_freshet_cast(VALUE, FROM, TO)`, with the names of two types.
fn cast(call: &mut Context<'_>) -> rusqlite::Result<rusqlite::types::Value> {
    let ty = |at: usize| {
        let name = call.get_raw(at).as_str()?;
        Ok::<_, rusqlite::Error>(name.parse().unwrap_or(ColumnType::Unknown))
    };
    let (from, to) = (ty(1)?, ty(2)?);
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

fn collect(rows: &mut Vec<Row>) -> impl FnMut(Row) -> Result<()> {
    |row| {
        rows.push(row);
        Ok(())
    }
}

fn step(statement: &mut Statement<'_>, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
    let width = statement.column_count();
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(classify)? {
        let cell = |at| row.get_ref(at).map(owned);
        each((0..width).map(cell).collect::<rusqlite::Result<_>>().map_err(classify)?)?;
    }
    Ok(())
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
    fn several_may_open_a_new_file_at_once() {
        let folder = tempfile::tempdir().unwrap();
        for round in 0..30 {
            let path = folder.path().join(format!("{round}.db"));
            let start = std::sync::Barrier::new(4);
            let open = || {
                start.wait();
                let mut db = Sqlite::open(&path, 0).unwrap();
                assert_eq!(db.query("PRAGMA journal_mode", &[]).unwrap(), [["wal".into()]]);
            };
            std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(open))));
        }
    }

    #[test]
    fn a_full_disk_is_an_outage() {
        let folder = tempfile::tempdir().unwrap();
        let mut db = Sqlite::open(&folder.path().join("index.db"), 0).unwrap();
        db.script("PRAGMA max_page_count = 3; CREATE TABLE t (a)").unwrap();
        assert_eq!(db.script("INSERT INTO t VALUES (zeroblob(100000))").unwrap_err().kind, ErrorKind::Outage);
    }
}

//! A temporary SQLite database, in which to sort or look up more than fits in memory.

use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::errors::no_scratch;
use crate::model::Result;

/// Its file is deleted when it is dropped. All statements run in one transaction, which is never committed.
pub struct ScratchDatabase(Connection);

pub struct ScratchRow<'a>(&'a rusqlite::Row<'a>);

impl ScratchDatabase {
    pub fn new(schema: &str, cache_bytes: usize) -> Result<Self> {
        let db = Connection::open("").map_err(no_scratch)?;
        let pragmas = format!(
            "PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -{}; BEGIN",
            cache_bytes / 1024
        );
        db.execute_batch(&pragmas).map_err(no_scratch)?;
        db.execute_batch(schema).map_err(no_scratch)?;
        Ok(Self(db))
    }

    /// Makes a blob that [`Self::get`] and [`ScratchRow::decode`] turn back into the value.
    pub fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
        postcard::to_stdvec(value).map_err(no_scratch)
    }

    pub fn run(&self, sql: &str, parameters: impl Params) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql).map_err(no_scratch)?;
        statement.execute(parameters).map(drop).map_err(no_scratch)
    }

    /// Whether the statement returns any row.
    pub fn has(&self, sql: &str, parameters: impl Params) -> Result<bool> {
        let mut statement = self.0.prepare_cached(sql).map_err(no_scratch)?;
        statement.exists(parameters).map_err(no_scratch)
    }

    /// Decodes the first cell of the query's first row, if there is one.
    pub fn get<T: DeserializeOwned>(&self, sql: &str, parameters: impl Params) -> Result<Option<T>> {
        let mut statement = self.0.prepare_cached(sql).map_err(no_scratch)?;
        let found = statement.query_row(parameters, |row| Ok(ScratchRow(row).decode(0)));
        found.optional().map_err(no_scratch)?.transpose()
    }

    /// `each` may run other statements on this database.
    pub fn each_row(
        &self,
        sql: &str,
        parameters: impl Params,
        mut each: impl FnMut(ScratchRow<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.0.prepare(sql).map_err(no_scratch)?;
        let mut rows = statement.query(parameters).map_err(no_scratch)?;
        while let Some(row) = rows.next().map_err(no_scratch)? {
            each(ScratchRow(row))?;
        }
        Ok(())
    }
}

impl ScratchRow<'_> {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        self.0.get(column).map_err(no_scratch)
    }

    pub fn blob(&self, column: usize) -> Result<&[u8]> {
        self.0.get_ref(column).map_err(no_scratch)?.as_blob().map_err(no_scratch)
    }

    pub fn decode<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        postcard::from_bytes(self.blob(column)?).map_err(no_scratch)
    }
}

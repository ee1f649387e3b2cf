//! A connection to a PostgreSQL that is no index, and is only read.

use std::time::Duration;

use super::connection::{Connection, Row};
use super::dialect::Dialect;
use super::postgres::{Postgres, PostgresDialect};
use crate::config::PostgresUrl;
use crate::model::{ColumnType, Result, Value};

/// Each query is a transaction of its own.
pub struct PostgresReader(Postgres);

impl PostgresReader {
    pub fn connect(url: &PostgresUrl, lock_timeout: Duration) -> Result<Self> {
        let mut db = Postgres::connect(url, None, lock_timeout)?;
        // With row-level security off, a query fails rather than leave rows out.
        db.script("SET default_transaction_read_only = on; SET row_security = off; RESET enable_hashjoin")?;
        Ok(Self(db))
    }

    /// A value of this type, as a statement spells it.
    pub fn literal(ty: &ColumnType, value: Value<'_>) -> String {
        PostgresDialect.literal(ty, value)
    }

    /// Cells must be text, bytes, booleans, dates, timestamps or numbers of eight bytes.
    pub fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.0.stream(sql, each)
    }
}

//! A connection to a PostgreSQL that is no index, and is only read.

use std::time::Duration;

use super::connection::{Connection, Row};
use super::dialect::Dialect;
use super::postgres::{Postgres, PostgresDialect};
use crate::config::PostgresUrl;
use crate::model::{ColumnType, Result, Value};

/// Each query is a read-only transaction of its own, with its own settings. A pooler may lend the session to the
/// source's application next, so nothing is set for the session.
pub struct PostgresReader {
    db: Postgres,
    begin: String,
}

impl PostgresReader {
    pub fn connect(url: &PostgresUrl, lock_timeout: Duration) -> Result<Self> {
        // With row-level security off, a query fails rather than leave rows out.
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL row_security = off; {}",
            Postgres::settings("LOCAL", lock_timeout)
        );
        Ok(Self { db: Postgres::open(url, None)?, begin })
    }

    /// A value of this type, as a statement spells it.
    pub fn literal(ty: &ColumnType, value: Value<'_>) -> String {
        PostgresDialect.literal(ty, value)
    }

    /// Cells must be text, bytes, booleans, dates, timestamps or numbers of eight bytes.
    pub fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let read = self.db.script(&self.begin).and_then(|()| self.db.stream(sql, each));
        read.and(self.db.script("ROLLBACK"))
    }
}

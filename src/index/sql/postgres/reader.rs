//! A connection to a source's PostgreSQL, which is only read.

use std::time::Duration;

use super::client::{Client, settings};
use super::dialect::PostgresDialect;
use crate::config::PostgresUrl;
use crate::index::sql::connection::Row;
use crate::index::sql::dialect::Dialect;
use crate::model::{ColumnType, Result, Value};

/// Each query is a read-only transaction of its own, with its own settings. A pooler may lend the session to the
/// source's application next, so nothing is set for the session.
pub struct PostgresReader {
    client: Client,
    begin: String,
}

impl PostgresReader {
    pub fn connect(url: &PostgresUrl, lock_timeout: Duration) -> Result<Self> {
        // With row-level security off, a query fails rather than leave rows out.
        let begin =
            format!("BEGIN READ ONLY; SET LOCAL row_security = off; {}", settings("LOCAL", lock_timeout));
        Ok(Self { client: Client::open(url, None)?, begin })
    }

    /// A value of this type, as a statement spells it.
    pub fn literal(ty: &ColumnType, value: Value<'_>) -> String {
        PostgresDialect.literal(ty, value)
    }

    /// Cells must be text, bytes, booleans, dates, timestamps or numbers of eight bytes.
    pub fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let read = self.client.script(&self.begin).and_then(|()| self.client.stream(sql, each));
        read.and(self.client.script("ROLLBACK"))
    }
}

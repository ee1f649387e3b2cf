//! A connection that is made when first needed and again after an outage, and its transactions.

use std::time::Duration;

use parking_lot::FairMutex;

use super::connection::{Access, Connection, NextCheckpoint};
use super::dialect::Dialect;
use super::postgres::{Postgres, PostgresDialect};
use super::sqlite::{Sqlite, SqliteDialect};
use crate::config::IndexUrl;
use crate::model::{Error, ErrorKind, Result};

/// This process's writers queue here. SQLite has a waiting writer poll for the lock, so a busy one would starve it.
static SQLITE_WRITER: FairMutex<()> = FairMutex::new(());

pub struct Session {
    pub url: IndexUrl,
    /// The controller that this connection works for; `None` for a command.
    pub controller: Option<String>,
    /// How long any statement waits for a lock before its transaction fails as an outage.
    pub lock_timeout: Duration,
    /// For SQLite's page cache.
    pub cache_bytes: usize,
    /// The database lasts only as long as the connection, so that is never closed.
    is_in_memory: bool,
    connection: Option<Box<dyn Connection>>,
}

impl Session {
    pub fn new(url: &IndexUrl, controller: Option<&str>) -> Self {
        Self {
            url: url.clone(),
            controller: controller.map(String::from),
            lock_timeout: Duration::from_secs(2),
            cache_bytes: 1 << 20,
            is_in_memory: false,
            connection: None,
        }
    }

    /// An empty SQLite database that no other session sees.
    pub fn in_memory() -> Self {
        Self { is_in_memory: true, ..Self::new(&IndexUrl::Sqlite(":memory:".into()), None) }
    }

    /// A session on the same kind of database, whose temporary tables are its own and end with it.
    pub fn scratch(&self) -> Result<Self> {
        if matches!(self.url, IndexUrl::Postgres(_)) {
            return Ok(Self::new(&self.url, None));
        }
        let mut scratch = Self::in_memory();
        scratch.connection = Some(scratch.open()?);
        scratch.script("PRAGMA foreign_keys = OFF")?;
        Ok(scratch)
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        match self.url {
            IndexUrl::Sqlite(_) => &SqliteDialect,
            IndexUrl::Postgres(_) => &PostgresDialect,
        }
    }

    /// Whether connecting would create the database.
    pub fn is_absent(&self) -> bool {
        !self.is_in_memory && matches!(&self.url, IndexUrl::Sqlite(path) if !path.exists())
    }

    /// Connects now. Wrong credentials and the like keep their own kind of error here. When a transaction has to
    /// connect, any failure counts as an outage.
    pub fn connect(&mut self) -> Result<()> {
        if !self.is_in_memory {
            self.connection = Some(self.open()?);
        }
        Ok(())
    }

    /// Connects, unless there is a connection.
    pub fn ensure_connected(&mut self) -> Result<()> {
        if self.connection.is_some() { Ok(()) } else { self.connect() }
    }

    pub fn disconnect(&mut self) {
        if !self.is_in_memory {
            self.connection = None;
        }
    }

    /// Sees one consistent state, and waits for no writer.
    pub fn read<T>(&mut self, work: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        self.run(Access::Read, work)
    }

    /// Commits if `work` succeeds. After an error the transaction may still have committed, if only the
    /// reply was lost.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let _turn = match self.url {
            IndexUrl::Sqlite(_) if !self.is_in_memory => Some(SQLITE_WRITER.lock()),
            _ => None,
        };
        self.run(Access::Write, work)
    }

    /// Runs a statement outside any transaction. It never makes a new connection, which would lack the locks
    /// that this one holds.
    pub fn script(&mut self, sql: &str) -> Result<()> {
        match &mut self.connection {
            Some(connection) => connection.script(sql),
            None => Err(Error::outage("the connection was lost", "It is made again")),
        }
    }

    /// See [`Connection::checkpoint`]. It does not create a database that is absent.
    pub fn checkpoint(&mut self) -> Result<NextCheckpoint> {
        if self.is_absent() {
            return Ok(NextCheckpoint::Later);
        }
        self.ensure_connected()?;
        let Some(connection) = &mut self.connection else { return Ok(NextCheckpoint::Later) };
        connection.checkpoint().inspect_err(|_| self.disconnect())
    }

    fn run<T>(&mut self, access: Access, work: impl FnOnce(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.open().map_err(|error| Error { kind: ErrorKind::Outage, ..error })?,
        };
        let result = commit(&mut *connection, access, work);
        let is_usable =
            result.is_ok() || (connection.script("ROLLBACK").is_ok() && connection.recover().is_ok());
        if is_usable {
            self.connection = Some(connection);
        }
        result
    }

    fn open(&self) -> Result<Box<dyn Connection>> {
        let at_url = |error: Error| error.at(&self.url);
        Ok(match &self.url {
            IndexUrl::Sqlite(path) => Box::new(Sqlite::open(path, self.cache_bytes).map_err(at_url)?),
            IndexUrl::Postgres(url) => Box::new(
                Postgres::connect(url, self.controller.as_deref(), self.lock_timeout).map_err(at_url)?,
            ),
        })
    }
}

fn commit<T>(
    connection: &mut dyn Connection,
    access: Access,
    work: impl FnOnce(&mut dyn Connection) -> Result<T>,
) -> Result<T> {
    connection.begin(access)?;
    let value = work(connection)?;
    connection.script("COMMIT")?;
    Ok(value)
}

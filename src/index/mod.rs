//! The index database: the tables, and the ledger that moves with them.
//!
//! Head, backfill and `load` all write rows through [`Transaction::write`], which gives the same
//! tables in whatever order, batching and repetition it is handed the changes.

#[cfg(feature = "internals")]
pub mod bench;
mod inspect;
mod ledger;
mod rows;
mod schema;
mod sql;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::FairMutex;

pub use self::inspect::compare::Found;
pub use self::ledger::archive::new_id;
use self::ledger::catalog::Table;
pub use self::ledger::migrate::Identity;
use self::ledger::migrate::MIGRATIONS;
use self::rows::write;
use self::schema::{evolve, secondary};
use self::sql::connection::{Access, Connection, Lock};
use self::sql::dialect::Dialect;
use self::sql::{postgres, sqlite};

pub use self::rows::bisect::Refusals;
pub use self::sql::sqlite::lock_for_controller;
use crate::config::{IndexUrl, TableSettings};
use crate::model::{Error, ErrorKind, Millis, Result, Tablet, Value};
use crate::policy::memory::budget::Budget;

/// How long any statement waits for a lock before its transaction is tried again.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// SQLite's own waiting is by polling, which a busy writer would starve.
static SQLITE_WRITER: FairMutex<()> = FairMutex::new(());

/// One connection, made when first needed and made again after an outage.
pub struct Index {
    url: IndexUrl,
    /// The controller that this connection works for; `None` for a command.
    controller: Option<String>,
    lock_timeout: Duration,
    cache_bytes: usize,
    database: Option<Box<dyn Connection>>,
    /// Tables only widen, so one that held a shape once still does.
    tables: HashMap<String, Table>,
}

/// Everything done through one of these commits together or not at all.
pub struct Transaction<'a> {
    db: &'a mut dyn Connection,
    /// Indexes on a table that is in use are left to [`Index::build_indexes`], which lets writes go on.
    defers_indexes: bool,
}

impl Index {
    pub fn new(url: &IndexUrl, controller: Option<&str>) -> Self {
        Self {
            url: url.clone(),
            controller: controller.map(String::from),
            lock_timeout: LOCK_TIMEOUT,
            cache_bytes: 1 << 20,
            database: None,
            tables: HashMap::new(),
        }
    }

    /// For work that should step aside rather than wait.
    pub fn with_lock_timeout(self, lock_timeout: Duration) -> Self {
        Self { lock_timeout, ..self }
    }

    /// For the one connection that writes rows, which on SQLite is worth a page cache.
    pub fn with_cache(self, budget: Budget) -> Self {
        Self { cache_bytes: budget.sqlite_cache, ..self }
    }

    /// Closes the connection until it is next needed.
    pub fn disconnect(&mut self) {
        self.database = None;
    }

    /// Creates the ledger if there is none, and returns what tells this index from any other.
    ///
    /// Wrong credentials and the like are final here. Later they are an outage like any other.
    pub fn initialise(&mut self, now: Millis) -> Result<Identity> {
        self.database = Some(self.connect()?);
        match self.read(|tx| tx.identity())? {
            Some(identity) if identity.is_current() => Ok(identity),
            _ => self.transact(|tx| tx.migrate(MIGRATIONS, false, now)),
        }
    }

    /// Also makes the migrations that shut earlier releases out. Returns how many were made.
    pub fn migrate(&mut self, now: Millis) -> Result<usize> {
        self.transact(|tx| {
            let before = tx.identity()?.map_or(0, |identity| identity.revision);
            Ok(tx.migrate(MIGRATIONS, true, now)?.revision - before)
        })
    }

    /// Makes all that has been committed outlast a power cut, as it must before a manifest speaks of it.
    pub fn make_durable(&self) -> Result<()> {
        match &self.url {
            IndexUrl::Sqlite(path) => sqlite::sync_log(path),
            IndexUrl::Postgres(_) => Ok(()),
        }
    }

    /// Whether there is a ledger to read. It creates nothing.
    pub fn has_ledger(&mut self) -> Result<bool> {
        if matches!(&self.url, IndexUrl::Sqlite(path) if !path.exists()) {
            return Ok(false);
        }
        self.database = Some(self.connect()?);
        self.read(|tx| Ok(tx.identity()?.is_some()))
    }

    /// Whether tables could be created, without creating any.
    pub fn check_writable(&mut self) -> Result<()> {
        let may_create = match &self.url {
            IndexUrl::Sqlite(path) => {
                let folder = path.ancestors().skip(1).find(|folder| folder.exists()).unwrap_or(".".as_ref());
                tempfile::tempfile_in(folder).is_ok()
            }
            IndexUrl::Postgres(_) => {
                let sql = "SELECT has_schema_privilege(current_schema(), 'CREATE') AND has_database_privilege(current_database(), 'TEMP')";
                self.read(|tx| tx.query(sql, &[]))? == [[Value::Bool(true)]]
            }
        };
        let remedy =
            "Make SQLite's folder writable, or grant CREATE on the schema and TEMPORARY on the database";
        may_create
            .then_some(())
            .ok_or_else(|| Error::conflict("this user cannot create tables", remedy).at(&self.url))
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        let database: Result<Box<dyn Connection>> = match &self.url {
            IndexUrl::Sqlite(path) => {
                sqlite::Sqlite::open(path, self.cache_bytes).map(|db| Box::new(db) as _)
            }
            IndexUrl::Postgres(url) => {
                postgres::Postgres::connect(url, self.controller.as_deref(), self.lock_timeout)
                    .map(|db| Box::new(db) as _)
            }
        };
        database.map_err(|error| error.at(&self.url))
    }

    /// Sees one consistent state, and waits for no writer.
    pub fn read<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        self.run(Access::Read, work)
    }

    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let _turn = matches!(self.url, IndexUrl::Sqlite(_)).then(|| SQLITE_WRITER.lock());
        self.run(Access::Write, work)
    }

    fn run<T>(&mut self, access: Access, work: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut db = match self.database.take() {
            Some(db) => db,
            None => self.connect().map_err(|error| Error { kind: ErrorKind::Outage, ..error })?,
        };
        let result = db.begin(access).and_then(|()| {
            let value = work(&mut Transaction { db: &mut *db, defers_indexes: self.defers_indexes() })?;
            db.script("COMMIT").map(|()| value)
        });
        if result.is_err() {
            self.tables.clear();
            if db.script("ROLLBACK").and_then(|()| db.recover()).is_err() {
                return result;
            }
        }
        self.database = Some(db);
        result
    }

    /// Creates and widens whatever the tablets need. Call it before the transaction that writes them.
    /// Returns whether any of it was new to this connection.
    pub fn prepare(&mut self, tablets: &[Tablet], settings: &TableSettings) -> Result<bool> {
        let mut is_new = false;
        for (name, tablets) in write::by_table(tablets) {
            let shapes = write::shapes(&tablets);
            if !self
                .tables
                .get(name)
                .is_some_and(|table| evolve::is_ready(table, &shapes, settings, self.defers_indexes()))
            {
                let table = self.transact(|tx| tx.evolve(name, &shapes, settings))?;
                // A controller says this when it builds the topic's indexes.
                if self.controller.is_none() {
                    secondary::warn_of_waiting(&table, settings);
                }
                self.tables.insert(name.to_owned(), table);
                is_new = true;
            }
        }
        Ok(is_new)
    }

    fn defers_indexes(&self) -> bool {
        self.controller.is_some() && matches!(self.url, IndexUrl::Postgres(_))
    }
}

impl Transaction<'_> {
    /// Runs a statement whose parameters are `$1`, `$2` and so on.
    pub fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Vec<Value<'static>>>> {
        self.db.query(sql, parameters)
    }

    fn dialect(&self) -> Dialect {
        self.db.dialect()
    }

    fn lock(&mut self, lock: Lock<'_>) -> Result<()> {
        self.db.lock(lock)
    }
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::conflict(
        format!("the ledger is damaged: {what}"),
        "Restore the index from a backup, or point index.url at a new one",
    )
}

#[cfg(test)]
pub mod tests;

//! The index database: the user's tables, and the ledger that moves with them.
//!
//! An [`Index`] is one connection. All work on it is done in a [`Transaction`], which hands out a handle for
//! each part. Each part imports only from those above it in this list:
//!
//! | Part | Job |
//! |---|---|
//! | `own_column` | What sets a column that the user made apart |
//! | `table` | The catalog's entry for one table |
//! | `sql` | Connections, and each database's own SQL |
//! | `ledger` | Freshet's own tables: how far each partition is applied, and by whom |
//! | `rows` | The one write path, and the notes that make it independent of order |
//! | `schema` | Creating, adopting, widening and indexing the user's tables |
//! | `inspect` | Reading the user's tables back |
//! | `documents` | Joining their rows for a follower |
//!
//! # Contracts
//!
//! - Rows and the ledger that accounts for them are written in one transaction, so neither is ever ahead of
//!   the other after a crash. The one exception is a backfill's early turns, whose rows are written again.
//! - After an error a transaction may still have committed, if only the reply was lost. Everything that a
//!   controller does is therefore harmless to repeat.
//! - What a controller calls takes the time as an argument and uses no random number, so the same calls
//!   give the same results. Two rare steps read the clock themselves: locking an earlier release out, and
//!   judging a truncate's date. So does appending to an outbox, which also draws a random id.
//!
//! # Locks
//!
//! SQLite has one writer at a time and needs no more. On PostgreSQL a transaction takes these in this order,
//! and holds them until it ends:
//!
//! 1. The topic, or the follower.
//! 2. Its partitions, in rising order.
//! 3. Tables, in the byte order of their names: shared to write rows, and exclusive to alter or truncate.
//!    With each goes the lock on its tree of partitions, if it has relatives.
//! 4. The rows that are written whole, in the order of their keys within each statement.
//! 5. Each table's notes, in the same order as the tables, and under that lock the rows that have notes.
//!    If a follower has a table's writes compared, all its writers take this before step 4.
//! 6. The counters.
//!
//! `rows` says when two writers can still deadlock. So can a command that resets a topic and then drops or makes
//! its tables, since it takes steps 3 to 5 twice, and a writer that takes one table's notes early for a follower, and
//! then those of an earlier table. PostgreSQL then fails one, as an outage to try again.

#[cfg(feature = "internals")]
pub mod bench;
mod documents;
mod gather;
mod inspect;
mod ledger;
mod own_column;
mod rows;
mod schema;
mod sql;
mod table;
#[cfg(test)]
pub mod tests;
mod transaction;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

pub use self::documents::{Contents, Document, Field, Join};
pub use self::gather::Gatherer;
pub use self::inspect::{Found, Held, LeftOut};
pub use self::ledger::{Counter, Identity, SealedSegment, new_id};
pub use self::schema::Edit;
use self::schema::{Failures, Plan};
pub use self::sql::sqlite::lock_for_controller;
use self::sql::{Connection, Session, postgres, sqlite};
pub use self::sql::{FOREIGN_KEY_REMEDY, NextCheckpoint, PostgresReader};
use self::table::Table;
pub use self::transaction::Transaction;
use crate::config::{Config, IndexUrl, TableSettings};
use crate::model::{Error, Millis, Result, Tablet};
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::memory::budget::Budget;
use crate::policy::shaping::{Indexing, Rules};

/// One connection, made when first needed and made again after an outage.
pub struct Index {
    session: Session,
    /// The tables that this connection has prepared. A table that once fitted a shape still does, unless it
    /// was dropped or had a column renamed. The next write then fails, and any failure empties this map.
    prepared: HashMap<String, Table>,
    /// By the table's name.
    failed_builds: HashMap<String, FailedBuilds>,
}

/// One table's secondary indexes that could not be built. A build may take hours, so they are tried again only once
/// the rules declare other indexes.
struct FailedBuilds {
    declared_by: Arc<Rules>,
    failures: Failures,
}

impl Index {
    /// `controller` is the id of the controller that the connection works for, or `None` for a command.
    pub fn new(url: &IndexUrl, controller: Option<&str>) -> Self {
        Self::over(Session::new(url, controller))
    }

    pub fn for_command(config: &Config) -> Self {
        Self::new(&config.settings.index_url, None)
    }

    fn over(session: Session) -> Self {
        Self { session, prepared: HashMap::new(), failed_builds: HashMap::new() }
    }

    /// A second connection, for the same controller.
    pub fn another(&self) -> Self {
        Self::new(&self.session.url, self.session.controller.as_deref())
    }

    /// An empty SQLite index with a ledger, which lasts as long as this value does.
    #[cfg(test)]
    pub fn in_memory(now: Millis) -> Result<Self> {
        let mut index = Self::over(Session::in_memory());
        index.initialise(now)?;
        Ok(index)
    }

    /// For work that should step aside rather than wait, or wait longer than usual.
    pub fn with_lock_timeout(mut self, lock_timeout: Duration) -> Self {
        self.session.lock_timeout = lock_timeout;
        self
    }

    /// For the one connection that writes rows, which on SQLite is worth a page cache.
    pub fn with_cache(mut self, budget: Budget) -> Self {
        self.session.cache_bytes = budget.sqlite_cache;
        self
    }

    /// Connects now, unless there is a connection.
    pub fn ensure_connected(&mut self) -> Result<()> {
        self.session.ensure_connected()
    }

    /// Closes the connection until it is next needed.
    pub fn disconnect(&mut self) {
        self.session.disconnect();
    }

    /// Creates the ledger if there is none, and returns what tells this index from any other.
    ///
    /// Wrong credentials and the like are final here. Later they are an outage like any other.
    pub fn initialise(&mut self, now: Millis) -> Result<Identity> {
        self.session.connect()?;
        match self.read(|tx| tx.ledger().identity())? {
            Some(identity) if identity.is_current() => Ok(identity),
            _ => self.session.write(|db| ledger::migrate(db, ledger::MIGRATIONS, false, now)),
        }
    }

    /// Also makes the migrations that shut earlier releases out. Returns how many were made.
    pub fn migrate(&mut self, now: Millis) -> Result<usize> {
        self.session.write(|db| {
            let before = ledger::identity(db)?.map_or(0, |identity| identity.revision);
            Ok(ledger::migrate(db, ledger::MIGRATIONS, true, now)?.revision - before)
        })
    }

    /// Makes all that has been committed outlast a power cut, as it must before a manifest speaks of it.
    pub fn make_durable(&self) -> Result<()> {
        match &self.session.url {
            IndexUrl::Sqlite(path) => sqlite::sync_wal(path),
            IndexUrl::Postgres(_) => Ok(()),
        }
    }

    /// For SQLite: copies as much of its log into the database as it can without waiting for a reader or a writer.
    pub fn checkpoint(&mut self) -> Result<NextCheckpoint> {
        self.session.checkpoint()
    }

    /// Whether there is a ledger to read. It creates nothing.
    pub fn has_ledger(&mut self) -> Result<bool> {
        if self.session.is_absent() {
            return Ok(false);
        }
        self.session.connect()?;
        Ok(self.session.read(ledger::identity)?.is_some())
    }

    /// Fails unless tables could be created. It creates none.
    pub fn check_writable(&mut self) -> Result<()> {
        let remedy = match &self.session.url {
            IndexUrl::Sqlite(path) => {
                if sqlite::is_folder_writable(path) {
                    return Ok(());
                }
                "Make SQLite's folder writable"
            }
            IndexUrl::Postgres(_) => {
                if self.session.read(|db| db.finds(postgres::MAY_CREATE_TABLES, &[]))? {
                    return Ok(());
                }
                "Check that the server takes writes and that the schema exists, and grant CREATE on the schema and \
                 TEMPORARY on the database"
            }
        };
        Err(Error::conflict("this user cannot create tables", remedy).at(&self.session.url))
    }

    /// Sees one consistent state, and waits for no writer.
    pub fn read<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut blamed = None;
        let result = self.session.read(|db| work(&mut Transaction::new(db, &mut blamed)));
        result.map_err(|error| self.after_failure(error, blamed))
    }

    /// Commits if `work` succeeds. Each statement sees what others have committed by then, so lock an entry
    /// before reading it to change it.
    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Transaction<'_>) -> Result<T>) -> Result<T> {
        let mut blamed = None;
        let result = self.session.write(|db| work(&mut Transaction::new(db, &mut blamed)));
        result.map_err(|error| self.after_failure(error, blamed))
    }

    /// If a statement on the table `blamed` failed for no known reason, looks for one. That must wait until
    /// now, because PostgreSQL answers nothing more in a transaction that has failed.
    fn after_failure(&mut self, error: Error, blamed: Option<String>) -> Error {
        self.prepared.clear();
        match blamed {
            Some(table) if error.is_unexplained() => {
                let found = self.session.read(|db| schema::diagnose(db, &table));
                found.ok().flatten().unwrap_or(error)
            }
            _ => error,
        }
    }

    /// Creates and widens whatever the tablets need, each table in a transaction of its own. Call it before
    /// the transaction that writes them. Returns whether any of it was new to this connection.
    pub fn prepare(
        &mut self,
        tablets: &[Tablet],
        settings: &TableSettings,
        indexing: Indexing,
    ) -> Result<bool> {
        let mut is_new = false;
        for (name, tablets) in by_table(tablets) {
            if self.prepared.get(name).is_some_and(|table| schema::is_ready(table, &tablets, settings)) {
                continue;
            }
            let table = self.transact(|tx| {
                check_topics_are_entered(tx, &tablets)?;
                tx.schema().evolve(name, &tablets, settings, indexing)
            })?;
            // A controller builds secondary indexes on a thread of their own.
            if self.session.controller.is_none() {
                self.build_indexes_of(&table, &tablets[0].shape().origin.topic, settings, indexing)?;
            }
            self.prepared.insert(name.to_owned(), table);
            is_new = true;
        }
        Ok(is_new)
    }

    /// What [`Self::prepare`] would do, and what in each table is at odds with Freshet. Nothing is changed.
    pub fn plan(&mut self, tablets: &[Tablet], settings: &TableSettings) -> Result<Vec<Plan>> {
        let tablets = by_table(tablets);
        let plan = |db: &mut dyn Connection| schema::plan(db, &tablets, settings);
        if self.session.is_absent() { Session::in_memory().read(plan) } else { self.session.read(plan) }
    }

    /// Writes the tablets' whole rows to an empty, private copy of each table, and fails as the table would.
    pub fn try_rows(&self, plans: &[Plan], tablets: &[Tablet]) -> Result<()> {
        for plan in plans {
            let Some(trial) = &plan.trial else { continue };
            let tried = self.session.scratch()?.write(|db| trial.run(db, tablets));
            tried.map_err(|error| error.at(format!("table {}", plan.table)))?;
        }
        Ok(())
    }

    /// Builds the secondary indexes that the tables of a topic still lack. It may take hours. If they are to wait for the
    /// backlog, it only tells `status` so.
    pub fn build_indexes(&mut self, topic: &str, settings: &TableSettings, indexing: Indexing) -> Result<()> {
        // A load's properties are only for the tables of its own dump, and this lists the tables of every load.
        let is_load = topic.is_empty();
        for listed in self.read(|tx| tx.ledger().catalog().tables_of(topic))? {
            let table = self.transact(|tx| {
                // New rules and newly excluded columns must also reach a table that gets no more changes.
                if !is_load {
                    tx.schema().follow_rules(&listed, topic, settings)?;
                    if !settings.columns.is_empty() {
                        tx.schema().make_room(&listed.name, &[], settings)?;
                    }
                }
                tx.ledger().catalog().get(&listed.name)
            })?;
            let Some(table) = table else { continue };
            if !is_load || !table.rules(&settings.rules).indexes.is_empty() {
                self.build_indexes_of(&table, topic, settings, indexing)?;
            }
        }
        Ok(())
    }

    fn build_indexes_of(
        &mut self,
        table: &Table,
        topic: &str,
        settings: &TableSettings,
        indexing: Indexing,
    ) -> Result<()> {
        let name = &table.name;
        let book = &settings.rules;
        let rules = table.rules(book);
        let mut failures = match self.failed_builds.remove(name) {
            Some(failed) if failed.declared_by.indexes == rules.indexes => failed.failures,
            _ => Failures::default(),
        };
        let report = |index: &mut Self, failures: &Failures| {
            index.transact(|tx| tx.schema().report_indexes(name, topic, book, failures, indexing))
        };
        let mut obstacles = report(self, &failures)?;
        if indexing == Indexing::Now {
            let is_concurrent =
                self.session.controller.is_some() && self.session.dialect().has_concurrent_indexes();
            let built = if is_concurrent {
                // It also drops what an interrupted build has left, even if no index is declared any more.
                schema::build_concurrently(&mut self.session, table, book, &mut failures)
            } else if rules.indexes.is_empty() {
                Ok(())
            } else {
                self.session.write(|db| schema::add_indexes(db, name, book, &mut failures))
            };
            built.map_err(|error| self.after_failure(error, Some(name.clone())))?;
            if !rules.indexes.is_empty() {
                obstacles = report(self, &failures)?;
            }
        }
        for obstacle in obstacles {
            tracing::warn!(table = name, "{obstacle}");
        }
        if !failures.is_empty() {
            self.failed_builds.insert(name.clone(), FailedBuilds { declared_by: rules, failures });
        }
        Ok(())
    }

    /// After a write failed for a bad record: the first `max` records whose rows the database refuses.
    /// Nothing is committed. `defers` says whether that write had deferred its constraints.
    pub fn find_refused(&mut self, tablets: &[Tablet], max: usize, defers: bool) -> Result<Refusals> {
        self.transact(|tx| {
            if defers {
                tx.defer_constraints()?;
            }
            tx.rows().find_refused(tablets, max)
        })
    }
}

/// A table that names a topic with no entry in the ledger is taken as a sign of damage. Without this check, a writer
/// could make such a table after a failover of the index has undone the topic's entry.
fn check_topics_are_entered(tx: &mut Transaction<'_>, tablets: &[&Tablet]) -> Result<()> {
    for topic in tablets.iter().map(|tablet| tablet.shape().origin.topic.as_str()).unique() {
        if !topic.is_empty() && tx.ledger().topics().get(topic)?.is_none() {
            return Err(Error::fenced(format!("the ledger no longer has topic {topic}")));
        }
    }
    Ok(())
}

fn by_table(tablets: &[Tablet]) -> BTreeMap<&str, Vec<&Tablet>> {
    let mut tables: BTreeMap<&str, Vec<&Tablet>> = BTreeMap::new();
    for tablet in tablets {
        tables.entry(&tablet.shape().table).or_default().push(tablet);
    }
    tables
}

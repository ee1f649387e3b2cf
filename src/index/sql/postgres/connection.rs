//! A connection to PostgreSQL. A large batch goes by binary COPY into a temporary table and a small one as
//! arrays; either way one statement then applies it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use itertools::Itertools;
use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::client::{CONTROLLER_SESSION, Client, settings};
use super::dialect::{PostgresDialect, count_replaced_rows};
use super::errors::REACH_REMEDY;
use super::guesses::{self, Guesses};
use super::wire::Encoded;
use super::{copy, pooler};
use crate::config::PostgresUrl;
use crate::index::sql::connection::{Access, Bulk, Connection, Guess, Lock, ReadCell, Row};
use crate::index::sql::dialect::Dialect;
use crate::index::table::{Table, quote};
use crate::model::{ColumnType, Error, Result, Value};

/// Below this many rows, making a temporary table costs more than COPY saves, and bloats the system catalog.
const COPY_ROWS: usize = 2000;
/// Fewer rows go by COPY too if they are larger than this.
const COPY_BYTES: usize = 1 << 20;
const MAX_STATEMENTS: usize = 512;

pub struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
    /// Advisory locks are per database, so their keys take in the schema.
    schema: String,
    /// The access of the transaction that was last begun.
    access: Access,
    blocked_on: Option<FailedLock>,
    guesses: Guesses,
}

/// The advisory locks that the last call of `lock` failed to get.
struct FailedLock {
    keys: Vec<i64>,
    to_claim: bool,
}

impl Postgres {
    pub fn connect(url: &PostgresUrl, controller: Option<&str>, lock_timeout: Duration) -> Result<Self> {
        let client = Client::open(url, controller)?;
        pooler::refuse_transaction_mode(url, &client)?;
        let mut db = Self {
            client,
            statements: HashMap::new(),
            schema: String::new(),
            access: Access::Read,
            blocked_on: None,
            guesses: Guesses::default(),
        };
        // Every join here probes an index once per row of a batch. The planner, which may have last
        // seen the table empty, is given no other choice.
        let own = "SET enable_hashjoin = off; SET enable_mergejoin = off; SET client_min_messages = warning";
        // The role's own limits would end a long backfill or build. Older servers lack some of them.
        let no_limits = "SELECT set_config(name, '0', false) FROM unnest(ARRAY['statement_timeout',
            'transaction_timeout', 'idle_in_transaction_session_timeout']) AS name
            WHERE current_setting(name, true) IS NOT NULL";
        db.script(&format!("{}; {own}; {no_limits}", settings("SESSION", lock_timeout)))?;
        // This is only for speed, and is refused in a pooled session that has ever had a temporary table.
        let _ = db.script("SET temp_buffers = '64MB'");
        if let Some(schema) = &url.schema {
            db.script(&format!("SET search_path = {}", quote(schema)))?;
        }
        let schema = db.query("SELECT current_schema()::text", &[])?;
        db.schema = schema.first().map_or("", |row| row.text(0)).to_owned();
        match &url.schema {
            Some(schema) if db.schema.is_empty() => Err(Error::conflict(
                format!("there is no schema {schema} that this user may use"),
                "Create it and grant USAGE, or correct index.schema",
            )),
            _ => Ok(db),
        }
    }

    fn prepared(&mut self, sql: &str, parameters: &[Encoded]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= MAX_STATEMENTS {
            self.statements.clear();
        }
        let types: Vec<Type> = parameters.iter().map(|parameter| parameter.ty.clone()).collect();
        let statement = self.client.wait(self.client.inner.prepare_typed(sql, &types))?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    fn run(&mut self, sql: &str, parameters: &[Encoded]) -> Result<Vec<Row>> {
        let statement = self.prepared(sql, parameters)?;
        let parameters: Vec<&(dyn ToSql + Sync)> =
            parameters.iter().map(|parameter| parameter as _).collect();
        self.client.wait_for_rows(self.client.inner.query(&statement, &parameters))
    }

    /// Earlier releases take the same locks, so the spelling of `kind` and `name` must never change.
    fn lock_key(&self, kind: &str, name: &str) -> i64 {
        twox_hash::XxHash64::oneshot(0, format!("freshet\0{}\0{kind}\0{name}", self.schema).as_bytes()) as i64
    }

    /// Ends the session of a superseded controller that holds a lock which this one has just failed to get.
    ///
    /// A controller that freezes in a transaction keeps its locks, and no server timeout ends a session that is in
    /// COPY. The holder counts as superseded if its partition is being claimed, or if it owns none and the server is
    /// waiting for it.
    fn evict_superseded(&mut self) -> Result<()> {
        let Some(FailedLock { keys, to_claim }) = self.blocked_on.take() else { return Ok(()) };
        let sql = "WITH holders AS MATERIALIZED (
                SELECT DISTINCT a.pid, a.application_name FROM pg_locks l JOIN pg_stat_activity a USING (pid)
                WHERE l.locktype = 'advisory' AND l.granted AND a.datname = current_database()
                  AND (l.classid::int8 << 32 | l.objid::int8) = ANY ($1)
                  AND starts_with(a.application_name, $2) AND a.application_name <> current_setting('application_name')
                  AND a.xact_start < now() - current_setting('lock_timeout')::interval
                  AND ($3 OR (a.wait_event_type = 'Client' AND NOT EXISTS (
                      SELECT FROM _freshet_partitions WHERE $2 || owner = a.application_name))))
            SELECT application_name, pg_terminate_backend(pid) FROM holders";
        let parameters = [
            int_array(&keys),
            Encoded::scalar(&CONTROLLER_SESSION.into()),
            Encoded::scalar(&Value::Bool(to_claim)),
        ];
        let evicted = self
            .run(sql, &parameters)
            .inspect_err(|error| tracing::warn!("cannot end a blocking session: {error}"))?;
        for row in evicted {
            tracing::warn!(
                session = row[0].as_text(),
                "ended the blocking session of a superseded controller"
            );
        }
        Ok(())
    }
}

impl Connection for Postgres {
    fn dialect(&self) -> &'static dyn Dialect {
        &PostgresDialect
    }

    /// PostgreSQL searches `pg_catalog` before any other schema, and all the names there begin with `pg_`.
    fn schema_for(&self, table: &str) -> Option<String> {
        table.starts_with("pg_").then(|| self.schema.clone())
    }

    /// A writer needs each statement to see what was committed before it got its locks.
    fn begin(&mut self, access: Access) -> Result<()> {
        self.access = access;
        self.guesses.begin_transaction();
        self.script(match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY",
            Access::Write => "BEGIN ISOLATION LEVEL READ COMMITTED",
        })
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.client.script(sql)
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
        self.run(sql, &parameters.iter().map(Encoded::scalar).collect::<Vec<_>>())
    }

    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.client.stream(sql, each)
    }

    fn bulk(&mut self, sql: &str, bulk: &Bulk<'_>) -> Result<Vec<Row>> {
        // Arrays are held whole, several times over, where COPY goes piece by piece. But a read-only
        // transaction cannot make a temporary table.
        if self.access == Access::Write && (bulk.rows >= COPY_ROWS || bulk.is_larger_than(COPY_BYTES)) {
            return copy::run_bulk(&self.client, sql, bulk);
        }
        let (sql, arrays) = with_arrays(sql, bulk);
        self.run(&sql, &arrays)
    }

    fn stream_bulk(
        &mut self,
        sql: &str,
        bulk: &Bulk<'_>,
        each: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let (sql, arrays) = with_arrays(sql, bulk);
        let statement = self.prepared(&sql, &arrays)?;
        let rows = self.client.wait(self.client.inner.query_raw(&statement, &arrays))?;
        for row in self.client.received(rows) {
            if each(row?).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn may_guess(&mut self, table: &Table, rows: usize) -> Result<bool> {
        if rows < guesses::MIN_ROWS || table.is_adopted() {
            return Ok(false);
        }
        Ok(!self.finds(guesses::NEEDS_UPSERT, &[table.quoted().into()])?)
    }

    fn write_on_guess(&mut self, table: &Table, guess: Guess, rows: &Bulk<'_>) -> Result<bool> {
        if !self.guesses.should_try(table.id, guess, rows.rows) {
            return Ok(false);
        }
        let was_right = match guess {
            Guess::AllNew => copy::into_table(&self.client, table, rows)?,
            Guess::AllStored => self.bulk(&count_replaced_rows(table), rows)?[0].int(0) == rows.rows as i64,
        };
        if !was_right {
            self.guesses.was_wrong(table.id, guess);
        }
        Ok(was_right)
    }

    fn lock(&mut self, lock: Lock<'_>) -> Result<()> {
        let keys = match lock {
            Lock::Follower { name, .. } => vec![self.lock_key("follower", name)],
            Lock::Topic(topic) => vec![self.lock_key("topic", topic)],
            Lock::Partitions { topic, partitions, .. } => partitions
                .iter()
                .map(|partition| self.lock_key("partition", &format!("{topic}/{partition}")))
                .collect(),
            Lock::UseTable(table) | Lock::AlterTable(table) => vec![self.lock_key("table", table)],
            Lock::PartitionTree { root, .. } => vec![self.lock_key("tree", root)],
            Lock::Notes(table) => vec![self.lock_key("notes", table)],
            Lock::Counters => vec![self.lock_key("numbering", "")],
        };
        let sql = match lock {
            Lock::UseTable(_) | Lock::PartitionTree { is_whole: false, .. } => {
                "SELECT count(pg_advisory_xact_lock_shared(key)) FROM unnest($1) AS key"
            }
            _ => "SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1) AS key",
        };
        self.blocked_on = None;
        if let Err(error) = self.run(sql, &[int_array(&keys)]) {
            let to_claim = matches!(
                lock,
                Lock::Partitions { to_claim: true, .. } | Lock::Follower { to_claim: true, .. }
            );
            self.blocked_on = Some(FailedLock { keys, to_claim });
            return Err(error);
        }
        Ok(())
    }

    /// After a failover the same name may lead to a new primary, but only on a new connection.
    fn recover(&mut self) -> Result<()> {
        if self.query("SELECT current_setting('transaction_read_only')", &[])? == [["on".into()]] {
            return Err(Error::outage("the server takes no writes", REACH_REMEDY));
        }
        self.evict_superseded()
    }
}

/// A bulk statement that has its parameters in arrays, and those arrays.
fn with_arrays(sql: &str, bulk: &Bulk<'_>) -> (String, Vec<Encoded>) {
    let arrays: Vec<Encoded> = (0..bulk.parameters.len()).map(|at| Encoded::array(bulk, at)).collect();
    let mut columns = arrays
        .iter()
        .enumerate()
        .map(|(at, array)| format!("unnest(${}::{}) AS c{at}", at + 1, array.ty.name()));
    (format!("WITH _freshet_rows AS (SELECT {}) {sql}", columns.join(", ")), arrays)
}

fn int_array(numbers: &[i64]) -> Encoded {
    let value = |row: usize, _| Value::Int(numbers[row]);
    Encoded::array(
        &Bulk { parameters: vec![ColumnType::Int64.into()], rows: numbers.len(), value: &value },
        0,
    )
}

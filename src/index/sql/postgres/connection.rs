//! A connection to PostgreSQL. A large batch goes by binary COPY into a temporary table and a small one as
//! arrays; either way one statement then applies it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::StreamExt;
use itertools::Itertools;
use tokio::runtime::Runtime;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, RowStream, SimpleQueryMessage, Statement};

use super::dialect::PostgresDialect;
use super::errors::{REACH_REMEDY, classify};
use super::guesses::{self, Guesses};
use super::wire::{Decoded, Encoded};
use super::{pooler, tls};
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
/// A controller's sessions are named this and then its id. No other session is ever terminated.
const CONTROLLER_SESSION: &str = "freshet:";

pub struct Postgres {
    pub(super) client: Client,
    /// Drives the connection, but only while this thread waits for it.
    pub(super) runtime: Runtime,
    statements: HashMap<String, Statement>,
    /// Advisory locks are per database, so their keys take in the schema.
    schema: String,
    /// Of the transaction that was last begun.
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
        let mut db = Self::open(url, controller)?;
        let connect_other = || {
            let mut other = Self::open(url, None).ok()?;
            Some(Box::new(move |patience| other.backend(patience)) as Box<dyn pooler::Ask>)
        };
        pooler::refuse_transaction_mode(url, |patience| db.backend(patience), connect_other)?;
        // Every join here probes an index once per row of a batch. The planner, which may have last
        // seen the table empty, is given no other choice.
        let own = "SET enable_hashjoin = off; SET enable_mergejoin = off; SET client_min_messages = warning";
        // The role's own limits would end a long backfill or build. Older servers lack some of them.
        let no_limits = "SELECT set_config(name, '0', false) FROM unnest(ARRAY['statement_timeout',
            'transaction_timeout', 'idle_in_transaction_session_timeout']) AS name
            WHERE current_setting(name, true) IS NOT NULL";
        db.script(&format!("{}; {own}; {no_limits}", Self::settings("SESSION", lock_timeout)))?;
        // It is refused in a pooled session that has ever had a temporary table, and is only for speed.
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

    /// The statements that make queries use indexes, and spell values as Freshet reads them.
    pub fn settings(scope: &str, lock_timeout: Duration) -> String {
        let settings = [
            &format!("lock_timeout = {}", lock_timeout.as_millis()),
            "enable_seqscan = off",
            "jit = off",
            "extra_float_digits = 3",
            "TimeZone = 'UTC'",
            "DateStyle = 'ISO'",
            "IntervalStyle = 'postgres'",
            "bytea_output = 'hex'",
        ];
        settings.map(|setting| format!("SET {scope} {setting}")).join("; ")
    }

    /// A session with the server's own settings.
    pub fn open(url: &PostgresUrl, controller: Option<&str>) -> Result<Self> {
        const PATIENCE: Duration = Duration::from_secs(10);
        /// Without it, a host that drops packets would keep the next from being tried.
        const HOST_PATIENCE: Duration = Duration::from_secs(3);
        let tls = tls::connector(url)?;
        let mut config = url.config.clone();
        if let Some(password) = url.password() {
            config.password(password);
        }
        config
            .application_name(controller.map_or("freshet".into(), |id| format!("{CONTROLLER_SESSION}{id}")))
            .keepalives_idle(PATIENCE)
            .keepalives_interval(PATIENCE / 2)
            .keepalives_retries(3)
            .tcp_user_timeout(3 * PATIENCE);
        let host_patience = config.get_connect_timeout().copied().unwrap_or(HOST_PATIENCE);
        let patience = PATIENCE + host_patience * config.get_hosts().len() as u32;
        config.connect_timeout(host_patience);
        if controller.is_some() {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::outage(error, "Raise the limit on open files"))?;
        let connected = runtime.block_on(async { tokio::time::timeout(patience, config.connect(tls)).await });
        let (client, connection) =
            connected.map_err(|_| Error::outage("no answer", REACH_REMEDY))?.map_err(classify)?;
        runtime.spawn(connection);

        Ok(Self {
            client,
            runtime,
            statements: HashMap::new(),
            schema: String::new(),
            access: Access::Read,
            blocked_on: None,
            guesses: Guesses::default(),
        })
    }

    /// What tells the server's process that answers from any other. It prepares nothing, and sets only what is set
    /// already, which makes a proxy that pins sessions do so.
    fn backend(&mut self, patience: Duration) -> Option<String> {
        let sql = "SELECT pg_backend_pid() || ' ' || extract(epoch FROM pg_postmaster_start_time()),
                   set_config('application_name', current_setting('application_name'), false)";
        let asked = self.client.simple_query(sql);
        let answer =
            self.runtime.block_on(async { tokio::time::timeout(patience, asked).await }).ok()?.ok()?;
        answer.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
            _ => None,
        })
    }

    fn prepared(&mut self, sql: &str, parameters: &[Encoded]) -> Result<Statement> {
        if !self.statements.contains_key(sql) {
            if self.statements.len() >= MAX_STATEMENTS {
                self.statements.clear();
            }
            let types: Vec<Type> = parameters.iter().map(|parameter| parameter.ty.clone()).collect();
            let statement =
                self.runtime.block_on(self.client.prepare_typed(sql, &types)).map_err(classify)?;
            self.statements.insert(sql.to_owned(), statement);
        }
        Ok(self.statements[sql].clone())
    }

    fn run(&mut self, sql: &str, parameters: &[Encoded]) -> Result<Vec<Row>> {
        let statement = self.prepared(sql, parameters)?;
        let parameters: Vec<&(dyn ToSql + Sync)> =
            parameters.iter().map(|parameter| parameter as _).collect();
        decode(self.runtime.block_on(self.client.query(&statement, &parameters)))
    }

    /// The rows of a query that has been sent. They are handed out outside the runtime, since whoever takes them may use
    /// another connection.
    fn received(&self, rows: RowStream) -> impl Iterator<Item = Result<Row>> {
        /// Entering the runtime for each row would cost more than the row.
        const ROWS_AT_ONCE: usize = 8;
        let mut chunks = Box::pin(rows.ready_chunks(ROWS_AT_ONCE));
        let chunks = std::iter::from_fn(move || self.runtime.block_on(chunks.next()));
        chunks.map(|chunk| decode(chunk.into_iter().collect())).flatten_ok()
    }

    fn update_all(&mut self, table: &Table, bulk: &Bulk<'_>) -> Result<bool> {
        let updated = self.bulk(&PostgresDialect.count_replaced_rows(table), bulk)?;
        Ok(updated[0].int(0) == bulk.rows as i64)
    }

    /// Earlier releases take the same locks, so `kind` and `name` are spelled for good.
    fn lock_key(&self, kind: &str, name: &str) -> i64 {
        twox_hash::XxHash64::oneshot(0, format!("freshet\0{}\0{kind}\0{name}", self.schema).as_bytes()) as i64
    }

    /// A controller frozen in mid-transaction keeps its locks, and no server timeout frees one that
    /// is in COPY. It is superseded if its partition is being claimed, or if it owns none and the
    /// server is waiting for it.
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

    /// `pg_catalog` comes first in every search, and all its names begin alike.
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
        self.runtime.block_on(self.client.batch_execute(sql)).map_err(classify)
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
        self.run(sql, &parameters.iter().map(Encoded::scalar).collect::<Vec<_>>())
    }

    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let rows = self.runtime.block_on(self.client.query_raw(sql, [0i64; 0])).map_err(classify)?;
        self.received(rows).try_for_each(|row| each(row?))
    }

    fn bulk(&mut self, sql: &str, bulk: &Bulk<'_>) -> Result<Vec<Row>> {
        // Arrays are held whole, several times over, where COPY goes piece by piece. But a read-only
        // transaction cannot make a temporary table.
        if self.access == Access::Write && (bulk.rows >= COPY_ROWS || bulk.is_larger_than(COPY_BYTES)) {
            return self.copy(sql, bulk);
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
        let rows = self.runtime.block_on(self.client.query_raw(&statement, &arrays)).map_err(classify)?;
        for row in self.received(rows) {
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
            Guess::AllNew => self.insert_all(table, rows)?,
            Guess::AllStored => self.update_all(table, rows)?,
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

pub(super) fn decode(rows: Result<Vec<tokio_postgres::Row>, tokio_postgres::Error>) -> Result<Vec<Row>> {
    let decode_row =
        |row: tokio_postgres::Row| (0..row.len()).map(|at| Ok(row.try_get::<_, Decoded>(at)?.0)).collect();
    rows.and_then(|rows| rows.into_iter().map(decode_row).collect()).map_err(classify)
}

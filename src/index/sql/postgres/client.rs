//! A blocking client for PostgreSQL, over the asynchronous one.

use std::time::Duration;

use futures_util::StreamExt;
use itertools::Itertools;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres::{RowStream, SimpleQueryMessage};

use super::errors::{REACH_REMEDY, classify};
use super::tls;
use super::wire::Decoded;
use crate::config::PostgresUrl;
use crate::index::sql::connection::Row;
use crate::model::{Error, Result};
use crate::threads::BlockingRuntime;

/// A controller's sessions are named this and then its id. No other session is ever terminated.
pub const CONTROLLER_SESSION: &str = "freshet:";

type Reply<T> = Result<T, tokio_postgres::Error>;

pub struct Client {
    /// Its requests make progress only within [`Self::wait`] and the like.
    pub inner: tokio_postgres::Client,
    runtime: BlockingRuntime,
}

impl Client {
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
        let runtime = BlockingRuntime::new()?;
        let connected = runtime.block_on(async { tokio::time::timeout(patience, config.connect(tls)).await });
        let (inner, connection) =
            connected.map_err(|_| Error::outage("no answer", REACH_REMEDY))?.map_err(classify)?;
        runtime.spawn(connection);
        Ok(Self { inner, runtime })
    }

    pub fn wait<T>(&self, request: impl Future<Output = Reply<T>>) -> Result<T> {
        self.runtime.block_on(request).map_err(classify)
    }

    pub fn wait_for_rows(
        &self,
        query: impl Future<Output = Reply<Vec<tokio_postgres::Row>>>,
    ) -> Result<Vec<Row>> {
        decode(self.runtime.block_on(query))
    }

    pub fn script(&self, sql: &str) -> Result<()> {
        self.wait(self.inner.batch_execute(sql))
    }

    pub fn stream(&self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let rows = self.wait(self.inner.query_raw(sql, [0i64; 0]))?;
        self.received(rows).try_for_each(|row| each(row?))
    }

    /// The rows of a query that has been sent. They are handed out outside the runtime, since whoever takes them may use
    /// another connection.
    pub fn received(&self, rows: RowStream) -> impl Iterator<Item = Result<Row>> {
        /// Entering the runtime for each row would cost more than the row.
        const ROWS_AT_ONCE: usize = 8;
        let mut chunks = Box::pin(rows.ready_chunks(ROWS_AT_ONCE));
        let chunks = std::iter::from_fn(move || self.runtime.block_on(chunks.next()));
        chunks.map(|chunk| decode(chunk.into_iter().collect())).flatten_ok()
    }

    /// Identifies the server process that answers this client. `None` if none answers in time.
    ///
    /// The query is not prepared. It sets a setting to the value that it has, since some proxies pin a session to one
    /// process once it has set anything.
    pub fn backend(&self, patience: Duration) -> Option<String> {
        let sql = "SELECT pg_backend_pid() || ' ' || extract(epoch FROM pg_postmaster_start_time()),
                   set_config('application_name', current_setting('application_name'), false)";
        let asked = self.inner.simple_query(sql);
        let answer =
            self.runtime.block_on(async { tokio::time::timeout(patience, asked).await }).ok()?.ok()?;
        answer.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
            _ => None,
        })
    }
}

/// The statements that make queries use indexes, and spell values as Freshet reads them. `scope` is `SESSION` or
/// `LOCAL`.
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

fn decode(rows: Reply<Vec<tokio_postgres::Row>>) -> Result<Vec<Row>> {
    let decode_row =
        |row: tokio_postgres::Row| (0..row.len()).map(|at| Ok(row.try_get::<_, Decoded>(at)?.0)).collect();
    rows.and_then(|rows| rows.into_iter().map(decode_row).collect()).map_err(classify)
}

//! A database of the test's own, read as any client would read it.

use std::cell::RefCell;
use std::path::Path;

use itertools::Itertools;
use rusqlite::types::ValueRef;
use tokio::runtime::Runtime;
use tokio_postgres::{NoTls, SimpleQueryMessage};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

impl Backend {
    pub const BOTH: [Self; 2] = [Self::Sqlite, Self::Postgres];

    pub fn server(self) -> Option<String> {
        (self == Self::Postgres).then(|| super::env("FRESHET_TEST_POSTGRES"))
    }
}

pub struct Db {
    pub url: String,
    connection: RefCell<Option<Connection>>,
    /// Set if this value created a PostgreSQL database, which it then drops at the end.
    created: Option<Created>,
}

struct Created {
    server: String,
    database: String,
}

/// The parts of a PostgreSQL URL, for clients that do not take it whole.
pub struct UrlParts {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub database: String,
}

enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client, Runtime),
}

impl Db {
    pub fn create(server: Option<String>, name: &str, dir: &Path) -> Self {
        let Some(server) = server else {
            return Self::at(&format!("sqlite:{}", dir.join("index.db").display()));
        };
        Self::at(&server).run(&format!("CREATE DATABASE {name}"));
        let separator = if server.contains('?') { '&' } else { '?' };
        let mut db = Self::at(&format!("{server}{separator}dbname={name}"));
        db.created = Some(Created { server, database: name.to_owned() });
        db
    }

    /// A connection to a database that exists, which is left in place at the end.
    pub fn at(url: &str) -> Self {
        Self { url: url.to_owned(), connection: RefCell::default(), created: None }
    }

    pub fn parts(&self) -> UrlParts {
        let url: tokio_postgres::Config = self.url.parse().unwrap();
        let tokio_postgres::config::Host::Tcp(host) = &url.get_hosts()[0] else { panic!("Java needs TCP") };
        UrlParts {
            host: host.clone(),
            port: url.get_ports()[0],
            user: url.get_user().unwrap().into(),
            password: String::from_utf8_lossy(url.get_password().unwrap_or_default()).into(),
            database: url.get_dbname().unwrap().into(),
        }
    }

    /// Waits until a query gives what `expected` does.
    #[track_caller]
    pub fn wait_for_rows(&self, sql: &str, expected: impl Fn() -> Vec<String>) {
        let mut found = Ok(Vec::new());
        let wait = || {
            super::wait_until(sql, || {
                found = self.try_rows(sql);
                found == Ok(expected())
            })
        };
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(wait)).is_err() {
            panic!("found    {:.2000}\nexpected {:.2000}", format!("{found:?}"), format!("{:?}", expected()));
        }
    }

    /// Each row as its values' text, joined by `|`.
    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect()?,
        };
        let rows = match &connection {
            Connection::Sqlite(db) => sqlite_rows(db, sql).map_err(|error| error.to_string()),
            Connection::Postgres(client, runtime) => {
                let messages =
                    runtime.block_on(client.simple_query(sql)).map_err(|error| format!("{error:?}"))?;
                let mut rows = Vec::new();
                for message in messages {
                    if let SimpleQueryMessage::Row(row) = message {
                        rows.push((0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).join("|"));
                    }
                }
                Ok(rows)
            }
        };
        self.connection.replace(Some(connection));
        rows
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap()
    }

    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    /// Runs several statements, such as a dump.
    #[track_caller]
    pub fn run_script(&self, sql: &str) {
        match self.connect().unwrap() {
            Connection::Sqlite(db) => db.execute_batch(sql).unwrap(),
            Connection::Postgres(client, runtime) => runtime.block_on(client.batch_execute(sql)).unwrap(),
        }
    }

    pub fn has(&self, sql: &str) -> bool {
        self.try_rows(sql).is_ok_and(|rows| !rows.is_empty())
    }

    pub fn has_index(&self, name: &str) -> bool {
        let catalog = if self.url.starts_with("sqlite:") {
            "sqlite_master WHERE name"
        } else {
            "pg_indexes WHERE indexname"
        };
        self.has(&format!("SELECT 1 FROM {catalog} = '{name}_idx'"))
    }

    fn connect(&self) -> Result<Connection, String> {
        if let Some(path) = self.url.strip_prefix("sqlite:") {
            return rusqlite::Connection::open(path)
                .map(Connection::Sqlite)
                .map_err(|error| error.to_string());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) =
            runtime.block_on(tokio_postgres::connect(&self.url, NoTls)).map_err(|error| error.to_string())?;
        runtime.spawn(connection);
        runtime.block_on(client.batch_execute("SET TimeZone = 'UTC'")).map_err(|error| error.to_string())?;
        Ok(Connection::Postgres(client, runtime))
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if let Some(Created { server, database }) = &self.created {
            let _ = Self::at(server).try_rows(&format!("DROP DATABASE {database} WITH (FORCE)"));
        }
    }
}

fn sqlite_rows(db: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Vec<String>> {
    let mut statement = db.prepare(sql)?;
    let width = statement.column_count();
    let text = |value: ValueRef<'_>| match value {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(value) => value.to_string(),
        ValueRef::Real(value) => value.to_string(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
        ValueRef::Blob(bytes) => {
            bytes.iter().fold(r"\x".to_owned(), |hex, byte| hex + &format!("{byte:02x}"))
        }
    };
    statement.query_map([], |row| Ok((0..width).map(|at| text(row.get_ref_unwrap(at))).join("|")))?.collect()
}

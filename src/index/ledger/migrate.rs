//! The ledger's tables, and how they have grown.
//!
//! `format` is the oldest reader that the ledger allows, and `revision` counts the migrations that it has
//! had. Together they cover these tables, their JSON, the notes, and the bytes of keys and versions.

use crate::index::sql::connection::Lock;
use crate::index::sql::dialect::Dialect;
use crate::index::{Transaction, damaged};
use crate::model::{ColumnType, Error, Millis, Result, Version};

#[derive(Clone, Copy)]
pub enum Migration {
    /// It leaves earlier releases working, so whichever controller starts first makes it.
    /// It may add tables, indexes and rows, but no column: releases insert without naming theirs.
    Additive(&'static str),
    /// It raises the format, and so waits for `freshet migrate`.
    #[cfg_attr(not(test), expect(dead_code, reason = "no release has needed one"))]
    Breaking(&'static str),
}

/// Only ever appended to.
pub const MIGRATIONS: &[Migration] = &[
    Migration::Additive(
        "CREATE TABLE _freshet_dead_letters (log BIGINT, partition_id BIGINT, record_offset BIGINT,
         timestamp_ms BIGINT NOT NULL, state TEXT NOT NULL, is_pending BIGINT NOT NULL,
         PRIMARY KEY (log, partition_id, record_offset))",
    ),
    Migration::Additive(
        "CREATE TABLE _freshet_archive (id TEXT PRIMARY KEY, state TEXT NOT NULL);
     CREATE TABLE _freshet_retired (path TEXT PRIMARY KEY, since_ms BIGINT NOT NULL);
     INSERT INTO _freshet_meta VALUES ('archive', 0)",
    ),
];

#[derive(Clone, Debug)]
pub struct Identity {
    pub id: String,
    pub created_ms: Millis,
    pub revision: usize,
}

impl Identity {
    pub fn is_current(&self) -> bool {
        self.revision >= MIGRATIONS.len()
    }
}

fn format_after(migrations: &[Migration]) -> i64 {
    1 + migrations.iter().filter(|migration| matches!(migration, Migration::Breaking(_))).count() as i64
}

fn create_sql(dialect: Dialect, now: Millis) -> String {
    let bytes = dialect.sql_type(&ColumnType::Bytes);
    let clustered = if dialect == Dialect::Sqlite { "WITHOUT ROWID" } else { "" };
    format!(
        "CREATE TABLE _freshet_meta (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
         CREATE TABLE _freshet_topics (name TEXT PRIMARY KEY, state TEXT NOT NULL);
         CREATE TABLE _freshet_controllers (id TEXT PRIMARY KEY, seen_ms BIGINT NOT NULL, state TEXT NOT NULL);
         CREATE TABLE _freshet_tables (name TEXT PRIMARY KEY, state TEXT NOT NULL);
         CREATE TABLE _freshet_partitions (log BIGINT, partition_id BIGINT, owner TEXT, state TEXT NOT NULL,
             PRIMARY KEY (log, partition_id));
         CREATE TABLE _freshet_segments (log BIGINT, partition_id BIGINT, from_offset BIGINT, to_offset BIGINT NOT NULL,
             records BIGINT NOT NULL, bytes BIGINT NOT NULL, PRIMARY KEY (log, partition_id, from_offset)) {clustered};
         CREATE TABLE _freshet_notes (table_id BIGINT, key {bytes}, newest_ms BIGINT NOT NULL, live BIGINT NOT NULL,
             unresolved BIGINT NOT NULL, history {bytes} NOT NULL, PRIMARY KEY (table_id, key)) {clustered};
         CREATE INDEX _freshet_notes_unresolved ON _freshet_notes (table_id, unresolved) WHERE unresolved > 0;
         INSERT INTO _freshet_meta VALUES ('format', 1), ('id', {}), ('created_ms', {now}),
             ('log', {}), ('table', 0), ('load', 0)",
        fastrand::i64(1..),
        Version::LOAD_LOG,
    )
}

impl Transaction<'_> {
    /// Creates the ledger, or makes the migrations that it lacks.
    pub fn migrate(&mut self, migrations: &[Migration], may_break: bool, now: Millis) -> Result<Identity> {
        self.lock(Lock::Numbering)?;
        let found = self.identity_for(migrations)?.map(|found| found.revision);
        if found.is_none() {
            self.db.script(&create_sql(self.dialect(), now))?;
        }
        for (at, migration) in migrations.iter().enumerate().skip(found.unwrap_or(0)) {
            let (Migration::Additive(sql) | Migration::Breaking(sql)) = migration;
            if found.is_some() && matches!(migration, Migration::Breaking(_)) {
                let snapshot = self.snapshot()?;
                if !may_break || snapshot.controllers.keys().any(|id| snapshot.is_live(id, now)) {
                    return Err(Error::conflict(
                        "the ledger needs a migration that earlier releases cannot work with",
                        "Stop every controller, back the index up, and run `freshet migrate`",
                    ));
                }
            }
            self.db.script(sql)?;
            self.raise_meta("revision", at as i64 + 1)?;
            self.raise_meta("format", format_after(&migrations[..=at]))?;
        }
        self.identity_for(migrations)?.ok_or_else(|| damaged("it was not created"))
    }

    /// `None` if there is no ledger. One from a newer release is refused.
    pub fn identity(&mut self) -> Result<Option<Identity>> {
        self.identity_for(MIGRATIONS)
    }

    fn identity_for(&mut self, migrations: &[Migration]) -> Result<Option<Identity>> {
        if self.query(self.dialect().name_taken_sql(), &["_freshet_meta".into()])?.is_empty() {
            return Ok(None);
        }
        let rows = self.query("SELECT name, value FROM _freshet_meta", &[])?;
        let meta = |name: &str| {
            let row = rows.iter().find(|row| row[0].as_text() == Some(name));
            row.and_then(|row| row[1].as_int()).ok_or_else(|| damaged(format!("it has no {name}")))
        };
        let (format, newest) = (meta("format")?, format_after(migrations));
        if format > newest {
            let cause = format!("the ledger has format {format}, and this release reads up to {newest}");
            return Err(Error::conflict(cause, "Run the newer release of Freshet that wrote it"));
        }
        Ok(Some(Identity {
            id: format!("{:016x}", meta("id")?),
            created_ms: meta("created_ms")?,
            revision: meta("revision").unwrap_or(0) as usize,
        }))
    }
}

//! The ledger's tables, and how they have grown.
//!
//! `format` is the oldest reader that the ledger allows, and `revision` counts the migrations that it has
//! had. Together they cover these tables, their JSON, the notes, and the bytes of keys and versions.

use super::controllers::Controllers;
use super::counters::{Counter, Counters, id_text};
use super::unmigrated;
use crate::index::sql::{Connection, Dialect};
use crate::model::{ColumnType, Error, Millis, Result, Version};
use crate::policy::ledger::view::LEDGER_FORMAT;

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
    // Most notes are delete markers. This finds the few that belong to rows without reading those.
    Migration::Additive(
        "CREATE INDEX IF NOT EXISTS _freshet_notes_live ON _freshet_notes (table_id, key) WHERE live = 1",
    ),
    Migration::Additive(
        "CREATE TABLE _freshet_lost_topics (name TEXT PRIMARY KEY, found_ms BIGINT NOT NULL)",
    ),
    Migration::Additive(
        "CREATE TABLE _freshet_suspicions (table_id BIGINT, column_name TEXT, kind TEXT,
             PRIMARY KEY (table_id, column_name, kind));
         CREATE TABLE _freshet_spellings (table_id BIGINT, column_name TEXT, spelling TEXT NOT NULL,
             PRIMARY KEY (table_id, column_name));
         CREATE TABLE _freshet_history (table_id BIGINT PRIMARY KEY, state TEXT NOT NULL)",
    ),
    Migration::Additive(
        "CREATE TABLE _freshet_unarchived (table_id BIGINT PRIMARY KEY, state TEXT NOT NULL);
         INSERT INTO _freshet_meta VALUES ('edits', 0)",
    ),
    // Digests, ids and versions are in hex here, since the two databases have no common name for a type of bytes.
    Migration::Additive(
        "CREATE TABLE _freshet_indexes (table_id BIGINT, topic TEXT, name TEXT, state TEXT NOT NULL, cause TEXT,
             PRIMARY KEY (table_id, topic, name));
         CREATE TABLE _freshet_removals (table_id BIGINT, digest TEXT, id TEXT, version TEXT NOT NULL,
             timestamp_ms BIGINT NOT NULL, taken_id TEXT, taken_version TEXT, PRIMARY KEY (table_id, digest, id));
         CREATE INDEX _freshet_removals_by_time ON _freshet_removals (table_id, timestamp_ms);
         CREATE INDEX _freshet_removals_by_row ON _freshet_removals (table_id, digest, taken_id)",
    ),
    Migration::Additive("CREATE TABLE _freshet_properties (controller TEXT PRIMARY KEY, state TEXT NOT NULL)"),
    Migration::Additive(
        "CREATE TABLE _freshet_cuts (topic TEXT PRIMARY KEY, source_position TEXT, source_time_ms BIGINT,
             is_consistent BIGINT NOT NULL, revision BIGINT NOT NULL, state TEXT NOT NULL);
         CREATE TABLE _freshet_corrections (log BIGINT, partition_id BIGINT, from_offset BIGINT, dated_ms BIGINT,
             to_offset BIGINT NOT NULL, PRIMARY KEY (log, partition_id, from_offset, dated_ms))",
    ),
    // SQLite takes any name for a type, and stores bytes as they are.
    Migration::Additive(
        "CREATE TABLE _freshet_followers (name TEXT PRIMARY KEY, rebuilds_asked BIGINT NOT NULL,
             last_forced BIGINT NOT NULL, max_keys BIGINT NOT NULL, state TEXT NOT NULL);
         CREATE TABLE _freshet_outbox (follower TEXT, queue BIGINT, written_us BIGINT, id BIGINT, role TEXT NOT NULL,
             key_count BIGINT NOT NULL, keys BYTEA NOT NULL, PRIMARY KEY (follower, queue, written_us, id));
         CREATE TABLE _freshet_set_aside (follower TEXT, label TEXT, key BYTEA NOT NULL, cause TEXT NOT NULL,
             PRIMARY KEY (follower, label))",
    ),
    Migration::Additive(
        "CREATE TABLE _freshet_anchors (log BIGINT, partition_id BIGINT, record_offset BIGINT NOT NULL,
             leader_epoch BIGINT NOT NULL, PRIMARY KEY (log, partition_id))",
    ),
];

/// What tells an index from any other.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: String,
    pub created_ms: Millis,
    pub revision: usize,
}

impl Identity {
    /// Whether the ledger has had every migration that this release knows.
    pub fn is_current(&self) -> bool {
        self.revision >= MIGRATIONS.len()
    }
}

/// `None` if there is no ledger. One whose format is too new is refused.
pub fn identity(db: &mut dyn Connection) -> Result<Option<Identity>> {
    if has_ledger(db)? { read_identity(db, MIGRATIONS).map(Some) } else { Ok(None) }
}

/// Creates the ledger, or makes the migrations that it lacks.
pub fn migrate(
    db: &mut dyn Connection,
    migrations: &[Migration],
    may_break: bool,
    now: Millis,
) -> Result<Identity> {
    Counters::new(db).lock()?;
    let is_new = !has_ledger(db)?;
    if is_new {
        db.script(&create_sql(db.dialect(), now))?;
    }
    for (at, migration) in migrations.iter().enumerate().skip(read_identity(db, migrations)?.revision) {
        let (Migration::Additive(sql) | Migration::Breaking(sql)) = migration;
        if !is_new && matches!(migration, Migration::Breaking(_)) {
            let is_in_use = Controllers::new(db).all()?.values().any(|presence| presence.is_live(now));
            if is_in_use || !may_break {
                return Err(Error::conflict(
                    "the ledger needs a migration that earlier releases cannot work with",
                    "Stop every controller, back the index up, and run `freshet migrate`",
                ));
            }
        }
        db.script(sql)?;
        let mut counters = Counters::new(db);
        counters.raise(Counter::Revision, at as i64 + 1)?;
        counters.raise(Counter::Format, format_after(&migrations[..=at]))?;
    }
    read_identity(db, migrations)
}

fn has_ledger(db: &mut dyn Connection) -> Result<bool> {
    unmigrated::has_table(db, "_freshet_meta")
}

fn read_identity(db: &mut dyn Connection, migrations: &[Migration]) -> Result<Identity> {
    let mut counters = Counters::new(db);
    let format = counters.required(Counter::Format)?;
    let newest = format_after(migrations).max(LEDGER_FORMAT);
    if format > newest {
        let cause = format!("the ledger has format {format}, and this release reads up to {newest}");
        return Err(Error::conflict(cause, "Run the newer release of Freshet that wrote it"));
    }
    Ok(Identity {
        id: id_text(counters.required(Counter::Id)?),
        created_ms: counters.required(Counter::CreatedMs)?,
        revision: counters.get(Counter::Revision)? as usize,
    })
}

/// The format that these migrations demand. Each breaking one goes beyond any that `lock_out` may have set.
fn format_after(migrations: &[Migration]) -> i64 {
    match migrations.iter().filter(|migration| matches!(migration, Migration::Breaking(_))).count() {
        0 => 1,
        breaking => LEDGER_FORMAT + breaking as i64,
    }
}

/// The ledger before any migration.
fn create_sql(dialect: &dyn Dialect, now: Millis) -> String {
    let bytes = dialect.sql_type(&ColumnType::Bytes);
    let clustered = dialect.ledger().clustered;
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

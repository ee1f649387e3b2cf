//! Tables of the catalog that have the same rows, since one is a partition of the other in the index.
//!
//! Debezium snapshots a partitioned table and each of its partitions, and then sends changes under only one of
//! the two names. Delete markers and floors belong to one entry, so the other's snapshot could revive a row. Once
//! one side has deleted anything, the other's snapshot is therefore passed over. The first has its own.

use super::catalog::Catalog;
use crate::index::sql::{Connection, Lock, ReadCell};
use crate::index::table::Table;
use crate::model::{Millis, Result};

/// Waits for the relatives' writers, and keeps them out. Partitions of one table do not wait for each other.
pub fn lock(db: &mut dyn Connection, table: &Table) -> Result<()> {
    for above in table.relatives.iter().filter(|relative| relative.is_above) {
        db.lock(Lock::PartitionTree { root: &above.name, is_whole: false })?;
    }
    if table.relatives.iter().any(|relative| !relative.is_above) {
        db.lock(Lock::PartitionTree { root: &table.name, is_whole: true })?;
    }
    Ok(())
}

/// The time up to which the table's inserts are a snapshot that is no longer needed, or 0.
pub fn passed_over_ms(db: &mut dyn Connection, table: &Table) -> Result<Millis> {
    if table.relatives.is_empty() || table.floor.is_some() || table.horizon_ms > 0 {
        return Ok(0);
    }
    if db.finds("SELECT 1 FROM _freshet_notes WHERE table_id = $1 LIMIT 1", &[table.id.into()])? {
        return Ok(0);
    }
    let mut newest_ms = 0;
    for relative in &table.relatives {
        let Some(other) = Catalog::new(db).get_alone(&relative.name)? else { continue };
        if !other.sources().any(|theirs| table.sources().any(|own| are_of_one_schema(own, theirs))) {
            continue;
        }
        let notes =
            db.query("SELECT max(newest_ms) FROM _freshet_notes WHERE table_id = $1", &[other.id.into()])?;
        let floor_ms = other.floor.map_or(0, |floor| floor.timestamp_ms);
        newest_ms = newest_ms.max(notes[0].int(0)).max(floor_ms).max(other.horizon_ms);
    }
    Ok(newest_ms)
}

fn are_of_one_schema(a: &str, b: &str) -> bool {
    a != b && a.rsplit_once('.').zip(b.rsplit_once('.')).is_some_and(|((a, _), (b, _))| a == b)
}

//! Tables of the catalog that have the same rows, since one is a partition of the other in the index.
//!
//! Debezium snapshots a partitioned table and each of its partitions, and then sends changes under only one of
//! the two names. Delete markers and floors belong to one entry, so a write heeds its relatives' too. Otherwise a
//! late snapshot would revive rows.

use std::collections::{HashMap, HashSet};

use super::fold::Fold;
use super::notes::Notes;
use super::stored::StoredRows;
use crate::index::ledger::Catalog;
use crate::index::sql::{Connection, Lock};
use crate::index::table::Table;
use crate::model::{Key, Result, Version};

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

/// Leaves out the rows that a relative has deleted since, or that a truncate of the table above has.
pub fn leave_out_deleted(db: &mut dyn Connection, table: &Table, fold: &mut Fold<'_>) -> Result<()> {
    for relative in &table.relatives {
        let Some(other) = Catalog::new(db).get_alone(&relative.name)? else { continue };
        let keys: Vec<&Key> = fold.groups().map(|group| &group[0].key).collect();
        let mut notes = Notes::new(db, other.id);
        let noted = if other.key_names().eq(table.key_names()) {
            notes.keys_with_notes(&keys)?
        } else {
            HashSet::new()
        };
        let notes = notes.get(&noted.iter().collect::<Vec<_>>())?;
        let deletes: HashMap<Key, Version> =
            notes.into_iter().filter_map(|(key, note)| Some((key, note.deleted()?))).collect();
        let floor = if relative.is_above { other.floor } else { None };
        fold.retain(|key, change| {
            let version = change.version();
            change.op().is_removal()
                || (version.supersedes_any(floor) && version.supersedes_any(deletes.get(key).copied()))
        });
    }
    Ok(())
}

/// After a write, repeats any truncate of a partition that is newer than one of the changes. Those changes cannot be
/// left out beforehand, since only the database knows which partition takes a row.
pub fn truncate_again(db: &mut dyn Connection, table: &Table, fold: &Fold<'_>) -> Result<()> {
    for below in table.relatives.iter().filter(|relative| !relative.is_above) {
        let Some(partition) = Catalog::new(db).get_alone(&below.name)? else { continue };
        if let Some(floor) = partition.floor
            && fold.groups().flatten().any(|change| floor.supersedes(&fold.change(change).version()))
        {
            StoredRows::new(db, &partition).delete_below(floor)?;
        }
    }
    Ok(())
}

/// Applies a truncate of a table that has had no row under its own name, since its relatives may have written some.
pub fn truncate_unwritten(db: &mut dyn Connection, table: &Table, floor: Version) -> Result<()> {
    for relative in &table.relatives {
        if Catalog::new(db).get_alone(&relative.name)?.is_some_and(|other| other.is_created()) {
            return StoredRows::new(db, table).delete_below(floor);
        }
    }
    Ok(())
}

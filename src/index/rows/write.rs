//! Takes a selection's tables through the two steps of a write, in the order that the locks need.

use std::collections::BTreeSet;

use super::fold::{ChangeRef, Fold, Group};
use super::notes::Notes;
use super::resolve::{resolve, resolve_floor};
use super::stored::{StoredRows, check_row_security};
use crate::index::ledger::{Catalog, Suspicions};
use crate::index::sql::{Connection, Lock};
use crate::index::table::Table;
use crate::model::{Error, Key, Result, Selection, SortedBatch, TableSelection, Tablet, Version};

/// One key's changes, and the one of them that the first step wrote, if it wrote any.
struct KeyWrite<'a> {
    group: Group<'a>,
    whole_row: Option<ChangeRef<'a>>,
}

/// After an error, `blamed` names the table that it came from.
pub fn write(db: &mut dyn Connection, selection: &Selection<'_>, blamed: &mut Option<String>) -> Result<()> {
    let mut blame = |name: &str, error: Error| {
        *blamed = Some(name.to_owned());
        error.at(format!("table {name}"))
    };
    let mut folds = Vec::new();
    for changes in selection.tables() {
        let table = lock_table(db, changes).map_err(|error| blame(changes.name(), error))?;
        folds.push((Fold::new(&table, changes), table));
    }
    let mut keys = Vec::new();
    for (fold, table) in &folds {
        keys.push(write_whole_rows(db, table, fold).map_err(|error| blame(&table.name, error))?);
    }
    for ((fold, table), keys) in folds.iter().zip(&keys) {
        resolve_the_rest(db, table, fold, keys).map_err(|error| blame(&table.name, error))?;
    }
    for ((_, table), changes) in folds.iter().zip(selection.tables()) {
        let suspicions: BTreeSet<_> = changes.tablets().flat_map(|(_, tablet)| tablet.suspicions()).collect();
        for suspicion in suspicions {
            Suspicions::new(db).raise(table.id, suspicion)?;
        }
    }
    Ok(())
}

/// For a trial on a copy of a table: writes those of its changes that are whole rows, and touches no ledger.
pub fn write_rows_alone(db: &mut dyn Connection, table: &Table, tablets: &[Tablet]) -> Result<()> {
    let own = tablets.iter().filter(|tablet| tablet.shape().table == table.name);
    for changes in SortedBatch::new(own.cloned().collect()).all().tables() {
        let fold = Fold::new(table, changes);
        let rows: Vec<ChangeRef<'_>> =
            fold.groups().filter_map(|group| fold.ordinary_winner(group)).collect();
        upsert(db, table, &rows)?;
    }
    Ok(())
}

/// Locks a table, applies the newest truncate among the changes, and returns the table's entry.
fn lock_table(db: &mut dyn Connection, changes: &TableSelection<'_>) -> Result<Table> {
    let name = changes.name();
    // Were a truncate's lock shared, an older insert that is not yet committed would outlive it.
    db.lock(if changes.truncate().is_some() { Lock::AlterTable(name) } else { Lock::UseTable(name) })?;
    let mut shapes: Vec<_> = changes.tablets().map(|(_, tablet)| &**tablet.shape()).collect();
    shapes.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let mut table = match Catalog::new(db).get(name)? {
        Some(table) if shapes.iter().all(|shape| table.fits(shape)) => table,
        _ => return Err(Error::outage("it was dropped a moment ago", "It is made again")),
    };
    refuse_old_dump(&table, changes)?;
    if table.is_created() {
        check_row_security(db, &table)?;
    }
    if let Some(truncate) = changes.truncate()
        && truncate.supersedes_any(table.floor)
    {
        table.floor = Some(truncate);
        Catalog::new(db).store(&table)?;
        if table.is_created() {
            StoredRows::new(db, &table).delete_below(truncate)?;
            resolve_floor(db, &table)?;
        }
    }
    Ok(table)
}

/// A change from before the table's horizon could revive a row whose delete marker is gone. A dump that has one
/// is refused. A lane reads one only after a reset, and then goes on to read the delete again too.
fn refuse_old_dump(table: &Table, changes: &TableSelection<'_>) -> Result<()> {
    for (_, tablet) in changes.tablets().filter(|(_, tablet)| tablet.version(0).log == Version::LOAD_LOG) {
        if (0..tablet.rows()).any(|row| tablet.version(row).timestamp_ms < table.horizon_ms) {
            return Err(Error::bad_record(
                "the change is older than delete markers that have been dropped, so it could revive a deleted row",
                "Load a newer dump, or load this one into another table with table.name",
            ));
        }
    }
    Ok(())
}

/// The first step. Returns every key, in order.
fn write_whole_rows<'a>(
    db: &mut dyn Connection,
    table: &Table,
    fold: &'a Fold<'a>,
) -> Result<Vec<KeyWrite<'a>>> {
    let mut keys: Vec<KeyWrite<'a>> =
        fold.groups().map(|group| KeyWrite { group, whole_row: fold.ordinary_winner(group) }).collect();
    if db.dialect().has_row_locks() {
        // The writer that now holds the lock on the notes may need these rows, so they wait for the second step.
        let deferred = Notes::new(db, table.id).keys_with_live_notes(&keys_of_whole_rows(&keys))?;
        for key in keys.iter_mut().filter(|key| deferred.contains(&key.group[0].key)) {
            key.whole_row = None;
        }
    }
    let rows: Vec<ChangeRef<'_>> = keys.iter().filter_map(|key| key.whole_row).collect();
    upsert(db, table, &rows)?;
    Ok(keys)
}

fn upsert(db: &mut dyn Connection, table: &Table, rows: &[ChangeRef<'_>]) -> Result<()> {
    let width = table.columns.len();
    let value = |row: usize, at: usize| {
        if at < width { rows[row].value(at) } else { rows[row].version_bytes().into() }
    };
    StoredRows::new(db, table).upsert(rows.len(), &value)
}

/// The second step.
fn resolve_the_rest(
    db: &mut dyn Connection,
    table: &Table,
    fold: &Fold<'_>,
    keys: &[KeyWrite<'_>],
) -> Result<()> {
    db.lock(Lock::Notes(&table.name))?;
    let with_notes = Notes::new(db, table.id).keys_with_notes(&keys_of_whole_rows(keys))?;
    let rest = keys.iter().filter(|key| key.whole_row.is_none() || with_notes.contains(&key.group[0].key));
    resolve(db, table, fold, &rest.map(|key| key.group).collect::<Vec<_>>())
}

fn keys_of_whole_rows<'a>(keys: &[KeyWrite<'a>]) -> Vec<&'a Key> {
    keys.iter().filter(|key| key.whole_row.is_some()).map(|key| &key.group[0].key).collect()
}

//! Takes a selection's tables through the two steps of a write, in the order that the locks need.

use super::fold::{ChangeRef, Fold, Group};
use super::notes::Notes;
use super::resolve::{resolve, resolve_floor};
use super::stored::StoredRows;
use crate::index::ledger::Catalog;
use crate::index::sql::{Connection, Lock};
use crate::index::table::Table;
use crate::model::{Error, Key, Result, Selection, TableSelection, Version};

/// One key's changes, and the one of them that the first step wrote, if it wrote any.
struct KeyWrite<'a> {
    group: Group<'a>,
    whole_row: Option<ChangeRef<'a>>,
}

/// After an error, `suspect` names the table that it came from.
pub fn write(db: &mut dyn Connection, selection: &Selection<'_>, suspect: &mut Option<String>) -> Result<()> {
    let mut blame = |name: &str, error: Error| {
        *suspect = Some(name.to_owned());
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
    let width = table.columns.len();
    let value = |row: usize, at: usize| {
        if at < width { rows[row].value(at) } else { rows[row].version_bytes().into() }
    };
    StoredRows::new(db, table).upsert(rows.len(), &value)?;
    Ok(keys)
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

//! Takes a selection's tables through the two steps of a write, in the order that the locks need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fold::{ChangeRef, Fold, Group};
use super::notes::Notes;
use super::resolve::resolve;
use super::stored::{StoredRows, check_row_security};
use super::truncate::{is_discarded_wrongly, truncate};
use crate::index::ledger::{Catalog, Suspicions, relatives};
use crate::index::sql::{Connection, Lock};
use crate::index::table::Table;
use crate::model::{
    Error, Key, Op, Result, Selection, SortedBatch, Suspicion, SuspicionKind, TableSelection, Tablet, Version,
};

/// A table that is locked and truncated, and ready for its changes.
struct Target {
    table: Table,
    /// If any of the changes is not in the table's shape, all of them once they are.
    conformed: Option<SortedBatch>,
    /// The reasons that its truncates have given to suspect the whole table.
    doubts: Vec<SuspicionKind>,
}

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
    let mut targets = Vec::new();
    for changes in selection.tables() {
        targets.push(lock_table(db, changes).map_err(|error| blame(changes.name(), error))?);
    }
    let conformed: Vec<_> =
        targets.iter().map(|target| target.conformed.as_ref().map(SortedBatch::all)).collect();
    let mut folds = Vec::new();
    for ((target, conformed), given) in targets.iter().zip(&conformed).zip(selection.tables()) {
        let changes = conformed.as_ref().and_then(|conformed| conformed.tables().first()).unwrap_or(given);
        let mut suspicions: BTreeSet<Suspicion> = BTreeSet::new();
        let mut doubts = target.doubts.clone();
        let mut fold = Fold::new(&target.table, changes);
        leave_out_superseded(db, &target.table, &mut fold, &mut doubts)?;
        for (_, tablet) in given.tablets().chain(changes.tablets()) {
            suspicions.extend(tablet.suspicions().iter().cloned());
        }
        // What the archive holds was suspected when it was first written, and may have been acknowledged since.
        if given.tablets().any(|(_, tablet)| !tablet.shape().is_archived) {
            suspicions.extend(doubts.into_iter().map(|kind| Suspicion::new(Suspicion::EVERY_COLUMN, kind)));
        }
        folds.push((fold, &target.table, suspicions));
    }
    let mut keys = Vec::new();
    for (fold, table, _) in &folds {
        keys.push(write_whole_rows(db, table, fold).map_err(|error| blame(&table.name, error))?);
    }
    for ((fold, table, suspicions), keys) in folds.iter().zip(&keys) {
        resolve_the_rest(db, table, fold, keys).map_err(|error| blame(&table.name, error))?;
        for suspicion in suspicions {
            Suspicions::new(db).raise(table.id, suspicion)?;
        }
    }
    Ok(())
}

/// For a trial on a copy of a table: writes those of its changes that are whole rows, and touches no ledger.
pub fn write_rows_alone(db: &mut dyn Connection, table: &Table, tablets: &[Tablet]) -> Result<()> {
    let conformer = table.conformer();
    let own = tablets.iter().filter(|tablet| tablet.shape().table == table.name);
    let conformed = own.flat_map(|tablet| conformer.conform(tablet, 0..tablet.rows()));
    for changes in SortedBatch::new(conformed.collect()).all().tables() {
        let fold = Fold::new(table, changes);
        let rows: Vec<ChangeRef<'_>> =
            fold.groups().filter_map(|group| fold.ordinary_winner(group)).collect();
        upsert(db, table, &rows)?;
    }
    Ok(())
}

fn lock_table(db: &mut dyn Connection, changes: &TableSelection<'_>) -> Result<Target> {
    let name = changes.name();
    let has_changed = || Error::outage("it was dropped or altered a moment ago", "It is made ready again");
    // Were a truncate's lock shared, an older insert that is not yet committed would outlive it.
    db.lock(if changes.truncates().is_empty() { Lock::UseTable(name) } else { Lock::AlterTable(name) })?;
    let mut table = Catalog::new(db).get(name)?.ok_or_else(has_changed)?;
    relatives::lock(db, &table)?;
    let conformed = conform(&table, changes);
    let mut shapes: Vec<_> = match &conformed {
        Some(batch) => batch.tablets().iter().map(Tablet::shape).collect(),
        None => changes.tablets().map(|(_, tablet)| tablet.shape()).collect(),
    };
    shapes.dedup_by(|a, b| Arc::ptr_eq(a, b));
    if !shapes.iter().all(|shape| table.fits(shape)) {
        return Err(has_changed());
    }
    refuse_old_dump(&table, changes)?;
    if table.is_created() {
        check_row_security(db, &table)?;
    }
    let mut doubts = Vec::new();
    for &at in changes.truncates() {
        doubts.extend(truncate(db, &mut table, at)?);
    }
    Ok(Target { table, conformed, doubts })
}

/// `None` if the changes are in the table's shape as they are. Otherwise keys may change, so they are sorted again.
fn conform(table: &Table, changes: &TableSelection<'_>) -> Option<SortedBatch> {
    let conformer = table.conformer();
    if changes.tablets().all(|(_, tablet)| conformer.is_current(tablet)) {
        return None;
    }
    let mut rows: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for change in changes.changes() {
        rows.entry(change.at.tablet as usize).or_default().push(change.at.row as usize);
    }
    let selected = changes.tablets().filter_map(|(position, tablet)| Some((tablet, rows.get(&position)?)));
    let conformed = selected.flat_map(|(tablet, rows)| conformer.conform(tablet, rows.iter().copied()));
    Some(SortedBatch::new(conformed.collect()))
}

/// Leaves out the changes that a truncate has done away with, and a snapshot that a relative has made needless.
fn leave_out_superseded(
    db: &mut dyn Connection,
    table: &Table,
    fold: &mut Fold<'_>,
    doubts: &mut Vec<SuspicionKind>,
) -> Result<()> {
    let floors = table.floors();
    if !floors.is_empty() {
        let mut is_misdated = false;
        fold.retain(|change| {
            let Some(floor) = floors.hiding(change.version()) else { return true };
            is_misdated |= is_discarded_wrongly(change.version(), floor);
            false
        });
        doubts.extend(is_misdated.then_some(SuspicionKind::TruncateDatedAhead));
    }
    let passed_over_ms = relatives::passed_over_ms(db, table)?;
    let is_snapshot = || fold.groups().flatten().all(|change| fold.change(change).op() == Op::Create);
    if passed_over_ms > 0 && is_snapshot() {
        fold.retain(|change| change.version().timestamp_ms > passed_over_ms);
    }
    Ok(())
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

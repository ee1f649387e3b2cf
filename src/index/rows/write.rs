//! Takes a selection's tables through the two steps of a write, in the order that the locks need.

use std::collections::HashMap;

use super::fold::{ChangeRef, Fold, Group};
use super::notes::Notes;
use super::resolve::resolve;
use super::stored::StoredRows;
use super::target::{self, Folded, Target};
use super::witness::{self, Witness};
use super::{keyless, relatives};
use crate::index::ledger::Suspicions;
use crate::index::sql::{Connection, Guess, Lock};
use crate::index::table::Table;
use crate::model::{Error, Key, Result, Selection, SortedBatch};
use crate::policy::follow::Queue;

/// One key's changes, and the one of them that the first step wrote, if it wrote any.
struct KeyWrite<'a> {
    group: Group<'a>,
    whole_row: Option<ChangeRef<'a>>,
}

/// A key that the first step writes.
struct WholeRow<'a> {
    group: Group<'a>,
    row: ChangeRef<'a>,
}

/// `locked` has the entries of any tables that the caller has locked already. After an error, `blamed` names the
/// table that it came from.
pub fn write(
    db: &mut dyn Connection,
    selection: &Selection<'_>,
    locked: &HashMap<&str, Table>,
    queue: Queue,
    blamed: &mut Option<String>,
) -> Result<()> {
    let mut blame = |name: &str, error: Error| {
        *blamed = Some(name.to_owned());
        error.at(format!("table {name}"))
    };
    let mut targets = Vec::new();
    for changes in selection.tables() {
        let name = changes.name();
        let table = match locked.get(name) {
            Some(table) => Ok(table.clone()),
            None => target::lock(db, name, !changes.truncates().is_empty()),
        };
        let target = table.and_then(|table| Target::new(db, Table { queue, ..table }, changes));
        targets.push(target.map_err(|error| blame(name, error))?);
    }
    for target in targets.iter().filter(|target| witness::is_compared(&target.table)) {
        db.lock(Lock::Notes(&target.table.name))?;
    }
    let conformed: Vec<_> =
        targets.iter().map(|target| target.conformed.as_ref().map(SortedBatch::all)).collect();
    let mut folds = Vec::new();
    for ((target, conformed), given) in targets.iter().zip(&conformed).zip(selection.tables()) {
        let changes = conformed.as_ref().and_then(|conformed| conformed.tables().first()).unwrap_or(given);
        folds.push(target.fold(db, changes, given)?);
    }
    // A table's second step is cheaper straight after its first, while its pages are in the cache. But all the first
    // steps must come before any second step if there are row locks to order, or if the user's own tables may refer
    // to each other.
    let keeps_steps_apart =
        db.dialect().has_row_locks() || folds.iter().any(|folded| folded.table.is_adopted());
    for folds in folds.chunks(if keeps_steps_apart { usize::MAX } else { 1 }) {
        let mut keys = Vec::new();
        for Folded { table, fold, .. } in folds {
            let written = if table.is_keyless() { Ok(Vec::new()) } else { write_whole_rows(db, table, fold) };
            keys.push(written.map_err(|error| blame(&table.name, error))?);
        }
        for (Folded { table, fold, suspicions }, keys) in folds.iter().zip(&keys) {
            resolve_the_rest(db, table, fold, keys).map_err(|error| blame(&table.name, error))?;
            relatives::truncate_again(db, table, fold)?;
            for suspicion in suspicions {
                Suspicions::new(db).raise(table.id, suspicion)?;
            }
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
    let whole: Vec<WholeRow<'_>> =
        keys.iter().filter_map(|key| Some(WholeRow { group: key.group, row: key.whole_row? })).collect();
    let witness = Witness::of(db, table, whole.iter().map(|key| key.group[0].key.clone()))?;
    let rows = if db.may_guess(table, whole.len())? {
        write_on_guesses(db, table, fold, &whole)?
    } else {
        whole.iter().map(|key| key.row).collect()
    };
    StoredRows::new(db, table).upsert(rows.len(), &|row, at| rows[row].cell(at))?;
    witness.tell_of_whole_rows(db, &|row, at| whole[row].row.value(at))?;
    Ok(keys)
}

/// Writes whole rows by cheaper statements than the upsert, where those turn out to be right. Returns the other rows,
/// still in order.
fn write_on_guesses<'a>(
    db: &mut dyn Connection,
    table: &Table,
    fold: &Fold<'_>,
    whole: &[WholeRow<'a>],
) -> Result<Vec<ChangeRef<'a>>> {
    let Some((first, others)) = whole.split_first() else { return Ok(Vec::new()) };
    let mut stored = StoredRows::new(db, table);
    // One row is always upserted, so that a table which is locked, or has lost a column, its key or a grant, fails with
    // the upsert's own error.
    stored.upsert(1, &|_, at| first.row.cell(at))?;
    let guess_at = |group| if fold.begins_with_create(group) { Guess::AllNew } else { Guess::AllStored };
    let mut left: Vec<(Guess, ChangeRef<'a>)> =
        others.iter().map(|key| (guess_at(key.group), key.row)).collect();
    for guess in [Guess::AllStored, Guess::AllNew] {
        let rows: Vec<ChangeRef<'a>> =
            left.iter().filter(|(own, _)| *own == guess).map(|(_, row)| *row).collect();
        if stored.write_on_guess(guess, rows.len(), &|row, at| rows[row].cell(at))? {
            left.retain(|(own, _)| *own != guess);
        }
    }
    Ok(left.into_iter().map(|(_, row)| row).collect())
}

/// The second step.
fn resolve_the_rest(
    db: &mut dyn Connection,
    table: &Table,
    fold: &Fold<'_>,
    keys: &[KeyWrite<'_>],
) -> Result<()> {
    db.lock(Lock::Notes(&table.name))?;
    if table.is_keyless() {
        return keyless::write(db, table, fold);
    }
    let with_notes = Notes::new(db, table.id).keys_with_notes(&keys_of_whole_rows(keys))?;
    let rest = keys.iter().filter(|key| key.whole_row.is_none() || with_notes.contains(&key.group[0].key));
    resolve(db, table, fold, &rest.map(|key| key.group).collect::<Vec<_>>())
}

fn keys_of_whole_rows<'a>(keys: &[KeyWrite<'a>]) -> Vec<&'a Key> {
    keys.iter().filter(|key| key.whole_row.is_some()).map(|key| &key.group[0].key).collect()
}

//! Follows the statements that have altered a source table. The caller holds the exclusive lock on the table.

use super::fill::{self, Contents};
use super::reshape::reshape_columns;
use super::{columns, diagnose};
use crate::index::ledger::{Suspicions, lock_out_first_release, suspect_column, suspect_table};
use crate::index::rows::{Reviser, StoredRows};
use crate::index::sql::{Columns, Connection};
use crate::index::table::Table;
use crate::model::{AlterationKind, Column, ColumnType, Result, SuspicionKind, Tablet};
use crate::policy::history::Entry;

/// Enters what one statement did in the table's history, and does the same to the table.
pub fn statement(
    db: &mut dyn Connection,
    table: &mut Table,
    statement: &Tablet,
    may_merge: bool,
) -> Result<()> {
    let is_foreign = table.is_foreign(statement.version(0));
    if is_foreign && !may_merge {
        return Ok(());
    }
    let mut alterations = Vec::new();
    for alteration in statement.alterations() {
        match &alteration.kind {
            // The other source tables go on with the old name, and a key cannot have two.
            AlterationKind::Renamed { from, .. }
                if table.is_shared() && position(table, from).is_some_and(|at| table.key.contains(&at)) =>
            {
                suspect_table(db, table, SuspicionKind::UnfollowedStatement)?;
            }
            _ => alterations.push(alteration.clone()),
        }
    }
    let entered = table.history.enter(&alterations);
    if is_foreign {
        return Ok(());
    }
    for entry in &entered.to_apply {
        match &entry.alteration.kind {
            AlterationKind::Renamed { from, to } => {
                lock_out_first_release(db, "a renamed column")?;
                rename(db, table, from, to, entry)?;
            }
            AlterationKind::Added { column, ty, .. }
                if table.is_created() && table.history.dropped_columns().all(|dropped| dropped != column) =>
            {
                add(db, table, column, ty, entry)?
            }
            _ => {}
        }
    }
    for suspicion in &entered.suspicions {
        Suspicions::new(db).raise(table.id, suspicion)?;
    }
    Ok(())
}

/// Only MySQL's statements are followed, and its names ignore case.
fn position(table: &Table, name: &str) -> Option<usize> {
    table
        .position(name)
        .or_else(|| table.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name)))
}

fn add(db: &mut dyn Connection, table: &mut Table, name: &str, ty: &ColumnType, entry: &Entry) -> Result<()> {
    let Some(at) = position(table, name) else {
        return reshape_columns(db, table, vec![Column::new(name, ty.clone())]);
    };
    if table.key.contains(&at) {
        return Ok(());
    }
    // A column of this name was dropped earlier, or later changes have brought this one already.
    let own = &table.columns[at];
    let widened = Column::new(&own.name, own.ty.join(ty).unwrap_or(ColumnType::Text));
    reshape_columns(db, table, vec![widened])?;
    fill::older_rows(db, table, at, entry, Contents::InUse)
}

fn rename(db: &mut dyn Connection, table: &mut Table, from: &str, to: &str, entry: &Entry) -> Result<()> {
    if !table.is_created() {
        return Ok(());
    }
    let Some(old) = position(table, from) else { return Ok(()) };
    let new = position(table, to);
    let found = Columns::of(db, table)?;
    if new.is_none() && found.has(to) && !found.has(&table.columns[old].sql_name) {
        // Someone has already renamed the column in the index by hand.
        return columns::rename_in_entry(db, table, old, to, to.to_owned());
    }
    diagnose::check(db, table)?;
    let is_free = new.is_none() && !found.has(to);
    let reach = table.history.reach(entry, !is_free);
    let is_key = table.key.contains(&old);
    // Another source table, or a later column of this one, may go on using the old name.
    if is_free && !table.is_shared() && (is_key || !Reviser::new(db, table).has_rows_beyond(&reach)?) {
        return columns::rename(db, table, old, to);
    }
    if is_key || new.is_some_and(|new| table.key.contains(&new)) {
        return suspect_table(db, table, SuspicionKind::UnfollowedStatement);
    }
    // Notes refer to columns by position, so both stay, and the values move from one to the other.
    let own = &table.columns[old];
    let target = match new.map(|new| &table.columns[new]) {
        Some(other) => Column::new(&other.name, other.ty.join(&own.ty).unwrap_or(ColumnType::Text)),
        None => Column::new(to, own.ty.clone()),
    };
    let both = vec![Column::new(&own.name, target.ty.clone()), target];
    reshape_columns(db, table, both)?;
    let new = new.unwrap_or(table.columns.len() - 1);
    tracing::info!(table = table.sql_name, "moving the values of column {from} to {to}");
    if Reviser::new(db, table).move_column(old, new, &reach)? {
        return Ok(());
    }
    suspect_column(db, table, &table.columns[new].name, SuspicionKind::AlteredOutOfOrder)
}

/// For a table that is about to be adopted: makes the renames that were read before its first row.
pub fn earlier_renames(db: &mut dyn Connection, table: &Table) -> Result<()> {
    let entries = &table.history.entries;
    for (at, Entry { alteration, .. }) in entries.iter().enumerate() {
        let AlterationKind::Renamed { from, to } = &alteration.kind else { continue };
        let found = Columns::of(db, table)?;
        let is_own = alteration.at.source().is_some_and(|tag| table.sources_with(tag) > 0);
        if !is_own || !found.has(from) || found.has(to) {
            continue;
        }
        if !entries[at + 1..].iter().any(|later| later.alteration.kind.gives(from)) {
            columns::rename_in_database(db, table, from, to)?;
        } else if !StoredRows::new(db, table).is_empty()? {
            // The table may have been made before the statement, or after the name was given again.
            suspect_column(db, table, from, SuspicionKind::UnknownOlderValues)?;
        }
    }
    Ok(())
}

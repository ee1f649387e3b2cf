//! Follows the statements that have altered a source table. The caller holds the exclusive lock on the table.

use super::reshape::reshape_columns;
use super::{columns, diagnose, fill};
use crate::index::ledger::{Suspicions, lock_out_first_release};
use crate::index::rows::{Reviser, StoredRows};
use crate::index::sql::{Columns, Connection};
use crate::index::table::Table;
use crate::model::{AlterationKind, Column, ColumnType, Result, Suspicion, SuspicionKind, Tablet};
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
                suspect_table(db, table)?;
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

fn suspect_table(db: &mut dyn Connection, table: &Table) -> Result<()> {
    Suspicions::new(db).raise(table.id, &Suspicion::of_table(SuspicionKind::UnfollowedStatement))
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
    // A column of this name was dropped earlier, or later changes have brought this one already.
    let own_name = table.columns[at].name.clone();
    let ty = table.columns[at].ty.join(ty).unwrap_or(ColumnType::Text);
    if table.key.contains(&at) {
        return Ok(());
    }
    reshape_columns(db, table, vec![Column::new(&own_name, ty)])?;
    fill::older_rows(db, table, at, entry, fill::Column::InUse)
}

fn rename(db: &mut dyn Connection, table: &mut Table, from: &str, to: &str, entry: &Entry) -> Result<()> {
    let Some(old) = position(table, from).filter(|_| table.is_created()) else { return Ok(()) };
    let found = Columns::of(db, table)?;
    if position(table, to).is_none() && found.has(to) && !found.has(&table.columns[old].sql_name) {
        // Someone has made the same change to the mirror.
        return columns::rename_in_entry(db, table, old, to, to.to_owned());
    }
    if let Some(fault) = diagnose::fault(db, table)? {
        return Err(fault);
    }
    let is_free = position(table, to).is_none() && !found.has(to);
    let reach = table.history.reach(entry, !is_free);
    let is_key = table.key.contains(&old);
    // Another source table, or a later column of this one, may go on using the old name.
    if is_free && !table.is_shared() && (is_key || !Reviser::new(db, table).has_rows_beyond(&reach)?) {
        return columns::rename(db, table, old, to);
    }
    let new = position(table, to);
    if is_key || new.is_some_and(|new| table.key.contains(&new)) {
        return suspect_table(db, table);
    }
    // Notes refer to columns by position, so both stay, and the values move from one to the other.
    let own_ty = &table.columns[old].ty;
    let ty = new
        .map_or(Some(own_ty.clone()), |new| table.columns[new].ty.join(own_ty))
        .unwrap_or(ColumnType::Text);
    let names = [table.columns[old].name.as_str(), new.map_or(to, |new| &table.columns[new].name)];
    let both = names.map(|name| Column::new(name, ty.clone())).to_vec();
    reshape_columns(db, table, both)?;
    let new = new.unwrap_or(table.columns.len() - 1);
    tracing::info!(table = table.sql_name, "moving the values of column {from} to {to}");
    if Reviser::new(db, table).move_column(old, new, &reach)? {
        return Ok(());
    }
    Suspicions::new(db)
        .raise(table.id, &Suspicion::new(&table.columns[new].name, SuspicionKind::AlteredOutOfOrder))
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
            Suspicions::new(db).raise(table.id, &Suspicion::new(from, SuspicionKind::UnknownOlderValues))?;
        }
    }
    Ok(())
}

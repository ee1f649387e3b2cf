//! Follows the statements that have altered a source table. The caller holds the exclusive lock on the table.

use super::reshape::{fit_column_name, reshape_columns};
use super::{diagnose, fill};
use crate::index::ledger::{Suspicions, lock_out_first_release};
use crate::index::rows::Reviser;
use crate::index::sql::{Columns, Connection};
use crate::index::table::{Table, quote};
use crate::model::{AlterationKind, Column, ColumnType, Error, Result, Suspicion, SuspicionKind, Tablet};
use crate::policy::history::Entry;

/// Enters what one statement did in the table's history, and does the same to the table.
pub fn follow(db: &mut dyn Connection, table: &mut Table, statement: &Tablet, may_merge: bool) -> Result<()> {
    // A topic may have the statements of a table whose rows it does not have, such as a namesake in another database.
    let is_foreign =
        table.is_created() && statement.version(0).source().is_some_and(|tag| table.sources_with(tag) == 0);
    if is_foreign && !may_merge {
        return Ok(());
    }
    let entered = table.history.enter(statement.alterations());
    if is_foreign {
        return Ok(());
    }
    for entry in &entered.to_apply {
        match &entry.alteration.kind {
            AlterationKind::Renamed { from, to } => {
                lock_out_first_release(db, "a renamed column")?;
                rename(db, table, from, to, entry)?;
            }
            AlterationKind::Added { column, ty, .. } if table.is_created() => {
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
    // A column of this name was dropped earlier, or later changes have brought this one already.
    let own_name = table.columns[at].name.clone();
    let ty = table.columns[at].ty.join(ty).unwrap_or(ColumnType::Text);
    if table.key.contains(&at) {
        return Ok(());
    }
    reshape_columns(db, table, vec![Column::new(&own_name, ty)])?;
    fill::older_rows(db, table, at, entry, true)
}

fn rename(db: &mut dyn Connection, table: &mut Table, from: &str, to: &str, entry: &Entry) -> Result<()> {
    let Some(old) = position(table, from).filter(|_| table.is_created()) else { return Ok(()) };
    if let Some(fault) = diagnose::fault(db, table)? {
        return Err(fault);
    }
    let is_free = position(table, to).is_none() && !Columns::of(db, table)?.has(to);
    let reach = table.history.reach(entry, !is_free);
    let is_key = table.key.contains(&old);
    // Another source table, or a later column of this one, may go on using the old name.
    if is_free && !table.is_shared() && (is_key || !Reviser::new(db, table).has_rows_beyond(&reach)?) {
        return rename_column(db, table, old, to);
    }
    let new = position(table, to);
    if is_key || new.is_some_and(|new| table.key.contains(&new)) {
        let suspicion = Suspicion::new(Suspicion::EVERY_COLUMN, SuspicionKind::UnfollowedStatement);
        return Suspicions::new(db).raise(table.id, &suspicion);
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

pub fn rename_column(db: &mut dyn Connection, table: &mut Table, at: usize, to: &str) -> Result<()> {
    let sql_name = fit_column_name(table, to, db.dialect());
    let column = &table.columns[at];
    tracing::info!(table = table.sql_name, "renaming column {} to {sql_name}", column.sql_name);
    let sql =
        format!("ALTER TABLE {} RENAME COLUMN {} TO {}", table.quoted(), column.quoted(), quote(&sql_name));
    db.script(&sql).map_err(|error: Error| error.at(format!("renaming column {}", column.name)))?;
    Suspicions::new(db).rename(table.id, &column.name, to)?;
    let from = std::mem::replace(&mut table.columns[at].name, to.to_owned());
    table.columns[at].sql_name = sql_name;
    for name in table.indexes.values_mut().flat_map(|index| &mut index.columns).filter(|name| **name == from)
    {
        to.clone_into(name);
    }
    Ok(())
}

//! Gives a new column's value to the rows that were there before it.

use super::existing;
use crate::index::ledger::{Suspicions, lock_out_first_release};
use crate::index::rows::Reviser;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{AlterationKind, Result, Suspicion, SuspicionKind, Value};
use crate::policy::history::Entry;

/// The statement that adds the column with its value in every row, if every row is to have that. It writes to
/// none, so it takes no longer for a large table.
pub fn add_at_once(db: &mut dyn Connection, table: &Table, at: usize) -> Result<Option<String>> {
    let column = &table.columns[at];
    let Some((entry, fill)) = table.history.addition_of(&column.name) else { return Ok(None) };
    let reach = table.history.reach(entry, false);
    if fill.value == Value::Null
        || !fill.is_certain
        || existing::ask(db, |sql| sql.partition_root, &table.sql_name)?.is_some()
        || Reviser::new(db, table).has_rows_beyond(&reach)?
    {
        return Ok(None);
    }
    let dialect = db.dialect();
    Ok(Some(dialect.add_filled_column(
        table,
        column,
        &dialect.literal(&column.ty, value_of(entry, table, at)),
    )))
}

/// What the table's column held before its older rows are filled.
#[derive(Clone, Copy, PartialEq)]
pub enum Column {
    /// It has just been added.
    Empty,
    InUse,
}

/// Fills the rows that the addition reaches.
pub fn older_rows(
    db: &mut dyn Connection,
    table: &Table,
    at: usize,
    entry: &Entry,
    column: Column,
) -> Result<()> {
    let AlterationKind::Added { fill, .. } = &entry.alteration.kind else { return Ok(()) };
    let reach = table.history.reach(entry, column == Column::InUse);
    let is_null_already = fill.value == Value::Null && (column == Column::Empty || !reach.may_replace);
    if (is_null_already && fill.is_certain) || !Reviser::new(db, table).has_rows_to_fill(at, &reach)? {
        return Ok(());
    }
    if !fill.is_certain {
        let suspicion = Suspicion::new(&table.columns[at].name, SuspicionKind::UnknownOlderValues);
        Suspicions::new(db).raise(table.id, &suspicion)?;
    }
    if is_null_already {
        return Ok(());
    }
    lock_out(db)?;
    Reviser::new(db, table).fill_column(at, &value_of(entry, table, at), &reach)
}

pub fn lock_out(db: &mut dyn Connection) -> Result<()> {
    lock_out_first_release(db, "a new column's value in older rows")
}

/// The addition's value, as one of the type that the column has today.
fn value_of(entry: &Entry, table: &Table, at: usize) -> Value<'static> {
    match &entry.alteration.kind {
        AlterationKind::Added { ty, fill, .. } => table.columns[at].ty.converted(ty, fill.value.clone()),
        _ => Value::Null,
    }
}

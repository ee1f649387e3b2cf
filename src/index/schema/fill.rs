//! Gives a new column's value to the rows that were there before it.

use super::existing;
use crate::index::ledger::{lock_out_first_release, suspect_column};
use crate::index::rows::Reviser;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{AlterationKind, Result, SuspicionKind, Value};
use crate::policy::history::Entry;

/// What release 0.1 would mishandle.
const REASON: &str = "a new column's value in older rows";

/// What a column holds when its older rows come to be filled.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    /// It has just been added, and is NULL in every row.
    Empty,
    /// It has just been added by the statement that [`add_at_once`] gives.
    Filled,
    /// It was there already, and may hold anything.
    InUse,
}

/// The statement that adds the column with its value in every row, if every row is to have that value. The statement
/// rewrites no row, so it takes no longer for a large table.
pub fn add_at_once(db: &mut dyn Connection, table: &Table, at: usize) -> Result<Option<String>> {
    let column = &table.columns[at];
    let Some((entry, _)) = table.history.addition_of(&column.name) else { return Ok(None) };
    let AlterationKind::Added { ty, fill, .. } = &entry.alteration.kind else { return Ok(None) };
    let reach = table.history.reach(entry, false);
    if fill.value == Value::Null
        || !fill.is_certain
        || existing::ask(db, |sql| sql.partition_root, &table.sql_name)?.is_some()
        || Reviser::new(db, table).has_rows_beyond(&reach)?
    {
        return Ok(None);
    }
    let literal = db.dialect().literal(&column.ty, column.ty.converted(ty, fill.value.clone()));
    Ok(Some(db.dialect().add_filled_column(table, column, &literal)))
}

/// Fills the column at `at` in the rows that are older than its addition, which is `entry`.
pub fn older_rows(
    db: &mut dyn Connection,
    table: &Table,
    at: usize,
    entry: &Entry,
    contents: Contents,
) -> Result<()> {
    let AlterationKind::Added { ty, fill, .. } = &entry.alteration.kind else { return Ok(()) };
    if contents == Contents::Filled {
        return lock_out_first_release(db, REASON);
    }
    let reach = table.history.reach(entry, contents == Contents::InUse);
    let is_null_already = fill.value == Value::Null && (contents == Contents::Empty || !reach.may_replace);
    if (is_null_already && fill.is_certain) || !Reviser::new(db, table).has_rows_to_fill(at, &reach)? {
        return Ok(());
    }
    let column = &table.columns[at];
    if !fill.is_certain {
        suspect_column(db, table, &column.name, SuspicionKind::UnknownOlderValues)?;
    }
    if is_null_already {
        return Ok(());
    }
    lock_out_first_release(db, REASON)?;
    Reviser::new(db, table).fill_column(at, &column.ty.converted(ty, fill.value.clone()), &reach)
}

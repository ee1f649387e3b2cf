//! Gives new columns the types in which they compare and sort as at the source.

use itertools::Itertools;

use super::enums::can_be_labels;
use super::existing;
use crate::index::ledger::{check_first_release_gone, lock_out_first_release};
use crate::index::sql::{Connection, Dialect};
use crate::index::table::Table;
use crate::model::{Column, Nature, Response, Result};

/// What release 0.1 would mishandle.
const REASON: &str = "a column that compares or sorts in its own way";

/// The nature of a column that a table is about to get, or that is about to become one of decimals.
pub fn choose(dialect: &dyn Dialect, table: &Table, column: &Column, is_key: bool) -> Option<Nature> {
    let wants_numbers = table.history.rules.values().any(|rules| rules.has_numeric_decimals);
    let nature = column.nature.clone().or(wants_numbers.then_some(Nature::Number))?;
    let is_allowed = match &nature {
        Nature::Padded => true,
        Nature::Enum { labels, .. } => !is_key && can_be_labels(labels),
        Nature::Number => !is_key,
    };
    (is_allowed && column.ty.may_have(&nature) && dialect.type_for(&nature).is_some()).then_some(nature)
}

/// While release 0.1 runs beside this one, new columns do without their natures rather than wait for it to go.
pub fn allow(db: &mut dyn Connection, old: &Table, table: &mut Table) -> Result<()> {
    let is_new = |at: &usize| {
        table.columns[*at].nature.is_some() && old.columns.get(*at).is_none_or(|was| was.nature.is_none())
    };
    let new = (0..table.columns.len()).filter(is_new).collect_vec();
    if new.is_empty() {
        return Ok(());
    }
    // A table that the user has made keeps its own types, so it is no reason to lock that release out.
    let is_adopted = !old.is_created() && existing::relation(db, &table.sql_name)?.is_some();
    match check_first_release_gone(db, REASON) {
        Ok(()) if !is_adopted => return lock_out_first_release(db, REASON),
        Err(error) if error.response() != Response::Retry => return Err(error),
        _ => {}
    }
    for at in new {
        table.columns[at].nature = None;
    }
    Ok(())
}

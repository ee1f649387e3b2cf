//! Replaces rows without touching the table's secondary indexes.
//!
//! SQLite deletes and inserts an index's entry whenever a statement sets one of its columns, even to the value that it
//! has. Most updates leave those columns as they are. So each row is first tried with a statement that sets only the
//! other columns, and that finds the row only if the indexed ones are unchanged.

use itertools::Itertools;

use super::dialect::{has_key, parameter, read};
use crate::index::sql::connection::{Connection, ReadCell};
use crate::index::table::{Table, VERSION};
use crate::model::{Physical, Result, Version};

/// For fewer rows, asking about the table costs more than is saved. Tests take this path at every size.
pub const MIN_ROWS: usize = if cfg!(test) { 1 } else { 16 };
/// The statement is given up for a batch once it has missed this many more rows than it has found.
pub const MAX_EXTRA_MISSES: isize = 64;

/// Whether the table has a secondary index and no trigger. An upsert fires an insert's triggers even for a row that it
/// updates, so a trigger could tell the two apart.
pub fn suits(db: &mut dyn Connection, table: &Table) -> Result<bool> {
    let sql = "SELECT 1 FROM pragma_index_list($1) WHERE origin = 'c' AND NOT EXISTS (
        SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = $1 COLLATE NOCASE)";
    db.finds(sql, &[table.sql_name.as_str().into()])
}

/// The statement that is tried first. It takes the upsert's parameters, and any row that it changes ends up as the
/// upsert would have left it. `None` if it would spare no index.
pub fn update(db: &mut dyn Connection, table: &Table) -> Result<Option<String>> {
    let sql = "SELECT c.name FROM pragma_index_list($1) i, pragma_index_info(i.name) c";
    let indexed = db.query(sql, &[table.sql_name.as_str().into()])?;
    // A column that has widened may hold 1 where the change has 1.0. Those are equal, so floats are always set.
    let is_kept = |&at: &usize| {
        let column = &table.columns[at];
        column.ty.physical() != Physical::Float && indexed.iter().any(|row| row.text(0) == column.sql_name)
    };
    let (kept, set): (Vec<usize>, Vec<usize>) = table.updated_columns().partition(is_kept);
    if kept.is_empty() {
        return Ok(None);
    }
    let version = parameter(table.columns.len());
    let updates = set.iter().map(|&at| format!("{} = {}", table.columns[at].quoted(), parameter(at)));
    // A column's own collation may overlook a difference, such as in trailing spaces.
    let mut are_unchanged =
        kept.iter().map(|&at| format!("{} IS {} COLLATE BINARY", read(&table.columns[at]), parameter(at)));
    // `= 1` hides those tests from the planner, which might otherwise search one of the indexes in place of the key.
    Ok(Some(format!(
        "UPDATE {} AS t SET {} WHERE {} AND ({}) = 1 AND {}",
        table.quoted(),
        updates.chain([format!("{VERSION} = {version}")]).join(", "),
        has_key(table, table.key.iter().copied()),
        are_unchanged.join(" AND "),
        Version::supersedes_sql(&version, &format!("t.{VERSION}")),
    )))
}

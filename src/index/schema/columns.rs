//! Names a table's columns in the database, and renames them.

use crate::index::ledger::{Suspicions, all_rows_changed, own_columns};
use crate::index::sql::{Columns, Connection, Dialect};
use crate::index::table::{Table, TableColumn, quote};
use crate::model::{Error, RESERVED_PREFIX, Result};

/// The name in the database for the source's column of this name: one that the database takes, and that no other
/// column has.
pub fn fit_column_name(table: &Table, name: &str, dialect: &dyn Dialect) -> String {
    let name = table.history.stored_name(name);
    let is_taken = dialect.is_reserved_column_name(name)
        || table.columns.iter().any(|other| dialect.same_name(&other.sql_name, name));
    fit_name(dialect, name, is_taken)
}

/// Refuses a rename that would give two columns one name.
pub fn check_stored_name(table: &Table, name: &str, dialect: &dyn Dialect) -> Result<()> {
    let wanted = table.history.stored_name(name);
    let clashes = |other: &&TableColumn| {
        let theirs = table.history.stored_name(&other.name);
        other.name != name && dialect.same_name(theirs, wanted) && (wanted != name || theirs != other.name)
    };
    let Some(other) = table.columns.iter().find(clashes) else { return Ok(()) };
    Err(Error::conflict(
        format!("columns {} and {name} would both be called {wanted}", other.name),
        "Give one of them another name with table.column.NAME.rename",
    ))
}

pub fn fit_name(dialect: &dyn Dialect, name: &str, is_taken: bool) -> String {
    let fitted = dialect.fit_name(name, is_taken);
    if fitted != name {
        tracing::warn!(name, stored_as = fitted, "the name is too long or clashes with another");
    }
    fitted
}

pub fn rename(db: &mut dyn Connection, table: &mut Table, at: usize, to: &str) -> Result<()> {
    let mut sql_name = table.columns[at].sql_name.clone();
    if sql_name != table.history.stored_name(to) {
        sql_name = fit_column_name(table, to, db.dialect());
        rename_in_database(db, table, &table.columns[at].sql_name, &sql_name)?;
    }
    rename_in_entry(db, table, at, to, sql_name)
}

/// Gives the columns at these positions the names that the rules now want. They may swap names.
pub fn rename_as_ruled(db: &mut dyn Connection, table: &mut Table, columns: &[usize]) -> Result<()> {
    let found = Columns::of(db, table)?;
    let mut to_rename = Vec::new();
    for &at in columns {
        let TableColumn { name, sql_name, .. } = &table.columns[at];
        check_stored_name(table, name, db.dialect())?;
        let wanted = table.history.stored_name(name).to_owned();
        // Someone may already have renamed the column in the index by hand.
        if !found.has(sql_name) && found.has(&wanted) {
            table.columns[at].sql_name = wanted;
            continue;
        }
        let aside = format!("{RESERVED_PREFIX}_aside_{at}");
        rename_in_database(db, table, sql_name, &aside)?;
        table.columns[at].sql_name = aside;
        to_rename.push(at);
    }
    for at in to_rename {
        let sql_name = fit_column_name(table, &table.columns[at].name, db.dialect());
        rename_in_database(db, table, &table.columns[at].sql_name, &sql_name)?;
        table.columns[at].sql_name = sql_name;
    }
    Ok(())
}

pub fn rename_in_database(db: &mut dyn Connection, table: &Table, from: &str, to: &str) -> Result<()> {
    tracing::info!(table = table.sql_name, "renaming column {from} to {to}");
    let sql = format!("ALTER TABLE {} RENAME COLUMN {} TO {}", table.quoted(), quote(from), quote(to));
    db.script(&sql).map_err(|error| error.at(format!("renaming column {from}")))?;
    all_rows_changed(db, table)
}

pub fn rename_in_entry(
    db: &mut dyn Connection,
    table: &mut Table,
    at: usize,
    to: &str,
    sql_name: String,
) -> Result<()> {
    let from = std::mem::replace(&mut table.columns[at].name, to.to_owned());
    table.columns[at].sql_name = sql_name;
    for name in table.indexes.values_mut().flat_map(|index| &mut index.columns).filter(|name| **name == from)
    {
        to.clone_into(name);
    }
    if table.history.excluded.remove(&from) {
        table.history.excluded.insert(to.to_owned());
    }
    own_columns::forget_spellings(db, table.id)?;
    Suspicions::new(db).rename(table.id, &from, to)
}

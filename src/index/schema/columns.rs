//! Names a table's columns in the database, and renames them.

use crate::index::ledger::{Suspicions, own_columns};
use crate::index::sql::{Connection, Dialect};
use crate::index::table::{Table, quote};
use crate::model::Result;

/// A name for a new column that the database takes, and that no other column has.
pub fn fit_column_name(table: &Table, name: &str, dialect: &dyn Dialect) -> String {
    let is_taken = dialect.is_reserved_column_name(name)
        || table.columns.iter().any(|other| dialect.same_name(&other.sql_name, name));
    fit_name(dialect, name, is_taken)
}

pub fn fit_name(dialect: &dyn Dialect, name: &str, is_taken: bool) -> String {
    let fitted = dialect.fit_name(name, is_taken);
    if fitted != name {
        tracing::warn!(name, stored_as = fitted, "the name is too long or clashes with another");
    }
    fitted
}

pub fn rename(db: &mut dyn Connection, table: &mut Table, at: usize, to: &str) -> Result<()> {
    let sql_name = fit_column_name(table, to, db.dialect());
    rename_in_database(db, table, &table.columns[at].sql_name, &sql_name)?;
    rename_in_entry(db, table, at, to, sql_name)
}

pub fn rename_in_database(db: &mut dyn Connection, table: &Table, from: &str, to: &str) -> Result<()> {
    tracing::info!(table = table.sql_name, "renaming column {from} to {to}");
    let sql = format!("ALTER TABLE {} RENAME COLUMN {} TO {}", table.quoted(), quote(from), quote(to));
    db.script(&sql).map_err(|error| error.at(format!("renaming column {from}")))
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

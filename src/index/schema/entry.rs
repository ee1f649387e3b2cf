//! Locks a table in order to change it, and makes its entry in the catalog if it has none.

use super::columns::fit_name;
use super::existing;
use crate::index::ledger::{Catalog, Counter, Counters};
use crate::index::rows::tables_with_notes;
use crate::index::sql::{Columns, Connection, Lock};
use crate::index::table::{Table, VERSION};
use crate::model::{Error, ErrorKind, Result, TableId};

/// Takes the table's exclusive lock. If the catalog has no entry for it, this gives a new one.
pub fn lock_entry(db: &mut dyn Connection, name: &str) -> Result<Table> {
    db.lock(Lock::AlterTable(name))?;
    if let Some(table) = Catalog::new(db).get(name)? {
        return Ok(table);
    }
    // The lock on the counters also keeps two new tables from being given one name.
    let id = TableId(Counters::new(db).increment(Counter::Table)?);
    // Reading every entry for each new table would take quadratic time.
    let may_clash = existing::relation(db, name)?.is_some() || Catalog::new(db).has_name_like(name)?;
    let others = if may_clash { Catalog::new(db).all()? } else { Vec::new() };
    let entry = Table { id, ..new_entry(db, name, &others) };
    refuse_lost_entry(db, &entry)?;
    Ok(entry)
}

/// No single record is to blame if the database refuses a change to the whole table.
pub fn of_whole_table(mut error: Error, name: &str) -> Error {
    if error.kind == ErrorKind::BadRecord {
        error.kind = ErrorKind::Conflict;
    }
    error.at(format!("table {name}"))
}

/// A table that has versions may be a copy, which is adopted like any other. But if there are also notes that
/// belong to no table, its own entry has been deleted, and to go on without its delete markers could revive rows.
fn refuse_lost_entry(db: &mut dyn Connection, entry: &Table) -> Result<()> {
    if !Columns::of(db, entry)?.has(VERSION) {
        return Ok(());
    }
    let others = Catalog::new(db).all()?;
    if tables_with_notes(db)?.iter().all(|id| others.iter().any(|other| other.id == *id)) {
        return Ok(());
    }
    Err(Error::damaged(
        format!("_freshet_tables has lost the entry of table {}", entry.name),
        format!(
            "Restore the index from a backup. Or run `ALTER TABLE {} DROP COLUMN {VERSION}`, and then `freshet \
             topic reset` for each topic that fills the table",
            entry.quoted()
        ),
    ))
}

/// An entry with no id or columns yet, and a name in the database that none of the `others` uses.
pub fn new_entry(db: &dyn Connection, name: &str, others: &[Table]) -> Table {
    let dialect = db.dialect();
    let is_taken = others.iter().any(|other| {
        dialect.same_name(&other.sql_name, name)
            || other.indexes.values().any(|index| dialect.same_name(&index.sql_name, name))
    });
    let allowed = if dialect.is_reserved_table_name(name) { format!("_{name}") } else { name.to_owned() };
    let sql_name = fit_name(dialect, &allowed, is_taken);
    Table { name: name.to_owned(), schema: db.schema_for(&sql_name), sql_name, ..Table::default() }
}

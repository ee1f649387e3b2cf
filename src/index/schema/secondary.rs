//! Secondary indexes. They are never unique: while a gap is open, a new row and a stale one may share a value.

use super::existing;
use crate::config::TableSettings;
use crate::index::sql::{Connection, index_definition};
use crate::index::table::{SecondaryIndex, Table, quote};
use crate::model::{Error, Result};

/// How an index is added to a table that may have rows.
#[derive(Clone, Copy, PartialEq)]
pub enum IndexBuilds {
    /// By the transaction that alters the table, while its writers wait.
    InTransaction,
    /// Later, by a thread of its own, while writes go on.
    Concurrently,
}

/// An index that the properties ask for.
pub struct Wanted<'a> {
    /// The `NAME` of `table.index.NAME`.
    pub label: &'a str,
    pub columns: &'a [String],
}

/// The indexes that the table lacks, or has on other columns. One waits until the table has its columns: on a
/// topic with several tables, some never will.
pub fn unbuilt<'a>(table: &Table, settings: &'a TableSettings) -> Vec<Wanted<'a>> {
    let mut unbuilt = Vec::new();
    for (label, columns) in &settings.indexes {
        let is_built = table.indexes.get(label).is_some_and(|built| built.columns == *columns);
        if table.is_created() && !is_built && columns.iter().all(|column| table.position(column).is_some()) {
            unbuilt.push(Wanted { label, columns });
        }
    }
    unbuilt
}

/// Why each index that lacks a column is not built.
pub fn waiting(table: &Table, settings: &TableSettings) -> Vec<Error> {
    let mut reasons = Vec::new();
    for (label, columns) in &settings.indexes {
        if table.is_created()
            && let Some(column) = columns.iter().find(|column| table.position(column).is_none())
        {
            reasons.push(Error::conflict(
                format!("table.index.{label} is not built here: there is no column {column} yet"),
                "Check its spelling, unless it is meant for another table",
            ));
        }
    }
    reasons
}

pub fn warn_of_waiting(table: &Table, settings: &TableSettings) {
    for reason in waiting(table, settings) {
        tracing::warn!(table = table.name, "{reason}");
    }
}

/// Builds what the table lacks, in this transaction, and records that in its entry.
pub fn build(db: &mut dyn Connection, table: &mut Table, settings: &TableSettings) -> Result<()> {
    for wanted in unbuilt(table, settings) {
        if let Some(outdated) = table.indexes.remove(wanted.label) {
            drop_if_ours(db, table, &outdated)?;
        }
        let index = SecondaryIndex::new(free_name(db, table, wanted.label)?, wanted.columns);
        tracing::info!(table = table.sql_name, index = index.sql_name, "building index");
        db.script(&format!("CREATE INDEX {}", index_definition(table, &index)))?;
        table.indexes.insert(wanted.label.to_owned(), index);
    }
    Ok(())
}

pub fn drop_if_ours(db: &mut dyn Connection, table: &Table, index: &SecondaryIndex) -> Result<()> {
    if existing::is_as_built(db, table, index)? {
        db.script(&format!("DROP INDEX {}", quote(&index.sql_name)))?;
    }
    Ok(())
}

/// A name for an index that nothing in the database has.
pub fn free_name(db: &mut dyn Connection, table: &Table, label: &str) -> Result<String> {
    let wanted = format!("{}_{label}_idx", table.sql_name);
    let mut name = db.dialect().fit_name(&wanted, false);
    let mut longer = wanted;
    while existing::relation(db, &name)?.is_some() {
        name = db.dialect().fit_name(&longer, true);
        longer.push('_');
    }
    Ok(name)
}

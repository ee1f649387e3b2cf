//! Records which of a table's columns the include and exclude lists in its properties have come to leave out.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::config::TableSettings;
use crate::index::ledger::{Suspicions, suspect_column};
use crate::index::rows::StoredRows;
use crate::index::sql::{Columns, Connection};
use crate::index::table::Table;
use crate::model::{Result, SuspicionKind, Tablet};

/// The columns that the lists leave out, and that none of these changes has. There are none if several topics fill
/// the table, or for a dump that is loaded into a topic's table, since each has its own lists.
fn excluded(table: &Table, tablets: &[&Tablet], settings: &TableSettings) -> BTreeSet<String> {
    let mut topics = table.topics().chain(tablets.iter().map(|tablet| tablet.shape().origin.topic.as_str()));
    if settings.columns.is_empty() || !topics.all_equal() {
        return BTreeSet::new();
    }
    let is_left_out = |name: &&str| {
        let is_brought = |tablet: &&Tablet| {
            !tablet.shape().is_archived && tablet.shape().columns.iter().any(|column| column.name == *name)
        };
        let mut origins = table.origins.iter().filter(|origin| origin.has_rows());
        !tablets.iter().any(is_brought) && origins.all(|origin| !settings.keeps_column(origin, name))
    };
    let others =
        table.columns.iter().enumerate().filter(|(at, column)| !table.key.contains(at) && !column.is_own());
    let names = others.map(|(_, column)| &column.name);
    names.filter(|name| table.history.names_of(name).iter().all(is_left_out)).cloned().collect()
}

/// The columns that the history is to have as excluded. Only a change that brings a column lets it in again, since a
/// command may have been given other properties than the controllers have.
pub fn wanted(table: &Table, tablets: &[&Tablet], settings: &TableSettings) -> BTreeSet<String> {
    // Rows that Freshet states have every column of the table, whatever the lists say.
    if tablets.iter().any(|tablet| tablet.version(0).is_restated() && !tablet.shape().is_archived) {
        return table.history.excluded.clone();
    }
    let is_brought = |name: &String| {
        let names = table.history.names_of(name);
        let mut shapes = tablets.iter().map(|tablet| tablet.shape()).filter(|shape| !shape.is_archived);
        shapes.any(|shape| shape.columns.iter().any(|column| names.contains(&column.name.as_str())))
    };
    let kept = table.history.excluded.iter().filter(|name| !is_brought(name)).cloned();
    kept.chain(excluded(table, tablets, settings)).collect()
}

/// The caller holds the exclusive lock on the table.
pub fn follow(db: &mut dyn Connection, table: &mut Table, wanted: BTreeSet<String>) -> Result<()> {
    for name in wanted.symmetric_difference(&table.history.excluded) {
        let Some(column) = table.position(name).map(|at| &table.columns[at]) else { continue };
        if !wanted.contains(name) {
            Suspicions::new(db)
                .withdraw(table.id, |it| it.column == *name && it.kind == SuspicionKind::Excluded)?;
            suspect_column(db, table, name, SuspicionKind::UnknownOlderValues)?;
        } else if Columns::of(db, table)?.has(&column.sql_name)
            && StoredRows::new(db, table).has_any(&format!("{} IS NOT NULL", column.quoted()))?
        {
            suspect_column(db, table, name, SuspicionKind::Excluded)?;
        }
    }
    table.history.excluded = wanted;
    Ok(())
}

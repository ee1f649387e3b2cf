//! Makes the types of enum columns, and keeps their labels up to date.

use std::collections::HashSet;

use itertools::Itertools;

use super::dependents::Dependents;
use super::secondary;
use crate::index::ledger::Counters;
use crate::index::sql::{Connection, Dialect, ReadCell};
use crate::index::table::{Table, TableColumn, quote};
use crate::model::{ColumnType, Nature, Response, Result, Tablet};

/// The longest label that PostgreSQL allows. A column with a longer one, or with too many, is stored as plain text.
const MAX_LABEL_BYTES: usize = 63;
const MAX_LABELS: usize = 2000;
/// Only PostgreSQL has enums.
const LABELS: &str = "SELECT enumlabel::text FROM pg_enum
    WHERE enumtypid = to_regtype(format('%I.%I', current_schema(), $1)) ORDER BY enumsortorder";

/// Makes the column's type, if it has one of its own that the database lacks.
pub fn make_type(db: &mut dyn Connection, column: &TableColumn) -> Result<()> {
    let Some(Nature::Enum { name, labels }) = column.nature() else { return Ok(()) };
    // Another table may be making the same one.
    Counters::new(db).lock()?;
    let sql = "SELECT 1 WHERE to_regtype(format('%I.%I', current_schema(), $1)) IS NOT NULL";
    if db.finds(sql, &[name.as_str().into()])? {
        return Ok(());
    }
    let labels = labels.iter().map(|label| literal(db.dialect(), label)).join(", ");
    db.script(&format!("CREATE TYPE {} AS ENUM ({labels})", quote(name)))
}

/// Whether [`follow_labels`] would have anything to do.
pub fn has_new_labels(table: &Table, tablet: &Tablet) -> bool {
    (0..table.columns.len()).any(|at| news(table, at, tablet).is_some())
}

/// To be called once the table fits the tablet. A new label can be used only once this has committed.
pub fn follow_labels(db: &mut dyn Connection, table: &mut Table, tablet: &Tablet) -> Result<()> {
    for at in 0..table.columns.len() {
        match news(table, at, tablet) {
            Some(News::Labels(all)) => relabel(db, table, at, all)?,
            Some(News::NoEnum) => change_type(db, table, at, None)?,
            None => {}
        }
    }
    Ok(())
}

/// Adding a label takes no time. Putting labels in another order takes a new type, and rewrites the table.
fn relabel(db: &mut dyn Connection, table: &mut Table, at: usize, all: Vec<String>) -> Result<()> {
    let dialect = db.dialect();
    let Some(Nature::Enum { name, labels }) = &mut table.columns[at].nature else { return Ok(()) };
    for (position, label) in all.iter().enumerate().filter(|(_, label)| !labels.contains(label)) {
        let next = all[position..].iter().find(|next| labels.contains(next));
        let before = next.map(|next| format!("BEFORE {}", literal(dialect, next))).unwrap_or_default();
        db.script(&format!(
            "ALTER TYPE {} ADD VALUE IF NOT EXISTS {} {before}",
            quote(name),
            literal(dialect, label)
        ))?;
    }
    labels.clone_from(&all);
    // Another table that has the type may have added a label in another place.
    let stored = db.query(LABELS, &[name.as_str().into()])?;
    if stored.iter().map(|row| row.text(0)).filter(|label| all.iter().any(|own| own == label)).eq(&all) {
        return Ok(());
    }
    let mut changed = table.clone();
    db.script("SAVEPOINT reordering")?;
    match change_type(db, &mut changed, at, Some(Nature::of_labels(all))) {
        Ok(()) => *table = changed,
        Err(error) if error.response() == Response::Retry => return Err(error),
        // The values are right all the same, so this is no reason to stop the topic.
        Err(error) => {
            let column = &table.columns[at].sql_name;
            tracing::warn!(
                table = table.sql_name,
                column,
                "its labels stay in their old order: {}",
                error.cause
            );
            db.script("ROLLBACK TO reordering")?;
        }
    }
    db.script("RELEASE reordering")
}

fn change_type(db: &mut dyn Connection, table: &mut Table, at: usize, nature: Option<Nature>) -> Result<()> {
    // An index's condition may hold labels of the old type. The indexes that are still declared are built again later.
    secondary::drop_all_using(db, table, at)?;
    table.columns[at].nature = nature;
    table.columns[at].sql_type = db.dialect().column_type(&table.columns[at]);
    let column = &table.columns[at];
    make_type(db, column)?;
    let script = db.dialect().widen_column(table, column, &ColumnType::Text).unwrap_or_default();
    Dependents::of(db, table, Some(&column.sql_name))?.around(db, &script)
}

enum News {
    /// All of them, in order.
    Labels(Vec<String>),
    NoEnum,
}

/// What a tablet shows about the column at this position that the table does not know, if that is an enum.
fn news(table: &Table, at: usize, tablet: &Tablet) -> Option<News> {
    let Some(Nature::Enum { labels, .. }) = table.columns[at].nature() else { return None };
    let shape = tablet.shape();
    let names = table.history.names_of(&table.columns[at].name);
    let (own, column) = shape.columns.iter().find_position(|column| names.contains(&column.name.as_str()))?;
    let mut all = match &column.nature {
        // Archived changes and restated rows only repeat labels that were known once, and inferred columns list none.
        _ if shape.is_archived || tablet.version(0).is_restated() || column.is_inferred => labels.clone(),
        Some(Nature::Enum { labels: listed, .. }) => merged(labels, listed),
        _ => return Some(News::NoEnum),
    };
    // A connector may go on listing the labels that the type had when it started.
    let mut known: HashSet<&str> = all.iter().map(String::as_str).collect();
    let values = (0..tablet.rows()).filter_map(|row| tablet.cells(own).text(row));
    let unlisted = values.filter(|value| known.insert(value)).map(String::from).collect_vec();
    all.extend(unlisted);
    if !can_be_labels(&all) || !matches!(column.ty, ColumnType::Text | ColumnType::Unknown) {
        return Some(News::NoEnum);
    }
    (all != *labels).then_some(News::Labels(all))
}

/// The listed labels in their order, with each of the other known ones after the one that it followed.
fn merged(known: &[String], listed: &[String]) -> Vec<String> {
    if known == listed {
        return known.to_vec();
    }
    let mut all = listed.to_vec();
    let mut next = 0;
    for label in known {
        match all.iter().position(|own| own == label) {
            Some(at) => next = at + 1,
            None => {
                all.insert(next, label.clone());
                next += 1;
            }
        }
    }
    all
}

pub fn can_be_labels(labels: &[String]) -> bool {
    labels.len() <= MAX_LABELS
        && labels.iter().all_unique()
        && labels.iter().all(|label| label.len() <= MAX_LABEL_BYTES && !label.contains('\0'))
}

fn literal(dialect: &dyn Dialect, label: &str) -> String {
    dialect.literal(&ColumnType::Text, label.into())
}

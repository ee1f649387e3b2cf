//! Widens a table's entry in the catalog to fit new shapes, and then the table to fit its entry.

use std::sync::Arc;

use itertools::Itertools;

use super::alter::{Added, alter};
use super::columns::{check_stored_name, fit_column_name};
use super::{fill, learn, natures, shards};
use crate::config::TableSettings;
use crate::index::ledger::all_rows_changed;
use crate::index::rows::Reviser;
use crate::index::sql::{Connection, Dialect};
use crate::index::table::{Table, TableColumn};
use crate::model::{Column, ColumnType, DELETED_AT, DIGEST, Error, Origin, Result, Shape, table_command};
use crate::policy::history::{DOCUMENT_KEY, DOCUMENT_KEY_IN_RECORD};
use crate::policy::shaping::journal;

/// Makes the entry fit these shapes too, and gives it its [`own_column`]. The database is not looked at.
pub fn widen_entry(
    dialect: &dyn Dialect,
    table: &mut Table,
    shapes: &[Arc<Shape>],
    settings: &TableSettings,
) -> Result<()> {
    enter_shapes(dialect, table, shapes, settings)?;
    own_column(table).map_or(Ok(()), |column| add_column(table, &column, false, dialect))
}

/// Enters the origins, the columns and the key of these shapes.
pub fn enter_shapes(
    dialect: &dyn Dialect,
    table: &mut Table,
    shapes: &[Arc<Shape>],
    settings: &TableSettings,
) -> Result<()> {
    // MongoDB's tombstones and documents name the key differently. The documents come first, so that their name wins.
    let has_documents = shapes.iter().any(|shape| shape.key_names().eq([DOCUMENT_KEY]));
    let comes_last = |shape: &&Arc<Shape>| has_documents && shape.key_names().eq([DOCUMENT_KEY_IN_RECORD]);
    for shape in shapes.iter().sorted_by_key(comes_last) {
        if table.fits(shape) {
            continue;
        }
        let shape = table.conformer().renamed(shape);
        add_origin(table, &shape.origin, settings)?;
        for (at, column) in shape.columns.iter().enumerate() {
            add_column(table, column, shape.key.contains(&at), dialect)?;
        }
        set_key(table, &shape)?;
    }
    Ok(())
}

/// The column that Freshet needs in the table beside the source's, whether or not the table has it yet.
pub fn own_column(table: &Table) -> Option<Column> {
    if table.is_keyless() {
        return Some(Column::new(DIGEST, ColumnType::Text));
    }
    (table.is_created() && table.history.has_soft_deletes())
        .then(|| Column::new(DELETED_AT, ColumnType::TimestampTz))
}

/// Adds or widens these columns of a table that has been created.
pub fn reshape_columns(db: &mut dyn Connection, table: &mut Table, columns: Vec<Column>) -> Result<()> {
    let old = table.clone();
    for column in &columns {
        add_column(table, column, false, db.dialect())?;
    }
    reshape(db, &old, table, &[])
}

/// Brings the database's table, its rows and its notes from the entry `old` to `table`.
pub fn reshape(db: &mut dyn Connection, old: &Table, table: &mut Table, shapes: &[Arc<Shape>]) -> Result<()> {
    natures::allow(db, old, table)?;
    let added = alter(db, old, table, shapes)?;
    for (at, was) in old.columns.iter().enumerate() {
        if old.is_created() && was.ty.widen(&table.columns[at].ty).is_none() {
            Reviser::new(db, table)
                .convert_notes(at, |value| table.columns[at].ty.converted(&was.ty, value))?;
            learn::note_conversion(db, table, &was.name, &was.ty)?;
            all_rows_changed(db, table)?;
        }
    }
    for Added { at, contents } in added {
        let name = table.columns[at].name.clone();
        let Some(entry) = table.history.addition_of(&name).map(|(entry, _)| entry.clone()) else { continue };
        fill::older_rows(db, table, at, &entry, contents)?;
        if entry.is_from_schema() {
            shards::await_from_others(table, &name, entry.alteration.at.source());
        }
    }
    Ok(())
}

fn add_origin(table: &mut Table, origin: &Origin, settings: &TableSettings) -> Result<()> {
    if table.origins.contains(origin) {
        return Ok(());
    }
    if table.origins.iter().any(|known| known.is_journal != origin.is_journal) {
        return Err(Error::conflict(
            "both a source table and the history of another would be written to it",
            "Give one of them another name with table.name, or set tables.TABLE.history=false",
        ));
    }
    let source = &origin.source;
    let is_other =
        |known: &&Origin| known.has_rows() && known.source != *source && !lacks_keyspace(known, origin);
    // A second source is no merger if the source table has been renamed, and this table has been renamed to match.
    let subject = match journal::subject_of(&table.name) {
        Some(subject) if origin.is_journal => subject,
        _ => &table.name,
    };
    let has_followed = table.history.former_table_names().next().is_some()
        && origin.table_names().iter().any(|name| name == subject);
    if let Some(other) = table.origins.iter().find(is_other)
        && !source.is_empty()
        && !settings.may_merge
        && !has_followed
    {
        return Err(Error::conflict(
            format!("both {} and {source} would be written to it", other.source),
            "Keep them apart with a table.name such as {schema}_{table} or {topic}, or, if they never share a key, set table.name={table} to merge them",
        ));
    }
    table.origins.push(origin.clone());
    Ok(())
}

/// Release 0.1 stored a source table of Vitess as `server.table`, without its keyspace.
fn lacks_keyspace(known: &Origin, origin: &Origin) -> bool {
    let Some((server, _, table)) = origin.source.split('.').collect_tuple() else { return false };
    known.topic == origin.topic && known.source == format!("{server}.{table}")
}

/// Adds the column to the entry, or widens the one of its name.
fn add_column(table: &mut Table, column: &Column, is_key: bool, dialect: &dyn Dialect) -> Result<()> {
    let Some(at) = table.position(&column.name) else {
        check_stored_name(table, &column.name, dialect)?;
        let sql_name = fit_column_name(table, &column.name, dialect);
        let nature = natures::choose(dialect, table, column, is_key);
        table
            .columns
            .push(TableColumn { nature, ..TableColumn::new(&column.name, sql_name, column.ty.clone()) });
        return Ok(());
    };
    if table.columns[at].ty != ColumnType::Decimal && column.ty == ColumnType::Decimal {
        table.columns[at].nature = natures::choose(dialect, table, column, is_key);
    }
    let known = &mut table.columns[at];
    let is_key = table.key.contains(&at);
    let wider = if is_key {
        known.ty.widen_key(&column.ty)
    } else if column.is_inferred && column.ty == ColumnType::Text {
        // One stray string must not turn a whole column into text.
        known.ty.widen(&column.ty)
    } else {
        known.ty.join(&column.ty)
    };
    known.ty = wider.ok_or_else(|| {
        let name = &known.name;
        let retype = table_command("retype", &[&table.name, name, &column.ty.to_string()]);
        let otherwise = match is_key {
            true => format!("If not, set table.column.{name}.type to match the table"),
            false => format!(
                "To keep the values of both, set table.column.{name}.type=text and start the topic again"
            ),
        };
        let mut remedy = format!("If the source has changed its type, run {retype}. {otherwise}");
        if column.is_inferred && !is_key {
            remedy += &format!(". To treat such a change as a bad record, set it to {} instead", known.ty);
        }
        Error::conflict(format!("column {name} is {} and a change has it as {}", known.ty, column.ty), remedy)
    })?;
    Ok(())
}

/// The first shape that has a key gives the table its own. Later ones must agree.
fn set_key(table: &mut Table, shape: &Shape) -> Result<()> {
    let key: Vec<usize> = shape.key_names().filter_map(|name| table.position(name)).collect();
    if !table.is_created() {
        table.key = key;
        return Ok(());
    }
    if key.is_empty() || key == table.key {
        return Ok(());
    }
    let known = table.key_names().join(",");
    let own = shape.key_names().join(",");
    let rekey = table_command("rekey", &[&table.name, &own]);
    // The table's key still tells the rows apart only if it has every column of the shape's key.
    let remedy = if key.iter().all(|at| table.key.contains(at)) {
        format!("If the source's key has changed, run {rekey}. To keep the table's, set table.key={known}")
    } else if let Some((old, new)) = renamed_key_column(table, shape) {
        format!(
            "If the source has renamed the column, run {}. If it has a new key, run {rekey}",
            table_command("rename-column", &[&table.name, old, new])
        )
    } else {
        format!("Rows that share ({known}) would overwrite each other. Run {rekey}")
    };
    Err(Error::conflict(format!("its key is ({known}) and a change has ({own})"), remedy))
}

/// The old name and the new, if the keys differ in one column, and the shape has no column of the old name.
fn renamed_key_column<'a>(table: &'a Table, shape: &'a Shape) -> Option<(&'a str, &'a str)> {
    if table.key.len() != shape.key.len() {
        return None;
    }
    let differing = table.key_names().zip(shape.key_names()).filter(|(old, new)| old != new);
    let (old, new) = differing.exactly_one().ok()?;
    shape.columns.iter().all(|column| column.name != old).then_some((old, new))
}

//! Brings the database's table up to its widened entry in the catalog.

use itertools::Itertools;

use super::existing::{self, Columns};
use super::{diagnose, secondary};
use crate::index::rows::StoredRows;
use crate::index::sql::{Connection, Dialect, Relation};
use crate::index::table::{Table, TableColumn, VERSION};
use crate::model::{ColumnType, Error, Result};

/// Creates, adopts or widens the table, and records each column's type in `table`. `old` is its entry as it
/// was. Columns that the user made keep their own types.
pub fn alter(db: &mut dyn Connection, old: &Table, table: &mut Table) -> Result<()> {
    if !table.is_created() || old.columns == table.columns {
        return Ok(());
    }
    if old.is_created() {
        // Adding a dropped column again here would leave it NULL in every row, and nobody would be told.
        if let Some(fault) = diagnose::fault(db, old)? {
            return Err(fault);
        }
    } else {
        match existing::relation(db, &table.sql_name)? {
            None => return create(db, table),
            Some(Relation::Table) => {}
            Some(other) => {
                return Err(Error::conflict(
                    format!("{} has that name", other.description()),
                    "Drop or rename that, or write to another table with table.name, then start the topic again",
                ));
            }
        }
    }
    let found = Columns::of(db, table)?;
    match_folded_names(table, old.columns.len(), &found);
    if !old.is_created() {
        adopt(db, table, &found)?;
    }
    for at in 0..table.columns.len() {
        let wanted = db.dialect().sql_type(&table.columns[at].ty);
        table.columns[at].sql_type = match (found.type_of(&table.columns[at].sql_name), old.columns.get(at)) {
            (None, _) => {
                add_column(db, table, &table.columns[at])?;
                wanted
            }
            (Some(_), Some(was)) if !was.is_adopted => {
                if was.sql_type != wanted {
                    widen(db, table, at, &was.ty)?;
                }
                wanted
            }
            (Some(own_type), was) => {
                check_type(db.dialect(), &table.columns[at], own_type)?;
                table.columns[at].is_adopted = true;
                // A baseline that was made before the source named this column lacks its values.
                if was.is_none() && old.is_created() && table.columns[table.key[0]].is_adopted {
                    table.had_rows = true;
                }
                own_type.to_owned()
            }
        };
    }
    Ok(())
}

pub fn create(db: &mut dyn Connection, table: &mut Table) -> Result<()> {
    let dialect = db.dialect();
    for column in &mut table.columns {
        column.sql_type = dialect.sql_type(&column.ty);
    }
    tracing::info!(table = table.sql_name, "creating table");
    db.script(&format!(
        "CREATE TABLE {} ({}, {}, PRIMARY KEY ({}))",
        table.quoted(),
        table.columns.iter().map(|column| define(dialect, column)).join(", "),
        define_version(dialect),
        table.column_list(table.key.clone()),
    ))
}

/// A sink that does not quote names has had PostgreSQL fold them to lower case. New columns take those names.
fn match_folded_names(table: &mut Table, first_new: usize, found: &Columns) {
    for at in first_new..table.columns.len() {
        let folded = table.columns[at].sql_name.to_ascii_lowercase();
        let is_free = table.columns.iter().all(|column| column.sql_name != folded);
        if is_free && !found.has(&table.columns[at].sql_name) && found.has(&folded) {
            table.columns[at].sql_name = folded;
        }
    }
}

/// Takes over a table that the user made.
fn adopt(db: &mut dyn Connection, table: &mut Table, found: &Columns) -> Result<()> {
    if !existing::has_key(db, table)? {
        return Err(Error::conflict(
            format!("it exists, and has no primary key on ({})", table.key_names().join(",")),
            "Add one, set table.key to the key that it has, or write to a new table with table.name",
        ));
    }
    table.had_rows = !StoredRows::new(db, table).is_empty()?;
    if !found.has(VERSION) {
        add_version(db, table)?;
    }
    // A truncate that came before the table was adopted could not yet reach its rows.
    if let Some(floor) = table.floor {
        StoredRows::new(db, table).delete_below(floor)?;
    }
    Ok(())
}

pub fn add_column(db: &mut dyn Connection, table: &Table, column: &TableColumn) -> Result<()> {
    tracing::info!(table = table.sql_name, column = column.sql_name, "adding column");
    db.script(&format!("ALTER TABLE {} ADD COLUMN {}", table.quoted(), define(db.dialect(), column)))
}

pub fn add_version(db: &mut dyn Connection, table: &Table) -> Result<()> {
    db.script(&format!("ALTER TABLE {} ADD COLUMN {}", table.quoted(), define_version(db.dialect())))
}

fn widen(db: &mut dyn Connection, table: &mut Table, at: usize, from: &ColumnType) -> Result<()> {
    let column = table.columns[at].clone();
    tracing::info!(table = table.sql_name, column = column.sql_name, "widening {from} to {}", column.ty);
    let Some(widening) = db.dialect().widen_column(table, &column) else { return Ok(()) };
    if widening.replaces_column {
        // Once they are out of the entry, they are built again like any that the table lacks.
        let indexes: Vec<_> =
            table.indexes.extract_if(.., |_, index| index.columns.contains(&column.name)).collect();
        for (_, index) in indexes {
            secondary::drop_if_ours(db, table, &index)?;
        }
    }
    let place = format!("widening column {} from {from} to {}", column.name, column.ty);
    db.script(&widening.script).map_err(|error| error.at(place))
}

/// Refuses a type that the database would round or cut most values to fit, with no error. Any other misfit, the
/// database refuses by itself.
fn check_type(dialect: &dyn Dialect, column: &TableColumn, own_type: &str) -> Result<()> {
    if !dialect.loses_most_values(own_type, &column.ty) {
        return Ok(());
    }
    Err(Error::conflict(
        format!("column {} is {own_type}, which cannot hold a change's {} exactly", column.name, column.ty),
        format!("Alter it to {}, or set table.column.{}.type", dialect.sql_type(&column.ty), column.name),
    ))
}

fn define(dialect: &dyn Dialect, column: &TableColumn) -> String {
    format!("{} {}", column.quoted(), dialect.sql_type(&column.ty))
}

fn define_version(dialect: &dyn Dialect) -> String {
    format!("{VERSION} {}", dialect.sql_type(&ColumnType::Bytes))
}

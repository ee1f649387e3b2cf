//! Brings the database's table up to its widened entry in the catalog.

use std::sync::Arc;

use itertools::Itertools;

use super::dependents::Dependents;
use super::fill::{self, Contents};
use super::{adopt, diagnose, enums, existing};
use crate::index::ledger::{self, Catalog};
use crate::index::rows::StoredRows;
use crate::index::sql::{Columns, Connection, Dialect, ReadCell, Relation};
use crate::index::table::{Table, TableColumn, VERSION, quote};
use crate::model::{ColumnType, Error, RESERVED_PREFIX, Result, Shape, Unit, Version};

/// A column that is new to a table which was there already.
pub struct Added {
    pub at: usize,
    pub contents: Contents,
}

/// Creates, adopts or widens the table, and records each column's type in `table`. `old` is its entry as it
/// was before these shapes. Columns that the user made keep their own types.
pub fn alter(
    db: &mut dyn Connection,
    old: &Table,
    table: &mut Table,
    shapes: &[Arc<Shape>],
) -> Result<Vec<Added>> {
    let mut added = Vec::new();
    if !table.is_created() || old.columns == table.columns {
        return Ok(added);
    }
    if old.is_created() {
        // Adding a dropped column again here would leave it NULL in every row, and nobody would be told.
        diagnose::check(db, old)?;
    } else if is_name_free(db, &table.sql_name)? {
        create(db, table)?;
        return Ok(added);
    }
    let found = Columns::of(db, table)?;
    match_folded_names(table, old.columns.len(), &found);
    if !old.is_created() {
        adopt_table(db, table, &found)?;
    }
    for at in 0..table.columns.len() {
        let was = old.columns.get(at);
        let Some(own) = found.get(&table.columns[at].sql_name) else {
            added.push(Added { at, contents: add_new_column(db, table, at, old.is_created())? });
            continue;
        };
        if let Some(was) = was.filter(|was| !was.is_adopted) {
            table.columns[at].sql_type = db.dialect().column_type(&table.columns[at]);
            if was.sql_type != table.columns[at].sql_type {
                widen(db, table, at, &was.ty)?;
            }
            continue;
        }
        if was.is_none_or(|was| was.ty == ColumnType::Unknown) {
            let unit = unit_of(shapes, &table.columns[at].name);
            adopt::choose_spelling(db.dialect(), table, at, own, unit)?;
        }
        adopt::adopt_column(db.dialect(), &mut table.columns[at], own)?;
        if was.is_none() && old.is_created() {
            added.push(Added { at, contents: Contents::InUse });
            ledger::all_rows_changed(db, table)?;
            // A baseline that was made before the source named this column lacks its values.
            table.had_rows |= table.columns[table.key[0]].is_adopted;
        }
    }
    Ok(added)
}

/// Returns false if a table has this name, and fails if anything else has it and cannot give it up.
fn is_name_free(db: &mut dyn Connection, sql_name: &str) -> Result<bool> {
    match existing::relation(db, sql_name)? {
        None => Ok(true),
        Some(Relation::Table) => Ok(false),
        Some(Relation::Other) if free_name_of_key(db, sql_name)? => Ok(true),
        Some(other) => Err(Error::conflict(
            format!("{} has that name", other.description()),
            "Drop or rename that, or write to another table with table.name, then start the topic again",
        )),
    }
}

/// Adds the entry's column at `at` to the table. With `may_fill`, the same statement may give older rows their value.
fn add_new_column(db: &mut dyn Connection, table: &mut Table, at: usize, may_fill: bool) -> Result<Contents> {
    enums::make_type(db, &table.columns[at])?;
    let contents = if may_fill && let Some(sql) = fill::add_at_once(db, table, at)? {
        db.script(&sql)?;
        ledger::all_rows_changed(db, table)?;
        Contents::Filled
    } else {
        add_column(db, table, &table.columns[at])?;
        Contents::Empty
    };
    table.columns[at].sql_type = db.dialect().column_type(&table.columns[at]);
    Ok(contents)
}

pub fn create(db: &mut dyn Connection, table: &mut Table) -> Result<()> {
    let dialect = db.dialect();
    for column in &mut table.columns {
        enums::make_type(db, column)?;
        column.sql_type = dialect.column_type(column);
    }
    tracing::info!(table = table.sql_name, "creating table");
    db.script(&create_sql(dialect, table))
}

pub fn create_sql(dialect: &dyn Dialect, table: &Table) -> String {
    format!(
        "CREATE TABLE {} ({}, {}, PRIMARY KEY ({})){}",
        table.quoted(),
        table.columns.iter().map(|column| define(dialect, column)).join(", "),
        define_version(dialect),
        table.column_list(table.key.clone()),
        if table.is_journal() || table.is_keyless() { "" } else { dialect.room_for_updates() },
    )
}

/// The unit in which the messages give a column's times, if they give them as numbers.
fn unit_of(shapes: &[Arc<Shape>], name: &str) -> Option<Unit> {
    let columns = shapes.iter().flat_map(|shape| &shape.columns);
    columns.filter(|column| column.name == name).find_map(|column| column.unit)
}

/// PostgreSQL names the key of a table `docs` `docs_pkey`, and a source table may have that name too. If the name
/// is that of the key of a table that Freshet made, this renames the key and returns true.
fn free_name_of_key(db: &mut dyn Connection, sql_name: &str) -> Result<bool> {
    let Some(owner) = existing::ask(db, |sql| sql.table_of_key, sql_name)? else {
        return Ok(false);
    };
    let known = if ledger::identity(db)?.is_some() { Catalog::new(db).all()? } else { Vec::new() };
    let is_ours = |table: &&Table| {
        table.sql_name == owner.text(0) && table.key_columns().any(|column| !column.is_adopted)
    };
    let Some(owner) = known.iter().find(is_ours) else { return Ok(false) };
    db.script(&format!("ALTER INDEX {} RENAME TO {RESERVED_PREFIX}_key_{}", quote(sql_name), owner.id))?;
    Ok(true)
}

/// If a sink made the table without quoting its names, PostgreSQL has folded them to lower case. The entry's new
/// columns then take the folded names.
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
fn adopt_table(db: &mut dyn Connection, table: &mut Table, found: &Columns) -> Result<()> {
    adopt::check_key(db, table)?;
    adopt::check_table(db, table, found)?;
    table.had_rows = !StoredRows::new(db, table).is_empty()?;
    if !found.has(VERSION) {
        add_version(db, table)?;
    }
    // A truncate that came before the table was adopted could not yet reach its rows.
    let is_of_only_source = |floor: &&Version| {
        !table.is_shared() && floor.source().is_some_and(|tag| table.sources_with(tag) == 1)
    };
    for &floor in table.history.source_floors.iter().filter(is_of_only_source).chain(&table.floor) {
        StoredRows::new(db, table).delete_below(floor)?;
    }
    Ok(())
}

pub fn add_column(db: &mut dyn Connection, table: &Table, column: &TableColumn) -> Result<()> {
    tracing::info!(table = table.sql_name, column = column.sql_name, "adding column");
    let definition = define(db.dialect(), column);
    add(db, table, &definition)
}

pub fn add_version(db: &mut dyn Connection, table: &Table) -> Result<()> {
    let definition = define_version(db.dialect());
    add(db, table, &definition)
}

/// A partition gets its columns from the table at the top, to which another partition's writer may be adding the
/// same one.
fn add(db: &mut dyn Connection, table: &Table, definition: &str) -> Result<()> {
    match existing::ask(db, |sql| sql.partition_root, &table.sql_name)? {
        Some(root) => {
            db.script(&format!("ALTER TABLE {} ADD COLUMN IF NOT EXISTS {definition}", root.text(0)))
        }
        None => db.script(&format!("ALTER TABLE {} ADD COLUMN {definition}", table.quoted())),
    }
}

fn widen(db: &mut dyn Connection, table: &Table, at: usize, from: &ColumnType) -> Result<()> {
    let column = &table.columns[at];
    tracing::info!(table = table.sql_name, column = column.sql_name, "widening {from} to {}", column.ty);
    let Some(script) = db.dialect().widen_column(table, column, from) else { return Ok(()) };
    let widened = Dependents::of(db, table, Some(&column.sql_name)).and_then(|all| all.around(db, &script));
    widened.map_err(|error| error.at(format!("widening column {} from {from} to {}", column.name, column.ty)))
}

pub fn define(dialect: &dyn Dialect, column: &TableColumn) -> String {
    format!("{} {}", column.quoted(), dialect.declared_type(column))
}

pub fn define_version(dialect: &dyn Dialect) -> String {
    format!("{VERSION} {}", dialect.sql_type(&ColumnType::Bytes))
}

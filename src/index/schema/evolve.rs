//! Widens a table's entry in the catalog to fit new shapes, and then the table to fit its entry.

use itertools::Itertools;

use super::alter::alter;
use super::secondary::{self, IndexBuilds};
use crate::config::TableSettings;
use crate::index::ledger::{Catalog, Counter, Counters};
use crate::index::rows::tables_with_notes;
use crate::index::sql::{Columns, Connection, Dialect, Lock};
use crate::index::table::{Table, TableColumn, VERSION};
use crate::model::{Column, ColumnType, Error, ErrorKind, Origin, Result, Shape, TableId};

/// Whether [`evolve`] would have nothing to do.
pub fn is_ready(table: &Table, shapes: &[&Shape], settings: &TableSettings, builds: IndexBuilds) -> bool {
    shapes.iter().all(|shape| table.fits(shape))
        && (builds == IndexBuilds::Concurrently || secondary::unbuilt(table, settings).is_empty())
}

pub fn evolve(
    db: &mut dyn Connection,
    name: &str,
    shapes: &[&Shape],
    settings: &TableSettings,
    builds: IndexBuilds,
) -> Result<Table> {
    if let Some(table) = Catalog::new(db).get(name)?
        && is_ready(&table, shapes, settings, builds)
    {
        return Ok(table);
    }
    db.lock(Lock::AlterTable(name))?;
    let old = match Catalog::new(db).get(name)? {
        Some(old) => old,
        None => {
            // The lock on the counters also keeps two new tables from being given one name.
            let id = TableId(Counters::new(db).increment(Counter::Table)?);
            let others = Catalog::new(db).all()?;
            let entry = Table { id, ..new_entry(db, name, &others) };
            refuse_lost_entry(db, &entry, &others)?;
            entry
        }
    };
    let table = reshape(db, &old, shapes, settings, builds).map_err(|mut error| {
        // No single record is to blame if the database refuses a change to the whole table.
        if error.kind == ErrorKind::BadRecord {
            error.kind = ErrorKind::Conflict;
        }
        error.at(format!("table {name}"))
    })?;
    Catalog::new(db).store(&table)?;
    Ok(table)
}

/// A table that has versions may be a copy, which is adopted like any other. But if there are also notes that
/// belong to no table, its own entry has been deleted, and to go on without its delete markers could revive rows.
fn refuse_lost_entry(db: &mut dyn Connection, entry: &Table, others: &[Table]) -> Result<()> {
    if !Columns::of(db, entry)?.has(VERSION) {
        return Ok(());
    }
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

/// Alters the database's table, and returns what its entry in the catalog is to be.
pub fn reshape(
    db: &mut dyn Connection,
    old: &Table,
    shapes: &[&Shape],
    settings: &TableSettings,
    builds: IndexBuilds,
) -> Result<Table> {
    let mut table = old.clone();
    for shape in shapes {
        add_origin(&mut table, &shape.origin, settings)?;
        for column in &shape.columns {
            add_column(&mut table, column, db.dialect())?;
        }
        set_key(&mut table, shape)?;
    }
    alter(db, old, &mut table, shapes)?;
    let is_new_and_empty = !old.is_created() && !table.had_rows;
    if builds == IndexBuilds::InTransaction || is_new_and_empty {
        secondary::build(db, &mut table, settings)?;
    }
    Ok(table)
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

fn add_origin(table: &mut Table, origin: &Origin, settings: &TableSettings) -> Result<()> {
    if table.origins.contains(origin) {
        return Ok(());
    }
    let source = &origin.source;
    let is_other =
        |known: &&Origin| known.has_rows() && known.source != *source && !lacks_keyspace(known, origin);
    let other = table.origins.iter().find(is_other);
    if let Some(other) = other
        && !source.is_empty()
        && !settings.may_merge
    {
        return Err(Error::conflict(
            format!("both {} and {source} would be written to it", other.source),
            "Keep them apart with a table.name such as {schema}_{table} or {topic}, or set table.name={table} to merge them",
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
fn add_column(table: &mut Table, column: &Column, dialect: &dyn Dialect) -> Result<()> {
    let Some(at) = table.position(&column.name) else {
        let is_taken = dialect.is_reserved_column_name(&column.name)
            || table.columns.iter().any(|other| dialect.same_name(&other.sql_name, &column.name));
        let sql_name = fit_name(dialect, &column.name, is_taken);
        table.columns.push(TableColumn::new(&column.name, sql_name, column.ty.clone()));
        return Ok(());
    };
    let known = &mut table.columns[at];
    // Notes are filed under a key's bytes, which another physical type would change.
    let keeps_keys = |wider: &ColumnType| {
        !table.key.contains(&at)
            || (wider.physical() == known.ty.physical() && wider.physical() == column.ty.physical())
    };
    known.ty = known.ty.widen(&column.ty).filter(keeps_keys).ok_or_else(|| {
        let name = &known.name;
        Error::conflict(
            format!("column {name} is {} and a change has it as {}", known.ty, column.ty),
            format!("Set table.column.{name}.type if the messages have no schema, or write to a new table with table.name"),
        )
    })?;
    Ok(())
}

/// The first shape that has a key gives the table its own. Later ones must agree.
fn set_key(table: &mut Table, shape: &Shape) -> Result<()> {
    let mut names = shape.key.iter().map(|&at| shape.columns[at].name.as_str());
    let key: Vec<usize> = names.clone().filter_map(|name| table.position(name)).collect();
    if !table.is_created() {
        table.key = key;
    } else if !key.is_empty() && key != table.key {
        let known = table.key_names().join(",");
        let own = names.join(",");
        // The table's key still tells the rows apart only if it has every column of theirs.
        let remedy = if key.iter().all(|at| table.key.contains(at)) {
            format!("Set table.key={known}, or write to a new table with table.name")
        } else {
            format!(
                "Rows that share ({known}) would overwrite each other, so write to a new table: set table.name, \
                 set table.key={own}, and read the changes again with `freshet topic reset` or `freshet load`"
            )
        };
        return Err(Error::conflict(format!("its key is ({known}) and a change has ({own})"), remedy));
    }
    Ok(())
}

fn fit_name(dialect: &dyn Dialect, name: &str, is_taken: bool) -> String {
    let fitted = dialect.fit_name(name, is_taken);
    if fitted != name {
        tracing::warn!(name, stored_as = fitted, "the name is too long or clashes with another");
    }
    fitted
}

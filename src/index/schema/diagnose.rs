//! Finds what someone has done to a table that Freshet can no longer write, and says how to undo it.

use itertools::Itertools;

use super::{adopt, existing};
use crate::index::ledger::Catalog;
use crate::index::sql::{Columns, Connection, Relation};
use crate::index::table::{Table, VERSION};
use crate::model::{ColumnType, Error, ErrorKind, Result, table_command};

/// `None` if the table is as its entry in the catalog says.
pub fn diagnose(db: &mut dyn Connection, name: &str) -> Result<Option<Error>> {
    match Catalog::new(db).get(name)? {
        Some(table) if table.is_created() => {
            Ok(fault(db, &table)?.map(|error| error.at(format!("table {name}"))))
        }
        _ => Ok(None),
    }
}

/// Fails unless a table that has been created is still as its entry says.
pub fn check(db: &mut dyn Connection, table: &Table) -> Result<()> {
    fault(db, table)?.map_or(Ok(()), Err)
}

fn fault(db: &mut dyn Connection, table: &Table) -> Result<Option<Error>> {
    let go_on = go_on(table);
    match existing::relation(db, &table.sql_name)? {
        Some(Relation::Table) => {}
        Some(other) => {
            let cause = format!("it is gone, and {} has its name", other.description());
            return Ok(Some(Error::conflict(cause, format!("Drop or rename that. {}", make_again(table)))));
        }
        None => {
            let remedy = format!("If it was renamed, rename it back, {go_on}. {}", make_again(table));
            return Ok(Some(Error::conflict("it has been dropped or renamed", remedy)));
        }
    }
    let columns = Columns::of(db, table)?;
    let quoted = table.quoted();
    if let Some(column) = table.columns.iter().find(|column| !columns.has(&column.sql_name)) {
        let add = format!("ALTER TABLE {quoted} ADD COLUMN {} {}", column.quoted(), column.sql_type);
        let mut error = dropped_column(table, &column.sql_name, add.trim_end());
        if table.key_names().all(|name| name != column.name) {
            let drop = table_command("drop-column", &[&table.name, &column.name]);
            error.remedy = format!("To do without it, run {drop}. {}", error.remedy);
        }
        return Ok(Some(error));
    }
    if !columns.has(VERSION) {
        let ty = db.dialect().sql_type(&ColumnType::Bytes);
        let add = format!("ALTER TABLE {quoted} ADD COLUMN {VERSION} {ty}");
        return Ok(Some(dropped_column(table, VERSION, &add)));
    }
    if !existing::has_key(db, table)? {
        return Ok(Some(Error::conflict(
            format!("it no longer has a primary key on ({})", table.key_names().join(",")),
            format!("Add that again, or a unique index on those columns, {go_on}"),
        )));
    }
    match adopt::check_table(db, table, &columns) {
        Err(fault) if fault.kind == ErrorKind::Conflict => Ok(Some(fault)),
        checked => checked.map(|()| None),
    }
}

/// Adding the column and going on is never advised. Old rows would keep NULL, and a row with no version loses to
/// any change, even to an older one from a gap.
fn dropped_column(table: &Table, name: &str, add: &str) -> Error {
    let remedy = format!(
        "If it was renamed, rename it back, {}. To fill it again from the archive and Kafka, run {}. Or add it with `{add}`, \
         which leaves it NULL in every row, and {}",
        go_on(table),
        table_command("refill", &[&table.name]),
        read_again(table),
    );
    Error::conflict(format!("column {name} has been dropped or renamed"), remedy)
}

fn make_again(table: &Table) -> String {
    let otherwise = match table.topics().next() {
        Some(_) => read_again(table),
        None => "load into another table with table.name".to_owned(),
    };
    format!(
        "To make the table again from the archive and Kafka, run {}. Or {otherwise}. If it is no longer wanted, run {}",
        table_command("refill", &[&table.name]),
        table_command("drop", &[&table.name]),
    )
}

fn go_on(table: &Table) -> String {
    match table.topics().next() {
        Some(topic) => format!("then run `freshet topic start {topic}`"),
        None => "then load the file again".to_owned(),
    }
}

fn read_again(table: &Table) -> String {
    let resets = table.topics().unique().map(|topic| format!("`freshet topic reset {topic}`")).join(" and ");
    if resets.is_empty() {
        return "load the files again".to_owned();
    }
    format!("run {resets} to fill it from what Kafka still has")
}

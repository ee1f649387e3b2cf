//! Finds what someone has done to a table that Freshet can no longer write, and says how to undo it.

use itertools::Itertools;

use super::existing::{self, Columns};
use crate::index::ledger::Catalog;
use crate::index::sql::{Connection, Relation};
use crate::index::table::{Table, VERSION};
use crate::model::{ColumnType, Error, Result};

/// `None` if the table is as its entry in the catalog says.
pub fn diagnose(db: &mut dyn Connection, name: &str) -> Result<Option<Error>> {
    match Catalog::new(db).get(name)? {
        Some(table) if table.is_created() => {
            Ok(fault(db, &table)?.map(|error| error.at(format!("table {name}"))))
        }
        _ => Ok(None),
    }
}

/// For a table that has been created.
pub fn fault(db: &mut dyn Connection, table: &Table) -> Result<Option<Error>> {
    let topic = table.topics().next();
    match existing::relation(db, &table.sql_name)? {
        Some(Relation::Table) => {}
        Some(other) => {
            let cause = format!("it is gone, and {} has its name", other.description());
            return Ok(Some(Error::conflict(cause, format!("Drop or rename that. {}", make_again(topic)))));
        }
        None => return Ok(Some(Error::conflict("it has been dropped or renamed", make_again(topic)))),
    }
    let go_on = match topic {
        Some(topic) => format!("then run `freshet topic start {topic}`"),
        None => "then load the file again".to_owned(),
    };
    let columns = Columns::of(db, table)?;
    let quoted = table.quoted();
    if let Some(column) = table.columns.iter().find(|column| !columns.has(&column.sql_name)) {
        let add = format!("ALTER TABLE {quoted} ADD COLUMN {} {}", column.quoted(), column.sql_type);
        let mut remedy = format!("Add it again with `{}`, {go_on}", add.trim_end());
        if let Some(topic) = topic {
            remedy +=
                &format!(", or `freshet topic reset {topic}` to fill it again from what Kafka still has");
        }
        return Ok(Some(Error::conflict(
            format!("column {} has been dropped or renamed", column.sql_name),
            remedy,
        )));
    }
    if !columns.has(VERSION) {
        let ty = db.dialect().sql_type(&ColumnType::Bytes);
        return Ok(Some(Error::conflict(
            format!("column {VERSION} has been dropped or renamed"),
            format!("Add it again with `ALTER TABLE {quoted} ADD COLUMN {VERSION} {ty}`, {go_on}"),
        )));
    }
    if !existing::has_key(db, table)? {
        return Ok(Some(Error::conflict(
            format!("it no longer has a primary key on ({})", table.key_names().join(",")),
            format!("Add that again, or a unique index on those columns, {go_on}"),
        )));
    }
    Ok(None)
}

/// `topic` is `None` for a table that only loads have filled.
fn make_again(topic: Option<&str>) -> String {
    match topic {
        Some(topic) => format!(
            "To make the table again from the archive, run `freshet rebuild {topic}` and `freshet topic start {topic}`. \
             To make it from what Kafka still has, run `freshet topic remove {topic} --drop-tables` and \
             `freshet topic add {topic}`"
        ),
        None => {
            "To make the table again from the archive, run `freshet rebuild`. Or load into another table \
                 with table.name"
                .to_owned()
        }
    }
}

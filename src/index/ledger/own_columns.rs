//! Completes a table's entry with the types and limits of the columns that the user made.
//!
//! The user may alter those at any time, so they are looked up afresh. Only one thing cannot be looked up: how a
//! column of numbers or text spells times. That is settled when the column is adopted, and kept in
//! `_freshet_spellings`.

use super::unmigrated;
use crate::index::own_column::{Capacity, OwnColumn, Spelling};
use crate::index::sql::{Columns, Connection, Dialect, Filled, FoundColumn, ReadCell};
use crate::index::table::{Relative, Table, TableColumn};
use crate::model::{ColumnType, Result, TableId, Unit};

/// The spellings that are stored, with their names there.
const STORED: [(Spelling, &str); 4] = [
    (Spelling::Count(Unit::Millis), "ms"),
    (Spelling::Count(Unit::Micros), "us"),
    (Spelling::Count(Unit::Nanos), "ns"),
    (Spelling::Iso, "iso"),
];

pub fn look_up(db: &mut dyn Connection, table: &mut Table) -> Result<()> {
    if !table.may_have_relatives() {
        return Ok(());
    }
    table.relatives = relatives(db, table)?;
    let dialect = db.dialect();
    let found = Columns::of(db, table)?;
    for column in table.columns.iter_mut().filter(|column| column.is_adopted) {
        // If it has been dropped, the statement that needs it fails, and that is diagnosed.
        let Some(found) = found.get(&column.sql_name) else { continue };
        let is_time_as_other = column.ty.is_time() && dialect.time_spelling(&found.base_type).is_some();
        let stored = if is_time_as_other { stored_spelling(db, table.id, &column.name)? } else { None };
        describe(dialect, column, found, stored);
    }
    Ok(())
}

pub fn relatives(db: &mut dyn Connection, table: &Table) -> Result<Vec<Relative>> {
    let Some(sql) = db.dialect().system_catalog().relatives else { return Ok(Vec::new()) };
    let rows = db.query(sql, &[table.sql_name.as_str().into()])?;
    Ok(rows.iter().map(|row| Relative { name: row.text(0).to_owned(), is_above: row.int(1) == 1 }).collect())
}

/// Copies into `column` what was found in the database. `for_times` is how the column spells times, if it does.
pub fn describe(
    dialect: &dyn Dialect,
    column: &mut TableColumn,
    found: &FoundColumn,
    for_times: Option<Spelling>,
) {
    let for_json = dialect.json_spelling(&found.base_type);
    // With no schema, Debezium's JSON for an hstore is only text.
    let for_json = for_json.filter(|spelling| {
        column.ty == ColumnType::Json || (column.ty == ColumnType::Text && *spelling == Spelling::Hstore)
    });
    column.sql_type.clone_from(&found.sql_type);
    column.own = OwnColumn {
        is_generated: found.filled == Filled::Generated,
        capacity: match for_times {
            Some(Spelling::Count(Unit::Millis)) => Some(Capacity::SecondDigits(3)),
            Some(Spelling::Count(Unit::Micros)) => Some(Capacity::SecondDigits(6)),
            Some(_) => None,
            None => dialect.capacity(&found.base_type),
        },
        spelling: for_times.or(for_json),
    };
}

fn stored_spelling(db: &mut dyn Connection, table: TableId, column: &str) -> Result<Option<Spelling>> {
    let sql = "SELECT spelling FROM _freshet_spellings WHERE table_id = $1 AND column_name = $2";
    let rows = unmigrated::query(db, "_freshet_spellings", sql, &[table.into(), column.into()])?;
    let is_named = |name: &str| rows.iter().any(|row| row.text(0) == name);
    Ok(STORED.into_iter().find(|(_, name)| is_named(name)).map(|(spelling, _)| spelling))
}

/// A spelling never changes once it is stored, since the column's rows are written in it. Spellings are stored by
/// column name, so call [`forget_spellings`] first if a column has been renamed.
pub fn store_spellings(db: &mut dyn Connection, table: &Table) -> Result<()> {
    for column in &table.columns {
        if let Some((_, name)) =
            STORED.into_iter().find(|(spelling, _)| column.own.spelling == Some(*spelling))
        {
            let sql = "INSERT INTO _freshet_spellings VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
            db.execute(sql, &[table.id.into(), column.name.as_str().into(), name.into()])?;
        }
    }
    Ok(())
}

pub fn forget_spellings(db: &mut dyn Connection, table: TableId) -> Result<()> {
    db.execute("DELETE FROM _freshet_spellings WHERE table_id = $1", &[table.into()])
}

//! Compares a table's rows with what they should be.

use crate::index::sql::{Bulk, Connection, Parameter, ReadCell, Row};
use crate::index::table::Table;
use crate::model::{ColumnType, Result, Value, Version};

/// A row as the table holds it.
pub struct Found {
    /// The database's own text for the key.
    pub key: String,
    /// `None` if Freshet did not write it.
    pub version: Option<Version>,
    /// The position of each column that is not as expected, and the start of its text.
    pub differences: Vec<(usize, String)>,
}

impl Found {
    /// From a row that begins with the key's text and the version.
    pub(super) fn of(row: &Row) -> Self {
        Self {
            key: row.text(0).to_owned(),
            version: Version::from_bytes(row.bytes(1)),
            differences: Vec::new(),
        }
    }
}

pub fn compare(
    db: &mut dyn Connection,
    table: &Table,
    rows: &[Vec<Value<'_>>],
) -> Result<Vec<Option<Found>>> {
    let width = table.columns.len();
    let value =
        |row: usize, at: usize| if at < width { rows[row][at].borrowed() } else { Value::Int(row as i64) };
    let parameters =
        (0..width).map(|at| Parameter::of_column(table, at)).chain([ColumnType::Int64.into()]).collect();
    let sql = db.dialect().compare_rows(table);
    let mut all: Vec<Option<Found>> = rows.iter().map(|_| None).collect();
    for row in db.bulk(&sql, &Bulk { parameters, rows: rows.len(), value: &value })? {
        let mut found = Found::of(&row);
        for (column, cell) in row[3..].iter().enumerate() {
            if let Some(text) = cell.as_text() {
                found.differences.push((column, text.to_owned()));
            }
        }
        all[row.int(2) as usize] = Some(found);
    }
    Ok(all)
}

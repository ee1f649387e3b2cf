//! Keys as they pass between tables, outboxes and documents.

use crate::index::table::{Table, TableColumn};
use crate::model::{ColumnType, Key, Nature, Value};

/// One spelling for all the keys that the database holds to be the same. A deleted row is known only by the key that its
/// change had, and that must name the same document as the key that is read from the table.
pub fn canonical(table: &Table, values: impl IntoIterator<Item = Value<'static>>) -> Key {
    Key::of(table.key_columns().zip(values).map(|(column, value)| canonical_value(column, value)))
}

fn canonical_value(column: &TableColumn, value: Value<'static>) -> Value<'static> {
    let Value::Text(text) = &value else { return value };
    let sql_type = column.sql_type.to_lowercase();
    if column.nature() == Some(&Nature::Padded) || ["bpchar", "character"].contains(&sql_type.as_str()) {
        return text.trim_end_matches(' ').to_owned().into();
    }
    match column.ty {
        _ if sql_type.contains("text") || sql_type.contains("char") => value,
        ColumnType::Decimal if text.contains('.') => {
            text.trim_end_matches('0').trim_end_matches('.').to_owned().into()
        }
        ColumnType::Text if sql_type == "uuid" => ColumnType::Uuid.parse(text).unwrap_or(value),
        _ => column.ty.parse(text).unwrap_or(value),
    }
}

/// Turns the values of some columns into those of the columns that they are joined with. `None` if they can equal none,
/// as NULL cannot.
pub fn carry(
    values: impl IntoIterator<Item = Value<'static>>,
    (from, from_columns): (&Table, &[usize]),
    (to, to_columns): (&Table, &[usize]),
) -> Option<Key> {
    let mut carried = Vec::new();
    for ((value, &from_at), &to_at) in values.into_iter().zip(from_columns).zip(to_columns) {
        let value = to.columns[to_at].ty.cast(&from.columns[from_at].ty, value);
        carried.push(value.filter(|value| *value != Value::Null)?);
    }
    (carried.len() == to_columns.len()).then(|| Key::of(carried))
}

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
    match column.ty {
        _ if is_padded(column) || sql_type.contains("text") || sql_type.contains("char") => {
            unpadded(column, value)
        }
        ColumnType::Decimal if text.contains('.') => {
            text.trim_end_matches('0').trim_end_matches('.').to_owned().into()
        }
        ColumnType::Text if sql_type == "uuid" => ColumnType::Uuid.parse(text).unwrap_or(value),
        _ => column.ty.parse(text).unwrap_or(value),
    }
}

fn is_padded(column: &TableColumn) -> bool {
    column.nature() == Some(&Nature::Padded)
        || ["bpchar", "character"].iter().any(|name| column.sql_type.eq_ignore_ascii_case(name))
}

fn unpadded(column: &TableColumn, value: Value<'static>) -> Value<'static> {
    match value {
        Value::Text(text) if is_padded(column) => text.trim_end_matches(' ').to_owned().into(),
        value => value,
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
        let from = &from.columns[from_at];
        let to = &to.columns[to_at];
        let value = to.ty.cast(&from.ty, unpadded(from, value));
        // As in PostgreSQL, a char equals no text that ends in a space. The way back would not find such a row either.
        if is_padded(to) && value.as_ref()?.as_text().is_some_and(|text| text.ends_with(' ')) {
            return None;
        }
        carried.push(value.filter(|value| *value != Value::Null)?);
    }
    (carried.len() == to_columns.len()).then(|| Key::of(carried))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_padded_link_leads_to_the_key_without_its_padding() {
        let table = |sql_type: &str| {
            let column = TableColumn {
                sql_type: sql_type.into(),
                ..TableColumn::new("a", "a".into(), ColumnType::Text)
            };
            Table { columns: vec![column], ..Table::default() }
        };
        let carried = |from: &str, to: &str| carry(["ab  ".into()], (&table(from), &[0]), (&table(to), &[0]));
        assert_eq!(carried("bpchar", "text"), Some(Key::of(["ab".into()])));
        assert_eq!(carried("text", "text"), Some(Key::of(["ab  ".into()])));
        assert_eq!(carried("text", "bpchar"), None);
    }
}

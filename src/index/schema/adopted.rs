//! Whether a table that the user made can take a source's rows unharmed.

use std::collections::BTreeMap;

use crate::index::Transaction;
use crate::index::ledger::catalog::{Table, TableColumn};
use crate::index::sql::dialect::Dialect;
use crate::model::{ColumnType, Error, Result, Value};

impl Transaction<'_> {
    /// The columns of each of a table's unique indexes, its primary key included, by the index's name.
    pub fn unique_keys(&mut self, sql_name: &str) -> Result<BTreeMap<String, Vec<String>>> {
        let sql = match self.dialect() {
            // An INTEGER PRIMARY KEY has no index of its own.
            Dialect::Sqlite => {
                "SELECT 'primary key', name FROM pragma_table_info($1) WHERE pk > 0 UNION ALL
                 SELECT i.name, c.name FROM pragma_index_list($1) i, pragma_index_info(i.name) c
                 WHERE i.\"unique\" AND NOT i.partial AND i.origin <> 'pk'"
            }
            Dialect::Postgres => {
                "SELECT i.indexrelid::regclass::text, a.attname::text
                 FROM pg_index i CROSS JOIN generate_series(0, i.indnkeyatts - 1) AS n
                 LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n]
                 WHERE i.indisunique AND i.indisvalid AND i.indpred IS NULL
                   AND i.indrelid = to_regclass(format('%I.%I', current_schema(), $1))"
            }
        };
        let mut keys: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for row in self.query(sql, &[sql_name.into()])? {
            let [index, column] = [0, 1].map(|at| row[at].as_text().unwrap_or("(an expression)").to_owned());
            keys.entry(index).or_default().push(column);
        }
        Ok(keys)
    }

    pub fn check_key_fits(&mut self, table: &Table) -> Result<()> {
        let dialect = self.dialect();
        let is_the_key = |columns: &Vec<String>| {
            columns.len() == table.key.len()
                && table.key.iter().all(|&at| {
                    columns.iter().any(|name| dialect.same_name(name, &table.columns[at].sql_name))
                })
        };
        if self.unique_keys(&table.sql_name)?.values().any(is_the_key) {
            return Ok(());
        }
        Err(Error::conflict(
            format!("it exists, and has no primary key on ({})", table.key_names().join(",")),
            "Add one, set table.key to the key that it has, or write to a new table with table.name",
        ))
    }
}

/// Refuses a type that the database would round or cut most values to fit, without a word. Any other
/// misfit, it refuses by itself.
pub fn check_type(dialect: Dialect, column: &TableColumn, found: &str) -> Result<()> {
    use ColumnType::*;
    let is_lossy = match (dialect, &column.ty) {
        (Dialect::Postgres, Float32 | Float64) => ["smallint", "integer", "bigint"].contains(&found),
        (Dialect::Postgres, Timestamp | TimestampNanos | TimestampTz) => {
            found == "date" || found.starts_with("time ")
        }
        _ => false,
    };
    if !is_lossy {
        return Ok(());
    }
    Err(Error::conflict(
        format!("column {} is {found}, which cannot hold a change's {} exactly", column.name, column.ty),
        format!("Alter it to {}, or set table.column.{}.type", dialect.sql_type(&column.ty), column.name),
    ))
}

/// The user's columns that turn what they are given into numbers of their own, and so round only some values.
pub fn check_values<'a>(
    dialect: Dialect,
    column: &TableColumn,
    mut values: impl Iterator<Item = Value<'a>>,
) -> Result<()> {
    let declared = column.sql_type.to_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    let (digits, keeps_integers) = match dialect {
        Dialect::Postgres if declared == "REAL" => (6, false),
        Dialect::Postgres if declared == "DOUBLE PRECISION" => (15, false),
        // These are SQLite's rules for a column's affinity.
        Dialect::Sqlite if has(&["INT"]) => (15, true),
        Dialect::Sqlite if !declared.is_empty() && !has(&["CHAR", "CLOB", "TEXT", "BLOB"]) => {
            (15, !has(&["REAL", "FLOA", "DOUB"]))
        }
        _ => return Ok(()),
    };
    let is_short = |number: &str| number.replace(['-', '.'], "").trim_matches('0').len() <= digits;
    let is_changed = |value: &Value<'_>| match (value, &column.ty) {
        (Value::Int(int), ColumnType::Int32 | ColumnType::Int53 | ColumnType::Int64) => {
            !keeps_integers && int.unsigned_abs() > if digits == 6 { 1 << 24 } else { 1 << 53 }
        }
        (Value::Float(float), ColumnType::Float64) => {
            digits == 6
                && float.is_finite()
                && f64::from(*float as f32) != *float
                && !is_short(&float.to_string())
        }
        (Value::Text(text), ColumnType::Decimal) => {
            !(is_short(text) || (keeps_integers && text.parse::<i64>().is_ok()))
        }
        // Such as 007.
        (Value::Text(text), ColumnType::Text | ColumnType::Bits) => {
            text.trim().parse::<f64>().is_ok_and(|number| number.is_finite() && number.to_string() != *text)
        }
        _ => false,
    };
    values.find(is_changed).map_or(Ok(()), |_| {
        let cause = format!(
            "column {} is {}, which cannot hold a change's value exactly",
            column.name, column.sql_type
        );
        Err(Error::bad_record(
            cause,
            format!("Make it {}, then start the topic again", dialect.sql_type(&column.ty)),
        ))
    })
}

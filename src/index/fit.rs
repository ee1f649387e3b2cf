//! Whether a table that the user made can take a source's rows unharmed.

use std::collections::BTreeMap;

use super::Transaction;
use super::catalog::{Table, TableColumn};
use super::database::Dialect;
use crate::model::{ColumnType, Error, Result};

impl Transaction<'_> {
    /// The columns of each of a table's unique indexes, its primary key included, by the index's name.
    pub(super) fn unique_keys(&mut self, sql_name: &str) -> Result<BTreeMap<String, Vec<String>>> {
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

    pub(super) fn check_key_fits(&mut self, table: &Table) -> Result<()> {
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

/// Refuses a type that the database would round or cut a value to fit without a word. Any other misfit,
/// it refuses by itself.
pub fn check_type(dialect: Dialect, column: &TableColumn, found: &str) -> Result<()> {
    use ColumnType::*;
    let is_lossy = match (dialect, &column.ty) {
        (Dialect::Postgres, Float32 | Float64) => ["smallint", "integer", "bigint"].contains(&found),
        (Dialect::Postgres, Int64) => found == "real",
        (Dialect::Postgres, Timestamp | TimestampNanos | TimestampTz) => {
            found == "date" || found.starts_with("time ")
        }
        // A numeric affinity turns text such as 007 into a number.
        (Dialect::Sqlite, Text | Bits) => ["INT", "REAL", "FLOA", "DOUB", "NUMERIC", "DECIMAL"]
            .iter()
            .any(|word| found.to_uppercase().contains(word)),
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

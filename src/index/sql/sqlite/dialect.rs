//! SQLite's SQL. A bulk statement runs once for each row, with the parameters `?1`, `?2` and so on.

use itertools::Itertools;

use super::system_catalog::SYSTEM_CATALOG;
use crate::index::own_column::{Capacity, Spelling};
use crate::index::sql::dialect::{Dialect, LedgerSql, TimeSpelling, replace_if_newer};
use crate::index::sql::system_catalog::SystemCatalogSql;
use crate::index::table::{Table, TableColumn, VERSION};
use crate::model::{ColumnType, Nature, Physical, Value};

pub struct SqliteDialect;

const LEDGER: LedgerSql = LedgerSql {
    clustered: "WITHOUT ROWID",
    select_partitions: "SELECT partition_id, state FROM _freshet_partitions WHERE log = ?1 AND partition_id = ?2",
    put_partitions: "INSERT INTO _freshet_partitions VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (log, partition_id) DO UPDATE SET owner = excluded.owner, state = excluded.state",
    raise_anchors: "INSERT INTO _freshet_anchors VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (log, partition_id) DO UPDATE SET record_offset = excluded.record_offset, leader_epoch = excluded.leader_epoch
        WHERE excluded.record_offset > _freshet_anchors.record_offset",
    select_note_keys: "SELECT key FROM _freshet_notes WHERE table_id = ?1 AND key = ?2",
    select_notes: "SELECT key, history FROM _freshet_notes WHERE table_id = ?1 AND key = ?2",
    put_notes: "INSERT INTO _freshet_notes VALUES (?1, ?2, ?3, ?4, ?5, ?6)
        ON CONFLICT (table_id, key) DO UPDATE SET newest_ms = excluded.newest_ms, live = excluded.live,
            unresolved = excluded.unresolved, history = excluded.history",
    delete_notes: "DELETE FROM _freshet_notes WHERE table_id = ?1 AND key = ?2",
};

impl Dialect for SqliteDialect {
    fn ledger(&self) -> &'static LedgerSql {
        &LEDGER
    }

    fn system_catalog(&self) -> &'static SystemCatalogSql {
        &SYSTEM_CATALOG
    }

    fn has_concurrent_indexes(&self) -> bool {
        false
    }

    fn defer_constraints(&self) -> &'static str {
        "PRAGMA defer_foreign_keys = ON"
    }

    fn has_row_locks(&self) -> bool {
        false
    }

    fn upsert_rows(&self, table: &Table) -> String {
        let width = table.columns.len();
        format!(
            "INSERT INTO {} AS t ({}, {VERSION}) VALUES ({}) {}",
            table.quoted(),
            table.column_list(table.written_columns()),
            table.written_columns().chain([width]).map(parameter).join(", "),
            replace_if_newer(table),
        )
    }

    fn patch_rows(&self, table: &Table, columns: &[usize]) -> String {
        let names = columns.iter().map(|&at| table.columns[at].quoted()).chain([VERSION.into()]);
        let mut updates =
            names.zip(table.key.len()..).map(|(name, at)| format!("{name} = {}", parameter(at)));
        format!("UPDATE {} AS t SET {} WHERE {}", table.quoted(), updates.join(", "), has_key(table, 0..))
    }

    fn delete_rows(&self, table: &Table) -> String {
        format!("DELETE FROM {} AS t WHERE {}", table.quoted(), has_key(table, 0..))
    }

    fn select_rows(&self, table: &Table, with_values: bool) -> String {
        let mut cells = vec![parameter(table.key.len()), VERSION.into()];
        if with_values {
            cells.extend(table.columns.iter().map(read));
        }
        format!("SELECT {} FROM {} AS t WHERE {}", cells.join(", "), table.quoted(), has_key(table, 0..))
    }

    fn read_back(&self, column: &TableColumn) -> String {
        read(column)
    }

    fn key_literals(&self, table: &Table) -> String {
        // `quote` would cut text at a NUL.
        let literal = |column: &TableColumn| {
            format!(
                "iif(typeof({0}) = 'text', 'CAST(X' || quote(hex({0})) || ' AS TEXT)', quote({0}))",
                read(column)
            )
        };
        table.key_columns().map(literal).join(" || ', ' || ")
    }

    fn scan_keys(&self, table: &Table) -> String {
        format!("SELECT {}, {VERSION} FROM {} AS t", key_text(table), table.quoted())
    }

    fn compare_rows(&self, table: &Table) -> String {
        let mut differences = table.columns.iter().enumerate().map(|(at, column)| {
            if column.own.is_generated {
                return "NULL".to_owned();
            }
            let found = read(column);
            format!("CASE WHEN {found} IS {} THEN NULL ELSE substr(quote({found}), 1, 80) END", parameter(at))
        });
        format!(
            "SELECT {}, {VERSION}, {}, {} FROM {} AS t WHERE {}",
            key_text(table),
            parameter(table.columns.len()),
            differences.join(", "),
            table.quoted(),
            has_key(table, table.key.iter().copied()),
        )
    }

    /// Only a numeric column's affinity would spoil new values: it turns exact text into floats.
    fn widen_column(&self, table: &Table, column: &TableColumn, from: &ColumnType) -> Option<String> {
        let name = column.quoted();
        let value = match (from, &column.ty) {
            (ColumnType::Unknown, ColumnType::Text) => return None,
            (ColumnType::Boolean, ColumnType::Text) => {
                format!("CASE {name} WHEN 0 THEN 'false' WHEN 1 THEN 'true' END")
            }
            (_, ColumnType::Text | ColumnType::Decimal) => format!("_freshet_text({name})"),
            _ => return None,
        };
        Some(replace_column(table, column, &value))
    }

    fn retype_column(&self, table: &Table, column: &TableColumn, from: &ColumnType) -> String {
        if from.widen(&column.ty).as_ref() == Some(&column.ty) {
            return self.widen_column(table, column, from).unwrap_or_default();
        }
        let value = format!("_freshet_cast({}, '{from}', '{}')", column.quoted(), column.ty);
        replace_column(table, column, &value)
    }

    /// The default cannot be dropped again, but every insert names the column.
    fn add_filled_column(&self, table: &Table, column: &TableColumn, literal: &str) -> String {
        let ty = self.declared_type(column);
        format!("ALTER TABLE {} ADD COLUMN {} {ty} DEFAULT {literal}", table.quoted(), column.quoted())
    }

    fn literal(&self, ty: &ColumnType, value: Value<'_>) -> String {
        match ty.readable(value) {
            Value::Null => "NULL".to_owned(),
            Value::Bool(flag) => u8::from(flag).to_string(),
            Value::Int(int) => int.to_string(),
            Value::Float(float) => format!("{float:e}"),
            Value::Text(text) => format!("'{}'", text.replace('\'', "''")),
            Value::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
        }
    }

    fn padded(&self, column: &TableColumn, length: usize) -> String {
        format!("substr(CAST({} || zeroblob({length}) AS BLOB), 1, {length})", column.quoted())
    }

    fn sql_type(&self, ty: &ColumnType) -> String {
        use ColumnType::*;
        let name = match (ty, ty.physical()) {
            // With no declared type, the column takes whatever comes as it is.
            (Unknown, _) => "",
            (Date | Timestamp | TimestampTz, _) | (_, Physical::Text) => "TEXT",
            (_, Physical::Bool | Physical::Int) => "INTEGER",
            (_, Physical::Float) => "REAL",
            (_, Physical::Bytes) => "BLOB",
        };
        name.to_owned()
    }

    fn type_for(&self, nature: &Nature) -> Option<(String, &'static str)> {
        match nature {
            Nature::Padded => Some(("TEXT".into(), " COLLATE RTRIM")),
            Nature::Enum { .. } => None,
            Nature::Number => Some(("NUMERIC".into(), "")),
        }
    }

    fn has_index_methods(&self) -> bool {
        false
    }

    fn replaces_views(&self) -> bool {
        false
    }

    fn loses_most_values(&self, _: &str, _: &ColumnType) -> bool {
        false
    }

    /// These are SQLite's rules for a column's affinity.
    fn capacity(&self, sql_type: &str) -> Option<Capacity> {
        let declared = sql_type.to_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
        if has(&["INT"]) {
            Some(Capacity::Float { digits: 15, keeps_integers: true })
        } else if declared.is_empty() || has(&["CHAR", "CLOB", "TEXT", "BLOB"]) {
            None
        } else {
            Some(Capacity::Float { digits: 15, keeps_integers: !has(&["REAL", "FLOA", "DOUB"]) })
        }
    }

    /// Any column takes a time as its text.
    fn time_spelling(&self, _: &str) -> Option<TimeSpelling> {
        None
    }

    fn json_spelling(&self, _: &str) -> Option<Spelling> {
        None
    }

    fn temporary_schema(&self) -> Option<&'static str> {
        None
    }

    fn same_name(&self, a: &str, b: &str) -> bool {
        a.eq_ignore_ascii_case(b)
    }

    fn limits_names(&self) -> bool {
        false
    }

    fn is_reserved_table_name(&self, name: &str) -> bool {
        name.to_ascii_lowercase().starts_with("sqlite_")
    }

    fn is_reserved_column_name(&self, _: &str) -> bool {
        false
    }
}

/// A column cannot change its declared type, so another takes its place. Nothing may use it meanwhile.
fn replace_column(table: &Table, column: &TableColumn, value: &str) -> String {
    let table = table.quoted();
    let name = column.quoted();
    let ty = SqliteDialect.declared_type(column);
    format!(
        "ALTER TABLE {table} ADD COLUMN _freshet_wider {ty}; UPDATE {table} SET _freshet_wider = {value};
         ALTER TABLE {table} DROP COLUMN {name}; ALTER TABLE {table} RENAME COLUMN _freshet_wider TO {name}"
    )
}

/// A column of the table `t`. Without `t.`, SQLite would take the name of a dropped column for a string.
pub(super) fn read(column: &TableColumn) -> String {
    format!("t.{}", column.quoted())
}

/// A bulk statement's parameter, counted from 0.
pub(super) fn parameter(at: usize) -> String {
    format!("?{}", at + 1)
}

/// Compares the key's columns with these parameters.
pub(super) fn has_key(table: &Table, parameters: impl Iterator<Item = usize>) -> String {
    let tests = table.key_columns().zip(parameters);
    tests.map(|(column, at)| format!("{} = {}", read(column), parameter(at))).join(" AND ")
}

fn key_text(table: &Table) -> String {
    table.key_columns().map(|column| format!("quote({})", read(column))).join(" || ', ' || ")
}

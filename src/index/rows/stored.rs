//! The statements that touch a table's rows.

use crate::index::Transaction;
use crate::index::ledger::catalog::Table;
use crate::index::schema::adopted::check_values;
use crate::index::sql::connection::{Bulk, Parameter};
use crate::index::sql::dialect::quote;
use crate::model::{ColumnType, Key, Result, Value, Version};
use crate::policy::note::StoredRow;

/// The one column that Freshet adds to a table. NULL marks a row that it did not write.
pub const VERSION: &str = "_freshet_version";

pub const REFUSED_REMEDY: &str =
    "Loosen the column's type or constraint in the index, then start the topic again";
pub const MISFIT_REMEDY: &str = "Give Freshet's user rights to the table, and the table its columns and a primary key on the source's key";

/// New values for some columns of a row.
pub struct Patch<'a> {
    pub key: &'a Key,
    pub version: [u8; Version::BYTES],
    pub values: Vec<Value<'static>>,
}

impl Transaction<'_> {
    /// Writes whole rows, each unless the table holds a newer one. `value` is asked for every column
    /// of the table, and then for the version's bytes.
    pub fn upsert_rows<'a>(
        &mut self,
        table: &Table,
        rows: usize,
        value: &'a dyn Fn(usize, usize) -> Value<'a>,
    ) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        let (dialect, width) = (self.dialect(), table.columns.len());
        for (at, column) in table.columns.iter().enumerate().filter(|(_, column)| column.is_adopted) {
            check_values(dialect, column, (0..rows).map(|row| value(row, at)))?;
        }
        let cells =
            table.columns.iter().enumerate().map(|(at, column)| dialect.cell_as(at, &column.sql_type));
        let updated =
            (0..width).filter(|at| !table.key.contains(at)).map(|at| quote(&table.columns[at].sql_name));
        let updates = updated.chain([VERSION.into()]).map(|name| format!("{name} = excluded.{name}"));
        let sql = format!(
            "INSERT INTO {} AS t ({}, {VERSION}) {} ON CONFLICT ({}) DO UPDATE SET {} WHERE {}",
            table.sql(),
            table.column_list(0..width),
            dialect.values(cells.chain([dialect.cell(width)])),
            table.column_list(table.key.clone()),
            Vec::from_iter(updates).join(", "),
            Version::supersedes_sql(&format!("excluded.{VERSION}"), &format!("t.{VERSION}")),
        );
        let parameters = (0..width).map(|at| table.parameter(at)).chain([ColumnType::Bytes.into()]).collect();
        self.db.bulk(&sql, &Bulk { parameters, rows, value }).map(drop)
    }

    /// Sets `columns` and the version, with no guard: the caller holds the lock on the table's notes.
    pub fn patch_rows(&mut self, table: &Table, columns: &[usize], patches: &[Patch<'_>]) -> Result<()> {
        let (dialect, first) = (self.dialect(), table.key.len());
        for (at, column) in columns
            .iter()
            .map(|&column| &table.columns[column])
            .enumerate()
            .filter(|(_, column)| column.is_adopted)
        {
            check_values(dialect, column, patches.iter().map(|patch| patch.values[at].borrowed()))?;
        }
        let updates = columns.iter().zip(first..).map(|(&column, at)| {
            let column = &table.columns[column];
            format!("{} = {}, ", quote(&column.sql_name), dialect.cell_as(at, &column.sql_type))
        });
        let sql = format!(
            "UPDATE {} AS t SET {}{VERSION} = {} {} WHERE {}",
            table.sql(),
            String::from_iter(updates),
            dialect.cell(first + columns.len()),
            dialect.rows("FROM"),
            self.matches_key(table),
        );
        let keys = key_values(patches.iter().map(|patch| patch.key));
        let value = |row: usize, at: usize| match at.checked_sub(first) {
            None => keys[row * first + at].borrowed(),
            Some(at) => patches[row].values.get(at).map_or(patches[row].version[..].into(), Value::borrowed),
        };
        let written = columns.iter().map(|&column| table.parameter(column));
        let parameters = key_parameters(table).chain(written).chain([ColumnType::Bytes.into()]).collect();
        self.db.bulk(&sql, &Bulk { parameters, rows: patches.len(), value: &value }).map(drop)
    }

    pub fn delete_rows(&mut self, table: &Table, keys: &[&Key]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "DELETE FROM {} AS t {} WHERE {}",
            table.sql(),
            self.dialect().rows("USING"),
            self.matches_key(table)
        );
        let values = key_values(keys.iter().copied());
        let value = |row: usize, at: usize| values[row * table.key.len() + at].borrowed();
        self.db
            .bulk(
                &sql,
                &Bulk { parameters: key_parameters(table).collect(), rows: keys.len(), value: &value },
            )
            .map(drop)
    }

    pub fn delete_rows_below(&mut self, table: &Table, floor: Version) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE {}", table.sql(), Version::supersedes_sql("$1", VERSION));
        self.query(&sql, &[floor.to_bytes()[..].into()]).map(drop)
    }

    /// The row under each key, if there is one.
    pub fn stored_rows(
        &mut self,
        table: &Table,
        keys: &[&Key],
        with_values: bool,
    ) -> Result<Vec<Option<StoredRow>>> {
        let mut found: Vec<Option<StoredRow>> = keys.iter().map(|_| None).collect();
        if keys.is_empty() {
            return Ok(found);
        }
        let (dialect, width) = (self.dialect(), table.key.len());
        let columns = table.columns.iter().filter(|_| with_values);
        let columns = columns.map(|column| {
            format!(", {}", dialect.read_back(&format!("t.{}", quote(&column.sql_name)), &column.ty))
        });
        let sql = format!(
            "SELECT {}, t.{VERSION}{} FROM {} AS t {} WHERE {}",
            dialect.cell(width),
            String::from_iter(columns),
            table.sql(),
            dialect.rows(","),
            self.matches_key(table),
        );
        let values = key_values(keys.iter().copied());
        let value = |row: usize, at: usize| {
            if at < width { values[row * width + at].borrowed() } else { Value::Int(row as i64) }
        };
        let parameters = key_parameters(table).chain([ColumnType::Int64.into()]).collect();
        for mut row in self.db.bulk(&sql, &Bulk { parameters, rows: keys.len(), value: &value })? {
            let version = row[1].as_bytes().and_then(Version::from_bytes).unwrap_or(Version::OLDEST);
            let at = row[0].as_int().unwrap_or_default() as usize;
            found[at] = Some(StoredRow { version, values: with_values.then(|| row.split_off(2)) });
        }
        Ok(found)
    }

    /// Compares the table `t` with a bulk statement's first parameters.
    fn matches_key(&self, table: &Table) -> String {
        let columns = table.key.iter().map(|&at| &table.columns[at]).enumerate();
        let tests = columns.map(|(at, column)| {
            format!("t.{} = {}", quote(&column.sql_name), self.dialect().cell_as(at, &column.sql_type))
        });
        Vec::from_iter(tests).join(" AND ")
    }
}

fn key_parameters(table: &Table) -> impl Iterator<Item = Parameter> {
    table.key.iter().map(|&at| table.parameter(at))
}

fn key_values<'a>(keys: impl Iterator<Item = &'a Key>) -> Vec<Value<'static>> {
    keys.flat_map(Key::values).collect()
}

//! The statements that touch a table's rows.

use crate::index::sql::{Bulk, Connection, Parameter, Precision, ReadCell};
use crate::index::table::{Table, VERSION};
use crate::model::{ColumnType, Error, Key, Result, Value, Version};
use crate::policy::note::StoredRow;

/// One table's rows. The caller holds a lock on the table.
pub struct StoredRows<'a> {
    db: &'a mut dyn Connection,
    table: &'a Table,
}

/// New values for some columns of a row.
pub struct Patch<'a> {
    pub key: &'a Key,
    pub version: [u8; Version::BYTES],
    pub values: Vec<Value<'static>>,
}

impl<'a> StoredRows<'a> {
    pub fn new(db: &'a mut dyn Connection, table: &'a Table) -> Self {
        Self { db, table }
    }

    /// Writes whole rows, each unless the table holds a newer one. `value` is given a row and a column, for
    /// every column of the table and then for the version's bytes.
    pub fn upsert<'v>(&mut self, rows: usize, value: &'v dyn Fn(usize, usize) -> Value<'v>) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        let columns = 0..self.table.columns.len();
        for column in columns.clone() {
            self.check_exact(column, (0..rows).map(|row| value(row, column)))?;
        }
        let parameters = self.parameters(columns, Some(ColumnType::Bytes));
        self.db.bulk(&self.db.dialect().upsert_rows(self.table), &Bulk { parameters, rows, value })?;
        Ok(())
    }

    /// Sets `columns` and the version, whatever version each row has. The caller holds the lock on the notes.
    pub fn patch(&mut self, columns: &[usize], patches: &[Patch<'_>]) -> Result<()> {
        for (at, &column) in columns.iter().enumerate() {
            self.check_exact(column, patches.iter().map(|patch| patch.values[at].borrowed()))?;
        }
        let width = self.table.key.len();
        let keys = key_values(patches.iter().map(|patch| patch.key));
        let value = |row: usize, at: usize| match at.checked_sub(width) {
            None => keys[row * width + at].borrowed(),
            Some(at) if at < columns.len() => patches[row].values[at].borrowed(),
            Some(_) => patches[row].version[..].into(),
        };
        let parameters =
            self.parameters(self.table.key.iter().chain(columns).copied(), Some(ColumnType::Bytes));
        let sql = self.db.dialect().patch_rows(self.table, columns);
        self.db.bulk(&sql, &Bulk { parameters, rows: patches.len(), value: &value })?;
        Ok(())
    }

    pub fn delete(&mut self, keys: &[&Key]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let width = self.table.key.len();
        let values = key_values(keys.iter().copied());
        let value = |row: usize, at: usize| values[row * width + at].borrowed();
        let parameters = self.parameters(self.table.key.iter().copied(), None);
        let sql = self.db.dialect().delete_rows(self.table);
        self.db.bulk(&sql, &Bulk { parameters, rows: keys.len(), value: &value })?;
        Ok(())
    }

    /// Deletes every row that is older than a truncate.
    pub fn delete_below(&mut self, floor: Version) -> Result<()> {
        let sql =
            format!("DELETE FROM {} WHERE {}", self.table.quoted(), Version::supersedes_sql("$1", VERSION));
        self.db.execute(&sql, &[floor.to_bytes()[..].into()])
    }

    pub fn is_empty(&mut self) -> Result<bool> {
        Ok(!self.db.finds(&format!("SELECT 1 FROM {} LIMIT 1", self.table.quoted()), &[])?)
    }

    /// The row under each key, if there is one.
    pub fn get(&mut self, keys: &[&Key], with_values: bool) -> Result<Vec<Option<StoredRow>>> {
        let mut found: Vec<Option<StoredRow>> = keys.iter().map(|_| None).collect();
        if keys.is_empty() {
            return Ok(found);
        }
        let width = self.table.key.len();
        let values = key_values(keys.iter().copied());
        let value = |row: usize, at: usize| {
            if at < width { values[row * width + at].borrowed() } else { Value::Int(row as i64) }
        };
        let parameters = self.parameters(self.table.key.iter().copied(), Some(ColumnType::Int64));
        let sql = self.db.dialect().select_rows(self.table, with_values);
        for mut row in self.db.bulk(&sql, &Bulk { parameters, rows: keys.len(), value: &value })? {
            let at = row.int(0) as usize;
            let version = Version::from_bytes(row.bytes(1)).unwrap_or(Version::OLDEST);
            let values = if with_values { Some(row.split_off(2)) } else { None };
            found[at] = Some(StoredRow { version, values });
        }
        Ok(found)
    }

    /// One for each of these columns, and perhaps a last one.
    fn parameters(&self, columns: impl Iterator<Item = usize>, last: Option<ColumnType>) -> Vec<Parameter> {
        columns.map(|at| Parameter::of_column(self.table, at)).chain(last.map(Into::into)).collect()
    }

    /// A column that the user made may turn values into numbers of limited precision, with no error. This
    /// refuses the values that it would change.
    fn check_exact<'v>(&self, column: usize, mut values: impl Iterator<Item = Value<'v>>) -> Result<()> {
        let column = &self.table.columns[column];
        if !column.is_adopted {
            return Ok(());
        }
        let dialect = self.db.dialect();
        let Some(precision) = dialect.precision(&column.sql_type) else { return Ok(()) };
        if !values.any(|value| is_changed(&value, &column.ty, precision)) {
            return Ok(());
        }
        Err(Error::bad_record(
            format!(
                "column {} is {}, which cannot hold a change's value exactly",
                column.name, column.sql_type
            ),
            format!("Make it {}, then start the topic again", dialect.sql_type(&column.ty)),
        ))
    }
}

fn is_changed(value: &Value<'_>, ty: &ColumnType, Precision { digits, keeps_integers }: Precision) -> bool {
    let is_single = digits == f32::DIGITS as usize;
    let is_short = |number: &str| number.replace(['-', '.'], "").trim_matches('0').len() <= digits;
    match (value, ty) {
        (Value::Int(int), ColumnType::Int32 | ColumnType::Int53 | ColumnType::Int64) => {
            let exact_bits = if is_single { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
            !keeps_integers && int.unsigned_abs() > 1 << exact_bits
        }
        (Value::Float(float), ColumnType::Float64) => {
            is_single
                && float.is_finite()
                && f64::from(*float as f32) != *float
                && !is_short(&float.to_string())
        }
        (Value::Text(text), ColumnType::Decimal) => {
            !(is_short(text) || (keeps_integers && text.parse::<i64>().is_ok()))
        }
        // Text such as 007 would be stored as a number, and read back otherwise.
        (Value::Text(text), ColumnType::Text | ColumnType::Bits) => {
            text.trim().parse::<f64>().is_ok_and(|number| number.is_finite() && number.to_string() != *text)
        }
        _ => false,
    }
}

fn key_values<'a>(keys: impl Iterator<Item = &'a Key>) -> Vec<Value<'static>> {
    keys.flat_map(Key::values).collect()
}

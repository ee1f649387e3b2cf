//! The statements that touch a table's rows.

use super::exact;
use super::version_sql::VersionSql;
use super::witness::Witness;
use crate::index::sql::{Bulk, Connection, Guess, Parameter, ReadCell, ValueAt};
use crate::index::table::Table;
use crate::model::{ColumnType, Error, Key, Result, TopicNumber, Value, Version};
use crate::policy::note::StoredRow;

/// One table's rows. The caller holds a lock on the table, and has a [`Witness`] for any that it writes by key.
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
    pub fn upsert<'v>(&mut self, rows: usize, value: ValueAt<'v>) -> Result<()> {
        if rows == 0 {
            return Ok(());
        }
        let bulk = self.whole_rows(rows, value)?;
        self.db.bulk(&self.db.dialect().upsert_rows(self.table), &bulk)?;
        Ok(())
    }

    /// Does what [`Self::upsert`] does at less cost, if the guess is right. After `false` the rows must be upserted.
    pub fn write_on_guess<'v>(&mut self, guess: Guess, rows: usize, value: ValueAt<'v>) -> Result<bool> {
        let bulk = self.whole_rows(rows, value)?;
        self.db.write_on_guess(self.table, guess, &bulk)
    }

    fn whole_rows<'v>(&self, rows: usize, value: ValueAt<'v>) -> Result<Bulk<'v>> {
        let columns = 0..self.table.columns.len();
        for column in columns.clone() {
            exact::check(self.db.dialect(), self.table, column, (0..rows).map(|row| value(row, column)))?;
        }
        Ok(Bulk { parameters: self.parameters(columns, Some(ColumnType::Bytes)), rows, value })
    }

    /// The versions of the rows that the table's checks would refuse, as far as the database can say that in one
    /// query. The rows are given as to [`Self::upsert`].
    pub fn foresee_refusals<'v>(&mut self, rows: usize, value: ValueAt<'v>) -> Result<Vec<Version>> {
        let dialect = self.db.dialect();
        let Some(question) = dialect.system_catalog().row_rule else { return Ok(Vec::new()) };
        let rule = self.db.query(question, &[self.table.sql_name.as_str().into()])?;
        let Some(sql) = rule.first().and_then(|rule| dialect.rows_that_break(self.table, rule.text(0)))
        else {
            return Ok(Vec::new());
        };
        let parameters = self.parameters(0..self.table.columns.len(), Some(ColumnType::Bytes));
        let found = self.db.bulk(&sql, &Bulk { parameters, rows, value })?;
        Ok(found.iter().filter_map(|row| Version::from_bytes(row.bytes(0))).collect())
    }

    /// Sets `columns` and the version, whatever version each row has. The caller holds the lock on the notes.
    pub fn patch(&mut self, columns: &[usize], patches: &[Patch<'_>]) -> Result<()> {
        for (at, &column) in columns.iter().enumerate() {
            let values = patches.iter().map(|patch| patch.values[at].borrowed());
            exact::check(self.db.dialect(), self.table, column, values)?;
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
        self.delete_where(&VersionSql(self.db.dialect()).is_older_than(floor))
    }

    pub fn delete_where(&mut self, condition: &str) -> Result<()> {
        let witness = Witness::of_condition(self.db, self.table, condition)?;
        self.db.script(&format!("DELETE FROM {} WHERE {condition}", self.table.quoted()))?;
        witness.tell(self.db)
    }

    pub fn has_any(&mut self, condition: &str) -> Result<bool> {
        self.db.finds(&format!("SELECT 1 FROM {} WHERE {condition} LIMIT 1", self.table.quoted()), &[])
    }

    /// Whether any row was last written by the topic that has this number.
    pub fn has_any_from(&mut self, topic: TopicNumber) -> Result<bool> {
        self.has_any(&VersionSql(self.db.dialect()).is_from(topic))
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
        for (at, &column) in self.table.key.iter().enumerate() {
            // A key that is rounded would find another key's row.
            let values = values[at..].iter().step_by(width).map(Value::borrowed);
            exact::check(self.db.dialect(), self.table, column, values)?;
        }
        let value = |row: usize, at: usize| {
            if at < width { values[row * width + at].borrowed() } else { Value::Int(row as i64) }
        };
        let parameters = self.parameters(self.table.key.iter().copied(), Some(ColumnType::Int64));
        let sql = self.db.dialect().select_rows(self.table, with_values);
        for mut row in self.db.bulk(&sql, &Bulk { parameters, rows: keys.len(), value: &value })? {
            let at = row.int(0) as usize;
            let version = Version::from_bytes(row.bytes(1)).unwrap_or(Version::OLDEST);
            let cells = row.drain(2..).zip(&self.table.columns);
            let values = with_values.then(|| cells.map(|(cell, column)| column.read(cell)).collect());
            found[at] = Some(StoredRow { version, values });
        }
        Ok(found)
    }

    /// A parameter for each of these columns, and then one of the type `last`, if there is one.
    fn parameters(&self, columns: impl Iterator<Item = usize>, last: Option<ColumnType>) -> Vec<Parameter> {
        columns.map(|at| Parameter::of_column(self.table, at)).chain(last.map(Into::into)).collect()
    }
}

/// Refuses a table in which row-level security could hide a row from this user. A delete would pass over that row
/// with no error.
pub fn check_row_security(db: &mut dyn Connection, table: &Table) -> Result<()> {
    let Some(sql) = db.dialect().system_catalog().hides_rows else { return Ok(()) };
    let rows = db.query(sql, &[table.sql_name.as_str().into()])?;
    let Some(user) = rows.first().map(|row| row.text(0)) else { return Ok(()) };
    Err(Error::conflict(
        format!("row-level security can hide its rows from {user}, so a delete could miss its row"),
        format!(
            "Run `CREATE POLICY freshet ON {} TO {user} USING (true)`, and exempt that user from any restrictive \
             policy. Or run `ALTER ROLE {user} BYPASSRLS`. Then start the topic again",
            table.quoted()
        ),
    ))
}

/// The values of all the keys, one key after another.
fn key_values<'a>(keys: impl Iterator<Item = &'a Key>) -> Vec<Value<'static>> {
    keys.flat_map(Key::values).collect()
}

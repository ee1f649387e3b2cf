//! Finds a table's rows by any of its columns, and reads some of their values in the source's types.

use std::ops::ControlFlow;

use crate::index::sql::{Bulk, Connection, Dialect, Parameter, ReadCell};
use crate::index::table::Table;
use crate::model::{ColumnType, Key, Physical, Result, Value};

/// PostgreSQL is sent the values to look for as arrays, which are held whole.
const MAX_SOUGHT: usize = 5000;

pub struct Lookup<'a> {
    pub table: &'a Table,
    /// The columns to search, which the key or a secondary index must begin with.
    pub by: &'a [usize],
    /// The columns to read.
    pub read: &'a [usize],
    /// For a caller that will stop after this many rows, so that the database does not find them all.
    pub limit: Option<usize>,
}

impl Lookup<'_> {
    /// Visits each row whose `by` columns equal a key in `sought`. `each` gets that key's position and the `read` columns.
    pub fn each(
        &self,
        db: &mut dyn Connection,
        sought: &[Key],
        each: &mut dyn FnMut(usize, Vec<Value<'static>>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let Self { table, by, read, limit } = *self;
        let dialect = db.dialect();
        let mut sql = dialect.select_rows(&self.as_table(), true);
        if let Some(limit) = limit {
            sql += &format!(" LIMIT {limit}");
        }
        // Each row of the result begins with the sought key's position and the version.
        let position_in_row = |at: &usize| 2 + self.columns().position(|own| own == *at).unwrap_or_default();
        let cells: Vec<usize> = read.iter().map(position_in_row).collect();
        for (first, sought) in (0..).step_by(MAX_SOUGHT).zip(sought.chunks(MAX_SOUGHT)) {
            let values: Vec<Value<'static>> = sought.iter().flat_map(Key::values).collect();
            let value = |row: usize, at: usize| {
                if at < by.len() {
                    values[row * by.len() + at].borrowed()
                } else {
                    Value::Int((first + row) as i64)
                }
            };
            let parameters = by.iter().map(|&at| Parameter::of_column(table, at));
            let parameters = parameters.chain([ColumnType::Int64.into()]).collect();
            let bulk = Bulk { parameters, rows: sought.len(), value: &value };
            let flow = db.stream_bulk(&sql, &bulk, &mut |mut row| {
                let position = row.int(0) as usize;
                let values = read.iter().zip(&cells).map(|(&at, &cell)| {
                    read_typed(dialect, table, at, std::mem::replace(&mut row[cell], Value::Null))
                });
                each(position, values.collect())
            })?;
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        self.by.iter().chain(self.read.iter().filter(|at| !self.by.contains(at))).copied()
    }

    /// The table as if it had only these columns, and those that are searched were its key.
    fn as_table(&self) -> Table {
        Table {
            sql_name: self.table.sql_name.clone(),
            schema: self.table.schema.clone(),
            columns: self.columns().map(|at| self.table.columns[at].clone()).collect(),
            key: (0..self.by.len()).collect(),
            ..Table::default()
        }
    }
}

/// A cell that the dialect has read back from the column at this position, as a value of the source's type.
pub fn read_typed(dialect: &dyn Dialect, table: &Table, at: usize, cell: Value<'static>) -> Value<'static> {
    typed(dialect, table, at, table.columns[at].read(cell))
}

/// Like [`read_typed`], for a cell whose column's spelling has been undone already. A value that is not of its column's
/// type, as SQLite allows, stays as it is.
pub fn typed(dialect: &dyn Dialect, table: &Table, at: usize, stored: Value<'static>) -> Value<'static> {
    let ty = &table.columns[at].ty;
    let stored = dialect.as_sent(stored, table.key.contains(&at));
    match (ty.physical(), &stored) {
        (Physical::Text, Value::Text(_)) | (Physical::Bytes, _) => stored,
        _ => ty.of_stored(stored.clone()).unwrap_or(stored),
    }
}

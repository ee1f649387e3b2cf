//! What SQLite and PostgreSQL must each provide. Everything above this is written once.

use super::dialect::Dialect;
use crate::model::{ColumnType, Result, Value};

pub type Row = Vec<Value<'static>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Held until the transaction ends. Take them in the order listed, and tables by name, and no two
/// transactions can wait for each other's.
#[derive(Clone, Copy)]
pub enum Lock<'a> {
    /// A topic's own ledger.
    Topic(&'a str),
    /// Partitions' ledgers, in rising order. `to_claim` means that any other holder has been superseded.
    Partitions { log: u32, partitions: &'a [i32], to_claim: bool },
    /// Shared by writers, who rely on the table's columns and its truncate floor.
    UseTable(&'a str),
    /// Excludes writers, to change those.
    AlterTable(&'a str),
    /// A table's notes.
    Notes(&'a str),
    /// Handing out numbers and names.
    Numbering,
}

/// Rows of parameters for one statement.
pub struct Bulk<'a> {
    pub parameters: Vec<Parameter>,
    pub rows: usize,
    /// The value at a row and a parameter.
    pub value: &'a dyn Fn(usize, usize) -> Value<'a>,
}

#[derive(Clone)]
pub struct Parameter {
    pub ty: ColumnType,
    /// Two keys must never become one, whatever a database makes of their text.
    pub is_key: bool,
}

impl From<ColumnType> for Parameter {
    fn from(ty: ColumnType) -> Self {
        Self { ty, is_key: false }
    }
}

/// One connection. Errors come already sorted into their kinds.
pub trait Connection: Send {
    fn dialect(&self) -> Dialect;

    fn begin(&mut self, access: Access) -> Result<()>;

    /// Runs statements that have no parameters and give no rows.
    fn script(&mut self, sql: &str) -> Result<()>;

    fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>>;

    /// Hands over a query's rows as they come.
    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    /// Runs a statement over many rows, which it refers to by [`Dialect::cell`] and [`Dialect::rows`].
    /// No two of the rows may touch one row of a table.
    fn bulk(&mut self, sql: &str, rows: &Bulk<'_>) -> Result<Vec<Row>>;

    fn lock(&mut self, lock: Lock<'_>) -> Result<()>;

    /// Prepares for the next try after a transaction failed. An error means that it needs a new connection.
    fn recover(&mut self) -> Result<()>;
}

impl Bulk<'_> {
    pub fn is_larger_than(&self, bytes: usize) -> bool {
        let cells =
            (0..self.rows).flat_map(|row| (0..self.parameters.len()).map(move |at| (self.value)(row, at)));
        let mut total = 0;
        cells.into_iter().any(|cell| {
            total += cell.as_text().map(str::len).or(cell.as_bytes().map(<[u8]>::len)).unwrap_or(8);
            total > bytes
        })
    }
}

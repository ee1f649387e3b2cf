//! One connection to a database, and what is passed over it.

use std::ops::ControlFlow;

use super::dialect::Dialect;
use crate::index::own_column::Spelling;
use crate::index::table::Table;
use crate::model::{ColumnType, Result, TopicNumber, Value};

pub type Row = Vec<Value<'static>>;

/// Reads a cell whose type the query fixes. NULL reads as zero or as empty.
pub trait ReadCell {
    fn int(&self, column: usize) -> i64;
    fn text(&self, column: usize) -> &str;
    fn bytes(&self, column: usize) -> &[u8];
}

impl ReadCell for Row {
    fn int(&self, column: usize) -> i64 {
        self[column].as_int().unwrap_or_default()
    }

    fn text(&self, column: usize) -> &str {
        self[column].as_text().unwrap_or_default()
    }

    fn bytes(&self, column: usize) -> &[u8] {
        self[column].as_bytes().unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// A lock that is held until the transaction ends.
///
/// Take them in the order listed, and those of several tables in the byte order of their names. Then no two
/// transactions wait for each other's.
#[derive(Clone, Copy)]
pub enum Lock<'a> {
    /// A follower's entry. `to_claim` means that any other holder has been superseded.
    Follower { name: &'a str, to_claim: bool },
    /// A topic's own ledger.
    Topic(&'a str),
    /// Partitions' ledgers, in rising order. `to_claim` means that any other holder has been superseded.
    Partitions { topic: TopicNumber, partitions: &'a [i32], to_claim: bool },
    /// Shared by writers, who rely on the table's columns and its truncate floor.
    UseTable(&'a str),
    /// Excludes writers, in order to change the table's columns or its truncate floor.
    AlterTable(&'a str),
    /// A partitioned table with its partitions, where both are in the catalog. Writers to partitions share it.
    PartitionTree { root: &'a str, is_whole: bool },
    /// A table's notes.
    Notes(&'a str),
    /// The ledger's counters.
    Counters,
}

/// What the changes suggest about some whole rows. Repeated changes, gaps and other writers can all make it wrong.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Guess {
    /// The table has none of their keys.
    AllNew,
    /// It has an older row under each.
    AllStored,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextCheckpoint {
    /// The log is nearly full. The commit that fills it will have to copy whatever no checkpoint has copied by then.
    Soon,
    Later,
}

/// Gives the value for a row and a parameter, each counted from 0.
pub type ValueAt<'a> = &'a dyn Fn(usize, usize) -> Value<'a>;

/// Rows of parameters for one statement.
pub struct Bulk<'a> {
    pub parameters: Vec<Parameter>,
    pub rows: usize,
    pub value: ValueAt<'a>,
}

/// The values to send, a row at a time. Rows that are sorted by key lie all over memory, so they are fetched in blocks
/// and by column, which lets the processor wait for many at once.
pub struct SentRows<'b, 'a> {
    bulk: &'b Bulk<'a>,
    /// Some rows, one after the other.
    block: Vec<Value<'a>>,
    /// How many of the block's values have been returned.
    handed_out: usize,
    /// The first row that is in no block yet.
    next_row: usize,
}

#[derive(Clone)]
pub struct Parameter {
    /// The type of what is sent.
    pub ty: ColumnType,
    /// If the values must first be spelled as text: how, and the type that they have until then.
    spelled: Option<(Spelling, ColumnType)>,
    /// Text that the database cannot hold is escaped in a key, not replaced, so that two keys never become one.
    pub is_key: bool,
}

impl Parameter {
    /// For the value of a table's column.
    pub fn of_column(table: &Table, column: usize) -> Self {
        let is_key = table.key.contains(&column);
        let column = &table.columns[column];
        match column.own.spelling {
            Some(spelling) => {
                Self { ty: ColumnType::Text, spelled: Some((spelling, column.ty.clone())), is_key }
            }
            None => Self { ty: column.ty.clone(), spelled: None, is_key },
        }
    }
}

impl From<ColumnType> for Parameter {
    fn from(ty: ColumnType) -> Self {
        Self { ty, spelled: None, is_key: false }
    }
}

/// Each implementation sorts its database's errors into the kinds of [`ErrorKind`](crate::model::ErrorKind).
pub trait Connection: Send {
    fn dialect(&self) -> &'static dyn Dialect;

    /// The schema that must be named with a table of this name, lest the database take it for one of its own.
    fn schema_for(&self, _table: &str) -> Option<String> {
        None
    }

    fn begin(&mut self, access: Access) -> Result<()>;

    /// Runs statements that have no parameters and give no rows.
    fn script(&mut self, sql: &str) -> Result<()>;

    /// Runs a statement whose parameters are `$1`, `$2` and so on.
    fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>>;

    /// Hands over a query's rows as they come.
    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    /// Runs one of the dialect's bulk statements over many rows of parameters. No two of those may touch
    /// the same row of a table.
    fn bulk(&mut self, sql: &str, rows: &Bulk<'_>) -> Result<Vec<Row>>;

    /// Hands over the rows of a bulk query as they come, until `each` has had enough.
    fn stream_bulk(
        &mut self,
        sql: &str,
        rows: &Bulk<'_>,
        each: &mut dyn FnMut(Row) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        Ok(self.bulk(sql, rows)?.into_iter().try_for_each(each))
    }

    /// Whether [`Self::write_on_guess`] may be called for some of this many rows.
    fn may_guess(&mut self, _table: &Table, _rows: usize) -> Result<bool> {
        Ok(false)
    }

    /// Writes rows as [`Dialect::upsert_rows`] would, by statements that are cheaper if the guess is right.
    /// After `false` they must be upserted, which is right whether or not some have been written.
    fn write_on_guess(&mut self, _table: &Table, _guess: Guess, _rows: &Bulk<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Copies the write-ahead log into the database, if that is left to clients. It waits for no reader and no writer.
    fn checkpoint(&mut self) -> Result<NextCheckpoint> {
        Ok(NextCheckpoint::Later)
    }

    fn lock(&mut self, lock: Lock<'_>) -> Result<()>;

    /// Prepares for the next try after a transaction failed. An error means that it needs a new connection.
    fn recover(&mut self) -> Result<()> {
        Ok(())
    }

    /// [`Self::query`] for a statement whose rows are of no interest.
    fn execute(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<()> {
        self.query(sql, parameters)?;
        Ok(())
    }

    /// Whether a statement gives any row.
    fn finds(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<bool> {
        Ok(!self.query(sql, parameters)?.is_empty())
    }
}

impl<'a> Bulk<'a> {
    /// The value to send for a row and a parameter.
    #[inline]
    pub fn sent(&self, row: usize, at: usize) -> Value<'a> {
        let value = (self.value)(row, at);
        match &self.parameters[at].spelled {
            Some((spelling, ty)) => spelling.write(ty, value),
            None => value,
        }
    }

    pub fn by_row(&self) -> SentRows<'_, 'a> {
        SentRows { bulk: self, block: Vec::new(), handed_out: 0, next_row: 0 }
    }

    pub fn is_larger_than(&self, bytes: usize) -> bool {
        let mut total = 0;
        for row in 0..self.rows {
            for parameter in 0..self.parameters.len() {
                total += match (self.value)(row, parameter) {
                    Value::Text(text) => text.len(),
                    Value::Bytes(bytes) => bytes.len(),
                    _ => 8,
                };
            }
            if total > bytes {
                return true;
            }
        }
        false
    }
}

impl<'a> SentRows<'_, 'a> {
    #[inline]
    pub fn next_row(&mut self) -> Option<&[Value<'a>]> {
        const BLOCK_ROWS: usize = 64;
        let width = self.bulk.parameters.len();
        if self.handed_out == self.block.len() {
            let rows = self.next_row..self.bulk.rows.min(self.next_row + BLOCK_ROWS);
            self.block.resize(rows.len() * width, Value::Null);
            for at in 0..width {
                for (cells, row) in self.block.chunks_exact_mut(width).zip(rows.clone()) {
                    cells[at] = self.bulk.sent(row, at);
                }
            }
            self.handed_out = 0;
            self.next_row = rows.end;
        }
        let cells = self.block[self.handed_out..].get(..width)?;
        self.handed_out += width;
        Some(cells)
    }
}

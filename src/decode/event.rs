//! What a message says, whichever format it came in.

use std::sync::Arc;

use super::wire::schema::Schema;
use super::wire::token::{Fields, Str, Token};
use crate::model::{Millis, Op};

pub enum Content<'a> {
    Change(ChangeEvent<'a>),
    /// It changes no row. This is its label in metrics.
    Passed(&'static str),
}

/// One operation on some rows of one table.
pub struct ChangeEvent<'a> {
    pub op: Op,
    pub style: Style<'a>,
    /// Server, database, schema and table, each empty if the message has none.
    pub names: [Str<'a>; 4],
    pub schema: Option<Arc<Schema>>,
    /// None for a truncate.
    pub rows: Vec<Images<'a>>,
    /// The source's own position, or 0.
    pub position: u64,
    /// When the producer sent it.
    pub sent_ms: Option<Millis>,
    /// When the source committed it, or 0.
    pub source_ms: Millis,
}

pub struct Images<'a> {
    /// The row as it now is, or as it was before a delete.
    pub row: Fields<'a>,
    /// What an update changed it from.
    pub before: Token<'a>,
}

/// The ways in which producers differ once their messages are parsed.
pub enum Style<'a> {
    /// The record's key names the key's columns, and a key change comes as a delete and a create.
    Debezium,
    /// Like that, but the row is the whole message.
    Flat,
    /// The message names the key's columns. A key change is one update, whose `before` holds only
    /// what changed.
    Binlog {
        key: Vec<Str<'a>>,
        /// An update may leave out columns that it did not change, with no sign that it has.
        may_be_minimal: bool,
    },
}

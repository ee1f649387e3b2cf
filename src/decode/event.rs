//! What a message says, whichever format it came in.

use std::sync::Arc;

use super::outcome::Skip;
use super::source_name::SourceName;
use super::wire::schema::Schema;
use super::wire::token::{Fields, Str, Token};
use crate::model::{Millis, Op};

/// What a message turned out to hold.
pub enum Content<'a> {
    Change(ChangeEvent<'a>),
    /// The record has no value, or its value is null.
    Tombstone,
    Statement(Statement<'a>),
    /// Debezium's BEGIN or END of a transaction.
    Boundary(Fields<'a>),
    /// TiCDC's report of its progress, with its timestamp.
    Watermark(Option<u64>),
    Skipped(Skip),
}

impl Content<'_> {
    /// Whether it is an insert or an update in Debezium's envelope.
    pub fn is_envelope_with_row(&self) -> bool {
        matches!(
            self,
            Self::Change(ChangeEvent { op: Op::Create | Op::Update, style: Style::Debezium { .. }, .. })
        )
    }

    /// When the source committed it, or 0 if the message does not say.
    pub fn source_ms(&self) -> Millis {
        match self {
            Self::Change(event) => event.place.source_ms,
            Self::Statement(statement) => statement.place.source_ms,
            Self::Tombstone | Self::Boundary(_) | Self::Watermark(_) | Self::Skipped(_) => 0,
        }
    }
}

/// DDL that a MySQL source has run.
pub struct Statement<'a> {
    pub sql: Str<'a>,
    /// The database and the first table that it concerns, as the producer has found them. Either may be empty.
    pub source: SourceName<Str<'a>>,
    pub types: TypesSent,
    pub place: LogPlace,
}

/// Where a change or a statement lies in the source database's log, and when it happened.
#[derive(Clone, Copy, Default)]
pub struct LogPlace {
    /// 0 if the message gives none.
    pub position: u64,
    /// Whether the position is a TSO, which is TiDB's commit timestamp.
    pub is_tso: bool,
    /// When the producer sent the message.
    pub sent_ms: Option<Millis>,
    /// When the source committed it, or 0 if the message does not say.
    pub source_ms: Millis,
}

/// How much a producer's messages for rows say about their columns' types.
#[derive(Clone, Copy, PartialEq)]
pub enum TypesSent {
    InFull,
    /// TiCDC may leave out lengths and labels.
    ByName,
    Never,
}

/// One operation on some rows of one table. Its values are still tokens that borrow from the record.
pub struct ChangeEvent<'a> {
    pub op: Op,
    pub style: Style<'a>,
    pub source: SourceName<Str<'a>>,
    pub schema: Option<Arc<Schema>>,
    /// Empty for a truncate, and for nothing else.
    pub rows: Vec<Images<'a>>,
    pub place: LogPlace,
    /// Set only for Debezium's envelopes, and only once the decoder has been asked for marks.
    pub provenance: Option<Box<Provenance<'a>>>,
}

/// The fields of Debezium's envelope that place a change in a transaction or a snapshot.
pub struct Provenance<'a> {
    /// `transaction.id` and `transaction.data_collection_order`.
    pub transaction_id: Token<'a>,
    pub number: Token<'a>,
    // The rest are fields of the envelope's `source`.
    pub version: Token<'a>,
    pub snapshot: Token<'a>,
    pub sequence: Token<'a>,
    pub gtid: Token<'a>,
    pub file: Token<'a>,
    pub pos: Token<'a>,
}

/// One row of an event.
pub struct Images<'a> {
    /// The row after the change. For a delete it is the row as it was.
    pub row: Fields<'a>,
    /// The row before an update, as far as the message gives it.
    pub before: Token<'a>,
}

/// The ways in which producers still differ once their messages are parsed.
pub enum Style<'a> {
    /// The row is in an envelope. The record's key names the key's columns, and a change of key comes as
    /// a delete and a create.
    Debezium {
        /// It is an update from PostgreSQL without `REPLICA IDENTITY FULL`, so it lacks the large values that
        /// have not changed.
        lacks_large_values: bool,
        /// The name of the connector, such as `mysql`.
        connector: Token<'a>,
        /// It is a row of a snapshot, other than an incremental one.
        is_snapshot: bool,
    },
    /// The row is the whole message. Keys work as they do for [`Style::Debezium`].
    Flat {
        /// Nothing in the message shows which producer wrote it, so it was only taken for a plain row.
        is_guess: bool,
    },
    /// Canal and Maxwell. The message names the key's columns. A change of key is one update, whose
    /// `before` holds only the columns that changed.
    Binlog {
        key: Vec<Str<'a>>,
        /// An update may leave out columns that it did not change, with no sign that it has done so.
        may_be_minimal: bool,
    },
}

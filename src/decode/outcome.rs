//! What decoding a record came to.

use crate::model::Millis;

/// What a record turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoded {
    /// It changed one or more rows. The source committed them at this time, which is 0 if it is not known.
    Change(Millis),
    Truncate,
    /// It is valid, but changes no row.
    Skipped(Skip),
}

/// Why a valid record changes no row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    /// Maxwell's mark for the start or the end of a snapshot.
    Bootstrap,
    /// A change to a table that `table.include.list` or `table.exclude.list` leaves out.
    Excluded,
    Heartbeat,
    /// What an application wrote to PostgreSQL's log with `pg_logical_emit_message`.
    LogicalMessage,
    /// A DDL statement. It may still have added a tablet, which renames a column or empties a table.
    SchemaChange,
    /// The SQL statement that caused some row changes, which arrive by themselves.
    Statement,
    /// A tombstone whose table cannot be told, on a topic where deletes also come in envelopes.
    StrayTombstone,
    /// Debezium's mark for the start or the end of a transaction.
    Transaction,
    /// TiCDC's report of its progress.
    Watermark,
}

impl Skip {
    /// The `kind` label of the metric `freshet.passed.messages`. These words are a public interface.
    pub fn label(self) -> &'static str {
        match self {
            Self::Bootstrap => "bootstrap",
            Self::Excluded => "excluded",
            Self::Heartbeat => "heartbeat",
            Self::LogicalMessage => "logical_message",
            Self::SchemaChange => "schema_change",
            Self::Statement => "statement",
            Self::StrayTombstone => "stray_tombstone",
            Self::Transaction => "transaction",
            Self::Watermark => "watermark",
        }
    }
}

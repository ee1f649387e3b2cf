//! What a record says about the source's transactions.

use std::sync::Arc;

use super::offsets::Offset;
use super::position::SourcePosition;
use super::temporal::Millis;

/// A record's mark, with its place and its timestamp.
#[derive(Clone, Debug)]
pub struct Marked {
    pub partition: i32,
    pub offset: Offset,
    pub dated_ms: Millis,
    /// A hash of the record's key, or 0 if it has none. A tombstone shares it with its delete, and a copy with its original.
    pub key_hash: u64,
    pub mark: Mark,
}

#[derive(Clone, Debug, Default)]
pub enum Mark {
    NoChange,
    Tombstone,
    /// A BEGIN, with a position that is no later than its transaction's commit, and the time of that commit.
    Begin(SourcePosition, Millis),
    End(Box<TransactionEnd>),
    /// TiCDC has sent this partition every change that was committed before this timestamp.
    Watermark(u64),
    Change(TransactionPart),
    Snapshot(SnapshotRow),
    /// A change that does not say which transaction it is of.
    Unmarked,
    /// A record that cannot be decoded, and so may have been any of the above.
    #[default]
    Unreadable,
}

/// A hash of a source table's name, as Debezium's END has it. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct TableHash(u64);

#[derive(Clone, Debug)]
pub struct TransactionEnd {
    pub id: SourcePosition,
    pub commit: SourcePosition,
    /// The id as Debezium writes it.
    pub name: Box<str>,
    pub source_ms: Millis,
    pub counts: Arc<[TableCount]>,
}

/// How many changes a transaction made to a table.
#[derive(Clone, Debug)]
pub struct TableCount {
    pub table: TableHash,
    pub name: Arc<str>,
    pub changes: u64,
}

/// One change of a transaction.
#[derive(Clone, Copy, Debug)]
pub struct TransactionPart {
    pub id: SourcePosition,
    /// A position that a group reaches when it passes this transaction, and not before.
    pub commit: SourcePosition,
    pub table: TableHash,
    pub evidence: Evidence,
    /// The change's own place in the source's log. It orders a truncate among its table's changes.
    pub position: u64,
    pub source_ms: Millis,
    pub is_delete: bool,
    pub is_truncate: bool,
    /// The properties exclude the change's table.
    pub is_excluded: bool,
}

/// How to tell that all the changes of a transaction have come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Evidence {
    /// The END counts them. This change has this number among the transaction's changes to its table, from 1.
    Numbered(u64),
    /// The same, but the connector numbers changes anew after a restart, so the number proves nothing.
    Renumbered,
    /// The change is a transaction by itself and has no END, like a MySQL truncate.
    Alone,
    /// Every partition has a TiCDC watermark that is later than the commit.
    Watermarks,
}

#[derive(Clone, Copy, Debug)]
pub struct SnapshotRow {
    /// Where in the source's log the snapshot was taken.
    pub position: u64,
    pub stage: SnapshotStage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SnapshotStage {
    Ongoing,
    Last,
    /// An incremental snapshot runs between transactions, and marks no last row.
    Incremental,
}

impl TableHash {
    pub fn of(name: &str) -> Self {
        Self(twox_hash::XxHash64::oneshot(0, name.as_bytes()))
    }
}

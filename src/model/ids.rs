//! Numbers that name things. Each has a type of its own, so that one cannot be passed for another.
//! All are stored and shown as plain numbers.

/// The ledger's number for a topic. A topic gets a new one each time that it starts afresh, so that
/// an offset of the old topic is never compared with one of the new. Stored formats call it `log`.
pub type TopicNumber = u32;

/// The catalog's number for a table.
pub type TableId = i64;

/// Counts the claims of a partition. A write under any epoch but the latest is refused.
pub type Epoch = u64;

//! Numbers that name things. Each has a type of its own, so that one cannot be passed for another.
//! All are stored and shown as plain numbers.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::value::Value;

/// The ledger's number for a topic. A topic gets a new one each time that it starts afresh, so that
/// an offset of the old topic is never compared with one of the new. Stored formats call it `log`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TopicNumber(pub u32);

/// The catalog's number for a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TableId(pub i64);

/// Counts the claims of a partition. A write under any epoch but the latest is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(pub u64);

impl TopicNumber {
    /// What a topic has until it is first registered, and again after a reset.
    pub const NONE: Self = Self(0);

    pub fn is_none(self) -> bool {
        self == Self::NONE
    }
}

impl Epoch {
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for TopicNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<TopicNumber> for Value<'_> {
    fn from(number: TopicNumber) -> Self {
        Self::Int(number.0.into())
    }
}

impl From<TableId> for Value<'_> {
    fn from(id: TableId) -> Self {
        Self::Int(id.0)
    }
}

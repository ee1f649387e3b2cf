//! How far through the source's log a group has got.

use serde::{Deserialize, Serialize};

use super::reached::Reached;
use crate::model::{Millis, SourcePosition};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub reached: Reached,
    /// The last transaction's position, as the source writes it.
    pub position: Option<String>,
    /// The latest time at which the source committed any of these transactions.
    pub source_ms: Millis,
    /// The latest timestamp of any of their changes' records.
    pub newest_ms: Millis,
    /// The timestamp that the last truncate counts as having. No later change may count as dated before it.
    pub floor_ms: Millis,
}

impl Progress {
    /// Whether a record is of a transaction that has been passed. After a failover of the source a new transaction can
    /// have an old position, but not an old time as well.
    pub fn has(&self, commit: SourcePosition, source_ms: Millis) -> bool {
        source_ms <= self.source_ms && self.reached.contains(commit)
    }
}

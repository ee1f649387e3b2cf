//! The whole ledger at one moment.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::topic::{Partitions, TopicLedger};
use crate::model::Millis;

/// How often a controller notes in the ledger that it is there.
pub const PRESENCE_INTERVAL_MS: Millis = 2000;

#[derive(Clone, Debug, Default)]
pub struct LedgerView {
    pub topics: BTreeMap<String, (TopicLedger, Partitions)>,
    pub tables: Vec<TableSummary>,
    pub controllers: BTreeMap<String, Presence>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableSummary {
    pub name: String,
    pub topics: BTreeSet<String>,
    /// Values that are NULL only because no change has supplied them.
    pub unresolved: i64,
}

/// Stored as JSON. It decides only who reports a partition, never who may write it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    pub seen_ms: Millis,
    pub has_left: bool,
    /// Why the controller cannot read the control topic.
    pub control_error: Option<String>,
    /// For each topic, the outages that the controller is waiting out.
    pub retrying: BTreeMap<String, Vec<String>>,
}

impl Presence {
    pub fn is_live(&self, now: Millis) -> bool {
        !self.has_left && now - self.seen_ms < 4 * PRESENCE_INTERVAL_MS
    }
}

impl LedgerView {
    pub fn is_live(&self, controller: &str, now: Millis) -> bool {
        self.controllers.get(controller).is_some_and(|presence| presence.is_live(now))
    }

    pub fn tables_of<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a TableSummary> {
        self.tables.iter().filter(move |table| table.topics.contains(topic))
    }
}

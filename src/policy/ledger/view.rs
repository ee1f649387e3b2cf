//! The whole ledger at one moment.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::group::{GroupEntry, Reason, Standing, TopicPlace, reasons};
use super::topic::{Listing, Partitions, TopicLedger};
use crate::model::{Millis, Suspicion, TableId};
use crate::policy::follow::FollowerEntry;

/// How often a controller records in the ledger that it is there.
pub const PRESENCE_INTERVAL_MS: Millis = 2000;

/// The newest format of the ledger that this release reads. An index keeps format 1 until it uses something that
/// release 0.1 would mishandle.
pub const LEDGER_FORMAT: i64 = 2;

/// For each table that has any, how many values are NULL only because no change has supplied them.
pub type UnresolvedCounts = BTreeMap<TableId, i64>;

#[derive(Clone, Debug, Default)]
pub struct LedgerView {
    pub topics: BTreeMap<String, TopicView>,
    pub controllers: BTreeMap<String, Presence>,
    /// By transaction topic.
    pub groups: BTreeMap<String, GroupEntry>,
    pub followers: BTreeMap<String, FollowerEntry>,
    tables: Vec<TableSummary>,
    /// Positions in `tables`.
    tables_by_topic: BTreeMap<String, Vec<usize>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicView {
    pub ledger: TopicLedger,
    pub partitions: Partitions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableSummary {
    pub id: TableId,
    /// Its name in the database, which is the one to show.
    pub name: String,
    /// The name by which changes and sweeps refer to it.
    pub catalog_name: String,
    pub topics: BTreeSet<String>,
    /// Zero until [`LedgerView::set_unresolved`] is called.
    pub unresolved: i64,
    pub suspicions: Vec<Suspicion>,
    pub indexes: Vec<IndexSummary>,
}

/// A secondary index that a property declares. `status --json` shows this as it is.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IndexSummary {
    /// The `NAME` of `table.index.NAME`.
    pub name: String,
    /// `built`, `building`, `waiting` or `failed`.
    pub state: String,
    /// Why it waits or has failed, and what to do.
    pub cause: Option<String>,
}

/// Stored as JSON, and written only by the controller that it describes. It decides who reports a
/// partition, never who may write it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    pub seen_ms: Millis,
    pub has_left: bool,
    /// The newest format of the ledger that the controller reads. Release 0.1 does not say, and reads only format 1.
    pub format: i64,
    /// Why the controller cannot read the control topic.
    pub control_error: Option<String>,
    /// The controller's release of Freshet. Release 0.1 does not say.
    pub version: Option<String>,
    /// Why the controller has not taken up the properties that its files now have.
    pub reload_error: Option<String>,
    /// Why its metrics do not reach the collector.
    pub export_error: Option<String>,
    /// Records applied a second, for each topic that has had any of late.
    pub rates: BTreeMap<String, f64>,
    /// The outages that belong to no one topic.
    pub outages: Vec<String>,
    /// For each topic, the outages that the controller is waiting out.
    pub retrying: BTreeMap<String, Vec<String>>,
}

impl IndexSummary {
    pub fn describe(&self, table: &str) -> String {
        let cause = self.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        format!("table {table}, index {}: {}{cause}", self.name, self.state)
    }
}

impl Presence {
    pub fn is_live(&self, now: Millis) -> bool {
        !self.has_left && now - self.seen_ms < 4 * PRESENCE_INTERVAL_MS
    }
}

impl LedgerView {
    pub fn new(
        topics: BTreeMap<String, TopicView>,
        tables: Vec<TableSummary>,
        controllers: BTreeMap<String, Presence>,
    ) -> Self {
        let mut tables_by_topic: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (at, table) in tables.iter().enumerate() {
            for topic in &table.topics {
                tables_by_topic.entry(topic.clone()).or_default().push(at);
            }
        }
        Self { topics, controllers, tables, tables_by_topic, ..Self::default() }
    }

    pub fn is_live(&self, controller: &str, now: Millis) -> bool {
        self.controllers.get(controller).is_some_and(|presence| presence.is_live(now))
    }

    /// A topic that the ledger does not have gets an empty one.
    pub fn ledger_of(&self, topic: &str) -> TopicLedger {
        self.topics.get(topic).map(|topic| topic.ledger.clone()).unwrap_or_default()
    }

    pub fn tables(&self) -> &[TableSummary] {
        &self.tables
    }

    /// The tables that a topic fills. It costs one lookup, however many tables there are.
    pub fn tables_of(&self, topic: &str) -> impl Iterator<Item = &TableSummary> + use<'_> {
        self.tables_by_topic.get(topic).into_iter().flatten().map(|&at| &self.tables[at])
    }

    pub fn suspicions_of(&self, topic: &str) -> impl Iterator<Item = &Suspicion> + use<'_> {
        self.tables_of(topic).flat_map(|table| &table.suspicions)
    }

    /// Why a group's tables may not be a state that the source had. It is empty if they are one.
    pub fn inconsistency(&self, standing: &Standing) -> BTreeSet<Reason> {
        let topics =
            || standing.topics.iter().filter_map(|(name, place)| Some((self.topics.get(name)?, place)));
        let has_moved = topics()
            .any(|(topic, place)| TopicPlace::of(topic.ledger.log, topic.partitions.values()) != *place);
        reasons(
            standing.doubt().or(has_moved.then_some(Reason::Starting)),
            topics().flat_map(|(topic, _)| topic.partitions.values()),
            standing.topics.keys().flat_map(|name| self.suspicions_of(name)),
        )
    }

    /// The topics that keep a group from moving: members that have stopped or failed, and its leader if that is removed.
    pub fn halted_members<'a>(
        &'a self,
        leader: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a TopicView)> {
        let names = self.groups.get(leader).into_iter().flat_map(|entry| entry.standing.topics.keys());
        names.filter_map(|name| self.topics.get_key_value(name)).filter(move |(name, topic)| {
            if topic.ledger.listing == Listing::Removed {
                *name == leader
            } else {
                topic.ledger.stopped.is_some() || topic.ledger.failure.is_some()
            }
        })
    }

    /// The transaction topic and the entry of the group that a topic is in.
    pub fn group_of(&self, topic: &str) -> Option<(&String, &GroupEntry)> {
        self.groups.iter().find(|(_, entry)| entry.standing.topics.contains_key(topic))
    }

    /// The counts are costly to read, so they may be older than the rest of the view.
    pub fn set_unresolved(&mut self, counts: &UnresolvedCounts) {
        for table in &mut self.tables {
            table.unresolved = counts.get(&table.id).copied().unwrap_or(0);
        }
    }
}

//! The whole report, and the facts about each controller.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use super::group::GroupStatus;
use super::search::SearchStatus;
use super::table::TableStatus;
use super::topic::{Clock, TopicStatus};
use crate::policy::ledger::topic::TopicLedger;
use crate::policy::ledger::view::{LedgerView, Presence, TopicView};

/// The field names are public. Add to them, but keep them.
#[derive(Debug, Default, Serialize)]
pub struct Status {
    pub topics: Vec<TopicStatus>,
    pub tables: Vec<TableStatus>,
    pub groups: Vec<GroupStatus>,
    pub search: Vec<SearchStatus>,
    /// The ids of the controllers that are running now.
    pub controllers: Vec<String>,
    /// One for each of `controllers`.
    pub controller_details: Vec<ControllerStatus>,
    /// What those controllers are waiting out that belongs to no one topic, such as Kafka being away.
    /// Each topic's `retrying` lists these too.
    pub outages: Vec<String>,
    /// Why commands are not being read.
    pub control_error: Option<String>,
    /// Why a controller could not read the ledger just now, so that this report is old.
    pub index_error: Option<String>,
    /// Set only in a controller's own report, for that controller.
    pub memory: Option<MemoryStatus>,
}

#[derive(Debug, Serialize)]
pub struct ControllerStatus {
    pub id: String,
    /// `None` for release 0.1.
    pub version: Option<String>,
    /// How many partitions it owns.
    pub partitions: usize,
    /// Why its last reload did not take effect in full.
    pub reload_error: Option<String>,
    /// Why its metrics do not reach the collector.
    pub export_error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct MemoryStatus {
    pub limit_bytes: usize,
    /// The part of the limit that is for tablets, and how much of that is in use.
    pub tablet_limit_bytes: usize,
    pub tablet_bytes: usize,
    pub topics: BTreeMap<String, TopicMemory>,
}

#[derive(Debug, Serialize)]
pub struct TopicMemory {
    pub tablet_bytes: usize,
    /// `None` unless the scan window applies at the moment.
    pub scan_window_seconds: Option<f64>,
}

impl Status {
    /// `is_paused` gives a topic's pause property.
    pub fn of(view: &LedgerView, clock: Clock, is_paused: impl Fn(&str, &TopicLedger) -> bool) -> Self {
        // A refused command leaves a ledger behind for a topic that never was.
        let is_real = |topic: &TopicLedger| {
            topic.is_wanted(!topic.log.is_none() || topic.stopped.is_some() || topic.failure.is_some())
        };
        let live = view.controllers.values().filter(|presence| presence.is_live(clock.now));
        let stored = view.topics.iter().filter(|(_, topic)| is_real(&topic.ledger)).map(|(name, _)| name);
        // A topic that Kafka lacks has no ledger, and is known only by its outage.
        let troubled = live.flat_map(|presence| presence.retrying.keys());
        let names: BTreeSet<&String> = stored.chain(troubled).collect();
        let unregistered = TopicView::default();
        let topics = names.into_iter().map(|name| {
            let TopicView { ledger: topic, partitions } = view.topics.get(name).unwrap_or(&unregistered);
            TopicStatus::of(name, topic, partitions, view, clock, is_paused(name, topic))
        });
        Self::around(topics.collect(), view, &view.controllers, clock)
    }

    /// Makes the rest of the report around these topics, and fills in what the controllers say of each.
    pub fn around(
        mut topics: Vec<TopicStatus>,
        view: &LedgerView,
        controllers: &BTreeMap<String, Presence>,
        Clock { now, started_ms }: Clock,
    ) -> Self {
        let latest = controllers.values().max_by_key(|presence| presence.seen_ms);
        let live = || controllers.iter().filter(|(_, presence)| presence.is_live(now));
        let presences = || live().map(|(_, presence)| presence);
        for topic in &mut topics {
            topic.retrying = outages_of(presences(), Some(&topic.name));
            let rates = presences().filter_map(|presence| presence.rates.get(&topic.name));
            topic.records_per_second = rates.copied().fold(0.0, f64::max);
        }
        let owned =
            topics.iter().flat_map(|topic| &topic.partitions).filter_map(|it| it.owner.as_ref()).counts();
        let details = live().map(|(id, presence)| ControllerStatus {
            id: id.clone(),
            version: presence.version.clone(),
            partitions: owned.get(id).copied().unwrap_or(0),
            reload_error: presence.reload_error.clone(),
            export_error: presence.export_error.clone(),
        });
        Self {
            tables: view.tables().iter().map(TableStatus::of).collect(),
            groups: GroupStatus::all(view),
            search: view.followers.keys().map(|name| SearchStatus::of(name, view, now, started_ms)).collect(),
            controllers: live().map(|(id, _)| id.clone()).collect(),
            controller_details: details.collect(),
            outages: outages_of(presences(), None),
            control_error: presences().chain(latest).find_map(|presence| presence.control_error.clone()),
            index_error: None,
            memory: None,
            topics,
        }
    }

    /// Keeps some topics, and their tables, groups and search indexes.
    pub fn retain(&mut self, is_wanted: impl Fn(&TopicStatus) -> bool) {
        self.topics.retain(is_wanted);
        let tables: BTreeSet<&String> = self.topics.iter().flat_map(|topic| &topic.tables).collect();
        self.tables.retain(|table| tables.contains(&table.name));
        self.search.retain(|search| search.tables.iter().any(|table| tables.contains(table)));
        self.groups.retain(|group| self.topics.iter().any(|topic| group.topics.contains(&topic.name)));
    }
}

/// The outages that these controllers are waiting out, each once: their own, and a topic's if one is named.
fn outages_of<'a>(controllers: impl Iterator<Item = &'a Presence>, topic: Option<&str>) -> Vec<String> {
    let of_controller = |presence: &'a Presence| {
        let of_topic = topic.and_then(|topic| presence.retrying.get(topic));
        of_topic.into_iter().flatten().chain(&presence.outages)
    };
    controllers.flat_map(of_controller).unique().cloned().collect()
}

//! The facts about each topic, table and controller.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::Serialize;

use super::group::GroupStatus;
use super::search::SearchStatus;
use crate::model::{Millis, Offset, OffsetRange, Suspicion};
use crate::policy::breaker::Breaker;
use crate::policy::ledger::partition::{Gap, PartitionLedger};
use crate::policy::ledger::topic::{Notice, Partitions, Stamp, TopicLedger};
use crate::policy::ledger::view::{IndexSummary, LedgerView, Presence, TableSummary, TopicView};
use crate::policy::ledger::watermark::lag_ms;

const UNRESOLVED_REMEDY: &str = "Once the topic has no gap, run `freshet verify --source URL --repair`, or take an incremental snapshot of these rows; REPLICA IDENTITY FULL on the source prevents more";
pub const LOST_REMEDY: &str = "Raise the topic's retention, and run `freshet verify --source URL --repair`. Or snapshot the source table again, and run `freshet topic acknowledge`";

/// The field names are public. Add to them, but keep them.
#[derive(Debug, Default, Serialize)]
pub struct Status {
    pub topics: Vec<TopicStatus>,
    pub tables: Vec<TableStatus>,
    pub groups: Vec<GroupStatus>,
    pub search: Vec<SearchStatus>,
    /// Those that are running now.
    pub controllers: Vec<String>,
    /// One for each of those.
    pub controller_details: Vec<ControllerStatus>,
    /// What those controllers are waiting out that belongs to no one topic, such as Kafka being away.
    /// Each topic's `retrying` lists these too.
    pub outages: Vec<String>,
    /// Why commands are not being read.
    pub control_error: Option<String>,
    /// Why a controller could not read the ledger just now, so that this report is old.
    pub index_error: Option<String>,
    /// Known only to a controller, of itself.
    pub memory: Option<MemoryStatus>,
}

#[derive(Debug, Serialize)]
pub struct ControllerStatus {
    pub id: String,
    /// `None` for release 0.1.
    pub version: Option<String>,
    /// How many it owns.
    pub partitions: usize,
    /// Why it does not run what its files now say.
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
    /// `None` unless it applies at the moment.
    pub scan_window_seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct TableStatus {
    pub name: String,
    pub unresolved_values: i64,
    /// For the unresolved values.
    pub remedy: Option<&'static str>,
    pub suspect: Vec<SuspectColumn>,
    pub indexes: Vec<IndexSummary>,
}

/// A column that may differ from its source, although every change was applied.
#[derive(Debug, Serialize)]
pub struct SuspectColumn {
    pub column: String,
    pub kind: &'static str,
    pub cause: &'static str,
    pub remedy: String,
}

#[derive(Debug, Serialize)]
pub struct TopicStatus {
    pub name: String,
    /// `starting`, `running`, `stopped` or `failed`.
    pub state: &'static str,
    pub error: Option<Notice>,
    pub stopped: Option<Stamp>,
    /// The outages that its controllers are waiting out.
    pub retrying: Vec<String>,
    pub dead_letters: i64,
    /// Whether the pause property or an auto-pause refuses jumps.
    pub reset_paused: bool,
    pub auto_pause: Option<Notice>,
    pub jumps: u64,
    pub segments: i64,
    /// How many of those are in the store.
    pub archived_segments: i64,
    pub lag_seconds: f64,
    pub completeness_lag_seconds: f64,
    /// Over the last ten seconds.
    pub records_per_second: f64,
    pub parent_replay: bool,
    pub tables: Vec<String>,
    pub unresolved_values: i64,
    /// How many entries its tables have under `suspect`.
    pub suspect_columns: usize,
    /// Set if any partition has a lost range.
    pub lost_remedy: Option<&'static str>,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Debug, Serialize)]
pub struct PartitionStatus {
    pub partition: i32,
    /// `None` unless that controller is running.
    pub owner: Option<String>,
    pub start: Offset,
    pub head: Offset,
    pub end: Offset,
    /// Offsets that an open transaction keeps from being read.
    pub held_by_transaction: i64,
    pub gaps: Vec<OffsetRange>,
    /// One for each of `gaps`.
    pub backfills: Vec<BackfillStatus>,
    pub lost: Vec<OffsetRange>,
    /// Lost, and since repaired.
    pub acknowledged: Vec<OffsetRange>,
    /// In the index, but gone from Kafka before they could be archived.
    pub not_archived: Vec<OffsetRange>,
    pub collisions: u32,
    pub caught_up: bool,
    pub refused: Option<Refusal>,
    pub lag_seconds: f64,
    pub completeness_lag_seconds: f64,
    pub source_delay_seconds: Option<f64>,
    pub silence_seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct BackfillStatus {
    pub skipped: OffsetRange,
    /// From 0 to 1.
    pub progress: f64,
    /// `None` while the gap waits its turn.
    pub seconds_left: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Refusal {
    pub breaker: Breaker,
    pub remedy: &'static str,
}

/// When a report is made, and from when a partition with no watermark counts its lag.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Millis,
    pub started_ms: Millis,
}

impl Clock {
    fn lag_seconds(self, watermark_ms: Millis) -> f64 {
        lag_ms(watermark_ms, self.started_ms, self.now) as f64 / 1000.0
    }

    fn seconds_since(self, ms: Millis) -> Option<f64> {
        (ms > 0).then(|| self.lag_seconds(ms))
    }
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

    /// Adds what the controllers say, and the tables.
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
            search: SearchStatus::all(view, now, started_ms),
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

impl TopicStatus {
    /// It leaves `retrying` and `records_per_second` to [`Status::around`].
    pub fn of(
        name: &str,
        topic: &TopicLedger,
        ledgers: &Partitions,
        view: &LedgerView,
        clock: Clock,
        is_paused: bool,
    ) -> Self {
        let completeness =
            |ledger: &PartitionLedger| clock.lag_seconds(ledger.complete_ms(ledger.watermark_ms));
        let parents_lag =
            topic.parents(ledgers).map(|parent| completeness(&ledgers[&parent])).reduce(f64::max);
        let first_child = topic.split.as_ref().map_or(i32::MAX, |split| split.first_child);
        let of_parents =
            |partition: i32| if partition >= first_child { parents_lag.unwrap_or(0.0) } else { 0.0 };
        let partitions = ledgers.iter().map(|(&partition, ledger)| PartitionStatus {
            partition,
            owner: ledger.owner.clone().filter(|owner| view.is_live(owner, clock.now)),
            start: ledger.start,
            head: ledger.head,
            end: ledger.end.max(ledger.head),
            held_by_transaction: ledger.held,
            gaps: ledger.gaps.iter().map(Gap::remaining).collect(),
            backfills: ledger.gaps.iter().map(|gap| BackfillStatus::of(gap, clock.now)).collect(),
            lost: ledger.unrepaired().collect(),
            acknowledged: ledger.acknowledged.clone(),
            not_archived: ledger.missed.clone(),
            collisions: ledger.collisions,
            caught_up: ledger.caught_up,
            refused: ledger.refused.map(|breaker| Refusal { breaker, remedy: breaker.remedy() }),
            lag_seconds: clock.lag_seconds(ledger.watermark_ms),
            completeness_lag_seconds: completeness(ledger).max(of_parents(partition)),
            source_delay_seconds: clock.seconds_since(ledger.source_ms),
            silence_seconds: clock.lag_seconds(ledger.record_ms),
        });
        let partitions: Vec<PartitionStatus> = partitions.collect();
        let worst = |lag: fn(&PartitionStatus) -> f64| {
            partitions.iter().map(lag).reduce(f64::max).unwrap_or(clock.lag_seconds(0))
        };
        Self {
            name: name.to_owned(),
            state: match topic {
                TopicLedger { failure: Some(_), .. } => "failed",
                TopicLedger { stopped: Some(_), .. } => "stopped",
                _ if topic.log.is_none() => "starting",
                _ => "running",
            },
            error: topic.failure.clone(),
            stopped: topic.stopped.clone(),
            retrying: Vec::new(),
            dead_letters: ledgers.values().map(|ledger| ledger.dead_letters).sum(),
            reset_paused: is_paused || topic.auto_pause.is_some(),
            auto_pause: topic.auto_pause.clone(),
            jumps: ledgers.values().map(|ledger| ledger.jumps).sum(),
            segments: ledgers.values().map(|ledger| ledger.segments).sum(),
            archived_segments: ledgers.values().map(|ledger| ledger.archived).sum(),
            lag_seconds: worst(|partition| partition.lag_seconds),
            completeness_lag_seconds: worst(|partition| partition.completeness_lag_seconds),
            records_per_second: 0.0,
            parent_replay: parents_lag.is_some(),
            tables: view.tables_of(name).map(|table| table.name.clone()).collect(),
            unresolved_values: view.tables_of(name).map(|table| table.unresolved).sum(),
            suspect_columns: view.tables_of(name).map(|table| table.suspicions.len()).sum(),
            lost_remedy: partitions.iter().any(|partition| !partition.lost.is_empty()).then_some(LOST_REMEDY),
            partitions,
        }
    }
}

impl TableStatus {
    fn of(table: &TableSummary) -> Self {
        Self {
            name: table.name.clone(),
            unresolved_values: table.unresolved,
            remedy: (table.unresolved > 0).then_some(UNRESOLVED_REMEDY),
            suspect: table.suspicions.iter().map(|it| SuspectColumn::of(it, &table.name)).collect(),
            indexes: table.indexes.clone(),
        }
    }
}

impl SuspectColumn {
    pub fn of(suspicion: &Suspicion, table: &str) -> Self {
        let Suspicion { column, kind, .. } = suspicion;
        Self {
            column: column.clone(),
            kind: kind.name(),
            cause: kind.cause(),
            remedy: suspicion.remedy(table),
        }
    }

    pub fn describe(&self, table: &str) -> String {
        let Self { column, cause, remedy, .. } = self;
        if column == Suspicion::EVERY_COLUMN {
            format!("table {table} is suspect: {cause}. {remedy}.")
        } else {
            format!("table {table}: column {column} is suspect: {cause}. {remedy}.")
        }
    }
}

impl BackfillStatus {
    fn of(gap: &Gap, now: Millis) -> Self {
        let left = gap.remaining().len() as f64;
        Self {
            skipped: gap.skipped,
            progress: 1.0 - left / gap.skipped.len().max(1) as f64,
            seconds_left: if gap.is_stalled(now) {
                None
            } else {
                gap.pace().map(|pace| (left / pace).ceil())
            },
        }
    }
}

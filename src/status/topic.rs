//! The facts about each topic and its partitions.

use serde::Serialize;

use crate::model::{Millis, Offset, OffsetRange};
use crate::policy::breaker::Breaker;
use crate::policy::ledger::partition::{Gap, PartitionLedger};
use crate::policy::ledger::topic::{Notice, Partitions, Stamp, TopicLedger};
use crate::policy::ledger::view::LedgerView;
use crate::policy::ledger::watermark::lag_ms;

pub const LOST_REMEDY: &str = "Raise the topic's retention, and run `freshet verify --source URL --repair`. Or snapshot the source table again, and run `freshet topic acknowledge`";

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
    /// How many of the segments are in the store.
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

    fn completeness_lag_seconds(self, ledger: &PartitionLedger) -> f64 {
        self.lag_seconds(ledger.complete_ms(ledger.watermark_ms))
    }
}

impl TopicStatus {
    /// It leaves `retrying` and `records_per_second` to [`Status::around`](super::Status::around).
    pub fn of(
        name: &str,
        topic: &TopicLedger,
        ledgers: &Partitions,
        view: &LedgerView,
        clock: Clock,
        is_paused: bool,
    ) -> Self {
        let lag_of = |parent: i32| clock.completeness_lag_seconds(&ledgers[&parent]);
        let parents_lag = topic.parents(ledgers).map(lag_of).reduce(f64::max);
        let mut partitions: Vec<PartitionStatus> = ledgers
            .iter()
            .map(|(&partition, ledger)| PartitionStatus::of(partition, ledger, view, clock))
            .collect();
        // A partition that was added is no more complete than the old ones, which have its keys' earlier changes.
        if let (Some(split), Some(parents_lag)) = (&topic.split, parents_lag) {
            for child in partitions.iter_mut().filter(|it| it.partition >= split.first_child) {
                child.completeness_lag_seconds = child.completeness_lag_seconds.max(parents_lag);
            }
        }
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

impl PartitionStatus {
    fn of(partition: i32, ledger: &PartitionLedger, view: &LedgerView, clock: Clock) -> Self {
        Self {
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
            completeness_lag_seconds: clock.completeness_lag_seconds(ledger),
            source_delay_seconds: (ledger.source_ms > 0).then(|| clock.lag_seconds(ledger.source_ms)),
            silence_seconds: clock.lag_seconds(ledger.record_ms),
        }
    }

    /// The offsets that are not applied yet: those past the head, and those in gaps.
    pub fn offsets_left(&self) -> i64 {
        self.end - self.head + self.gaps.iter().map(|gap| gap.len()).sum::<i64>()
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

//! What the scheduler knows that belongs to no one topic.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::activity::Activity;
use crate::config::Config;
use crate::model::{Error, Millis};
use crate::policy::ledger::rates::Rates;
use crate::policy::ledger::view::LedgerView;
use crate::policy::retry::Outages;

pub struct ControllerState {
    pub config: Arc<Config>,
    /// This controller's name in the ledger.
    pub id: String,
    pub started_ms: Millis,
    pub tuning: Tuning,
    pub phase: Phase,
    /// It was started with `--until-caught-up`.
    pub stops_when_caught_up: bool,
    /// What ends the whole controller.
    pub failure: Option<Error>,
    /// The whole ledger, as it was last read. Empty until `has_read_ledger`.
    pub ledger: Arc<LedgerView>,
    pub rates: Rates,
    pub has_read_ledger: bool,
    pub has_listed_topics: bool,
    /// When Kafka last listed its topics, and their names.
    pub listed_ms: Millis,
    pub listed: BTreeSet<String>,
    /// How many topics this controller is to read.
    pub topic_count: usize,
    /// The topics for which the group has answered this controller's subscription.
    pub joined: BTreeSet<String>,
    pub outages: Outages<Activity>,
}

/// A controller goes through these in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Run,
    /// Readers hand in what they have decoded, and end.
    StopReading,
    /// What the head lanes have read is written, and then the partitions are released.
    Drain,
    /// The segments that the release sealed are archived.
    Archive,
    /// The controller leaves the group.
    Close,
}

/// Sizes that suit real logs. The simulation shrinks them, so that a log of a hundred records takes every path.
/// They never change once a controller runs, so each topic has a copy.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// With at least this many offsets still to read, a batch waits to grow. Otherwise it goes at once.
    pub backlog_offsets: i64,
    /// A smaller write says more about the cost of a commit than about the pace of the index.
    pub min_timed_records: usize,
    /// Records a second that the index is taken to write, until it has been timed.
    pub first_pace: f64,
    /// About the longest that the head waits behind backfill.
    pub backfill_turn: Duration,
    /// Secondary indexes wait while at least this much of a topic's first backlog is left.
    pub load_offsets: i64,
    /// They also wait for this long after each row of a snapshot.
    pub snapshot_pause: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            backlog_offsets: 2000,
            min_timed_records: 2000,
            first_pace: 20_000.0,
            backfill_turn: Duration::from_millis(70),
            load_offsets: 10_000,
            snapshot_pause: Duration::from_secs(5),
        }
    }
}

impl ControllerState {
    pub fn new(config: Arc<Config>, id: String, started_ms: Millis) -> Self {
        Self {
            config,
            id,
            started_ms,
            tuning: Tuning::default(),
            phase: Phase::Run,
            stops_when_caught_up: false,
            failure: None,
            ledger: Arc::default(),
            rates: Rates::default(),
            has_read_ledger: false,
            has_listed_topics: false,
            listed_ms: 0,
            listed: BTreeSet::new(),
            topic_count: 0,
            joined: BTreeSet::new(),
            outages: Outages::default(),
        }
    }
}

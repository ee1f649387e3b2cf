//! What a seed chooses before its history begins.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::config::Config;
use crate::index::tests::shaped;
use crate::policy::memory::budget::Budget;
use crate::scheduler::Tuning;

/// Longer than any fault here, as an operator must choose it.
const MARKER_GRACE: &str = "4s";
/// The name of the secondary index that each table has under the rules.
pub const INDEX: &str = "by_step";

pub struct Setup {
    pub config: Arc<Config>,
    pub tuning: Tuning,
    pub topics: Vec<&'static str>,
    pub controllers: usize,
    pub has_bad_records: bool,
    /// Kafka deletes records that have not been read.
    pub has_retention: bool,
    /// The index goes back to an earlier state.
    pub has_failovers: bool,
    pub reuses_keys: bool,
    pub has_rules: bool,
}

impl Setup {
    /// With `has_rules`, each topic also fills a table for each way of shaping what is stored, and has a secondary index.
    pub fn new(random: &mut Rng, has_rules: bool) -> Self {
        let topics = ["a", "b"][..random.usize(1..=2)].to_vec();
        let mut properties = vec![
            format!("stream.kafka.topic.name={}", topics.join(",")),
            format!("table.delete.marker.grace={MARKER_GRACE}"),
        ];
        if has_rules {
            properties.extend(topics.iter().flat_map(|topic| shaped::properties(topic)));
            // Every update changes `step`, and only some change `b`.
            let indexed = if topics.len() == 1 { "step" } else { "b" };
            properties.push(format!("table.index.{INDEX}={indexed}"));
        }
        let choices: [(&str, &[&str]); 13] = [
            ("segment.store", &["none", "unused"]),
            ("errors.tolerance", &["all", "all", "none"]),
            ("errors.deadletterqueue.max.pending", &["1", "1000"]),
            ("index.lag.timestamp.buffer.ms", &["0", "200"]),
            ("realtime.segment.flush.threshold.rows", &["5", "1000"]),
            ("realtime.segment.offsetAutoReset.enable", &["true", "true", "true", "false"]),
            ("realtime.segment.offsetAutoReset.offsetThreshold", &["1", "4"]),
            ("realtime.segment.offsetAutoReset.cooldownSeconds", &["0", "2"]),
            ("realtime.segment.offsetAutoReset.maxBackfillRecordsPerSecond", &["-1", "-1", "20"]),
            ("controller.realtime.offsetAutoReset.maxConcurrentBackfillsPerController", &["1", "-1"]),
            ("scan.window.enable", &["true", "true", "false"]),
            ("scan.window.from.usage.percent", &["0", "55"]),
            ("decode.threads", &["1", "2"]),
        ];
        for (name, values) in choices {
            properties.push(format!("{name}={}", values[random.usize(..values.len())]));
        }
        let mut config = Config::load(None, &properties).unwrap();
        // These are below what the properties allow, so that a few records fill the memory.
        let bytes = [12 << 10, 40 << 10, 64 << 20][random.usize(..3)];
        config.settings.budget = Budget::of(if has_rules { 8 * bytes } else { bytes });
        config.settings.writers = random.usize(1..=3);
        let mut tuning = Tuning {
            backlog_offsets: 6,
            min_timed_records: 1,
            first_pace: 10.0,
            backfill_turn: Duration::from_millis(150),
            snapshot_pause: Duration::ZERO,
            ..Tuning::default()
        };
        if has_rules {
            tuning.load_offsets = 3;
            tuning.snapshot_pause = Duration::from_secs(2);
        }
        Self {
            config: Arc::new(config),
            tuning,
            topics,
            has_rules,
            controllers: random.usize(1..=3),
            has_bad_records: random.u8(..4) == 0,
            has_retention: random.u8(..8) == 0,
            has_failovers: random.u8(..4) == 0,
            reuses_keys: random.bool(),
        }
    }
}

//! The only emitter of the topics' lag. It has its own timer and does no I/O, so it samples whatever the lanes, Kafka and
//! the index are doing.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use super::lag_metrics;
use crate::pipeline::lag_history::LagSample;
use crate::pipeline::shared::Shared;
use crate::policy::ledger::topic::{Partitions, TopicLedger};
use crate::policy::ledger::view::LedgerView;
use crate::scheduler::{Activity, TopicSample, View};
use crate::status::{Clock, TopicStatus};
use crate::telemetry::metrics::{ARCHIVE_FAILURES, BACKFILLS, MEMORY_BUDGET, OWNED, QUEUED};
use crate::telemetry::{Exporters, TopicGauges, now_ms};

/// A new topic, or a shorter interval, is noticed this soon.
const MAX_SLEEP: Duration = Duration::from_millis(250);
/// A controller that cannot even learn its topics for this long reports lag under the name [`UNKNOWN`].
const BLIND_MS: i64 = 3000;
const UNKNOWN: &str = "*";

struct Sampler<'a> {
    shared: &'a Shared,
    /// Every topic's intervals count from here, so that topics with the same interval are sampled together.
    origin: Instant,
    /// For each topic, when the interval began in which it was last sampled.
    sampled: BTreeMap<String, Instant>,
    /// Each topic's gauges as of its last sample.
    published: BTreeMap<String, TopicGauges>,
}

/// What one look at the scheduler has found.
struct Round {
    samples: Vec<TopicSample>,
    removed: Vec<String>,
    next_at: Instant,
    owned: usize,
    backfills: usize,
    queued_bytes: usize,
}

pub fn run(shared: &Shared, exporters: &Exporters) {
    let mut sampler =
        Sampler { shared, origin: Instant::now(), sampled: BTreeMap::new(), published: BTreeMap::new() };
    loop {
        let departed = std::mem::take(&mut *shared.departed.lock());
        let round = shared.view(|view| sampler.look(view, departed));
        sampler.emit(&round, exporters);
        exporters.expect_sample(round.next_at);
        if let Some(outcome) = exporters.take_outcome() {
            shared.tried(Activity::ExportMetrics, outcome);
        }
        if !shared.pause(round.next_at.saturating_duration_since(Instant::now())) {
            return;
        }
    }
}

impl Sampler<'_> {
    fn look(&mut self, view: View<'_>, departed: Vec<String>) -> Round {
        let now = Instant::now();
        let now_ms = now_ms();
        let mut intervals: Vec<(&str, Duration)> = view.sample_intervals().collect();
        let is_blind =
            intervals.is_empty() && !view.has_listed_topics() && now_ms - self.shared.started_ms > BLIND_MS;
        if is_blind {
            intervals.push((UNKNOWN, self.shared.config.topic(UNKNOWN, &BTreeMap::new()).sample_interval));
        }

        let mut samples = Vec::new();
        let mut next_at = now + MAX_SLEEP;
        for &(name, interval) in &intervals {
            let into_interval = (now - self.origin).as_nanos() % interval.as_nanos();
            let began = now - Duration::from_nanos(into_interval as u64);
            next_at = next_at.min(began + interval);
            if self.sampled.get(name) != Some(&began) {
                self.sampled.insert(name.to_owned(), began);
                samples.push(view.sample(name, now_ms).unwrap_or_else(|| self.blind_sample(now_ms)));
            }
        }

        let mut removed = departed;
        removed.retain(|name| !view.wants(name));
        if self.sampled.len() > intervals.len() {
            let present: HashSet<&str> = intervals.iter().map(|(name, _)| *name).collect();
            removed.extend(
                self.sampled.extract_if(.., |name, _| !present.contains(name.as_str())).map(|(name, _)| name),
            );
        }
        Round {
            samples,
            removed,
            next_at,
            owned: view.owned_count(),
            backfills: view.backfill_count(),
            queued_bytes: view.queued_bytes(),
        }
    }

    fn blind_sample(&self, now_ms: i64) -> TopicSample {
        let clock = Clock { now: now_ms, started_ms: self.shared.started_ms };
        let status = TopicStatus::of(
            UNKNOWN,
            &TopicLedger::default(),
            &Partitions::new(),
            &LedgerView::default(),
            clock,
            false,
        );
        TopicSample { status, is_jump_paused: false, bytes: 0, window: None, group: None }
    }

    fn emit(&mut self, round: &Round, exporters: &Exporters) {
        let mut lags = self.shared.lags.lock();
        for TopicSample { status, .. } in &round.samples {
            let sample = LagSample {
                at_ms: now_ms(),
                lag_seconds: status.lag_seconds,
                completeness_lag_seconds: status.completeness_lag_seconds,
            };
            lags.push(&status.name, sample);
        }
        for name in &round.removed {
            lags.forget(name);
        }
        drop(lags);

        ARCHIVE_FAILURES.add([], 0);
        OWNED.set([], round.owned as f64);
        BACKFILLS.set([], round.backfills as f64);
        MEMORY_BUDGET.set([], self.shared.config.settings.budget.tablets as f64);
        QUEUED.set([], round.queued_bytes as f64);
        for sample in &round.samples {
            let topic = &sample.status.name;
            let mut gauges = lag_metrics::record(sample, &self.shared.id);
            let last = self.published.entry(topic.clone()).or_default();
            if !gauges.has_same_series(last) {
                lag_metrics::start_counters(sample);
            }
            exporters.publish(topic, &mut gauges, last);
            *last = gauges;
        }
        for topic in &round.removed {
            self.published.remove(topic);
        }
        if !round.removed.is_empty() {
            exporters.end_topics(&round.removed);
        }
    }
}

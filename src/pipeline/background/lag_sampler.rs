//! The only emitter of lag. It has its own timer and does no I/O, so it samples whatever the lanes, Kafka and
//! the index are doing. It also gives the scan windows their reports.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::pipeline::shared::{Board, Phase};

use crate::model::LaneKind;
use crate::pipeline::topic::Topic;
use crate::policy::jump::Breaker;
use crate::policy::ledger::topic::TopicLedger;
use crate::policy::memory::window::Usage;
use crate::status::{PartitionStatus, TopicStatus};
use crate::telemetry::metrics::*;
use crate::telemetry::{Exporters, now_ms};

/// Five minutes at the default interval.
const SAMPLES_KEPT: usize = 300;
/// A new topic, or a shorter interval, is noticed this soon.
const MAX_SLEEP: Duration = Duration::from_millis(250);
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A controller that cannot even learn its topics for this long reports lag under the name `*`.
const BLIND_MS: i64 = 3000;

pub fn run(board: &Board, exporters: &Exporters) {
    let mut sampled_at: BTreeMap<String, Instant> = BTreeMap::new();
    let mut report_at = Instant::now();
    let unknown =
        ("*".to_owned(), Topic::new(board.config.topic("*", &BTreeMap::new()), TopicLedger::default()));
    loop {
        let now = Instant::now();
        let mut wake_at = now + MAX_SLEEP;
        let mut samples = BTreeMap::new();
        let mut state = board.lock();
        if state.phase == Phase::Close {
            return;
        }
        if now >= report_at {
            report_at = (report_at + REPORT_INTERVAL).max(now);
            board.report_memory(&mut state, now_ms());
        }
        let departed = std::mem::take(&mut state.departed);
        let is_blind =
            state.topics.is_empty() && !state.has_surveyed && now_ms() - board.started_ms > BLIND_MS;
        let topics = Vec::from_iter(state.topics.iter().chain(is_blind.then_some((&unknown.0, &unknown.1))));
        let removed = sampled_at
            .extract_if(.., |name, _| !(state.topics.contains_key(name) || (is_blind && *name == unknown.0)));
        let departed = departed.into_iter().filter(|name| !state.topics.contains_key(name));
        let removed = Vec::from_iter(removed.map(|(name, _)| name).chain(departed));
        for (name, topic) in topics {
            let interval = topic.settings.sample_interval;
            let due_at = sampled_at.get(name).map_or(now, |last| *last + interval);
            if due_at <= now {
                // Kept on the beat, unless the process was frozen.
                sampled_at.insert(name.clone(), if now - due_at < interval { due_at } else { now });
                emit_window(name, topic);
                samples.insert(
                    name.clone(),
                    (board.topic_status(&state, name, topic), topic.settings.jump.paused),
                );
            }
            wake_at = wake_at.min(sampled_at[name] + interval);
        }
        for (name, (status, _)) in &samples {
            let lags = state.lags.entry(name.clone()).or_default();
            lags.push_back((now_ms(), status.lag_seconds, status.completeness_lag_seconds));
            lags.drain(..lags.len().saturating_sub(SAMPLES_KEPT));
        }
        state.lags.retain(|name, _| !removed.contains(name));
        let topics = state.topics.values();
        let owned: usize = topics.clone().map(|topic| topic.owned.len()).sum();
        let backfills = topics.clone().filter(|topic| topic.may_backfill).count();
        let queued = board.room(&state).held;
        drop(state);

        ARCHIVE_FAILURES.add([], 0);
        OWNED.set([], owned as f64);
        BACKFILLS.set([], backfills as f64);
        MEMORY_BUDGET.set([], board.config.settings.budget.tablets as f64);
        QUEUED.set([], queued as f64);
        samples.values().for_each(|(status, is_paused)| emit(status, *is_paused, &board.id));
        if !samples.is_empty() {
            exporters.end_stale_gauges(|topic| samples.contains_key(topic));
        }
        if !removed.is_empty() {
            exporters.end_topics(&removed);
        }
        exporters.expect_sample(wake_at);
        std::thread::sleep(wake_at.saturating_duration_since(Instant::now()));
    }
}

fn emit_window(name: &str, topic: &Topic) {
    TOPIC_MEMORY.set([name], LaneKind::BOTH.map(|kind| topic.held_bytes(kind)).iter().sum::<usize>() as f64);
    RELEASES.add([name], 0);
    if topic.settings.window.is_none() {
        return;
    }
    let (window, base_ms) = (&topic.scanning.window, topic.scanning.base_ms());
    let Usage { latest, average, most, fast, slow } = window.usage;
    WINDOW.set([name], window.ms as f64 / 1000.0);
    base_ms.filter(|ms| *ms > 0).into_iter().for_each(|ms| WINDOW_BASE.set([name], ms as f64 / 1000.0));
    HELD_LANES.set([name], topic.scanning.held_lanes() as f64);
    [("report", latest), ("average", average), ("max", most)]
        .into_iter()
        .for_each(|(kind, usage)| WINDOW_USAGE.set([name, kind], usage));
    [("fast", fast), ("slow", slow)]
        .into_iter()
        .for_each(|(kind, usage)| WINDOW_EMA.set([name, kind], usage));
    PRESSURE.set([name], window.score);
    IN_BAND.set([name], window.is_in_band().into());
    BAND_CROSSINGS.add([name], 0);
}

/// A controller reports its own partitions, and every partition that no running controller owns.
fn emit(status: &TopicStatus, is_paused: bool, id: &str) {
    let topic = status.name.as_str();
    let reported = Vec::from_iter(
        status.partitions.iter().filter(|partition| partition.owner.as_ref().is_none_or(|owner| owner == id)),
    );
    let worst = |lag: fn(&PartitionStatus) -> f64, before_start: f64| {
        reported
            .iter()
            .copied()
            .map(lag)
            .reduce(f64::max)
            .or(status.partitions.is_empty().then_some(before_start))
    };
    if let Some(lag) = worst(|partition| partition.lag_seconds, status.lag_seconds) {
        INDEX_LAG.record([topic], lag);
    }
    if let Some(lag) = worst(|partition| partition.completeness_lag_seconds, status.completeness_lag_seconds)
    {
        COMPLETENESS_LAG.record([topic], lag);
    }
    // Alerts read the gauge, so a topic whose partitions are not known yet needs one too.
    if status.partitions.is_empty() {
        PARTITION_LAG.set([topic, "unknown"], status.lag_seconds);
    }
    for partition in &reported {
        let number = partition.partition.to_string();
        let gap_offsets = partition.gaps.iter().map(|gap| gap.len() as f64).reduce(|a, b| a + b);
        for (gauge, value) in [
            (&PARTITION_LAG, Some(partition.lag_seconds)),
            (&PARTITION_COMPLETENESS_LAG, Some(partition.completeness_lag_seconds)),
            (&OFFSET_LAG, Some((partition.end - partition.head) as f64)),
            (&HELD_OFFSETS, Some(partition.held_by_transaction as f64)),
            (&GAP_OFFSETS, gap_offsets),
            (&SOURCE_DELAY, partition.source_delay_seconds),
            (&SILENCE, Some(partition.silence_seconds)),
        ] {
            value.into_iter().for_each(|value| gauge.set([topic, &number], value));
        }
    }
    let all = status.partitions.iter();
    for (gauge, value) in [
        (&PARENT_REPLAY, status.parent_replay.into()),
        (&STOPPED, status.stopped.is_some().into()),
        (&FAILED, status.error.is_some().into()),
        (&JUMP_PAUSED, is_paused.into()),
        (&AUTO_PAUSED, status.auto_pause.is_some().into()),
        (&GAPS, all.clone().map(|partition| partition.gaps.len() as i64).sum()),
        (&LOST_OFFSETS, all.clone().flat_map(|partition| &partition.lost).map(|lost| lost.len()).sum()),
        (
            &MISSED_OFFSETS,
            all.clone().flat_map(|partition| &partition.not_archived).map(|missed| missed.len()).sum(),
        ),
        (&SEGMENTS, status.segments),
        (&DEAD_LETTERS, status.dead_letters),
        (&UNRESOLVED, status.unresolved_values),
    ] {
        gauge.set([topic], value as f64);
    }
    for breaker in Breaker::ALL {
        let has_tripped = all
            .clone()
            .any(|partition| partition.refused.as_ref().is_some_and(|refusal| refusal.breaker == breaker));
        BREAKER.set([topic, breaker.name()], f64::from(has_tripped));
        REFUSALS.add([topic, breaker.name()], 0);
    }
    [&JUMPS, &SKIPPED, &COLLISIONS, &GAPS_CLOSED, &CLOCK_STEPS, &DEAD_LETTERED]
        .iter()
        .for_each(|counter| counter.add([topic], 0));
    FAILURES.add([topic, "outage"], 0);
}

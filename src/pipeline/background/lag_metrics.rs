//! One sample of a topic, as metrics.

use crate::model::OffsetRange;
use crate::policy::breaker::Breaker;
use crate::policy::ledger::group::Reason;
use crate::scheduler::{GroupSample, TopicSample, WindowSample};
use crate::status::{PartitionStatus, TopicStatus};
use crate::telemetry::TopicGauges;
use crate::telemetry::metrics::*;

/// Records the two lags in their histograms, and returns the topic's gauges. `controller` reports its own
/// partitions, and every partition that no running controller owns.
pub fn record(sample: &TopicSample, controller: &str) -> TopicGauges {
    let mut gauges = TopicGauges::default();
    let status = &sample.status;
    let topic = status.name.as_str();
    let is_reported =
        |partition: &&PartitionStatus| partition.owner.as_ref().is_none_or(|owner| owner == controller);
    let reported: Vec<&PartitionStatus> = status.partitions.iter().filter(is_reported).collect();
    if status.partitions.is_empty() {
        INDEX_LAG.record([topic], status.lag_seconds);
        COMPLETENESS_LAG.record([topic], status.completeness_lag_seconds);
        // Alerts read the gauge, so a topic whose partitions are not known yet needs one too.
        gauges.set_for(&PARTITION_LAG, "unknown", status.lag_seconds);
    } else if !reported.is_empty() {
        let worst = |lag: fn(&PartitionStatus) -> f64| reported.iter().copied().map(lag).fold(0.0, f64::max);
        INDEX_LAG.record([topic], worst(|partition| partition.lag_seconds));
        COMPLETENESS_LAG.record([topic], worst(|partition| partition.completeness_lag_seconds));
    }
    for partition in reported {
        set_partition(&mut gauges, partition);
    }
    set_topic(&mut gauges, status);
    gauges.set(&JUMP_PAUSED, sample.is_jump_paused.into());
    gauges.set(&TOPIC_MEMORY, sample.bytes as f64);
    if let Some(window) = &sample.window {
        set_window(&mut gauges, window);
    }
    if let Some(group) = &sample.group {
        set_group(&mut gauges, group);
    }
    gauges
}

/// A counter starts at zero, or its first rise would not show as a rate.
pub fn start_counters(sample: &TopicSample) {
    let topic = sample.status.name.as_str();
    for counter in [&JUMPS, &SKIPPED, &COLLISIONS, &GAPS_CLOSED, &CLOCK_STEPS, &DEAD_LETTERED, &RELEASES] {
        counter.add([topic], 0);
    }
    FAILURES.add([topic, "outage"], 0);
    for breaker in Breaker::ALL {
        REFUSALS.add([topic, breaker.name()], 0);
    }
    if sample.window.is_some() {
        BAND_CROSSINGS.add([topic], 0);
    }
}

fn offsets<'a>(ranges: impl IntoIterator<Item = &'a OffsetRange>) -> f64 {
    ranges.into_iter().map(|range| range.len()).sum::<i64>() as f64
}

fn set_partition(gauges: &mut TopicGauges, status: &PartitionStatus) {
    let partition = || status.partition.to_string();
    gauges.set_for(&PARTITION_LAG, partition(), status.lag_seconds);
    gauges.set_for(&PARTITION_COMPLETENESS_LAG, partition(), status.completeness_lag_seconds);
    gauges.set_for(&OFFSET_LAG, partition(), (status.end - status.head) as f64);
    gauges.set_for(&HELD_OFFSETS, partition(), status.held_by_transaction as f64);
    gauges.set_for(&SILENCE, partition(), status.silence_seconds);
    if !status.gaps.is_empty() {
        gauges.set_for(&GAP_OFFSETS, partition(), offsets(&status.gaps));
    }
    if let Some(seconds) = status.source_delay_seconds {
        gauges.set_for(&SOURCE_DELAY, partition(), seconds);
    }
}

fn set_topic(gauges: &mut TopicGauges, status: &TopicStatus) {
    let partitions = || status.partitions.iter();
    gauges.set(&PARENT_REPLAY, status.parent_replay.into());
    gauges.set(&STOPPED, status.stopped.is_some().into());
    gauges.set(&FAILED, status.error.is_some().into());
    gauges.set(&AUTO_PAUSED, status.auto_pause.is_some().into());
    gauges.set(&GAPS, partitions().map(|partition| partition.gaps.len()).sum::<usize>() as f64);
    gauges.set(&LOST_OFFSETS, offsets(partitions().flat_map(|partition| &partition.lost)));
    gauges.set(&MISSED_OFFSETS, offsets(partitions().flat_map(|partition| &partition.not_archived)));
    gauges.set(&SEGMENTS, status.segments as f64);
    gauges.set(&DEAD_LETTERS, status.dead_letters as f64);
    gauges.set(&SUSPECT_COLUMNS, status.suspect_columns as f64);
    gauges.set(&UNRESOLVED, status.unresolved_values as f64);
    for breaker in Breaker::ALL {
        let mut refusals = partitions().filter_map(|partition| partition.refused.as_ref());
        gauges.set_for(&BREAKER, breaker.name(), refusals.any(|refusal| refusal.breaker == breaker).into());
    }
}

fn set_group(gauges: &mut TopicGauges, group: &GroupSample) {
    gauges.set(&CONSISTENT, group.inconsistency.is_empty().into());
    for reason in Reason::ALL {
        gauges.set_for(&INCONSISTENCY, reason.name(), group.inconsistency.contains(&reason).into());
    }
    gauges.set(&BLOCKED, group.is_blocked.into());
    gauges.set(&HELD_LANES, group.paused_lanes as f64);
}

fn set_window(gauges: &mut TopicGauges, window: &WindowSample) {
    gauges.set(&WINDOW, window.ms as f64 / 1000.0);
    if let Some(base_ms @ 1..) = window.base_ms {
        gauges.set(&WINDOW_BASE, base_ms as f64 / 1000.0);
    }
    gauges.set(&HELD_LANES, window.paused_lanes as f64);
    gauges.set_for(&WINDOW_USAGE, "report", window.usage.latest);
    gauges.set_for(&WINDOW_USAGE, "average", window.usage.average);
    gauges.set_for(&WINDOW_USAGE, "max", window.usage.max);
    gauges.set_for(&WINDOW_EMA, "fast", window.usage.fast);
    gauges.set_for(&WINDOW_EMA, "slow", window.usage.slow);
    gauges.set(&PRESSURE, window.score);
    gauges.set(&IN_BAND, window.is_in_band.into());
}

//! One sample of a topic, as metrics.

use crate::model::OffsetRange;
use crate::policy::breaker::Breaker;
use crate::scheduler::{TopicSample, WindowSample};
use crate::status::{PartitionStatus, TopicStatus};
use crate::telemetry::metrics::*;

/// `controller` reports its own partitions, and every partition that no running controller owns.
pub fn emit(sample: &TopicSample, controller: &str) {
    let status = &sample.status;
    let topic = status.name.as_str();
    let is_reported =
        |partition: &&PartitionStatus| partition.owner.as_ref().is_none_or(|owner| owner == controller);
    let reported: Vec<&PartitionStatus> = status.partitions.iter().filter(is_reported).collect();
    if status.partitions.is_empty() {
        INDEX_LAG.record([topic], status.lag_seconds);
        COMPLETENESS_LAG.record([topic], status.completeness_lag_seconds);
        // Alerts read the gauge, so a topic whose partitions are not known yet needs one too.
        PARTITION_LAG.set([topic, "unknown"], status.lag_seconds);
    } else if !reported.is_empty() {
        let worst = |lag: fn(&PartitionStatus) -> f64| reported.iter().copied().map(lag).fold(0.0, f64::max);
        INDEX_LAG.record([topic], worst(|partition| partition.lag_seconds));
        COMPLETENESS_LAG.record([topic], worst(|partition| partition.completeness_lag_seconds));
    }
    for partition in reported {
        emit_partition(topic, partition);
    }
    emit_topic(status);
    JUMP_PAUSED.set([topic], sample.is_jump_paused.into());
    TOPIC_MEMORY.set([topic], sample.bytes as f64);
    if let Some(window) = &sample.window {
        emit_window(topic, window);
    }
    // A counter starts at zero, or its first rise would not show as a rate.
    for counter in [&JUMPS, &SKIPPED, &COLLISIONS, &GAPS_CLOSED, &CLOCK_STEPS, &DEAD_LETTERED, &RELEASES] {
        counter.add([topic], 0);
    }
    FAILURES.add([topic, "outage"], 0);
}

fn offsets<'a>(ranges: impl IntoIterator<Item = &'a OffsetRange>) -> f64 {
    ranges.into_iter().map(|range| range.len()).sum::<i64>() as f64
}

fn emit_partition(topic: &str, status: &PartitionStatus) {
    let labels = [topic, &status.partition.to_string()];
    PARTITION_LAG.set(labels, status.lag_seconds);
    PARTITION_COMPLETENESS_LAG.set(labels, status.completeness_lag_seconds);
    OFFSET_LAG.set(labels, (status.end - status.head) as f64);
    HELD_OFFSETS.set(labels, status.held_by_transaction as f64);
    SILENCE.set(labels, status.silence_seconds);
    if !status.gaps.is_empty() {
        GAP_OFFSETS.set(labels, offsets(&status.gaps));
    }
    if let Some(seconds) = status.source_delay_seconds {
        SOURCE_DELAY.set(labels, seconds);
    }
}

fn emit_topic(status: &TopicStatus) {
    let topic = status.name.as_str();
    let partitions = || status.partitions.iter();
    PARENT_REPLAY.set([topic], status.parent_replay.into());
    STOPPED.set([topic], status.stopped.is_some().into());
    FAILED.set([topic], status.error.is_some().into());
    AUTO_PAUSED.set([topic], status.auto_pause.is_some().into());
    GAPS.set([topic], partitions().map(|partition| partition.gaps.len()).sum::<usize>() as f64);
    LOST_OFFSETS.set([topic], offsets(partitions().flat_map(|partition| &partition.lost)));
    MISSED_OFFSETS.set([topic], offsets(partitions().flat_map(|partition| &partition.not_archived)));
    SEGMENTS.set([topic], status.segments as f64);
    DEAD_LETTERS.set([topic], status.dead_letters as f64);
    UNRESOLVED.set([topic], status.unresolved_values as f64);
    for breaker in Breaker::ALL {
        let mut refusals = partitions().filter_map(|partition| partition.refused.as_ref());
        BREAKER.set([topic, breaker.name()], refusals.any(|refusal| refusal.breaker == breaker).into());
        REFUSALS.add([topic, breaker.name()], 0);
    }
}

fn emit_window(topic: &str, window: &WindowSample) {
    WINDOW.set([topic], window.ms as f64 / 1000.0);
    if let Some(base_ms @ 1..) = window.base_ms {
        WINDOW_BASE.set([topic], base_ms as f64 / 1000.0);
    }
    HELD_LANES.set([topic], window.paused_lanes as f64);
    WINDOW_USAGE.set([topic, "report"], window.usage.latest);
    WINDOW_USAGE.set([topic, "average"], window.usage.average);
    WINDOW_USAGE.set([topic, "max"], window.usage.max);
    WINDOW_EMA.set([topic, "fast"], window.usage.fast);
    WINDOW_EMA.set([topic, "slow"], window.usage.slow);
    PRESSURE.set([topic], window.score);
    IN_BAND.set([topic], window.is_in_band.into());
    BAND_CROSSINGS.add([topic], 0);
}

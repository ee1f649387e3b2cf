//! Every metric, declared once. `docs/metrics.md` is tested against this list.

use metrics::Label;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Debug)]
pub struct Declaration {
    pub kind: Kind,
    pub name: &'static str,
    /// In UCUM, as OpenTelemetry has it. Prometheus appends `_seconds` or `_bytes`.
    pub unit: &'static str,
    pub labels: &'static [&'static str],
    pub meaning: &'static str,
}

/// Call sites give exactly the declared labels' values, or they do not compile.
pub struct Counter<const LABELS: usize>(&'static Declaration);
pub struct Gauge<const LABELS: usize>(&'static Declaration);
pub struct Histogram<const LABELS: usize>(&'static Declaration);

impl Declaration {
    pub(super) fn labelled(&self, values: &[&str]) -> Vec<Label> {
        self.labels.iter().zip(values).map(|(label, value)| Label::new(*label, value.to_string())).collect()
    }
}

impl<const LABELS: usize> Counter<LABELS> {
    /// Adding 0 starts the series, so that its first real increase can be seen as one.
    pub fn add(&self, labels: [&str; LABELS], count: u64) {
        metrics::counter!(self.0.name, self.0.labelled(&labels)).increment(count);
    }
}

impl<const LABELS: usize> Gauge<LABELS> {
    pub(super) fn declaration(&self) -> &'static Declaration {
        self.0
    }

    /// A topic's gauges are set through [`TopicGauges`](super::TopicGauges) instead.
    pub fn set(&self, labels: [&str; LABELS], value: f64) {
        metrics::gauge!(self.0.name, self.0.labelled(&labels)).set(value);
    }
}

impl<const LABELS: usize> Histogram<LABELS> {
    pub fn record(&self, labels: [&str; LABELS], seconds: f64) {
        metrics::histogram!(self.0.name, self.0.labelled(&labels)).record(seconds);
    }
}

/// From a millisecond to a week.
pub const BUCKETS_SECONDS: [f64; 26] = [
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0,
    900.0, 1800.0, 3600.0, 10_800.0, 21_600.0, 86_400.0, 259_200.0, 604_800.0,
];

pub const TOPIC: &str = "topic";
const SEARCH: &str = "search";
const PARTITION: &str = "partition";
pub const DESTINATION: &str = "messaging.destination.name";
const SYSTEM: &str = "messaging.system";
const OPERATION: &str = "messaging.operation.name";
const GROUP: &str = "messaging.consumer.group.name";

macro_rules! declare {
    ($($kind:ident $id:ident $name:literal $unit:literal $labels:expr, $meaning:literal;)*) => {
        $(pub static $id: $kind<{ <[&str]>::len(&$labels) }> =
            $kind(&Declaration { kind: Kind::$kind, name: $name, unit: $unit, labels: &$labels, meaning: $meaning });)*
        pub static ALL: &[&Declaration] = &[$($id.0),*];
    };
}

declare! {
    Histogram INDEX_LAG "freshet.index.lag" "s" [TOPIC], "How fresh the head is: now minus the oldest watermark among the topic's partitions.";
    Histogram COMPLETENESS_LAG "freshet.index.completeness.lag" "s" [TOPIC], "Now minus the time up to which nothing is missing.";
    Histogram SEARCH_LAG "freshet.search.lag" "s" [SEARCH], "Now minus the time up to which what was produced is searchable, but for what is in a gap.";
    Gauge PARTITION_LAG "freshet.partition.lag" "s" [TOPIC, PARTITION], "Index lag of one partition.";
    Gauge PARTITION_COMPLETENESS_LAG "freshet.partition.completeness.lag" "s" [TOPIC, PARTITION], "Completeness lag of one partition.";
    Gauge OFFSET_LAG "freshet.partition.offset.lag" "{offset}" [TOPIC, PARTITION], "Offsets from the head to the end of the log as last seen.";
    Gauge HELD_OFFSETS "freshet.partition.held.offsets" "{offset}" [TOPIC, PARTITION], "Offsets that an open transaction keeps from being read.";
    Gauge GAP_OFFSETS "freshet.partition.gap.offsets" "{offset}" [TOPIC, PARTITION], "Offsets left to backfill. The series ends with the gap.";
    Gauge SOURCE_DELAY "freshet.partition.source.delay" "s" [TOPIC, PARTITION], "Now minus the source's commit time of the last change.";
    Gauge SILENCE "freshet.partition.silence" "s" [TOPIC, PARTITION], "Now minus the timestamp of the newest record or heartbeat.";
    Gauge PARENT_REPLAY "freshet.parent.replay" "" [TOPIC], "1 while a topic that gained partitions has old ones not yet read up to the split.";
    Gauge STOPPED "freshet.topic.stopped" "" [TOPIC], "1 while an operator has the topic stopped.";
    Gauge FAILED "freshet.topic.failed" "" [TOPIC], "1 while an error has the topic stopped.";
    Gauge GAPS "freshet.gaps" "{gap}" [TOPIC], "Open gaps in the topic.";
    Gauge LOST_OFFSETS "freshet.lost.offsets" "{offset}" [TOPIC], "Offsets that Kafka deleted before they were read.";
    Gauge SEGMENTS "freshet.segments" "{segment}" [TOPIC], "Sealed segments in the ledger.";
    Gauge MISSED_OFFSETS "freshet.archive.missed.offsets" "{offset}" [TOPIC], "Offsets that are in the index, but were gone from Kafka before they could be archived.";
    Gauge UNRESOLVED "freshet.unresolved.values" "{value}" [TOPIC], "Values that are NULL only because no change has supplied them.";
    Gauge SUSPECT_COLUMNS "freshet.suspect.columns" "{column}" [TOPIC], "Columns that may differ from their source, although every change was applied.";
    Gauge DEAD_LETTERS "freshet.dead_letters.pending" "{record}" [TOPIC], "Dead letters that have been neither replayed nor discarded.";
    Gauge JUMP_PAUSED "freshet.jump.paused" "" [TOPIC], "1 while the pause property refuses jumps.";
    Gauge AUTO_PAUSED "freshet.jump.auto_paused" "" [TOPIC], "1 from an auto-pause until the topic is rearmed.";
    Gauge CONSISTENT "freshet.transactions.consistent" "" [TOPIC], "For a transaction topic: 1 while its group's tables are a state that the source had.";
    Gauge INCONSISTENCY "freshet.transactions.inconsistency" "" [TOPIC, "reason"], "1 while they may not be, for [that reason](transactions.md#when-it-is-not-consistent).";
    Gauge BLOCKED "freshet.transactions.blocked" "" [TOPIC], "1 while the group waits in vain for part of a transaction.";
    Gauge OUTBOX_KEYS "freshet.search.outbox.keys" "{key}" [SEARCH], "Keys in a search index's outbox.";
    Gauge SET_ASIDE "freshet.search.set_aside" "{document}" [SEARCH], "Documents that could not be sent.";
    Gauge SEARCH_FAILING "freshet.search.failing" "" [SEARCH], "1 while `status` shows an error for the search index.";
    Counter FOLLOWER_DOCUMENTS "freshet.search.documents" "{document}" [SEARCH, "action"], "Documents sent, to `index` or to `delete`.";
    Gauge BREAKER "freshet.breaker.tripped" "" [TOPIC, "breaker"], "1 while that breaker keeps a partition that is behind from jumping.";
    Gauge BACKFILLS "freshet.backfills.active" "{topic}" [], "Topics that this controller is backfilling.";
    Gauge RELOAD_FAILED "freshet.reload.failed" "" [], "1 while this controller's files have a mistake, or a change that needs a restart.";
    Gauge OWNED "freshet.partitions.owned" "{partition}" [], "Partitions that this controller owns.";
    Gauge QUEUED "freshet.queued" "By" [], "Tablets that wait for the index or are being written.";
    Gauge MEMORY_BUDGET "freshet.queued.limit" "By" [], "The part of `memory.limit` that is for those.";
    Gauge TOPIC_MEMORY "freshet.topic.queued" "By" [TOPIC], "One topic's part of them.";
    Counter RELEASES "freshet.memory.releases" "{release}" [TOPIC], "Times that the topic, stalled and over its share, dropped its queue.";
    Gauge WINDOW "freshet.scan.window" "s" [TOPIC], "The scan window.";
    Gauge WINDOW_BASE "freshet.scan.base" "s" [TOPIC], "The commit time of the slowest live head lane, since 1970. Absent if there is none.";
    Gauge HELD_LANES "freshet.scan.held.lanes" "{lane}" [TOPIC], "Head lanes that the window holds.";
    Gauge WINDOW_USAGE "freshet.scan.usage" "" [TOPIC, "kind"], "The used part of the topic's share: the last `report`, and the `average` and `max` of 30 s.";
    Gauge WINDOW_EMA "freshet.scan.usage.ema" "" [TOPIC, "kind"], "Its `fast` and `slow` moving averages.";
    Gauge PRESSURE "freshet.scan.pressure" "" [TOPIC], "The pressure score, from 0 to 8.";
    Gauge IN_BAND "freshet.scan.in_band" "" [TOPIC], "1 while the fast average is from 0.3 to 0.5.";
    Counter BAND_CROSSINGS "freshet.scan.band.crossings" "{crossing}" [TOPIC], "Times that it went into that band or out of it.";
    Counter WINDOW_ADJUSTMENTS "freshet.scan.adjustments" "{adjustment}" [TOPIC, "reason"], "Changes of the window.";
    Counter CONSUMED "messaging.client.consumed.messages" "{message}" [SYSTEM, OPERATION, DESTINATION, GROUP], "Records received from Kafka, rereads included.";
    Histogram BATCH_TIME "messaging.process.duration" "s" [SYSTEM, OPERATION, DESTINATION, GROUP], "Time to write and commit one batch.";
    Counter APPLIED "freshet.applied.records" "{record}" [TOPIC, "lane"], "Records committed to the index.";
    Counter APPLIED_BYTES "freshet.applied" "By" [TOPIC, "lane"], "Their size once decoded.";
    Counter PASSED "freshet.passed.messages" "{message}" [TOPIC, "kind"], "Messages that change no row, such as heartbeats.";
    Counter DEAD_LETTERED "freshet.dead_letters.sent" "{record}" [TOPIC], "Bad records sent to the dead-letter topic.";
    Counter ZERO_DATES "freshet.zero_dates" "{value}" [TOPIC], "MySQL's zero dates, and days that their month lacks, stored as NULL.";
    Counter FAILURES "freshet.batch.failures" "{failure}" [TOPIC, "error.type"], "Transactions that failed.";
    Counter ARCHIVED "freshet.archive.changes" "{change}" [TOPIC], "Changes archived.";
    Counter REREAD "freshet.archive.reread.offsets" "{offset}" [TOPIC], "Offsets that had to be read from Kafka again to be archived.";
    Counter ARCHIVE_FAILURES "freshet.archive.failures" "{failure}" [], "Tries to archive or to compact that failed.";
    Counter JUMPS "freshet.jumps" "{jump}" [TOPIC], "Jumps made.";
    Counter SKIPPED "freshet.jump.skipped.offsets" "{offset}" [TOPIC], "Offsets that jumps left to backfill.";
    Counter COLLISIONS "freshet.jump.collisions" "{collision}" [TOPIC], "Triggers on a partition that still had a gap.";
    Counter REFUSALS "freshet.jump.refusals" "{refusal}" [TOPIC, "breaker"], "Jumps refused, counted once while a partition stays behind.";
    Counter GAPS_CLOSED "freshet.gaps.closed" "{gap}" [TOPIC], "Gaps that backfill has closed.";
    Counter CLOCK_STEPS "freshet.clock.steps_back" "{record}" [TOPIC], "Records dated before the one ahead of them in their partition.";
    Counter NULS_REPLACED "freshet.nuls.replaced" "{character}" [], "U+0000 characters replaced for PostgreSQL, counted each time that their value is sent.";
    Counter SURROGATES_REPLACED "freshet.surrogates.replaced" "{character}" [], "Halves of surrogate pairs replaced, counted each time that their value is read.";
    Counter COMMANDS "freshet.control.commands" "{command}" ["outcome"], "Commands that this controller `applied`, `refused` or found `garbled`.";
    Gauge SHARD_DEPTH "freshet.control.queue.depth" "{command}" ["shard"], "Commands waiting in a shard, merged ones counted as one.";
    Histogram SHARD_WAIT "freshet.control.wait" "s" ["shard"], "Time from a command's arrival to the try that completed it.";
    Counter SHARD_MERGES "freshet.control.deduplications" "{command}" ["shard"], "Commands merged into one that was waiting.";
    Counter SHARD_PARKS "freshet.control.parks" "{try}" ["shard"], "Tries that were blocked and set aside.";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_page_lists_every_metric_as_declared() {
        let mut table = String::from("|---|---|---|---|---|\n");
        for metric in ALL {
            let unit = [("s", "_seconds"), ("By", "_bytes")].iter().find(|(unit, _)| *unit == metric.unit);
            let total = if metric.kind == Kind::Counter { "_total" } else { "" };
            let prometheus =
                format!("{}{}{total}", metric.name.replace('.', "_"), unit.map_or("", |(_, suffix)| suffix));
            let kind = format!("{:?}", metric.kind).to_lowercase();
            let labels = metric.labels.join(", ");
            table +=
                &format!("| `{}` | `{prometheus}` | {kind} | {labels} | {} |\n", metric.name, metric.meaning);
        }
        let page = include_str!("../../docs/metrics.md");
        assert!(page.contains(&format!("{table}\n")), "docs/metrics.md should hold:\n{table}");
    }
}

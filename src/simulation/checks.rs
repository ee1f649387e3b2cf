//! The promises, held against the index after every transaction. They go by the log and the source's own rows,
//! and share no logic with the write path.

use std::collections::{BTreeMap, BTreeSet};

use super::log::Log;
use super::setup::INDEX;
use super::world::World;
use crate::index::Index;
use crate::model::{Offset, OffsetRange, Op, TopicNumber};
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::Partitions;
use crate::scheduler::Job;
use crate::status::Status;

#[derive(Clone, Default)]
pub struct Checks {
    /// For each topic and key, the source's step that the row showed when it was last seen.
    shown: BTreeMap<String, BTreeMap<i64, i64>>,
    /// These topics are being read afresh, which replays old changes as any rewound consumer would.
    pub replaying: BTreeSet<String>,
}

/// What the ledger says of a topic. A topic that has no number has no partitions.
fn ledgers(index: &mut Index, topic: &str) -> (TopicNumber, Partitions) {
    let read = index.read(|tx| {
        let number = tx.ledger().topics().get(topic)?.unwrap_or_default().log;
        Ok((number, tx.ledger().partitions().of(number)?))
    });
    read.unwrap()
}

impl Checks {
    pub fn after_commit(&mut self, job: &Job, world: &mut World) {
        let log = &world.logs[&job.topic];
        let (number, ledgers) = ledgers(&mut world.index, &job.topic);
        if number == job.number {
            for (partition, owned) in &job.owned {
                let epoch = ledgers[partition].epoch;
                assert_eq!(
                    owned.ledger.epoch, epoch,
                    "a controller wrote partition {partition} after another's claim"
                );
            }
        }
        if self.replaying.contains(&job.topic) && has_caught_up(log, &mut world.index) {
            self.replaying.remove(&job.topic);
            self.shown.remove(&job.topic);
        }
        if !self.replaying.contains(&job.topic) {
            self.no_row_steps_back(log, &ledgers, &mut world.index);
        }
        let sql = "SELECT partition_id, from_offset, to_offset FROM _freshet_segments WHERE log = $1";
        let segments = world.index.read(|tx| tx.query(sql, &[number.into()])).unwrap();
        for (&partition, ledger) in &ledgers {
            let own = segments.iter().filter(|row| row[0].as_int() == Some(partition.into()));
            let sealed = own.map(|row| OffsetRange::of(row[1].as_int().unwrap(), row[2].as_int().unwrap()));
            every_offset_is_accounted_for(log, partition, ledger, sealed.collect());
            watermarks_do_not_flatter(log, partition, ledger);
        }
    }

    /// No row is older than it once was, or than a change to its key that the ledger counts as applied.
    fn no_row_steps_back(&mut self, log: &Log, ledgers: &Partitions, index: &mut Index) {
        let shown = self.shown.entry(log.source.table.clone()).or_default();
        let mut truncated = 0;
        for (&partition, ledger) in ledgers {
            for offset in ledger.applied().into_iter().flat_map(OffsetRange::offsets) {
                let change = log.record(partition, offset);
                let newest = if change.op == Op::Truncate {
                    &mut truncated
                } else {
                    shown.entry(change.id).or_default()
                };
                *newest = change.step.max(*newest);
            }
        }
        for (id, (step, _)) in log.source.mirrored(index) {
            let newest = shown.insert(id, step).unwrap_or(0);
            assert!(
                step >= newest && step > truncated,
                "row {id} stepped back or was revived: {step} after {newest}"
            );
        }
    }
}

fn every_offset_is_accounted_for(
    log: &Log,
    partition: i32,
    ledger: &PartitionLedger,
    mut ranges: Vec<OffsetRange>,
) {
    ranges.extend(ledger.open_segments().map(|segment| segment.range));
    let applied = |offset: Offset| ranges.iter().any(|range| range.contains(offset));
    let bad = log.bad.iter().filter(|(other, offset)| *other == partition && applied(*offset));
    assert_eq!(ledger.dead_letters, bad.count() as i64, "dead letters of partition {partition}");
    ranges.extend(ledger.gaps.iter().map(|gap| gap.remaining()));
    ranges.extend(&ledger.lost);
    let mut offsets: Vec<Offset> = ranges.iter().flat_map(|range| range.offsets()).collect();
    offsets.sort_unstable();
    assert!(
        offsets.into_iter().eq(OffsetRange::new(ledger.start, ledger.head).offsets()),
        "partition {partition}: {ranges:?} in {ledger:?}"
    );
    assert!(
        ledger.lost.iter().all(|lost| lost.to <= log.extent(partition).from),
        "Kafka still has a lost range"
    );
}

fn watermarks_do_not_flatter(log: &Log, partition: i32, ledger: &PartitionLedger) {
    let claims =
        [(ledger.head, ledger.watermark_ms), (ledger.complete_to(), ledger.complete_ms(ledger.watermark_ms))];
    for (unapplied, watermark_ms) in claims {
        // What Kafka has deleted is reported as lost, not as lag.
        if log.extent(partition).contains(unapplied) {
            let waiting_ms = log.timestamp_ms(partition, unapplied);
            assert!(
                watermark_ms <= waiting_ms,
                "partition {partition} hides the lag of offset {unapplied}: {ledger:?}"
            );
        }
    }
}

/// The lag that a controller reports from memory must not be less than its oldest unapplied record has waited.
/// Before it has any watermark, lag counts from its start.
pub fn status_does_not_flatter(status: &Status, uptime_ms: i64, world: &World) {
    for topic in &status.topics {
        let log = &world.logs[&topic.name];
        for partition in
            topic.partitions.iter().filter(|status| log.extent(status.partition).contains(status.head))
        {
            let waited_ms = world.now.ms - log.timestamp_ms(partition.partition, partition.head);
            let lag_ms = (partition.lag_seconds * 1000.0).round() as i64;
            assert!(lag_ms >= waited_ms.min(uptime_ms), "a record has waited {waited_ms} ms: {partition:?}");
        }
    }
}

/// Whether every record of a topic is applied, or lost.
pub fn has_caught_up(log: &Log, index: &mut Index) -> bool {
    let (_, ledgers) = ledgers(index, &log.source.table);
    (0..log.partitions()).all(|partition| {
        ledgers.get(&partition).is_some_and(|ledger| ledger.complete_to() == log.extent(partition).to)
    })
}

/// Whether the topic's own table has its secondary index, if it has been made.
pub fn has_index(log: &Log, index: &mut Index) -> bool {
    let table = index.read(|tx| tx.ledger().catalog().get(&log.source.table)).unwrap();
    table.is_none_or(|table| !table.is_created() || table.indexes.contains_key(INDEX))
}

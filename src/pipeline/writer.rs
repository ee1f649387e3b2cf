//! A thread with one connection to the index, which does one job after another.

use std::sync::Arc;
use std::time::Instant;

use super::board::Board;
use super::job::{Done, Job, Task};
use super::queue::Batch;
use super::review::Reviewer;
use super::spools::Spools;
use crate::index::{Index, Transaction};
use crate::kafka::DeadLetterTopic;
use crate::model::{Error, LaneKind, Response, Result, Span, Tablet};
use crate::policy::dead_letter::DeadLetter;
use crate::policy::ledger::{PartitionLedger, Segment};
use crate::policy::topic::{Notice, Partitions};
use crate::telemetry::metrics::{APPLIED, APPLIED_BYTES, BATCH_TIME, DEAD_LETTERED, GAPS_CLOSED};
use crate::telemetry::now_ms;

/// How many refused records are looked for at once, in a transaction that holds the batch's locks.
const MOST_REFUSALS: i64 = 1000;

/// What all writers share.
pub struct Helpers {
    /// `None` with no segment store.
    pub spools: Option<Arc<Spools>>,
    pub reviewer: Reviewer,
    pub dead_letters: DeadLetterTopic,
}

pub fn run(board: &Board, helpers: &Helpers) {
    let mut index = Index::new(&board.config.settings.index_url, Some(&board.id))
        .with_cache(board.config.settings.budget);
    while let Some(job) = board.next_job() {
        let result = perform(board, &mut index, helpers, &job);
        board.finish(job, result);
    }
}

fn perform(board: &Board, index: &mut Index, helpers: &Helpers, job: &Job) -> Result<Done> {
    let committed = |partitions| Done { partitions, ..Done::default() };
    match &job.task {
        Task::Claim(partitions) => claim(board, index, job, partitions),
        Task::Review(review) => helpers.reviewer.review(board, index, job, review),

        Task::Write(kind, batch, turn) => {
            helpers.dead_letters.send(&job.topic, batch.dead_letters())?;
            write(board, index, helpers, job, *kind, batch, *turn)
        }
        Task::Stop(error) => stop(board, index, job, error),
        Task::Checkpoint => index
            .transact(|tx| {
                job.update(board, tx, |_, _, ledger| Ok(ledger.seal_due(job.settings.seal, now_ms())))
            })
            .map(committed),
        Task::Sweep => {
            let has_more = index.transact(|tx| tx.sweep_notes(&job.topic, job.settings.marker_grace_ms))?;
            Ok(Done { has_more, ..Done::default() })
        }
        Task::Release => {
            index.transact(|tx| job.update(board, tx, |_, _, ledger| Ok(ledger.release()))).map(committed)
        }
    }
}

impl Job {
    /// Locks the job's partitions, checks that they are still this controller's, and stores them as
    /// `change` leaves them, with the segments that it seals.
    pub fn update(
        &self,
        board: &Board,
        tx: &mut Transaction<'_>,
        mut change: impl FnMut(&mut Transaction<'_>, i32, &mut PartitionLedger) -> Result<Vec<Segment>>,
    ) -> Result<Partitions> {
        let epochs = self.owned.iter().map(|(partition, owned)| (*partition, owned.ledger.epoch));
        let mut ledgers = tx.hold(self.log, &epochs.collect())?;
        for (&partition, ledger) in &mut ledgers {
            for segment in
                change(tx, partition, ledger).map_err(|error| error.at(format!("partition {partition}")))?
            {
                ledger.segments +=
                    tx.add_segment(self.log, partition, segment, board.config.settings.store.is_none())?;
            }
            let mut owned = self.owned[&partition].clone();
            let head_spans = if let Task::Write(LaneKind::Head, batch, _) = &self.task {
                Some(batch.spans())
            } else {
                None
            };
            let dated = head_spans
                .into_iter()
                .flatten()
                .filter(|span| span.partition == partition && span.last_ms > 0);
            let record_ms = dated.last().map_or(0, |span| span.last_ms);
            owned.watermark.commit(ledger.head, record_ms, self.settings.lag_buffer_ms);
            owned.annotate(ledger, now_ms());
        }
        tx.put_partitions(self.log, &ledgers)?;
        Ok(ledgers)
    }
}

fn claim(board: &Board, index: &mut Index, job: &Job, partitions: &[i32]) -> Result<Done> {
    let done = index.transact(|tx| {
        let mut ledgers = tx.claim(job.log, partitions, &board.id)?;
        // The last owner's spools are gone, so its open segments are read again while Kafka still has them.
        for (&partition, ledger) in ledgers.iter_mut().filter(|_| board.config.settings.store.is_some()) {
            for segment in ledger.seal_all() {
                ledger.segments += tx.add_segment(job.log, partition, segment, false)?;
            }
        }
        tx.put_partitions(job.log, &ledgers)?;
        Ok(Done {
            partitions: ledgers,
            topic: tx.topic(&job.topic)?,
            remembered: Some(tx.shapes_of(&job.topic)?),
            ..Done::default()
        })
    })?;
    tracing::info!(topic = job.topic, ?partitions, "claimed");
    Ok(done)
}

/// Rows and ledger move in one transaction.
fn write(
    board: &Board,
    index: &mut Index,
    helpers: &Helpers,
    job: &Job,
    kind: LaneKind,
    batch: &Batch,
    turn: usize,
) -> Result<Done> {
    let began = Instant::now();
    let tablets: Vec<Tablet> = batch.tablets().cloned().collect();
    let (keys, records) = batch.turn(turn);
    let spans: Vec<&Span> = batch.spans().filter(|_| keys.to.is_none()).collect();
    let letters =
        Vec::from_iter(batch.dead_letters().filter(|_| keys.to.is_none()).filter_map(DeadLetter::entry));
    let is_new = index.prepare(&tablets, &job.settings.table)?;
    let mut segments = Vec::new();
    let written = index.transact(|tx| {
        let now = now_ms();
        let partitions = job.update(board, tx, |tx, partition, ledger| {
            for letter in letters.iter().filter(|letter| letter.partition == partition) {
                ledger.dead_letters += i64::from(tx.add_dead_letter(job.log, letter)?);
            }
            let own = spans.iter().filter(|span| span.partition == partition);
            let sealed = own
                .map(|span| ledger.advance(kind, span, job.settings.seal, now))
                .collect::<Result<Vec<_>>>()?
                .concat();
            segments.extend(
                sealed.iter().chain(ledger.open_segments()).map(|segment| (partition, segment.range)),
            );
            Ok(sealed)
        })?;
        tx.write_keys(&tablets, &keys)?;
        Ok(Done {
            partitions,
            records,
            rest: keys.to.clone(),
            remembered: is_new.then(|| tx.shapes_of(&job.topic)).transpose()?,
            ..Done::default()
        })
    });
    let done = match written {
        Err(error) if error.response() == Response::DeadLetter => {
            let most = job.settings.max_dead_letters.map_or(1, |most| most.min(MOST_REFUSALS) as usize + 1);
            let refused = index.find_refused(&tablets, most)?;
            return if refused.is_empty() { Err(error) } else { Ok(Done { refused, ..Done::default() }) };
        }
        written => written?,
    };
    if let Some(spools) = helpers.spools.as_ref().filter(|_| !spans.is_empty()) {
        spools.add(job.log, &segments, &spans, &tablets);
    }
    if let Some(first) = letters.first() {
        DEAD_LETTERED.add([&job.topic], letters.len() as u64);
        tracing::warn!(
            topic = job.topic,
            partition = first.partition,
            offset = first.offset,
            count = letters.len(),
            "dead-lettered: {}. {}.",
            first.cause,
            first.remedy
        );
    }
    APPLIED.add([&job.topic, kind.name()], spans.iter().map(|span| span.records).sum());
    APPLIED_BYTES.add([&job.topic, kind.name()], spans.iter().map(|span| span.bytes).sum());
    BATCH_TIME.record(
        ["kafka", "process", &job.topic, &board.config.settings.kafka.group],
        began.elapsed().as_secs_f64(),
    );
    for (partition, ledger) in &done.partitions {
        for gap in
            job.owned[partition].ledger.gaps.iter().filter(|gap| gap.skipped.to <= ledger.complete_to())
        {
            tracing::info!(topic = job.topic, partition, "gap {} is closed", gap.skipped);
            GAPS_CLOSED.add([&job.topic], 1);
        }
    }
    Ok(done)
}

/// Stops the topic on every controller, unless this one has been fenced and so has no say.
fn stop(board: &Board, index: &mut Index, job: &Job, error: &Error) -> Result<Done> {
    let (topic, partitions) = index.transact(|tx| {
        tx.update_topic(&job.topic, |tx, topic| {
            topic.failure.get_or_insert(Notice::of(error, now_ms()));
            job.update(board, tx, |_, _, _| Ok(Vec::new()))
        })
    })?;
    tracing::error!(topic = job.topic, "the topic has stopped: {error}");
    Ok(Done { topic: Some(topic), partitions, ..Done::default() })
}

//! A thread with one connection to the index, which does one job after another.

use std::sync::Arc;

use super::batch::Write;
use super::jump::Reviewer;
use super::parallel::Spread;
use crate::index::Index;
use crate::kafka::DeadLetterTopic;
use crate::model::{Error, ErrorKind, Result};
use crate::pipeline::job::{Done, Job, Task};
use crate::pipeline::shared::Board;
use crate::pipeline::spools::Spools;
use crate::policy::ledger::sweep::{SWEEP_PAGE_NOTES, SweepPage};
use crate::policy::ledger::topic::Notice;
use crate::telemetry::now_ms;

/// What all writers share.
pub struct Helpers {
    /// `None` with no segment store.
    pub spools: Option<Arc<Spools>>,
    pub spread: Spread,
    pub reviewer: Reviewer,
    pub dead_letters: DeadLetterTopic,
}

pub fn run(board: &Board, helpers: &Helpers) {
    let mut index = board.index().with_cache(board.config.settings.budget);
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
            Write::new(board, job, *kind, batch, *turn).run(index, &helpers.spread, helpers.spools.as_deref())
        }
        Task::Stop(error) => stop(board, index, job, error),
        Task::Checkpoint => index
            .transact(|tx| {
                job.update(board, tx, |_, _, ledger| Ok(ledger.seal_due(job.settings.seal, now_ms())))
            })
            .map(committed),
        Task::Sweep => {
            for table in index.read(|tx| tx.ledger().catalog().tables_of(&job.topic))? {
                let grace_ms = job.settings.marker_grace_ms;
                let mut page =
                    SweepPage { table: table.name, after: None, max_notes: SWEEP_PAGE_NOTES, grace_ms };
                while let Some(key) = index.transact(|tx| tx.rows().sweep(&page))?.resume_after {
                    page.after = Some(key);
                }
            }
            Ok(Done::default())
        }
        Task::Release => {
            index.transact(|tx| job.update(board, tx, |_, _, ledger| Ok(ledger.release()))).map(committed)
        }
    }
}

fn claim(board: &Board, index: &mut Index, job: &Job, partitions: &[i32]) -> Result<Done> {
    let done = index.transact(|tx| {
        let mut ledgers = tx.ledger().partitions().claim(job.log, partitions, &board.id)?;
        // The last owner's spools are gone, so its open segments are read again while Kafka still has them.
        for (&partition, ledger) in ledgers.iter_mut().filter(|_| board.config.settings.store.is_some()) {
            for segment in ledger.seal_all() {
                ledger.segments += tx.ledger().segments().add(job.log, partition, segment, false)?;
            }
        }
        tx.ledger().partitions().store(job.log, &ledgers)?;
        Ok(Done {
            partitions: ledgers,
            topic: tx.ledger().topics().get(&job.topic)?,
            remembered: Some(tx.ledger().catalog().shapes_of(&job.topic)?),
            ..Done::default()
        })
    })?;
    tracing::info!(topic = job.topic, ?partitions, "claimed");
    Ok(done)
}

/// Stops the topic on every controller, unless this one has been fenced and so has no say.
fn stop(board: &Board, index: &mut Index, job: &Job, error: &Error) -> Result<Done> {
    let (topic, partitions) = index.transact(|tx| {
        let mut locked = tx.ledger().topics().lock(&job.topic)?;
        if locked.ledger.log == job.log {
            locked.ledger.failure.get_or_insert(Notice::of(error, now_ms()));
        }
        let partitions = match job.update(board, tx, |_, _, _| Ok(Vec::new())) {
            Err(error) if error.kind == ErrorKind::Damaged => Default::default(),
            partitions => partitions?,
        };
        Ok((tx.ledger().topics().store(locked)?, partitions))
    })?;
    tracing::error!(topic = job.topic, "the topic has stopped: {error}");
    Ok(Done { topic: Some(topic), partitions, ..Done::default() })
}

//! Does a writer's jobs. Each is one transaction, except that a large write may commit in several parts.

use std::sync::Arc;
use std::time::Instant;

use super::cut::CutWriter;
use super::fenced::Fenced;
use super::jump;
use super::reread::Log;
use super::spares::SpareConnections;
use super::turn::Turn;
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, ErrorKind, Result};
use crate::pipeline::spools::Spools;
use crate::policy::ledger::topic::{Notice, Partitions, TopicMetadata};
use crate::scheduler::{Detail, Job, Outcome, Task};
use crate::telemetry::metrics::BATCH_TIME;

/// What all writer threads share. Each brings a connection of its own.
pub struct Writer {
    config: Arc<Config>,
    controller: String,
    spares: SpareConnections,
    /// `None` with no segment store.
    spools: Option<Arc<Spools>>,
}

impl Writer {
    pub fn new(config: Arc<Config>, controller: &str, spools: Option<Arc<Spools>>) -> Self {
        let settings = &config.settings;
        let spares =
            (1..settings.writers_per_topic).map(|_| Index::new(&settings.index_url, Some(controller)));
        Self {
            spares: SpareConnections::new(spares.collect()),
            controller: controller.to_owned(),
            spools,
            config,
        }
    }

    /// After an error the job may still have committed, in whole or in part. Doing it again is harmless.
    pub fn perform(&self, index: &mut Index, job: &mut Job, log: &mut dyn Log) -> Result<Outcome> {
        let began = Instant::now();
        let settings = &self.config.settings;
        let record_time = |topic: &str| {
            BATCH_TIME
                .record(["kafka", "process", topic, &settings.kafka.group], began.elapsed().as_secs_f64());
        };
        if let Task::Cut(cut) = &mut job.task {
            let outcome = CutWriter { leader: &job.topic, settings, spools: self.spools.as_deref(), log }
                .write(index, cut)?;
            record_time(&job.topic);
            return Ok(Outcome { detail: Detail::Cut(outcome), ..Outcome::default() });
        }
        let sorted = if let Task::Write(write) = &mut job.task { Some(write.batch.sort()) } else { None };
        let job = &*job;
        let fenced = Fenced { job, has_store: settings.store.is_some() };
        match (&job.task, sorted) {
            (Task::Write(write), Some(sorted)) => {
                let outcome =
                    Turn::new(fenced, write, &sorted).run(index, &self.spares, self.spools.as_deref())?;
                record_time(&job.topic);
                Ok(outcome)
            }
            (Task::Register(metadata), _) => register(index, job, metadata),
            (Task::Claim(partitions), _) => claim(index, fenced, partitions, &self.controller),
            (Task::Jump(check), _) => jump::decide_and_jump(index, fenced, check),
            (Task::Stop(error), _) => stop(index, fenced, error),
            (Task::Checkpoint, _) => index
                .transact(|tx| {
                    fenced.update(tx, |_, ledger| ledger.seal_due(job.settings.seal, job.began.ms))
                })
                .map(Outcome::from),
            (Task::Release, _) => {
                index.transact(|tx| fenced.update(tx, |_, ledger| ledger.release())).map(Outcome::from)
            }
            (Task::Sweep(page), _) => {
                let swept = index.transact(|tx| tx.rows().sweep(page))?;
                Ok(Outcome { detail: Detail::Swept(swept), ..Outcome::default() })
            }
            (
                Task::Write(_)
                | Task::Cut(_)
                | Task::Peek(_)
                | Task::SendDeadLetters(_)
                | Task::BuildIndexes
                | Task::Archive,
                _,
            ) => {
                unreachable!("{:?} is no writer's job", job.task.kind())
            }
        }
    }
}

fn register(index: &mut Index, job: &Job, metadata: &TopicMetadata) -> Result<Outcome> {
    let ledger = index.transact(|tx| {
        let stored = tx.ledger().topics().lock(&job.topic, job.began.ms)?.ledger;
        // The topic may have been reset since it was measured, or another controller may have seen it grow.
        // Then the starts are not those of a new topic, or too few partitions are no sign of a recreated one.
        let has_changed = stored.partitions != metadata.known_partitions;
        if has_changed && (stored.log.is_none() || stored.partitions > metadata.partitions) {
            return Ok(stored);
        }
        tx.ledger().register(&job.topic, metadata, job.began.ms)
    })?;
    if let Some(failure) = &ledger.failure {
        tracing::error!(topic = job.topic, "the topic has stopped: {failure}");
    }
    Ok(Outcome { topic: Some(ledger), ..Outcome::default() })
}

fn claim(index: &mut Index, fenced: Fenced<'_>, partitions: &[i32], controller: &str) -> Result<Outcome> {
    let job = fenced.job;
    let outcome = index.transact(|tx| {
        let mut ledgers = tx.ledger().partitions().claim(job.number, partitions, controller)?;
        let topic = Some(tx.ledger().topics().under_number(&job.topic, job.number)?);
        if fenced.has_store {
            // The last owner's spools are gone, so its open segments are read again while Kafka still has them.
            for (&partition, ledger) in &mut ledgers {
                let sealed = ledger.seal_all();
                fenced.add_segments(tx, partition, ledger, sealed)?;
            }
        }
        tx.ledger().partitions().store(job.number, &ledgers)?;
        tx.ledger().cuts().leave(&job.topic, job.leader.as_deref())?;
        let detail = match job.leader.as_ref() == Some(&job.topic) {
            true => Detail::Group(tx.ledger().cuts().all()?.remove(&job.topic).map(Box::new)),
            false => Detail::None,
        };
        Ok(Outcome {
            topic,
            partitions: ledgers,
            shapes: Some(tx.ledger().catalog().shapes_of(&job.topic)?),
            detail,
        })
    })?;
    tracing::info!(topic = job.topic, ?partitions, "claimed");
    Ok(outcome)
}

/// Stops the topic on every controller, unless this one has been fenced and so has no say.
fn stop(index: &mut Index, fenced: Fenced<'_>, error: &Error) -> Result<Outcome> {
    let job = fenced.job;
    let outcome = index.transact(|tx| {
        let mut locked = tx.ledger().topics().lock(&job.topic, job.began.ms)?;
        if locked.ledger.log != job.number {
            // The error was met before the topic was reset, which may have been its remedy.
            return Ok(Outcome { topic: Some(locked.ledger), ..Outcome::default() });
        }
        locked.ledger.failure.get_or_insert(Notice::of(error, job.began.ms));
        let partitions = match fenced.update(tx, |_, _| Vec::new()) {
            Err(error) if error.kind == ErrorKind::Damaged => Partitions::new(),
            partitions => partitions?,
        };
        Ok(Outcome { topic: Some(tx.ledger().topics().store(locked)?), partitions, ..Outcome::default() })
    })?;
    tracing::error!(topic = job.topic, "the topic has stopped: {error}");
    Ok(outcome)
}

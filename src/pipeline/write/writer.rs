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
        let spools = self.spools.as_deref();
        job.task.sort();
        let job = &*job;
        let fenced = Fenced { job, has_store: settings.store.is_some() };
        let outcome = match &job.task {
            Task::Write(write) => Turn::new(fenced, write).run(index, &self.spares, spools)?,
            Task::Cut(cut) => {
                let writer = CutWriter { leader: &job.topic, settings, spools, log };
                Detail::Cut(writer.write(index, cut)?).into()
            }
            Task::Register(metadata) => register(index, job, metadata)?,
            Task::Claim(partitions) => claim(index, fenced, partitions, &self.controller)?,
            Task::Jump(check) => jump::decide_and_jump(index, fenced, check)?,
            Task::Stop(error) => stop(index, fenced, error)?,
            Task::Checkpoint => index
                .transact(|tx| {
                    fenced.update(tx, |_, ledger| ledger.seal_due(job.settings.seal, job.began.ms))
                })?
                .into(),
            Task::Release => index.transact(|tx| fenced.update(tx, |_, ledger| ledger.release()))?.into(),
            Task::Sweep(page) => Detail::Swept(index.transact(|tx| tx.rows().sweep(page))?).into(),
            Task::Peek(_) | Task::SendDeadLetters(_) | Task::BuildIndexes | Task::Archive => {
                unreachable!("{:?} is no writer's job", job.task.kind())
            }
        };
        if matches!(job.task, Task::Write(_) | Task::Cut(_)) {
            let labels = ["kafka", "process", &job.topic, &settings.kafka.group];
            BATCH_TIME.record(labels, began.elapsed().as_secs_f64());
        }
        Ok(outcome)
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
        let detail = if job.leader.as_ref() == Some(&job.topic) {
            Detail::Group(tx.ledger().cuts().all()?.remove(&job.topic).map(Box::new))
        } else {
            Detail::None
        };
        let shapes = Some(tx.ledger().catalog().shapes_of(&job.topic)?);
        Ok(Outcome { topic, partitions: ledgers, shapes, detail })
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

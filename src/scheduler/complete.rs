//! What follows for a topic from how its job went.

use std::sync::Arc;
use std::time::Duration;

use super::activity::{Activity, JobKind};
use super::controller::ControllerState;
use super::effects::{Effects, Report};
use super::job::{Detail, Job, Outcome, Task, Write};
use super::jump;
use super::now::Now;
use super::topic::{Exit, JumpStage, Topic};
use crate::model::{Error, ErrorKind, LaneKind, Response, Result};
use crate::policy::ledger::sweep::SweepPage;
use crate::policy::ledger::topic::Partitions;

pub struct Completion<'a> {
    pub topic: &'a mut Topic,
    pub controller: &'a mut ControllerState,
    pub effects: &'a mut Effects,
    pub now: Now,
}

impl Completion<'_> {
    pub fn succeed(mut self, job: Job, outcome: Outcome) {
        self.record_try(&job, Ok(()));
        let topic = &mut *self.topic;
        if self.controller.config.settings.store.is_some() {
            topic.needs_archiving |=
                outcome.partitions.values().any(|ledger| ledger.segments > ledger.archived);
        }
        if let Some(shapes) = outcome.shapes {
            topic.shapes = shapes.into();
            topic.indexes.are_unchecked = true;
        }
        match (job.task, outcome.detail) {
            (Task::Register(_), _) => {
                topic.is_registered = true;
                topic.measured = None;
            }
            (Task::Claim(_), _) => topic.own(outcome.partitions.clone(), self.now),
            // At any other stage, a revocation or a stop has called the decision off during the peek.
            (Task::Peek(_), Detail::Peeked(peeked)) if matches!(topic.jump, JumpStage::Wanted) => {
                topic.jump = JumpStage::Peeked(peeked);
            }
            (Task::Jump(_), _) => jump::conclude(topic, self.now),
            (Task::SendDeadLetters(mut write), _) => {
                write.batch.has_failed = false;
                topic.queue_mut(write.lane).put_back(write.batch, write.generation);
                if topic.member_for(write.lane).is_some() {
                    topic.queue_mut(write.lane).undo_batch();
                }
            }
            (Task::Write(_), Detail::Refused(refused)) => {
                Arc::make_mut(&mut topic.refused).extend(refused);
                topic.restart_lanes();
            }
            (Task::Write(write), Detail::Written { records, next_turn }) => {
                self.written(write, records, next_turn, job.began)
            }
            (Task::Stop(_), _) => topic.restart_lanes(),
            (Task::Sweep(page), detail) => {
                let after = if let Detail::Swept(swept) = detail { swept.resume_after } else { None };
                topic.sweep = Some(SweepPage { after, ..page });
                topic.timers.sweep = self.now.at;
            }
            (Task::Release, _) => topic.exit = Some(Exit::Released),
            (
                Task::Peek(_)
                | Task::Write(_)
                | Task::Cut(_)
                | Task::Checkpoint
                | Task::BuildIndexes
                | Task::Archive,
                _,
            ) => {}
        }
        self.follow(outcome.partitions);
    }

    fn record_try(&mut self, job: &Job, result: Result<()>) {
        let activity = Activity::Job(job.task.kind());
        self.effects.record_try(&mut self.topic.outages, Some(&job.topic), activity, result, self.now);
    }

    fn written(&mut self, mut write: Write, records: usize, next_turn: Option<usize>, began: Now) {
        let topic = &mut *self.topic;
        let seconds = (self.now.at - began.at).as_secs_f64();
        if records >= self.controller.tuning.min_timed_records && seconds > 0.0 {
            topic.pace = f64::midpoint(topic.pace, records as f64 / seconds);
        }
        if write.lane == LaneKind::Backfill {
            let owed = topic.settings.backfill_rate.map_or(0.0, |rate| records as f64 / rate as f64);
            topic.timers.backfill = began.at + Duration::from_secs_f64(owed);
        }
        if next_turn.is_none() && !topic.refused.is_empty() {
            for letter in write.batch.dead_letters() {
                Arc::make_mut(&mut topic.refused).remove(&letter.place());
            }
        }
        if topic.queue(write.lane).generation() != write.generation {
            topic.restart(write.lane);
        } else if let Some(next_turn) = next_turn {
            write.batch.written = next_turn;
            write.batch.has_failed = false;
            topic.queue_mut(write.lane).put_back(write.batch, write.generation);
        }
    }

    /// Takes in partitions' ledgers as a transaction left them.
    fn follow(&mut self, committed: Partitions) {
        let topic = &mut *self.topic;
        let mut has_jumped = false;
        for (partition, ledger) in committed {
            let Some(old) = topic.owned.get(&partition).map(|owned| &owned.ledger) else { continue };
            if old.epoch != ledger.epoch {
                continue;
            }
            // If the reply to a jump was lost, the jump shows here in the outcome of the topic's next job.
            has_jumped |= ledger.jumps != old.jumps
                || ledger.head > topic.queue(LaneKind::Head).position(partition, old.head);
            if let Some(owned) = topic.owned.get_mut(&partition) {
                owned.watermark.commit(ledger.head, ledger.watermark_ms, topic.settings.lag_buffer_ms);
                owned.ledger = ledger;
            }
        }
        if has_jumped {
            topic.restart(LaneKind::Head);
        }
        topic.count_dead_letters();
    }

    /// Another controller has claimed a partition, or the ledger has gone back. Returns whether this controller
    /// must rejoin its consumer group to learn what it owns. It need not if the group has already revoked one of
    /// the job's partitions.
    pub fn fenced(self, job: &Job, error: Error) -> bool {
        self.effects.reports.push(Report::Fenced { topic: job.topic.clone(), error });
        let topic = self.topic;
        let was_revoked = job.owned.iter().any(|(partition, then)| {
            topic.owned.get(partition).is_none_or(|owned| owned.ledger.epoch != then.ledger.epoch)
        });
        if !was_revoked {
            for partition in topic.assigned.clone() {
                topic.revoke(partition);
            }
        }
        !was_revoked
    }

    pub fn fail(mut self, job: Job, error: Error) {
        let kind = job.task.kind();
        if kind == JobKind::Archive && error.kind == ErrorKind::Usage {
            // The store is wrongly set up, which no one topic is to blame for.
            self.controller.failure.get_or_insert(error);
            return;
        }
        // A topic that has failed already is not stopped again. Its jobs back off like any others.
        let has_failed = self.topic.is_registered && self.topic.ledger.failure.is_some();
        let will_retry = error.response() == Response::Retry
            || has_failed
            || matches!(kind, JobKind::Stop | JobKind::Release | JobKind::Archive);
        self.effects.reports.push(Report::JobFailed { topic: job.topic.clone(), kind, will_retry });
        if will_retry {
            self.record_try(&job, Err(error));
            self.prepare_retry(job.task);
        } else {
            self.halt(kind, error);
        }
    }

    fn halt(&mut self, kind: JobKind, error: Error) {
        if kind == JobKind::Register {
            self.topic.is_registered = true;
            self.topic.measured = None;
        }
        // If the halt is called off, as by a revocation, the build must be tried again.
        self.topic.indexes.are_unchecked |= kind == JobKind::BuildIndexes;
        self.topic.restart_lanes();
        self.topic.halt = Some(error);
    }

    fn prepare_retry(&mut self, task: Task) {
        let topic = &mut *self.topic;
        match task {
            Task::Write(mut write) | Task::SendDeadLetters(mut write) => {
                write.batch.has_failed = true;
                topic.queue_mut(write.lane).put_back(write.batch, write.generation);
            }
            // Reading in order is always right, so head lanes do not wait for a peek that fails.
            Task::Peek(_) => jump::start_heads(topic),
            Task::Checkpoint => topic.timers.checkpoint = self.now.at,
            Task::BuildIndexes => topic.indexes.are_unchecked = true,
            Task::Archive => topic.needs_archiving = true,
            Task::Register(_)
            | Task::Claim(_)
            | Task::Cut(_)
            | Task::Jump(_)
            | Task::Stop(_)
            | Task::Sweep(_)
            | Task::Release => {}
        }
    }
}

//! Chooses the next job over all topics, and takes its outcome in.

use std::time::Instant;

use super::Scheduler;
use crate::model::{ErrorKind, LaneKind, Result};
use crate::scheduler::activity::{JobKind, PEEKERS, Worker};
use crate::scheduler::agenda::Due;
use crate::scheduler::complete::Completion;
use crate::scheduler::controller::Phase;
use crate::scheduler::effects::{Report, Thread};
use crate::scheduler::hand_out::HandOut;
use crate::scheduler::job::{Job, Next, Outcome};
use crate::scheduler::jump;
use crate::scheduler::now::Now;

/// The workers whose jobs [`Scheduler::may_start`] can hold back. The agenda does not wake them when that ends.
const HELD_BACK: [Thread; 2] = [Thread::Worker(Worker::Writer), Thread::Worker(Worker::DeadLetterSender)];

impl Scheduler {
    /// The job that a free worker should do.
    pub fn next_job(&mut self, worker: Worker, now: Now) -> Next {
        loop {
            let may_start = |kind, name: &str| self.may_start(kind, name, now);
            let waiting: Vec<(Due, &str)> = self.agenda.earliest(worker, may_start).collect();
            let ready = waiting.iter().filter(|(due, _)| due.at <= now.at);
            let Some(&(due, name)) = ready.min_by_key(|(due, _)| self.deadline(*due)) else {
                let next_at = waiting.iter().map(|(due, _)| due.at).min();
                if !self.is_done(worker) {
                    return Next::Wait(next_at);
                }
                self.effects.wake.insert(Thread::Worker(worker));
                return Next::Done;
            };
            let name = name.to_owned();
            let job = self.hand_out(&name, due.kind, now);
            self.refresh_changed(now);
            if let Some(job) = job {
                // This thread may have been the only one of its pool that slept with a deadline, so another must
                // take that over.
                self.effects.wake.insert(Thread::Worker(worker));
                return Next::Run(Box::new(job));
            }
        }
    }

    /// The three rules by which a job that is due still waits for other topics.
    fn may_start(&self, kind: JobKind, name: &str, now: Now) -> bool {
        let running = |kind| self.running.get(&kind).copied().unwrap_or(0);
        // Each of a group's jobs must see its members' ledgers as the last one left them.
        if !self.groups.is_empty()
            && kind.is_exclusive()
            && let Some(leader) = self.topics[name].leader()
        {
            return self.groups.get(leader).is_none_or(|group| !group.is_busy);
        }
        // One decision at a time, or two topics could both pass the cap on backfills.
        if kind == JobKind::Jump {
            return self.controller.config.settings.max_backfills.is_none() || running(JobKind::Jump) == 0;
        }
        // A busy topic would never be free for a peek, so its other jobs stand back. They do so only while a
        // peeker is free, and thus never wait for another topic's peek.
        let is_peek = |due: &Due| due.kind == JobKind::Peek && due.at <= now.at;
        let stands_back = kind != JobKind::Peek
            && kind.is_exclusive()
            && running(JobKind::Peek) < PEEKERS
            && self.agenda.of_topic(name).iter().any(is_peek);
        !stands_back
    }

    fn deadline(&self, due: Due) -> Instant {
        if due.kind == JobKind::Write(LaneKind::Backfill) { due.at.max(self.backfilled_at) } else { due.at }
    }

    fn hand_out(&mut self, name: &str, kind: JobKind, now: Now) -> Option<Job> {
        let controller = &self.controller;
        let is_capped = kind == JobKind::Jump && controller.config.settings.max_backfills.is_some();
        let other_backfills =
            if is_capped { jump::other_backfills(&self.topics, &controller.ledger, name, now.ms) } else { 0 };
        self.changed.insert(name.to_owned());
        if kind == JobKind::Peek {
            // Jobs that stood back for a peek may start now.
            self.effects.wake.extend(HELD_BACK);
        }
        let job = if kind == JobKind::Cut {
            let (groups, mut context) = self.groups_in_context(now);
            groups.cut_job(name, &mut context)?
        } else {
            HandOut { name, topic: self.topics.get_mut(name)?, controller, other_backfills, now }.job(kind)?
        };
        *self.running.entry(kind).or_default() += 1;
        Some(job)
    }

    pub(super) fn job_ended(&mut self, mut job: Job, mut result: Result<Outcome>, now: Now) {
        let kind = job.task.kind();
        let name = job.topic.clone();
        self.running.entry(kind).and_modify(|count| *count -= 1);
        if kind == JobKind::Write(LaneKind::Backfill) {
            self.backfilled_at = now.at;
        }
        // Other jobs may have been waiting for a jump decision, or for their group to be free.
        if kind == JobKind::Jump || self.groups.is_any_busy() {
            self.effects.wake.extend(HELD_BACK);
        }
        self.changed.insert(name.clone());
        let has_failed_cut = kind == JobKind::Cut && result.is_err();
        let leader = job.leader.clone();
        if leader.is_some()
            && let Ok(outcome) = &mut result
        {
            let (groups, mut context) = self.groups_in_context(now);
            groups.take_outcome(&mut job, outcome, &mut context);
        }
        let Some(topic) = self.topics.get_mut(&name) else { return };
        let is_obsolete =
            topic.running.extract_if(.., |running| running.kind == kind).any(|job| job.is_obsolete);
        let ledger = result.as_ref().ok().and_then(|outcome| outcome.topic.clone());
        if !topic.is_wanted {
            self.effects.reports.push(Report::Departed { topic: name.clone() });
        }
        let completion =
            Completion { topic, controller: &mut self.controller, effects: &mut self.effects, now };
        match result {
            _ if is_obsolete => {}
            Ok(outcome) => completion.succeed(job, outcome),
            // A fenced `Archive` job needs no retry, since the next owner archives its segments.
            Err(error) if error.kind == ErrorKind::Fenced && !kind.is_exclusive() => {}
            Err(error) if error.kind == ErrorKind::Fenced => {
                if completion.fenced(&job, error) {
                    self.wants_rejoin = true;
                    self.effects.wake.insert(Thread::Membership);
                    // A member's partitions are assigned with its leader's first, so that one is given up too.
                    if let Some(leader) = leader.as_ref().and_then(|leader| self.change(leader)) {
                        leader.revoke(0);
                    }
                }
            }
            Err(error) => completion.fail(job, error),
        }
        if has_failed_cut {
            let (groups, mut context) = self.groups_in_context(now);
            groups.forget_cut(&name, &mut context);
        }
        if let Some(ledger) = ledger {
            self.take_ledger(&name, &ledger, now);
        }
    }

    fn is_done(&self, worker: Worker) -> bool {
        let is_left = |is_counted: fn(JobKind) -> bool| {
            let running = self.running.iter().filter(|(_, count)| **count > 0).map(|(kind, _)| *kind);
            self.agenda.kinds().chain(running).any(is_counted)
        };
        let phase = self.controller.phase;
        match worker {
            _ if phase == Phase::Close => true,
            Worker::Peeker | Worker::IndexBuilder => phase > Phase::Run,
            Worker::Writer | Worker::DeadLetterSender => {
                phase >= Phase::Drain && !is_left(JobKind::is_exclusive)
            }
            Worker::Archiver => phase >= Phase::Archive && !is_left(|kind| kind == JobKind::Archive),
        }
    }

    /// Wakes the workers that have nothing left to do, so that they end. That can happen with no job ending, as
    /// when a topic is removed during a stop.
    pub(super) fn wake_finished_workers(&mut self) {
        for worker in Worker::ALL {
            if self.is_done(worker) {
                self.effects.wake.insert(Thread::Worker(worker));
            }
        }
    }
}

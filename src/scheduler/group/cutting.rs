//! When a group's next cut is due, the job that writes it, and what follows from that job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::context::Context;
use super::pacing::Pace;
use super::reading::Reading;
use crate::model::{Corrections, LaneKind, OffsetRange};
use crate::policy::cut::TopicCut;
use crate::policy::ledger::group::{GroupEntry, reasons};
use crate::scheduler::activity::JobKind;
use crate::scheduler::batch::{Batch, Chunk};
use crate::scheduler::complete::Completion;
use crate::scheduler::controller::Phase;
use crate::scheduler::due::MAX_GROWTH;
use crate::scheduler::hand_out::job_of;
use crate::scheduler::job::{CutOutcome, CutPart, CutWrite, Detail, Job, Outcome, Task, Write};
use crate::scheduler::topic::{Running, Topic};

/// The least time between a cut and a next one that moves no partition, and only updates the group's entry in the
/// ledger.
const RESTATE_PAUSE: Duration = Duration::from_millis(100);

impl Reading {
    pub fn cut_at(&self, stored: Option<&GroupEntry>, pace: &Pace, context: &Context<'_>) -> Option<Instant> {
        let heads = self.topics(context).map(|topic| topic.queue(LaneKind::Head));
        if self.cutter.must_start_again()
            || self.topics(context).any(|topic| topic.exit.is_some())
            || heads.clone().any(|queue| queue.has_unsent_dead_letters())
        {
            return None;
        }
        let is_ending =
            context.controller.phase > Phase::Run || self.topics(context).any(|it| it.halt.is_some());
        if pace.held.ready == 0 {
            let is_news = stored.is_none_or(|stored| {
                self.cutter.differs_from(&stored.standing)
                    || stored.is_consistent != self.is_consistent(context)
            });
            // A cut whose reply was lost leaves nothing to write, but only another cut can end its outage.
            let has_failed = context.topics[&self.leader].failures(JobKind::Cut) > 0;
            let is_due = is_news || (has_failed && self.cutter.barrier_ms() > self.began.ms);
            // A halted group still writes its first entry, since an operator can unblock only a group that has one.
            let may_write = !is_ending || (stored.is_none() && context.controller.phase == Phase::Run);
            return (is_due && may_write).then_some(self.last_cut_at + RESTATE_PAUSE);
        }
        // A chunk may have been read long before a cut came to reach it.
        let since = heads.filter_map(|queue| queue.oldest_read_at()).min()?.max(self.last_cut_at);
        let unread: i64 = self.topics(context).map(|topic| topic.unread(LaneKind::Head)).sum();
        let can_grow = !is_ending
            && !pace.is_full
            && !context.memory.is_exhausted(LaneKind::Head)
            && unread >= context.controller.tuning.backlog_offsets;
        Some(if can_grow { since + MAX_GROWTH } else { since })
    }

    fn is_consistent(&self, context: &Context<'_>) -> bool {
        let suspicions = self.names.iter().flat_map(|name| context.controller.ledger.suspicions_of(name));
        reasons(self.cutter.doubt(), self.topics(context).flat_map(Topic::ledgers), suspicions).is_empty()
    }

    pub fn cut_job(&mut self, stored: Option<&GroupEntry>, context: &mut Context<'_>) -> Job {
        let leader = &self.leader;
        let now = context.now;
        let mut is_consistent = self.is_consistent(context);
        let cut = self.cutter.take();
        let suspicion = cut.suspicion;
        is_consistent &= suspicion.is_none();
        let mut parts = Vec::new();
        let mut bytes = 0;
        for (name, cut) in self.names.iter().zip(cut.topics) {
            if cut.heads.is_empty() && name != leader {
                continue;
            }
            let topic = context.change(name);
            let (chunks, unread) = take_chunks(topic, &cut);
            let batch = Batch::new(chunks);
            bytes += batch.bytes();
            is_consistent &= batch.dead_letters().next().is_none();
            // The lock on the leader's first partition is the one that covers the whole group.
            let partitions: BTreeSet<i32> =
                cut.heads.keys().copied().chain((name == leader).then_some(0)).collect();
            let generation = topic.queue(LaneKind::Head).generation();
            let write = Write { lane: LaneKind::Head, batch, turn: usize::MAX, generation };
            parts.push(CutPart {
                job: job_of(name, topic, &partitions, Task::Write(write), now),
                unread,
                corrections: cut.corrections,
                shapes: topic.shapes.clone(),
            });
        }
        if parts.iter().any(|part| !part.unread.is_empty()) {
            bytes += context.controller.config.settings.budget.batch;
        }
        self.last_cut_at = now.at;
        let was_consistent = stored.map(|stored| stored.is_consistent);
        let write = CutWrite { parts, standing: cut.standing, is_consistent, was_consistent, suspicion };
        let topic = context.change(leader);
        topic.running.push(Running { kind: JobKind::Cut, began: now.at, bytes, is_obsolete: false });
        job_of(leader, topic, &BTreeSet::from([0]), Task::Cut(Box::new(write)), now)
    }
}

/// A topic's chunks up to a cut, corrected, and for each partition the offsets that must be read again.
fn take_chunks(topic: &mut Topic, cut: &TopicCut) -> (Vec<Chunk>, BTreeMap<i32, OffsetRange>) {
    let mut chunks = topic.queue_mut(LaneKind::Head).take_before(&cut.heads);
    // A span that the cut has split still has the newest timestamp of both its parts.
    for span in chunks.iter_mut().flat_map(|chunk| &mut chunk.spans) {
        if let Some(&newest_ms) = cut.newest_ms.get(&span.partition)
            && span.first_ms > 0
        {
            span.heard_ms = span.heard_ms.min(newest_ms);
        }
    }
    // A record's timestamp is part of its row's identity in a history, or in a table with no key. So a record that
    // a correction dates anew must be decoded again.
    if cut.corrections.iter().any(|correction| correction.dated_ms.is_some()) {
        chunks = chunks.into_iter().map(Chunk::shed).collect();
    }
    if !cut.corrections.is_empty() {
        let corrections = Corrections::of(&cut.corrections);
        for chunk in &mut chunks {
            chunk.leave_out(|place| corrections.leaves_out(place));
        }
    }
    let mut unread: BTreeMap<i32, OffsetRange> = BTreeMap::new();
    for span in chunks.iter().filter(|chunk| chunk.is_shed).flat_map(|chunk| &chunk.spans) {
        if !span.lost && span.records > 0 {
            unread.entry(span.partition).or_insert(span.range).to = span.range.to;
        }
    }
    (chunks, unread)
}

/// Gives each member its part of a cut's outcome. Returns the group's new entry, if the cut was committed.
pub fn finish_cut(cut: CutWrite, outcome: CutOutcome, context: &mut Context<'_>) -> Option<GroupEntry> {
    let CutWrite { parts, standing, .. } = cut;
    let mut succeed = |job: Job, outcome: Outcome| {
        context.changed.insert(job.topic.clone());
        let Context { topics, controller, effects, now, .. } = context;
        if let Some(topic) = topics.get_mut(&job.topic).filter(|topic| topic.ledger.log == job.number) {
            Completion { topic, controller, effects, now: *now }.succeed(job, outcome);
        }
    };
    match outcome {
        CutOutcome::Committed { parts: outcomes, is_consistent } => {
            for (part, outcome) in parts.into_iter().zip(outcomes) {
                succeed(part.job, outcome);
            }
            Some(GroupEntry { standing, is_consistent })
        }
        CutOutcome::Refused { part, refusals } => {
            let part = parts.into_iter().nth(part)?;
            succeed(part.job, Detail::Refused(refusals).into());
            None
        }
    }
}

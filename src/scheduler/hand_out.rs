//! Makes the job that is due, and marks it as running.

use std::collections::BTreeSet;
use std::time::Duration;

use super::activity::JobKind;
use super::controller::ControllerState;
use super::due::max_batch_records;
use super::job::{Job, JumpCheck, Task, Write};
use super::jump;
use super::now::Now;
use super::topic::{JumpStage, Running, Topic};
use crate::model::LaneKind;
use crate::policy::ledger::sweep::{SWEEP_PAGE_NOTES, SweepPage};
use crate::policy::ledger::topic::TopicMetadata;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(3);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// With many topics, checkpoints and sweeps come less often, so that a controller starts at most ten of each a
/// second.
const SPACING: Duration = Duration::from_millis(100);

pub struct HandOut<'a> {
    pub name: &'a str,
    pub topic: &'a mut Topic,
    pub controller: &'a ControllerState,
    /// How many other topics count against the cap on backfills. Only a `Jump` needs it.
    pub other_backfills: usize,
    pub now: Now,
}

/// A job that concerns these of a topic's partitions.
pub fn job_of(name: &str, topic: &Topic, partitions: &BTreeSet<i32>, task: Task, now: Now) -> Job {
    let owned = partitions.iter().filter_map(|partition| topic.owned.get_key_value(partition));
    Job {
        topic: name.to_owned(),
        number: topic.ledger.log,
        settings: topic.settings.clone(),
        owned: owned.map(|(partition, owned)| (*partition, owned.clone())).collect(),
        holds_watermarks: !topic.has_all_partitions(),
        leader: topic.leader().map(str::to_owned),
        indexing: topic.indexing(now.at),
        task,
        began: now,
    }
}

impl HandOut<'_> {
    /// `None` if there turns out to be nothing to do. The job is then no longer due.
    pub fn job(mut self, kind: JobKind) -> Option<Job> {
        let task = self.task(kind)?;
        let topic = self.topic;
        let partitions: BTreeSet<i32> = match &task {
            Task::Write(write) => write.batch.spans().map(|span| span.partition).collect(),
            Task::Peek(candidates) => candidates.keys().copied().collect(),
            Task::Jump(check) => check.peeked.stable_ends.keys().copied().collect(),
            Task::Stop(_) | Task::Checkpoint | Task::Release | Task::Archive => {
                topic.owned.keys().copied().collect()
            }
            Task::Register(_)
            | Task::Cut(_)
            | Task::Claim(_)
            | Task::SendDeadLetters(_)
            | Task::Sweep(_)
            | Task::BuildIndexes => BTreeSet::new(),
        };
        let bytes = match &task {
            Task::Write(write) | Task::SendDeadLetters(write) => write.batch.bytes(),
            _ => 0,
        };
        topic.running.push(Running { kind, began: self.now.at, bytes, is_obsolete: false });
        Some(job_of(self.name, topic, &partitions, task, self.now))
    }

    fn task(&mut self, kind: JobKind) -> Option<Task> {
        Some(match kind {
            JobKind::Register => {
                let metadata = self.topic.measured.clone()?;
                Task::Register(TopicMetadata { is_first: !self.topic.is_registered, ..metadata })
            }
            JobKind::Claim => Task::Claim(self.topic.unclaimed().collect()),
            JobKind::Peek => self.peek()?,
            JobKind::Jump => self.jump()?,
            JobKind::SendDeadLetters(lane) => Task::SendDeadLetters(self.write(lane)),
            JobKind::Write(lane) => Task::Write(self.write(lane)),
            // The group makes this one.
            JobKind::Cut => return None,
            JobKind::Stop => Task::Stop(self.topic.halt.clone()?),
            JobKind::Checkpoint => {
                let seal_age = Duration::from_millis(self.topic.settings.seal.age_ms.max(200) as u64);
                self.topic.timers.checkpoint = self.now.at + self.spaced(CHECKPOINT_INTERVAL).min(seal_age);
                Task::Checkpoint
            }
            JobKind::Sweep => self.sweep()?,
            JobKind::Release => Task::Release,
            JobKind::BuildIndexes => {
                let indexing = self.topic.indexing(self.now.at);
                self.topic.indexes.begin_job(indexing);
                Task::BuildIndexes
            }
            JobKind::Archive => {
                self.topic.needs_archiving = false;
                Task::Archive
            }
        })
    }

    fn spaced(&self, interval: Duration) -> Duration {
        interval.max(SPACING * self.controller.topic_count as u32)
    }

    fn peek(&mut self) -> Option<Task> {
        let candidates = jump::candidates(self.topic, self.now.ms);
        if candidates.is_empty() {
            jump::conclude(self.topic, self.now);
            return None;
        }
        Some(Task::Peek(candidates))
    }

    fn jump(&mut self) -> Option<Task> {
        let topic = &mut *self.topic;
        let JumpStage::Peeked(peeked) = std::mem::replace(&mut topic.jump, JumpStage::Wanted) else {
            return None;
        };
        Some(Task::Jump(JumpCheck {
            peeked,
            requests: topic.ledger.jump_requests,
            other_backfills: self.other_backfills as i64,
            gap_offsets: topic.ledgers().map(|ledger| ledger.gap_offsets()).sum(),
            pace: topic.settings.backfill_rate.map_or(topic.pace, |rate| topic.pace.min(rate as f64)),
        }))
    }

    fn write(&mut self, lane: LaneKind) -> Write {
        let turn = match lane {
            LaneKind::Head => usize::MAX,
            LaneKind::Backfill => self.backfill_turn(),
        };
        let records = max_batch_records(self.topic, lane);
        let queue = self.topic.queue_mut(lane);
        Write { lane, turn, generation: queue.generation(), batch: queue.take(records) }
    }

    /// How many changes the next turn may write.
    fn backfill_turn(&self) -> usize {
        let tuning = self.topic.tuning;
        // The first turn also sorts the whole batch, so it has half the time for writing.
        let has_begun = self.topic.queue(LaneKind::Backfill).has_begun();
        let time = if has_begun { tuning.backfill_turn } else { tuning.backfill_turn / 2 };
        // A turn is always large enough to be timed, or one slow write would shrink turns for good.
        ((self.topic.pace * time.as_secs_f64()) as usize).max(2 * tuning.min_timed_records)
    }

    /// A sweep goes through the topic's tables in order of name, a page in each job, so that writes get in
    /// between.
    fn sweep(&mut self) -> Option<Task> {
        let last = self.topic.sweep.as_ref();
        if let Some(page) = last.filter(|page| page.after.is_some()) {
            return Some(Task::Sweep(page.clone()));
        }
        let grace_ms = self.topic.settings.marker_grace_ms;
        let tables = self.controller.ledger.tables_of(self.name).map(|table| &table.catalog_name);
        if let Some(table) = tables.filter(|table| last.is_none_or(|last| **table > last.table)).min() {
            return Some(Task::Sweep(SweepPage {
                rules: self.topic.settings.table.rules.clone(),
                now: self.now.ms,
                table: table.clone(),
                after: None,
                max_notes: SWEEP_PAGE_NOTES,
                grace_ms,
            }));
        }
        let grace = Duration::from_millis(grace_ms.max(500) as u64);
        self.topic.sweep = None;
        self.topic.timers.sweep = self.now.at + self.spaced(SWEEP_INTERVAL.min(grace));
        None
    }
}

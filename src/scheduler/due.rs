//! Which jobs a topic needs, and when each is due.
//!
//! Jobs go earliest deadline first. A head batch is due from when its oldest record was read, and a backfill
//! batch from when the last backfill transaction ended. So everything that waited at the head during one
//! backfill transaction goes before the next, and backfill still gets every other turn. A job with neither a
//! batch nor a timer is due from when it was first needed, so no topic can keep a worker from the others.

use std::time::{Duration, Instant};

use super::activity::{Activity, JobKind};
use super::agenda::Due;
use super::controller::{ControllerState, Phase};
use super::member::Member;
use super::memory::Memory;
use super::topic::{JumpStage, Topic};
use crate::model::LaneKind;

/// The longest that a batch waits to grow.
pub const MAX_GROWTH: Duration = Duration::from_secs(1);
/// Inserts do not fold, so a batch of them waits only until it is worth its commit.
const MAX_GROWTH_OF_INSERTS: Duration = Duration::from_millis(250);
/// A controller that is stopping gives a job up once it has failed this often in a row.
const MAX_TRIES_AT_STOP: u32 = 3;
/// The jobs that are due as soon as they are needed.
const UNTIMED: [JobKind; 8] = [
    JobKind::Register,
    JobKind::Claim,
    JobKind::Peek,
    JobKind::Jump,
    JobKind::Stop,
    JobKind::Release,
    JobKind::BuildIndexes,
    JobKind::Archive,
];

pub struct Rules<'a> {
    pub controller: &'a ControllerState,
    pub memory: &'a Memory,
}

impl Rules<'_> {
    /// The topic's entries for the agenda. A job that must wait for a running one is left out, provided that
    /// [`record_needs`] has been called since the topic last changed.
    pub fn jobs(&self, topic: &Topic) -> Vec<Due> {
        if !topic.is_wanted || self.controller.phase == Phase::Close {
            return Vec::new();
        }
        let mut jobs = Vec::new();
        if !topic.is_busy() && topic.exit.is_none() {
            if self.controller.phase > Phase::Run || topic.halt.is_some() {
                jobs.extend(self.last_job(topic));
            } else {
                jobs = self.exclusive_jobs(topic);
            }
        }
        if self.controller.phase == Phase::Run {
            let build = untimed(topic, JobKind::BuildIndexes);
            jobs.extend(build.map(|due| Due { at: topic.indexes.due_at(due.at), ..due }));
        }
        let has_given_up = self.controller.phase >= Phase::Archive && keeps_failing(topic, JobKind::Archive);
        if !has_given_up {
            jobs.extend(untimed(topic, JobKind::Archive));
        }
        for due in &mut jobs {
            if let Some(retry_at) = topic.outages.retry_at(Activity::Job(due.kind)) {
                due.at = due.at.max(retry_at);
            }
        }
        jobs
    }

    /// Whether a stopping controller should leave the topic as it is. Only the jobs that a stop needs count. The
    /// others are not tried again during a stop, so their failures may be long past.
    pub fn should_give_up(&self, topic: &Topic) -> bool {
        let mut kinds =
            JobKind::with_batch(LaneKind::Head).into_iter().chain([JobKind::Stop, JobKind::Release]);
        self.controller.phase > Phase::Run && kinds.any(|kind| keeps_failing(topic, kind))
    }

    /// The next step of a topic that is winding down: write what was read, then stop or release.
    fn last_job(&self, topic: &Topic) -> Option<Due> {
        let phase = self.controller.phase;
        // A controller's stop does not wait for backfill, whose gap is in the ledger.
        let lanes: &[LaneKind] = if phase == Phase::Run { &LaneKind::BOTH } else { &[LaneKind::Head] };
        for &lane in lanes {
            if let Some(member) = topic.member_for(lane) {
                let due = member_batch(topic, member);
                if due.is_some() || member.awaits_cut {
                    return due;
                }
            } else if let Some(at) = topic.queue(lane).oldest_read_at() {
                return Some(Due { kind: next_for_batch(topic, lane), at });
            }
        }
        if is_needed(topic, JobKind::Stop) {
            untimed(topic, JobKind::Stop)
        } else if phase == Phase::Drain {
            untimed(topic, JobKind::Release)
        } else {
            None
        }
    }

    fn exclusive_jobs(&self, topic: &Topic) -> Vec<Due> {
        if matches!(topic.jump, JumpStage::Peeked(_)) {
            return untimed(topic, JobKind::Jump).into_iter().collect();
        }
        let mut jobs = Vec::new();
        jobs.extend(untimed(topic, JobKind::Register));
        jobs.extend(untimed(topic, JobKind::Claim));
        // The decision waits for a claim, since it should weigh all of the topic's partitions together.
        if let Some(peek) = untimed(topic, JobKind::Peek)
            && !is_needed(topic, JobKind::Claim)
        {
            let retry_at = topic.outages.retry_at(Activity::Job(JobKind::Jump));
            jobs.push(Due { at: retry_at.unwrap_or(peek.at), ..peek });
        }
        jobs.extend(LaneKind::BOTH.into_iter().filter_map(|lane| self.batch(topic, lane)));
        if is_needed(topic, JobKind::Checkpoint) {
            jobs.push(Due { kind: JobKind::Checkpoint, at: topic.timers.checkpoint });
        }
        // A sweep waits until the ledger has every partition, since a new one may hold changes that still need the
        // notes.
        if is_needed(topic, JobKind::Sweep) && topic.has_all_partitions() {
            jobs.push(Due { kind: JobKind::Sweep, at: topic.timers.sweep });
        }
        jobs
    }

    /// With a backlog a batch waits to grow, since a large one folds better. Caught up, it goes at once.
    fn batch(&self, topic: &Topic, lane: LaneKind) -> Option<Due> {
        if let Some(member) = topic.member_for(lane) {
            return member_batch(topic, member);
        }
        let queue = topic.queue(lane);
        let read_at = queue.oldest_read_at()?;
        let can_grow = !queue.has_begun()
            && !self.memory.is_full(topic, lane)
            && !self.memory.is_exhausted(lane)
            && queue.waiting_records() < max_batch_records(topic, lane)
            && topic.unread(lane) >= self.controller.tuning.backlog_offsets;
        let growth = if queue.would_fold() { MAX_GROWTH } else { MAX_GROWTH_OF_INSERTS };
        let mut at = if can_grow { read_at + growth } else { read_at };
        if lane == LaneKind::Backfill {
            at = at.max(topic.timers.backfill);
        }
        Some(Due { kind: next_for_batch(topic, lane), at })
    }
}

/// A member's head is written only by its leader's cuts.
fn member_batch(topic: &Topic, member: &Member) -> Option<Due> {
    let queue = topic.queue(LaneKind::Head);
    if queue.has_unsent_dead_letters() {
        Some(Due { kind: JobKind::SendDeadLetters(LaneKind::Head), at: queue.oldest_read_at()? })
    } else {
        Some(Due { kind: JobKind::Cut, at: member.cut_at? })
    }
}

/// Whether a job of this kind is still to be done, sooner or later. If not, its outage is over.
pub fn is_needed(topic: &Topic, kind: JobKind) -> bool {
    let owns_any = !topic.owned.is_empty();
    match kind {
        JobKind::Register => topic.measured.is_some(),
        JobKind::Claim => topic.unclaimed().next().is_some(),
        JobKind::Peek | JobKind::Jump => !matches!(topic.jump, JumpStage::Idle),
        JobKind::SendDeadLetters(lane) | JobKind::Write(lane) => {
            let ledger_lacks = |partition, offset| {
                topic.owned.get(&partition).is_some_and(|owned| !owned.ledger.has_passed(offset))
            };
            topic.queue(lane).is_owed(ledger_lacks) || topic.in_flight(lane).is_some()
        }
        JobKind::Cut => topic.member.is_some() && topic.is_running() && !topic.assigned.is_empty(),
        JobKind::Stop => topic.halt.is_some(),
        JobKind::Checkpoint | JobKind::Release => owns_any,
        // One controller sweeps for all: the one that owns the first partition.
        JobKind::Sweep => topic.is_running() && topic.owned.contains_key(&0),
        JobKind::BuildIndexes => {
            topic.indexes.need_job(|| topic.has_first_backlog()) && topic.is_running() && owns_any
        }
        JobKind::Archive => topic.needs_archiving && owns_any,
    }
}

/// Records since when each untimed job has been needed. A job that runs loses its time, so if it is needed again it
/// queues behind those of other topics.
pub fn record_needs(topic: &mut Topic, now: Instant) {
    for kind in UNTIMED {
        if is_needed(topic, kind) && !topic.is_doing(kind) {
            topic.needed_since.entry(kind).or_insert(now);
        } else {
            topic.needed_since.remove(&kind);
        }
    }
}

fn untimed(topic: &Topic, kind: JobKind) -> Option<Due> {
    topic.needed_since.get(&kind).map(|&at| Due { kind, at })
}

fn keeps_failing(topic: &Topic, kind: JobKind) -> bool {
    topic.failures(kind) >= MAX_TRIES_AT_STOP
}

fn next_for_batch(topic: &Topic, lane: LaneKind) -> JobKind {
    if topic.queue(lane).has_unsent_dead_letters() {
        JobKind::SendDeadLetters(lane)
    } else {
        JobKind::Write(lane)
    }
}

/// A batch takes all that is queued, unless backfill is capped: then it takes one turn's worth.
pub fn max_batch_records(topic: &Topic, lane: LaneKind) -> usize {
    match topic.settings.backfill_rate {
        Some(rate) if lane == LaneKind::Backfill => {
            ((rate as f64 * topic.tuning.backfill_turn.as_secs_f64()).ceil() as usize).max(1)
        }
        _ => usize::MAX,
    }
}

//! Which job a free writer does next.
//!
//! Jobs go earliest deadline first. A head batch is due from when its oldest record was read, and a
//! backfill batch from when the last one ended. So everything that waited at the head during one
//! backfill transaction goes before the next, and backfill still gets every other turn.

use std::time::{Duration, Instant};

use super::job::{Job, Task};
use super::memory::Room;
use super::shared::{Board, Phase, State};
use super::topic::{Flight, Topic};
use super::write::jump::suspects;
use crate::model::LaneKind;
use crate::policy::jump::Breaker;
use crate::policy::ledger::view::LedgerView;
use crate::telemetry::now_ms;

/// With at least this many offsets still to read, a batch waits to grow. Otherwise it goes at once.
const BACKLOG_OFFSETS: i64 = 2000;
const MAX_GROWTH: Duration = Duration::from_secs(1);
/// About the longest that the head waits behind backfill.
const BACKFILL_TURN: Duration = Duration::from_millis(150);
pub const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(3);
/// With many topics, idle ones are checkpointed less often, so that together they cost little.
const CHECKPOINT_SPACING: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// Smaller writes say more about the cost of a commit than about the pace of the index.
pub const TIMED_RECORDS: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Due {
    Claim,
    Review,
    Write(LaneKind),
    Stop,
    Checkpoint,
    Sweep,
    Release,
}

impl Board {
    /// Waits for a job. `None` once the pipeline has drained.
    pub fn next_job(&self) -> Option<Job> {
        let mut state = self.lock();
        loop {
            let (now, room) = (Instant::now(), self.room(&state));
            let due = state
                .topics
                .iter()
                .filter_map(|(name, topic)| Some((next_due(topic, &state, room, now)?, name)));
            // Backfills share a deadline, so among them the one that has waited longest goes.
            if let Some(((_, due), name)) =
                due.min_by_key(|((since, _), name)| (*since, state.topics[*name].work.backfill_at))
            {
                let name = name.clone();
                if let Some(job) = self.hand_out(&mut state, &name, due) {
                    return Some(job);
                }
                continue;
            }
            let is_settled = |topic: &Topic| {
                topic.owned.is_empty()
                    || topic.is_released
                    || topic.work.is_busy
                    || topic.work.backoff.has_outlasted_a_stop()
            };
            if state.phase > Phase::Drain
                || (state.phase == Phase::Drain && state.topics.values().all(is_settled))
            {
                return None;
            }
            let is_waiting = |topic: &Topic| {
                topic.head.oldest().or(topic.backfill.oldest()).is_some() || topic.work.retry_at > now
            };
            let tick = if state.topics.values().any(is_waiting) { 20 } else { 250 };
            self.work.wait_for(&mut state, Duration::from_millis(tick));
        }
    }

    /// `None` if there turns out to be nothing for the index to do.
    fn hand_out(&self, state: &mut State, name: &str, due: Due) -> Option<Job> {
        let began = Instant::now();
        let topics = state.topics.len() as u32;
        let other_backfills = match due {
            Due::Review => state
                .topics
                .iter()
                .filter(|(other, topic)| {
                    *other != name
                        && (is_backfilling(state, other, topic) || goes_before(topic, &state.topics[name]))
                })
                .count(),
            _ => 0,
        };
        let topic = state.topics.get_mut(name)?;
        let task = match due {
            Due::Claim => Task::Claim(topic.unclaimed().collect()),
            Due::Review => {
                topic.work.review_at = began + REVIEW_INTERVAL;
                let Some(review) = suspects(topic, other_backfills, now_ms()) else {
                    if mark_reviewed(topic) {
                        self.announce(state, name);
                    }
                    return None;
                };
                Task::Review(review)
            }

            Due::Write(kind) => {
                let turn = if kind == LaneKind::Head { usize::MAX } else { backfill_turn(topic) };
                let records = batch_records(topic, kind);
                Task::Write(kind, topic.queue_mut(kind).take(records), turn)
            }
            Due::Stop => Task::Stop(topic.halt.clone()?),
            Due::Checkpoint => {
                let seal_age = Duration::from_millis(topic.settings.seal.age_ms.max(200) as u64);
                topic.work.checkpoint_at =
                    began + CHECKPOINT_INTERVAL.max(CHECKPOINT_SPACING * topics).min(seal_age);
                Task::Checkpoint
            }
            Due::Sweep => {
                topic.work.sweep_at = began
                    + SWEEP_INTERVAL
                        .min(Duration::from_millis(topic.settings.marker_grace_ms.max(500) as u64));
                Task::Sweep
            }
            Due::Release => Task::Release,
        };
        let holds = |partition: i32| match &task {
            Task::Write(_, batch, _) => batch.spans().any(|span| span.partition == partition),
            Task::Review(review) => review.suspects.contains_key(&partition),
            Task::Stop(_) | Task::Checkpoint | Task::Release => true,
            Task::Claim(_) | Task::Sweep => false,
        };
        topic.work.is_busy = true;

        if let Task::Write(kind, batch, _) = &task {
            topic.work.in_flight = Some(Flight { kind: *kind, bytes: batch.bytes(), began });
        }
        let job = Job {
            topic: name.to_owned(),
            log: topic.ledger.log,
            settings: topic.settings.clone(),
            owned: topic
                .owned
                .iter()
                .filter(|(partition, _)| holds(**partition))
                .map(|(at, owned)| (*at, owned.clone()))
                .collect(),
            generations: LaneKind::BOTH.map(|kind| topic.queue(kind).generation),
            task,
            began,
        };
        state.is_reviewing |= due == Due::Review;
        if matches!(due, Due::Write(_)) {
            self.announce(state, name);
        }
        Some(job)
    }
}

/// A topic's most urgent job that can start now, and since when it has been due.
fn next_due(topic: &Topic, state: &State, room: Room, now: Instant) -> Option<(Instant, Due)> {
    let work = &topic.work;
    if work.is_busy || topic.is_released || work.retry_at > now {
        return None;
    }
    let waiting_since = |kind| topic.queue(kind).oldest().map(|chunk| (chunk.read_at, Due::Write(kind)));
    if state.phase >= Phase::StopReading || topic.halt.is_some() {
        let last = match state.phase {
            _ if topic.halt.is_some() => Some(Due::Stop),
            Phase::Drain if !topic.owned.is_empty() => Some(Due::Release),
            _ => None,
        };
        // A stop does not wait for backfill, whose gap is in the ledger.
        let backfill = waiting_since(LaneKind::Backfill).filter(|_| state.phase == Phase::Run);
        let next = waiting_since(LaneKind::Head).or(backfill).or(last.map(|due| (now, due)));
        return next.filter(|_| state.phase == Phase::Run || !topic.work.backoff.has_outlasted_a_stop());
    }
    if topic.unclaimed().next().is_some() {
        return Some((work.retry_at, Due::Claim));
    }
    if topic.owned.is_empty() {
        return None;
    }
    if topic.is_running() && work.review_at <= now && !state.is_reviewing {
        return Some((work.review_at, Due::Review));
    }

    let ripe = |kind: LaneKind| {
        let queue = topic.queue(kind);
        let has_grown = queue.begun.is_some()
            || topic.is_full(kind, room)
            || room.is_spent[kind as usize]
            || queue.records >= batch_records(topic, kind);
        waiting_since(kind).filter(|(since, _)| {
            has_grown || now >= *since + MAX_GROWTH || topic.unread(kind) < BACKLOG_OFFSETS
        })
    };
    let head = ripe(LaneKind::Head);
    let backfill = ripe(LaneKind::Backfill)
        .filter(|_| now >= work.backfill_at)
        .map(|(since, due)| (state.backfilled_at.map_or(since, |ended| ended.max(since)), due));
    // One controller sweeps for all: the one that owns the first partition.
    let sweep = (topic.is_running() && topic.owned.contains_key(&0)).then_some((work.sweep_at, Due::Sweep));
    let candidates = [head, backfill, Some((work.checkpoint_at, Due::Checkpoint)), sweep];
    candidates.into_iter().flatten().filter(|(since, _)| *since <= now).min_by_key(|(since, _)| *since)
}

/// Counts gaps that are about to be inherited too, or the order of claims would decide the cap.
fn is_backfilling(state: &State, name: &str, topic: &Topic) -> bool {
    let inherits_gap = |snapshot: &LedgerView| {
        let ledgers = snapshot.topics.get(name).into_iter().flat_map(|stored| &stored.partitions);
        ledgers.filter(|(at, ledger)| !ledger.gaps.is_empty() && !topic.owned.contains_key(at)).any(
            |(at, ledger)| {
                topic.assigned.contains(at)
                    || !ledger.owner.as_ref().is_some_and(|owner| snapshot.is_live(owner, now_ms()))
            },
        )
    };
    topic.may_backfill || (topic.ledger.is_running() && state.snapshot.as_deref().is_some_and(inherits_gap))
}

/// Whether a topic of higher priority wants one of the places under the cap, or has yet to say.
fn goes_before(rival: &Topic, topic: &Topic) -> bool {
    let (rules, mut owned) = (&rival.settings.jump, rival.owned.values());
    let is_starting = rival.ledger.log.is_none()
        || rival.owned.is_empty() && topic.owned.values().any(|owned| !owned.is_reviewed);
    let is_undecided =
        is_starting || rival.unclaimed().next().is_some() || owned.clone().any(|owned| !owned.is_reviewed);
    let is_barred =
        owned.any(|owned| owned.ledger.refused.is_some_and(|breaker| breaker != Breaker::MaxConcurrent));
    rival.settings.priority > topic.settings.priority
        && rules.enabled
        && rival.in_kafka
        && rival.ledger.stopped.is_none()
        && rival.ledger.failure.is_none()
        && !is_barred
        && (is_undecided || suspects(rival, 0, now_ms()).is_some())
}

/// A batch takes all that is queued, unless backfill is capped: then it takes one turn's worth.
fn batch_records(topic: &Topic, kind: LaneKind) -> usize {
    let rate = topic.settings.backfill_rate.filter(|_| kind == LaneKind::Backfill);
    rate.map_or(usize::MAX, |rate| (rate as f64 * BACKFILL_TURN.as_secs_f64()).ceil() as usize)
}

fn backfill_turn(topic: &Topic) -> usize {
    ((topic.work.pace * BACKFILL_TURN.as_secs_f64()) as usize).max(2 * TIMED_RECORDS)
}

/// Lets the head lanes start, once their ends are known. Returns whether any had been waiting.
pub fn mark_reviewed(topic: &mut Topic) -> bool {
    let can_jump = topic.settings.jump.enabled;
    let waiting =
        topic.owned.values_mut().filter(|owned| !owned.is_reviewed && (owned.end.is_some() || !can_jump));
    waiting.map(|owned| owned.is_reviewed = true).count() > 0
}

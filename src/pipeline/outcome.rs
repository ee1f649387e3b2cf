//! What follows for a topic from how its job went.

use std::time::{Duration, Instant};

use super::job::{Done, Job, Task};
use super::queue::Batch;
use super::schedule::{REVIEW_INTERVAL, TIMED_RECORDS, mark_reviewed};
use super::shared::Board;
use super::topic::{Activity, Topic};
use crate::model::{Error, ErrorKind, LaneKind, Response, Result};
use crate::telemetry::metrics::FAILURES;

impl Board {
    pub fn finish(&self, job: Job, result: Result<Done>) {
        let mut guard = self.lock();
        let state = &mut *guard;
        let name = job.topic.clone();
        state.is_reviewing &= !matches!(job.task, Task::Review(_));
        if matches!(job.task, Task::Write(LaneKind::Backfill, ..)) {
            state.backfilled_at = Some(Instant::now());
        }
        let ledger = result.as_ref().ok().and_then(|done| done.topic.clone());
        if let Some(topic) = state.topics.get_mut(&name) {
            (topic.work.is_busy, topic.work.in_flight) = (false, None);
            let had_gaps = topic.has_gaps();
            match result {
                _ if topic.ledger.log != job.log => {}
                Ok(done) => succeed(topic, job, done),
                Err(error) if error.kind == ErrorKind::Fenced => {
                    tracing::warn!(topic = name, "fenced: {error}");
                    FAILURES.add([&name, "fenced"], 1);
                    Vec::from_iter(topic.assigned.clone())
                        .into_iter()
                        .for_each(|partition| topic.revoke(partition));
                    state.wants_rejoin = true;
                }
                Err(error) => fail(topic, job, error),
            }
            if had_gaps != topic.has_gaps() {
                self.admit_backfills(state);
            }
        } else {
            state.departed.push(name.clone());
        }
        if let Some(ledger) = ledger {
            self.adopt_locked(state, &name, &ledger);
        }
        self.announce(state, &name);
    }
}

fn succeed(topic: &mut Topic, job: Job, done: Done) {
    if topic.work.backoff.succeed() {
        tracing::info!(topic = job.topic, "the index is taking writes again");
        topic.retrying.remove(&Activity::Write);
    }
    topic.archiving.is_wanted |= done.partitions.values().any(|ledger| ledger.segments > ledger.archived);
    if let Some(remembered) = done.remembered {
        (topic.remembered, topic.work.needs_indexes) = (remembered.into(), true);
    }
    if !done.refused.is_empty() {
        topic.refused.extend(done.refused);
        return topic.restart_lanes();
    }
    match job.task {
        Task::Claim(_) => return topic.own(done.partitions),
        Task::Review(_) => {
            // Counted from its end, or slow reviews would follow each other with no write in between.
            topic.work.review_at = Instant::now() + REVIEW_INTERVAL;
            mark_reviewed(topic);
        }
        Task::Write(kind, batch, _) => {
            let records = done.records;
            for letter in batch.dead_letters().filter(|_| done.rest.is_none()) {
                topic.refused.remove(&(letter.record.partition, letter.record.offset));
            }
            if records >= TIMED_RECORDS {
                topic.work.pace =
                    f64::midpoint(topic.work.pace, records as f64 / job.began.elapsed().as_secs_f64());
            }
            if kind == LaneKind::Backfill {
                let seconds = job.settings.backfill_rate.map_or(0.0, |rate| records as f64 / rate as f64);
                topic.work.backfill_at = job.began + Duration::from_secs_f64(seconds);
            }
            // Lanes that started again during the write began from the ledger as it was before it.
            if topic.queue(kind).generation != job.generations[kind as usize] {
                topic.queue_mut(kind).restart();
            } else if done.rest.is_some() {
                topic.queue_mut(kind).begun = Some(Batch { from: done.rest, has_failed: false, ..batch });
            }
        }
        Task::Stop(_) => topic.restart_lanes(),
        Task::Release => topic.is_released = true,
        Task::Checkpoint | Task::Sweep => {}
    }
    for (partition, ledger) in done.partitions {
        let Some(owned) = topic.owned.get_mut(&partition).filter(|owned| owned.ledger.epoch == ledger.epoch)
        else {
            continue;
        };
        // Whatever moved the head past its lane, such as a jump, the lane must follow.
        let has_jumped =
            ledger.head > owned.ledger.head.max(topic.head.read_to.get(&partition).copied().unwrap_or(0));
        let has_jumped = has_jumped || ledger.jumps != owned.ledger.jumps;
        owned.watermark.commit(ledger.head, ledger.watermark_ms, topic.settings.lag_buffer_ms);
        owned.ledger = ledger;
        if has_jumped {
            topic.head.restart();
        }
    }
}

fn fail(topic: &mut Topic, job: Job, error: Error) {
    let will_retry = error.response() == Response::Retry || matches!(job.task, Task::Stop(_) | Task::Release);
    FAILURES.add([&job.topic, if will_retry { "outage" } else { "refused" }], 1);
    if !will_retry {
        topic.restart_lanes();
        topic.halt = Some(error);
        return;
    }
    topic.retrying.insert(Activity::Write, error.to_string());
    topic.work.retry_at = Instant::now() + topic.work.backoff.fail();
    if topic.work.backoff.is_worth_logging() {
        tracing::warn!(topic = job.topic, "will try again: {error}");
    }
    match job.task {
        Task::Write(kind, batch, _) if topic.queue(kind).generation == job.generations[kind as usize] => {
            topic.queue_mut(kind).begun = Some(Batch { has_failed: true, ..batch })
        }
        Task::Review(_) => topic.work.review_at = Instant::now(),

        _ => {}
    }
}

//! Makes the jump decision for a topic's candidates, and carries it out.

use super::fenced::Fenced;
use crate::index::Index;
use crate::model::{Error, OffsetRange, Result};
use crate::policy::breaker::Breaker;
use crate::policy::jump::{Decision, Facts, Trigger, decide};
use crate::policy::ledger::partition::{PartitionLedger, Segment};
use crate::policy::ledger::topic::{Notice, TopicLedger};
use crate::scheduler::{Job, JumpCheck, Outcome};
use crate::telemetry::metrics::{COLLISIONS, JUMPS, REFUSALS, SKIPPED};

/// The decisions of one transaction.
struct Decider<'a> {
    job: &'a Job,
    check: &'a JumpCheck,
    topic: &'a mut TopicLedger,
    /// How many sealed segments the whole topic has.
    segments: i64,
    /// What to tell the operator once it is committed, by partition.
    verdicts: &'a mut Vec<(i32, Verdict)>,
}

enum Verdict {
    Jumped { skipped: OffsetRange, collided: bool },
    Refused(Breaker),
}

/// The gap, the new head and any auto-pause commit together, on facts read under the same locks.
pub fn decide_and_jump(index: &mut Index, fenced: Fenced<'_>, check: &JumpCheck) -> Result<Outcome> {
    let job = fenced.job;
    let mut verdicts = Vec::new();
    let outcome = index.transact(|tx| {
        let mut locked = tx.ledger().topics().lock(&job.topic, job.began.ms)?;
        let segments = tx.ledger().partitions().of(job.number)?.values().map(|ledger| ledger.segments).sum();
        let mut decider =
            Decider { job, check, topic: &mut locked.ledger, segments, verdicts: &mut verdicts };
        let partitions =
            fenced.update(tx, |partition, ledger| decider.decide(partition, ledger).into_iter().collect())?;
        Ok(Outcome { topic: Some(tx.ledger().topics().store(locked)?), partitions, ..Outcome::default() })
    })?;
    for (partition, verdict) in verdicts {
        tell(&job.topic, partition, verdict);
    }
    Ok(outcome)
}

impl Decider<'_> {
    /// Returns the segment that a jump seals.
    fn decide(&mut self, partition: i32, ledger: &mut PartitionLedger) -> Option<Segment> {
        let facts = self.facts(partition, ledger)?;
        ledger.jump_request = ledger.jump_request.max(self.check.requests.count);
        match decide(&self.job.settings.jump, ledger, &facts) {
            Decision::Stay => {
                ledger.refused = None;
                None
            }
            Decision::Refuse(breaker) => {
                self.refuse(partition, ledger, breaker, &facts);
                None
            }
            Decision::Jump => {
                let skipped = OffsetRange::new(ledger.head, facts.stable_end);
                self.verdicts
                    .push((partition, Verdict::Jumped { skipped, collided: !ledger.gaps.is_empty() }));
                ledger.jump(facts.stable_end, facts.oldest.map_or(0, |oldest| oldest.timestamp_ms), facts.now)
            }
        }
    }

    /// `None` if Kafka gave no answer about the record at the head. Nothing is decided then, and an operator's
    /// request stays open.
    fn facts(&self, partition: i32, ledger: &PartitionLedger) -> Option<Facts> {
        let JumpCheck { peeked, requests, .. } = self.check;
        let stable_end = peeked.stable_ends[&partition];
        let is_at_peeked_head = ledger.head == self.job.owned[&partition].ledger.head;
        let oldest = match peeked.oldest.get(&partition) {
            Some(oldest) if is_at_peeked_head => *oldest,
            _ if stable_end > ledger.head => return None,
            _ => None,
        };
        let trigger = if ledger.jump_request < requests.forced {
            Trigger::Forced
        } else if ledger.jump_request < requests.count {
            Trigger::Requested
        } else {
            Trigger::Thresholds
        };
        let backlogs = self.job.owned.iter().map(|(partition, owned)| {
            OffsetRange::new(owned.ledger.head, peeked.stable_ends[partition]).len()
        });
        Some(Facts {
            now: self.job.began.ms,
            trigger,
            stable_end,
            oldest,
            auto_paused: self.topic.auto_pause.is_some(),
            segments: self.segments,
            other_backfills: self.check.other_backfills,
            retention: peeked.retention,
            topic_backlog: self.check.gap_offsets + backlogs.sum::<i64>(),
            pace: self.check.pace,
        })
    }

    fn refuse(&mut self, partition: i32, ledger: &mut PartitionLedger, breaker: Breaker, facts: &Facts) {
        if breaker == Breaker::Collisions {
            ledger.collisions += 1;
            let cause = format!(
                "partition {partition} fell behind {} times while it still had a gap",
                ledger.collisions
            );
            let remedy = format!(
                "Find out why the head keeps falling behind, then run `freshet topic rearm {}`",
                self.job.topic
            );
            self.topic.auto_pause = Some(Notice::of(&Error::conflict(cause, remedy), facts.now));
        }
        // A partition whose collisions have paused the topic is refused for that pause from then on, which is not
        // reported again.
        let is_same = |earlier| earlier == breaker || (earlier == Breaker::Collisions && facts.auto_paused);
        if facts.trigger != Trigger::Thresholds || !ledger.refused.is_some_and(is_same) {
            ledger.refused = Some(breaker);
            self.verdicts.push((partition, Verdict::Refused(breaker)));
        }
    }
}

fn tell(topic: &str, partition: i32, verdict: Verdict) {
    match verdict {
        Verdict::Jumped { skipped, collided } => {
            tracing::info!(topic, partition, collided, "jumped to the end; {skipped} is left to backfill");
            JUMPS.add([topic], 1);
            SKIPPED.add([topic], skipped.len() as u64);
            COLLISIONS.add([topic], collided.into());
        }
        Verdict::Refused(breaker) => {
            let remedy = breaker.remedy();
            tracing::warn!(
                topic,
                partition,
                breaker = breaker.name(),
                "jump refused; reading on in order. {remedy}."
            );
            REFUSALS.add([topic, breaker.name()], 1);
            COLLISIONS.add([topic], (breaker == Breaker::Collisions).into());
        }
    }
}

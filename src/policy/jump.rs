//! Whether a head lane jumps. Every breaker is checked before the jump, so a refusal loses nothing.

use super::breaker::Breaker;
use super::ledger::partition::PartitionLedger;
use crate::model::{Millis, Offset};

/// A topic's properties and the controller's. `None` is "off".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JumpRules {
    pub enabled: bool,
    pub paused: bool,
    pub offset_threshold: Option<i64>,
    pub time_threshold_ms: Option<Millis>,
    pub cooldown_ms: Millis,
    pub max_segments: Option<i64>,
    pub max_backfills: Option<i64>,
    pub max_collisions: Option<i64>,
    /// The least time that the gap's oldest record must have left to live.
    pub headroom_ms: Option<Millis>,
}

/// When Kafka may delete a topic's records. `None` is "never".
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Retention {
    /// The sooner of `retention.ms` and, on a compacted topic, `delete.retention.ms`.
    pub ms: Option<Millis>,
    pub bytes: Option<i64>,
}

/// The first record that the head has not applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Oldest {
    pub timestamp_ms: Millis,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Trigger {
    #[default]
    Thresholds,
    /// An operator's: thresholds and the cooldown do not apply, but breakers do.
    Requested,
    Forced,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Facts {
    pub now: Millis,
    pub trigger: Trigger,
    /// The last stable offset: what an open transaction holds back cannot be read by jumping either.
    pub stable_end: Offset,
    /// `None` if only markers lie ahead.
    pub oldest: Option<Oldest>,
    pub auto_paused: bool,
    pub segments: i64,
    pub other_backfills: i64,
    /// `None` if the broker would not say.
    pub retention: Option<Retention>,
    /// The offsets that the topic would have to backfill if each of its partitions jumped now.
    pub topic_backlog: i64,
    /// Offsets per second that backfill can be expected to make.
    pub pace: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Stay,
    Jump,
    /// Read on in order. [`Breaker::Collisions`] also pauses the topic.
    Refuse(Breaker),
}

impl JumpRules {
    /// Whether a partition is free to jump by itself, should it be behind.
    pub fn is_armed(&self, ledger: &PartitionLedger, now: Millis) -> bool {
        let cooled = ledger.jumps == 0 || now - ledger.jumped_ms >= self.cooldown_ms;
        self.enabled && ledger.caught_up && cooled
    }

    /// The age is that of the oldest unread record, so an idle partition is never behind.
    pub fn is_behind(&self, backlog: i64, oldest_ms: Millis, now: Millis) -> bool {
        let too_many = self.offset_threshold.is_some_and(|threshold| backlog > threshold);
        let too_old =
            self.time_threshold_ms.is_some_and(|threshold| oldest_ms > 0 && now - oldest_ms > threshold);
        backlog > 0 && (too_many || too_old)
    }
}

pub fn decide(rules: &JumpRules, ledger: &PartitionLedger, facts: &Facts) -> Decision {
    let backlog = facts.stable_end - ledger.head;
    if backlog <= 0 {
        return Decision::Stay;
    }
    let Some(oldest) = facts.oldest else { return Decision::Stay };
    let is_due =
        rules.is_armed(ledger, facts.now) && rules.is_behind(backlog, oldest.timestamp_ms, facts.now);
    match facts.trigger {
        Trigger::Thresholds if !is_due => return Decision::Stay,
        Trigger::Forced => return Decision::Jump,
        Trigger::Thresholds | Trigger::Requested => {}
    }
    let reaches = |count: i64, limit: Option<i64>| limit.is_some_and(|limit| count >= limit);
    let collides = !ledger.gaps.is_empty();
    let breakers = [
        (Breaker::Paused, rules.paused || facts.auto_paused),
        (Breaker::MaxSegments, reaches(facts.segments, rules.max_segments)),
        (Breaker::MaxConcurrent, reaches(facts.other_backfills, rules.max_backfills)),
        (Breaker::Collisions, collides && reaches(i64::from(ledger.collisions) + 1, rules.max_collisions)),
        (Breaker::Retention, could_expire(rules, backlog, oldest, facts)),
    ];
    for (breaker, trips) in breakers {
        if trips {
            return Decision::Refuse(breaker);
        }
    }
    Decision::Jump
}

/// Whether Kafka could delete the gap's oldest record within twice the time that backfill should take.
fn could_expire(rules: &JumpRules, backlog: i64, oldest: Oldest, facts: &Facts) -> bool {
    let Some(headroom_ms) = rules.headroom_ms else { return false };
    let Some(retention) = facts.retention else { return true };
    let needed_ms = (2000.0 * facts.topic_backlog as f64 / facts.pace.max(1.0)).max(headroom_ms as f64);
    let age_ms = if oldest.timestamp_ms > 0 { (facts.now - oldest.timestamp_ms).max(0) as f64 } else { 0.0 };
    // The log is taken to grow as it has since that record, and to be uncompressed, which errs on
    // the safe side. A burst is spread over the headroom rather than taken to go on.
    let growth = needed_ms / age_ms.max(headroom_ms as f64);
    let bytes_behind_it = backlog as f64 * (1.0 + growth) * oldest.bytes as f64;
    retention.ms.is_some_and(|ms| age_ms + needed_ms > ms as f64)
        || retention.bytes.is_some_and(|bytes| bytes_behind_it > bytes as f64)
}

#[cfg(test)]
mod tests {
    use super::Decision::{Jump, Refuse, Stay};
    use super::*;

    const NOW: Millis = 1_000_000_000;
    const HOUR: Millis = 3_600_000;

    fn aged(age_ms: Millis) -> Option<Oldest> {
        Some(Oldest { timestamp_ms: NOW - age_ms, bytes: 100 })
    }

    /// A partition that would jump, but for `change`.
    fn decide_with(change: impl FnOnce(&mut JumpRules, &mut PartitionLedger, &mut Facts)) -> Decision {
        let mut rules = JumpRules {
            enabled: true,
            offset_threshold: Some(1000),
            cooldown_ms: 60_000,
            max_segments: Some(10),
            max_backfills: Some(4),
            max_collisions: Some(3),
            headroom_ms: Some(600_000),
            ..JumpRules::default()
        };
        let mut ledger = PartitionLedger { caught_up: true, ..PartitionLedger::default() };
        let mut facts = Facts {
            now: NOW,
            stable_end: Offset(1001),
            oldest: aged(HOUR),
            segments: 9,
            other_backfills: 3,
            retention: Some(Retention::default()),
            topic_backlog: 1001,
            pace: 1000.0,
            ..Facts::default()
        };
        change(&mut rules, &mut ledger, &mut facts);
        decide(&rules, &ledger, &facts)
    }

    #[test]
    fn only_an_armed_partition_past_a_threshold_jumps() {
        assert_eq!(decide_with(|_, _, _| {}), Jump);
        assert_eq!(decide_with(|_, _, facts| facts.stable_end = Offset(1000)), Stay);
        assert_eq!(decide_with(|rules, _, _| rules.enabled = false), Stay);
        assert_eq!(decide_with(|_, ledger, _| ledger.caught_up = false), Stay);
    }

    #[test]
    fn a_wholly_old_backlog_is_behind_and_an_idle_partition_is_not() {
        let by_time = |stable_end, oldest| {
            decide_with(|rules, _, facts| {
                rules.time_threshold_ms = Some(60_000);
                facts.stable_end = Offset(stable_end);
                facts.oldest = oldest;
            })
        };
        assert_eq!(by_time(5, aged(HOUR)), Jump);
        assert_eq!(by_time(5, aged(1000)), Stay);
        assert_eq!(by_time(5, aged(NOW)), Stay, "a record with no timestamp has no age");
        assert_eq!(by_time(1, None), Stay, "only a transaction marker is left");
        assert_eq!(by_time(0, aged(HOUR)), Stay);
    }

    #[test]
    fn each_breaker_refuses_at_its_limit() {
        assert_eq!(decide_with(|rules, _, _| rules.paused = true), Refuse(Breaker::Paused));
        assert_eq!(decide_with(|_, _, facts| facts.auto_paused = true), Refuse(Breaker::Paused));
        assert_eq!(decide_with(|_, _, facts| facts.segments = 10), Refuse(Breaker::MaxSegments));
        assert_eq!(decide_with(|_, _, facts| facts.other_backfills = 4), Refuse(Breaker::MaxConcurrent));
    }

    #[test]
    fn an_operator_overrides_the_thresholds_and_only_force_overrides_the_breakers() {
        let asked = |trigger, paused| {
            decide_with(|rules, _, facts| {
                rules.enabled = false;
                rules.paused = paused;
                facts.trigger = trigger;
            })
        };
        assert_eq!(asked(Trigger::Requested, false), Jump);
        assert_eq!(asked(Trigger::Requested, true), Refuse(Breaker::Paused));
        assert_eq!(asked(Trigger::Forced, true), Jump);
    }

    #[test]
    fn the_third_collision_is_refused_and_none_counts_during_the_cooldown() {
        let after = |jumps: i64, ago: Millis| {
            decide_with(|_, ledger, facts| {
                for to in 1..=jumps {
                    ledger.jump(Offset(to), 0, NOW - ago);
                }
                facts.stable_end += jumps;
            })
        };
        assert_eq!([1, 2, 3].map(|jumps| after(jumps, 60_000)), [Jump, Jump, Refuse(Breaker::Collisions)]);
        assert_eq!(after(3, 59_999), Stay);
    }

    #[test]
    fn retention_must_outlast_the_backfill() {
        let with = |ms, bytes, topic_backlog| {
            decide_with(|_, _, facts| {
                facts.retention = Some(Retention { ms, bytes });
                facts.topic_backlog = topic_backlog;
            })
        };
        assert_eq!(with(Some(2 * HOUR), Some(1 << 20), 1001), Jump);
        assert_eq!(with(Some(HOUR + 599_000), None, 1001), Refuse(Breaker::Retention));
        assert_eq!(with(Some(2 * HOUR), None, 2_000_000), Refuse(Breaker::Retention));
        assert_eq!(with(None, Some(110_000), 1001), Refuse(Breaker::Retention));
        assert_eq!(decide_with(|_, _, facts| facts.retention = None), Refuse(Breaker::Retention));
    }
}

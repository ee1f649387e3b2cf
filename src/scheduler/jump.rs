//! When a topic needs a jump decision. The decision itself is `policy::jump`, made inside a transaction.
//!
//! Candidates are picked by what is in memory, so a healthy topic costs no request and no transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use super::activity::JobKind;
use super::now::Now;
use super::partition::Owned;
use super::topic::{JumpStage, Topic};
use crate::model::{LaneKind, Millis, Offset};
use crate::policy::breaker::Breaker;
use crate::policy::ledger::view::{LedgerView, TopicView};

/// An end that is older than this means that Kafka is away, and nothing can be gained by jumping.
const STALE_END_MS: Millis = 5000;
/// Counted from the end of a decision, or slow ones would follow each other with no write in between.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Looks for candidates, if it is time to. With none, head lanes that were waiting start.
pub fn check(topic: &mut Topic, now: Now) {
    if !topic.can_read() {
        topic.jump = JumpStage::Idle;
        return;
    }
    let is_deciding = topic.is_doing(JobKind::Peek) || topic.is_doing(JobKind::Jump);
    if is_deciding || !matches!(topic.jump, JumpStage::Idle) || now.at < topic.timers.jump_check {
        return;
    }
    if candidates(topic, now.ms).is_empty() {
        conclude(topic, now);
    } else {
        topic.jump = JumpStage::Wanted;
    }
}

/// Ends a check for jumps: sets the time of the next, and starts the head lanes that waited for this one.
pub fn conclude(topic: &mut Topic, now: Now) {
    topic.jump = JumpStage::Idle;
    topic.timers.jump_check = now.at + CHECK_INTERVAL;
    start_heads(topic);
}

/// A head lane that could jump still waits until its partition's end is known.
pub fn start_heads(topic: &mut Topic) {
    for owned in topic.owned.values_mut() {
        owned.may_start |= owned.end.is_some() || !topic.settings.jump.enabled;
    }
}

/// The partitions that may be due to jump, each with its last stable offset.
pub fn candidates(topic: &Topic, now_ms: Millis) -> BTreeMap<i32, Offset> {
    let rules = &topic.settings.jump;
    let mut found = BTreeMap::new();
    if topic.member.is_some() {
        return found;
    }
    for (&partition, owned) in &topic.owned {
        let Some(end) = owned.end.filter(|end| now_ms - end.seen.asked_ms < STALE_END_MS) else { continue };
        let ledger = &owned.ledger;
        let backlog = end.stable - ledger.head;
        let is_requested = ledger.jump_request < topic.ledger.jump_requests.count;
        let looks_behind = rules.is_armed(ledger, now_ms)
            && backlog > 0
            && rules.is_behind(backlog, oldest_unapplied_ms(topic, partition, owned), now_ms);
        // A partition whose jump was refused stays a candidate, so that the refusal leaves `status` once it no
        // longer holds.
        if is_requested || looks_behind || ledger.refused.is_some() {
            found.insert(partition, end.stable);
        }
    }
    found
}

/// Guesses the timestamp of the head's oldest unapplied record. It errs on the old side, since a peek corrects it.
fn oldest_unapplied_ms(topic: &Topic, partition: i32, owned: &Owned) -> Millis {
    const LONG_AGO: Millis = 1;
    if !owned.may_start {
        return LONG_AGO;
    }
    let mut queued = topic.queue(LaneKind::Head).spans();
    let first = queued.find(|span| span.partition == partition && span.records > 0);
    first.map_or(owned.watermark.ms(), |span| span.first_ms)
}

/// How many other topics have a place under the cap on backfills, or would get one before this topic.
pub fn other_backfills(
    topics: &BTreeMap<String, Topic>,
    ledger: &LedgerView,
    name: &str,
    now_ms: Millis,
) -> usize {
    let topic = &topics[name];
    let others = topics.iter().filter(|(other_name, other)| *other_name != name && other.is_wanted);
    let has_place = |&(other_name, other): &(&String, &Topic)| {
        other.may_backfill
            || inherits_gap(ledger, other_name, other, now_ms)
            || goes_before(other, topic, now_ms)
    };
    others.filter(has_place).count()
}

/// Whether a partition that the topic has yet to claim has a gap. Such a gap counts already, or the order of claims
/// would decide which topics get a place under the cap.
fn inherits_gap(view: &LedgerView, name: &str, topic: &Topic, now_ms: Millis) -> bool {
    let Some(TopicView { partitions, .. }) = view.topics.get(name) else { return false };
    topic.ledger.is_running()
        && partitions.iter().any(|(partition, ledger)| {
            let has_live_owner = ledger.owner.as_ref().is_some_and(|owner| view.is_live(owner, now_ms));
            let is_coming = topic.assigned.contains(partition) || !has_live_owner;
            !ledger.gaps.is_empty() && !topic.owned.contains_key(partition) && is_coming
        })
}

/// Whether `other` has a higher priority than `topic`, and either wants a place under the cap or has not yet
/// decided whether it jumps.
fn goes_before(other: &Topic, topic: &Topic, now_ms: Millis) -> bool {
    let has_waiting_head = |topic: &Topic| topic.owned.values().any(|owned| !owned.may_start);
    let is_barred = |owned: &Owned| owned.ledger.refused.is_some_and(|by| by != Breaker::MaxConcurrent);
    let could_jump = other.settings.jump.enabled
        && other.is_in_kafka
        && other.ledger.stopped.is_none()
        && other.ledger.failure.is_none()
        && !other.owned.values().any(is_barred);
    if other.settings.priority <= topic.settings.priority || !could_jump {
        return false;
    }
    let is_starting = other.ledger.log.is_none() || (other.owned.is_empty() && has_waiting_head(topic));
    let is_undecided = is_starting || other.unclaimed().next().is_some() || has_waiting_head(other);
    is_undecided || !candidates(other, now_ms).is_empty()
}

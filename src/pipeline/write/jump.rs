//! Gathers the facts for the jump decision, and carries it out.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::index::Index;
use crate::kafka::{Clients, Fetcher};
use crate::model::{Millis, OffsetRange, Result};
use crate::pipeline::job::{Done, Job};
use crate::pipeline::shared::Board;
use crate::pipeline::topic::Topic;
use crate::policy::jump::{Breaker, Decision, Facts, Retention, Trigger, decide};
use crate::policy::ledger::partition::{PartitionLedger, Segment};
use crate::policy::ledger::topic::{JumpRequests, Notice, TopicLedger};
use crate::telemetry::metrics::{COLLISIONS, JUMPS, REFUSALS, SKIPPED};
use crate::telemetry::now_ms;

/// An end that is older than this means that Kafka is away, and nothing can be gained by jumping.
const STALE_END_MS: Millis = 5000;
const PEEK_TIMEOUT: Duration = Duration::from_secs(2);

const RETENTION_KEPT: Duration = Duration::from_secs(10);

/// The partitions of one topic that may be due to jump.
pub struct Review {
    /// Each with its last stable offset.
    pub suspects: BTreeMap<i32, i64>,
    requests: JumpRequests,
    other_backfills: i64,
    gap_offsets: i64,
    pace: f64,
}

/// Picks out partitions by what is already in memory, so that a healthy topic costs nothing.
pub fn suspects(topic: &Topic, other_backfills: usize, now: Millis) -> Option<Review> {
    let (rules, requests) = (&topic.settings.jump, topic.ledger.jump_requests);
    let suspects = BTreeMap::from_iter(topic.owned.iter().filter_map(|(&partition, owned)| {
        let stable_end = owned.end.filter(|end| now - end.sighting.asked_ms < STALE_END_MS)?.stable;
        let ledger = &owned.ledger;
        let looks_behind = || {
            let queued = topic.head.spans().find(|span| span.partition == partition && span.records > 0);
            // Until a lane has read something, its oldest record may be of any age.
            let oldest_ms =
                if owned.is_reviewed { queued.map_or(owned.watermark.ms(), |span| span.first_ms) } else { 1 };
            rules.is_behind(stable_end - ledger.head, oldest_ms, now)
        };
        let is_suspect = ledger.jump_request < requests.count
            || ledger.refused.is_some()
            || (rules.is_armed(ledger, now) && looks_behind());
        is_suspect.then_some((partition, stable_end))
    }));
    (!suspects.is_empty()).then(|| Review {
        suspects,
        requests,
        other_backfills: other_backfills as i64,
        gap_offsets: topic.owned.values().map(|owned| owned.ledger.gap_offsets()).sum(),
        pace: topic.settings.backfill_rate.map_or(topic.work.pace, |rate| topic.work.pace.min(rate as f64)),
    })
}

pub struct Reviewer {
    clients: Clients,
    peeker: Mutex<Option<Fetcher>>,
    retentions: Mutex<HashMap<String, (Instant, Option<Retention>)>>,
}

/// What to tell the operator, once it is committed.
enum News {
    Jumped { skipped: OffsetRange, collided: bool },
    Refused(Breaker),
}

impl Reviewer {
    pub fn new(clients: &Clients) -> Self {
        Self { clients: clients.clone(), peeker: Mutex::default(), retentions: Mutex::default() }
    }

    /// The gap, the new head and any auto-pause commit together, on facts read under the same locks.
    pub fn review(&self, board: &Board, index: &mut Index, job: &Job, review: &Review) -> Result<Done> {
        let heads = job.owned.iter().map(|(partition, owned)| (*partition, owned.ledger.head));
        let behind = Vec::from_iter(heads.filter(|(partition, head)| review.suspects[partition] > *head));
        let mut peeker = self.peeker.lock();
        let peeker = match &mut *peeker {
            Some(peeker) => peeker,
            none => none.insert(self.clients.small_fetcher()?),
        };
        let oldest = peeker.peek(&job.topic, &behind, PEEK_TIMEOUT)?;
        let mut facts = Facts {
            other_backfills: review.other_backfills,
            retention: job.settings.jump.headroom_ms.and_then(|_| self.retention(&job.topic)),
            topic_backlog: review.gap_offsets
                + behind.iter().map(|(partition, head)| review.suspects[partition] - head).sum::<i64>(),
            pace: review.pace,
            ..Facts::default()
        };
        let mut news = Vec::new();
        let (topic, partitions) = index.transact(|tx| {
            let mut locked = tx.ledger().topics().lock(&job.topic)?;
            let topic = &mut locked.ledger;
            facts.segments =
                tx.ledger().partitions().of(job.log)?.values().map(|ledger| ledger.segments).sum();
            let partitions = job.update(board, tx, |_, partition, ledger| {
                facts.now = now_ms();
                facts.stable_end = review.suspects[&partition];
                let peeked =
                    oldest.get(&partition).filter(|_| ledger.head == job.owned[&partition].ledger.head);
                // With no answer nothing is decided, and an operator's request stays open.
                if peeked.is_none() && facts.stable_end > ledger.head {
                    return Ok(Vec::new());
                }
                facts.oldest = peeked.copied().flatten();
                facts.auto_paused = topic.auto_pause.is_some();
                facts.trigger = match std::mem::replace(&mut ledger.jump_request, review.requests.count) {
                    served if served < review.requests.forced => Trigger::Forced,
                    served if served < review.requests.count => Trigger::Requested,
                    _ => Trigger::Thresholds,
                };
                let (sealed, happened) = carry_out(job, partition, topic, ledger, &facts);
                news.extend(happened.map(|happened| (partition, happened)));
                Ok(Vec::from_iter(sealed))
            })?;
            Ok((tx.ledger().topics().store(locked)?, partitions))
        })?;
        news.into_iter().for_each(|(partition, happened)| tell(&job.topic, partition, happened));
        Ok(Done { topic: Some(topic), partitions, ..Done::default() })
    }

    fn retention(&self, topic: &str) -> Option<Retention> {
        let mut known = self.retentions.lock();
        known.retain(|_, (asked_at, _)| asked_at.elapsed() < RETENTION_KEPT);
        let ask = || {
            self.clients
                .retention(topic)
                .inspect_err(|error| tracing::debug!(topic, "retention is unknown: {error}"))
                .ok()
        };
        known.entry(topic.to_owned()).or_insert_with(|| (Instant::now(), ask())).1
    }
}

fn carry_out(
    job: &Job,
    partition: i32,
    topic: &mut TopicLedger,
    ledger: &mut PartitionLedger,
    facts: &Facts,
) -> (Option<Segment>, Option<News>) {
    match decide(&job.settings.jump, ledger, facts) {
        Decision::Stay => {
            ledger.refused = None;
            (None, None)
        }
        Decision::Jump => {
            let news = News::Jumped {
                skipped: OffsetRange::new(ledger.head, facts.stable_end),
                collided: !ledger.gaps.is_empty(),
            };
            (
                ledger.jump(
                    facts.stable_end,
                    facts.oldest.map_or(0, |oldest| oldest.timestamp_ms),
                    facts.now,
                ),
                Some(news),
            )
        }
        Decision::Refuse(breaker) => {
            if breaker == Breaker::Collisions {
                ledger.collisions += 1;
                topic.auto_pause = Some(Notice {
                    cause: format!(
                        "partition {partition} fell behind {} times while it still had a gap",
                        ledger.collisions
                    ),
                    remedy: format!(
                        "Find out why the head keeps falling behind, then run `freshet topic rearm {}`",
                        job.topic
                    ),
                    at_ms: facts.now,
                });
            }
            // The pause that collisions have set is no news to the partition that set it.
            let is_same = |earlier: Breaker| {
                earlier == breaker || (earlier == Breaker::Collisions && facts.auto_paused)
            };
            if facts.trigger == Trigger::Thresholds && ledger.refused.is_some_and(is_same) {
                return (None, None);
            }
            ledger.refused = Some(breaker);
            (None, Some(News::Refused(breaker)))
        }
    }
}

fn tell(topic: &str, partition: i32, news: News) {
    match news {
        News::Jumped { skipped, collided } => {
            tracing::info!(topic, partition, collided, "jumped to the end; {skipped} is left to backfill");
            JUMPS.add([topic], 1);
            SKIPPED.add([topic], skipped.len() as u64);
            COLLISIONS.add([topic], collided.into());
        }
        News::Refused(breaker) => {
            tracing::warn!(
                topic,
                partition,
                breaker = breaker.name(),
                "jump refused; reading on in order. {}.",
                breaker.remedy()
            );
            REFUSALS.add([topic, breaker.name()], 1);
            COLLISIONS.add([topic], (breaker == Breaker::Collisions).into());
        }
    }
}

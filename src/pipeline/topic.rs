//! What a controller knows of one topic between transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::background::archiver::Archiving;
use super::memory::Scanning;
use super::post::Post;
use super::queue::Queue;
use crate::config::TopicSettings;
use crate::model::{Error, LaneKind, Millis, Shape};
use crate::policy::ledger::dead_letter::Pending;
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::{Partitions, TopicLedger};
use crate::policy::ledger::watermark::{EndOffset, Watermark};
use crate::policy::retry::Backoff;
use crate::telemetry::now_ms;

/// A partition counts as caught up if it has reached an end that was seen this recently.
const CAUGHT_UP_MS: Millis = 5000;
/// Records a second that the index is taken to write, until it has been timed.
const FIRST_PACE: f64 = 20_000.0;

pub struct Topic {
    pub settings: Arc<TopicSettings>,
    pub ledger: TopicLedger,
    pub bootstrap: Bootstrap,
    pub in_kafka: bool,
    /// Where each partition ended when it was last asked about.
    pub ends: BTreeMap<i32, End>,
    /// The same when it was first asked about: the goal of `--until-caught-up`.
    pub first_ends: BTreeMap<i32, i64>,
    /// What the group has given this controller. `owned` is the part that it has claimed in the ledger.
    pub assigned: BTreeSet<i32>,
    pub owned: BTreeMap<i32, Owned>,
    /// The tables that the topic has filled.
    pub remembered: Arc<[Shape]>,
    pub head: Queue,
    pub backfill: Queue,
    /// Within the cap on concurrent backfills.
    pub may_backfill: bool,
    /// Found by a reader. The topic stops once everything read before it is written.
    pub halt: Option<Error>,
    /// Records whose rows the index refuses. Their lanes treat them as they would any that do not decode.
    pub refused: Refusals,
    pub pending: Arc<Mutex<Pending>>,
    /// The outages that are being waited out, by what they hold up.
    pub retrying: BTreeMap<Activity, String>,
    pub is_released: bool,
    pub archiving: Archiving,
    pub scanning: Scanning,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// By the reader at this place.
    Read(usize),
    Write,
    BuildIndexes,
    Archive,
    Compact,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bootstrap {
    /// Not yet tried by this controller.
    First,
    Asked,
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct End {
    pub sighting: EndOffset,
    /// Lower than the true end while a transaction is open.
    pub stable: i64,
}

#[derive(Clone)]
pub struct Owned {
    /// As last committed.
    pub ledger: PartitionLedger,
    pub watermark: Watermark,
    pub end: Option<End>,
    /// A head lane does not start until it has been decided whether it jumps.
    pub is_reviewed: bool,
}

/// When each kind of job is next due. One job runs at a time for a topic.
pub struct Work {
    pub is_busy: bool,
    pub is_indexing: bool,
    pub in_flight: Option<Flight>,
    pub backoff: Backoff,
    pub retry_at: Instant,
    pub review_at: Instant,
    pub checkpoint_at: Instant,
    pub sweep_at: Instant,
    pub backfill_at: Instant,
    pub needs_indexes: bool,
    pub index_at: Instant,
    /// Records a second in large writes.
    pub pace: f64,
}

/// A batch that is being written.
#[derive(Clone, Copy)]
pub struct Flight {
    pub kind: LaneKind,
    pub bytes: usize,
    pub began: Instant,
}

impl Topic {
    pub fn new(settings: TopicSettings, ledger: TopicLedger) -> Self {
        let now = Instant::now();
        Self {
            settings: Arc::new(settings),
            ledger,
            bootstrap: Bootstrap::First,
            in_kafka: false,
            ends: BTreeMap::new(),
            first_ends: BTreeMap::new(),
            assigned: BTreeSet::new(),
            owned: BTreeMap::new(),
            remembered: Arc::default(),
            head: Queue::default(),
            backfill: Queue::default(),
            may_backfill: false,
            halt: None,
            refused: Refusals::new(),
            pending: Arc::default(),
            retrying: BTreeMap::new(),
            is_released: false,
            archiving: Archiving::default(),
            scanning: Scanning::new(now_ms()),
            work: Work {
                is_busy: false,
                is_indexing: false,
                in_flight: None,
                backoff: Backoff::default(),
                retry_at: now,
                review_at: now,
                checkpoint_at: now,
                sweep_at: now,
                backfill_at: now,
                needs_indexes: true,
                index_at: Instant::now(),
                pace: FIRST_PACE,
            },
        }
    }

    pub fn queue(&self, kind: LaneKind) -> &Queue {
        if kind == LaneKind::Head { &self.head } else { &self.backfill }
    }

    pub fn queue_mut(&mut self, kind: LaneKind) -> &mut Queue {
        if kind == LaneKind::Head { &mut self.head } else { &mut self.backfill }
    }

    pub fn restart_lanes(&mut self) {
        self.head.restart();
        self.backfill.restart();
        self.halt = None;
        self.scanning.by_reader.clear();
        // A new count, which the lanes that are ending cannot add to.
        self.pending = Arc::default();
        self.count_dead_letters();
    }

    /// Takes note of the dead letters that the ledger counts, now that it may have moved.
    pub fn count_dead_letters(&self) {
        let mut pending = self.pending.lock();
        pending.in_ledger = self.owned.values().map(|owned| owned.ledger.dead_letters).sum();
        pending.uncounted.retain(|(partition, offset)| {
            self.owned.get(partition).is_some_and(|owned| !owned.ledger.has_passed(*offset))
        });
    }

    pub fn is_running(&self) -> bool {
        self.bootstrap == Bootstrap::Done && self.ledger.is_running()
    }

    pub fn has_gaps(&self) -> bool {
        self.owned.values().any(|owned| !owned.ledger.gaps.is_empty())
    }

    /// Assigned, and in the ledger, but not yet claimed.
    pub fn unclaimed(&self) -> impl Iterator<Item = i32> {
        let is_ready = self.bootstrap == Bootstrap::Done && self.assigned.len() > self.owned.len();
        let known = self.assigned.range(..if is_ready { self.ledger.partitions } else { 0 });
        known.copied().filter(|partition| !self.owned.contains_key(partition))
    }

    /// Each lane's partition, where it starts, and where it ends.
    pub fn lanes(&self, kind: LaneKind) -> Vec<(i32, i64, i64)> {
        let owned = self.owned.iter().filter(|_| self.is_running() && self.halt.is_none());
        Vec::from_iter(owned.filter_map(|(&partition, owned)| {
            match kind {
                LaneKind::Head => owned.is_reviewed.then_some((partition, owned.ledger.head, i64::MAX)),
                LaneKind::Backfill => owned
                    .ledger
                    .gaps
                    .first()
                    .filter(|_| self.may_backfill)
                    .map(|gap| (partition, gap.next, gap.skipped.to)),
            }
        }))
    }

    /// Those of them that one reader runs.
    pub fn lanes_at(&self, post: Post) -> Vec<(i32, i64, i64)> {
        let mut lanes = self.lanes(post.kind);
        lanes.retain(|(partition, ..)| post.reads(self.ledger.log, *partition));
        lanes
    }

    /// Offsets that the lanes are known to have ahead of them.
    pub fn unread(&self, kind: LaneKind) -> i64 {
        let unread = |(partition, from, to): (i32, i64, i64)| {
            let to = self.ends.get(&partition).map_or(from, |end| end.stable).min(to);
            (to - self.queue(kind).read_to.get(&partition).map_or(from, |read| from.max(*read))).max(0)
        };
        self.lanes(kind).into_iter().map(unread).sum()
    }

    /// Takes in the topic's ledger as some transaction saw it, with the settings that follow from it.
    pub fn adopt(&mut self, ledger: TopicLedger, settings: TopicSettings) {
        let old = std::mem::replace(&mut self.ledger, ledger);
        if old.log != self.ledger.log && !old.log.is_none() {
            self.owned.clear();
            self.ends.clear();
            self.first_ends.clear();
        }
        if old.log != self.ledger.log
            || old.is_running() != self.ledger.is_running()
            || settings != *self.settings
        {
            self.work.needs_indexes = true;
            self.work.backfill_at = Instant::now();
            self.settings = Arc::new(settings);
            self.refused.clear();
            self.retrying.clear();
            self.restart_lanes();
            // A topic that was stopped may be far behind by now.
            self.owned.values_mut().for_each(|owned| owned.is_reviewed &= old.is_running());
        }
        self.work.review_at = Instant::now();
    }

    pub fn revoke(&mut self, partition: i32) {
        self.assigned.remove(&partition);
        if self.owned.remove(&partition).is_some() {
            self.restart_lanes();
        }
    }

    /// Takes in partitions' ledgers as this controller has just claimed them.
    pub fn own(&mut self, ledgers: Partitions) {
        for (partition, ledger) in
            ledgers.into_iter().filter(|(partition, _)| self.assigned.contains(partition))
        {
            let mut owned = Owned {
                watermark: Watermark::resume(ledger.watermark_ms),
                ledger,
                end: None,
                is_reviewed: false,
            };
            if let Some(end) = self.ends.get(&partition) {
                owned.sight(*end, self.settings.lag_buffer_ms);
            }
            self.owned.insert(partition, owned);
        }
        let now = Instant::now();
        (self.work.review_at, self.work.checkpoint_at, self.work.needs_indexes) = (now, now, true);
    }

    pub fn sight(&mut self, partition: i32, end: End, now: Millis) {
        self.ends.insert(partition, end);
        self.first_ends.entry(partition).or_insert(end.sighting.end);
        if let Some(owned) = self.owned.get_mut(&partition) {
            if owned.end.is_none() {
                self.work.review_at = Instant::now();
            }
            owned.sight(end, self.settings.lag_buffer_ms);
            if !owned.ledger.caught_up && owned.has_caught_up(now) {
                self.work.checkpoint_at = Instant::now();
            }
        }
    }
}

impl Owned {
    fn sight(&mut self, end: End, buffer_ms: Millis) {
        self.end = Some(end);
        // An end below the head is either old news or the sign of another log, and proves nothing.
        if end.sighting.end >= self.ledger.head {
            self.watermark.sight(end.sighting, self.ledger.head, buffer_ms);
        }
    }

    fn has_caught_up(&self, now: Millis) -> bool {
        now - self.watermark.reached_ms() <= CAUGHT_UP_MS
    }

    /// Copies into a ledger what is known only in memory.
    pub fn annotate(&self, ledger: &mut PartitionLedger, now: Millis) {
        ledger.watermark_ms = ledger.watermark_ms.max(self.watermark.ms());
        ledger.caught_up |= self.has_caught_up(now);
        if let Some(End { sighting, stable }) = self.end {
            (ledger.end, ledger.held) =
                (sighting.end, sighting.end - stable.max(ledger.head).min(sighting.end));
        }
    }
}

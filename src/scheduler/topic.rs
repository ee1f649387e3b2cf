//! What a controller knows of one topic between transactions, and how news changes that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::activity::{Activity, JobKind};
use super::controller::Tuning;
use super::event::KafkaTopic;
use super::indexes::Indexes;
use super::job::Peeked;
use super::member::Member;
use super::now::Now;
use super::partition::{End, Owned};
use super::queue::Queue;
use super::window::Window;
use crate::config::{TopicSettings, WindowRules};
use crate::model::{Error, LaneKind, Offset, Shape};
use crate::policy::ledger::dead_letter::{Pending, Refusals};
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::sweep::SweepPage;
use crate::policy::ledger::topic::{Partitions, TopicLedger, TopicMetadata};
use crate::policy::retry::Outages;
use crate::policy::shaping::Indexing;

pub struct Topic {
    pub settings: Arc<TopicSettings>,
    pub ledger: TopicLedger,
    /// When `ledger` was taken in. It was committed before then, so any later read must see it or a newer one.
    pub ledger_taken_at: Instant,
    /// False once the topic is removed. It is kept, since a job may still be running and the group has yet
    /// to take its partitions back.
    pub is_wanted: bool,

    pub is_in_kafka: bool,
    pub kafka: Option<KafkaTopic>,
    /// Where each partition ended when it was last asked about.
    pub ends: BTreeMap<i32, End>,
    /// Where each partition ended when it was first asked about. That is the goal of `--until-caught-up`.
    pub first_ends: BTreeMap<i32, Offset>,
    /// Whether this controller has checked the ledger against Kafka. Nothing is read before that.
    pub is_registered: bool,
    /// What the next `Register` job is to enter.
    pub measured: Option<TopicMetadata>,

    /// Set if it is applied in whole transactions.
    pub member: Option<Member>,
    /// What the consumer group has given this controller.
    pub granted: BTreeSet<i32>,
    /// The partitions that this controller is to read. They are the granted ones, except that a group's member has
    /// all of its partitions if the leader's first is granted, and otherwise none.
    pub assigned: BTreeSet<i32>,
    /// The assigned partitions that this controller has claimed in the ledger.
    pub owned: BTreeMap<i32, Owned>,

    head: Queue,
    backfill: Queue,
    /// Whether it has a place under the cap on backfills.
    pub may_backfill: bool,
    pub window: Window,
    pub shapes: Arc<[Shape]>,
    pub refused: Arc<Refusals>,
    pub dead_letters: Pending,

    /// An error that needs a person. Reading stops at once. If a reader met it, what was read before it is
    /// written; if a job did, that is dropped. Then a `Stop` job stores it as the ledger's `failure`, which
    /// stops the topic on every controller.
    pub halt: Option<Error>,
    pub running: Vec<Running>,
    pub jump: JumpStage,
    pub timers: Timers,
    /// For the jobs that have no batch and no timer: since when each has been waiting.
    pub needed_since: BTreeMap<JobKind, Instant>,
    /// The last page of the sweep that is under way. The sweep goes on from its `after`, or with the next table if
    /// that is `None`.
    pub sweep: Option<SweepPage>,
    pub indexes: Indexes,
    pub needs_archiving: bool,
    /// Records a second in large writes.
    pub pace: f64,
    pub tuning: Tuning,
    pub outages: Outages<Activity>,
    pub exit: Option<Exit>,
}

/// A job that has been handed out and has not ended.
#[derive(Clone, Copy)]
pub struct Running {
    pub kind: JobKind,
    pub began: Instant,
    /// The memory of its batch, if it has one.
    pub bytes: usize,
    /// The topic has been removed or reset since, so the job's outcome says nothing about it.
    pub is_obsolete: bool,
}

pub enum JumpStage {
    Idle,
    /// Some partition may be due to jump.
    Wanted,
    /// Kafka has answered. Nothing else is written until the decision, so that the answer stays true.
    Peeked(Peeked),
}

/// The earliest time for the next job of each kind.
pub struct Timers {
    pub jump_check: Instant,
    pub checkpoint: Instant,
    pub sweep: Instant,
    pub backfill: Instant,
}

/// How a topic's part in a controller's stop has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Released,
    /// A stop does not wait out an outage. What was not written is read again at the next start.
    GaveUp,
}

impl Topic {
    /// The topic is not wanted until `take_ledger` says so.
    pub fn new(settings: TopicSettings, tuning: Tuning, now: Now) -> Self {
        Self {
            settings: Arc::new(settings),
            ledger: TopicLedger::default(),
            ledger_taken_at: now.at,
            is_wanted: false,
            is_in_kafka: false,
            kafka: None,
            ends: BTreeMap::new(),
            first_ends: BTreeMap::new(),
            is_registered: false,
            measured: None,
            member: None,
            granted: BTreeSet::new(),
            assigned: BTreeSet::new(),
            owned: BTreeMap::new(),
            head: Queue::default(),
            backfill: Queue::default(),
            may_backfill: false,
            window: Window::new(now.ms),
            shapes: Arc::default(),
            refused: Arc::default(),
            dead_letters: Pending::default(),
            halt: None,
            running: Vec::new(),
            jump: JumpStage::Idle,
            timers: Timers { jump_check: now.at, checkpoint: now.at, sweep: now.at, backfill: now.at },
            needed_since: BTreeMap::new(),
            sweep: None,
            indexes: Indexes::new(now.at),
            needs_archiving: false,
            pace: tuning.first_pace,
            tuning,
            outages: Outages::default(),
            exit: None,
        }
    }

    pub fn queue(&self, lane: LaneKind) -> &Queue {
        match lane {
            LaneKind::Head => &self.head,
            LaneKind::Backfill => &self.backfill,
        }
    }

    pub fn queue_mut(&mut self, lane: LaneKind) -> &mut Queue {
        match lane {
            LaneKind::Head => &mut self.head,
            LaneKind::Backfill => &mut self.backfill,
        }
    }

    pub fn is_running(&self) -> bool {
        self.is_registered && self.ledger.is_running()
    }

    /// Whether it is running and not halted.
    pub fn can_read(&self) -> bool {
        self.is_running() && self.halt.is_none()
    }

    /// Whether the topic in Kafka is no longer the one that the ledger's offsets belong to.
    pub fn is_recreated(&self, name: &str) -> bool {
        let Some(kafka) = &self.kafka else { return false };
        self.ledger.check_identity(name, kafka.id.as_deref(), kafka.partitions).is_err()
    }

    /// Whether the ledger is known to have entered every partition that Kafka has. Until then the watermarks of those
    /// that it has must not rise, since they say nothing of the others, and a new one's starts from them.
    pub fn has_all_partitions(&self) -> bool {
        self.kafka.as_ref().is_some_and(|kafka| kafka.partitions <= self.ledger.partitions)
    }

    /// The transaction topic of the group that it is in.
    pub fn leader(&self) -> Option<&str> {
        self.member.as_ref().map(|member| member.leader.as_str())
    }

    /// What its group has decided for this kind of lane. A group decides nothing for backfill.
    pub fn member_for(&self, lane: LaneKind) -> Option<&Member> {
        if lane == LaneKind::Head { self.member.as_ref() } else { None }
    }

    /// A topic that is stopped or has failed stays subscribed, so that starting it needs no rebalance.
    pub fn should_subscribe(&self) -> bool {
        self.is_in_kafka && self.is_registered && self.member.as_ref().is_none_or(|member| member.is_leader)
    }

    /// The ledgers of the partitions that it has claimed, in order.
    pub fn ledgers(&self) -> impl Iterator<Item = &PartitionLedger> {
        self.owned.values().map(|owned| &owned.ledger)
    }

    pub fn is_doing(&self, kind: JobKind) -> bool {
        self.running.iter().any(|running| running.kind == kind)
    }

    /// Whether one of its exclusive jobs is running.
    pub fn is_busy(&self) -> bool {
        self.running.iter().any(|running| running.kind.is_exclusive())
    }

    /// How many times in a row a job of this kind has failed.
    pub fn failures(&self, kind: JobKind) -> u32 {
        self.outages.failures(Activity::Job(kind))
    }

    /// The running job that holds a batch of this kind of lane.
    pub fn in_flight(&self, lane: LaneKind) -> Option<&Running> {
        self.running.iter().find(|running| JobKind::with_batch(lane).contains(&running.kind))
    }

    /// The memory of what these lanes have read, queued or being written.
    pub fn bytes(&self, lane: LaneKind) -> usize {
        self.queue(lane).bytes() + self.in_flight(lane).map_or(0, |running| running.bytes)
    }

    /// The partitions that are assigned and in the ledger, but not yet claimed.
    pub fn unclaimed(&self) -> impl Iterator<Item = i32> {
        let may_have_any = self.is_registered && self.assigned.len() > self.owned.len();
        let known = if may_have_any { self.ledger.partitions } else { 0 };
        self.assigned.range(..known).copied().filter(|partition| !self.owned.contains_key(partition))
    }

    /// Drops a queue to give its memory to other topics. Its lanes read the same again after `until`.
    pub fn release_memory(&mut self, lane: LaneKind, until: Instant) {
        self.queue_mut(lane).release(until);
        if lane == LaneKind::Head {
            self.window.forget_lanes();
        }
        self.window.count_release();
    }

    /// Drops what one kind of lane has read, and has those lanes start again from the ledger.
    pub fn restart(&mut self, lane: LaneKind) {
        self.queue_mut(lane).restart();
        if lane == LaneKind::Head {
            self.window.forget_lanes();
        }
    }

    /// The answer to any doubt: forget all that is not in the ledger. An error that halted the topic is met
    /// again if it still holds.
    pub fn restart_lanes(&mut self) {
        self.restart(LaneKind::Head);
        self.restart(LaneKind::Backfill);
        self.halt = None;
        self.dead_letters.uncounted.clear();
        self.count_dead_letters();
    }

    /// Counts the pending dead letters again, now that the ledger may have moved.
    pub fn count_dead_letters(&mut self) {
        self.dead_letters.in_ledger = self.ledgers().map(|ledger| ledger.dead_letters).sum();
        self.dead_letters.uncounted.retain(|(partition, offset)| {
            self.owned.get(partition).is_some_and(|owned| !owned.ledger.has_passed(*offset))
        });
    }

    /// Takes in a newer version of the topic's ledger, with the settings that follow from it.
    pub fn take_ledger(&mut self, ledger: TopicLedger, settings: TopicSettings, is_wanted: bool, now: Now) {
        let old = std::mem::replace(&mut self.ledger, ledger);
        let is_renumbered = old.log != self.ledger.log;
        let is_relisted = self.is_wanted != is_wanted;
        self.is_wanted = is_wanted;
        self.ledger_taken_at = now.at;
        if is_relisted {
            self.is_registered = false;
            self.is_in_kafka = false;
            self.kafka = None;
        }
        if is_relisted || (is_renumbered && !old.log.is_none()) {
            self.forget_partitions();
        }
        if is_relisted
            || is_renumbered
            || old.is_running() != self.ledger.is_running()
            || settings != *self.settings
        {
            self.settings = Arc::new(settings);
            self.indexes.are_unchecked = true;
            self.timers.backfill = now.at;
            self.refused = Arc::default();
            self.restart_lanes();
        }
        if !old.is_running() {
            // A topic that was stopped may be far behind by now.
            for owned in self.owned.values_mut() {
                owned.may_start = false;
            }
        }
        self.timers.jump_check = now.at;
    }

    /// Whether a read of the ledger that began at `began` shows that commits have been taken back, as by a
    /// failover, a restore from a backup or someone's `DELETE`.
    pub fn has_gone_back(&self, read: &TopicLedger, began: Instant) -> bool {
        let is_older = read.revision < self.ledger.revision;
        let has_diverged = read.revision == self.ledger.revision && *read != self.ledger;
        began > self.ledger_taken_at && (is_older || has_diverged)
    }

    /// Trusts nothing that came from the ledger. The topic is registered and claimed again, as at a start.
    pub fn register_again(&mut self) {
        self.is_registered = false;
        self.forget_partitions();
        self.restart_lanes();
    }

    /// What was known of the partitions is of no use once the topic is removed or starts afresh.
    fn forget_partitions(&mut self) {
        self.owned.clear();
        self.ends.clear();
        self.first_ends.clear();
        self.measured = None;
        self.jump = JumpStage::Idle;
        self.sweep = None;
        for running in &mut self.running {
            running.is_obsolete = true;
        }
    }

    pub fn grant(&mut self, partition: i32) {
        self.granted.insert(partition);
        if self.member.is_none() {
            self.assigned.insert(partition);
        }
    }

    pub fn revoke(&mut self, partition: i32) {
        self.granted.remove(&partition);
        self.assigned.remove(&partition);
        if self.owned.remove(&partition).is_some() {
            self.jump = JumpStage::Idle;
            self.restart_lanes();
        }
    }

    /// Has it claim its partitions again, and so read their ledgers afresh.
    pub fn drop_claims(&mut self) {
        if !std::mem::take(&mut self.owned).is_empty() {
            self.jump = JumpStage::Idle;
            self.restart_lanes();
        }
    }

    /// Whether its heads still have much of what Kafka held when the topic was first seen.
    pub fn has_first_backlog(&self) -> bool {
        let backlog = |(partition, owned): (&i32, &Owned)| {
            Some((*self.first_ends.get(partition)? - owned.ledger.head).max(0))
        };
        self.owned.iter().filter_map(backlog).sum::<i64>() >= self.tuning.load_offsets
    }

    /// What a job that is handed out now should do about the secondary indexes that a table lacks.
    pub fn indexing(&self, now: Instant) -> Indexing {
        let is_loading = self.has_first_backlog() || now < self.indexes.snapshot_wait_ends_at();
        if is_loading { Indexing::AfterLoad } else { Indexing::Now }
    }

    /// The transaction topic that its properties name, if it is being read.
    pub fn named_leader(&self) -> Option<String> {
        if self.is_wanted { self.settings.transaction_topic.clone() } else { None }
    }

    /// Puts it in the group of this transaction topic, or in none.
    pub fn join(&mut self, name: &str, leader: Option<&str>) {
        if self.leader() == leader {
            return;
        }
        self.member = leader.map(|leader| Member::new(name, leader));
        self.assigned = if leader.is_some() { BTreeSet::new() } else { self.granted.clone() };
        self.drop_claims();
        // A claim that is under way was made for the group that the topic has left, or for none.
        for running in self.running.iter_mut().filter(|running| running.kind == JobKind::Claim) {
            running.is_obsolete = true;
        }
    }

    /// The rules of the topic's own scan window. A member has none, since its group paces its lanes.
    pub fn own_window(&self) -> Option<WindowRules> {
        if self.member.is_none() { self.settings.window } else { None }
    }

    /// Takes in the ledgers of partitions that have just been claimed, unless they were revoked meanwhile.
    pub fn own(&mut self, ledgers: Partitions, now: Now) {
        for (partition, ledger) in ledgers {
            if !self.assigned.contains(&partition) {
                continue;
            }
            let mut owned = Owned::new(ledger);
            if let Some(end) = self.ends.get(&partition) {
                owned.see_end(*end, self.settings.lag_buffer_ms);
            }
            self.owned.insert(partition, owned);
        }
        self.timers.jump_check = now.at;
        self.timers.checkpoint = now.at;
        self.indexes.are_unchecked = true;
    }

    pub fn see_end(&mut self, partition: i32, end: End, now: Now) {
        self.ends.insert(partition, end);
        self.first_ends.entry(partition).or_insert(end.seen.end);
        let Some(owned) = self.owned.get_mut(&partition) else { return };
        if owned.end.is_none() {
            self.timers.jump_check = now.at;
        }
        owned.see_end(end, self.settings.lag_buffer_ms);
        if !owned.ledger.caught_up && owned.has_caught_up(now.ms) {
            self.timers.checkpoint = self.timers.checkpoint.min(now.at);
        }
    }
}

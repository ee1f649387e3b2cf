//! Questions about the scheduler's state. None of them changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::activity::{Activity, JobKind};
use super::controller::{ControllerState, Phase};
use super::group::Groups;
use super::memory::Memory;
use super::topic::{Exit, Topic};
use super::window::WindowSample;
use crate::config::StartFrom;
use crate::model::{Error, LaneKind, Millis, Offset, Result, TopicNumber};
use crate::policy::ledger::group::Reason;
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::Partitions;
use crate::policy::ledger::view::{LEDGER_FORMAT, Presence, TopicView};
use crate::policy::retry::Outages;
use crate::status::{Clock, MemoryStatus, SearchStatus, Status, TopicMemory, TopicStatus};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(super) controller: &'a ControllerState,
    pub(super) all_topics: &'a BTreeMap<String, Topic>,
    pub(super) groups: &'a Groups,
    pub(super) memory: &'a Memory,
}

/// A topic whose ledger must be checked against Kafka or lacks partitions. It needs its offsets measured.
pub struct Unregistered {
    pub topic: String,
    /// How many partitions the ledger has.
    pub known_partitions: i32,
    /// Set if the topic is new to the ledger.
    pub start_from: Option<StartFrom>,
}

/// All that a topic's metrics show.
pub struct TopicSample {
    pub status: TopicStatus,
    pub is_jump_paused: bool,
    pub bytes: usize,
    /// `None` if the scan window is off.
    pub window: Option<WindowSample>,
    /// Set for a group's transaction topic.
    pub group: Option<GroupSample>,
}

pub struct GroupSample {
    pub inconsistency: BTreeSet<Reason>,
    /// It waits in vain for part of a transaction.
    pub is_blocked: bool,
    pub paused_lanes: usize,
}

/// A partition that this controller has claimed, and how far it is complete.
pub struct Position {
    pub topic: String,
    pub number: TopicNumber,
    pub partition: i32,
    pub complete_to: Offset,
}

impl<'a> View<'a> {
    pub(super) fn topics(self) -> impl Iterator<Item = (&'a String, &'a Topic)> {
        self.all_topics.iter().filter(|(_, topic)| topic.is_wanted)
    }

    pub fn phase(self) -> Phase {
        self.controller.phase
    }

    /// What ends the whole controller, if anything does.
    pub fn failure(self) -> Option<Error> {
        self.controller.failure.clone()
    }

    pub fn has_read_ledger(self) -> bool {
        self.controller.has_read_ledger
    }

    pub fn has_listed_topics(self) -> bool {
        self.controller.has_listed_topics
    }

    /// When to try one of the controller's own activities again. `None` unless it is failing.
    pub fn retry_at(self, activity: Activity) -> Option<Instant> {
        self.controller.outages.retry_at(activity)
    }

    /// Whether no running controller has a lower id. Work that one does for all falls to that one.
    pub fn is_first_controller(self, now_ms: Millis) -> bool {
        let mut earlier = self.controller.ledger.controllers.range(..self.controller.id.clone());
        !earlier.any(|(_, presence)| presence.is_live(now_ms))
    }

    /// Whether this controller is to read the topic.
    pub fn wants(self, name: &str) -> bool {
        self.all_topics.get(name).is_some_and(|topic| topic.is_wanted)
    }

    pub fn unregistered(self) -> Vec<Unregistered> {
        let is_due = |name: &str, topic: &Topic| {
            let ledger = &topic.ledger;
            let differs = ledger.log.is_none() || !topic.has_all_partitions() || topic.is_recreated(name);
            let is_stopping = ledger.failure.is_some() || topic.halt.is_some();
            let needs_registering = !topic.is_registered || (differs && !is_stopping);
            topic.kafka.is_some() && topic.measured.is_none() && needs_registering
        };
        let due = self.topics().filter(|(name, topic)| is_due(name, topic));
        due.map(|(name, topic)| Unregistered {
            topic: name.clone(),
            known_partitions: topic.ledger.partitions,
            start_from: (topic.ledger.log.is_none()).then(|| topic.settings.start_from.clone()),
        })
        .collect()
    }

    /// The last stable offset that was seen for a partition.
    pub fn stable_end(self, name: &str, partition: i32) -> Option<Offset> {
        Some(self.all_topics.get(name)?.ends.get(&partition)?.stable)
    }

    /// The topics to subscribe to, in order.
    pub fn subscription(self) -> Vec<String> {
        self.topics().filter(|(_, topic)| topic.should_subscribe()).map(|(name, _)| name.clone()).collect()
    }

    /// How many of a topic's partitions the ledger has entered.
    pub fn partition_count(self, name: &str) -> i32 {
        self.all_topics.get(name).map_or(0, |topic| topic.ledger.partitions)
    }

    /// Whether more topics are about to join the subscription.
    pub fn is_registering(self) -> bool {
        self.topics().any(|(_, topic)| topic.is_in_kafka && !topic.is_registered)
    }

    pub fn positions(self) -> Vec<Position> {
        let of_topic = |(name, topic): (&'a String, &'a Topic)| {
            topic.owned.iter().map(|(&partition, owned)| Position {
                topic: name.clone(),
                number: topic.ledger.log,
                partition,
                complete_to: owned.ledger.complete_to(),
            })
        };
        self.topics().flat_map(of_topic).collect()
    }

    /// The partitions of this controller's topics that it does not own.
    pub fn unowned(self) -> Vec<(String, i32)> {
        let of_topic = |(name, topic): (&'a String, &'a Topic)| {
            let unowned =
                (0..topic.ledger.partitions).filter(|partition| !topic.owned.contains_key(partition));
            unowned.map(|partition| (name.clone(), partition))
        };
        self.topics().filter(|(_, topic)| topic.is_in_kafka).flat_map(of_topic).collect()
    }

    pub fn owned_count(self) -> usize {
        self.topics().map(|(_, topic)| topic.owned.len()).sum()
    }

    pub fn backfill_count(self) -> usize {
        self.topics().filter(|(_, topic)| topic.may_backfill).count()
    }

    /// The memory of all that is read and not yet committed.
    pub fn queued_bytes(self) -> usize {
        self.memory.bytes()
    }

    /// What this controller tells the others, and `freshet status`, about itself.
    pub fn presence(self, now_ms: Millis) -> Presence {
        let retrying = self.topics().map(|(name, topic)| (name.clone(), describe(&topic.outages)));
        let rates =
            self.topics().map(|(name, topic)| (name, self.controller.rates.of(topic.ledger.log, now_ms)));
        Presence {
            version: Some(env!("CARGO_PKG_VERSION").into()),
            reload_error: self.error_text(Activity::Reload),
            export_error: self.error_text(Activity::ExportMetrics),
            rates: rates.filter(|(_, rate)| *rate > 0.0).map(|(name, rate)| (name.clone(), rate)).collect(),
            seen_ms: now_ms,
            format: LEDGER_FORMAT,
            has_left: self.controller.phase == Phase::Close,
            control_error: self.error_text(Activity::ReadCommands),
            outages: describe(&self.controller.outages),
            retrying: retrying.filter(|(_, outages)| !outages.is_empty()).collect(),
        }
    }

    fn error_text(self, activity: Activity) -> Option<String> {
        self.controller.outages.error(activity).map(Error::to_string)
    }

    /// The ledger's status, with this controller's own partitions and outages as they are now.
    pub fn status(self, now_ms: Millis) -> Status {
        let mut controllers = self.controller.ledger.controllers.clone();
        controllers.insert(self.controller.id.clone(), self.presence(now_ms));
        let topics = self.topics().map(|(name, topic)| self.topic_status(name, topic, now_ms));
        let topic_memory = |topic: &Topic| TopicMemory {
            tablet_bytes: bytes(topic),
            scan_window_seconds: topic
                .own_window()
                .and_then(|rules| topic.window.applied_ms(rules))
                .map(|ms| ms as f64 / 1000.0),
        };
        let budget = self.controller.config.settings.budget;
        let memory = MemoryStatus {
            limit_bytes: budget.limit,
            tablet_limit_bytes: budget.tablets,
            tablet_bytes: self.memory.bytes(),
            topics: self.topics().map(|(name, topic)| (name.clone(), topic_memory(topic))).collect(),
        };
        let clock = Clock { now: now_ms, started_ms: self.controller.started_ms };
        let status = Status::around(topics.collect(), &self.controller.ledger, &controllers, clock);
        Status { index_error: self.error_text(Activity::ReadLedger), memory: Some(memory), ..status }
    }

    /// A search index's status as of the last reading of the ledger, however long ago that was. `wanted_ms` is when
    /// the properties first described that index.
    pub fn search_status(self, name: &str, now_ms: Millis, wanted_ms: Millis) -> SearchStatus {
        SearchStatus::of(name, &self.controller.ledger, now_ms, wanted_ms)
    }

    /// Each topic, with how often its lag is to be sampled.
    pub fn sample_intervals(self) -> impl Iterator<Item = (&'a str, Duration)> {
        self.topics().map(|(name, topic)| (name.as_str(), topic.settings.sample_interval))
    }

    pub fn sample(self, name: &str, now_ms: Millis) -> Option<TopicSample> {
        let topic = self.all_topics.get(name)?;
        Some(TopicSample {
            status: self.topic_status(name, topic, now_ms),
            is_jump_paused: topic.settings.jump.paused,
            bytes: bytes(topic),
            window: topic.own_window().map(|_| topic.window.sample()),
            group: self.groups.get(name).map(|group| {
                let ledger = &self.controller.ledger;
                let stored = ledger.groups.get(name);
                GroupSample {
                    inconsistency: stored
                        .map_or([Reason::Starting].into(), |it| ledger.inconsistency(&it.standing)),
                    is_blocked: topic.outages.error(Activity::AwaitTransaction).is_some(),
                    paused_lanes: group.paused_lanes(self.all_topics),
                }
            }),
        })
    }

    fn topic_status(self, name: &str, topic: &Topic, now_ms: Millis) -> TopicStatus {
        let clock = Clock { now: now_ms, started_ms: self.controller.started_ms };
        let ledgers = self.partition_ledgers(name, topic, now_ms);
        let is_paused = topic.settings.jump.paused;
        let mut status =
            TopicStatus::of(name, &topic.ledger, &ledgers, &self.controller.ledger, clock, is_paused);
        for partition in &mut status.partitions {
            if topic.owned.contains_key(&partition.partition) {
                partition.owner = Some(self.controller.id.clone());
            }
        }
        status
    }

    /// A partition's ledger as it was last polled, unless the topic has started afresh since.
    pub(super) fn polled(self, name: &str, topic: &Topic, partition: i32) -> Option<&'a PartitionLedger> {
        let TopicView { ledger, partitions } = self.controller.ledger.topics.get(name)?;
        if ledger.log == topic.ledger.log { partitions.get(&partition) } else { None }
    }

    /// The newest ledger that is known of each partition. One that the last poll lacked is listed with no
    /// watermark, so that its lag still counts.
    fn partition_ledgers(self, name: &str, topic: &Topic, now_ms: Millis) -> Partitions {
        let mut ledgers = Partitions::new();
        for partition in 0..topic.ledger.partitions {
            let owned = topic.owned.get(&partition);
            let known = owned.map(|owned| &owned.ledger).or_else(|| self.polled(name, topic, partition));
            let mut ledger = known.cloned().unwrap_or_default();
            if let Some(end) = topic.ends.get(&partition) {
                ledger.end = end.seen.end;
            }
            if let Some(owned) = owned {
                if topic.has_all_partitions() {
                    owned.raise_watermark(&mut ledger);
                }
                owned.annotate(&mut ledger, now_ms);
            }
            ledgers.insert(partition, ledger);
        }
        ledgers
    }

    /// Whether it owns partitions, and has started the head lane of each.
    pub fn is_reading(self) -> bool {
        let mut owned = self.topics().flat_map(|(_, topic)| topic.owned.values()).peekable();
        owned.peek().is_some() && owned.all(|owned| owned.may_start)
    }

    /// Why this controller is not ready, if it is not. A standby with no partitions is ready.
    pub fn unreadiness(self) -> Option<&'static str> {
        if self.controller.phase > Phase::Run {
            Some("stopping")
        } else if !self.has_read_ledger() || self.retry_at(Activity::ReadLedger).is_some() {
            Some("the index cannot be reached")
        } else if !self.has_listed_topics() {
            Some("Kafka has not answered yet")
        } else {
            None
        }
    }

    /// After a stop: whether everything that was read has been written, sealed and archived.
    pub fn check_drained(self) -> Result<()> {
        let archiving = Activity::Job(JobKind::Archive);
        let error = (self.controller.failure.as_ref())
            .or_else(|| self.topics().find_map(|(_, topic)| topic.outages.error(archiving)))
            .or_else(|| self.controller.outages.error(Activity::PublishManifest));
        if let Some(error) = error {
            return Err(error.clone());
        }
        let is_drained = |topic: &Topic| {
            let is_archived = !topic.needs_archiving && !topic.is_doing(JobKind::Archive);
            // A failed cut drops its group's claims, and leaves their segments open.
            let has_nothing_open = topic.owned.is_empty() && topic.failures(JobKind::Cut) == 0;
            has_nothing_open || (topic.exit == Some(Exit::Released) && is_archived)
        };
        if self.topics().all(|(_, topic)| is_drained(topic)) { Ok(()) } else { Err(not_drained()) }
    }
}

pub fn not_drained() -> Error {
    Error::outage(
        "the segments could not all be sealed and archived",
        "Check the index and the store, and run again",
    )
}

fn bytes(topic: &Topic) -> usize {
    topic.bytes(LaneKind::Head) + topic.bytes(LaneKind::Backfill)
}

/// The outages as text, without those for which `status` has a field of its own.
fn describe(outages: &Outages<Activity>) -> Vec<String> {
    let listed = outages.iter().filter(|(activity, _)| {
        !matches!(
            activity,
            Activity::ReadLedger | Activity::ReadCommands | Activity::Reload | Activity::ExportMetrics
        )
    });
    listed.map(|(activity, error)| activity.describe(error)).unique().collect()
}

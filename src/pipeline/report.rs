//! What the board has to say to those outside the pipeline.

use std::collections::BTreeMap;

use super::shared::{Board, Phase, State};
use super::topic::{Bootstrap, Topic};
use crate::model::{Error, LaneKind, Millis, Result};
use crate::policy::ledger::topic::Partitions;
use crate::policy::ledger::view::LedgerView;
use crate::status::{Clock, MemoryStatus, Status, TopicMemory, TopicStatus};
use crate::telemetry::now_ms;

impl Board {
    /// The ledger's status, with this controller's own partitions as they are now.
    pub fn status(&self) -> Status {
        let (state, empty) = (self.lock(), LedgerView::default());
        let topics =
            state.topics.iter().map(|(name, topic)| self.topic_status(&state, name, topic)).collect();
        let mut status = Status::around(topics, state.snapshot.as_deref().unwrap_or(&empty), now_ms());
        status.control_error = state.control_error.clone().or(status.control_error);
        let (budget, memory) = (self.config.settings.budget, |topic: &Topic| TopicMemory {
            tablet_bytes: LaneKind::BOTH.map(|kind| topic.held_bytes(kind)).iter().sum(),
            scan_window_seconds: topic.window_ms().map(|ms| ms as f64 / 1000.0),
        });
        status.memory = Some(MemoryStatus {
            limit_bytes: budget.limit,
            tablet_limit_bytes: budget.tablets,
            tablet_bytes: self.room(&state).held,
            topics: state.topics.iter().map(|(name, topic)| (name.clone(), memory(topic))).collect(),
        });
        status.index_error = state.index_error.as_ref().map(Error::to_string);
        status
    }

    pub fn topic_status(&self, state: &State, name: &str, topic: &Topic) -> TopicStatus {
        let (clock, empty) = (Clock { now: now_ms(), started_ms: self.started_ms }, LedgerView::default());
        let snapshot = state.snapshot.as_deref().unwrap_or(&empty);
        let ledgers = ledgers(snapshot, name, topic, clock.now);
        let mut status =
            TopicStatus::of(name, &topic.ledger, &ledgers, snapshot, clock, topic.settings.jump.paused);
        for partition in
            status.partitions.iter_mut().filter(|status| topic.owned.contains_key(&status.partition))
        {
            partition.owner = Some(self.id.clone());
        }
        if !topic.retrying.is_empty() {
            status.retrying = topic.retrying.values().cloned().collect();
        }
        status
    }

    /// Each topic's recent samples: the time, index lag and completeness lag.
    pub fn lags(&self) -> BTreeMap<String, Vec<(Millis, f64, f64)>> {
        self.lock().lags.iter().map(|(name, lags)| (name.clone(), lags.iter().copied().collect())).collect()
    }

    /// Whether it owns partitions, and has started the head lane of each.
    pub fn is_reading(&self) -> bool {
        let state = self.lock();
        let mut owned = state.topics.values().flat_map(|topic| topic.owned.values()).peekable();
        owned.peek().is_some() && owned.all(|owned| owned.is_reviewed)
    }

    /// Why this controller is not ready, if it is not. A standby with no partitions is ready.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let state = self.lock();
        [
            (state.phase > Phase::Run, "stopping"),
            (state.snapshot.is_none() || state.index_error.is_some(), "the index cannot be reached"),
            (!state.has_surveyed, "Kafka has not answered yet"),
        ]
        .into_iter()
        .find_map(|(holds, reason)| holds.then_some(reason))
    }

    /// `Some` once every topic has either reached the ends seen at the start, with no gap, or cannot.
    pub fn caught_up(&self) -> Option<Result<()>> {
        let state = self.lock();
        let snapshot = state.snapshot.as_deref().filter(|_| state.has_surveyed)?;
        let mut result = Ok(());
        if snapshot.topics.is_empty() && !self.config.has_topics() {
            result = Err(Error::usage(
                "there is no topic to read",
                "Set stream.kafka.topic.name or stream.kafka.topic.pattern",
            ));
        }
        for (name, topic) in &state.topics {
            if !topic.in_kafka {
                let remedy = "Check its name, and that this user may describe it";
                result = result.and(Err(Error::conflict(format!("Kafka has no topic {name}"), remedy)));
            } else if topic.bootstrap != Bootstrap::Done {
                return None;
            } else if let Some(failure) = &topic.ledger.failure {
                result = result.and(Err(Error::conflict(
                    format!("topic {name} has stopped: {}", failure.cause),
                    &failure.remedy,
                )));
            } else if topic.ledger.stopped.is_none()
                && !(state.joined.contains(name) && self.has_arrived(snapshot, name, topic))
            {
                return None;
            }
        }
        Some(result)
    }

    fn has_arrived(&self, snapshot: &LedgerView, name: &str, topic: &Topic) -> bool {
        let is_idle = topic.halt.is_none()
            && !topic.work.is_indexing
            && (topic.owned.is_empty() || !topic.work.needs_indexes);
        let has_arrived = |partition: i32| {
            let elsewhere = || {
                let ledger = snapshot
                    .topics
                    .get(name)
                    .filter(|stored| stored.ledger.log == topic.ledger.log)?
                    .partitions
                    .get(&partition)?;
                let owner = ledger
                    .owner
                    .as_ref()
                    .filter(|owner| **owner != self.id && !topic.assigned.contains(&partition))?;
                snapshot.is_live(owner, now_ms()).then_some(ledger)
            };
            let ledger = topic.owned.get(&partition).map(|owned| &owned.ledger).or_else(elsewhere);
            ledger
                .zip(topic.first_ends.get(&partition))
                .is_some_and(|(ledger, end)| ledger.head >= *end && ledger.gaps.is_empty())
        };
        !topic.ledger.log.is_none() && is_idle && (0..topic.ledger.partitions).all(has_arrived)
    }
}

/// A partition that the last snapshot lacks counts as having no watermark, rather than not at all.
fn ledgers(snapshot: &LedgerView, name: &str, topic: &Topic, now: Millis) -> Partitions {
    let stored = snapshot
        .topics
        .get(name)
        .filter(|stored| stored.ledger.log == topic.ledger.log)
        .map(|stored| &stored.partitions);
    Partitions::from_iter((0..topic.ledger.partitions).map(|partition| {
        let owned = topic.owned.get(&partition);
        let mut ledger = owned
            .map(|owned| &owned.ledger)
            .or(stored.and_then(|stored| stored.get(&partition)))
            .cloned()
            .unwrap_or_default();
        if let Some(end) = topic.ends.get(&partition) {
            ledger.end = end.sighting.end;
        }
        owned.into_iter().for_each(|owned| owned.annotate(&mut ledger, now));
        (partition, ledger)
    }))
}

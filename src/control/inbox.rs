//! The thread that reads the control topic into the shards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::listener::Listener;
use super::message;
use super::shards::{Item, Shards};
use crate::config::{Config, Settings};
use crate::index::Identity;
use crate::kafka::{Bound, Clients, Cluster, Fetched};
use crate::model::{Error, Offset, Record, Result};
use crate::policy::ledger::cursor::Delivery;
use crate::scheduler::Activity;
use crate::telemetry::metrics::COMMANDS;

const POLL: Duration = Duration::from_millis(100);
/// How often the topic is looked at again, in case it was deleted, made again or given more partitions.
const RECHECK: Duration = Duration::from_secs(5);
const FULL_WAIT: Duration = Duration::from_secs(1);

pub struct Inbox {
    pub config: Arc<Config>,
    pub identity: Identity,
    pub clients: Clients,
    pub cluster: Cluster,
    pub shards: Arc<Shards>,
    /// Set once the commands that were there at the start have been dealt with, or cannot be read.
    pub has_read_backlog: Arc<AtomicBool>,
    pub listener: Arc<dyn Listener>,
}

#[derive(PartialEq)]
pub struct ControlTopic {
    pub id: String,
    pub partitions: i32,
}

/// What one poll has come to.
enum Polled {
    /// A partition is read up to this offset.
    ReadTo(i32, Offset),
    /// The shard of this partition is full, so the command at this offset must be read again later.
    Full(i32, Offset),
    Nothing,
}

/// A partition that waits for room in its shard.
struct Paused {
    partition: i32,
    next: Offset,
    until: Instant,
}

/// Finds the control topic, and creates it if need be.
pub fn find_topic(settings: &Settings, clients: &Clients, cluster: &Cluster) -> Result<ControlTopic> {
    let name = settings.control_topic.as_str();
    if cluster.partitions(name)?.is_none() {
        clients.create_topic(name, settings.control_shards)?;
    }
    // A broker may take a moment to hear of a new topic.
    let deadline = Instant::now() + clients.request_timeout;
    loop {
        let are_led = |count: &i32| {
            cluster
                .offsets((0..*count).map(|at| (name, at)), Bound::End)
                .is_ok_and(|ends| ends.len() == *count as usize)
        };
        if let Some(partitions) = cluster.partitions(name)?.filter(are_led)
            && let Some(id) = cluster.topic_ids(&[name])?.remove(name)
        {
            return Ok(ControlTopic { id, partitions });
        }
        if Instant::now() > deadline {
            return Err(Error::outage(
                format!("{name} cannot be seen, or has a partition with no leader"),
                "Check the brokers, and grant Freshet's user Describe, Read and Write on it",
            ));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Inbox {
    pub fn run(self) {
        while !self.shards.is_closed() {
            let Err(error) = self.read() else { continue };
            let error = error.at(format!("control topic {}", self.config.settings.control_topic));
            let retry_at = self.listener.tried(Activity::ReadCommands, Err(error));
            self.has_read_backlog.store(true, Ordering::Release);
            std::thread::sleep(retry_at.map_or(POLL, |at| at.saturating_duration_since(Instant::now())));
        }
    }

    /// Reads the control topic until it changes or the shards close. It reads from the start, which is safe because
    /// each topic's cursor passes over the commands that have run.
    fn read(&self) -> Result<()> {
        let settings = &self.config.settings;
        let topic = settings.control_topic.as_str();
        let found = find_topic(settings, &self.clients, &self.cluster)?;
        self.shards.start(found.partitions);
        let offsets =
            |bound| self.cluster.offsets((0..found.partitions).map(|partition| (topic, partition)), bound);
        let starts = offsets(Bound::Start)?;
        let ends = offsets(Bound::StableEnd)?;
        if starts.len() < found.partitions as usize {
            return Err(Error::outage("some of its partitions have no leader", "Check Kafka's brokers"));
        }
        let mut fetcher = self.clients.small_fetcher()?;
        fetcher.start(topic, starts.iter().map(|((_, partition), start)| (*partition, *start)))?;
        // Where the backlog ends, in each partition that has one.
        let mut backlog: BTreeMap<i32, Offset> = BTreeMap::new();
        for (place @ (_, partition), start) in &starts {
            let end = ends.get(place).copied().unwrap_or(Offset::MAX);
            if end > *start {
                backlog.insert(*partition, end);
            }
        }
        let mut paused: Vec<Paused> = Vec::new();
        let mut recheck_at = Instant::now() + RECHECK;
        while !self.shards.is_closed() {
            if backlog.is_empty() && !self.has_read_backlog.load(Ordering::Acquire) && self.shards.is_idle() {
                self.has_read_backlog.store(true, Ordering::Release);
            }
            let timeout = if self.has_read_backlog.load(Ordering::Acquire) { POLL } else { POLL / 20 };
            match fetcher.poll(timeout, |fetched| self.take(fetched, &found.id)).transpose()? {
                Some(Polled::ReadTo(partition, next)) => {
                    self.listener.tried(Activity::ReadCommands, Ok(()));
                    backlog.retain(|other, end| *other != partition || next < *end);
                }
                Some(Polled::Full(partition, next)) => {
                    fetcher.stop(topic, [partition])?;
                    paused.push(Paused { partition, next, until: Instant::now() + FULL_WAIT });
                }
                Some(Polled::Nothing) | None => {}
            }
            let now = Instant::now();
            let resumed = paused.extract_if(.., |paused| paused.until <= now);
            fetcher.start(topic, resumed.map(|paused| (paused.partition, paused.next)))?;
            if now >= recheck_at {
                recheck_at = now + RECHECK;
                if find_topic(settings, &self.clients, &self.cluster)? != found {
                    break;
                }
            }
        }
        Ok(())
    }

    fn take(&self, fetched: Fetched<'_>, control_id: &str) -> Result<Polled> {
        match fetched {
            Fetched::Record(_, record, _) if self.queue(&record, control_id) => {
                Ok(Polled::ReadTo(record.partition, record.offset + 1))
            }
            Fetched::Record(_, record, _) => Ok(Polled::Full(record.partition, record.offset)),
            Fetched::End((_, partition), offset) => Ok(Polled::ReadTo(partition, offset)),
            Fetched::OutOfRange(_) => {
                Err(Error::outage("its offsets have changed", "It is read again from its start"))
            }
            Fetched::Denied(_, error) | Fetched::Unreadable(_, error) => Err(error),
            Fetched::Trouble(..) | Fetched::Nothing => Ok(Polled::Nothing),
        }
    }

    /// Returns false if the record's shard has no room.
    fn queue(&self, record: &Record<'_>, control_id: &str) -> bool {
        let timestamp_ms = record.timestamp_ms.unwrap_or(0);
        match message::decode(record.value.unwrap_or_default(), timestamp_ms) {
            // A new index must not replay what was meant for an earlier one of the same group.
            Ok(message::Received { command, index_id })
                if index_id == self.identity.id
                    || (index_id.is_empty() && timestamp_ms >= self.identity.created_ms) =>
            {
                let delivery = Delivery {
                    control_id: control_id.to_owned(),
                    partition: record.partition,
                    offset: record.offset,
                };
                self.shards.push(record.partition, Item { delivery, command })
            }
            Ok(_) => true,
            Err(error) => {
                tracing::warn!(
                    partition = record.partition,
                    offset = record.offset.0,
                    "skipping a control message: {error}"
                );
                COMMANDS.add(["garbled"], 1);
                true
            }
        }
    }
}

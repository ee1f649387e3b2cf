//! The thread that reads the control topic into the shards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::shards::{Item, Shards};
use super::{Control, Listener, message};
use crate::config::{Config, Settings};
use crate::index::Identity;
use crate::kafka::{Bound, Clients, Cluster, Fetched};
use crate::model::{Error, Record, Result};
use crate::policy::control::command::Delivery;
use crate::telemetry::metrics::COMMANDS;

const POLL: Duration = Duration::from_millis(100);
/// How often the topic is looked at again, in case it was deleted, made again or given more partitions.
const RECHECK: Duration = Duration::from_secs(5);
const FULL_WAIT: Duration = Duration::from_secs(1);

pub struct Inbox {
    config: Arc<Config>,
    identity: Identity,
    clients: Clients,
    cluster: Cluster,
    shards: Arc<Shards>,
    has_read_backlog: Arc<AtomicBool>,
    listener: Arc<dyn Listener>,
}

/// The control topic's id and its number of partitions.
type Found = (String, i32);

/// Finds the control topic, and creates it if need be.
pub fn find_topic(settings: &Settings, clients: &Clients, cluster: &Cluster) -> Result<Found> {
    let name = settings.control_topic.as_str();
    if cluster.partitions(name)?.is_none() {
        clients.create_topic(name, settings.control_shards, &[])?;
    }
    // A broker may take a moment to hear of a new topic.
    let deadline = Instant::now() + Duration::from_secs(3);
    loop {
        let are_led = |count: &i32| {
            cluster
                .offsets((0..*count).map(|at| (name, at)), Bound::End)
                .is_ok_and(|ends| ends.len() == *count as usize)
        };
        if let Some(partitions) = cluster.partitions(name)?.filter(are_led)
            && let Some(id) = cluster.topic_ids(&[name])?.remove(name)
        {
            return Ok((id, partitions));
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
    pub fn new(
        config: &Arc<Config>,
        identity: &Identity,
        clients: &Clients,
        control: &Control,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            identity: identity.clone(),
            clients: clients.clone(),
            cluster: clients.cluster()?,
            shards: control.shards.clone(),
            has_read_backlog: control.has_read_backlog.clone(),
            listener,
        })
    }

    pub fn spawn(self) -> Result<()> {
        let thread = std::thread::Builder::new().name("control".into()).spawn(move || {
            let mut last_cause = String::new();
            while !self.shards.is_closed() {
                let Err(error) = self.read() else { continue };
                let error = error.at(format!("control topic {}", self.config.settings.control_topic));
                if std::mem::replace(&mut last_cause, error.cause.clone()) != error.cause {
                    tracing::warn!("commands cannot be read, which holds up no topic: {error}");
                }
                self.listener.trouble(Some(&error));
                self.has_read_backlog.store(true, Ordering::Release);
                std::thread::sleep(RECHECK / 2);
            }
        });
        thread.map(drop).map_err(|error| Error::outage(error, "Raise the limit on threads"))
    }

    /// Reads from the start, since cursors make that safe, until the topic changes or the shards close.
    fn read(&self) -> Result<()> {
        let settings = &self.config.settings;
        let topic = settings.control_topic.as_str();
        let found = find_topic(settings, &self.clients, &self.cluster)?;
        self.shards.start(found.1);
        let offsets = |bound| self.cluster.offsets((0..found.1).map(|partition| (topic, partition)), bound);
        let (starts, ends) = (offsets(Bound::Start)?, offsets(Bound::StableEnd)?);
        if starts.len() < found.1 as usize {
            return Err(Error::outage("some of its partitions have no leader", "Check Kafka's brokers"));
        }
        let mut fetcher = self.clients.small_fetcher()?;
        fetcher.start(topic, starts.iter().map(|((_, partition), start)| (*partition, *start)))?;
        let unread = starts.iter().filter(|(place, start)| ends.get(*place).is_none_or(|end| end > *start));
        let mut unread: BTreeMap<i32, i64> =
            unread.map(|(place, _)| (place.1, ends.get(place).copied().unwrap_or(i64::MAX))).collect();
        // Partitions whose shard is full, with the offset to go on from, and when.
        let mut held: BTreeSet<(Instant, i32, i64)> = BTreeSet::new();
        let mut recheck_at = Instant::now() + RECHECK;
        while !self.shards.is_closed() {
            if unread.is_empty() && !self.has_read_backlog.load(Ordering::Acquire) && self.shards.is_idle() {
                self.has_read_backlog.store(true, Ordering::Release);
            }
            let timeout = if self.has_read_backlog.load(Ordering::Acquire) { POLL } else { POLL / 20 };
            let mut refused = None;
            let polled = fetcher.poll(timeout, |fetched| self.take(fetched, &found.0, &mut refused));
            if let Some((partition, offset)) = refused {
                fetcher.stop(topic, [partition])?;
                held.insert((Instant::now() + FULL_WAIT, partition, offset));
            }
            if let Some((partition, next)) = polled.transpose()?.flatten() {
                self.listener.trouble(None);
                unread.retain(|other, end| *other != partition || next < *end);
            }
            let now = Instant::now();
            fetcher.start(
                topic,
                held.extract_if(.., |(until, ..)| *until <= now)
                    .map(|(_, partition, offset)| (partition, offset)),
            )?;
            if now >= recheck_at {
                recheck_at = now + RECHECK;
                if find_topic(settings, &self.clients, &self.cluster)? != found {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns how far a partition has now been read. If a record's shard is full, sets `refused` to its place.
    fn take(
        &self,
        fetched: Fetched<'_>,
        control_id: &str,
        refused: &mut Option<(i32, i64)>,
    ) -> Result<Option<(i32, i64)>> {
        match fetched {
            Fetched::Record(_, record) if !self.queue(&record, control_id) => {
                *refused = Some((record.partition, record.offset));
                Ok(None)
            }
            Fetched::Record(_, record) => Ok(Some((record.partition, record.offset + 1))),
            Fetched::End((_, partition), offset) => Ok(Some((partition, offset))),
            Fetched::OutOfRange(_) => {
                Err(Error::outage("its offsets have changed", "It is read again from its start"))
            }
            Fetched::Denied(error) | Fetched::Unreadable(_, error) => Err(error),
            Fetched::Trouble(_) | Fetched::Nothing => Ok(None),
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
                self.shards
                    .push(record.partition, &command.topic.clone(), Item::Command(delivery, command))
                    .is_ok()
            }
            Ok(_) => true,
            Err(error) => {
                tracing::warn!(
                    partition = record.partition,
                    offset = record.offset,
                    "passing over a control message: {error}"
                );
                COMMANDS.add(["garbled"], 1);
                true
            }
        }
    }
}

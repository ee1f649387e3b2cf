//! One of librdkafka's consumers, as a fetcher uses it: its settings, and its assignment.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use itertools::Itertools;
use rdkafka::TopicPartitionList;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::Metadata;

use super::clients::{Clients, FAILOVER, Logger, create, outage};
use super::fetch_size::{MESSAGE_OVERHEAD, MIN_FETCH_BYTES};
use super::ffi::{self, Queue};
use super::topic_ids::{DEBUG_CONTEXT, TopicIds};
use crate::model::{Anchor, Offset, Result};

/// How long a broker may keep a fetch that has nothing to return. A partition that is started, or that was
/// left out while the queue was full, must wait for that fetch to end. So this is short.
pub const FETCH_WAIT: Duration = Duration::from_millis(200);
/// Partitions that advance together are paused and started all the time, and all wait for the one that was started last.
const IN_STEP_FETCH_WAIT: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    queue_bytes: usize,
    /// For the fetches that are under way when the queue fills, once they are decompressed.
    pub in_flight_bytes: usize,
    fetch_wait: Duration,
    /// One partition may fill a fetch divided by this.
    spread: usize,
}

pub struct FetchClient {
    /// These two must be dropped before the consumer, so they are declared first.
    pub queue: Queue,
    /// Only the fetchers of a pool have them, since only those are read for as long as they live.
    pub topic_ids: Option<TopicIds>,
    pub consumer: Arc<BaseConsumer<Logger>>,
    /// That of the credentials which it was made with.
    pub generation: u64,
    /// Every topic that this consumer has been assigned.
    topics: HashSet<String>,
    /// Those whose metadata it has yet to ask for.
    pub new_topics: Vec<String>,
}

impl Limits {
    pub fn of_prefetch(prefetch: usize, fetch_wait: Duration) -> Self {
        let queue_bytes = prefetch / 3;
        Self { queue_bytes, in_flight_bytes: prefetch - queue_bytes, fetch_wait, spread: 1 }
    }

    pub fn with_spread(self, spread: usize) -> Self {
        Self { spread, ..self }
    }

    /// For partitions that must advance together. A fetch takes a little from each of several, and less is prefetched,
    /// since pausing a partition throws its prefetch away.
    pub fn in_step(self) -> Self {
        Self {
            queue_bytes: self.queue_bytes / 4,
            in_flight_bytes: self.in_flight_bytes / 4,
            spread: 4,
            fetch_wait: IN_STEP_FETCH_WAIT,
        }
    }
}

impl FetchClient {
    pub fn new(
        clients: &Clients,
        limits: Limits,
        fetch_bytes: usize,
        on_arrival: Option<SyncSender<()>>,
    ) -> Result<Self> {
        let Limits { queue_bytes, fetch_wait, spread, .. } = limits;
        let partition_bytes = (fetch_bytes / spread).max(MIN_FETCH_BYTES).to_string();
        let wait_ms = fetch_wait.as_millis().to_string();
        let fetch_bytes = fetch_bytes.to_string();
        let queued_kib = (queue_bytes / 1024).clamp(1, 1 << 20).to_string();
        let queued_messages = (queue_bytes / MESSAGE_OVERHEAD).clamp(1, 1 << 20).to_string();
        let defaults = [
            ("fetch.max.bytes", fetch_bytes.as_str()),
            ("max.partition.fetch.bytes", &partition_bytes),
            ("queued.min.messages", &queued_messages),
            // This also limits the size of one batch after decompression.
            ("receive.message.max.bytes", "1000000000"),
            ("queued.max.messages.kbytes", &queued_kib),
            // By default, fetching pauses for a whole second each time that the queue fills.
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "100"),
            ("fetch.wait.max.ms", &wait_ms),
            ("check.crcs", "true"),
        ];
        let fixed = [
            ("group.id", clients.group()),
            ("auto.offset.reset", "error"),
            ("enable.auto.offset.store", "false"),
            // This is meant for producers, but librdkafka refuses a fetch limit below it.
            ("message.max.bytes", "1000"),
        ];
        let generation = clients.credentials_generation();
        let mut config = clients.config(&[&defaults[..], &FAILOVER].concat(), &fixed);
        let is_pooled = on_arrival.is_some();
        if is_pooled {
            config.set("debug", clients.passed("debug").into_iter().chain([DEBUG_CONTEXT.into()]).join(","));
            config.set_log_level(RDKafkaLogLevel::Debug);
        }
        let mut consumer: BaseConsumer<Logger> = create(&config, Logger::default())?;
        if let Some(on_arrival) = on_arrival {
            // If the channel is full, a signal is waiting already.
            consumer.set_nonempty_callback(move || _ = on_arrival.try_send(()));
        }
        let consumer = clients.sign_in(consumer);
        let queue = Queue::of_consumer(consumer.client()).ok_or_else(|| outage("no consumer queue"))?;
        let mut topic_ids = None;
        if is_pooled {
            let log = Queue::of_log(consumer.client()).ok_or_else(|| outage("no log queue"))?;
            topic_ids = Some(TopicIds::new(log, clients.is_debugging()));
        }
        Ok(Self { queue, topic_ids, consumer, generation, topics: HashSet::new(), new_topics: Vec::new() })
    }

    /// Assigns topics and partitions, each from an offset.
    pub fn assign<'a>(&mut self, places: impl Iterator<Item = (&'a str, i32, Offset)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (topic, partition, offset) in places {
            if !self.topics.contains(topic) {
                self.topics.insert(topic.to_owned());
                self.new_topics.push(topic.to_owned());
            }
            add(&mut list, topic, partition, offset)?;
        }
        self.consumer.incremental_assign(&list).map_err(outage)
    }

    pub fn unassign(&self, topic: &str, partitions: &[i32]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for &partition in partitions {
            list.add_partition(topic, partition);
        }
        self.consumer.incremental_unassign(&list).map_err(outage)
    }

    /// Moves an assigned partition to an offset. Unlike a seek, this also works once its last offset was out of range.
    pub fn reassign(&self, topic: &str, partition: i32, offset: Offset) -> Result<()> {
        self.unassign(topic, &[partition])?;
        let mut list = TopicPartitionList::new();
        add(&mut list, topic, partition, offset)?;
        self.consumer.incremental_assign(&list).map_err(outage)
    }

    /// Moves a partition that is being fetched to just after an anchor. librdkafka then asks the broker where that leader's
    /// epoch ends, and reports a truncation if that is sooner. It does so for a seek, but not for an assignment.
    pub fn seek_past(&self, topic: &str, partition: i32, anchor: Anchor) -> Result<()> {
        let mut list = TopicPartitionList::new();
        add(&mut list, topic, partition, anchor.offset + 1)?;
        ffi::set_leader_epoch(&mut list, anchor.leader_epoch);
        self.consumer.seek_partitions(list, Duration::ZERO).map(drop).map_err(outage)
    }

    /// Asks for the new topics' metadata, which librdkafka would otherwise do up to a second later. Returns
    /// the answer if it came in time.
    ///
    /// A request waits for the fetch that is under way, so all the topics share one. `fetch_metadata` takes
    /// only one topic, or else asks for all that the cluster has.
    #[cold]
    pub fn look_up_new_topics(&mut self) -> Option<Metadata> {
        let only_topic = self.new_topics.drain(..).exactly_one().ok();
        self.consumer.fetch_metadata(only_topic.as_deref(), Duration::from_millis(200)).ok()
    }
}

fn add(list: &mut TopicPartitionList, topic: &str, partition: i32, offset: Offset) -> Result<()> {
    list.add_partition(topic, partition).set_offset(rdkafka::Offset::Offset(offset.0)).map_err(outage)
}

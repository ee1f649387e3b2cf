//! A consumer that reads the partitions that its caller assigns, from the offsets that its caller gives.
//!
//! It never joins the group or commits, so it can stop polling for as long as it likes. To pause a
//! partition or to seek within it, stop it and start it again.
//!
//! librdkafka fixes the size and the wait of fetches when a consumer is made, so a fetcher replaces its
//! consumer to change either, or its credentials; [`FetchSize`] chooses the size. Callers do not notice: the new
//! consumer is assigned the same partitions, each from the offset after the last that was delivered.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::metadata::Metadata;

use super::clients::{Clients, FAILOVER, Logger, create, outage};
use super::fetch_size::{FetchSize, MESSAGE_OVERHEAD, MIN_FETCH_BYTES};
use super::fetched::Fetched;
use super::ffi::Queue;
use crate::model::{Error, Offset, OffsetRange, Record, Result};
use crate::policy::jump::Oldest;

/// How long [`Fetcher::read`] waits without progress before it fails.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the old consumer stays in use after an attempt to replace it has failed.
const REPLACE_BACKOFF: Duration = Duration::from_secs(1);
/// How long a broker may keep a fetch that has nothing to return. A partition that is started, or that was
/// left out while the queue was full, must wait for that fetch to end. So this is short.
pub(super) const FETCH_WAIT: Duration = Duration::from_millis(200);
/// Partitions that advance together are paused and started all the time, and all wait for the one that was started last.
const IN_STEP_FETCH_WAIT: Duration = Duration::from_millis(20);

pub struct Fetcher {
    clients: Clients,
    limits: Limits,
    fetch_size: FetchSize,
    /// Signalled when something arrives in the empty queue, for a caller that waits on several fetchers.
    on_arrival: Option<SyncSender<()>>,
    client: Client,
    positions: Positions,
    /// When to replace the consumer. `None` while it has the limits and the fetch size that are wanted.
    replace_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Limits {
    queue_bytes: usize,
    /// For the fetches that are under way when the queue fills, once they are decompressed.
    in_flight_bytes: usize,
    fetch_wait: Duration,
    /// One partition may fill a fetch divided by this.
    spread: usize,
}

/// One librdkafka consumer.
struct Client {
    /// It must be dropped before the consumer, so it is declared first.
    queue: Queue,
    consumer: Arc<BaseConsumer<Logger>>,
    /// That of the credentials which it was made with.
    generation: u64,
    /// Every topic that this consumer has been assigned.
    topics: HashSet<String>,
    /// Those whose metadata it has yet to ask for.
    new_topics: Vec<String>,
}

/// The next offset to deliver from each partition that is assigned, by topic and partition.
#[derive(Default)]
struct Positions(BTreeMap<String, BTreeMap<i32, Offset>>);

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

impl Clients {
    /// A fetcher that holds about `prefetch` bytes. A larger batch still comes through whole.
    pub fn fetcher(&self, prefetch: usize) -> Result<Fetcher> {
        Fetcher::new(self, Limits::of_prefetch(prefetch, FETCH_WAIT), None)
    }

    /// A fetcher that always fetches one batch at a time, for reading a few records.
    pub fn small_fetcher(&self) -> Result<Fetcher> {
        Fetcher::new(self, Limits { in_flight_bytes: 0, ..Limits::of_prefetch(1 << 20, FETCH_WAIT) }, None)
    }
}

impl Fetcher {
    pub(super) fn new(clients: &Clients, limits: Limits, on_arrival: Option<SyncSender<()>>) -> Result<Self> {
        let fetch_size = FetchSize::new(limits.in_flight_bytes);
        Ok(Self {
            client: Client::new(clients, limits, fetch_size.bytes(), on_arrival.clone())?,
            clients: clients.clone(),
            limits,
            fetch_size,
            on_arrival,
            positions: Positions::default(),
            replace_at: None,
        })
    }

    /// They take effect at the next poll.
    pub(super) fn set_limits(&mut self, limits: Limits) {
        if limits == self.limits {
            return;
        }
        self.limits = limits;
        self.fetch_size.set_budget(limits.in_flight_bytes);
        self.replace_at = Some(Instant::now());
    }

    #[cfg(test)]
    pub(super) fn limits_in_force(&self) -> Option<Limits> {
        self.replace_at.is_none().then_some(self.limits)
    }

    /// Assigns partitions, each with the first offset to deliver. None of them may be assigned already.
    pub fn start(&mut self, topic: &str, offsets: impl IntoIterator<Item = (i32, Offset)>) -> Result<()> {
        let offsets: BTreeMap<i32, Offset> = offsets.into_iter().collect();
        if offsets.is_empty() {
            return Ok(());
        }
        self.client.assign([(topic, &offsets)])?;
        self.positions.insert(topic, offsets);
        if self.fetch_size.add_topic(topic) {
            self.replace_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Unassigns partitions. Nothing that was prefetched for them is delivered after this returns.
    pub fn stop(&mut self, topic: &str, partitions: impl IntoIterator<Item = i32>) -> Result<()> {
        let partitions: Vec<i32> = partitions.into_iter().collect();
        if partitions.is_empty() {
            return Ok(());
        }
        self.client.unassign(topic, &partitions)?;
        self.positions.remove(topic, &partitions);
        Ok(())
    }

    /// Passes the next event to `handle`, or returns `None` if none comes in time. Between a partition's
    /// start and its stop, each of its records is delivered once, in order. The first poll after a new topic
    /// has been started may take 200 ms longer than `timeout`, to look it up.
    #[inline]
    pub fn poll<T>(&mut self, timeout: Duration, handle: impl FnOnce(Fetched<'_>) -> T) -> Option<T> {
        if self.client.generation != self.clients.credentials_generation() {
            self.replace_at.get_or_insert_with(Instant::now);
        }
        if self.replace_at.is_some_and(|at| at <= Instant::now()) {
            self.replace_client();
        }
        if !self.client.new_topics.is_empty() {
            self.look_up_new_topics();
        }
        let mut event = self.client.queue.poll(timeout)?;
        if let Some(message) = event.message() {
            let topic = message.topic();
            let record = message.record();
            self.positions.advance(topic, record.partition, record.offset + 1);
            if self.fetch_size.observe(&record) {
                self.replace_at = Some(Instant::now());
            }
            return Some(handle(Fetched::Record(topic, record)));
        }
        let Some(error) = event.error() else {
            tracing::debug!("librdkafka: {}", event.log_line().unwrap_or_default());
            return Some(handle(Fetched::Nothing));
        };
        let fetched = Fetched::from(error);
        if let Fetched::End((topic, partition), offset) = &fetched {
            self.positions.advance(topic, *partition, *offset);
        }
        Some(handle(fetched))
    }

    #[cold]
    fn look_up_new_topics(&mut self) {
        let known_brokers = self.clients.known_brokers();
        if let Some(metadata) = self.client.look_up_new_topics() {
            known_brokers.learn(&metadata);
        }
        // If no answer came in time, another client may have had one.
        if let Some(count) = known_brokers.count() {
            self.fetch_size.set_brokers(count);
        }
    }

    /// The old consumer is given up only once the new one has the whole assignment, so a failure loses nothing.
    #[cold]
    fn replace_client(&mut self) {
        let new = match self.new_client() {
            Ok(new) => new,
            Err(error) => {
                tracing::debug!("the consumer cannot be replaced yet: {error}");
                self.replace_at = Some(Instant::now() + REPLACE_BACKOFF);
                return;
            }
        };
        self.replace_at = None;
        let old = std::mem::replace(&mut self.client, new);
        // Closing a consumer has no deadline, so the caller must not wait for it.
        std::thread::spawn(move || drop(old));
    }

    fn new_client(&self) -> Result<Client> {
        let mut client =
            Client::new(&self.clients, self.limits, self.fetch_size.bytes(), self.on_arrival.clone())?;
        client.assign(self.positions.0.iter().map(|(topic, offsets)| (topic.as_str(), offsets)))?;
        Ok(client)
    }

    /// A partition's offsets from its log start offset to its last stable offset.
    pub fn extent(&self, topic: &str, partition: i32) -> Result<OffsetRange> {
        let watermarks =
            self.client.consumer.fetch_watermarks(topic, partition, self.clients.request_timeout);
        let (low, high) = watermarks.map_err(outage)?;
        Ok(OffsetRange::new(Offset(low), Offset(high)))
    }

    /// Passes the records in a range to `each`, in order, until it returns false or fails. The range must
    /// lie within the partition's extent, and no partition may be assigned.
    pub fn read(
        &mut self,
        topic: &str,
        partition: i32,
        range: OffsetRange,
        each: impl FnMut(&Record<'_>) -> Result<bool>,
    ) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.start(topic, [(partition, range.from)])?;
        let result = self.read_assigned(range, each);
        self.stop(topic, [partition])?;
        result.map_err(|error| error.at(format!("topic {topic}, partition {partition}")))
    }

    fn read_assigned(
        &mut self,
        range: OffsetRange,
        mut each: impl FnMut(&Record<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut next = range.from;
        let mut advanced_at = Instant::now();
        let mut trouble = outage("no records came");
        while next < range.to {
            // The offset that the event brings the read to, which is the range's end if it is to stop.
            let reached = self.poll(Duration::from_millis(100), |fetched| match fetched {
                Fetched::Record(_, record) => {
                    let goes_on = record.offset < range.to && each(&record)?;
                    Ok(if goes_on { record.offset + 1 } else { range.to })
                }
                Fetched::End(_, offset) => Ok(offset),
                Fetched::OutOfRange(_) => {
                    Err(Error::outage(format!("Kafka no longer has offset {next}"), "Try again"))
                }
                Fetched::Unreadable(_, error) | Fetched::Denied(_, error) => Err(error),
                Fetched::Trouble(_, error) => {
                    trouble = error;
                    Ok(next)
                }
                Fetched::Nothing => Ok(next),
            });
            let reached = reached.unwrap_or(Ok(next))?;
            if reached > next {
                next = reached;
                advanced_at = Instant::now();
            } else if advanced_at.elapsed() > READ_TIMEOUT {
                return Err(trouble);
            }
        }
        Ok(())
    }

    /// The first record at or after each partition's offset, or `None` if only transaction markers follow.
    /// A partition is left out if its offset is out of range, or if it gave no answer in time. No partition
    /// may be assigned.
    pub fn peek(
        &mut self,
        topic: &str,
        offsets: &[(i32, Offset)],
        timeout: Duration,
    ) -> Result<HashMap<i32, Option<Oldest>>> {
        self.start(topic, offsets.iter().copied())?;
        let mut waiting: HashSet<i32> = offsets.iter().map(|(partition, _)| *partition).collect();
        let mut found = HashMap::new();
        let deadline = Instant::now() + timeout;
        while !waiting.is_empty() && Instant::now() < deadline {
            let answered = self.poll(Duration::from_millis(20), |fetched| match fetched {
                Fetched::Record(_, record) => {
                    let oldest = Oldest {
                        timestamp_ms: record.timestamp_ms.unwrap_or(0),
                        bytes: record.bytes() as u64,
                    };
                    found.entry(record.partition).or_insert(Some(oldest));
                    Some(record.partition)
                }
                Fetched::End((_, partition), _) => {
                    found.entry(partition).or_insert(None);
                    Some(partition)
                }
                Fetched::OutOfRange((_, partition)) => Some(partition),
                Fetched::Unreadable(..) | Fetched::Trouble(..) | Fetched::Denied(..) | Fetched::Nothing => {
                    None
                }
            });
            if let Some(partition) = answered.flatten()
                && waiting.remove(&partition)
            {
                self.stop(topic, [partition])?;
            }
        }
        self.stop(topic, waiting)?;
        Ok(found)
    }
}

impl Client {
    fn new(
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
        let config = clients.config(&[&defaults[..], &FAILOVER].concat(), &fixed);
        let mut consumer: BaseConsumer<Logger> = create(&config, Logger::default())?;
        if let Some(on_arrival) = on_arrival {
            // If the channel is full, a signal is waiting already.
            consumer.set_nonempty_callback(move || _ = on_arrival.try_send(()));
        }
        let consumer = clients.sign_in(consumer);
        let queue = Queue::of_consumer(consumer.client()).ok_or_else(|| outage("no consumer queue"))?;
        Ok(Self { queue, consumer, generation, topics: HashSet::new(), new_topics: Vec::new() })
    }

    fn assign<'a>(
        &mut self,
        topics: impl IntoIterator<Item = (&'a str, &'a BTreeMap<i32, Offset>)>,
    ) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (topic, offsets) in topics {
            if self.topics.insert(topic.to_owned()) {
                self.new_topics.push(topic.to_owned());
            }
            for (&partition, &offset) in offsets {
                list.add_partition(topic, partition)
                    .set_offset(rdkafka::Offset::Offset(offset.0))
                    .map_err(outage)?;
            }
        }
        self.consumer.incremental_assign(&list).map_err(outage)
    }

    fn unassign(&self, topic: &str, partitions: &[i32]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for &partition in partitions {
            list.add_partition(topic, partition);
        }
        self.consumer.incremental_unassign(&list).map_err(outage)
    }

    /// Asks for the new topics' metadata, which librdkafka would otherwise do up to a second later. Returns
    /// the answer if it came in time.
    ///
    /// A request waits for the fetch that is under way, so all the topics share one. `fetch_metadata` takes
    /// only one topic, or else asks for all that the cluster has.
    #[cold]
    fn look_up_new_topics(&mut self) -> Option<Metadata> {
        let only_topic = self.new_topics.drain(..).exactly_one().ok();
        self.consumer.fetch_metadata(only_topic.as_deref(), Duration::from_millis(200)).ok()
    }
}

impl Positions {
    fn insert(&mut self, topic: &str, offsets: BTreeMap<i32, Offset>) {
        self.0.entry(topic.to_owned()).or_default().extend(offsets);
    }

    fn remove(&mut self, topic: &str, partitions: &[i32]) {
        let Some(offsets) = self.0.get_mut(topic) else { return };
        for partition in partitions {
            offsets.remove(partition);
        }
        if offsets.is_empty() {
            self.0.remove(topic);
        }
    }

    #[inline]
    fn advance(&mut self, topic: &str, partition: i32, to: Offset) {
        if let Some(next) = self.0.get_mut(topic).and_then(|offsets| offsets.get_mut(&partition)) {
            *next = to.max(*next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::kafka::cluster::Bound;
    use crate::kafka::demo::InProcessCluster;
    use crate::kafka::fetch_size::MIN_FETCH_BYTES;
    use crate::kafka::partition::Partition;

    type Delivered = BTreeMap<Partition, Vec<Offset>>;

    fn poll_until(
        fetcher: &mut Fetcher,
        delivered: &mut Delivered,
        is_done: impl Fn(&Fetcher, &Delivered) -> bool,
    ) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_done(fetcher, delivered) {
            assert!(Instant::now() < deadline, "the records did not come");
            fetcher.poll(Duration::from_millis(20), |fetched| {
                if let Fetched::Record(topic, record) = fetched {
                    delivered.entry((topic.to_owned(), record.partition)).or_default().push(record.offset);
                }
            });
        }
    }

    #[test]
    fn a_new_consumer_goes_on_where_the_old_one_was_and_leaves_stopped_partitions_alone() {
        let kafka = InProcessCluster::start(&[("a", 3), ("b", 1)]).unwrap();
        let config = Config::load(None, &[format!("stream.kafka.broker.list={}", kafka.brokers())]).unwrap();
        let clients = Clients::new(&config.settings.kafka).unwrap();
        let feeder = clients.feeder().unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for key in 0..6000 {
            let value: String = (0..200).map(|_| random.alphanumeric()).collect();
            feeder.send(if key % 6 == 0 { "b" } else { "a" }, &key.to_string(), &value).unwrap();
        }
        feeder.flush().unwrap();
        let partitions = [("a", 0), ("a", 1), ("b", 0)];
        let ends = clients.clone().patient().cluster().unwrap().offsets(partitions, Bound::End).unwrap();
        assert_eq!(ends.len(), 3);

        // The first sample makes fetches larger, while the old consumer still has records in its queue.
        let mut fetcher = clients.fetcher(16 << 20).unwrap();
        let mut delivered = Delivered::new();
        fetcher.start("a", [(0, Offset(7)), (1, Offset(7)), (2, Offset(7))]).unwrap();
        poll_until(&mut fetcher, &mut delivered, |fetcher, _| fetcher.replace_at.is_some());
        assert!(fetcher.fetch_size.bytes() > MIN_FETCH_BYTES);
        fetcher.stop("a", [2]).unwrap();
        delivered.remove(&("a".to_owned(), 2));
        let count = |delivered: &Delivered| delivered.values().map(Vec::len).sum::<usize>();
        poll_until(&mut fetcher, &mut delivered, |_, delivered| count(delivered) >= 1000);
        assert!(fetcher.replace_at.is_none());

        // A new topic makes them small again, before it has delivered anything.
        fetcher.start("b", [(0, Offset(7))]).unwrap();
        assert!(fetcher.replace_at.is_some());
        let expected: Delivered = ends
            .into_iter()
            .map(|(partition, end)| (partition, OffsetRange::new(Offset(7), end).offsets().collect()))
            .collect();
        poll_until(&mut fetcher, &mut delivered, |_, delivered| count(delivered) >= count(&expected));
        assert_eq!(delivered, expected);
    }

    #[test]
    fn a_new_consumer_finds_the_cluster_while_the_only_listed_broker_is_down() {
        let kafka = rdkafka::mocking::MockCluster::new(2).unwrap();
        kafka.create_topic("a", 1, 2).unwrap();
        kafka.partition_leader("a", 0, Some(2)).unwrap();
        let brokers = kafka.bootstrap_servers();
        let (first_broker, _) = brokers.split_once(',').unwrap();
        let config = Config::load(None, &[format!("stream.kafka.broker.list={first_broker}")]).unwrap();
        let clients = Clients::new(&config.settings.kafka).unwrap();
        clients.clone().patient().cluster().unwrap().topics().unwrap();
        let mut fetcher = clients.fetcher(16 << 20).unwrap();
        fetcher.start("a", [(0, Offset::ZERO)]).unwrap();

        kafka.broker_down(1).unwrap();
        fetcher.replace_client();
        let feeder = clients.feeder().unwrap();
        feeder.send("a", "key", "value").unwrap();
        feeder.flush().unwrap();
        let mut delivered = Delivered::new();
        poll_until(&mut fetcher, &mut delivered, |_, delivered| !delivered.is_empty());
        assert_eq!(delivered[&("a".to_owned(), 0)], [Offset::ZERO]);
    }
}

//! A consumer that reads the partitions that its caller assigns, from the offsets that its caller gives.
//!
//! It never joins the group or commits, so it can stop polling for as long as it likes. To pause a
//! partition or to seek within it, stop it and start it again.
//!
//! librdkafka fixes the size and the wait of fetches when a consumer is made, so a fetcher replaces its
//! consumer to change either, or its credentials; [`FetchSize`] chooses the size. Callers do not notice: the new
//! consumer is assigned the same partitions, each from the offset after the last that was delivered.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use itertools::Itertools;
use rdkafka::consumer::Consumer;

use super::clients::{Clients, outage};
use super::fetch_client::{FETCH_WAIT, FetchClient, Limits};
use super::fetch_size::FetchSize;
use super::fetched::Fetched;
use super::positions::{Positions, Start, Verdict};
use crate::model::{Error, Offset, OffsetRange, Record, Result};
use crate::policy::jump::Oldest;
use crate::policy::ledger::topic::recreated;

/// How long [`Fetcher::read`] waits without progress before it fails.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the old consumer stays in use after an attempt to replace it has failed.
const REPLACE_BACKOFF: Duration = Duration::from_secs(1);

pub struct Fetcher {
    clients: Clients,
    limits: Limits,
    fetch_size: FetchSize,
    /// Signalled when something arrives in the empty queue, for a caller that waits on several fetchers.
    on_arrival: Option<SyncSender<()>>,
    client: FetchClient,
    positions: Positions,
    /// The id that each topic was last resumed under.
    resumed_ids: HashMap<String, String>,
    /// When to replace the consumer. `None` while it has the limits and the fetch size that are wanted.
    replace_at: Option<Instant>,
}

impl Clients {
    /// A fetcher that holds about `prefetch` bytes. A larger batch still comes through whole.
    pub fn fetcher(&self, prefetch: usize) -> Result<Fetcher> {
        Fetcher::new(self, Limits::of_prefetch(prefetch, FETCH_WAIT), None)
    }

    /// A fetcher that always fetches one batch at a time, for reading a few records.
    pub fn small_fetcher(&self) -> Result<Fetcher> {
        let mut limits = Limits::of_prefetch(1 << 20, FETCH_WAIT);
        limits.in_flight_bytes = 0;
        Fetcher::new(self, limits, None)
    }
}

impl Fetcher {
    pub(super) fn new(clients: &Clients, limits: Limits, on_arrival: Option<SyncSender<()>>) -> Result<Self> {
        let fetch_size = FetchSize::new(limits.in_flight_bytes);
        Ok(Self {
            client: FetchClient::new(clients, limits, fetch_size.bytes(), on_arrival.clone())?,
            clients: clients.clone(),
            limits,
            fetch_size,
            on_arrival,
            positions: Positions::default(),
            resumed_ids: HashMap::new(),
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
        let starts = offsets.into_iter().map(|(partition, offset)| Start::at(partition, offset));
        self.resume(topic, None, &starts.collect_vec())
    }

    /// The same for offsets that an earlier reading has reached. If the topic no longer has this id, or a partition its
    /// anchor, then no record of it is delivered, and it is [unreadable](Fetched::Unreadable).
    pub(super) fn resume(&mut self, topic: &str, topic_id: Option<&str>, starts: &[Start]) -> Result<()> {
        if starts.is_empty() {
            return Ok(());
        }
        self.client.assign(starts.iter().map(|start| (topic, start.partition, start.offset)))?;
        self.positions.insert(topic, topic_id, starts);
        // A consumer that has read an earlier topic of this name would go on asking under that one's leader epochs.
        if let Some(id) = topic_id
            && self.resumed_ids.insert(topic.to_owned(), id.to_owned()).is_some_and(|earlier| earlier != id)
        {
            self.replace_at = Some(Instant::now());
        }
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
        let event = self.client.queue.poll(timeout);
        // The log is read second, so that it has told of the id which this event was fetched by.
        if let Some(topic_ids) = &mut self.client.topic_ids {
            topic_ids.read_log(|topic| self.positions.check_again(topic));
        }
        let mut event = event?;
        let client = &self.client;
        if let Some(message) = event.message() {
            let topic = message.topic();
            let record = message.record();
            let anchor = message.anchor();
            let fetched_id = || client.topic_ids.as_ref()?.of(topic);
            let moved =
                match self.positions.admit((topic, record.partition), record.offset, anchor, fetched_id) {
                    Verdict::Deliver => {
                        if self.fetch_size.observe(&record) {
                            self.replace_at = Some(Instant::now());
                        }
                        return Some(handle(Fetched::Record(topic, record, anchor)));
                    }
                    Verdict::Ask(anchor) => client.seek_past(topic, record.partition, anchor),
                    Verdict::Resume(offset) => client.reassign(topic, record.partition, offset),
                    Verdict::Foreign(evidence) => Err(recreated(topic, &evidence)),
                };
            return Some(handle(Fetched::unless_moved(topic, moved)));
        }
        let Some(error) = event.error() else {
            tracing::debug!("librdkafka: {}", event.log_line().unwrap_or_default());
            return Some(handle(Fetched::Nothing));
        };
        drop(event);
        Some(handle(self.take_answer(error.into())))
    }

    /// For a caller that does not poll for a while.
    pub(super) fn read_log(&mut self) {
        if let Some(topic_ids) = &mut self.client.topic_ids {
            topic_ids.read_log(|topic| self.positions.check_again(topic));
        }
    }

    /// For what librdkafka reports as an error, which includes the end of a partition.
    fn take_answer(&mut self, fetched: Fetched<'static>) -> Fetched<'static> {
        if let Fetched::End((topic, partition), _) | Fetched::OutOfRange((topic, partition)) = &fetched
            && let Some(offset) = self.positions.confirm(topic, *partition)
        {
            return Fetched::unless_moved(topic, self.client.reassign(topic, *partition, offset));
        }
        if let Fetched::End((topic, partition), offset) = &fetched {
            self.positions.pass_to(topic, *partition, *offset);
        }
        fetched
    }

    #[cold]
    fn look_up_new_topics(&mut self) {
        let known_brokers = &self.clients.known_brokers;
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
        self.positions.check_all_again();
        let old = std::mem::replace(&mut self.client, new);
        // Closing a consumer has no deadline, so the caller must not wait for it.
        std::thread::spawn(move || drop(old));
    }

    fn new_client(&self) -> Result<FetchClient> {
        let mut client =
            FetchClient::new(&self.clients, self.limits, self.fetch_size.bytes(), self.on_arrival.clone())?;
        client.assign(self.positions.all())?;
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
                Fetched::Record(_, record, _) => {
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
                Fetched::Record(_, record, _) => {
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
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
                if let Fetched::Record(topic, record, _) = fetched {
                    delivered.entry((topic.to_owned(), record.partition)).or_default().push(record.offset);
                }
            });
        }
    }

    #[test]
    fn a_new_consumer_goes_on_where_the_old_one_was_and_leaves_stopped_partitions_alone() {
        let kafka = InProcessCluster::start(&[("a", 3), ("b", 1)]).unwrap();
        let clients = Clients::of_brokers(&kafka.brokers());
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
    fn no_record_is_delivered_if_the_topic_has_another_id_than_is_expected() {
        let kafka = InProcessCluster::start(&[("a", 1)]).unwrap();
        let clients = Clients::of_brokers(&kafka.brokers());
        let feeder = clients.feeder().unwrap();
        feeder.send("a", "key", "value").unwrap();
        feeder.flush().unwrap();
        let id = clients.clone().patient().cluster().unwrap().topic_ids(&["a"]).unwrap().remove("a").unwrap();
        let is_delivered = |expected: &str| {
            let mut fetcher = clients.fetcher_pool(1 << 20).unwrap();
            fetcher.resume("a", Some(expected), &[Start::at(0, Offset::ZERO)]).unwrap();
            let answer = |fetched: Fetched<'_>| match fetched {
                Fetched::Record(..) => Some(true),
                Fetched::Unreadable(..) => Some(false),
                _ => None,
            };
            std::iter::repeat_with(|| fetcher.poll(Duration::from_secs(60), answer).unwrap()).flatten().next()
        };
        assert_eq!([is_delivered(&id), is_delivered("another")], [Some(true), Some(false)]);
    }

    #[test]
    fn a_new_consumer_finds_the_cluster_while_the_only_listed_broker_is_down() {
        let kafka = rdkafka::mocking::MockCluster::new(2).unwrap();
        kafka.create_topic("a", 1, 2).unwrap();
        kafka.partition_leader("a", 0, Some(2)).unwrap();
        let brokers = kafka.bootstrap_servers();
        let (first_broker, _) = brokers.split_once(',').unwrap();
        let clients = Clients::of_brokers(first_broker);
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

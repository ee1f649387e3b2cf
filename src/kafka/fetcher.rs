//! A consumer that reads the partitions that it is told to, from the offsets that it is told.
//!
//! It never joins the group or commits, so it can stop polling for as long as it likes. To pause a
//! partition or to move within it, stop it and start it again.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::fetch_size::{Expansion, MESSAGE_OVERHEAD, MIN_FETCH_BYTES};
use super::ffi::Queue;
use super::{Clients, FAILOVER, Logger, Partition, create, outage};
use crate::model::{Error, OffsetRange, Record, Result};
use crate::policy::jump::Oldest;
use crate::policy::ledger::topic::recreated;

pub struct Fetcher {
    clients: Clients,
    queue_bytes: usize,
    client: RefCell<Client>,
    expansion: RefCell<Expansion>,
    /// librdkafka fixes a fetch's size when a client is made, so a new size takes a new client.
    is_outgrown: Cell<bool>,
}

struct Client {
    // Dropped first, as it must be.
    queue: Queue,
    consumer: BaseConsumer<Logger>,
    looked_up: HashSet<String>,
}

pub enum Fetched<'a> {
    Record(&'a str, Record<'a>),
    /// Everything before this offset has been delivered, and nothing after it can be yet.
    End(Partition, i64),
    /// The partition no longer has, or does not yet have, the offset that was asked for.
    OutOfRange(Partition),
    /// The topic's log is damaged or has lost its tail. librdkafka goes on past a bad batch, as if it were a hole.
    Unreadable(String, Error),
    /// librdkafka goes on trying.
    Trouble(Error),
    /// This user may not read the topic. That, too, is tried again.
    Denied(Error),
    /// Every partition has been stopped, and may be started again.
    Reset,
    /// A log line or the like.
    Nothing,
}

impl Clients {
    /// A fetcher that holds about `prefetch` bytes: a third in its queue, and the rest for the fetches
    /// that are under way when that fills. A larger batch still comes through whole.
    pub fn fetcher(&self, prefetch: usize) -> Result<Fetcher> {
        let queue_bytes = prefetch / 3;
        Ok(Fetcher {
            client: self.client(queue_bytes, MIN_FETCH_BYTES)?.into(),
            expansion: Expansion::new(prefetch - queue_bytes).into(),
            is_outgrown: false.into(),
            clients: self.clone(),
            queue_bytes,
        })
    }

    /// One that takes a batch at a time, and so is never reset.
    pub fn small_fetcher(&self) -> Result<Fetcher> {
        Ok(Fetcher { expansion: Expansion::new(0).into(), ..self.fetcher(1 << 20)? })
    }

    fn client(&self, queue_bytes: usize, fetch_bytes: usize) -> Result<Client> {
        let fetch_bytes = fetch_bytes.to_string();
        let queued_kib = (queue_bytes / 1024).clamp(1, 1 << 20).to_string();
        let queued_messages = (queue_bytes / MESSAGE_OVERHEAD).clamp(1, 1 << 20).to_string();
        let defaults = [
            ("fetch.max.bytes", fetch_bytes.as_str()),
            ("max.partition.fetch.bytes", &fetch_bytes),
            ("queued.min.messages", &queued_messages),
            // One batch may expand to this.
            ("receive.message.max.bytes", "1000000000"),
            ("queued.max.messages.kbytes", &queued_kib),
            // The default would leave a full second between a full queue and the next fetch.
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.error.backoff.ms", "100"),
            // A partition that starts waits for the fetch that is under way.
            ("fetch.wait.max.ms", "200"),
            ("check.crcs", "true"),
        ];
        let fixed = [
            ("group.id", self.settings.group.as_str()),
            ("auto.offset.reset", "error"),
            ("enable.auto.offset.store", "false"),
            // It is meant for producers, but librdkafka refuses a fetch limit below it.
            ("message.max.bytes", "1000"),
        ];
        let consumer: BaseConsumer<Logger> =
            create(&self.config(false, &[&defaults[..], &FAILOVER].concat(), &fixed), Logger::default())?;
        Ok(Client {
            queue: Queue::of_consumer(consumer.client()).ok_or_else(|| outage("no consumer queue"))?,
            consumer,
            looked_up: HashSet::new(),
        })
    }
}

impl Fetcher {
    pub fn start(&self, topic: &str, lanes: impl IntoIterator<Item = (i32, i64)>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in lanes {
            list.add_partition_offset(topic, partition, Offset::Offset(offset)).map_err(outage)?;
        }
        if list.count() == 0 {
            return Ok(());
        }
        let client = &mut *self.client.borrow_mut();
        client.consumer.incremental_assign(&list).map_err(outage)?;
        // Left to itself, librdkafka looks a new topic up only at its next scan, up to a second later.
        let expansion = &mut *self.expansion.borrow_mut();
        if client.looked_up.insert(topic.to_owned())
            && let Ok(metadata) = client.consumer.fetch_metadata(Some(topic), Duration::from_millis(200))
        {
            expansion.brokers = metadata.brokers().len().max(1);
        }
        if expansion.meet(topic) {
            self.is_outgrown.set(true);
        }
        Ok(())
    }

    /// Nothing that was prefetched for these partitions is delivered after this returns.
    pub fn stop(&self, topic: &str, partitions: impl IntoIterator<Item = i32>) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(topic, partition);
        }
        if list.count() == 0 {
            Ok(())
        } else {
            self.client.borrow().consumer.incremental_unassign(&list).map_err(outage)
        }
    }

    /// `None` if nothing came in time.
    #[inline]
    pub fn poll<T>(&self, timeout: Duration, handle: impl FnOnce(Fetched<'_>) -> T) -> Option<T> {
        if self.is_outgrown.get()
            && let Ok(client) = self.clients.client(self.queue_bytes, self.expansion.borrow().fetch_bytes)
        {
            self.is_outgrown.set(false);
            let outgrown = self.client.replace(client);
            // Closing a consumer has no deadline.
            std::thread::spawn(move || drop(outgrown));
            return Some(handle(Fetched::Reset));
        }
        let client = self.client.borrow();
        let mut event = client.queue.poll(timeout)?;
        if let Some(message) = event.message() {
            let record = message.record();
            if self.expansion.borrow_mut().observe(&record) {
                self.is_outgrown.set(true);
            }
            return Some(handle(Fetched::Record(message.topic(), record)));
        }
        let Some(complaint) = event.complaint() else {
            tracing::debug!("librdkafka: {}", event.log_line().unwrap_or_default());
            return Some(handle(Fetched::Nothing));
        };
        Some(handle(match (complaint.code, complaint.place) {
            (RDKafkaErrorCode::PartitionEOF, Some((partition, offset))) => Fetched::End(partition, offset),
            // A new leader lacks records that were read. Only the text tells this from an offset out of range.
            (RDKafkaErrorCode::AutoOffsetReset, Some(((topic, _), _)))
                if complaint.text.contains("truncation detected at") =>
            {
                Fetched::Unreadable(topic.clone(), recreated(&topic, &complaint.text))
            }
            (RDKafkaErrorCode::AutoOffsetReset, Some((partition, _))) => Fetched::OutOfRange(partition),
            (
                RDKafkaErrorCode::BadMessage
                | RDKafkaErrorCode::BadCompression
                | RDKafkaErrorCode::NotImplemented,
                Some(((topic, partition), _)),
            ) => {
                let error = Error::conflict(
                    complaint.text,
                    "Repair the partition from another replica, then start the topic again",
                );
                Fetched::Unreadable(topic.clone(), error.at(format!("topic {topic}, partition {partition}")))
            }
            (RDKafkaErrorCode::TopicAuthorizationFailed, _) => Fetched::Denied(Error::outage(
                complaint.text,
                "Grant Freshet's user Read and Describe on the topic",
            )),
            (_, Some(((topic, partition), _))) => {
                Fetched::Trouble(outage(complaint.text).at(format!("{topic} partition {partition}")))
            }
            (_, None) => Fetched::Trouble(outage(complaint.text)),
        }))
    }

    /// The offsets that a partition holds and that can be read.
    pub fn extent(&self, topic: &str, partition: i32) -> Result<OffsetRange> {
        self.client
            .borrow()
            .consumer
            .fetch_watermarks(topic, partition, Duration::from_secs(2))
            .map(OffsetRange::from)
            .map_err(outage)
    }

    /// Hands over the records in a range that the partition holds, in order, for as long as `each` says to go on.
    pub fn read(
        &self,
        topic: &str,
        partition: i32,
        range: OffsetRange,
        mut each: impl FnMut(&Record<'_>) -> Result<bool>,
    ) -> Result<()> {
        const PATIENCE: Duration = Duration::from_secs(30);
        self.start(topic, (!range.is_empty()).then_some((partition, range.from)))?;
        let (mut next, mut moved_at, mut trouble) = (range.from, Instant::now(), outage("no records came"));
        let mut result = Ok(true);
        while next < range.to && result == Ok(true) {
            let (before, mut was_reset) = (next, false);
            self.poll(Duration::from_millis(100), |fetched| match fetched {
                Fetched::Record(_, record) if record.offset < range.to => {
                    (next, result) = (record.offset + 1, each(&record))
                }
                Fetched::Record(..) => next = range.to,
                Fetched::End(_, offset) => next = next.max(offset),
                Fetched::OutOfRange(_) => {
                    result = Err(Error::outage(format!("Kafka no longer has offset {next}"), "Try again"))
                }
                Fetched::Unreadable(_, error) | Fetched::Denied(error) => result = Err(error),
                Fetched::Trouble(error) => trouble = error,
                Fetched::Reset => was_reset = true,
                Fetched::Nothing => {}
            });
            self.start(topic, was_reset.then_some((partition, next)))?;
            if next > before {
                moved_at = Instant::now();
            } else if moved_at.elapsed() > PATIENCE {
                result = Err(trouble.clone());
            }
        }
        self.stop(topic, (!range.is_empty()).then_some(partition))?;
        result.map(drop).map_err(|error| error.at(format!("topic {topic}, partition {partition}")))
    }

    /// The first record from each offset on. `None` if only markers follow, and left out if there is no answer.
    pub fn peek(
        &self,
        topic: &str,
        offsets: &[(i32, i64)],
        timeout: Duration,
    ) -> Result<HashMap<i32, Option<Oldest>>> {
        self.start(topic, offsets.iter().copied())?;
        let mut waiting: Vec<i32> = offsets.iter().map(|(partition, _)| *partition).collect();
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
                Fetched::Unreadable(..)
                | Fetched::Trouble(_)
                | Fetched::Denied(_)
                | Fetched::Reset
                | Fetched::Nothing => None,
            });
            self.stop(topic, waiting.extract_if(.., |partition| answered == Some(Some(*partition))))?;
        }
        self.stop(topic, waiting)?;
        Ok(found)
    }
}

//! The client that belongs to the consumer group. It learns which partitions are this controller's,
//! and commits offsets for Kafka's own tools to show. It fetches nothing, so a slow index never delays
//! its polls and cannot get it evicted from the group.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, TopicPartitionList};

use super::clients::{Clients, Logger, outage};
use super::partition::Partition;
use crate::model::{Error, Offset, Result};

/// A broker stores a commit as one batch, and refuses one that is too large. Also, librdkafka's work on the
/// reply grows with the square of its partitions.
const PARTITIONS_PER_COMMIT: usize = 250;

pub struct Member {
    consumer: Arc<BaseConsumer<Context>>,
}

/// What happened during one poll.
pub struct GroupEvents {
    /// In the order in which they happened.
    pub changes: Vec<Rebalanced>,
    /// An outage is retried by the next poll. After any other kind of error the member is of no more use.
    pub error: Option<Error>,
}

/// The partitions that a rebalance added or took away, not the whole assignment.
pub enum Rebalanced {
    Assigned(Vec<Partition>),
    Revoked(Vec<Partition>),
}

#[derive(Default)]
struct Context {
    logger: Logger,
    changes: Mutex<Vec<Rebalanced>>,
}

impl Clients {
    pub fn member(&self) -> Result<Member> {
        let classic = [
            ("partition.assignment.strategy", "cooperative-sticky"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
        ];
        // The group notices new partitions this late if `look_for_partitions` fails.
        let mut defaults = vec![("topic.metadata.refresh.interval.ms", "10000")];
        // Under the `consumer` protocol, the broker decides these.
        if !self.passed("group.protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer")) {
            defaults.extend(classic);
        }
        let fixed = [("group.id", self.group()), ("enable.partition.eof", "false")];
        Ok(Member { consumer: self.connect(&self.member_config(&defaults, &fixed), Context::default())? })
    }
}

fn group_outage(error: &KafkaError) -> Error {
    Error::outage(
        format!("the consumer group: {error}"),
        "Check that Kafka is up, and that this user may read the group",
    )
}

impl Member {
    /// With no topics, leaves the group.
    pub fn subscribe(&self, topics: &[String]) -> Result<()> {
        if topics.is_empty() {
            self.consumer.unsubscribe();
            return Ok(());
        }
        self.consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>()).map_err(outage)
    }

    /// Refreshes the metadata, so that a classic group's leader rebalances now if a subscribed topic has more
    /// partitions. Under the `consumer` protocol, the broker notices them.
    pub fn look_for_partitions(&self) {
        // librdkafka compares the subscription only with an answer that lists all topics.
        if let Err(error) = self.consumer.fetch_metadata(None, Duration::from_secs(2)) {
            tracing::debug!("the group's client could not refresh its metadata: {error}");
        }
    }

    pub fn assignment(&self) -> Vec<Partition> {
        self.consumer.assignment().map(|list| partitions(&list)).unwrap_or_default()
    }

    /// Takes part in rebalances. Call it more often than `max.poll.interval.ms`.
    pub fn poll(&self, timeout: Duration) -> GroupEvents {
        let error = self.consumer.poll(timeout).and_then(KafkaResult::err).map(|error| self.explain(&error));
        let changes = std::mem::take(&mut *self.consumer.context().changes.lock());
        GroupEvents { changes, error }
    }

    fn explain(&self, error: &KafkaError) -> Error {
        match self.consumer.client().fatal_error() {
            Some((_, reason)) => {
                Error::conflict(format!("Kafka: {reason}"), "Correct the group's settings and start again")
            }
            None => group_outage(error),
        }
    }

    /// The metadata string of each of these partitions' committed offsets. One with no offset is left out.
    pub fn committed_tags(&self, partitions: &[Partition]) -> Result<Vec<String>> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(topic, *partition);
        }
        let committed = self.consumer.committed_offsets(list, Duration::from_secs(2));
        let committed = committed.map_err(|error| group_outage(&error))?;
        Ok(committed
            .elements()
            .iter()
            .filter(|at| at.offset() != rdkafka::Offset::Invalid)
            .map(|at| at.metadata().to_owned())
            .collect())
    }

    /// Commits offsets, each with `tag` as its metadata. A failure is only logged, since reading always
    /// resumes from the ledger and never from these offsets.
    pub fn commit(&self, offsets: &[(Partition, Offset)], tag: &str, wait: bool) {
        let mode = if wait { CommitMode::Sync } else { CommitMode::Async };
        let committed = offsets.chunks(PARTITIONS_PER_COMMIT).try_for_each(|offsets| {
            let mut list = TopicPartitionList::new();
            for ((topic, partition), offset) in offsets {
                let mut element = list.add_partition(topic, *partition);
                element.set_metadata(tag);
                element.set_offset(rdkafka::Offset::Offset(offset.0))?;
            }
            self.consumer.commit(&list, mode)
        });
        if let Err(error) = committed {
            tracing::debug!("offsets were not committed to Kafka: {error}");
        }
    }
}

fn partitions(list: &TopicPartitionList) -> Vec<Partition> {
    list.elements().iter().map(|at| (at.topic().to_owned(), at.partition())).collect()
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(list) => {
                // Fetchers read the records, so this client must not.
                if let Err(error) = consumer.pause(list) {
                    tracing::debug!("the group's client could not pause its partitions: {error}");
                }
                self.changes.lock().push(Rebalanced::Assigned(partitions(list)));
            }
            Rebalance::Revoke(list) => self.changes.lock().push(Rebalanced::Revoked(partitions(list))),
            Rebalance::Error(error) => tracing::warn!("a rebalance failed: {error}"),
        }
    }
}

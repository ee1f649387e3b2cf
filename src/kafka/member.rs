//! The client that belongs to the consumer group. It learns which partitions are this controller's,
//! and commits offsets for standard tools, but fetches nothing; so no back-pressure can evict it.

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::{Clients, Logger, Partition, create, outage};
use crate::model::{Error, Result};

pub struct Member {
    consumer: BaseConsumer<Context>,
}

/// Only what changed, under either group protocol.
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
        // The group's leader notices new partitions only when it refreshes its metadata.
        let mut defaults = vec![("topic.metadata.refresh.interval.ms", "3000")];
        defaults.extend(classic.iter().filter(|_| !self.has_new_protocol()));
        let fixed = [("group.id", self.settings.group.as_str()), ("enable.partition.eof", "false")];
        Ok(Member { consumer: create(&self.config(true, &defaults, &fixed), Context::default())? })
    }

    fn has_new_protocol(&self) -> bool {
        self.passed("group.protocol").is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
    }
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

    pub fn has_assignment(&self) -> bool {
        self.consumer.assignment().is_ok_and(|list| list.count() > 0)
    }

    /// Serves the group. An error is final only if its kind says so.
    pub fn poll(&self, timeout: Duration) -> (Vec<Rebalanced>, Option<Error>) {
        let error = self.consumer.poll(timeout).and_then(KafkaResult::err).map(|error| {
            match self.consumer.client().fatal_error() {
                Some((_, reason)) => Error::conflict(
                    format!("Kafka: {reason}"),
                    "Correct the group's settings and start again",
                ),
                None => Error::outage(
                    format!("the consumer group: {error}"),
                    "Check that Kafka is up, and that this user may read the group",
                ),
            }
        });
        (std::mem::take(&mut self.consumer.context().changes.lock()), error)
    }

    /// The notes that go with the group's committed offsets.
    pub fn committed_notes(&self, partitions: &[Partition]) -> Result<Vec<String>> {
        let mut list = TopicPartitionList::new();
        for (topic, partition) in partitions {
            list.add_partition(topic, *partition);
        }
        let committed = self.consumer.committed_offsets(list, Duration::from_secs(2)).map_err(outage)?;
        Ok(committed
            .elements()
            .iter()
            .filter(|at| at.offset() != Offset::Invalid)
            .map(|at| at.metadata().to_owned())
            .collect())
    }

    /// Best effort, since the ledger is the truth.
    pub fn commit(&self, offsets: &[(Partition, i64)], note: &str, wait: bool) {
        let mut list = TopicPartitionList::new();
        let listed = offsets.iter().try_for_each(|((topic, partition), offset)| {
            let mut element = list.add_partition(topic, *partition);
            element.set_metadata(note);
            element.set_offset(Offset::Offset(*offset))
        });
        let mode = if wait { CommitMode::Sync } else { CommitMode::Async };
        if let Err(error) = listed.and_then(|()| self.consumer.commit(&list, mode)) {
            tracing::debug!("offsets were not committed to Kafka: {error}");
        }
    }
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
        let partitions = |list: &TopicPartitionList| {
            list.elements().iter().map(|at| (at.topic().to_owned(), at.partition())).collect()
        };
        match rebalance {
            Rebalance::Assign(list) => {
                if let Err(error) = consumer.pause(list) {
                    tracing::debug!("the group's client will fetch in vain: {error}");
                }
                self.changes.lock().push(Rebalanced::Assigned(partitions(list)));
            }
            Rebalance::Revoke(list) => self.changes.lock().push(Rebalanced::Revoked(partitions(list))),
            Rebalance::Error(error) => tracing::warn!("a rebalance failed: {error}"),
        }
    }
}

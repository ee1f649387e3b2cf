//! Questions for the cluster, on a client of their own so that none waits behind a long fetch.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};

use super::{Clients, FAILOVER, Logger, Partition, create, ffi, outage};
use crate::model::{Error, Millis, Result};
use crate::policy::jump::Retention;

const TIMEOUT: Duration = Duration::from_secs(3);

pub struct Cluster {
    consumer: BaseConsumer<Logger>,
    /// Asked once, since rdkafka leaks each answer.
    id: OnceLock<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicInfo {
    pub partitions: i32,
    /// The partitions that have a leader. Asking about another would hold up the whole question.
    pub led: Vec<i32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    Start,
    /// The end of what `read_committed` can read.
    StableEnd,
    /// The true end, past any open transaction.
    End,
    /// The first record at or after a time, or -1 if there is none.
    Time(Millis),
}

impl Bound {
    /// When one leader of several fails, librdkafka reports success and leaves its partitions at -1001.
    fn is_answer(self, offset: i64) -> bool {
        offset >= 0 || (offset == -1 && matches!(self, Self::Time(_)))
    }
}

impl Clients {
    pub fn cluster(&self) -> Result<Cluster> {
        Ok(Cluster {
            consumer: create(&self.config(false, &FAILOVER, &[]), Logger::default())?,
            id: OnceLock::new(),
        })
    }
}

impl Cluster {
    /// Every topic that this user may see.
    pub fn topics(&self) -> Result<BTreeMap<String, TopicInfo>> {
        let metadata = self.explain(self.consumer.fetch_metadata(None, TIMEOUT))?;
        let topics = metadata
            .topics()
            .iter()
            .filter(|topic| topic.error().is_none() && !topic.partitions().is_empty());
        Ok(BTreeMap::from_iter(topics.map(|topic| {
            let led = topic
                .partitions()
                .iter()
                .filter(|partition| partition.leader() >= 0)
                .map(|partition| partition.id());
            (
                topic.name().to_owned(),
                TopicInfo { partitions: topic.partitions().len() as i32, led: led.collect() },
            )
        })))
    }

    /// How many partitions a topic has, or `None` if there is no such topic that this user may see.
    pub fn partitions(&self, topic: &str) -> Result<Option<i32>> {
        Ok(self.topics()?.get(topic).filter(|info| !info.led.is_empty()).map(|info| info.partitions))
    }

    /// An id is empty if the cluster has none. A topic that the broker could not describe is left out.
    pub fn topic_ids(&self, topics: &[&str]) -> Result<HashMap<String, String>> {
        if topics.is_empty() || self.is_mock() {
            return Ok(topics.iter().map(|topic| (topic.to_string(), String::new())).collect());
        }
        self.explain(ffi::topic_ids(self.consumer.client(), topics, TIMEOUT)).map(HashMap::from_iter)
    }

    /// A partition whose leader gave no answer is left out.
    pub fn offsets<'a>(
        &self,
        partitions: impl IntoIterator<Item = (&'a str, i32)>,
        bound: Bound,
    ) -> Result<HashMap<Partition, i64>> {
        let mut list = TopicPartitionList::new();
        let offset = match bound {
            Bound::Start => Offset::Beginning,
            Bound::StableEnd | Bound::End => Offset::End,
            Bound::Time(ms) => Offset::Offset(ms),
        };
        for (topic, partition) in partitions {
            list.add_partition(topic, partition).set_offset(offset).map_err(outage)?;
        }
        if list.count() == 0 {
            return Ok(HashMap::new());
        }
        let found = ffi::list_offsets(self.consumer.client(), &list, bound == Bound::StableEnd, TIMEOUT);
        Ok(self.explain(found)?.into_iter().filter(|(_, offset)| bound.is_answer(*offset)).collect())
    }

    /// The demo's in-process cluster has no controller, so a question for one would only time out.
    fn is_mock(&self) -> bool {
        let ask = || self.consumer.client().fetch_cluster_id(TIMEOUT).map(|id| self.id.get_or_init(|| id));
        self.id.get().or_else(ask).is_some_and(|id| id.starts_with("mockCluster"))
    }

    /// Serves the client's queue, and adds to a failure the reason that librdkafka gave on the way.
    fn explain<T>(&self, result: Result<T, impl std::fmt::Display>) -> Result<T> {
        let mut quiet_polls = 0;
        while quiet_polls < if result.is_ok() { 1 } else { 2 } {
            quiet_polls += u32::from(
                self.consumer.poll(Duration::from_millis(if result.is_ok() { 0 } else { 5 })).is_none(),
            );
        }
        let complaint = self.consumer.context().last_complaint.lock().take();
        result.map_err(|error| outage(complaint.unwrap_or_else(|| error.to_string())))
    }
}

impl Clients {
    /// Nothing reads an admin client's log, so it keeps none.
    fn admin(&self) -> Result<(AdminClient<Logger>, AdminOptions)> {
        let admin =
            create(self.config(false, &[], &[]).set_log_level(RDKafkaLogLevel::Emerg), Logger::default())?;
        Ok((admin, AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))))
    }

    pub fn retention(&self, topic: &str) -> Result<Retention> {
        let (admin, options) = self.admin()?;
        let described =
            block_on(admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options)).map_err(outage)?;
        let config = described.into_iter().next().ok_or_else(|| outage("no reply"))?.map_err(outage)?;
        let value = |name: &str| config.get(name).and_then(|entry| entry.value.as_deref());
        let policy = value("cleanup.policy").ok_or_else(|| {
            Error::outage(
                format!("Kafka does not show the configuration of {topic}"),
                "Grant DescribeConfigs on the topic",
            )
        })?;
        let limit = |under: &str, name: &str| {
            value(name)?.parse::<i64>().ok().filter(|limit| *limit >= 0 && policy.contains(under))
        };
        Ok(Retention {
            ms: [limit("delete", "retention.ms"), limit("compact", "delete.retention.ms")]
                .into_iter()
                .flatten()
                .min(),
            bytes: limit("delete", "retention.bytes"),
        })
    }

    /// Best effort.
    pub fn delete_topics(&self, topics: &[&str]) {
        if let Ok((admin, options)) = self.admin() {
            let _ = block_on(admin.delete_topics(topics, &options));
        }
    }

    /// Creates a topic unless it exists. A broker's own default is one replica, so it asks for three if
    /// there are brokers enough, and falls back on the default if the cluster will not have that.
    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        use RDKafkaErrorCode::{InvalidReplicationFactor, PolicyViolation, TopicAlreadyExists};
        let (admin, options) = self.admin()?;
        let create = |replicas: i32| {
            let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas))
                .set("cleanup.policy", "delete");
            let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value));
            match block_on(admin.create_topics([&new], &options))?.pop() {
                Some(Err((_, code))) if code != TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
                _ => Ok(()),
            }
        };
        let created = match create(3) {
            Err(KafkaError::AdminOp(InvalidReplicationFactor | PolicyViolation)) => create(-1),
            created => created,
        };
        created.map_err(|error| {
            Error::outage(
                format!("cannot create {topic}: {error}"),
                "Create it by hand, or grant Create; it also needs Read, Write and Describe",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leader_that_gave_no_answer_has_not_said_that_nothing_follows_a_time() {
        assert_eq!([0, -1, -1001].map(|offset| Bound::Time(1).is_answer(offset)), [true, true, false]);
        assert!(!Bound::End.is_answer(-1));
    }
}

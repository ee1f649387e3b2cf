//! Creates and deletes topics and reads their configuration, on an admin client that lasts only for the call.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::clients::{Clients, Logger, create, outage};
use crate::model::{Error, Result};
use crate::policy::jump::Retention;

const TIMEOUT: Duration = Duration::from_secs(3);
/// The replication factor that asks for the broker's default.
const DEFAULT_REPLICAS: i32 = -1;

impl Clients {
    /// The limits beyond which Kafka deletes a topic's records. A compacted topic loses its tombstones, so
    /// `delete.retention.ms` counts as such a limit.
    pub fn retention(&self, topic: &str) -> Result<Retention> {
        let admin = self.admin()?;
        let resource = ResourceSpecifier::Topic(topic);
        let described = block_on(admin.describe_configs([&resource], &options())).map_err(outage)?;
        let config = described.into_iter().next().ok_or_else(|| outage("no reply"))?.map_err(outage)?;
        let value = |name: &str| config.get(name).and_then(|entry| entry.value.as_deref());
        let Some(policy) = value("cleanup.policy") else {
            return Err(Error::outage(
                format!("Kafka does not show the configuration of {topic}"),
                "Grant DescribeConfigs on the topic",
            ));
        };
        // A limit applies only under its cleanup policy, and a negative one means that there is none.
        let limit = |its_policy: &str, name: &str| {
            if !policy.contains(its_policy) {
                return None;
            }
            value(name)?.parse::<i64>().ok().filter(|limit| *limit >= 0)
        };
        let time_limits = [limit("delete", "retention.ms"), limit("compact", "delete.retention.ms")];
        Ok(Retention {
            ms: time_limits.into_iter().flatten().min(),
            bytes: limit("delete", "retention.bytes"),
        })
    }

    /// A failure is ignored.
    pub fn delete_topics(&self, topics: &[&str]) {
        if let Ok(admin) = self.admin() {
            let _ = block_on(admin.delete_topics(topics, &options()));
        }
    }

    /// Creates a topic unless it exists. A broker's default is often one replica, so this asks for three,
    /// and falls back on the default if the cluster refuses.
    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        use RDKafkaErrorCode::{InvalidReplicationFactor, PolicyViolation, TopicAlreadyExists};
        let admin = self.admin()?;
        let create_with = |replicas: i32| {
            let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas))
                .set("cleanup.policy", "delete");
            for (key, value) in settings {
                new = new.set(key, value);
            }
            match block_on(admin.create_topics([&new], &options()))?.pop() {
                Some(Err((_, code))) if code != TopicAlreadyExists => Err(KafkaError::AdminOp(code)),
                _ => Ok(()),
            }
        };
        let created = match create_with(3) {
            Err(KafkaError::AdminOp(InvalidReplicationFactor | PolicyViolation)) => {
                create_with(DEFAULT_REPLICAS)
            }
            created => created,
        };
        created.map_err(|error| {
            Error::outage(
                format!("cannot create {topic}: {error}"),
                "Create it by hand, or grant Create; it also needs Read, Write and Describe",
            )
        })
    }

    fn admin(&self) -> Result<AdminClient<Logger>> {
        let mut config = self.config(&[], &[]);
        // Nothing polls an admin client's log queue, so lines would only pile up in it.
        config.set_log_level(RDKafkaLogLevel::Emerg);
        create(&config, Logger::default())
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

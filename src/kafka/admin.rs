//! Creates and deletes topics and reads their configuration, on an admin client that lasts only for the call.

use std::sync::Arc;

use futures_executor::block_on;
use itertools::Itertools;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::RDKafkaErrorCode;

use super::clients::{Clients, Logger, Property, outage};
use crate::model::{Error, Result};
use crate::policy::jump::Retention;

/// The replication factor that asks for the broker's default.
const DEFAULT_REPLICAS: i32 = -1;

impl Clients {
    /// The limits beyond which Kafka deletes a topic's records. A compacted topic loses its tombstones, so
    /// `delete.retention.ms` counts as such a limit.
    pub fn retention(&self, topic: &str) -> Result<Retention> {
        self.cleanup(topic).map(|(retention, _)| retention)
    }

    pub fn is_compacted(&self, topic: &str) -> Result<bool> {
        self.cleanup(topic).map(|(_, is_compacted)| is_compacted)
    }

    fn cleanup(&self, topic: &str) -> Result<(Retention, bool)> {
        let admin = self.admin()?;
        let resource = ResourceSpecifier::Topic(topic);
        let described =
            block_on(admin.describe_configs([&resource], &self.admin_options())).map_err(outage)?;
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
        let retention = Retention {
            ms: time_limits.into_iter().flatten().min(),
            bytes: limit("delete", "retention.bytes"),
        };
        Ok((retention, policy.contains("compact")))
    }

    /// A failure is ignored.
    pub fn delete_topics(&self, topics: &[&str]) {
        if let Ok(admin) = self.admin() {
            let _ = block_on(admin.delete_topics(topics, &self.admin_options()));
        }
    }

    /// Creates a topic unless it exists.
    pub fn create_topic(&self, topic: &str, partitions: i32) -> Result<()> {
        self.create_as_allowed(topic, partitions, &[&[]], &self.admin_options()).map(drop)
    }

    /// Asks whether [`Self::create_topic`] would succeed.
    pub fn try_creating_topic(&self, topic: &str, partitions: i32) -> Result<()> {
        self.create_as_allowed(topic, partitions, &[&[]], &self.admin_options().validate_only(true)).map(drop)
    }

    /// Creates a topic with the first of some sets of settings that the cluster's policy allows, and returns that.
    /// A broker's default is often one replica, so each set is tried with three, and then with the default.
    pub(super) fn create_as_allowed<'a>(
        &self,
        topic: &str,
        partitions: i32,
        choices: &[&'a [Property<'a>]],
        options: &AdminOptions,
    ) -> Result<&'a [Property<'a>]> {
        use RDKafkaErrorCode::{
            InvalidConfig, InvalidReplicationFactor, PolicyViolation, TopicAlreadyExists,
        };
        let failure = |cause: &dyn std::fmt::Display| {
            Error::outage(
                format!("cannot create {topic}: {cause}"),
                "Create it by hand, or grant Create; it also needs Read, Write and Describe",
            )
        };
        let admin = self.admin()?;
        let mut refusal = PolicyViolation;
        for (&settings, replicas) in choices.iter().cartesian_product([3, DEFAULT_REPLICAS]) {
            let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(replicas));
            new.config = [&[("cleanup.policy", "delete")], settings].concat();
            match block_on(admin.create_topics([&new], options)).map_err(|error| failure(&error))?.pop() {
                Some(Err((_, code @ (InvalidReplicationFactor | PolicyViolation | InvalidConfig)))) => {
                    refusal = code
                }
                Some(Err((_, code))) if code != TopicAlreadyExists => return Err(failure(&code)),
                _ => return Ok(settings),
            }
        }
        Err(failure(&refusal))
    }

    fn admin(&self) -> Result<Arc<AdminClient<Logger>>> {
        let mut config = self.config(&[], &[]);
        // Nothing polls an admin client's log queue, so lines would only pile up in it.
        config.set_log_level(RDKafkaLogLevel::Emerg);
        self.connect(&config, Logger::default())
    }

    pub(super) fn admin_options(&self) -> AdminOptions {
        let timeout = Some(self.request_timeout);
        AdminOptions::new().request_timeout(timeout).operation_timeout(timeout)
    }
}

//! Kafka clients, each with one job and its librdkafka settings spelled out.

mod cluster;
mod dead_letters;
mod demo;
mod fetch_size;
mod fetcher;
#[allow(unsafe_code)]
mod ffi;
mod member;
mod start;

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, ClientContext};

pub use self::cluster::{Bound, Cluster, TopicInfo};
pub use self::dead_letters::DeadLetterTopic;
pub use self::demo::{Feeder, InProcessCluster};
pub use self::fetcher::{Fetched, Fetcher};
pub use self::member::{Member, Rebalanced};
use crate::config::KafkaSettings;
use crate::model::{Error, Result};

/// A topic's name and a partition's number.
pub type Partition = (String, i32);

const REACH_REMEDY: &str =
    "Check that Kafka is up, and that stream.kafka.broker.list and the security settings are right";

/// What the promises rest on, which users may restate but not change.
const FIXED: [(&str, &str); 4] = [
    ("enable.auto.commit", "false"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
];
/// These have properties of Freshet's own.
const REPLACED: [(&str, &str); 3] = [
    ("bootstrap.servers", "stream.kafka.broker.list"),
    ("metadata.broker.list", "stream.kafka.broker.list"),
    ("group.id", "stream.kafka.group.id"),
];
/// Left to itself, librdkafka waits a minute for a broker that hangs, and five to learn of a new leader.
const FAILOVER: [(&str, &str); 2] =
    [("socket.timeout.ms", "15000"), ("topic.metadata.refresh.interval.ms", "10000")];
/// These concern only the client that joins the group.
const MEMBER_ONLY: [&str; 4] = ["group.", "session.", "heartbeat.", "partition.assignment."];

/// Makes clients from validated settings.
#[derive(Clone)]
pub struct Clients {
    settings: KafkaSettings,
}

impl Clients {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        for (key, value, place) in &settings.passed {
            let refuse = |cause: String, remedy: String| Err(Error::usage(cause, remedy).at(place));
            if let Some((_, fixed)) =
                FIXED.iter().find(|(name, fixed)| name == key && !fixed.eq_ignore_ascii_case(&value.0))
            {
                return refuse(format!("Freshet depends on {key}={fixed}"), "Remove the line".into());
            }
            if let Some((_, own)) = REPLACED.iter().find(|(name, _)| name == key) {
                return refuse(format!("{key} is not passed to librdkafka"), format!("Set {own} instead"));
            }
            // Only the description is shown: the error's own text would quote the value.
            match ClientConfig::new().set(key, &value.0).create_native_config() {
                Ok(_) => {}
                Err(KafkaError::ClientConfig(_, description, ..)) => {
                    return refuse(
                        format!("{key}: {description}"),
                        "See librdkafka's CONFIGURATION.md; its names differ from Java's".into(),
                    );
                }
                Err(_) => return refuse(format!("{key} holds a NUL"), "Remove it".into()),
            }
        }
        Ok(Self { settings: settings.clone() })
    }

    fn passed(&self, key: &str) -> Option<&str> {
        self.settings.passed.iter().find(|(name, ..)| name == key).map(|(_, value, _)| value.0.as_str())
    }

    /// The user's settings win over `defaults`, and `fixed` wins over both.
    fn config(&self, is_member: bool, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", self.settings.brokers.as_str()),
            ("client.id", "freshet"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            ("enable.metrics.push", "false"),
        ];
        let passed = self.settings.passed.iter().map(|(key, value, _)| (key.as_str(), value.0.as_str()));
        let passed =
            passed.filter(|(key, _)| is_member || !MEMBER_ONLY.iter().any(|prefix| key.starts_with(prefix)));
        let mut config = ClientConfig::new();
        for (key, value) in common
            .into_iter()
            .chain(defaults.iter().copied())
            .chain(passed)
            .chain(FIXED)
            .chain(fixed.iter().copied())
        {
            config.set(key, value);
        }
        config.set_log_level(if self.passed("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        config
    }

    /// Produces one message, placed by Java's hash of its key, and waits until every replica has it.
    pub fn send(&self, topic: &str, key: &str, value: &[u8], timeout: Duration) -> Result<()> {
        let timeout_ms = timeout.as_millis().clamp(100, 300_000).to_string();
        let fixed = [
            ("partitioner", "murmur2_random"),
            ("acks", "all"),
            ("message.timeout.ms", &timeout_ms),
            ("linger.ms", "0"),
        ];
        let producer: FutureProducer<Logger> = create(&self.config(false, &[], &fixed), Logger::default())?;
        let sent = producer
            .send_result(FutureRecord::to(topic).key(key).payload(value))
            .map_err(|(error, _)| outage(error))?;
        let delivered = futures_executor::block_on(sent).map_err(outage)?;
        delivered
            .map(drop)
            .map_err(|(error, _)| Error::outage(error, format!("Check that this user may write to {topic}")))
    }
}

fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T> {
    config
        .create_with_context(context)
        .map_err(|error| Error::usage(error, "Correct stream.kafka.consumer.prop.*"))
}

fn outage(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("Kafka: {cause}"), REACH_REMEDY)
}

/// Takes librdkafka's complaints. They repeat for each client and each retry, so they are kept for
/// the error that a failed call reports, and logged only for debugging.
#[derive(Default)]
struct Logger {
    last_complaint: Mutex<Option<String>>,
}

impl ClientContext for Logger {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {message}");
        if facility == "FAIL" {
            *self.last_complaint.lock() = Some(message.rsplit("]: ").next().unwrap_or(message).to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
    }
}

impl ConsumerContext for Logger {}

//! For the demo: a cluster inside this process, and a producer to stand in for Debezium.

use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use super::{Clients, create, outage};
use crate::model::Result;

/// librdkafka's own mock. It keeps only the last 5 MiB of each partition.
pub struct InProcessCluster(MockCluster<'static, DefaultProducerContext>);

impl InProcessCluster {
    pub fn start(topics: &[(&str, i32)]) -> Result<Self> {
        let cluster = MockCluster::new(1).map_err(outage)?;
        topics
            .iter()
            .try_for_each(|(topic, partitions)| cluster.create_topic(topic, *partitions, 1))
            .map_err(outage)?;
        Ok(Self(cluster))
    }

    pub fn brokers(&self) -> String {
        self.0.bootstrap_servers()
    }
}

pub struct Feeder(BaseProducer);

impl Clients {
    pub fn feeder(&self) -> Result<Feeder> {
        let fixed = [
            ("partitioner", "murmur2_random"),
            ("compression.type", "zstd"),
            ("linger.ms", "20"),
            ("enable.idempotence", "true"),
        ];
        create(&self.config(false, &[], &fixed), DefaultProducerContext).map(Feeder)
    }
}

impl Feeder {
    pub fn send(&self, topic: &str, key: &str, value: &str) -> Result<()> {
        // Delivery reports hold their messages' places in the queue until they are served.
        self.0.poll(Duration::ZERO);
        loop {
            match self.0.send(BaseRecord::to(topic).key(key).payload(value)) {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    self.0.poll(Duration::from_millis(5))
                }
                sent => return sent.map_err(|(error, _)| outage(error)),
            }
        }
    }

    pub fn flush(&self) -> Result<()> {
        self.0.flush(Duration::from_secs(30)).map_err(outage)
    }
}

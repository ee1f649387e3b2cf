//! For the demo: a cluster inside this process, and a producer to stand in for Debezium.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

use super::clients::{Clients, outage};
use super::ffi;
use crate::model::Result;

/// librdkafka's mock cluster, with one broker. It keeps only the last 5 MiB of each partition.
pub struct InProcessCluster {
    /// The cluster lasts as long as this client, which is not used otherwise.
    _owner: BaseProducer,
    brokers: String,
}

impl InProcessCluster {
    /// Takes each topic's name and number of partitions, since the mock does not serve CreateTopics.
    pub fn start(topics: &[(&str, i32)]) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("test.mock.num.brokers", "1").set_log_level(RDKafkaLogLevel::Emerg);
        let owner: BaseProducer = config.create().map_err(outage)?;
        // librdkafka sends DescribeTopics to the controller, and by default the mock has none.
        ffi::set_mock_controller(owner.client(), 1);
        let brokers = {
            let cluster = owner.client().mock_cluster().ok_or_else(|| outage("no mock cluster"))?;
            for (topic, partitions) in topics {
                cluster.create_topic(topic, *partitions, 1).map_err(outage)?;
            }
            cluster.bootstrap_servers()
        };
        Ok(Self { _owner: owner, brokers })
    }

    pub fn brokers(&self) -> String {
        self.brokers.clone()
    }
}

pub struct Feeder(Arc<BaseProducer>);

impl Clients {
    pub fn feeder(&self) -> Result<Feeder> {
        let fixed = [
            ("partitioner", "murmur2_random"),
            ("compression.type", "zstd"),
            ("linger.ms", "20"),
            ("enable.idempotence", "true"),
        ];
        self.connect(&self.config(&[], &fixed), DefaultProducerContext).map(Feeder)
    }
}

impl Feeder {
    /// Queues a record, and waits for room if the queue is full.
    pub fn send(&self, topic: &str, key: &str, value: &str) -> Result<()> {
        // A message takes up a place in the producer's queue until its delivery report has been polled.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_in_process_cluster_gives_topic_ids_as_a_real_one_does() {
        let kafka = InProcessCluster::start(&[("a", 1), ("b", 1)]).unwrap();
        let cluster = Clients::of_brokers(&kafka.brokers()).patient().cluster().unwrap();
        let ids = cluster.topic_ids(&["a", "b"]).unwrap();
        assert!(!ids["a"].is_empty() && ids["a"] != ids["b"], "{ids:?}");
    }
}

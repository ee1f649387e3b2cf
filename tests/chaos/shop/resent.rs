//! Finds the changes that Kafka has more than once. Kafka Connect's producer is not idempotent by default, so it repeats
//! a batch if the broker that has stored it dies before answering.

use std::collections::HashSet;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use super::source::PARTITIONS;
use crate::support::kafka::config;
use crate::support::wait_for;

/// Each copy but the first of a change to a customer, as the history's `id|revision|operation`.
pub fn customers(brokers: &str, topic: &str) -> Vec<String> {
    let consumer: BaseConsumer =
        config(brokers).set("group.id", "checker").set("enable.partition.eof", "true").create().unwrap();
    let mut partitions = TopicPartitionList::new();
    for partition in 0..PARTITIONS {
        partitions.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
    }
    consumer.assign(&partitions).unwrap();
    let mut ended = HashSet::new();
    let mut seen = HashSet::new();
    let mut resent = Vec::new();
    while ended.len() < partitions.count() {
        wait_for("a record or a partition's end", || {
            match consumer.poll(Duration::from_secs(1))? {
                Ok(message) => resent.extend(seen.replace(history_row(message.payload().unwrap()))),
                Err(KafkaError::PartitionEOF(partition)) => _ = ended.insert(partition),
                // A broker may still be on its way back.
                Err(_) => return None,
            }
            Some(())
        });
    }
    resent
}

/// No customer is ever deleted.
fn history_row(message: &[u8]) -> String {
    let message: Value = serde_json::from_slice(message).unwrap();
    let change = &message["payload"];
    let operation = if change["op"] == "u" { "update" } else { "insert" };
    format!("{}|{}|{operation}", change["after"]["id"], change["after"]["revision"])
}

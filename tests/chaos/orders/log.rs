//! The truth: the topic as a plain `read_committed` consumer sees it, read before any of it is deleted.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::orders::workload::{OLD_KEY, UNAVAILABLE};
use crate::support::kafka::config;

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    /// `None` for a truncate, which is a delete of every row.
    pub id: Option<i64>,
    /// The key that the row had until this change.
    pub old_id: Option<i64>,
    pub seq: i64,
    pub is_delete: bool,
    pub has_body: bool,
}

impl Change {
    fn of(message: &BorrowedMessage<'_>) -> Self {
        let json = |bytes: Option<&[u8]>| serde_json::from_slice::<Value>(bytes.unwrap()).unwrap();
        let value = json(message.payload());
        let is_delete = value["op"] == "d" || value["op"] == "t";
        let row = &value[if is_delete { "before" } else { "after" }];
        let old_key = message.headers().and_then(|all| all.iter().find(|header| header.key == OLD_KEY));
        Self {
            partition: message.partition(),
            offset: message.offset(),
            timestamp_ms: message.timestamp().to_millis().unwrap(),
            id: row["id"].as_i64(),
            old_id: old_key.and_then(|header| json(header.value)["id"].as_i64()),
            seq: value["source"]["lsn"].as_i64().unwrap(),
            is_delete,
            has_body: row["body"] != UNAVAILABLE,
        }
    }
}

#[derive(Default)]
pub struct Log {
    /// Each partition's changes, in order. Only the partitions that have an entry here are read.
    pub changes: Mutex<BTreeMap<i32, Vec<Change>>>,
    /// The consumer's position in each partition. It also advances over transaction markers and aborted records.
    pub read_to: Mutex<BTreeMap<i32, i64>>,
    /// The offset below which each partition's records have been deleted.
    pub deleted_to: Mutex<BTreeMap<i32, i64>>,
}

impl Log {
    pub fn include(&self, partitions: i32) {
        for partition in 0..partitions {
            self.changes.lock().entry(partition).or_default();
        }
    }

    pub fn partitions(&self) -> i32 {
        self.changes.lock().len() as i32
    }

    pub fn follow(&self, brokers: &str, topic: &str, is_over: &AtomicBool) {
        let mut config = config(brokers);
        config
            .set("group.id", "checker")
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "error");
        let consumer: BaseConsumer =
            config.set("topic.metadata.refresh.interval.ms", "1000").create().unwrap();
        let mut assigned = 0;
        while !is_over.load(Relaxed) {
            let partitions = self.partitions();
            for partition in std::mem::replace(&mut assigned, partitions)..partitions {
                let mut list = TopicPartitionList::new();
                list.add_partition_offset(topic, partition, Offset::Offset(0)).unwrap();
                consumer.incremental_assign(&list).unwrap();
            }
            while let Some(Ok(message)) = consumer.poll(Duration::from_millis(20)) {
                let change = Change::of(&message);
                self.changes.lock().entry(change.partition).or_default().push(change);
            }
            let positions = consumer.position().unwrap();
            let positions = positions
                .elements()
                .into_iter()
                .map(|at| (at.partition(), at.offset().to_raw().unwrap().max(0)));
            self.read_to.lock().extend(positions);
        }
    }
}

//! The truth: the topic as a plain `read_committed` consumer sees it, read before any of it is deleted.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::support::kafka::config;

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub partition: i32,
    pub offset: i64,
    pub id: i64,
    pub seq: i64,
    pub is_delete: bool,
    pub has_body: bool,
}

#[derive(Default)]
pub struct Log {
    /// Each partition's, in order. A partition is read once it has an entry.
    pub changes: Mutex<BTreeMap<i32, Vec<Change>>>,
    /// The consumer's position in each, which passes markers and aborted records too.
    pub read_to: Mutex<BTreeMap<i32, i64>>,
    /// The offset below which each has been deleted.
    pub deleted_to: Mutex<BTreeMap<i32, i64>>,
}

impl Log {
    pub fn include(&self, partitions: i32) {
        (0..partitions).for_each(|partition| _ = self.changes.lock().entry(partition).or_default());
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
                let value: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
                let is_delete = value["op"] == "d";
                let row = &value[if is_delete { "before" } else { "after" }];
                let [id, seq] = ["id", "seq"].map(|column| row[column].as_i64().unwrap());
                let (partition, offset) = (message.partition(), message.offset());
                let has_body = row["body"] != "__debezium_unavailable_value";
                let change = Change { partition, offset, id, seq, is_delete, has_body };
                self.changes.lock().entry(partition).or_default().push(change);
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

//! The faults of the topic itself.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;

use super::log::Log;
use super::workload::Workload;
use crate::schedule::{Blow, Fault};
use crate::support::kafka::Kafka;

const MAX_PARTITIONS: i32 = 8;

pub struct Topic<'a> {
    pub name: &'a str,
    pub kafka: &'a Kafka,
    pub workload: Workload,
    pub log: Log,
}

impl Topic<'_> {
    pub fn faults(&self) -> Vec<Fault<'_>> {
        let mut faults = vec![
            Fault::new("abort transactions", self, Self::abort_transactions),
            Fault::new("delete records", self, Self::delete_records),
        ];
        if self.log.partitions() < MAX_PARTITIONS {
            faults.push(Fault::new("add a partition", self, Self::add_partition));
        }
        faults
    }

    fn add_partition(&self, _: Blow) {
        self.kafka.grow_topic(self.name, self.log.partitions() + 1);
        self.log.include(self.log.partitions() + 1);
    }

    fn abort_transactions(&self, blow: Blow) {
        self.workload.aborts.store(true, Relaxed);
        sleep(blow.duration / 2);
        self.workload.aborts.store(false, Relaxed);
    }

    /// Only those that the checker has read.
    fn delete_records(&self, mut blow: Blow) {
        sleep(blow.duration / 4);
        let partition = blow.random.i32(0..self.log.partitions());
        let read_to = self.log.read_to.lock().get(&partition).copied().unwrap_or(0);
        self.log.deleted_to.lock().insert(partition, read_to);
        self.kafka.delete_records(self.name, partition, read_to);
    }
}

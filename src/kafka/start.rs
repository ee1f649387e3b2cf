//! The offsets at which a new topic starts.

use std::ops::Range;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::{Bound, Clients, Cluster, Logger, create, ffi, outage};
use crate::config::StartFrom;
use crate::model::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

impl Clients {
    /// `held` is the offsets that each partition has. Only an outage is worth trying again.
    pub fn starts(
        &self,
        cluster: &Cluster,
        topic: &str,
        held: &[Range<i64>],
        from: &StartFrom,
    ) -> Result<Vec<i64>> {
        match from {
            StartFrom::Earliest => Ok(held.iter().map(|held| held.start).collect()),
            StartFrom::Latest => Ok(held.iter().map(|held| held.end).collect()),
            StartFrom::Group(group) => self.group_starts(group, topic, held),
            StartFrom::Time(ms) => {
                let partitions = 0..held.len() as i32;
                let found =
                    cluster.offsets(partitions.map(|partition| (topic, partition)), Bound::Time(*ms))?;
                let start =
                    |(partition, held): (i32, &Range<i64>)| match found.get(&(topic.into(), partition)) {
                        None => Err(outage(format!("{topic} partition {partition} gave no answer"))),
                        Some(..0) => Ok(held.end),
                        Some(offset) => Ok(*offset.min(&held.end)),
                    };
                (0..).zip(held).map(start).collect()
            }
        }
    }

    /// The group is asked about, and never joined. An offset that has expired is kept, so that what lies
    /// between it and the log's start is reported as lost.
    fn group_starts(&self, group: &str, topic: &str, held: &[Range<i64>]) -> Result<Vec<i64>> {
        let consumer: BaseConsumer<Logger> =
            create(&self.config(false, &[], &[("group.id", group)]), Logger::default())?;
        let is_empty = ffi::is_group_empty(consumer.client(), group, TIMEOUT).map_err(outage)?;
        let again = format!("then run `freshet topic start {topic}`, or start the controller again");
        if is_empty == Some(false) {
            return Err(Error::conflict(
                format!("group {group} is still active, so its offsets are not final"),
                format!("Stop its consumers, {again}"),
            ));
        }
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, held.len() as i32 - 1);
        let mut committed = vec![None; held.len()];
        if is_empty.is_some() {
            for found in consumer.committed_offsets(list, TIMEOUT).map_err(outage)?.elements() {
                found.error().map_err(outage)?;
                committed[found.partition() as usize] = found.offset().to_raw().filter(|offset| *offset >= 0);
            }
        }
        if committed.iter().all(Option::is_none) {
            return Err(Error::conflict(
                format!("group {group} has no offsets for this topic, or this user may not describe it"),
                format!("Correct stream.kafka.start.from (a sink's group is connect-NAME), {again}"),
            ));
        }
        Ok(committed.into_iter().zip(held).map(|(offset, held)| offset.unwrap_or(held.start)).collect())
    }
}

//! Finds the offsets at which a new topic starts.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::clients::{Clients, Logger, outage};
use super::cluster::{Bound, Cluster};
use super::ffi::{self, GroupState};
use crate::config::StartFrom;
use crate::model::{Error, Millis, Offset, OffsetRange, Result};

const TIMEOUT: Duration = Duration::from_secs(5);

impl Clients {
    /// The first offset to read from each partition. `extents` has the offsets that Kafka holds. Both lists
    /// are indexed by partition. An error is worth a retry only if it is an outage.
    pub fn starts(
        &self,
        cluster: &Cluster,
        topic: &str,
        extents: &[OffsetRange],
        from: &StartFrom,
    ) -> Result<Vec<Offset>> {
        match from {
            StartFrom::Earliest => Ok(extents.iter().map(|extent| extent.from).collect()),
            StartFrom::Latest => Ok(extents.iter().map(|extent| extent.to).collect()),
            StartFrom::Group(group) => self.group_starts(group, topic, extents),
            StartFrom::Time(ms) => time_starts(cluster, topic, extents, *ms),
        }
    }

    /// Reads another group's committed offsets without joining it. An offset below the log start offset is
    /// kept as it is, so that the records between the two are reported as lost.
    fn group_starts(&self, group: &str, topic: &str, extents: &[OffsetRange]) -> Result<Vec<Offset>> {
        let consumer: Arc<BaseConsumer<Logger>> =
            self.connect(&self.config(&[], &[("group.id", group)]), Logger::default())?;
        let again = format!("then run `freshet topic start {topic}`, or start the controller again");
        let committed = match ffi::group_state(consumer.client(), group, TIMEOUT).map_err(outage)? {
            GroupState::Active => {
                return Err(Error::conflict(
                    format!("group {group} is still active, so its offsets are not final"),
                    format!("Stop its consumers, {again}"),
                ));
            }
            GroupState::Empty => committed_offsets(&consumer, topic, extents.len())?,
            GroupState::NotListed => Vec::new(),
        };
        if committed.iter().all(Option::is_none) {
            return Err(Error::conflict(
                format!("group {group} has no offsets for this topic, or this user may not describe it"),
                format!("Correct stream.kafka.start.from (a sink's group is connect-NAME), {again}"),
            ));
        }
        Ok(committed.into_iter().zip(extents).map(|(offset, extent)| offset.unwrap_or(extent.from)).collect())
    }
}

/// The offset that the consumer's group has committed for each partition, if it has one.
fn committed_offsets(
    consumer: &BaseConsumer<Logger>,
    topic: &str,
    partitions: usize,
) -> Result<Vec<Option<Offset>>> {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic, 0, partitions as i32 - 1);
    let mut committed = vec![None; partitions];
    for found in consumer.committed_offsets(list, TIMEOUT).map_err(outage)?.elements() {
        found.error().map_err(outage)?;
        committed[found.partition() as usize] =
            found.offset().to_raw().filter(|offset| *offset >= 0).map(Offset);
    }
    Ok(committed)
}

/// A partition with no record at or after the time starts at its end.
fn time_starts(cluster: &Cluster, topic: &str, extents: &[OffsetRange], ms: Millis) -> Result<Vec<Offset>> {
    let partitions = (0..extents.len() as i32).map(|partition| (topic, partition));
    let found = cluster.offsets(partitions, Bound::Time(ms))?;
    let mut starts = Vec::new();
    for (partition, extent) in (0..).zip(extents) {
        let Some(&offset) = found.get(&(topic.to_owned(), partition)) else {
            return Err(outage(format!("{topic} partition {partition} gave no answer")));
        };
        starts.push(if offset < Offset::ZERO { extent.to } else { offset.min(extent.to) });
    }
    Ok(starts)
}

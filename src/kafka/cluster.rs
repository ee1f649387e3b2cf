//! Asks for metadata and offsets, on a client of its own so that no request waits behind a long fetch.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::clients::{Clients, FAILOVER, Logger, outage};
use super::ffi;
use super::partition::Partition;
use crate::model::{Millis, Offset, Result};

/// librdkafka's work on a request for offsets grows with the square of its partitions.
const PARTITIONS_PER_REQUEST: usize = 250;

pub struct Cluster {
    clients: Clients,
    /// With the generation of the credentials that it was made with.
    consumer: Mutex<(u64, Arc<BaseConsumer<Logger>>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicInfo {
    pub partitions: i32,
    /// The partitions that have a leader. A request for offsets that names any other waits until it times out.
    pub led: Vec<i32>,
}

/// Which of a partition's offsets to ask for.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    /// The log start offset.
    Start,
    /// The last stable offset, which is the end of what `read_committed` can read.
    StableEnd,
    /// The high watermark, which lies past any open transaction.
    End,
    /// The first record at or after a time, or -1 if there is none.
    Time(Millis),
}

impl Bound {
    /// When one leader of several fails, librdkafka reports success and leaves its partitions at -1001.
    fn is_answer(self, offset: Offset) -> bool {
        offset >= Offset::ZERO || (offset == Offset(-1) && matches!(self, Self::Time(_)))
    }
}

impl Clients {
    pub fn cluster(&self) -> Result<Cluster> {
        Ok(Cluster { clients: self.clone(), consumer: Mutex::new(self.cluster_consumer()?) })
    }

    fn cluster_consumer(&self) -> Result<(u64, Arc<BaseConsumer<Logger>>)> {
        Ok((self.credentials_generation(), self.connect(&self.config(&FAILOVER, &[]), Logger::default())?))
    }
}

impl Cluster {
    /// One that has the newest credentials, unless none can be made with those.
    fn consumer(&self) -> Arc<BaseConsumer<Logger>> {
        let mut own = self.consumer.lock();
        if own.0 != self.clients.credentials_generation()
            && let Ok(new) = self.clients.cluster_consumer()
        {
            let old = std::mem::replace(&mut *own, new);
            // Closing a consumer has no deadline.
            std::thread::spawn(move || drop(old));
        }
        own.1.clone()
    }

    /// Every topic that this user may see.
    pub fn topics(&self) -> Result<BTreeMap<String, TopicInfo>> {
        let metadata = self.explain(self.consumer().fetch_metadata(None, self.clients.request_timeout))?;
        self.clients.known_brokers.learn(&metadata);
        let mut topics = BTreeMap::new();
        for topic in metadata.topics() {
            let partitions = topic.partitions();
            if topic.error().is_some() || partitions.is_empty() {
                continue;
            }
            let led = partitions.iter().filter(|partition| partition.leader() >= 0);
            let led = led.map(|partition| partition.id()).collect();
            topics.insert(topic.name().to_owned(), TopicInfo { partitions: partitions.len() as i32, led });
        }
        Ok(topics)
    }

    /// How many partitions a topic has. `None` if this user sees no such topic, or if no partition has a leader.
    pub fn partitions(&self, topic: &str) -> Result<Option<i32>> {
        Ok(self.topics()?.get(topic).filter(|info| !info.led.is_empty()).map(|info| info.partitions))
    }

    /// Each topic's id, by name. An id is empty if the cluster has none. A topic that the broker could not
    /// describe is left out.
    pub fn topic_ids(&self, topics: &[&str]) -> Result<HashMap<String, String>> {
        if topics.is_empty() {
            return Ok(HashMap::new());
        }
        self.explain(ffi::topic_ids(self.consumer().client(), topics, self.clients.request_timeout))
    }

    /// A partition is left out if its leader gave no answer, or if its request failed while another did not.
    pub fn offsets<'a>(
        &self,
        partitions: impl IntoIterator<Item = (&'a str, i32)>,
        bound: Bound,
    ) -> Result<HashMap<Partition, Offset>> {
        // ListOffsets takes its timestamp in the place of an offset.
        let timestamp = match bound {
            Bound::Start => rdkafka::Offset::Beginning,
            Bound::StableEnd | Bound::End => rdkafka::Offset::End,
            Bound::Time(ms) => rdkafka::Offset::Offset(ms),
        };
        let mut lists = Vec::new();
        for chunk in &partitions.into_iter().chunks(PARTITIONS_PER_REQUEST) {
            let mut list = TopicPartitionList::new();
            for (topic, partition) in chunk {
                list.add_partition(topic, partition).set_offset(timestamp).map_err(outage)?;
            }
            lists.push(list);
        }
        let committed_only = bound == Bound::StableEnd;
        let mut offsets = self.explain(ffi::list_offsets(
            self.consumer().client(),
            &lists,
            committed_only,
            self.clients.request_timeout,
        ))?;
        offsets.retain(|_, offset| bound.is_answer(*offset));
        Ok(offsets)
    }

    /// Turns a request's failure into an error that says why the connection failed, if librdkafka logged that.
    /// Every result passes through here, since nothing else empties the client's queue of log lines.
    fn explain<T>(&self, result: Result<T, impl std::fmt::Display>) -> Result<T> {
        if result.is_ok() {
            self.drain(Duration::ZERO);
        } else {
            // The line with the reason may come a moment after the failure.
            self.drain(Duration::from_millis(5));
            self.drain(Duration::from_millis(5));
        }
        let reason = self.consumer().context().take_failure();
        result.map_err(|error| {
            self.clients
                .token_failure()
                .unwrap_or_else(|| outage(reason.unwrap_or_else(|| error.to_string())))
        })
    }

    fn drain(&self, timeout: Duration) {
        let consumer = self.consumer();
        while consumer.poll(timeout).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::demo::InProcessCluster;

    #[test]
    fn offsets_that_take_several_requests_all_come_back() {
        let count = 2 * PARTITIONS_PER_REQUEST as i32 + 1;
        let kafka = InProcessCluster::start(&[("a", count)]).unwrap();
        let cluster = Clients::of_brokers(&kafka.brokers()).cluster().unwrap();
        // On a busy machine a request can time out, which leaves its partitions out of that answer.
        let deadline = std::time::Instant::now() + Duration::from_secs(60);
        let ends = loop {
            match cluster.offsets((0..count).map(|partition| ("a", partition)), Bound::End) {
                Ok(ends) if ends.len() == count as usize => break ends,
                short => assert!(std::time::Instant::now() < deadline, "{:?}", short.map(|ends| ends.len())),
            }
        };
        assert_eq!(ends, (0..count).map(|partition| (("a".to_owned(), partition), Offset::ZERO)).collect());
        assert!(cluster.offsets([], Bound::End).unwrap().is_empty());
    }

    #[test]
    fn a_leader_that_gave_no_answer_has_not_said_that_nothing_follows_a_time() {
        assert_eq!(
            [0, -1, -1001].map(|offset| Bound::Time(1).is_answer(Offset(offset))),
            [true, true, false]
        );
        assert!(!Bound::End.is_answer(Offset(-1)));
    }
}

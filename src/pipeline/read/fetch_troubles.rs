//! The partitions whose fetches fail, and how a reader learns that they work again.
//!
//! librdkafka retries by itself, reports an error only once, and says nothing when a retry succeeds on an idle
//! partition. So a troubled lane is started anew every few seconds. If all is well that yields a record or
//! the partition's end.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::Error;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FetchTroubles {
    by_topic: BTreeMap<String, TopicTrouble>,
}

struct TopicTrouble {
    by_partition: BTreeMap<i32, Error>,
    probe_at: Instant,
}

impl FetchTroubles {
    pub fn begin(&mut self, topic: &str, partition: i32, error: Error) {
        let new =
            || TopicTrouble { by_partition: BTreeMap::new(), probe_at: Instant::now() + PROBE_INTERVAL };
        self.by_topic.entry(topic.to_owned()).or_insert_with(new).by_partition.insert(partition, error);
    }

    /// A partition has answered. Returns whether that changes what is wrong with its topic.
    #[inline]
    pub fn end(&mut self, topic: &str, partition: i32) -> bool {
        self.by_topic.get_mut(topic).is_some_and(|trouble| trouble.by_partition.remove(&partition).is_some())
    }

    /// What is wrong with some lane of a topic. The trouble of a partition that has no lane is kept, since
    /// librdkafka would not report it again if the lane came back.
    pub fn error(&self, topic: &str, has_lane: impl Fn(i32) -> bool) -> Option<&Error> {
        let mut errors = self.by_topic.get(topic)?.by_partition.iter();
        errors.find(|(partition, _)| has_lane(**partition)).map(|(_, error)| error)
    }

    /// The partitions that it is time to try anew, by topic.
    pub fn take_due(&mut self) -> Vec<(String, Vec<i32>)> {
        let now = Instant::now();
        self.by_topic.retain(|_, trouble| !trouble.by_partition.is_empty());
        let mut due = Vec::new();
        for (topic, trouble) in self.by_topic.iter_mut().filter(|(_, trouble)| trouble.probe_at <= now) {
            trouble.probe_at = now + PROBE_INTERVAL;
            due.push((topic.clone(), trouble.by_partition.keys().copied().collect()));
        }
        due
    }
}

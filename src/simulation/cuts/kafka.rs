//! Topics whose records arrive a while after they were sent, each partition at its own pace.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use crate::model::{Millis, Offset, OffsetRange, OwnedRecord, Record, Result};
use crate::pipeline::Log;

/// Less than `index.lag.timestamp.buffer.ms`.
const MAX_DELAY_MS: Millis = 900;

#[derive(Clone)]
pub struct Sent {
    pub topic: String,
    pub partition: i32,
    pub timestamp_ms: Millis,
    pub key: Option<Value>,
    pub value: Option<Value>,
    /// It is in one batch with its partition's previous record, and so arrives together with that.
    pub continues_batch: bool,
}

#[derive(Clone)]
pub struct Stored {
    arrives_ms: Millis,
    pub record: OwnedRecord,
}

pub struct Kafka {
    /// The records, by topic and partition.
    pub topics: BTreeMap<String, Vec<Vec<Stored>>>,
    pub now_ms: Millis,
    pub rereads: u64,
}

impl Kafka {
    pub fn new(records: &[Sent], random: &mut Rng) -> Self {
        let mut topics: BTreeMap<String, Vec<Vec<Stored>>> = BTreeMap::new();
        for sent in records {
            let count = if sent.topic.ends_with(".transaction") { 1 } else { 3 };
            let logs = topics.entry(sent.topic.clone()).or_insert(vec![Vec::new(); count]);
            let log = &mut logs[sent.partition as usize];
            let delay_ms = if sent.continues_batch { 0 } else { random.i64(0..MAX_DELAY_MS) };
            let delayed_ms = sent.timestamp_ms + delay_ms;
            let arrives_ms = delayed_ms.max(log.last().map_or(0, |last| last.arrives_ms));
            let bytes = |json: &Option<Value>| json.as_ref().map(|json| json.to_string().into_bytes());
            let record = OwnedRecord {
                partition: sent.partition,
                offset: Offset(log.len() as i64),
                timestamp_ms: Some(sent.timestamp_ms),
                key: bytes(&sent.key),
                value: bytes(&sent.value),
                headers: Vec::new(),
            };
            log.push(Stored { arrives_ms, record });
        }
        Self { topics, now_ms: records.iter().map(|sent| sent.timestamp_ms).min().unwrap(), rereads: 0 }
    }

    /// Where each partition ends now. A topic is made with its first record.
    pub fn ends(&self) -> BTreeMap<String, Vec<Offset>> {
        let end = |log: &Vec<Stored>| Offset(log.partition_point(|it| it.arrives_ms <= self.now_ms) as i64);
        let mut ends: BTreeMap<String, Vec<Offset>> =
            self.topics.iter().map(|(name, logs)| (name.clone(), logs.iter().map(end).collect())).collect();
        ends.retain(|_, ends| ends.iter().any(|end| *end > Offset::ZERO));
        ends
    }

    /// `None` unless it has arrived.
    pub fn record(&self, topic: &str, partition: i32, offset: Offset) -> Option<Record<'_>> {
        let Stored { arrives_ms, record } = self.topics[topic][partition as usize].get(offset.0 as usize)?;
        (*arrives_ms <= self.now_ms).then(|| record.borrowed())
    }

    pub fn last_arrival_ms(&self) -> Millis {
        self.topics.values().flatten().flatten().map(|it| it.arrives_ms).max().unwrap()
    }
}

impl Log for Kafka {
    fn read(
        &mut self,
        topic: &str,
        partition: i32,
        range: OffsetRange,
        each: &mut dyn FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()> {
        self.rereads += 1;
        range.offsets().try_for_each(|offset| each(&self.record(topic, partition, offset).unwrap()))
    }
}

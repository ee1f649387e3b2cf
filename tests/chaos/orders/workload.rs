//! A transactional producer of changes that are each unique by their `seq`.
//!
//! Keys are drawn from a window that slides, and each is deleted for good as it leaves. So a row that
//! is revived stays revived, and delete markers would pile up if nothing swept them. Some leave by a
//! change of key, to one that nothing touches again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use crate::support::kafka::{TIMEOUT, config};
use crate::support::now_ms;

const KEYS: i64 = 1000;
const TICK: Duration = Duration::from_millis(100);
const CHANGES_PER_TICK: u64 = 100;
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";
pub const OLD_KEY: &str = "__debezium.oldkey";
const NEW_KEY: &str = "__debezium.newkey";

#[derive(Default)]
pub struct Workload {
    /// Changes to add to the next transaction.
    pub burst: AtomicU64,
    /// While set, transactions stay open for a while and are then aborted.
    pub aborts: AtomicBool,
    pub aborted: AtomicU64,
    /// Has the next transaction truncate the table.
    pub truncates: AtomicBool,
    /// When Kafka acknowledged each `seq`. From then on it is Freshet's to account for.
    pub acked_ms: Arc<Mutex<HashMap<i64, i64>>>,
}

struct Acks(Arc<Mutex<HashMap<i64, i64>>>);

impl ClientContext for Acks {}

impl ProducerContext for Acks {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, seq: usize) {
        if result.is_ok() {
            self.0.lock().insert(seq as i64, now_ms());
        }
    }
}

impl Workload {
    pub fn produce(&self, brokers: &str, topic: &str, seed: u64, is_over: &AtomicBool) {
        let mut config = config(brokers);
        config
            .set("transactional.id", topic)
            .set("partitioner", "murmur2_random")
            .set("compression.type", "zstd");
        config.set("topic.metadata.refresh.interval.ms", "1000");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut seq = 0;
        while !is_over.load(Relaxed) {
            // A new producer aborts whatever a broken one left open.
            let producer: ThreadedProducer<Acks> =
                config.create_with_context(Acks(self.acked_ms.clone())).unwrap();
            let mut result = producer.init_transactions(TIMEOUT);
            while result.is_ok() && !is_over.load(Relaxed) {
                let began = Instant::now();
                result = self.transact(&producer, topic, &mut random, &mut seq);
                std::thread::sleep(TICK.saturating_sub(began.elapsed()));
            }
        }
    }

    fn transact(
        &self,
        producer: &ThreadedProducer<Acks>,
        topic: &str,
        random: &mut fastrand::Rng,
        seq: &mut i64,
    ) -> Result<(), KafkaError> {
        producer.begin_transaction()?;
        // The last `seq` is a multiple of ten, so that the halves of a key change commit together.
        let last = (*seq as u64 + CHANGES_PER_TICK + self.burst.swap(0, Relaxed)).next_multiple_of(10);
        while *seq < last as i64 {
            *seq += 1;
            let record = BaseRecord::with_opaque_to(topic, *seq as usize).timestamp(now_ms());
            let Message { key, value, headers } = if *seq % 10 == 1 && self.truncates.swap(false, Relaxed) {
                truncate(*seq)
            } else {
                change(*seq, random)
            };
            let record = BaseRecord { key: key.as_ref(), ..record.payload(&value).headers(headers) };
            producer.send(record).map_err(|(error, _)| error)?;
        }
        if !self.aborts.load(Relaxed) {
            return producer.commit_transaction(TIMEOUT);
        }
        std::thread::sleep(TICK * random.u32(1..30));
        self.aborted.fetch_add(1, Relaxed);
        producer.abort_transaction(TIMEOUT)
    }
}

struct Message {
    key: Option<String>,
    value: String,
    headers: OwnedHeaders,
}

fn envelope(op: &str, seq: i64, row: &str) -> String {
    format!(r#"{{{row}"source":{{"table":"orders","lsn":{seq}}},"op":"{op}"}}"#)
}

fn truncate(seq: i64) -> Message {
    Message { key: None, value: envelope("t", seq, ""), headers: OwnedHeaders::new() }
}

/// `body` is the `seq` of the change that last carried it. Key changes and a quarter of updates leave it out.
fn change(seq: i64, random: &mut fastrand::Rng) -> Message {
    let oldest = seq / 10;
    let key = |id: i64| format!(r#"{{"id":{id}}}"#);
    let moves_to = if oldest % 20 == 1 { Some(-oldest) } else { None };
    let (op, id, link) = match (seq % 10, moves_to) {
        (4, _) => ("d", oldest, moves_to.map(|new| (NEW_KEY, new))),
        (5, Some(new)) => ("c", new, Some((OLD_KEY, oldest))),
        _ => (if random.u8(..20) == 0 { "d" } else { "u" }, oldest + random.i64(1..=KEYS), None),
    };
    let body = if link.is_some() || random.u8(..4) == 0 { UNAVAILABLE.into() } else { seq.to_string() };
    let image = if op == "d" { "before" } else { "after" };
    let row = format!(r#""{image}":{{"id":{id},"seq":{seq},"body":"{body}"}},"#);
    let mut headers = OwnedHeaders::new();
    if let Some((name, other)) = link {
        headers = headers.insert(Header { key: name, value: Some(&key(other)) });
    }
    Message { key: Some(key(id)), value: envelope(op, seq, &row), headers }
}

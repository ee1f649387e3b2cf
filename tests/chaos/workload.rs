//! A transactional producer of changes that are each unique by their `seq`.
//!
//! Keys are drawn from a window that slides, and each is deleted for good as it leaves. So a row that
//! is revived stays revived, and delete markers would pile up if nothing swept them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use crate::support::kafka::{TIMEOUT, config};
use crate::support::now_ms;

const KEYS: i64 = 1000;
const TICK: Duration = Duration::from_millis(100);
const CHANGES_PER_TICK: u64 = 100;

#[derive(Default)]
pub struct Workload {
    /// Changes to add to the next transaction.
    pub burst: AtomicU64,
    /// While set, transactions stay open for a while and are then aborted.
    pub aborts: AtomicBool,
    pub aborted: AtomicU64,
    /// When Kafka acknowledged each `seq`. From then on it is Freshet's to account for.
    pub acked_ms: Arc<Mutex<HashMap<i64, i64>>>,
}

struct Acks(Arc<Mutex<HashMap<i64, i64>>>);

impl ClientContext for Acks {}

impl ProducerContext for Acks {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, seq: usize) {
        self.0.lock().extend(result.is_ok().then(|| (seq as i64, now_ms())));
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
        let (mut random, mut seq) = (fastrand::Rng::with_seed(seed), 0);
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
        for _ in 0..CHANGES_PER_TICK + self.burst.swap(0, Relaxed) {
            *seq += 1;
            let (key, value) = change(*seq, random);
            let record = BaseRecord::with_opaque_to(topic, *seq as usize).key(&key).payload(&value);
            producer.send(record.timestamp(now_ms())).map_err(|(error, _)| error)?;
        }
        if !self.aborts.load(Relaxed) {
            return producer.commit_transaction(TIMEOUT);
        }
        std::thread::sleep(TICK * random.u32(1..30));
        self.aborted.fetch_add(1, Relaxed);
        producer.abort_transaction(TIMEOUT)
    }
}

/// `body` is the `seq` of the change that last carried it. A quarter of updates leave it out.
fn change(seq: i64, random: &mut fastrand::Rng) -> (String, String) {
    let (oldest, is_leaving) = (seq / 10, seq % 10 == 0);
    let id = if is_leaving { oldest } else { oldest + random.i64(1..=KEYS) };
    let body = if random.u8(..4) == 0 { "__debezium_unavailable_value".into() } else { seq.to_string() };
    let (op, image) = if is_leaving || random.u8(..20) == 0 { ("d", "before") } else { ("u", "after") };
    let value = format!(
        r#"{{"{image}":{{"id":{id},"seq":{seq},"body":"{body}"}},"source":{{"table":"orders","lsn":{seq}}},"op":"{op}"}}"#
    );
    (format!(r#"{{"id":{id}}}"#), value)
}

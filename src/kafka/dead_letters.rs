//! Produces copies of bad records to the dead-letter topic.

use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::AdminOptions;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};

use super::clients::{Clients, Logger, Property, outage};
use crate::model::{Error, Offset, Result};
use crate::policy::ledger::dead_letter::{Address, DeadLetter};

const FOR_EVER: Property<'_> = ("retention.ms", "-1");
const ANY_AMOUNT: Property<'_> = ("retention.bytes", "-1");
const LARGE: Property<'_> = ("max.message.bytes", "1000000000");
/// The most that Confluent Cloud allows on every kind of cluster.
const FAIRLY_LARGE: Property<'_> = ("max.message.bytes", "8388608");
const FROM_ARRIVAL: Property<'_> = ("message.timestamp.type", "LogAppendTime");
/// The topic's settings, best first. A copy gains headers, so it may exceed the size that the source topic allows. It
/// keeps its record's timestamp, so a limit on retention could delete it at once, unless that counts from its arrival.
const SETTINGS: [&[Property<'_>]; 7] = [
    &[FOR_EVER, ANY_AMOUNT, LARGE],
    &[FOR_EVER, ANY_AMOUNT, FAIRLY_LARGE],
    &[FOR_EVER, ANY_AMOUNT],
    &[FROM_ARRIVAL, LARGE],
    &[FROM_ARRIVAL, FAIRLY_LARGE],
    &[FROM_ARRIVAL],
    &[],
];
/// Some services refuse compressed batches, so only a copy that might not fit a broker's default limit is compressed.
const COMPRESS_FROM_BYTES: usize = 900_000;

/// It connects, and creates the topic, only when the first bad record comes.
pub struct DeadLetterTopic {
    clients: Clients,
    name: String,
    /// With its compression.
    producer: Option<(&'static str, Arc<FutureProducer<Logger>>)>,
}

impl DeadLetterTopic {
    pub fn new(clients: &Clients, name: &str) -> Self {
        Self { clients: clients.clone(), name: name.to_owned(), producer: None }
    }

    /// Produces each letter that has no copy yet, and records in it where its copy is. Returns once every
    /// in-sync replica has them all. After an error, call it again with the same letters.
    pub fn send<'a>(
        &mut self,
        source: &str,
        letters: impl Iterator<Item = &'a mut DeadLetter>,
    ) -> Result<()> {
        let unsent: Vec<_> = letters.filter(|letter| letter.copy.is_none()).collect();
        if unsent.is_empty() {
            return Ok(());
        }
        let has_large = unsent.iter().any(|letter| letter.bytes() >= COMPRESS_FROM_BYTES);
        let producer = self.producer(if has_large { "zstd" } else { "none" })?;
        let deliveries: Vec<_> =
            unsent.iter().map(|letter| self.enqueue(&producer, source, letter)).collect();
        // Each is waited for, even after one has failed, so that a retry makes as few duplicates as it can.
        let mut first_error = None;
        for (letter, delivery) in unsent.into_iter().zip(deliveries) {
            match delivery.and_then(|delivery| self.wait_for(delivery)) {
                Ok(address) => letter.copy = Some(address),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        let Some(error) = first_error else { return Ok(()) };
        // A retry starts with a new producer, which also creates the topic again if it has been deleted.
        self.producer = None;
        Err(error)
    }

    fn wait_for(&self, delivery: DeliveryFuture) -> Result<Address> {
        let delivered = block_on(delivery).map_err(outage)?.map_err(|(error, _)| self.refusal(error))?;
        Ok(Address {
            topic: self.name.clone(),
            partition: delivered.partition,
            offset: Offset(delivered.offset),
        })
    }

    fn enqueue(
        &self,
        producer: &FutureProducer<Logger>,
        source: &str,
        letter: &DeadLetter,
    ) -> Result<DeliveryFuture> {
        let mut headers = OwnedHeaders::new();
        for (key, value) in &letter.headers(source, self.clients.group()) {
            headers = headers.insert(Header { key, value: value.as_deref() });
        }
        let mut copy = FutureRecord::<[u8], [u8]>::to(&self.name).headers(headers);
        let record = letter.record.borrowed();
        copy.key = record.key;
        copy.payload = record.value;
        copy.timestamp = record.timestamp_ms;
        producer.send_result(copy).map_err(|(error, _)| self.refusal(error))
    }

    fn producer(&mut self, compression: &'static str) -> Result<Arc<FutureProducer<Logger>>> {
        if let Some((_, producer)) = self.producer.as_ref().filter(|(own, _)| *own == compression) {
            return Ok(producer.clone());
        }
        let fixed = [
            ("enable.idempotence", "true"),
            ("message.max.bytes", "1000000000"),
            ("message.timeout.ms", "10000"),
        ];
        let config = self.clients.config(&[("compression.type", compression)], &fixed);
        let producer: Arc<FutureProducer<Logger>> = self.clients.connect(&config, Logger::default())?;
        let metadata =
            producer.client().fetch_metadata(Some(&self.name), Duration::from_secs(5)).map_err(outage)?;
        if metadata.topics().iter().all(|topic| topic.partitions().is_empty())
            && let Some(shortfall) = self.create(&self.clients.admin_options())?
        {
            tracing::warn!(topic = self.name, "{shortfall}");
        }
        self.producer = Some((compression, producer.clone()));
        Ok(producer)
    }

    /// Asks whether the topic could be created. Returns what it would lack under the cluster's policy.
    pub fn try_creating(&self) -> Result<Option<&'static str>> {
        self.create(&self.clients.admin_options().validate_only(true))
    }

    fn create(&self, options: &AdminOptions) -> Result<Option<&'static str>> {
        let settings = self.clients.create_as_allowed(&self.name, 1, &SETTINGS, options)?;
        Ok(if !settings.contains(&FOR_EVER) {
            Some("the cluster's policy limits its retention, so replay dead letters before they expire")
        } else if !settings.contains(&LARGE) {
            Some("the cluster's policy limits its max.message.bytes, so a larger bad record stops its topic")
        } else {
            None
        })
    }

    fn refusal(&self, error: KafkaError) -> Error {
        let cause = format!("the dead-letter topic {}: {error}", self.name);
        match error.rdkafka_error_code() {
            Some(
                RDKafkaErrorCode::MessageSizeTooLarge
                | RDKafkaErrorCode::InvalidRecord
                | RDKafkaErrorCode::InvalidTimestamp,
            ) => Error::conflict(
                cause,
                "Give that topic a larger max.message.bytes, cleanup.policy=delete and no limit on timestamps, then start this one again",
            ),
            _ => Error::outage(cause, "Check that Kafka is up, and that this user may write to that topic"),
        }
    }
}

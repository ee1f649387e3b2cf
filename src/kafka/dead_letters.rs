//! Produces copies of bad records to the dead-letter topic.

use std::time::Duration;

use futures_executor::block_on;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};

use super::clients::{Clients, Logger, create, outage};
use crate::model::{Error, Offset, Result};
use crate::policy::ledger::dead_letter::{Address, DeadLetter};

/// A copy keeps its record's timestamp, so any limit on retention could delete it at once. It also gains
/// headers, so it may exceed the size that the source topic allows.
const SETTINGS: [(&str, &str); 3] =
    [("retention.ms", "-1"), ("retention.bytes", "-1"), ("max.message.bytes", "1000000000")];

/// It connects, and creates the topic, only when the first bad record comes.
pub struct DeadLetterTopic {
    clients: Clients,
    name: String,
    producer: Option<FutureProducer<Logger>>,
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
        let producer = self.producer()?;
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

    fn producer(&mut self) -> Result<FutureProducer<Logger>> {
        if let Some(producer) = &self.producer {
            return Ok(producer.clone());
        }
        let fixed = [
            ("enable.idempotence", "true"),
            ("compression.type", "zstd"),
            ("message.max.bytes", "1000000000"),
            ("message.timeout.ms", "10000"),
        ];
        let producer: FutureProducer<Logger> = create(&self.clients.config(&[], &fixed), Logger::default())?;
        let metadata =
            producer.client().fetch_metadata(Some(&self.name), Duration::from_secs(5)).map_err(outage)?;
        if metadata.topics().iter().all(|topic| topic.partitions().is_empty()) {
            self.clients.create_topic(&self.name, 1, &SETTINGS)?;
        }
        Ok(self.producer.insert(producer).clone())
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

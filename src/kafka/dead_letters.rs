//! The dead-letter topic.

use std::time::Duration;

use futures_executor::block_on;
use parking_lot::Mutex;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};

use super::{Clients, Logger, create, outage};
use crate::model::{Error, Result};
use crate::policy::ledger::dead_letter::{Address, DeadLetter};

/// A copy keeps its record's timestamp, so any retention could take it at once. Headers make it larger.
const SETTINGS: [(&str, &str); 3] =
    [("retention.ms", "-1"), ("retention.bytes", "-1"), ("max.message.bytes", "1000000000")];

/// It connects, and creates the topic, only when the first bad record comes.
pub struct DeadLetterTopic {
    clients: Clients,
    name: String,
    producer: Mutex<Option<FutureProducer<Logger>>>,
}

impl DeadLetterTopic {
    pub fn new(clients: &Clients, name: &str) -> Self {
        Self { clients: clients.clone(), name: name.to_owned(), producer: Mutex::default() }
    }

    /// Returns once every replica has each of them.
    pub fn send<'a>(&self, source: &str, letters: impl Iterator<Item = &'a DeadLetter>) -> Result<()> {
        let unsent = Vec::from_iter(letters.filter(|letter| letter.copy.get().is_none()));
        if unsent.is_empty() {
            return Ok(());
        }
        let producer = self.producer()?;
        let sending = Vec::from_iter(unsent.iter().map(|letter| self.start(&producer, source, letter)));
        let results = unsent.iter().zip(sending).map(|(letter, sending)| {
            let delivery = block_on(sending?).map_err(outage)?.map_err(|(error, _)| self.refusal(error))?;
            letter.copy.get_or_init(|| Address {
                topic: self.name.clone(),
                partition: delivery.partition,
                offset: delivery.offset,
            });
            Ok(())
        });
        // Each is waited for, even after one has failed, so that the next try repeats as few as it can.
        let result = Vec::from_iter(results).into_iter().collect::<Result<()>>();
        result.inspect_err(|_| *self.producer.lock() = None)
    }

    fn start(
        &self,
        producer: &FutureProducer<Logger>,
        source: &str,
        letter: &DeadLetter,
    ) -> Result<DeliveryFuture> {
        let headers = letter.headers(source, &self.clients.settings.group);
        let headers = headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value: value.as_deref() })
        });
        let mut copy = FutureRecord::<[u8], [u8]>::to(&self.name).headers(headers);
        let record = letter.record.borrowed();
        (copy.key, copy.payload, copy.timestamp) = (record.key, record.value, record.timestamp_ms);
        producer.send_result(copy).map_err(|(error, _)| self.refusal(error))
    }

    fn producer(&self) -> Result<FutureProducer<Logger>> {
        let mut known = self.producer.lock();
        if let Some(producer) = &*known {
            return Ok(producer.clone());
        }
        let fixed = [
            ("enable.idempotence", "true"),
            ("compression.type", "zstd"),
            ("message.max.bytes", "1000000000"),
            ("message.timeout.ms", "10000"),
        ];
        let producer: FutureProducer<Logger> =
            create(&self.clients.config(false, &[], &fixed), Logger::default())?;
        let metadata =
            producer.client().fetch_metadata(Some(&self.name), Duration::from_secs(5)).map_err(outage)?;
        if metadata.topics().iter().all(|topic| topic.partitions().is_empty()) {
            self.clients.create_topic(&self.name, 1, &SETTINGS)?;
        }
        Ok(known.insert(producer).clone())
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

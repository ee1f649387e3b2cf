//! Produces a single record, on a producer that lasts only for the call.

use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::producer::{FutureProducer, FutureRecord};

use super::clients::{Clients, Logger, outage};
use crate::model::{Error, Result};

impl Clients {
    /// The record goes to the partition that Java's producer would choose for its key. Returns once every
    /// in-sync replica has it.
    pub fn send(&self, topic: &str, key: &str, value: &[u8], timeout: Duration) -> Result<()> {
        let timeout_ms = timeout.as_millis().clamp(100, 300_000).to_string();
        let fixed = [
            ("partitioner", "murmur2_random"),
            ("acks", "all"),
            ("message.timeout.ms", &timeout_ms),
            ("linger.ms", "0"),
        ];
        let producer: Arc<FutureProducer<Logger>> =
            self.connect(&self.config(&[], &fixed), Logger::default())?;
        let record = FutureRecord::to(topic).key(key).payload(value);
        let delivery = producer.send_result(record).map_err(|(error, _)| outage(error))?;
        match block_on(delivery).map_err(outage)? {
            Ok(_) => Ok(()),
            Err((error, _)) => {
                Err(Error::outage(error, format!("Check that this user may write to {topic}")))
            }
        }
    }
}

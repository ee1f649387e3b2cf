//! Something that a connector has to send, which it may send several times.

use fastrand::Rng;
use serde_json::Value;

use super::kafka::Sent;
use crate::model::Millis;

pub const PARTITIONS: i32 = 3;

#[derive(Clone)]
pub struct Message {
    pub topic: String,
    /// `None` lets the producer choose, anew for each copy.
    pub partition: Option<i32>,
    pub key: Option<Value>,
    pub value: Option<Value>,
    pub source_ms: Millis,
    /// A connector can start again from here.
    pub is_resumable: bool,
    /// No crash loses this message. The manual says that a group cannot wait for a MySQL truncate whose first copy
    /// is lost.
    pub is_never_lost: bool,
    /// It is a row of an incremental snapshot. A restarted connector would read the row's new value, and not send this.
    pub is_sent_once: bool,
}

impl Message {
    pub fn send(&self, now_ms: Millis, random: &mut Rng) -> Sent {
        Sent {
            topic: self.topic.clone(),
            partition: self.partition.unwrap_or_else(|| random.i32(0..PARTITIONS)),
            timestamp_ms: now_ms,
            key: self.key.clone(),
            value: self.value.clone(),
            continues_batch: false,
        }
    }
}

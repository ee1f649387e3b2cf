//! What a journal, and a table with no key, must know of a record besides its changes.

use std::collections::HashMap;

use crate::model::{Millis, Offset, SourceTag, Value, Version};

/// By the records' partitions and offsets.
pub type Stamps = HashMap<(i32, Offset), Stamp>;

/// A record has the same stamp however often, and wherever, it is read.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    /// The record's own time, or 0 if neither it nor its message has one.
    pub time_ms: Millis,
    /// The record's offset, or its number within its dump.
    pub number: u64,
    /// Tells it from a record of another topic or dump that has the same time and number.
    pub salt: u32,
    /// When the source committed its changes, or 0 if the message does not say.
    pub source_ms: Millis,
}

impl Stamp {
    /// The id of one of the record's changes. Ids sort by their times. This is a stored format.
    pub fn id(&self, change: Version) -> Value<'static> {
        let row = change.row - change.source().map_or(0, |SourceTag(tag)| tag);
        let parts: [&[u8]; 5] = [
            &self.time_ms.to_be_bytes(),
            &change.partition.to_be_bytes(),
            &self.number.to_be_bytes(),
            &row.to_be_bytes(),
            &self.salt.to_be_bytes(),
        ];
        Value::Bytes(parts.concat().into())
    }
}

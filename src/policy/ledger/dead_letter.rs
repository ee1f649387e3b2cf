//! A bad record, on its way to the dead-letter topic and afterwards.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{Error, ErrorKind, Header, Millis, Offset, OwnedRecord, explain};
use crate::policy::unknown::UnknownFields;

const HEADER_PREFIX: &str = "__connect.errors.";

/// Why the index refuses the rows of some records, by their partitions and offsets.
pub type Refusals = BTreeMap<(i32, Offset), Error>;

pub struct DeadLetter {
    pub record: OwnedRecord,
    pub error: Error,
    /// The record decodes, but the index refuses its row.
    pub was_refused: bool,
    /// Set once the dead-letter topic has the record, so that a transaction which is tried again does not resend it.
    pub copy: Option<Address>,
}

/// Where a dead letter lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
}

/// The ledger's entry for a dead letter. It stays once that is replayed or discarded, to say what a second
/// reading of the topic must leave out. Stored as JSON, and printed by `freshet dead-letters list --json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LetterEntry {
    pub partition: i32,
    pub offset: Offset,
    pub timestamp_ms: Millis,
    pub cause: String,
    pub remedy: String,
    pub copy: Address,
    pub fate: Fate,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Pending,
    Replayed,
    Discarded,
}

/// The dead letters of a controller's partitions of one topic, which all its lanes count together.
#[derive(Default)]
pub struct Pending {
    pub in_ledger: i64,
    /// The partition and offset of each dead letter that is not yet in the ledger.
    pub uncounted: BTreeSet<(i32, Offset)>,
}

impl Pending {
    /// Counts one more dead letter, or returns false if there is no room. A record that is read again counts once.
    pub fn reserve(&mut self, place: (i32, Offset), max: i64) -> bool {
        let has_room = self.in_ledger + (self.uncounted.len() as i64) < max;
        if has_room {
            self.uncounted.insert(place);
        }
        self.uncounted.contains(&place)
    }
}

impl DeadLetter {
    pub fn place(&self) -> (i32, Offset) {
        (self.record.partition, self.record.offset)
    }

    /// The record's own headers, and then those that Kafka Connect would add.
    pub fn headers(&self, topic: &str, group: &str) -> Vec<Header> {
        let stage = match self.error.kind {
            _ if self.was_refused => "TASK_PUT",
            ErrorKind::BadKey => "KEY_CONVERTER",
            _ => "VALUE_CONVERTER",
        };
        let added = [
            ("topic", topic.to_owned()),
            ("partition", self.record.partition.to_string()),
            ("offset", self.record.offset.to_string()),
            ("connector.name", group.to_owned()),
            ("task.id", "0".to_owned()),
            ("stage", stage.to_owned()),
            ("class.name", "freshet".to_owned()),
            ("exception.class.name", "freshet.BadRecord".to_owned()),
            ("exception.message", self.error.to_string()),
            ("exception.stacktrace", self.error.cause.clone()),
        ];
        let added = added.map(|(name, value)| (format!("{HEADER_PREFIX}{name}"), Some(value.into_bytes())));
        [self.record.headers.clone(), added.into()].concat()
    }

    /// `None` until the dead-letter topic has the record.
    pub fn entry(&self) -> Option<LetterEntry> {
        Some(LetterEntry {
            partition: self.record.partition,
            offset: self.record.offset,
            timestamp_ms: self.record.timestamp_ms.unwrap_or(0),
            cause: self.error.cause.clone(),
            remedy: self.error.remedy.clone(),
            copy: self.copy.clone()?,
            fate: Fate::Pending,
            unknown: UnknownFields::default(),
        })
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.record.borrowed().bytes()
    }
}

impl LetterEntry {
    /// The cause and the remedy, for a person.
    pub fn reason(&self) -> String {
        explain(&self.cause, &self.remedy)
    }

    /// The record as it first came, if `copy` really is its copy.
    pub fn original(&self, topic: &str, copy: OwnedRecord) -> Option<OwnedRecord> {
        let says = |name: &str, expected: String| {
            let header = copy.headers.iter().rfind(|(own, _)| own.strip_prefix(HEADER_PREFIX) == Some(name));
            header.is_some_and(|(_, value)| value.as_deref() == Some(expected.as_bytes()))
        };
        let is_copy = says("topic", topic.into())
            && says("partition", self.partition.to_string())
            && says("offset", self.offset.to_string());
        is_copy.then_some(OwnedRecord {
            partition: self.partition,
            offset: self.offset,
            timestamp_ms: Some(self.timestamp_ms),
            ..copy
        })
    }
}

pub fn flood(topic: &str, max: i64, last: &Error) -> Error {
    let first = if last.remedy.is_empty() { "Mend the cause" } else { &last.remedy };
    Error::conflict(
        format!("{max} dead letters are pending, and here is another: {}", last.cause),
        format!(
            "{first}. Then replay or discard them with `freshet dead-letters`, or raise \
             errors.deadletterqueue.max.pending, and run `freshet topic start {topic}`"
        ),
    )
}

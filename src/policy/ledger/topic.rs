//! The account of one topic: what all of its partitions and all controllers share.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::partition::PartitionLedger;
use crate::model::{Error, Millis, Offset, OffsetRange, REPAIR_COMMAND, Result, TopicNumber, explain};
use crate::policy::unknown::UnknownFields;

/// The ledgers of some or all of a topic's partitions, by partition number.
pub type Partitions = BTreeMap<i32, PartitionLedger>;

/// Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicLedger {
    /// Rises with each change, so that of two copies the newer is known.
    pub revision: u64,
    /// The topic's number in versions and in the ledger's other tables. `NONE` until it is registered.
    pub log: TopicNumber,
    /// Kafka's id for the topic, if the broker has such ids.
    pub kafka_id: Option<String>,
    pub partitions: i32,
    pub split: Option<Split>,
    /// Set by the collision breaker: the topic does not jump until an operator rearms it.
    pub auto_pause: Option<Notice>,
    /// Why the topic stopped and needs a person.
    pub failure: Option<Notice>,
    pub listing: Listing,
    /// Set by `freshet topic stop`.
    pub stopped: Option<Stamp>,
    pub overrides: BTreeMap<String, Override>,
    pub jump_requests: JumpRequests,
    pub cursor: Cursor,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub cause: String,
    pub remedy: String,
    pub at_ms: Millis,
}

/// The topic gained partitions. Keys in the new ones may have older changes in their parents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub first_child: i32,
    /// Each parent's end offset when the new partitions were noticed.
    pub parent_ends: Vec<Offset>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Who sent a command, and when.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub by: String,
    pub at_ms: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Override {
    pub value: String,
    #[serde(flatten)]
    pub stamp: Stamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    /// Read by the controllers whose properties select it.
    #[default]
    Configured,
    Added,
    Removed,
}

/// Counts `freshet topic jump`. Each partition's ledger holds the last count that it has served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JumpRequests {
    pub count: u64,
    /// The count at the last forced one.
    pub forced: u64,
}

/// What a controller has seen of a topic in Kafka.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicMetadata {
    pub kafka_id: Option<String>,
    pub partitions: i32,
    /// How many partitions the ledger had at the time.
    pub known_partitions: i32,
    /// For each partition, the offsets from where a new topic would start reading to the end. `None` while
    /// some partition has no leader.
    pub offsets: Option<Vec<OffsetRange>>,
    /// Why a new topic cannot start where its properties say.
    pub refusal: Option<Error>,
    /// The controller has just started, so a topic that failed gets another try.
    pub is_first: bool,
}

impl Notice {
    pub fn of(error: &Error, at_ms: Millis) -> Self {
        Self { cause: error.cause.clone(), remedy: error.remedy.clone(), at_ms }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&explain(&self.cause, &self.remedy))
    }
}

impl TopicLedger {
    /// Whether a controller reads the topic, given whether its properties select it.
    pub fn is_wanted(&self, selected: bool) -> bool {
        self.listing == Listing::Added || (self.listing == Listing::Configured && selected)
    }

    pub fn is_running(&self) -> bool {
        !self.log.is_none() && self.stopped.is_none() && self.failure.is_none()
    }

    /// Offsets mean nothing across a deletion of the topic, so going on would skip or misorder changes.
    pub fn check_identity(&self, topic: &str, kafka_id: Option<&str>, partitions: i32) -> Result<()> {
        match (self.kafka_id.as_deref(), kafka_id) {
            (Some(known), Some(seen)) if known != seen => {
                Err(recreated(topic, &format!("its id was {known} and is now {seen}")))
            }
            // A lagging broker can report too few partitions, so this counts only without an id.
            (_, None) if partitions < self.partitions => Err(recreated(
                topic,
                &format!("it had {} partitions and now has {partitions}", self.partitions),
            )),
            _ => Ok(()),
        }
    }

    /// Fails as damaged unless `ledgers` has each partition that this counts.
    pub fn check_partitions(&self, topic: &str, ledgers: &Partitions) -> Result<()> {
        match (0..self.partitions).find(|partition| !ledgers.contains_key(partition)) {
            Some(partition) => Err(missing_partition(topic, partition)),
            None => Ok(()),
        }
    }

    /// Records new partitions, given the end offset of every partition.
    pub fn grow(&mut self, ends: &[Offset], ledgers: &Partitions) {
        if self.partitions > 0 {
            // While an earlier split is not yet passed, its new partitions stay children too.
            let first_child = match &self.split {
                Some(earlier) if self.parents(ledgers).next().is_some() => earlier.first_child,
                _ => self.partitions,
            };
            self.split = Some(Split {
                first_child,
                parent_ends: ends[..self.partitions as usize].to_vec(),
                unknown: UnknownFields::default(),
            });
        }
        self.partitions = ends.len() as i32;
    }

    /// The partitions that are not yet read up to the split.
    pub fn parents<'a>(&'a self, ledgers: &'a Partitions) -> impl Iterator<Item = i32> + 'a {
        let ends = self.split.iter().flat_map(|split| (0..).zip(&split.parent_ends));
        ends.filter(|(parent, end)| ledgers.get(parent).is_some_and(|ledger| ledger.complete_to() < **end))
            .map(|(parent, _)| parent)
    }
}

pub fn unknown(topic: &str) -> Error {
    Error::conflict(
        format!("topic {topic} is not being read"),
        format!("Check the name with `freshet status`, or run `freshet topic add {topic}`"),
    )
}

pub fn missing_partition(topic: &str, partition: i32) -> Error {
    damaged(topic, &format!("_freshet_partitions lacks partition {partition}"))
}

pub fn damaged(topic: &str, evidence: &str) -> Error {
    Error::damaged(
        format!("for topic {topic}, {evidence}"),
        format!(
            "Restore the index from a backup, or run `freshet topic reset {topic}` to read it afresh into the same tables"
        ),
    )
}

pub fn recreated(topic: &str, evidence: &str) -> Error {
    Error::conflict(
        format!("the topic was deleted and made again, or lost its tail: {evidence}"),
        format!(
            "Run `freshet topic reset {topic}` to read it afresh into the same tables. What only the lost records did stays in them, until you run {REPAIR_COMMAND}"
        ),
    )
}

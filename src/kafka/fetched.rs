//! What a fetcher's poll can yield, and which of librdkafka's errors means what.

use rdkafka::error::RDKafkaErrorCode;

use super::clients::outage;
use super::ffi::{ErrorEvent, Place};
use super::partition::Partition;
use crate::model::{Anchor, Error, Offset, Record, Result};
use crate::policy::ledger::topic::recreated;

pub enum Fetched<'a> {
    /// A record, with the name of its topic, and its anchor if the broker has leader epochs.
    Record(&'a str, Record<'a>, Option<Anchor>),
    /// Every record before this offset has been delivered, and the partition has no later one to read yet.
    /// The same end may be reported more than once.
    End(Partition, Offset),
    /// The partition no longer has, or does not yet have, the offset that was asked for. It yields no more
    /// records until it is stopped and started again.
    OutOfRange(Partition),
    /// This topic's log is damaged, truncated or not the one that was read before. The caller must stop the topic: librdkafka
    /// would go on past a bad batch, as if its offsets held no records.
    Unreadable(String, Error),
    /// A failure that librdkafka retries by itself. It has no partition if it concerns a whole broker.
    Trouble(Option<Partition>, Error),
    /// This user may not read the topic. librdkafka retries that too.
    Denied(Option<Partition>, Error),
    /// An event that needs no action, such as a log line.
    Nothing,
}

impl Fetched<'_> {
    /// For an event that is withheld while its partition is moved. If that has failed, the partition cannot be read on.
    pub(super) fn unless_moved(topic: &str, moved: Result<()>) -> Self {
        moved.map_or_else(|error| Self::Unreadable(topic.to_owned(), error), |()| Self::Nothing)
    }
}

impl From<ErrorEvent> for Fetched<'_> {
    fn from(ErrorEvent { code, text, place }: ErrorEvent) -> Self {
        use RDKafkaErrorCode::{
            AutoOffsetReset, BadCompression, BadMessage, NotImplemented, PartitionEOF,
            TopicAuthorizationFailed,
        };
        if code == TopicAuthorizationFailed {
            let error = Error::outage(text, "Grant Freshet's user Read and Describe on the topic");
            return Self::Denied(place.map(|place| (place.topic, place.partition)), error);
        }
        let Some(Place { topic, partition, offset }) = place else {
            return Self::Trouble(None, outage(text));
        };
        match code {
            PartitionEOF => Self::End((topic, partition), offset),
            // A new leader lacks records that were read. Only librdkafka's text tells this from an offset
            // that is out of range.
            AutoOffsetReset if text.contains("truncation detected at") => {
                let error = recreated(&topic, &format!("in partition {partition}, {text}"));
                Self::Unreadable(topic, error)
            }
            AutoOffsetReset => Self::OutOfRange((topic, partition)),
            BadMessage | BadCompression | NotImplemented => {
                let remedy = "Repair the partition from another replica, then start the topic again";
                let error = Error::conflict(text, remedy).at(format!("topic {topic}, partition {partition}"));
                Self::Unreadable(topic, error)
            }
            _ => {
                let error = outage(text).at(format!("topic {topic}, partition {partition}"));
                Self::Trouble(Some((topic, partition)), error)
            }
        }
    }
}

//! The outages that the scheduler finds by itself, and those that end because nothing waits on them any more.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::activity::Activity;
use super::due::is_needed;
use super::partition::End;
use super::topic::Topic;
use crate::model::{Error, Result};

const MAX_NAMED_PARTITIONS: usize = 10;

pub fn missing_topic(name: &str) -> Error {
    Error::outage(
        format!("Kafka has no topic {name}, or does not let this user see it"),
        "Create the topic or correct its name, and grant Freshet's user Describe and Read on it",
    )
}

/// Fails unless each of a topic's partitions has given its end.
pub fn check_answered(name: &str, partitions: i32, ends: &BTreeMap<i32, End>) -> Result<()> {
    let mut silent = (0..partitions).filter(|partition| !ends.contains_key(partition));
    let mut named = silent.by_ref().take(MAX_NAMED_PARTITIONS).join(", ");
    if named.is_empty() {
        return Ok(());
    }
    if let more @ 1.. = silent.count() {
        named = format!("{named} and {more} more");
    }
    Err(Error::outage(
        format!("no leader answers for topic {name}, partition {named}"),
        "Check Kafka's brokers",
    ))
}

/// An activity that will not be tried again has no outage, as when its partitions have gone to another
/// controller or the topic has been stopped.
pub fn drop_ended(topic: &mut Topic) {
    let mut outages = std::mem::take(&mut topic.outages);
    outages.retain(|activity| match activity {
        _ if !topic.is_wanted => false,
        Activity::Job(kind) => is_needed(topic, kind) || topic.is_doing(kind),
        Activity::Fetch(reader) | Activity::AskRegistry(reader) => !topic.lanes_of(reader).is_empty(),
        Activity::AwaitTransaction => topic.member.as_ref().is_some_and(|member| member.may_read),
        Activity::AwaitMembers => topic.member.is_some() && !topic.owned.is_empty(),
        Activity::AskEnds => topic.kafka.is_some(),
        Activity::FindStart => topic.kafka.is_some() && topic.ledger.log.is_none(),
        _ => true,
    });
    topic.outages = outages;
}

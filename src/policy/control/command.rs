//! What an operator's command does to a topic's ledger.

use std::collections::BTreeMap;

use crate::model::{Error, Result, TopicNumber};
use crate::policy::ledger::topic::{Listing, Override, Stamp, TopicLedger, unknown};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Add(BTreeMap<String, String>),
    Remove {
        drop_tables: bool,
    },
    Start,
    Stop,
    Set(BTreeMap<String, String>),
    Unset(Vec<String>),
    Jump {
        force: bool,
    },
    Rearm,
    /// Forget the offsets and read the topic afresh.
    Reset,
    /// Mark the offsets that have been lost so far as repaired.
    Acknowledge,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    /// The sender chooses it, and uses it to find the command's answer. It may be empty.
    pub id: String,
    pub topic: String,
    pub action: Action,
    pub stamp: Stamp,
}

/// What a command needs done outside the topic's own ledger, in the same transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cleanup {
    /// The number under which the topic's partitions were stored. They must be deleted.
    pub forget_log: Option<TopicNumber>,
    pub drop_tables: bool,
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Add(_) => "add",
            Self::Remove { .. } => "remove",
            Self::Start => "start",
            Self::Stop => "stop",
            Self::Set(_) => "set",
            Self::Unset(_) => "unset",
            Self::Jump { .. } => "jump",
            Self::Rearm => "rearm",
            Self::Reset => "reset",
            Self::Acknowledge => "acknowledge",
        }
    }
}

impl Command {
    /// `selected` is whether the properties select the topic. A refused command changes nothing.
    pub fn apply(&self, topic: &mut TopicLedger, selected: bool) -> Result<Cleanup> {
        let is_removed = topic.listing == Listing::Removed;
        let is_known = !is_removed && (topic.is_wanted(selected) || !topic.log.is_none());
        let is_allowed = match self.action {
            Action::Add(_) => true,
            Action::Remove { .. } | Action::Reset => is_known || is_removed,
            _ => is_known,
        };
        if !is_allowed {
            return Err(unknown(&self.topic));
        }
        if let Action::Add(properties) | Action::Set(properties) = &self.action {
            let stamped = |value: &String| Override { value: value.clone(), stamp: self.stamp.clone() };
            topic.overrides.extend(properties.iter().map(|(key, value)| (key.clone(), stamped(value))));
        }
        let mut cleanup = Cleanup::default();
        match &self.action {
            Action::Add(_) => topic.listing = Listing::Added,
            Action::Set(_) | Action::Acknowledge => {}
            Action::Unset(keys) => topic.overrides.retain(|key, _| !keys.contains(key)),
            Action::Start => {
                topic.stopped = None;
                topic.failure = None;
            }
            Action::Stop => topic.stopped = Some(self.stamp.clone()),
            Action::Rearm => topic.auto_pause = None,
            Action::Reset => cleanup.forget_log = start_afresh(topic),
            Action::Jump { .. } if !topic.is_running() => {
                return Err(Error::conflict(
                    format!("topic {} is not running", self.topic),
                    "Start it, then jump",
                ));
            }
            Action::Jump { force } => {
                topic.jump_requests.count += 1;
                if *force {
                    topic.jump_requests.forced = topic.jump_requests.count;
                }
            }
            // The offsets stay with the tables, so that adding the topic again goes on from there.
            Action::Remove { drop_tables } => {
                topic.listing = Listing::Removed;
                topic.stopped = None;
                topic.failure = None;
                topic.overrides.clear();
                if *drop_tables {
                    cleanup = Cleanup { forget_log: start_afresh(topic), drop_tables: true };
                }
            }
        }
        Ok(cleanup)
    }
}

/// Makes the ledger treat the topic as one that it has never read. Returns the number that it had, if any.
fn start_afresh(topic: &mut TopicLedger) -> Option<TopicNumber> {
    topic.kafka_id = None;
    topic.partitions = 0;
    topic.split = None;
    topic.auto_pause = None;
    topic.failure = None;
    let number = std::mem::take(&mut topic.log);
    if number.is_none() { None } else { Some(number) }
}

//! Turns a request into a goal. This is the only part of a wait that asks Kafka, and it does so once.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::goal::{Goal, Reach, SourceGoal};
use super::request::{Request, Target};
use crate::config::Config;
use crate::kafka::{Bound, Clients, Cluster};
use crate::model::{Error, ErrorKind, Offset, Result};
use crate::policy::ledger::topic::unknown;
use crate::policy::ledger::view::LedgerView;

pub struct Aim {
    config: Arc<Config>,
    /// Made when Kafka is first asked.
    cluster: Mutex<Option<Arc<Cluster>>>,
}

impl Aim {
    pub fn new(config: &Arc<Config>) -> Self {
        Self { config: config.clone(), cluster: Mutex::default() }
    }

    pub fn goal_of(&self, request: &Request, view: &LedgerView) -> Result<Goal> {
        let topics = &request.topics;
        if let Some(name) = topics.iter().find(|name| !self.is_read(name, view)) {
            return Err(Error { kind: ErrorKind::Usage, ..unknown(name) });
        }
        match &request.target {
            Target::Source(positions) => Ok(Goal::Source(SourceGoal {
                topics: topics.clone(),
                positions: positions.clone(),
                members: self.members(topics, view)?,
            })),
            Target::Offsets(offsets) => self.records(&topics[0], offsets, view),
            Target::Now if topics.is_empty() => self.ends_of_all(view),
            Target::Now => self.ends_of_named(topics),
        }
    }

    /// Whether a controller with this command's properties would read the topic.
    fn is_selected(&self, name: &str, view: &LedgerView) -> bool {
        view.ledger_of(name).is_wanted(self.config.selects(name))
    }

    /// Like [`Self::is_selected`], but also true for a topic that some controller has registered in the ledger.
    fn is_read(&self, name: &str, view: &LedgerView) -> bool {
        let ledger = view.ledger_of(name);
        ledger.is_wanted(self.config.selects(name) || !ledger.log.is_none())
    }

    fn records(&self, name: &str, offsets: &[(i32, Offset)], view: &LedgerView) -> Result<Goal> {
        let mut ends = BTreeMap::new();
        for &(partition, offset) in offsets {
            let end = ends.entry(partition).or_insert(Offset::ZERO);
            *end = (offset + 1).max(*end);
        }
        self.check_partitions(name, &ends, view)?;
        // The ledger may still be that of an earlier topic of this name.
        let kafka_id = self.cluster()?.topic_ids(&[name])?.remove(name).filter(|id| !id.is_empty());
        Ok(Goal::Offsets([(name.to_owned(), Reach { ends, kafka_id, is_exact: true })].into()))
    }

    fn ends_of_all(&self, view: &LedgerView) -> Result<Goal> {
        let ends = if self.config.has_topics() {
            self.ends(|name| self.is_selected(name, view))?
        } else {
            // With no selection of its own, a command goes by what the controllers have read.
            self.ends(|name| self.is_read(name, view))?
        };
        if ends.is_empty() {
            return Err(Error::usage(
                "Kafka has none of the topics",
                "Give this command the controllers' --config",
            ));
        }
        Ok(Goal::Offsets(ends))
    }

    fn ends_of_named(&self, topics: &[String]) -> Result<Goal> {
        let ends = self.ends(|name| topics.iter().any(|named| named == name))?;
        match topics.iter().find(|name| !ends.contains_key(*name)) {
            Some(name) => Err(Error::usage(format!("Kafka has no topic {name}"), "Check its name")),
            None => Ok(Goal::Offsets(ends)),
        }
    }

    /// The topics that the properties put in a group, each with its transaction topic. If any topics are `named`, only
    /// their groups count. It is empty if the properties select no topic, and the wait then goes by the ledger alone.
    fn members(&self, named: &[String], view: &LedgerView) -> Result<BTreeMap<String, String>> {
        let mut members = BTreeMap::new();
        if !self.config.has_topics() {
            return Ok(members);
        }
        let mut selected = self.cluster()?.topics()?;
        selected.retain(|name, _| self.is_selected(name, view));
        for name in selected.keys() {
            if let Some(leader) = &self.config.topic(name, &view.ledger_of(name).overrides).transaction_topic
            {
                members.insert(name.clone(), leader.clone());
            }
        }
        if !selected.is_empty() && members.is_empty() && view.groups.is_empty() {
            return Err(Error::usage(
                "a source position is known only for topics that are applied in whole transactions",
                "Set stream.kafka.transaction.topic, or wait without a position",
            ));
        }
        if !named.is_empty() {
            let leaders: Vec<String> =
                named.iter().map(|name| members.get(name).unwrap_or(name).clone()).collect();
            members.retain(|_, leader| leaders.contains(leader));
        }
        Ok(members)
    }

    /// Kafka is asked only about a partition that the ledger does not have.
    fn check_partitions(&self, name: &str, ends: &BTreeMap<i32, Offset>, view: &LedgerView) -> Result<()> {
        let is_known = |partition: &i32| {
            view.topics.get(name).is_some_and(|topic| topic.partitions.contains_key(partition))
        };
        let Some(partition) = ends.keys().rfind(|partition| !is_known(partition)) else { return Ok(()) };
        match self.cluster()?.topics()?.get(name) {
            Some(info) if *partition >= info.partitions => Err(Error::usage(
                format!("topic {name} has no partition {partition}"),
                format!("Give one below {}", info.partitions),
            )),
            _ => Ok(()),
        }
    }

    fn cluster(&self) -> Result<Arc<Cluster>> {
        Ok(match &mut *self.cluster.lock() {
            Some(cluster) => cluster.clone(),
            none => none.insert(Clients::new(&self.config.settings.kafka)?.cluster()?.into()).clone(),
        })
    }

    /// Where the chosen topics end at this moment, by fresh metadata.
    fn ends(&self, is_chosen: impl Fn(&str) -> bool) -> Result<BTreeMap<String, Reach>> {
        let cluster = self.cluster()?;
        let mut topics = cluster.topics()?;
        topics.retain(|name, _| is_chosen(name));
        let led = topics
            .iter()
            .flat_map(|(name, info)| info.led.iter().map(move |partition| (&**name, *partition)));
        let offsets = cluster.offsets(led, Bound::End)?;
        let mut ids = cluster.topic_ids(&topics.keys().map(String::as_str).collect::<Vec<_>>())?;
        let mut reaches = BTreeMap::new();
        for (name, info) in topics {
            let silent = |what: String| Error::outage(format!("Kafka gives no answer for {what}"), "");
            let mut ends = BTreeMap::new();
            for partition in 0..info.partitions {
                let Some(&end) = offsets.get(&(name.clone(), partition)) else {
                    return Err(silent(format!("topic {name}, partition {partition}")));
                };
                ends.insert(partition, end);
            }
            let id = ids.remove(&name).ok_or_else(|| silent(format!("topic {name}")))?;
            let kafka_id = Some(id).filter(|id| !id.is_empty());
            reaches.insert(name, Reach { ends, kafka_id, is_exact: false });
        }
        Ok(reaches)
    }
}

//! A consumer group that is harsher than Kafka's: it never waits for a member to give a partition up. So two
//! controllers often believe that they have the same one, as they do after a session times out.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::log::Log;
use crate::kafka::Partition;
use crate::scheduler::Event;

#[derive(Default)]
pub struct Group {
    members: BTreeMap<String, Member>,
    owners: BTreeMap<Partition, String>,
    pub needs_rebalance: bool,
}

#[derive(Default)]
struct Member {
    topics: Vec<String>,
    /// Its session has timed out, so it is given nothing.
    is_expired: bool,
    unheard: VecDeque<Event>,
}

impl Group {
    pub fn subscribe(&mut self, member: &str, topics: Vec<String>) {
        let member = self.members.entry(member.to_owned()).or_default();
        self.needs_rebalance |= member.topics != topics;
        member.topics = topics;
    }

    pub fn set_expired(&mut self, member: &str, is_expired: bool) {
        self.members.entry(member.to_owned()).or_default().is_expired = is_expired;
        self.needs_rebalance = true;
    }

    pub fn leave(&mut self, member: &str) {
        self.members.remove(member);
        self.needs_rebalance = true;
    }

    /// Takes everything from a member, as when it leaves and joins again.
    pub fn rejoin(&mut self, member: &str) {
        let taken = self.owners.extract_if(.., |_, owner| owner == member).map(|(partition, _)| partition);
        let revoked = Event::Revoked(taken.collect());
        self.members.entry(member.to_owned()).or_default().unheard.push_back(revoked);
        self.needs_rebalance = true;
    }

    pub fn has_news(&self, member: &str) -> bool {
        self.members.get(member).is_some_and(|member| !member.unheard.is_empty())
    }

    pub fn poll(&mut self, member: &str) -> Option<Event> {
        self.members.get_mut(member)?.unheard.pop_front()
    }

    /// Most partitions stay where they are.
    pub fn rebalance(&mut self, logs: &BTreeMap<String, Log>, random: &mut Rng) {
        let mut owners = BTreeMap::new();
        for (topic, log) in logs {
            let members =
                self.members.iter().filter(|(_, member)| !member.is_expired && member.topics.contains(topic));
            let members: Vec<&String> = members.map(|(id, _)| id).collect();
            for partition in (0..log.partitions()).map(|partition| (topic.clone(), partition)) {
                let old =
                    self.owners.get(&partition).filter(|old| members.contains(old) && random.u8(..3) > 0);
                if let Some(owner) = old.or_else(|| random.choice(&members).copied()) {
                    owners.insert(partition, owner.clone());
                }
            }
        }
        for (id, member) in &mut self.members {
            let only_in = |one: &BTreeMap<Partition, String>, other: &BTreeMap<Partition, String>| {
                let own =
                    one.iter().filter(|(partition, owner)| *owner == id && other.get(*partition) != Some(id));
                own.map(|(partition, _)| partition.clone()).collect()
            };
            member.unheard.push_back(Event::Revoked(only_in(&self.owners, &owners)));
            let subscribed = member.topics.clone();
            member
                .unheard
                .push_back(Event::Assigned { partitions: only_in(&owners, &self.owners), subscribed });
        }
        self.owners = owners;
        self.needs_rebalance = false;
    }
}

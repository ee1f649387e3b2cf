//! Which topics this controller reads, and what the ledger and Kafka say of each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::Scheduler;
use crate::policy::ledger::topic::TopicLedger;
use crate::policy::ledger::view::LedgerView;
use crate::scheduler::activity::Activity;
use crate::scheduler::effects::{Report, Thread};
use crate::scheduler::event::KafkaTopic;
use crate::scheduler::now::Now;
use crate::scheduler::outage;
use crate::scheduler::partition::End;
use crate::scheduler::topic::Topic;

impl Scheduler {
    pub(super) fn ledger_read(&mut self, view: Arc<LedgerView>, began: Instant, now: Now) {
        let absent = TopicLedger::default();
        let read = |name: &str| view.topics.get(name).map_or(&absent, |topic| &topic.ledger);
        let mut gone_back = Vec::new();
        for (name, topic) in &mut self.topics {
            if topic.has_gone_back(read(name), began) {
                topic.register_again();
                gone_back.push(name.clone());
            }
        }
        for name in gone_back {
            self.replace_ledger(&name, read(&name), now);
            self.effects.wake.insert(Thread::Discovery);
            self.effects.reports.push(Report::WentBack { topic: name });
        }
        for (name, topic) in &view.topics {
            self.take_ledger(name, &topic.ledger, now);
        }
        self.controller.rates.observe(&view, now.ms);
        self.controller.ledger = view;
        if !self.controller.has_read_ledger {
            self.controller.has_read_ledger = true;
            self.effects.wake.insert(Thread::Discovery);
        }
    }

    /// Works out each topic's settings again. As after a restart, one that has failed gets another try, but only if
    /// its settings have changed.
    pub(super) fn reloaded(&mut self, now: Now) {
        let stored = self.controller.ledger.clone();
        let named = self.controller.config.named_topics();
        let names: BTreeSet<String> =
            self.topics.keys().chain(stored.topics.keys()).cloned().chain(named).collect();
        for name in names {
            let old_settings = self.topics.get(&name).map(|topic| topic.settings.clone());
            let ledger = self.newest_ledger(&name);
            self.replace_ledger(&name, &ledger, now);
            if let Some(topic) = self.topics.get_mut(&name)
                && ledger.failure.is_some()
                && old_settings.is_some_and(|old| old != topic.settings)
            {
                topic.register_again();
            }
        }
        self.effects.wake.insert(Thread::Discovery);
    }

    /// Takes in a topic's ledger, unless one as new is known.
    pub(super) fn take_ledger(&mut self, name: &str, ledger: &TopicLedger, now: Now) {
        if self.topics.get(name).is_none_or(|known| known.ledger.revision < ledger.revision) {
            self.replace_ledger(name, ledger, now);
        }
    }

    fn replace_ledger(&mut self, name: &str, ledger: &TopicLedger, now: Now) {
        let config = &self.controller.config;
        let is_wanted = ledger.is_wanted(config.selects(name) || self.groups.has_leader(name));
        if !is_wanted && !self.topics.contains_key(name) {
            return;
        }
        let settings = config.topic(name, &ledger.overrides);
        let new_topic = || Topic::new(settings.clone(), self.controller.tuning, now);
        let topic = self.topics.entry(name.to_owned()).or_insert_with(new_topic);
        let was_wanted = topic.is_wanted;
        let old_leader = topic.named_leader();
        let was_reset = !topic.ledger.log.is_none() && ledger.log.is_none();
        topic.take_ledger(ledger.clone(), settings, is_wanted, now);
        if is_wanted && (!was_wanted || was_reset) {
            self.effects.wake.insert(Thread::Discovery);
        }
        self.controller.topic_count =
            self.controller.topic_count + usize::from(is_wanted) - usize::from(was_wanted);
        self.changed.insert(name.to_owned());
        self.regroup(name, old_leader, now);
    }

    /// Follows a change in the transaction topic that a topic names. That one is read as long as any topic names it.
    fn regroup(&mut self, name: &str, old_leader: Option<String>, now: Now) {
        let Some(topic) = self.topics.get_mut(name) else { return };
        let new_leader = topic.named_leader();
        let has_moved = new_leader != old_leader;
        if has_moved {
            self.groups.move_topic(name, old_leader.as_deref(), new_leader.as_deref());
        }
        let is_leader = topic.is_wanted && self.groups.has_leader(name);
        topic.join(name, if is_leader { Some(name) } else { new_leader.as_deref() });
        if !has_moved {
            return;
        }
        for leader in old_leader.into_iter().chain(new_leader) {
            self.replace_ledger(&leader, &self.newest_ledger(&leader), now);
        }
    }

    fn newest_ledger(&self, name: &str) -> TopicLedger {
        match self.topics.get(name) {
            Some(topic) => topic.ledger.clone(),
            None => self.controller.ledger.ledger_of(name),
        }
    }

    pub(super) fn topics_listed(
        &mut self,
        asked: &BTreeMap<String, Option<KafkaTopic>>,
        others: &BTreeSet<String>,
        now: Now,
    ) {
        for name in asked.keys() {
            // If the ledger has it, this controller knows already whether it is wanted.
            if !self.topics.contains_key(name) && !self.controller.ledger.topics.contains_key(name) {
                self.take_ledger(name, &TopicLedger::default(), now);
            }
        }
        for (name, topic) in self.topics.iter_mut().filter(|(_, topic)| topic.is_wanted) {
            let listed = if others.contains(name) { Some(&None) } else { asked.get(name) };
            let result = if listed.is_some() { Ok(()) } else { Err(outage::missing_topic(name)) };
            self.effects.record_try(&mut topic.outages, Some(name), Activity::FindTopic, result, now);
            let known = topic.kafka.as_ref();
            let is_current = |kafka: &&KafkaTopic| !known.is_some_and(|known| kafka.is_older_than(known));
            let kafka = listed.and_then(|kafka| kafka.as_ref().filter(is_current).or(known)).cloned();
            if topic.is_in_kafka != listed.is_some() || topic.kafka != kafka {
                topic.is_in_kafka = listed.is_some();
                topic.kafka = kafka;
                self.changed.insert(name.clone());
            }
        }
        self.controller.has_listed_topics = true;
        if !self.groups.is_empty() {
            self.controller.listed_ms = now.ms;
            self.controller.listed = asked.keys().chain(others).cloned().collect();
            self.changed.extend(self.groups.leaders().cloned());
        }
    }

    pub(super) fn ends_seen(&mut self, ends: &BTreeMap<String, BTreeMap<i32, End>>, now: Now) {
        let none = BTreeMap::new();
        for (name, topic) in &mut self.topics {
            let Some(kafka) = &topic.kafka else { continue };
            // The offsets of a topic that was made again say nothing about the one in the ledger.
            if topic.is_recreated(name) {
                self.effects.record_try(&mut topic.outages, Some(name), Activity::AskEnds, Ok(()), now);
                continue;
            }
            let ends = ends.get(name).unwrap_or(&none);
            let result = outage::check_answered(name, kafka.partitions, ends);
            self.effects.record_try(&mut topic.outages, Some(name), Activity::AskEnds, result, now);
            for (&partition, &end) in ends {
                topic.see_end(partition, end, now);
            }
            self.changed.insert(name.clone());
        }
    }
}

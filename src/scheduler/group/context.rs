//! The rest of the scheduler, as a group needs it.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Result;
use crate::scheduler::activity::Activity;
use crate::scheduler::controller::ControllerState;
use crate::scheduler::effects::Effects;
use crate::scheduler::memory::Memory;
use crate::scheduler::now::Now;
use crate::scheduler::topic::Topic;

pub type Topics = BTreeMap<String, Topic>;

pub struct Context<'a> {
    pub topics: &'a mut Topics,
    pub controller: &'a mut ControllerState,
    pub memory: &'a Memory,
    pub effects: &'a mut Effects,
    /// The topics that have changed since they were last refreshed.
    pub changed: &'a mut BTreeSet<String>,
    pub now: Now,
}

impl Context<'_> {
    pub fn change(&mut self, name: &str) -> &mut Topic {
        self.changed.insert(name.to_owned());
        self.topics.get_mut(name).expect("a topic is never forgotten")
    }

    /// Records whether a group waits in vain. This is called at every change to the group, so a failure is counted
    /// only when its backoff has run out.
    pub fn record_wait(&mut self, leader: &str, activity: Activity, result: Result<()>) {
        let outages = &mut self.topics.get_mut(leader).expect("a topic is never forgotten").outages;
        if result.is_ok() || outages.retry_at(activity).is_none_or(|at| at <= self.now.at) {
            self.effects.record_try(outages, Some(leader), activity, result, self.now);
        }
    }
}

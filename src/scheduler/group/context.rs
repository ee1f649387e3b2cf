//! The rest of the scheduler, as a group needs it.

use std::collections::{BTreeMap, BTreeSet};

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
}

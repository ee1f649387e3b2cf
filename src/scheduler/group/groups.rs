//! All of a controller's groups: which topics name which transaction topic, and what a job's end means for a group.

use std::collections::{BTreeMap, BTreeSet};

use super::Group;
use super::context::Context;
use super::cutting::finish_cut;
use crate::scheduler::batch::Chunk;
use crate::scheduler::job::{Detail, Job, Outcome, Task};
use crate::scheduler::now::Now;

/// By their transaction topic. A group exists for as long as any topic names it.
#[derive(Default)]
pub struct Groups(BTreeMap<String, Group>);

impl Groups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, leader: &str) -> Option<&Group> {
        self.0.get(leader)
    }

    pub fn has_leader(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn leaders(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn is_any_busy(&self) -> bool {
        self.0.values().any(|group| group.is_busy)
    }

    /// Follows a change in the transaction topic that a topic names.
    pub fn move_topic(&mut self, name: &str, from: Option<&str>, to: Option<&str>) {
        if let Some(group) = from.and_then(|leader| self.0.get_mut(leader)) {
            group.naming.remove(name);
        }
        if let Some(leader) = to {
            let group = self.0.entry(leader.to_owned()).or_insert_with(|| Group::new(leader));
            group.naming.insert(name.to_owned());
        }
        self.0.retain(|_, group| !group.naming.is_empty());
    }

    /// Takes the marks of a chunk that a member's head lanes have read.
    pub fn take_marks(&mut self, leader: &str, name: &str, chunk: &mut Chunk, now: Now) {
        if let Some(reading) = self.0.get_mut(leader).and_then(|group| group.reading.as_mut()) {
            reading.take_marks(name, chunk, now);
        }
    }

    pub fn cut_job(&mut self, leader: &str, context: &mut Context<'_>) -> Option<Job> {
        let group = self.0.get_mut(leader)?;
        Some(group.reading.as_mut()?.cut_job(group.stored.as_ref(), context))
    }

    /// Takes the parts of a job's outcome that are for its group, and for the group's other members.
    pub fn take_outcome(&mut self, job: &mut Job, outcome: &mut Outcome, context: &mut Context<'_>) {
        let stored = match (&mut job.task, std::mem::take(&mut outcome.detail)) {
            (_, Detail::Group(entry)) => entry.map(|entry| *entry),
            (Task::Cut(cut), Detail::Cut(outcome)) => {
                let Some(entry) = finish_cut(std::mem::take(cut), outcome, context) else { return };
                Some(entry)
            }
            (_, detail) => {
                outcome.detail = detail;
                return;
            }
        };
        if let Some(group) = job.leader.as_ref().and_then(|leader| self.0.get_mut(leader)) {
            group.stored = stored;
        }
    }

    /// After a cut has failed it is not known where the index stands, so every member is claimed again.
    pub fn forget_cut(&self, leader: &str, context: &mut Context<'_>) {
        let Some(group) = self.0.get(leader) else { return };
        // Dropping the leader's claims clears its halt, which must outlast that.
        let halt = context.change(leader).halt.take();
        for name in group.member_names(context.topics) {
            context.change(&name).drop_claims();
        }
        context.change(leader).halt = halt;
    }

    /// Refreshes each group in which a topic has changed.
    pub fn refresh_changed(&mut self, context: &mut Context<'_>) {
        if self.is_empty() {
            return;
        }
        let named = context.changed.iter().filter_map(|name| context.topics.get(name)?.leader());
        let mut leaders: BTreeSet<String> = named.map(str::to_owned).collect();
        // A leader that has been removed is no member any more.
        leaders.extend(self.leaders().filter(|leader| context.changed.contains(*leader)).cloned());
        for leader in leaders {
            if let Some(group) = self.0.get_mut(&leader) {
                group.refresh(context);
            }
        }
    }
}

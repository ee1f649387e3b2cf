//! Every job that is waiting, by kind and by when it is due. Finding the next one does not depend on how
//! many topics there are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::activity::{JobKind, Worker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    pub kind: JobKind,
    /// The job may start at this time. Of the jobs that may start, the one with the earliest time does.
    pub at: Instant,
}

#[derive(Default)]
pub struct Agenda {
    by_kind: BTreeMap<JobKind, BTreeSet<(Instant, String)>>,
    by_topic: BTreeMap<String, Vec<Due>>,
}

impl Agenda {
    /// Replaces a topic's entries. Returns the workers that may be asleep past one of the new ones.
    pub fn set(&mut self, topic: &str, entries: Vec<Due>, now: Instant) -> Vec<Worker> {
        if self.of_topic(topic) == entries {
            return Vec::new();
        }
        let old = self.by_topic.remove(topic).unwrap_or_default();
        for due in old.iter().filter(|due| !entries.contains(due)) {
            self.by_kind.entry(due.kind).or_default().remove(&(due.at, topic.to_owned()));
        }
        let mut workers = Vec::new();
        // The topic's other jobs may have been standing back for a peek.
        if old.iter().any(|due| due.kind == JobKind::Peek && !entries.contains(due)) {
            workers.extend(entries.iter().map(|due| due.kind.worker()));
        }
        for due in entries.iter().filter(|due| !old.contains(due)) {
            let list = self.by_kind.entry(due.kind).or_default();
            if due.at <= now || list.first().is_none_or(|(first, _)| due.at < *first) {
                workers.push(due.kind.worker());
            }
            list.insert((due.at, topic.to_owned()));
        }
        self.by_topic.insert(topic.to_owned(), entries);
        workers
    }

    pub fn of_topic(&self, topic: &str) -> &[Due] {
        self.by_topic.get(topic).map_or(&[], Vec::as_slice)
    }

    /// For each kind of job, the earliest that `may_start`, with its topic.
    pub fn earliest(
        &self,
        worker: Worker,
        may_start: impl Fn(JobKind, &str) -> bool,
    ) -> impl Iterator<Item = (Due, &str)> {
        let lists = self.by_kind.iter().filter(move |(kind, _)| kind.worker() == worker);
        lists.filter_map(move |(&kind, list)| {
            let (at, topic) = list.iter().find(|(_, topic)| may_start(kind, topic))?;
            Some((Due { kind, at: *at }, topic.as_str()))
        })
    }

    /// The kinds of which some job is waiting.
    pub fn kinds(&self) -> impl Iterator<Item = JobKind> {
        self.by_kind.iter().filter(|(_, list)| !list.is_empty()).map(|(kind, _)| *kind)
    }
}

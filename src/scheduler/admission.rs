//! The cap on how many topics backfill at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::topic::Topic;
use crate::model::Millis;

pub struct Admission {
    cap: usize,
    admitted: BTreeSet<String>,
    waiting: BTreeMap<String, Rank>,
}

/// The topic with the lowest rank gets the next free place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Reverse<i64>,
    oldest_gap_ms: Millis,
}

impl Admission {
    pub fn new(cap: Option<i64>) -> Self {
        let cap = cap.map_or(usize::MAX, |cap| cap as usize);
        Self { cap, admitted: BTreeSet::new(), waiting: BTreeMap::new() }
    }

    /// Records whether a topic has a gap to fill. A topic keeps its place until it has no gap, or stops running.
    pub fn update(&mut self, name: &str, topic: &Topic) {
        let gaps = topic.ledgers().filter_map(|ledger| ledger.gaps.first());
        match gaps.map(|gap| gap.opened_ms).min() {
            Some(oldest_gap_ms) if topic.is_running() => {
                if !self.admitted.contains(name) {
                    let rank = Rank { priority: Reverse(topic.settings.priority), oldest_gap_ms };
                    self.waiting.insert(name.to_owned(), rank);
                }
            }
            _ => {
                self.admitted.remove(name);
                self.waiting.remove(name);
            }
        }
    }

    /// Gives a free place to the topic that is next, and returns its name.
    pub fn admit_next(&mut self) -> Option<String> {
        if self.admitted.len() >= self.cap {
            return None;
        }
        let name = self.waiting.iter().min_by_key(|(_, rank)| **rank)?.0.clone();
        self.waiting.remove(&name);
        self.admitted.insert(name.clone());
        Some(name)
    }

    pub fn is_admitted(&self, name: &str) -> bool {
        self.admitted.contains(name)
    }
}

//! Keys whose documents are to be sent together.

use std::collections::VecDeque;

use crate::model::Key;
use crate::policy::follow::Entry;

pub const ROUND_KEYS: usize = 3000;
/// What a backlog gets of a round while new changes are coming, each of which waits for about three rounds.
pub const HURRIED_KEYS: usize = 500;

pub struct Round {
    pub keys: Vec<Key>,
    /// Such documents go to the next edition alone.
    pub is_from_scan: bool,
    /// What is achieved once this and every round before it have been sent.
    pub achieves: Option<Achievement>,
}

pub enum Achievement {
    Entries(Vec<Entry>),
    /// A page of the scan. `end` is `None` for the last.
    Page {
        rows: usize,
        end: Option<String>,
    },
}

/// Takes the first round. If that has more than `max_keys`, its first keys are taken as a round of their own.
pub fn take_first(rounds: &mut VecDeque<Round>, max_keys: usize) -> Option<Round> {
    let first = rounds.front_mut()?;
    if first.keys.len() <= max_keys {
        return rounds.pop_front();
    }
    Some(Round {
        keys: first.keys.drain(..max_keys).collect(),
        is_from_scan: first.is_from_scan,
        achieves: None,
    })
}

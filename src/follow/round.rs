//! Keys whose documents are to be sent together.

use crate::model::Key;
use crate::policy::follow::Entry;

/// A new change waits for about four rounds while there is a backlog, its own included.
pub const ROUND_KEYS: usize = 3000;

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

impl Round {
    /// Takes out the first keys, as a round to be sent before this one.
    pub fn split_first(&mut self, count: usize) -> Self {
        Self { keys: self.keys.drain(..count).collect(), is_from_scan: self.is_from_scan, achieves: None }
    }
}

//! Goes through the root table's keys, to fill an edition.
//!
//! A row that is written after the edition was begun comes by the outbox, and the scan need not find it. So keys are read
//! well ahead. A new table is then scanned while it is still small, and its first backlog is not sent twice.

use std::collections::VecDeque;

use itertools::Itertools;

use super::round::{Achievement, ROUND_KEYS, Round, take_first};
use super::snapshot::read_joined;
use crate::index::{Index, Join};
use crate::model::{Key, Result};

pub struct Scan {
    /// The last key that has been read, as SQL spells it.
    after: Option<String>,
    is_at_end: bool,
    pages: VecDeque<Round>,
    max_bytes: usize,
}

impl Scan {
    /// `max_bytes` is for the keys that are read ahead.
    pub fn new(after: Option<String>, max_bytes: usize) -> Self {
        Self { after, is_at_end: false, pages: VecDeque::new(), max_bytes }
    }

    /// `None` once every page has been given.
    pub fn next(&mut self, index: &mut Index, join: &Join, max_keys: usize) -> Result<Option<Round>> {
        if self.pages.is_empty() && !self.is_at_end {
            self.read_ahead(index, join)?;
        }
        Ok(take_first(&mut self.pages, max_keys))
    }

    pub fn read_ahead(&mut self, index: &mut Index, join: &Join) -> Result<()> {
        let (pages, after) = read_joined(index, join, |tx| {
            let mut pages = Vec::new();
            let mut after = self.after.clone();
            let mut bytes = 0;
            loop {
                let (keys, end) = tx.documents().page(join, after.as_deref(), ROUND_KEYS)?;
                bytes += keys.iter().map(Key::bytes_in_memory).sum::<usize>();
                after.clone_from(&end);
                let achieves = Some(Achievement::Page { rows: keys.len(), end });
                pages.push(Round { keys: keys.into_iter().unique().collect(), is_from_scan: true, achieves });
                if after.is_none() || bytes >= self.max_bytes {
                    return Ok((pages, after));
                }
            }
        })?;
        self.pages.extend(pages);
        self.is_at_end = after.is_none();
        self.after = after;
        Ok(())
    }
}

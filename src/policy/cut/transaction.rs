//! What has come of a transaction that is not passed yet.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::model::{Millis, TableHash};

#[derive(Default)]
pub struct Transaction {
    tallies: SmallVec<[Tally; 4]>,
    /// The bits for numbers from 64 on, by table and page.
    pages: BTreeMap<(TableHash, u64), Box<Page>>,
    pub runs: SmallVec<[RunAt; 5]>,
    pub truncates: Vec<Truncate>,
    pub source_ms: Millis,
    pub records: u64,
    pub has_ended: bool,
}

/// A lane, and a run's number among all that the lane has had.
#[derive(Clone, Copy)]
pub struct RunAt {
    pub lane: usize,
    pub run: u64,
}

pub struct Truncate {
    /// Its place in the source's log.
    pub position: u64,
    pub dated_ms: Millis,
}

/// How many of a table's changes have come, and the highest number among them.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub changes: u64,
    pub highest: u64,
}

/// The numbers that have come for one table, as a bit for each.
struct Tally {
    table: TableHash,
    seen: Seen,
    /// Most transactions need no more than these first 64.
    first: u64,
}

type Page = [u64; 64];
const PAGE_BITS: u64 = 64 * 64;

impl Transaction {
    /// Returns whether the change is new.
    pub fn count(&mut self, table: TableHash, number: u64) -> bool {
        let at = self.tallies.iter().position(|tally| tally.table == table).unwrap_or_else(|| {
            self.tallies.push(Tally { table, seen: Seen::default(), first: 0 });
            self.tallies.len() - 1
        });
        let tally = &mut self.tallies[at];
        let word = match number {
            ..64 => &mut tally.first,
            _ => {
                let page = self.pages.entry((table, number / PAGE_BITS)).or_insert_with(|| Box::new([0; 64]));
                &mut page[(number % PAGE_BITS / 64) as usize]
            }
        };
        let bit = 1 << (number % 64);
        let is_new = *word & bit == 0;
        *word |= bit;
        tally.seen.changes += u64::from(is_new);
        tally.seen.highest = tally.seen.highest.max(number);
        is_new
    }

    pub fn seen(&self, table: TableHash) -> Seen {
        self.tallies.iter().find(|tally| tally.table == table).map(|tally| tally.seen).unwrap_or_default()
    }
}

//! What has come of a transaction that is not passed yet.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::lane::{Lane, Run};
use super::numbering::Sending;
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
    pub table: TableHash,
    /// Its place in the source's log.
    pub position: u64,
    pub dated_ms: Millis,
}

impl Truncate {
    /// Whether the timestamps are sure to put each change of a run on the same side of this as the source's log does.
    pub fn is_in_order_with(&self, run: &Run) -> bool {
        (run.positions.min >= self.position || run.dated_ms.max <= self.dated_ms)
            && (run.positions.max <= self.position || run.dated_ms.min >= self.dated_ms)
    }

    /// The date of a change in the run that is sure to come before this, and yet is dated after it. A run keeps only its
    /// bounds, so if it has changes on both sides, only its first can be judged.
    pub fn misses_in(&self, run: &Run) -> Option<Millis> {
        let dated_ms = if run.positions.max < self.position { run.dated_ms.max } else { run.dated_ms.min };
        (run.positions.min < self.position && dated_ms > self.dated_ms).then_some(dated_ms)
    }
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
    bits: u64,
    /// A sending of the number 1 in the original numbering.
    first: Option<Sending>,
    /// The latest sending that was counted on the word of its number alone, and that number.
    relied_on: Option<(u64, Sending)>,
}

type Page = [u64; 64];
const PAGE_BITS: u64 = 64 * 64;

/// Where a number's bit is.
struct Bit {
    /// `None` for the numbers that the tally holds itself.
    page: Option<u64>,
    word: usize,
    mask: u64,
}

impl Bit {
    fn of(number: u64) -> Self {
        Self {
            page: (number >= 64).then_some(number / PAGE_BITS),
            word: (number % PAGE_BITS / 64) as usize,
            mask: 1 << (number % 64),
        }
    }
}

impl Transaction {
    /// Adds records of this transaction to the end of one of the lanes.
    pub fn add_run(&mut self, lanes: &mut [Lane], lane: usize, run: Run) {
        self.runs.extend(lanes[lane].push(run).map(|run| RunAt { lane, run }));
    }

    /// The runs that have its changes, each with its lane.
    pub fn runs_of_changes<'a>(&self, lanes: &'a [Lane]) -> impl Iterator<Item = (&'a Lane, &'a Run)> {
        let runs = self.runs.iter().map(|at| (&lanes[at.lane], lanes[at.lane].run(at.run)));
        runs.filter(|(_, run)| run.has_changes())
    }

    /// Returns whether the change is new.
    pub fn count(&mut self, table: TableHash, number: u64) -> bool {
        let at = self.tally_at(table);
        let tally = &mut self.tallies[at];
        let bit = Bit::of(number);
        let word = match bit.page {
            None => &mut tally.bits,
            Some(page) => &mut self.pages.entry((table, page)).or_insert_with(|| Box::new([0; 64]))[bit.word],
        };
        let is_new = *word & bit.mask == 0;
        *word |= bit.mask;
        tally.seen.changes += u64::from(is_new);
        tally.seen.highest = tally.seen.highest.max(number);
        is_new
    }

    /// The first sending of a table's number 1 that this was given.
    pub fn first_of(&mut self, table: TableHash, sending: Sending) -> Sending {
        let at = self.tally_at(table);
        *self.tallies[at].first.get_or_insert(sending)
    }

    /// Notes that a change was counted as new only because its number was.
    pub fn rely_on(&mut self, table: TableHash, number: u64, sending: Sending) {
        let at = self.tally_at(table);
        let relied_on = &mut self.tallies[at].relied_on;
        if relied_on.is_none_or(|(_, known)| known.dated_ms <= sending.dated_ms) {
            *relied_on = Some((number, sending));
        }
    }

    /// An earlier sending of the same change, with the same number, shows that the later one has not numbered anew.
    pub fn see_copy(&mut self, table: TableHash, number: u64, sending: Sending) {
        let at = self.tally_at(table);
        if let Some((known_number, known)) = &mut self.tallies[at].relied_on
            && (*known_number, known.fingerprint) == (number, sending.fingerprint)
        {
            known.dated_ms = known.dated_ms.min(sending.dated_ms);
        }
    }

    /// The date of the latest sending whose numbers the count relies on.
    pub fn relied_on_ms(&self) -> Millis {
        self.tallies.iter().filter_map(|tally| Some(tally.relied_on?.1.dated_ms)).max().unwrap_or(0)
    }

    /// The lowest number that has not come for a table.
    pub fn first_missing(&self, table: TableHash) -> u64 {
        (1..).take_while(|number| self.has_come(table, *number)).last().unwrap_or(0) + 1
    }

    fn has_come(&self, table: TableHash, number: u64) -> bool {
        let bit = Bit::of(number);
        let word = match bit.page {
            None => self.tally(table).map(|tally| tally.bits),
            Some(page) => self.pages.get(&(table, page)).map(|page| page[bit.word]),
        };
        word.is_some_and(|word| word & bit.mask != 0)
    }

    /// The tables that have had a numbered change.
    pub fn tables(&self) -> impl Iterator<Item = TableHash> {
        self.tallies.iter().map(|tally| tally.table)
    }

    pub fn seen(&self, table: TableHash) -> Seen {
        self.tally(table).map(|tally| tally.seen).unwrap_or_default()
    }

    fn tally(&self, table: TableHash) -> Option<&Tally> {
        self.tallies.iter().find(|tally| tally.table == table)
    }

    /// The position of a table's tally, which is added if there is none.
    fn tally_at(&mut self, table: TableHash) -> usize {
        self.tallies.iter().position(|tally| tally.table == table).unwrap_or_else(|| {
            self.tallies.push(Tally { table, seen: Seen::default(), bits: 0, first: None, relied_on: None });
            self.tallies.len() - 1
        })
    }
}

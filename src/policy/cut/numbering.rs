//! Gives a PostgreSQL transaction's changes their first numbers back, after a restarted connector has numbered them anew.
//!
//! A connector that resumes within a transaction goes on counting from its stored offset. But if the replication slot
//! is behind that offset, PostgreSQL first repeats the transactions that committed while this one was open. Debezium
//! sends each of them as a BEGIN and an END with no changes, and so forgets its counts. It then numbers the rest of the
//! interrupted transaction from 1, and its END counts only that rest.
//!
//! So a table has a new *numbering* when two different changes have the number 1. What the later one was numbered at
//! first is found by reading the transaction again: it is the number of the same change in an earlier numbering, or, if
//! it was not sent before, the first number that is missing. Every change before it is in Kafka, since the connector
//! stored its offset only then.

use super::lane::{Bounds, UNRANKED};
use crate::model::{Millis, SourcePosition, TableHash};

/// No connector restarts faster than this.
pub const FASTEST_RESTART_MS: Millis = 250;

/// One sending of a change.
#[derive(Clone, Copy)]
pub struct Sending {
    pub dated_ms: Millis,
    /// The same for every sending of a change, whatever its number. Two changes to a table share it only if a `COPY` has
    /// written both at one position, and no key tells them apart.
    pub fingerprint: u64,
}

impl Sending {
    /// Whether the two are different changes, with a restart of the connector in between.
    pub fn contradicts(self, other: Self) -> bool {
        self.fingerprint != other.fingerprint && (self.dated_ms - other.dated_ms).abs() >= FASTEST_RESTART_MS
    }
}

/// The changes of one transaction to one table, which Debezium numbers by themselves.
#[derive(Clone, Copy, PartialEq)]
pub struct Sequence {
    pub transaction: SourcePosition,
    pub table: TableHash,
}

/// The new numberings of the transactions that no cut has taken yet, oldest first.
#[derive(Default)]
pub struct Numberings(Vec<Numbering>);

/// It holds for the records from the restart before its first one, until the next numbering of its sequence.
pub struct Numbering {
    sequence: Sequence,
    /// The change that it gives the number 1.
    pub first: Sending,
    /// The lowest and the highest number that earlier numberings gave to a change with that fingerprint.
    first_was: Option<Bounds<u64>>,
    /// How many changes come before its first. `None` until that has been found out.
    pub skipped: Option<u64>,
    /// Its transaction's place in the order of commits, once that has been passed.
    rank: u64,
}

impl Numbering {
    /// Whether `skipped` may be too low, because several changes look like its first. They may be in an earlier
    /// numbering, or one may be this change, which has this number in the new one.
    pub fn is_guessed(&self, sending: Sending, number: u64) -> bool {
        let is_lookalike = number > 1 && sending.fingerprint == self.first.fingerprint;
        self.first_was.is_some_and(|numbers| numbers.min < numbers.max || is_lookalike)
    }
}

impl Numberings {
    /// The numbering of a record of this date, or `None` for the original one. A numbering begins a little before its
    /// first record, since brokers that date the records (`LogAppendTime`) may do so out of order.
    pub fn at(&self, sequence: Sequence, dated_ms: Millis) -> Option<&Numbering> {
        let has_begun = |it: &Numbering| it.first.dated_ms - FASTEST_RESTART_MS / 2 <= dated_ms;
        self.0.iter().rfind(|it| it.sequence == sequence && has_begun(it))
    }

    pub fn add(&mut self, sequence: Sequence, first: Sending) {
        let at = self.0.partition_point(|it| it.first.dated_ms <= first.dated_ms);
        self.0.insert(at, Numbering { sequence, first, first_was: None, skipped: None, rank: UNRANKED });
    }

    /// Takes in a change whose original number is known, since a later numbering may begin with it.
    pub fn see_change(&mut self, sequence: Sequence, sending: Sending, number: u64) {
        for it in self.0.iter_mut().filter(|it| it.sequence == sequence && it.skipped.is_none()) {
            if it.first.fingerprint == sending.fingerprint {
                let own = Bounds { min: number, max: number };
                it.first_was.get_or_insert(own).extend(own);
            }
        }
    }

    /// The time that the barrier must pass before all of a transaction's numberings can be resolved, if any is open.
    pub fn open_until_ms(&self, transaction: SourcePosition) -> Option<Millis> {
        let last = self.0.iter().rfind(|it| it.sequence.transaction == transaction && it.skipped.is_none());
        last.map(|it| it.first.dated_ms)
    }

    /// Finds out how many changes the oldest open numbering has skipped, if every record before it has been read.
    /// Returns whether it has. `first_missing` gives the lowest number that a sequence lacks.
    pub fn resolve(&mut self, barrier_ms: Millis, first_missing: impl Fn(Sequence) -> u64) -> bool {
        let oldest = self.0.iter_mut().find(|it| it.skipped.is_none() && it.rank == UNRANKED);
        let Some(it) = oldest.filter(|it| it.first.dated_ms < barrier_ms) else { return false };
        let first = it.first_was.map_or_else(|| first_missing(it.sequence), |numbers| numbers.min);
        it.skipped = Some(first - 1);
        true
    }

    /// Prepares for reading everything again. The last reading may have given some changes wrong numbers.
    pub fn start_again(&mut self) {
        for it in &mut self.0 {
            it.rank = UNRANKED;
            if it.skipped.is_none() {
                it.first_was = None;
            }
        }
    }

    pub fn pass(&mut self, transaction: SourcePosition, rank: u64) {
        for it in self.0.iter_mut().filter(|it| it.sequence.transaction == transaction) {
            it.rank = rank;
        }
    }

    /// Forgets the transactions that the cut at this rank has taken.
    pub fn forget_up_to(&mut self, rank: u64) {
        self.0.retain(|it| it.rank > rank);
    }
}

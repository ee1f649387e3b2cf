//! Counts a change by its number, and says how far a count can be trusted after a connector's restart.
//!
//! [`numbering`](crate::policy::cut::numbering) explains how a restart changes the numbers.

use super::Cutter;
use super::reading::{At, place_of};
use crate::model::{Millis, Series, SuspicionKind, TableCount, TransactionPart};
use crate::policy::cut::lane::{Lane, Run};
use crate::policy::cut::numbering::{FASTEST_RESTART_MS, Sending, Sequence};
use crate::policy::cut::order::Ended;

impl Cutter {
    /// Adds a change to its transaction's count. Returns whether it is new.
    pub(super) fn count(&mut self, at: At, part: &TransactionPart, number: u64) -> bool {
        match part.id.series {
            Series::XID => self.count_from_postgres(at, part, number),
            _ => self.transactions.entry(part.id).or_default().count(part.table, number),
        }
    }

    /// Only the connector for PostgreSQL ever numbers a transaction anew.
    fn count_from_postgres(&mut self, at: At, part: &TransactionPart, number: u64) -> bool {
        let sending = Sending { dated_ms: at.dated_ms, fingerprint: part.position ^ at.key_hash };
        let number = self.original_number(part, sending, number);
        let transaction = self.transactions.entry(part.id).or_default();
        if let Some(number) = number {
            if transaction.count(part.table, number) {
                if may_be_resent(&self.lanes[at.lane], at, part) {
                    transaction.rely_on(part.table, number, sending);
                }
                return true;
            }
            transaction.see_copy(part.table, number, sending);
        }
        // What looks like a copy may prove to be of a new numbering, so no cut may pass it before its transaction.
        if transaction.runs.iter().all(|run| run.lane != at.lane) {
            let run = Run { is_closed: true, ..Run::of_record(part.id, at.offset, at.dated_ms, 0) };
            transaction.add_run(&mut self.lanes, at.lane, run);
        }
        false
    }

    /// The number that a change had in its transaction's first numbering. `None` if that takes another reading.
    fn original_number(&mut self, part: &TransactionPart, sending: Sending, number: u64) -> Option<u64> {
        let sequence = Sequence { transaction: part.id, table: part.table };
        let numbering = self.numberings.at(sequence, sending.dated_ms);
        if number == 1 && !self.must_start_again {
            let known = match numbering {
                Some(numbering) => numbering.first,
                None => self.transactions.entry(part.id).or_default().first_of(part.table, sending),
            };
            if known.contradicts(sending) {
                self.numberings.add(sequence, std::cmp::max_by_key(known, sending, |it| it.dated_ms));
                // A truncate with a new number may have been taken for one that was sent late.
                self.overtaken.clear();
                self.must_start_again = true;
                return None;
            }
        }
        let skipped = numbering.map_or(Some(0), |numbering| numbering.skipped)?;
        if numbering.is_some_and(|numbering| numbering.is_guessed(sending, number)) {
            self.suspicion = Some(SuspicionKind::TransactionIncomplete);
        }
        let original = number.saturating_add(skipped);
        self.numberings.see_change(sequence, sending, original);
        Some(original)
    }

    /// Starts again if what has been read tells how many changes a new numbering has skipped.
    pub(super) fn resolve_numbering(&mut self) {
        let first_missing = |Sequence { transaction, table }| {
            self.transactions.get(&transaction).map_or(1, |transaction| transaction.first_missing(table))
        };
        self.must_start_again |= self.numberings.resolve(self.barrier_ms, first_missing);
    }

    /// How many changes a transaction has made to a table, by one of its END's counts.
    pub(super) fn counted(&self, ended: &Ended, count: &TableCount) -> u64 {
        let sequence = Sequence { transaction: ended.end.id, table: count.table };
        let skipped = self.numberings.at(sequence, ended.ended_ms).and_then(|numbering| numbering.skipped);
        count.changes.saturating_add(skipped.unwrap_or(0))
    }

    /// `None` if a transaction's count can be believed at once. Otherwise the time that the barrier must pass first,
    /// because the END may be of a new numbering, or the count relies on a number that was sent after the END. By then the
    /// number 1 of every numbering has been read, and so have the changes to the tables that such an END leaves out.
    pub(super) fn count_is_proved_ms(&self, ended: &Ended) -> Option<Millis> {
        if ended.end.id.series != Series::XID {
            return None;
        }
        let relied_on_ms =
            self.transactions.get(&ended.end.id).map_or(0, |transaction| transaction.relied_on_ms());
        let is_mixed = relied_on_ms > ended.ended_ms + FASTEST_RESTART_MS;
        (ended.may_be_renumbered || is_mixed).then(|| relied_on_ms.max(ended.ended_ms) + FASTEST_RESTART_MS)
    }
}

/// Whether a change may have been sent before, whatever its number says. One with a key always goes to the same lane, so
/// it is new if it is later than all that the lane has had.
///
/// A new numbering shifts every number down. So if it completes a transaction, the highest number that it fills in
/// belongs to a change that was sent before, and this returns true for that change.
fn may_be_resent(lane: &Lane, at: At, part: &TransactionPart) -> bool {
    at.key_hash == 0 || lane.latest.get(&part.table).is_some_and(|latest| place_of(part) <= latest.change)
}

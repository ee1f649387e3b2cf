//! Passes transactions in the order of their commits, and ends doubts.

use super::Cutter;
use crate::model::{Millis, Series, SourcePosition, SuspicionKind, TableCount};
use crate::policy::cut::lane::Lane;
use crate::policy::cut::order::Ended;
use crate::policy::cut::transaction::Transaction;
use crate::policy::ledger::group::Reason;

impl Cutter {
    /// Moves the cut as far as what has been read allows. Any topic or partition that the group does not know yet has
    /// no record that is dated before `listed_ms`.
    pub fn advance(&mut self, listed_ms: Millis) {
        if self.fault.is_some() || self.must_start_again {
            return;
        }
        self.barrier_ms = self.lanes.iter().map(|lane| lane.read_ms).fold(listed_ms, Millis::min);
        self.resolve_numbering();
        if self.must_start_again {
            return;
        }
        while self.order.next().is_some_and(|next| self.may_pass(next))
            && let Some(ended) = self.order.pop()
        {
            self.pass_ended(ended);
        }
        if let Some(watermark) = self.lowest_watermark().filter(|watermark| *watermark > self.watermark) {
            self.pass_before(watermark);
        }
        self.settle();
    }

    pub(super) fn lowest_watermark(&self) -> Option<u64> {
        self.lanes.iter().map(|lane| lane.watermark).min().flatten()
    }

    /// Whether part of a transaction that began at this time may lie before the heads, or never be read at all.
    pub(super) fn is_waived(&self, began_ms: Millis) -> bool {
        let waived_ms = self.standing.trust.waived_ms;
        waived_ms > 0 && began_ms <= waived_ms + self.buffer_ms
    }

    /// Whether the next transaction is waived. If it may be numbered anew, it may have had an earlier BEGIN at any time
    /// since the last END.
    fn is_next_waived(&self, next: &Ended) -> bool {
        let may_have_begun_earlier = next.may_be_renumbered && !self.standing.trust.is_counted();
        self.is_waived(next.began_ms)
            || (may_have_begun_earlier && self.is_waived(self.standing.progress.ended_ms))
    }

    fn may_pass(&self, next: &Ended) -> bool {
        let may_have_hole = self.order.may_have_hole(next, &self.standing.progress.reached);
        let is_next = !may_have_hole || next.ended_ms < self.barrier_ms;
        let is_count_proved = self.count_is_proved_ms(next).is_none_or(|ms| ms < self.barrier_ms);
        self.is_next_waived(next) || (is_next && is_count_proved && self.short_table(next).is_none())
    }

    /// The first mirrored table that does not have exactly the changes that the END counts.
    pub(super) fn short_table<'a>(&self, ended: &'a Ended) -> Option<&'a TableCount> {
        let transaction = self.transactions.get(&ended.end.id)?;
        let mut awaited = ended.end.counts.iter().filter(|count| self.tables[&count.table].is_awaited);
        awaited.find(|count| {
            let seen = transaction.seen(count.table);
            let counted = self.counted(ended, count);
            seen.changes != counted || seen.highest != counted
        })
    }

    fn pass_ended(&mut self, ended: Ended) {
        let is_waived = self.is_next_waived(&ended);
        let Ended { end, ended_ms, .. } = ended;
        let unawaited =
            end.counts.iter().map(|count| count.table).filter(|table| !self.tables[table].is_awaited);
        self.standing.trust.unawaited.extend(unawaited);
        let position = match end.commit.series {
            Series::LSN => Some(SourcePosition::lsn_text(end.commit.number)),
            _ => Some(end.name.into_string()).filter(|name| !name.is_empty()),
        };
        let transaction = self.pass(end.id, end.commit, end.source_ms, position);
        self.standing.progress.ended_ms = ended_ms;
        // The rest of a waived transaction will be applied with its own timestamps, so this part must keep its too.
        if !is_waived {
            self.keep_dates_in_order(&transaction);
        }
        self.judge(is_waived, ended_ms);
        for truncate in &transaction.truncates {
            self.standing.trust.truncates.see_applied(truncate.table, truncate.dated_ms);
        }
        if !self.standing.trust.is_counted() {
            self.watch_truncates(&transaction);
        }
        for at in &transaction.runs {
            self.lanes[at.lane].note_passed(at.run);
        }
    }

    fn pass_before(&mut self, watermark: u64) {
        self.watermark = watermark;
        for lane in self.lanes.iter_mut().filter(|lane| lane.watermark <= Some(watermark)) {
            lane.held_from = None;
        }
        while let Some(tso) = self.order.pop_stamped_before(watermark) {
            self.pass(Series::TSO.at(tso), Series::TSO.at(tso), 0, Some(tso.to_string()));
        }
        let last = Series::TSO.at(watermark - 1);
        let source_ms = SourcePosition::time_of_tso(watermark);
        if !self.standing.progress.reached.contains(last) {
            self.pass(last, last, source_ms, Some(last.number.to_string()));
        }
        // Changes that were applied before the heads may be later than this watermark, but not than their own dates.
        self.judge(self.is_waived(source_ms), source_ms);
    }

    /// Updates the group's trust for the transaction that has just been passed.
    fn judge(&mut self, is_waived: bool, ended_ms: Millis) {
        let trust = &mut self.standing.trust;
        let is_first = self.witness_ms.is_none();
        if is_waived {
            trust.lose_count(ended_ms);
            if let Some(unblocked) = &mut trust.unblocked
                && unblocked.at_ms == trust.waived_ms
            {
                unblocked.source_ms = self.standing.progress.source_ms;
            }
        } else if !self.witness_ms.is_some_and(|witness_ms| trust.is_witness(witness_ms, self.buffer_ms)) {
            self.witness_ms = Some(ended_ms);
        }
        // Some lane may yet turn out to have a snapshot's rows from before this transaction.
        if is_first && trust.doubt.is_some() {
            trust.raise(Reason::Starting, ended_ms);
        }
    }

    fn pass(
        &mut self,
        id: SourcePosition,
        commit: SourcePosition,
        source_ms: Millis,
        position: Option<String>,
    ) -> Transaction {
        let transaction = self.transactions.remove(&id).unwrap_or_default();
        self.waiting_records -= transaction.records;
        self.rank += 1;
        self.numberings.pass(id, self.rank);
        for at in &transaction.runs {
            self.stranding += self.lanes[at.lane].pass(at.run, self.rank);
        }
        self.stranding -= transaction.runs.len() as u64;
        if self.stranding == 0 {
            self.cut_rank = self.rank;
            self.at_cut = None;
        } else if self.at_cut.is_none() {
            self.at_cut = Some(self.standing.progress.clone());
        }
        let progress = &mut self.standing.progress;
        // Only a waived transaction gets here with a position that has gone back.
        if commit.series != Series::TSO && progress.reached.contains(commit) {
            progress.reached.forget(commit.series);
        }
        progress.reached.insert(commit);
        progress.source_ms = progress.source_ms.max(source_ms).max(transaction.source_ms);
        if position.is_some() {
            progress.position = position;
        }
        transaction
    }

    /// Between partitions, timestamps decide which changes a truncate erases. They are out of order if a connector's
    /// first copy of some record was lost. Those that are too early then count as later, and among equal
    /// timestamps the source's positions decide.
    fn keep_dates_in_order(&mut self, transaction: &Transaction) {
        let progress = &mut self.standing.progress;
        let earlier_ms = progress.newest_ms;
        let mut is_in_order = transaction.truncates.iter().all(|truncate| truncate.dated_ms >= earlier_ms);
        for (_, run) in transaction.runs_of_changes(&self.lanes) {
            progress.newest_ms = progress.newest_ms.max(run.dated_ms.max);
            is_in_order &= transaction.truncates.iter().all(|truncate| truncate.is_in_order_with(run));
        }
        if !is_in_order {
            let trust = &mut self.standing.trust;
            if trust.is_counted() {
                progress.floor_ms = progress.newest_ms;
            } else {
                // Copies are being applied with their own timestamps, so their originals must not count as later than
                // they. The copies restore the order themselves, as long as all of them are applied.
                trust.lose_count(progress.newest_ms);
            }
        }
        for at in &transaction.runs {
            let lane = &mut self.lanes[at.lane];
            let run = lane.run_mut(at.run);
            if run.has_changes() && run.dated_ms.min < progress.floor_ms {
                run.redated_ms = Some(progress.floor_ms);
                // A copy of some of the run may be applied too, with its old timestamp.
                let dated_ms = run.dated_ms.min;
                if lane.repeats.may_have_repeat(dated_ms) {
                    self.suspicion = Some(SuspicionKind::RepeatedNearTruncate);
                }
            }
        }
        progress.floor_ms = transaction
            .truncates
            .iter()
            .map(|truncate| truncate.dated_ms)
            .fold(progress.floor_ms, Millis::max);
    }

    /// For a transaction that is passed while the group is not counted, and so keeps its timestamps. A run does not
    /// say which tables its changes are to, so a truncate is compared with every lane that has carried its table.
    fn watch_truncates(&mut self, transaction: &Transaction) {
        let watched = &mut self.standing.trust.truncates;
        for truncate in &transaction.truncates {
            let carriers = self.lanes.iter().filter(|lane| lane.has_carried(truncate.table));
            let earlier_ms = carriers.map(|lane| lane.passed_ms).fold(self.resumed_ms, Millis::max);
            if truncate.dated_ms < earlier_ms {
                watched.see_missed_change(truncate.table, earlier_ms);
            }
        }
        for (lane, run) in transaction.runs_of_changes(&self.lanes) {
            for table in transaction.tables() {
                watched.see_uncounted(table, run.dated_ms.min..=run.dated_ms.max);
            }
            for truncate in transaction.truncates.iter().filter(|truncate| lane.has_carried(truncate.table)) {
                if let Some(dated_ms) = truncate.misses_in(run) {
                    watched.see_missed_change(truncate.table, dated_ms);
                }
            }
        }
    }

    /// Counts the group again and ends its doubt, if the barrier allows that and the cut has every loose record.
    fn settle(&mut self) {
        let trust = &mut self.standing.trust;
        if trust.doubt.is_none() && trust.is_counted() {
            return;
        }
        let is_unsettled = |lane: &Lane| lane.loose_to > lane.cut_offset(self.cut_rank);
        if self.stranding > 0 || self.lanes.iter().any(is_unsettled) {
            return;
        }
        // With nothing stranded, the cut has every passed transaction, and so it has the witness.
        if let Some(ended_ms) = self.witness_ms
            && trust.is_witness(ended_ms, self.buffer_ms)
            && self.barrier_ms > ended_ms
            && trust.is_past_uncounted(self.standing.progress.source_ms)
        {
            let has_left_rows = trust.count_again();
            if has_left_rows {
                self.suspicion = Some(SuspicionKind::TruncateOutOfOrder);
            }
        }
        // Some tables may not have been made yet when the second snapshot was first seen.
        if trust.is_doubt_over(self.barrier_ms) && trust.end_doubt() {
            self.suspicion = Some(SuspicionKind::SnapshotRestarted);
        }
    }
}

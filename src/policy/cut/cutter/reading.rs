//! Sorts each record: it is of a transaction, loose, a copy to leave out, or of no account.

use super::{Cutter, Overtaken, Table};
use crate::model::{
    Evidence, Mark, Marked, Millis, Offset, Series, Span, SuspicionKind, TransactionEnd, TransactionPart,
};
use crate::policy::cut::hold_up::Fault;
use crate::policy::cut::lane::{LogPlace, Run};
use crate::policy::cut::order::{Ended, among_ends};
use crate::policy::cut::transaction::Truncate;
use crate::policy::ledger::group::Reason;

/// A record's lane, its offset, its timestamp and the hash of its key.
#[derive(Clone, Copy)]
pub(super) struct At {
    pub lane: usize,
    pub offset: Offset,
    pub dated_ms: Millis,
    pub key_hash: u64,
}

impl Cutter {
    /// Takes in a topic's next records. The spans say how far its lanes have got with those.
    pub fn read(&mut self, topic: usize, marks: Vec<Marked>, spans: &[Span], now: Millis) {
        for span in spans.iter().filter(|span| span.lost) {
            self.waive_for(At {
                lane: self.lane_at(topic, span.partition),
                offset: span.range.from,
                dated_ms: now,
                key_hash: 0,
            });
        }
        for Marked { partition, offset, dated_ms, key_hash, mark } in marks {
            let at = At { lane: self.lane_at(topic, partition), offset, dated_ms, key_hash };
            let lane = &mut self.lanes[at.lane];
            if self.fault.is_some() {
                return;
            }
            lane.read(offset, dated_ms);
            match mark {
                Mark::NoChange => {}
                Mark::Tombstone => self.read_tombstone(at),
                Mark::Begin(position, source_ms) => {
                    let is_copy = self.ended.has(position, source_ms);
                    lane.began_ms = dated_ms;
                    lane.held_from = (!is_copy).then_some(offset);
                }
                Mark::End(end) => self.read_end(at, end),
                Mark::Watermark(tso) => {
                    if Some(tso) > lane.watermark {
                        lane.watermark = Some(tso);
                        lane.held_from = (tso > self.watermark).then_some(offset);
                    }
                    self.standing.trust.has_watermarks = true;
                }
                Mark::Change(part) => {
                    self.read_change(at, part);
                    self.lanes[at.lane].last_delete = part.is_delete.then_some((key_hash, dated_ms));
                }
                Mark::Snapshot(row) => {
                    lane.repeats.see_snapshot_row(offset, dated_ms);
                    if self.standing.trust.take_snapshot_row(row, dated_ms, self.buffer_ms) {
                        self.suspicion = Some(SuspicionKind::SnapshotRestarted);
                    }
                    self.keep_loose(at);
                }
                Mark::Unmarked => {
                    self.standing.trust.raise(Reason::NoMetadata, dated_ms);
                    // Its mark does not say when it was committed, so that is taken to be as late as it can be.
                    self.standing.trust.see_uncounted(dated_ms, dated_ms);
                    self.keep_uncounted(at);
                }
                Mark::Unreadable => {
                    self.waive_for(at);
                    self.keep_loose(at);
                }
            }
        }
        if self.fault.is_some() {
            return;
        }
        for span in spans {
            let lane = self.lane_at(topic, span.partition);
            self.lanes[lane].read_to = span.range.to;
        }
    }

    /// See [`Lane::see_end`](crate::policy::cut::lane::Lane::see_end).
    pub fn see_end(&mut self, topic: usize, partition: i32, end: Offset, dated_ms: Millis) {
        let lane = self.lane_at(topic, partition);
        self.lanes[lane].see_end(end, dated_ms);
    }

    /// Waives everything up to the date of a lost or unreadable record, which could have been of any transaction.
    fn waive_for(&mut self, at: At) {
        if self.voids.insert((at.lane, at.offset)) {
            self.standing.trust.waive(at.dated_ms);
            self.must_start_again |= self.transactions.values().any(|transaction| !transaction.has_ended);
        }
    }

    fn keep_loose(&mut self, at: At) {
        let lane = &mut self.lanes[at.lane];
        lane.loose_to = at.offset + 1;
        lane.has_kept_last = true;
        lane.last_delete = None;
    }

    /// Applies a record that may be a copy. If it is one, the copies behind it must be applied too.
    ///
    /// A batch that the producer repeats keeps its old timestamps, and may come long after them. So the count is lost
    /// up to the time to which the lane has been read, and not only up to the record's own.
    fn keep_uncounted(&mut self, at: At) {
        let lane = &mut self.lanes[at.lane];
        lane.repeats.see_change(at.dated_ms);
        self.standing.trust.lose_count(lane.read_ms);
        self.keep_loose(at);
    }

    fn keep_uncounted_change(&mut self, at: At, part: TransactionPart) {
        let truncates = &mut self.standing.trust.truncates;
        if part.is_truncate {
            truncates.see_applied(part.table, at.dated_ms);
        } else {
            truncates.see_uncounted(part.table, at.dated_ms..=at.dated_ms);
        }
        self.keep_uncounted(at);
    }

    /// A tombstone names no transaction, so it goes with the delete just before it. If that is not its delete, it is
    /// taken for a copy, with which a repeated batch begins. The row may have been inserted since, so the tombstone is
    /// applied only while the copies behind it are too.
    fn read_tombstone(&mut self, at: At) {
        let lane = &mut self.lanes[at.lane];
        // One that is dated before the last truncate would be reported as discarded by it.
        if !lane.has_kept_last || at.dated_ms < self.standing.progress.floor_ms {
            lane.leave_out(at.offset);
        } else if lane.last_delete.is_some_and(|(key_hash, ms)| key_hash == at.key_hash && ms <= at.dated_ms)
        {
            lane.extend_run(at.offset);
        } else if self.standing.trust.is_counted() {
            lane.leave_out(at.offset);
        } else {
            self.keep_uncounted(at);
        }
    }

    fn read_end(&mut self, at: At, end: Box<TransactionEnd>) {
        let topic = self.lanes[at.lane].id.topic;
        let has_several_partitions =
            self.lanes.get(self.lane_at(topic, 1)).is_some_and(|lane| lane.id.topic == topic);
        if has_several_partitions {
            self.fault = Some(Fault::ScatteredEnds);
        }
        let lane = &mut self.lanes[at.lane];
        let from = lane.held_from.take().unwrap_or(at.offset);
        let began_ms = std::mem::take(&mut lane.began_ms);
        let trust = &mut self.standing.trust;
        if trust.take_end(at.dated_ms, self.buffer_ms) {
            self.suspicion = Some(SuspicionKind::SnapshotRestarted);
        }
        let is_copy = self.ended.has(end.commit, end.source_ms);
        let is_empty_copy = is_copy && end.counts.is_empty() && end.id.series == Series::XID;
        let may_be_renumbered = std::mem::replace(&mut self.follows_empty_copy, is_empty_copy);
        if is_empty_copy {
            trust.empty_copy_ms = trust.empty_copy_ms.max(Some(at.dated_ms));
        }
        if is_copy {
            if !trust.is_counted() && at.dated_ms > trust.waived_ms {
                trust.lose_count(at.dated_ms);
            }
            return;
        }
        let has_gone_back = self.ended.reached.contains(end.commit)
            || self.transactions.get(&end.id).is_some_and(|same_id| same_id.has_ended);
        if has_gone_back {
            if at.dated_ms > trust.waived_ms {
                self.fault = Some(Fault::WentBack { transaction: end.name });
                lane.held_from = Some(from);
                return;
            }
            self.ended.reached.forget(end.commit.series);
        }
        self.ended.reached.insert(end.commit);
        self.ended.source_ms = self.ended.source_ms.max(end.source_ms);
        for count in end.counts.iter() {
            let table = self.tables.entry(count.table).or_insert_with(Table::unnamed);
            if table.name.is_empty() {
                table.name = count.name.clone();
                self.has_new_tables = true;
            }
        }
        let mut run = Run { is_closed: true, ..Run::of_record(end.id, at.offset, at.dated_ms, 0) };
        run.range.from = from;
        let transaction = self.transactions.entry(end.id).or_default();
        transaction.has_ended = true;
        transaction.add_run(&mut self.lanes, at.lane, run);
        self.order.push(Ended { end, began_ms, ended_ms: at.dated_ms, may_be_renumbered });
    }

    fn read_change(&mut self, at: At, part: TransactionPart) {
        let trust = &mut self.standing.trust;
        let table = self.tables.entry(part.table).or_insert_with(Table::unnamed);
        table.is_carried = true;
        table.is_awaited = true;
        // The table was not awaited until now, so its older changes are no copies, although their transactions have
        // been passed.
        if !part.is_excluded && trust.unawaited.remove(&part.table) {
            trust.stop_counting(self.standing.progress.newest_ms.max(at.dated_ms));
        }
        if at.dated_ms <= trust.waived_ms {
            trust.see_uncounted(part.source_ms, at.dated_ms);
            return self.keep_uncounted_change(at, part);
        }
        let is_below_watermark = self.lanes[at.lane].watermark.is_some_and(|tso| part.position < tso);
        let is_passed = self.standing.progress.has(part.commit, part.source_ms)
            && !self.transactions.contains_key(&part.id);
        if is_passed || is_below_watermark {
            return self.read_copy(at, part);
        }
        if self.overtaken.iter().any(|truncate| truncate.has_behind(at, &part)) {
            return self.lanes[at.lane].leave_out(at.offset);
        }
        let is_new = match part.evidence {
            Evidence::Numbered(number) => self.count(at, &part, number),
            Evidence::Renumbered => {
                self.fault = Some(Fault::Renumbering);
                true
            }
            Evidence::Alone if self.transactions.contains_key(&part.id) => false,
            Evidence::Alone => {
                let place = among_ends(part.id);
                // Later transactions have been passed already, so only its version can order this change.
                if self.standing.progress.reached.highest(place.series) > Some(place.number) {
                    self.standing.progress.reached.insert(part.id);
                    return self.keep_uncounted_change(at, part);
                }
                self.order.push_alone(part.id, part.source_ms, at.dated_ms);
                true
            }
            Evidence::Watermarks => {
                self.order.push_stamped(part.position);
                true
            }
        };
        if is_new { self.keep(at, part) } else { self.read_copy(at, part) }
    }

    /// Leaves out a change that seems to have been sent before, unless this may be its first time.
    ///
    /// That is so while the group is not counted. Then all copies are applied, since a copy that turns a row back, or
    /// truncates its table again, needs the copies that follow it. It is also so for a change that a transaction lacked
    /// when an operator unblocked the group. Such a change may come at any time and undo a later change or a repair,
    /// so it makes the tables suspect again.
    ///
    /// A copy is applied too if it is in one repeated batch with a snapshot row before it. Nothing tells that row from
    /// a new one, so it has been applied again, and may have undone this change.
    fn read_copy(&mut self, at: At, part: TransactionPart) {
        let trust = &self.standing.trust;
        let was_unblocked = trust.unblocked.is_some_and(|unblocked| part.source_ms <= unblocked.source_ms);
        let may_be_first = !trust.is_counted() || (was_unblocked && !part.is_truncate);
        let lane = &mut self.lanes[at.lane];
        if part.is_excluded || (!may_be_first && lane.repeats.open_snapshot_row().is_none()) {
            let truncates = &mut self.standing.trust.truncates;
            if part.is_truncate && part.is_excluded {
                // It has no rows to erase, so leaving it out is as good as applying it.
                truncates.see_applied(part.table, at.dated_ms);
            } else if part.is_truncate {
                truncates.see_left_out(part.table, at.dated_ms);
            }
            return lane.leave_out(at.offset);
        }
        if lane.repeats.is_repeat(at.dated_ms) {
            self.note_repeat(at);
        }
        // A batch is repeated in one partition only, so the group can go on leaving the other copies out.
        if !may_be_first {
            return self.keep_loose(at);
        }
        if was_unblocked {
            self.suspicion = Some(SuspicionKind::TransactionIncomplete);
        }
        self.keep_uncounted_change(at, part);
    }

    /// A copy from a repeated batch is applied with its own timestamp. If its original has been redated for a truncate,
    /// the two may lie on different sides of that. Waived transactions are never redated.
    fn note_repeat(&mut self, at: At) {
        self.lanes[at.lane].repeats.see_repeat(at.dated_ms);
        if at.dated_ms < self.standing.progress.floor_ms && !self.is_waived(at.dated_ms) {
            self.suspicion = Some(SuspicionKind::RepeatedNearTruncate);
        }
    }

    /// Adds a change to its transaction.
    fn keep(&mut self, at: At, part: TransactionPart) {
        self.lanes[at.lane].repeats.see_counted_change(at.dated_ms);
        let transaction = self.transactions.entry(part.id).or_default();
        let run = Run {
            is_closed: part.is_truncate,
            ..Run::of_record(part.id, at.offset, at.dated_ms, part.position)
        };
        transaction.add_run(&mut self.lanes, at.lane, run);
        transaction.source_ms = transaction.source_ms.max(part.source_ms);
        transaction.records += 1;
        self.waiting_records += 1;

        let lane = &mut self.lanes[at.lane];
        let place = place_of(&part);
        let latest = lane.latest.entry(part.table).or_default();
        if place.is_before(latest.truncate) {
            // The source truncated this change away. If it were applied, its higher offset would let it survive.
            return lane.leave_out(at.offset);
        }
        if part.is_truncate {
            transaction.truncates.push(Truncate {
                table: part.table,
                position: part.position,
                dated_ms: at.dated_ms,
            });
            latest.truncate = place;
            let truncate = Overtaken { lane: at.lane, offset: at.offset, table: part.table, place };
            if place.is_before(latest.change) && !self.overtaken.contains(&truncate) {
                self.overtaken.push(truncate);
                self.must_start_again = true;
            }
        }
        latest.change = place.max(latest.change);
        lane.has_kept_last = true;
    }
}

pub(super) fn place_of(part: &TransactionPart) -> LogPlace {
    LogPlace { source_ms: part.source_ms, position: part.position }
}

impl Overtaken {
    /// Whether a change is one of those that this truncate was sent behind.
    fn has_behind(&self, at: At, part: &TransactionPart) -> bool {
        self.lane == at.lane
            && self.table == part.table
            && at.offset < self.offset
            && self.place.is_before(place_of(part))
    }
}

impl Table {
    fn unnamed() -> Self {
        Self { name: "".into(), is_awaited: true, is_carried: false }
    }
}

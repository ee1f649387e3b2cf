//! One partition's records, from its head to where it has been read.

use std::collections::{BTreeMap, VecDeque};

use super::repeats::Repeats;
use crate::model::{Correction, Millis, Offset, OffsetRange, SourcePosition, TableHash};
use crate::policy::ledger::partition::PartitionLedger;

/// The rank of a run whose transaction is not passed.
pub const UNRANKED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LaneId {
    /// The topic's position among those of the group.
    pub topic: usize,
    pub partition: i32,
}

pub struct Lane {
    pub id: LaneId,
    pub head: Offset,
    pub read_to: Offset,
    /// Every record that is dated before this has been read.
    pub read_ms: Millis,
    /// The latest timestamp that any of its passed changes is applied with, or 0.
    pub passed_ms: Millis,
    pub repeats: Repeats,
    pub watermark: Option<u64>,
    /// The offset after the last loose record.
    pub loose_to: Offset,
    /// The timestamp of a BEGIN that no END has followed yet, or 0.
    pub began_ms: Millis,
    /// The offset of that BEGIN, unless it seems to be a copy, or of a watermark that is ahead of the other lanes'. No cut
    /// passes it, so that it is read again after a crash.
    pub held_from: Option<Offset>,
    /// Whether the last change is to be applied. A tombstone is applied only if the delete before it is known to be.
    pub has_kept_last: bool,
    /// The hash of the last change's key and its timestamp, if that change was a transaction's delete.
    pub last_delete: Option<(u64, Millis)>,
    pub latest: BTreeMap<TableHash, Latest>,
    /// In the order of their offsets. The records between runs can go with any cut that reaches them.
    runs: VecDeque<Run>,
    /// How many runs have gone with earlier cuts.
    taken: u64,
    /// How many runs a cut must take to have all those of the passed transactions.
    needed: u64,
    left_out: VecDeque<OffsetRange>,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub id: SourcePosition,
    pub range: OffsetRange,
    /// Its transaction's place in the order of commits.
    pub rank: u64,
    /// Its records' timestamps.
    pub dated_ms: Bounds<Millis>,
    /// The lane's newest timestamp when the run began.
    pub lane_ms: Millis,
    /// Its records' places in the source's log. An END has 0, and so has a copy that only holds the cut back.
    pub positions: Bounds<u64>,
    /// Set if its records must count as dated later than they are.
    pub redated_ms: Option<Millis>,
    /// A run that no other record may join.
    pub is_closed: bool,
}

#[derive(Clone, Copy)]
pub struct Bounds<T> {
    pub min: T,
    pub max: T,
}

/// The latest change to one table that a lane has kept, and the latest truncate.
#[derive(Default)]
pub struct Latest {
    pub change: LogPlace,
    pub truncate: LogPlace,
}

/// Where a change is in the source's log.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPlace {
    pub source_ms: Millis,
    pub position: u64,
}

impl<T: Copy + Ord> Bounds<T> {
    pub fn extend(&mut self, other: Self) {
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }
}

impl LogPlace {
    /// Positions alone do not tell, since they begin anew on the server that takes over after a failover.
    pub fn is_before(self, other: Self) -> bool {
        self.position < other.position && self.source_ms <= other.source_ms
    }
}

impl Run {
    pub fn of_record(id: SourcePosition, offset: Offset, dated_ms: Millis, position: u64) -> Self {
        Self {
            id,
            range: OffsetRange::new(offset, offset + 1),
            rank: UNRANKED,
            dated_ms: Bounds { min: dated_ms, max: dated_ms },
            lane_ms: 0,
            positions: Bounds { min: position, max: position },
            redated_ms: None,
            is_closed: false,
        }
    }

    pub fn has_changes(&self) -> bool {
        self.positions.max > 0
    }
}

impl Lane {
    pub fn new(id: LaneId, ledger: &PartitionLedger) -> Self {
        let head = ledger.head;
        Self {
            id,
            head,
            read_to: head,
            read_ms: 0,
            passed_ms: 0,
            repeats: Repeats::new(ledger.record_ms),
            watermark: None,
            loose_to: head,
            began_ms: 0,
            held_from: None,
            has_kept_last: false,
            last_delete: None,
            latest: BTreeMap::new(),
            runs: VecDeque::new(),
            taken: 0,
            needed: 0,
            left_out: VecDeque::new(),
        }
    }

    /// Moves past a record.
    pub fn read(&mut self, offset: Offset, dated_ms: Millis) {
        self.read_to = offset + 1;
        self.read_ms = self.read_ms.max(dated_ms);
        self.repeats.see_record(dated_ms);
    }

    /// Kafka has said that the partition ends here, and has nothing more that is dated before this time.
    pub fn see_end(&mut self, end: Offset, dated_ms: Millis) {
        if self.read_to >= end {
            self.read_ms = self.read_ms.max(dated_ms);
        }
        // Kafka stores a batch whole, so no partition ends in the middle of one.
        if self.read_to == end {
            self.repeats.end_batch();
        }
    }

    /// Returns the run's number, or `None` if it was merged into the run before it.
    pub fn push(&mut self, run: Run) -> Option<u64> {
        // A loose record in between must not get the run's new date.
        if let Some(last) = self.runs.back_mut()
            && last.id == run.id
            && last.rank == UNRANKED
            && !last.is_closed
            && !run.is_closed
            && self.loose_to <= last.range.to
        {
            last.range.to = run.range.to;
            last.dated_ms.extend(run.dated_ms);
            last.positions.extend(run.positions);
            return None;
        }
        self.runs.push_back(Run { lane_ms: self.repeats.newest_ms(), ..run });
        Some(self.taken + self.runs.len() as u64 - 1)
    }

    /// Adds a record to the run that ends just before it, if there is one, so that the two are dated alike.
    pub fn extend_run(&mut self, offset: Offset) {
        if let Some(last) = self.runs.back_mut().filter(|last| last.range.to == offset) {
            last.range.to = offset + 1;
        }
    }

    pub fn leave_out(&mut self, offset: Offset) {
        match self.left_out.back_mut() {
            Some(last) if !self.has_kept_last => last.to = offset + 1,
            _ => self.left_out.push_back(OffsetRange::new(offset, offset + 1)),
        }
        self.has_kept_last = false;
    }

    pub fn has_carried(&self, table: TableHash) -> bool {
        self.latest.contains_key(&table)
    }

    pub fn run(&self, number: u64) -> &Run {
        &self.runs[(number - self.taken) as usize]
    }

    pub fn run_mut(&mut self, number: u64) -> &mut Run {
        &mut self.runs[(number - self.taken) as usize]
    }

    /// Moves [`Self::passed_ms`] past a run of a transaction that has been passed.
    pub fn note_passed(&mut self, number: u64) {
        let run = self.run(number);
        if run.has_changes() {
            self.passed_ms = self.passed_ms.max(run.dated_ms.max).max(run.redated_ms.unwrap_or(0));
        }
    }

    /// Gives a run the rank of its passed transaction. Returns how many more runs a cut must take to include it.
    pub fn pass(&mut self, number: u64, rank: u64) -> u64 {
        self.run_mut(number).rank = rank;
        let more = (number + 1).saturating_sub(self.needed);
        self.needed += more;
        more
    }

    /// The first run that lies beyond the cut at this rank.
    pub fn first_beyond(&self, rank: u64) -> Option<&Run> {
        self.runs.get(self.runs.partition_point(|run| run.rank <= rank))
    }

    pub fn last_beyond(&self, rank: u64) -> Option<&Run> {
        self.runs.back().filter(|run| run.rank > rank)
    }

    /// Where the cut at this rank lies.
    pub fn cut_offset(&self, rank: u64) -> Offset {
        let first_run = self.first_beyond(rank).map(|run| run.range.from);
        [first_run, self.held_from, self.repeats.open_snapshot_row()]
            .into_iter()
            .flatten()
            .fold(self.read_to, Offset::min)
    }

    /// A time that no record before the cut at this rank is dated after. It looks no further than the first change beyond
    /// the cut, since a later time would make the next owner take a restarted connector's copies for repeats.
    pub fn cut_ms(&self, rank: u64) -> Millis {
        self.first_beyond(rank).map_or(self.repeats.newest_ms(), |run| run.lane_ms)
    }

    pub fn run_count(&self) -> usize {
        self.runs.len() + self.left_out.len()
    }

    /// Moves the head to the cut at this rank, and returns the corrections that lie before it.
    pub fn take(&mut self, rank: u64) -> Vec<Correction> {
        let partition = self.id.partition;
        let to = self.cut_offset(rank);
        let mut corrections: Vec<Correction> = Vec::new();
        while let Some(run) = self.runs.pop_front_if(|run| run.rank <= rank) {
            self.taken += 1;
            if run.redated_ms.is_none() {
                continue;
            }
            match corrections.last_mut() {
                Some(last) if last.dated_ms == run.redated_ms && last.range.to == run.range.from => {
                    last.range.to = run.range.to;
                }
                _ => corrections.push(Correction { partition, range: run.range, dated_ms: run.redated_ms }),
            }
        }
        while let Some(range) = self.left_out.pop_front_if(|range| range.from < to) {
            if range.to > to {
                self.left_out.push_front(OffsetRange::new(to, range.to));
            }
            let range = OffsetRange::new(range.from, range.to.min(to));
            corrections.push(Correction { partition, range, dated_ms: None });
        }
        self.head = to;
        corrections
    }
}

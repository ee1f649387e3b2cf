//! One partition's records, from its head to where it has been read.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Correction, Millis, Offset, OffsetRange, SourcePosition, TableHash};

/// The rank of a run whose transaction is not passed.
pub const UNRANKED: u64 = u64::MAX;

pub struct Lane {
    pub topic: usize,
    pub partition: i32,
    pub head: Offset,
    pub read_to: Offset,
    /// Every record that is dated before this has been read.
    pub read_ms: Millis,
    pub watermark: Option<u64>,
    /// The end of its last loose record.
    pub loose_to: Offset,
    /// The timestamp of a BEGIN that no END has followed yet, or 0.
    pub began_ms: Millis,
    /// The offset of that BEGIN, unless it seems to be a copy, or of a watermark that is ahead of the other lanes'. No cut
    /// passes it, so that it is read again after a crash.
    pub held_from: Option<Offset>,
    /// Whether its last change is to be applied. A tombstone shares the fate of the delete before it, and is not
    /// needed if that is unknown.
    pub has_kept_last: bool,
    /// For each table, the place of the latest change that has been kept here, and that of the latest truncate.
    pub places: BTreeMap<TableHash, (LogPlace, LogPlace)>,
    /// The records between runs can go with any cut that reaches them.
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
    /// The first and the last of its records' timestamps, and of their places in the source's log.
    pub dated_ms: (Millis, Millis),
    pub positions: (u64, u64),
    /// Set if its records must count as dated later than they are.
    pub redated_ms: Option<Millis>,
    /// A run that no other record may join.
    pub is_closed: bool,
}

/// Where a change is in the source's log.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPlace {
    pub source_ms: Millis,
    pub position: u64,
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
            dated_ms: (dated_ms, dated_ms),
            positions: (position, position),
            redated_ms: None,
            is_closed: false,
        }
    }
}

impl Lane {
    pub fn new(topic: usize, partition: i32, head: Offset) -> Self {
        Self {
            topic,
            partition,
            head,
            read_to: head,
            read_ms: 0,
            watermark: None,
            loose_to: head,
            began_ms: 0,
            held_from: None,
            has_kept_last: false,
            places: BTreeMap::new(),
            runs: VecDeque::new(),
            taken: 0,
            needed: 0,
            left_out: VecDeque::new(),
        }
    }

    /// Returns the run's number, unless it has joined the one before it.
    pub fn push(&mut self, run: Run) -> Option<u64> {
        let is_open = |last: &&mut Run| last.id == run.id && last.rank == UNRANKED && !last.is_closed;
        // A loose record in between must not get the run's new date.
        if let Some(last) = self.runs.back_mut().filter(is_open)
            && !run.is_closed
            && self.loose_to <= last.range.to
        {
            last.range.to = run.range.to;
            last.dated_ms = (last.dated_ms.0.min(run.dated_ms.0), last.dated_ms.1.max(run.dated_ms.1));
            last.positions = (last.positions.0.min(run.positions.0), last.positions.1.max(run.positions.1));
            return None;
        }
        self.runs.push_back(run);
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

    pub fn run(&mut self, number: u64) -> &mut Run {
        &mut self.runs[(number - self.taken) as usize]
    }

    /// Ranks a run. Returns how many more runs a cut must take for that.
    pub fn pass(&mut self, number: u64, rank: u64) -> u64 {
        self.run(number).rank = rank;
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
        first_run.into_iter().chain(self.held_from).fold(self.read_to, Offset::min)
    }

    pub fn run_count(&self) -> usize {
        self.runs.len() + self.left_out.len()
    }

    /// Moves the head to the cut at this rank, and returns the corrections that lie before it.
    pub fn take(&mut self, rank: u64) -> Vec<Correction> {
        let partition = self.partition;
        let to = self.cut_offset(rank);
        let mut corrections: Vec<Correction> = Vec::new();
        while let Some(run) = self.runs.pop_front_if(|run| run.rank <= rank) {
            self.taken += 1;
            match corrections.last_mut() {
                _ if run.redated_ms.is_none() => {}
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

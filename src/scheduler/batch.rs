//! Decoded changes on their way to the index: a chunk from one reader, and a batch for one writer.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::{Marked, Offset, Op, SortedBatch, Span, Tablet};
use crate::policy::ledger::dead_letter::DeadLetter;
use crate::policy::memory::budget::{FOLD_BYTES_PER_ROW, ROW_COPIES};
use crate::policy::memory::window::LaneTime;

/// Shed chunks are joined up to this many records. Joining all of them would join their spans too, and a segment
/// can end only where a span does.
const MAX_JOINED_RECORDS: usize = 4096;

/// Tablets, and the stretches of the log that they stand for. They are committed together.
pub struct Chunk {
    pub tablets: Vec<Tablet>,
    pub spans: Vec<Span>,
    pub dead_letters: Vec<DeadLetter>,
    /// Where each lane that has moved now stands in time, for the scan window.
    pub lane_times: BTreeMap<i32, LaneTime>,
    pub read_at: Instant,
    /// One for each record, if the topic is in a group. The group takes them as the chunk comes in.
    pub marks: Vec<Marked>,
    /// Its tablets have been dropped to free memory, so a cut must read its spans again.
    pub is_shed: bool,
    /// Some of its rows are a snapshot's. This is not kept when chunks are split or joined.
    pub has_snapshot_rows: bool,
    /// How many of its changes were inserts when it was made.
    pub inserts: usize,
    bytes: usize,
}

/// Chunks that are written together.
///
/// A large batch is cheap because it folds, and because it touches each page of the table once. So that
/// the head need not wait for one, backfill writes it in turns, a range of keys at a time, which keeps
/// both gains. The ledger moves with the last turn; if that never comes, the earlier ones are repeated.
pub struct Batch {
    pub(super) chunks: Vec<Chunk>,
    sorted: Option<SortedBatch>,
    /// How many of the sorted changes earlier turns have written.
    pub written: usize,
    /// The last try at this turn failed.
    pub has_failed: bool,
}

impl Chunk {
    pub fn new(
        tablets: Vec<Tablet>,
        spans: Vec<Span>,
        dead_letters: Vec<DeadLetter>,
        lane_times: BTreeMap<i32, LaneTime>,
        read_at: Instant,
    ) -> Self {
        let cost = |tablet: &Tablet| {
            tablet.bytes()
                + FOLD_BYTES_PER_ROW * tablet.rows()
                + ROW_COPIES * tablet.bytes() / tablet.rows().max(1)
        };
        let bytes = tablets.iter().map(cost).sum::<usize>()
            + dead_letters.iter().map(DeadLetter::bytes).sum::<usize>()
            + size_of::<Self>()
            + size_of_val(&spans[..]);
        Self {
            inserts: tablets.iter().map(|tablet| tablet.count(Op::Create)).sum(),
            tablets,
            spans,
            dead_letters,
            lane_times,
            read_at,
            marks: Vec::new(),
            is_shed: false,
            has_snapshot_rows: false,
            bytes,
        }
    }

    pub fn shed(self) -> Self {
        let is_shed = self.is_shed || !self.tablets.is_empty();
        Self {
            is_shed,
            ..Self::new(Vec::new(), self.spans, self.dead_letters, BTreeMap::new(), self.read_at)
        }
    }

    pub fn has_room_for(&self, next: &Self) -> bool {
        self.records() + next.records() <= MAX_JOINED_RECORDS
    }

    /// Appends the chunk that was read next. Both must have been shed.
    pub fn absorb(&mut self, next: Self) {
        for span in next.spans {
            let last = self.spans.iter_mut().rfind(|last| last.partition == span.partition);
            match last.and_then(|last| Some((last.join(span)?, last))) {
                Some((joined, last)) => *last = joined,
                None => {
                    self.spans.push(span);
                    self.bytes += size_of::<Span>();
                }
            }
        }
        self.bytes += next.dead_letters.iter().map(DeadLetter::bytes).sum::<usize>();
        self.dead_letters.extend(next.dead_letters);
        self.is_shed |= next.is_shed;
    }

    /// Splits it into the records below their partitions' new `heads`, and the rest. A partition that is not in
    /// `heads` goes to the rest.
    pub fn split(self, heads: &BTreeMap<i32, Offset>) -> (Option<Self>, Option<Self>) {
        let head = |partition: i32| heads.get(&partition).copied().unwrap_or(Offset::ZERO);
        if self.spans.iter().all(|span| span.range.to <= head(span.partition)) {
            return (Some(self), None);
        }
        if self.spans.iter().all(|span| span.range.from >= head(span.partition)) {
            return (None, Some(self));
        }
        let mut spans_before = Vec::new();
        let mut spans_after = Vec::new();
        for &span in &self.spans {
            let at = head(span.partition);
            if span.range.to <= at {
                spans_before.push(span);
            } else if span.range.from >= at {
                spans_after.push(span);
            } else {
                let (before, after) = span.split(at);
                spans_before.push(before);
                spans_after.push(after);
            }
        }
        let is_before = |(partition, offset)| offset < head(partition);
        let (letters_before, letters_after) =
            self.dead_letters.into_iter().partition(|letter| is_before(letter.place()));
        let part = |before: bool, spans, letters| {
            let tablets =
                self.tablets.iter().filter_map(|it| it.of_records(|place| is_before(place) == before));
            let part = Self::new(tablets.collect(), spans, letters, BTreeMap::new(), self.read_at);
            Some(Self { is_shed: self.is_shed, ..part })
        };
        (part(true, spans_before, letters_before), part(false, spans_after, letters_after))
    }

    /// Drops the changes and the dead letters of some records. Its spans still count them.
    pub fn leave_out(&mut self, is_left_out: impl Fn((i32, Offset)) -> bool) {
        self.tablets =
            self.tablets.iter().filter_map(|it| it.of_records(|place| !is_left_out(place))).collect();
        self.dead_letters.retain(|letter| !is_left_out(letter.place()));
    }

    pub fn unsent_dead_letters(&self) -> usize {
        self.dead_letters.iter().filter(|letter| letter.copy.is_none()).count()
    }

    /// The memory that it holds, plus the memory that writing it will take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn records(&self) -> usize {
        self.spans.iter().map(|span| span.records as usize).sum()
    }
}

impl Batch {
    pub fn new(chunks: Vec<Chunk>) -> Self {
        Self { chunks, sorted: None, written: 0, has_failed: false }
    }

    /// Sorts its changes by table and key, unless an earlier turn or try has. That is slow, so a writer does it,
    /// outside the scheduler's lock.
    pub fn sort(&mut self) {
        let tablets = self.chunks.iter().flat_map(|chunk| &chunk.tablets);
        self.sorted.get_or_insert_with(|| SortedBatch::new(tablets.cloned().collect()));
    }

    pub fn sorted(&self) -> &SortedBatch {
        self.sorted.as_ref().expect("a writer sorts a job's batches first")
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> + Clone {
        self.chunks.iter().flat_map(|chunk| &chunk.spans)
    }

    pub fn dead_letters(&self) -> impl Iterator<Item = &DeadLetter> {
        self.chunks.iter().flat_map(|chunk| &chunk.dead_letters)
    }

    pub fn dead_letters_mut(&mut self) -> impl Iterator<Item = &mut DeadLetter> {
        self.chunks.iter_mut().flat_map(|chunk| &mut chunk.dead_letters)
    }

    pub fn records(&self) -> usize {
        self.chunks.iter().map(Chunk::records).sum()
    }

    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::bytes).sum()
    }
}

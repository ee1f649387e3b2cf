//! Decoded changes on their way to the index: a chunk from one reader, and a batch for one writer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::model::{SortedBatch, Span, Tablet};
use crate::policy::ledger::dead_letter::DeadLetter;
use crate::policy::memory::budget::{FOLD_BYTES_PER_ROW, ROW_COPIES};
use crate::policy::memory::window::LaneTime;

/// Tablets, and the stretches of the log that they stand for. They are committed together.
pub struct Chunk {
    pub tablets: Vec<Tablet>,
    pub spans: Vec<Span>,
    pub dead_letters: Vec<DeadLetter>,
    /// Where each lane that has moved now stands in time, for the scan window.
    pub lane_times: BTreeMap<i32, LaneTime>,
    pub read_at: Instant,
    bytes: usize,
}

/// Chunks that are written together.
///
/// A large batch is cheap because it folds, and because it touches each page of the table once. So that
/// the head need not wait for one, backfill writes it in turns, a range of keys at a time, which keeps
/// both gains. The ledger moves with the last turn; if that never comes, the earlier ones are repeated.
pub struct Batch {
    chunks: Vec<Chunk>,
    sorted: Option<Arc<SortedBatch>>,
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
        Self { tablets, spans, dead_letters, lane_times, read_at, bytes }
    }

    /// Its memory, with what writing it will take.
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

    /// Its changes by table and key. The first call sorts them, so it is for a writer to make.
    pub fn sort(&mut self) -> Arc<SortedBatch> {
        let tablets = self.chunks.iter().flat_map(|chunk| &chunk.tablets);
        self.sorted.get_or_insert_with(|| Arc::new(SortedBatch::new(tablets.cloned().collect()))).clone()
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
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

//! What one topic's head or backfill lanes have read and the index has not yet been given.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::model::{Span, Tablet};

/// Past this, a larger transaction is no faster for each record, and only keeps readers waiting.
pub const MOST_BATCH_RECORDS: usize = 250_000;

/// Tablets, and the stretches of the log that they stand for. They are committed together.
pub struct Chunk {
    pub tablets: Vec<Tablet>,
    pub spans: Vec<Span>,
    pub read_at: Instant,
    bytes: usize,
}

impl Chunk {
    pub fn new(tablets: Vec<Tablet>, spans: Vec<Span>) -> Self {
        let bytes =
            tablets.iter().map(Tablet::bytes).sum::<usize>() + size_of::<Self>() + size_of_val(&spans[..]);
        Self { tablets, spans, read_at: Instant::now(), bytes }
    }

    pub fn records(&self) -> usize {
        self.spans.iter().map(|span| span.records as usize).sum()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

pub struct Queue {
    /// Changes when the lanes must start again from the ledger. A chunk from before that is dropped.
    pub generation: u64,
    chunks: VecDeque<Chunk>,
    pub bytes: usize,
    pub records: usize,
    /// How far each lane has read in this generation.
    pub read_to: BTreeMap<i32, i64>,
}

impl Default for Queue {
    fn default() -> Self {
        // Unique in the process, so a topic that is removed and added again cannot be mistaken.
        static NEXT_GENERATION: AtomicU64 = AtomicU64::new(1);
        let generation = NEXT_GENERATION.fetch_add(1, Ordering::Relaxed);
        Self { generation, chunks: VecDeque::new(), bytes: 0, records: 0, read_to: BTreeMap::new() }
    }
}

impl Queue {
    pub fn restart(&mut self) {
        *self = Self::default();
    }

    pub fn is_full(&self, limit_bytes: usize) -> bool {
        self.bytes >= limit_bytes || self.records >= MOST_BATCH_RECORDS
    }

    pub fn oldest(&self) -> Option<&Chunk> {
        self.chunks.front()
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.chunks.iter().flat_map(|chunk| &chunk.spans)
    }

    pub fn push(&mut self, chunk: Chunk) {
        self.read_to.extend(chunk.spans.iter().map(|span| (span.partition, span.range.to)));
        self.count(&chunk);
        self.chunks.push_back(chunk);
    }

    /// Whole chunks, until they hold `records` or there are no more.
    pub fn take(&mut self, records: usize) -> Vec<Chunk> {
        let (mut taken, left) = (Vec::new(), self.records.checked_sub(records));
        while taken.is_empty() || left.is_none_or(|left| self.records > left) {
            let Some(chunk) = self.chunks.pop_front() else { break };
            self.bytes -= chunk.bytes;
            self.records -= chunk.records();
            taken.push(chunk);
        }
        taken
    }

    /// Undoes `take`, after a write that is to be tried again.
    pub fn put_back(&mut self, chunks: Vec<Chunk>) {
        for chunk in chunks.into_iter().rev() {
            self.count(&chunk);
            self.chunks.push_front(chunk);
        }
    }

    fn count(&mut self, chunk: &Chunk) {
        self.bytes += chunk.bytes;
        self.records += chunk.records();
    }
}

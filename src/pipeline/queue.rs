//! What one topic's head or backfill lanes have read and the index has not yet been given.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::model::{SortedBatch, Span, Tablet};
use crate::policy::ledger::dead_letter::DeadLetter;
use crate::policy::memory::budget::{FOLD_BYTES_PER_ROW, MAX_BATCH_RECORDS, ROW_COPIES};

/// Tablets, and the stretches of the log that they stand for. They are committed together.
pub struct Chunk {
    pub tablets: Vec<Tablet>,
    pub spans: Vec<Span>,
    pub dead_letters: Vec<DeadLetter>,
    pub read_at: Instant,
    bytes: usize,
}

impl Chunk {
    pub fn new(tablets: Vec<Tablet>, spans: Vec<Span>, dead_letters: Vec<DeadLetter>) -> Self {
        let cost = |tablet: &Tablet| {
            tablet.bytes()
                + FOLD_BYTES_PER_ROW * tablet.rows()
                + ROW_COPIES * tablet.bytes() / tablet.rows().max(1)
        };
        let bytes = tablets.iter().map(cost).sum::<usize>()
            + dead_letters.iter().map(DeadLetter::bytes).sum::<usize>()
            + size_of::<Self>()
            + size_of_val(&spans[..]);
        Self { tablets, spans, dead_letters, read_at: Instant::now(), bytes }
    }

    pub fn records(&self) -> usize {
        self.spans.iter().map(|span| span.records as usize).sum()
    }
}

/// Chunks that are written together.
///
/// A large batch is cheap because it folds, and because it touches each page of the table once. So that
/// the head need not wait for one, backfill writes it in turns, a range of keys at a time, which keeps
/// both gains. The ledger moves with the last turn; if that never comes, the earlier ones are repeated.
pub struct Batch {
    pub chunks: Vec<Chunk>,
    pub sorted: OnceLock<SortedBatch>,
    /// The changes before this place in `sorted` have been written.
    pub from: Option<usize>,
    /// The last try at this turn failed.
    pub has_failed: bool,
}

impl Batch {
    pub fn spans(&self) -> impl Iterator<Item = &Span> + Clone {
        self.chunks.iter().flat_map(|chunk| &chunk.spans)
    }

    pub fn tablets(&self) -> impl Iterator<Item = &Tablet> {
        self.chunks.iter().flat_map(|chunk| &chunk.tablets)
    }

    pub fn dead_letters(&self) -> impl Iterator<Item = &DeadLetter> {
        self.chunks.iter().flat_map(|chunk| &chunk.dead_letters)
    }

    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes).sum()
    }
}

pub struct Queue {
    /// Changes when the lanes must start again from the ledger. A chunk from before that is dropped.
    pub generation: u64,
    /// A batch between its turns, or between tries. It goes before `chunks`, and is not counted with them.
    pub begun: Option<Batch>,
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
        Self {
            generation,
            begun: None,
            chunks: VecDeque::new(),
            bytes: 0,
            records: 0,
            read_to: BTreeMap::new(),
        }
    }
}

impl Queue {
    pub fn restart(&mut self) {
        *self = Self::default();
    }

    pub fn is_full(&self, limit_bytes: usize) -> bool {
        self.bytes >= limit_bytes || self.records >= MAX_BATCH_RECORDS
    }

    pub fn oldest(&self) -> Option<&Chunk> {
        self.begun.as_ref().and_then(|batch| batch.chunks.first()).or(self.chunks.front())
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.begun.iter().flat_map(Batch::spans).chain(self.chunks.iter().flat_map(|chunk| &chunk.spans))
    }

    pub fn held_bytes(&self) -> usize {
        self.bytes + self.begun.as_ref().map_or(0, Batch::bytes)
    }

    pub fn push(&mut self, chunk: Chunk) {
        self.read_to.extend(chunk.spans.iter().map(|span| (span.partition, span.range.to)));
        self.bytes += chunk.bytes;
        self.records += chunk.records();
        self.chunks.push_back(chunk);
    }

    /// The batch that was begun; else whole chunks, until they hold `records` or there are no more.
    pub fn take(&mut self, records: usize) -> Batch {
        if let Some(begun) = self.begun.take() {
            return begun;
        }
        let (mut taken, left) = (Vec::new(), self.records.checked_sub(records));
        while taken.is_empty() || left.is_none_or(|left| self.records > left) {
            let Some(chunk) = self.chunks.pop_front() else { break };
            self.bytes -= chunk.bytes;
            self.records -= chunk.records();
            taken.push(chunk);
        }
        Batch { chunks: taken, sorted: OnceLock::new(), from: None, has_failed: false }
    }
}

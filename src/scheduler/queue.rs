//! What one topic's head lanes, or its backfill lanes, have read and the index has not yet been given.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use super::batch::{Batch, Chunk};
use crate::model::{Offset, Span};
use crate::policy::memory::budget::MAX_BATCH_RECORDS;
use crate::policy::memory::fetch_order::are_mostly_inserts;

/// Counts how often a queue's lanes have started again from the ledger. A reader that sees a new generation
/// drops its lanes and makes new ones, and a chunk that it sends under an old one is thrown away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Generation(u64);

#[derive(Default)]
pub struct Queue {
    generation: Generation,
    /// A batch between its turns, or between tries. It goes before `chunks`.
    begun: Option<Batch>,
    chunks: VecDeque<Chunk>,
    /// These four are sums over `chunks` alone. `dead_letters` counts only those that are not yet in the
    /// dead-letter topic.
    bytes: usize,
    records: usize,
    inserts: usize,
    dead_letters: usize,
    /// How far each partition's lane has read in this generation.
    read_to: BTreeMap<i32, Offset>,
    /// Set if the queue was dropped to free memory: its lanes wait until then, and read the same again.
    released_until: Option<Instant>,
    /// How far each lane had read when the queue was released. Empty once something has been read since.
    dropped_to: BTreeMap<i32, Offset>,
}

impl Queue {
    /// Drops everything, and has the lanes start again from the ledger.
    pub fn restart(&mut self) {
        *self = Self { generation: Generation(self.generation.0 + 1), ..Self::default() };
    }

    /// Like [`Self::restart`], but the lanes wait before they read the same again.
    pub fn release(&mut self, until: Instant) {
        let dropped_to = std::mem::take(&mut self.read_to);
        self.restart();
        self.dropped_to = dropped_to;
        self.released_until = Some(until);
    }

    pub fn generation(&self) -> Generation {
        self.generation
    }

    pub fn is_paused(&self, now: Instant) -> bool {
        self.released_until.is_some_and(|until| now < until)
    }

    /// Whether there is something to write, either here or about to be read again. What was dropped is no longer
    /// owed if the ledger has it after all, as when only the reply to its commit was lost. `ledger_lacks` says
    /// whether an offset of a partition has yet to be applied.
    pub fn is_owed(&self, ledger_lacks: impl Fn(i32, Offset) -> bool) -> bool {
        self.oldest_read_at().is_some()
            || self.dropped_to.iter().any(|(&partition, &to)| ledger_lacks(partition, to - 1))
    }

    /// Whether the chunks make as large a batch as is allowed.
    pub fn has_whole_batch(&self, max_bytes: usize) -> bool {
        self.bytes >= max_bytes || self.records >= MAX_BATCH_RECORDS
    }

    pub fn has_begun(&self) -> bool {
        self.begun.is_some()
    }

    /// Whether the last try at the next batch failed.
    pub fn has_failed(&self) -> bool {
        self.begun.as_ref().is_some_and(|batch| batch.has_failed)
    }

    /// Whether the next batch may hold dead letters that Kafka does not have yet.
    pub fn has_unsent_dead_letters(&self) -> bool {
        match &self.begun {
            Some(batch) => batch.dead_letters().any(|letter| letter.copy.is_none()),
            None => self.dead_letters > 0,
        }
    }

    pub fn oldest_read_at(&self) -> Option<Instant> {
        self.all_chunks().next().map(|chunk| chunk.read_at)
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        self.all_chunks().flat_map(|chunk| &chunk.spans)
    }

    fn all_chunks(&self) -> impl Iterator<Item = &Chunk> {
        self.begun.iter().flat_map(|batch| &batch.chunks).chain(&self.chunks)
    }

    pub fn waiting_records(&self) -> usize {
        self.records
    }

    /// Whether enough of the waiting records are updates or deletes that a larger batch would fold better.
    pub fn would_fold(&self) -> bool {
        !are_mostly_inserts(self.records, self.inserts)
    }

    pub fn waiting_bytes(&self) -> usize {
        self.bytes
    }

    /// The waiting chunks and the begun batch together.
    pub fn bytes(&self) -> usize {
        self.bytes + self.begun.as_ref().map_or(0, Batch::bytes)
    }

    /// The next offset that a lane will read, given its position in the ledger.
    pub fn position(&self, partition: i32, in_ledger: Offset) -> Offset {
        self.read_to.get(&partition).map_or(in_ledger, |read_to| in_ledger.max(*read_to))
    }

    pub fn push(&mut self, chunk: Chunk) {
        self.read_to.extend(chunk.spans.iter().map(|span| (span.partition, span.range.to)));
        self.released_until = None;
        self.dropped_to.clear();
        self.append(chunk);
    }

    fn append(&mut self, chunk: Chunk) {
        self.bytes += chunk.bytes();
        self.records += chunk.records();
        self.inserts += chunk.inserts;
        self.dead_letters += chunk.unsent_dead_letters();
        self.chunks.push_back(chunk);
    }

    /// Takes every chunk out, oldest first, with those of a batch that was begun.
    fn take_all(&mut self) -> Vec<Chunk> {
        let mut chunks = self.begun.take().map(|batch| batch.chunks).unwrap_or_default();
        chunks.extend(self.take(usize::MAX).chunks);
        chunks
    }

    /// Turns a begun batch back into waiting chunks. A group's member takes a batch only to send its dead letters.
    pub fn undo_batch(&mut self) {
        for chunk in self.take_all() {
            self.append(chunk);
        }
    }

    /// Drops the tablets, and joins what is left. A slow producer makes a chunk of every few records, and in a huge
    /// transaction those alone would fill the group's memory.
    pub fn shed(&mut self) {
        let mut joined: Vec<Chunk> = Vec::new();
        for chunk in self.take_all() {
            match joined.last_mut() {
                Some(last) if last.has_room_for(&chunk) => last.absorb(chunk.shed()),
                _ => joined.push(chunk.shed()),
            }
        }
        for chunk in joined {
            self.append(chunk);
        }
    }

    /// Takes what lies before the new heads of some partitions.
    pub fn take_before(&mut self, heads: &BTreeMap<i32, Offset>) -> Vec<Chunk> {
        let mut taken = Vec::new();
        for chunk in self.take_all() {
            let (before, after) = chunk.split(heads);
            taken.extend(before);
            if let Some(after) = after {
                self.append(after);
            }
        }
        taken
    }

    /// The batch that was begun; or else whole chunks, until they hold `records` or there are no more.
    pub fn take(&mut self, records: usize) -> Batch {
        if let Some(begun) = self.begun.take() {
            return begun;
        }
        let mut taken = Vec::new();
        let mut taken_records = 0;
        while taken_records < records
            && let Some(chunk) = self.chunks.pop_front()
        {
            taken_records += chunk.records();
            self.bytes -= chunk.bytes();
            self.records -= chunk.records();
            self.inserts -= chunk.inserts;
            self.dead_letters -= chunk.unsent_dead_letters();
            taken.push(chunk);
        }
        Batch::new(taken)
    }

    /// Keeps an unfinished batch for its next turn or try, unless the lanes have started again since it was taken.
    pub fn put_back(&mut self, batch: Batch, taken_in: Generation) {
        if taken_in == self.generation {
            self.begun = Some(batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::OffsetRange;

    #[test]
    fn many_small_chunks_are_shed_into_a_few_that_cover_the_same_offsets() {
        let mut queue = Queue::default();
        let span = |partition, from, to| Span {
            partition,
            range: OffsetRange::of(from, to),
            records: (to - from) as u64,
            first_ms: from + 1,
            last_ms: to,
            ..Span::default()
        };
        let lost = Span { lost: true, records: 0, ..span(0, 3000, 3001) };
        let spans = (0..3000).flat_map(|at| [span(0, at, at + 1), span(1, at, at + 1)]);
        for span in spans.chain([lost]) {
            queue.push(Chunk::new(Vec::new(), vec![span], Vec::new(), BTreeMap::new(), Instant::now()));
        }
        queue.shed();
        let joined = [span(0, 0, 2048), span(1, 0, 2048), span(0, 2048, 3000), span(1, 2048, 3000), lost];
        assert_eq!(queue.spans().copied().collect::<Vec<_>>(), joined);
        assert_eq!(queue.waiting_records(), 6000);
        assert!(queue.bytes() < 1000);
    }

    #[test]
    fn what_a_release_dropped_is_owed_until_the_ledger_has_its_last_record() {
        let mut queue = Queue { read_to: BTreeMap::from([(0, Offset(5))]), ..Queue::default() };
        queue.release(Instant::now());
        let is_owed_with_head_at = |head| queue.is_owed(|_, offset| offset >= Offset(head));
        assert_eq!([0, 4, 5].map(is_owed_with_head_at), [true, true, false]);
    }
}

//! Chooses the size of fetches by how much they expand in memory.
//!
//! A fetch's limit counts compressed bytes, and librdkafka decompresses a whole reply at once. JSON with
//! schemas grows about 60 times, and a large repetitive value thousands of times. librdkafka does not report
//! the ratio, so a sample of the records is compressed again to estimate it.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::model::Record;

/// The smallest limit that librdkafka accepts. A broker then sends one batch at a time, and it never sends less.
pub const MIN_FETCH_BYTES: usize = 1000;
const MAX_FETCH_BYTES: usize = 16 << 20;
/// The memory that librdkafka uses for each message, beyond its key and value.
pub const MESSAGE_OVERHEAD: usize = 500;
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 120;
/// Between samples, this many records pass for each reading of the clock.
const RECORDS_PER_CLOCK_READING: u32 = 64;
/// The ratio that is assumed even if a lower one is measured, since the next partition may compress better.
const MIN_EXPANSION: usize = 32;

pub struct FetchSize {
    /// The memory that one fetch from every broker may take in all, after decompression.
    budget: usize,
    brokers: usize,
    bytes: usize,
    /// The keys and values of the sample that is being gathered.
    sample: Vec<u8>,
    sampled_records: usize,
    /// When the next sample begins.
    sample_at: Instant,
    records_until_clock: u32,
    /// The ratio of each recent sample, newest first. The highest decides.
    expansions: VecDeque<usize>,
    topics: HashSet<String>,
}

impl FetchSize {
    /// The size starts at the minimum, since nothing is known of the records yet.
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            // A guess, until the cluster's metadata comes.
            brokers: 3,
            bytes: MIN_FETCH_BYTES,
            sample: Vec::new(),
            sampled_records: 0,
            sample_at: Instant::now(),
            records_until_clock: 0,
            expansions: VecDeque::new(),
            topics: HashSet::new(),
        }
    }

    /// The limit for one fetch, in compressed bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// If the budget has changed, the size goes back to the minimum until the next sample.
    pub fn set_budget(&mut self, budget: usize) {
        if std::mem::replace(&mut self.budget, budget) != budget {
            self.bytes = MIN_FETCH_BYTES;
        }
    }

    pub fn set_brokers(&mut self, brokers: usize) {
        self.brokers = brokers.max(1);
    }

    /// A topic that has not been read before may compress far better than the others, so the size goes back
    /// to the minimum until the next sample. Returns whether the size has changed.
    pub fn add_topic(&mut self, topic: &str) -> bool {
        let is_new = self.topics.insert(topic.to_owned());
        if !is_new || self.bytes == MIN_FETCH_BYTES {
            return false;
        }
        self.bytes = MIN_FETCH_BYTES;
        self.sample_at = Instant::now() + SAMPLE_INTERVAL;
        true
    }

    /// Call this for every record. Returns whether the size has changed, which it does only by a factor of
    /// two or more, since a change costs a new consumer.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>) -> bool {
        let value = record.value.unwrap_or_default();
        if value.len() >= SAMPLE_BYTES {
            // Large values are the ones that can expand most, so each is a sample of its own.
            self.sample.clear();
            self.sampled_records = 0;
        } else if self.sampled_records == 0 && !self.is_sample_due() {
            return false;
        }
        for part in [record.key.unwrap_or_default(), value] {
            self.sample.extend_from_slice(&part[..part.len().min(SAMPLE_BYTES)]);
        }
        self.sampled_records += 1;
        if self.sample_memory() < SAMPLE_BYTES {
            return false;
        }
        self.finish_sample();
        self.resize()
    }

    #[inline]
    fn is_sample_due(&mut self) -> bool {
        self.records_until_clock =
            self.records_until_clock.checked_sub(1).unwrap_or(RECORDS_PER_CLOCK_READING);
        self.expansions.is_empty() || (self.records_until_clock == 0 && Instant::now() >= self.sample_at)
    }

    /// The memory that the sampled records take in librdkafka's queue.
    fn sample_memory(&self) -> usize {
        self.sample.len() + MESSAGE_OVERHEAD * self.sampled_records
    }

    fn finish_sample(&mut self) {
        let compressed = zstd::bulk::compress(&self.sample, 1).map_or(1, |compressed| compressed.len());
        // A record's length, offset and timestamp take a few bytes, however well the rest compresses.
        let on_the_wire = compressed + 4 * self.sampled_records;
        self.expansions.truncate(SAMPLES_KEPT - 1);
        self.expansions.push_front(self.sample_memory() / on_the_wire);
        self.sample = Vec::new();
        self.sampled_records = 0;
        self.sample_at = Instant::now() + SAMPLE_INTERVAL;
    }

    fn resize(&mut self) -> bool {
        let expansion = self.expansions.iter().copied().fold(MIN_EXPANSION, usize::max);
        let wanted = (self.budget / self.brokers / expansion).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
        let is_far_off = wanted >= 2 * self.bytes || 2 * wanted <= self.bytes;
        if is_far_off {
            self.bytes = wanted;
        }
        is_far_off
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{NoHeaders, Offset};

    #[test]
    fn fetches_start_small_grow_for_ordinary_records_and_shrink_for_one_that_expands() {
        let mut size = FetchSize::new(16 << 20);
        size.set_brokers(1);
        let mut after = |value: &[u8]| {
            size.observe(&Record {
                partition: 0,
                offset: Offset::ZERO,
                timestamp_ms: None,
                key: None,
                value: Some(value),
                headers: &NoHeaders,
            });
            size.bytes()
        };
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = || (0..1000).map(|_| random.u8(..)).collect::<Vec<_>>();
        let sizes: Vec<_> = (0..300).map(|_| after(&noise())).collect();
        assert_eq!((sizes[0], sizes[299]), (MIN_FETCH_BYTES, 512 << 10));
        assert!(after(&vec![b'x'; 5 << 20]) < 4000);
        assert!(size.add_topic("new") && size.bytes() == MIN_FETCH_BYTES);
    }
}

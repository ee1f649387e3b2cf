//! Sizes fetches by how much they expand.
//!
//! A fetch's limit counts compressed bytes, and librdkafka expands a whole reply at once: JSON with schemas
//! about 60 times, and a large repetitive value thousands of times. It does not say by how much, so a sample
//! of the records is compressed again to find out.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::model::Record;

/// librdkafka's least. A broker then sends one batch at a time, which is as little as it can.
pub const MIN_FETCH_BYTES: usize = 1000;
/// What librdkafka keeps for each message, beyond its bytes.
pub const MESSAGE_OVERHEAD: usize = 500;
const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const SAMPLES_KEPT: usize = 120;
/// What is allowed for even if less is seen, since the next partition may be of another kind.
const MIN_EXPANSION: usize = 32;

pub struct Expansion {
    /// What one round of fetches may expand to.
    room: usize,
    pub brokers: usize,
    pub fetch_bytes: usize,
    sample: Vec<u8>,
    sampled_records: usize,
    /// Records to pass over before the clock is looked at again.
    resting: u32,
    sample_at: Instant,
    recent: VecDeque<usize>,
    topics: HashSet<String>,
}

impl Expansion {
    /// It starts with the least, since nothing is known yet.
    pub fn new(room: usize) -> Self {
        Self {
            room,
            // Until the cluster has said.
            brokers: 3,
            fetch_bytes: MIN_FETCH_BYTES,
            sample: Vec::new(),
            sampled_records: 0,
            resting: 0,
            sample_at: Instant::now(),
            recent: VecDeque::new(),
            topics: HashSet::new(),
        }
    }

    /// A new topic may be of another kind, so it starts with the least too. Returns whether that is a change.
    pub fn meet(&mut self, topic: &str) -> bool {
        if !self.topics.insert(topic.to_owned()) || self.fetch_bytes == MIN_FETCH_BYTES {
            return false;
        }
        (self.fetch_bytes, self.sample_at) = (MIN_FETCH_BYTES, Instant::now() + SAMPLE_INTERVAL);
        true
    }

    /// Returns whether `fetch_bytes` has changed, which it does only by a factor of two or more.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>) -> bool {
        let value = record.value.unwrap_or_default();
        if value.len() >= SAMPLE_BYTES {
            self.sample.clear();
            self.sampled_records = 0;
        } else if self.sampled_records == 0 {
            self.resting = self.resting.checked_sub(1).unwrap_or(64);
            if !self.recent.is_empty() && (self.resting > 0 || Instant::now() < self.sample_at) {
                return false;
            }
        }
        for part in [record.key.unwrap_or_default(), value] {
            self.sample.extend_from_slice(&part[..part.len().min(SAMPLE_BYTES)]);
        }
        self.sampled_records += 1;
        self.sample.len() + MESSAGE_OVERHEAD * self.sampled_records >= SAMPLE_BYTES && self.conclude()
    }

    fn conclude(&mut self) -> bool {
        let (sample, records) = (std::mem::take(&mut self.sample), std::mem::take(&mut self.sampled_records));
        // A record's length, offset and timestamp take a few bytes, however well the rest shrinks.
        let compressed =
            zstd::bulk::compress(&sample, 1).map_or(1, |compressed| compressed.len()) + 4 * records;
        self.recent.truncate(SAMPLES_KEPT - 1);
        self.recent.push_front((sample.len() + MESSAGE_OVERHEAD * records) / compressed);
        self.sample_at = Instant::now() + SAMPLE_INTERVAL;
        let expansion = self.recent.iter().copied().fold(MIN_EXPANSION, usize::max);
        let wanted = (self.room / self.brokers / expansion).clamp(MIN_FETCH_BYTES, 16 << 20);
        let is_far_off = wanted >= 2 * self.fetch_bytes || 2 * wanted <= self.fetch_bytes;
        if is_far_off {
            self.fetch_bytes = wanted;
        }
        is_far_off
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NoHeaders;

    #[test]
    fn fetches_start_small_grow_for_ordinary_records_and_shrink_for_one_that_expands() {
        let mut expansion = Expansion { brokers: 1, ..Expansion::new(16 << 20) };
        let mut after = |value: &[u8]| {
            expansion.observe(&Record {
                partition: 0,
                offset: 0,
                timestamp_ms: None,
                key: None,
                value: Some(value),
                headers: &NoHeaders,
            });
            expansion.fetch_bytes
        };
        let mut random = fastrand::Rng::with_seed(1);
        let sizes =
            Vec::from_iter((0..300).map(|_| after(&Vec::from_iter((0..1000).map(|_| random.u8(..))))));
        assert_eq!((sizes[0], sizes[299]), (MIN_FETCH_BYTES, 512 << 10));
        assert!(after(&vec![b'x'; 5 << 20]) < 4000);
        assert!(expansion.meet("new") && expansion.fetch_bytes == MIN_FETCH_BYTES);
    }
}

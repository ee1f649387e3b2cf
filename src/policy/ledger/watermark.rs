//! How fresh a partition's head is. The watermark never goes back, and moves only on evidence.

use std::collections::VecDeque;

use crate::model::{Millis, Offset};

/// The longest that a controller goes without asking Kafka for its topics' partitions.
pub const MAX_LISTING_MS: Millis = 10_000;
/// Bounds the memory of a partition that is stuck for days.
const MAX_SIGHTINGS: usize = 64;

/// The end offset that the broker gave to a question asked at `asked_ms`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EndOffset {
    pub asked_ms: Millis,
    pub end: Offset,
}

#[derive(Clone, Debug, Default)]
pub struct Watermark {
    ms: Millis,
    /// Sightings that the head has not reached, oldest first.
    ahead: VecDeque<EndOffset>,
    /// When the newest sighting that the head has reached was asked for.
    reached_ms: Millis,
}

impl Watermark {
    /// Starts from the ledger's watermark, or from zero.
    pub fn resume(ms: Millis) -> Self {
        Self { ms, ..Self::default() }
    }

    pub fn ms(&self) -> Millis {
        self.ms
    }

    pub fn reached_ms(&self) -> Millis {
        self.reached_ms
    }

    /// The end must be the log's true end, not its stable end, so that an open transaction holds the watermark back.
    pub fn sight(&mut self, sighting: EndOffset, head: Offset, buffer_ms: Millis) {
        if self.ahead.len() == MAX_SIGHTINGS {
            self.ahead = self.ahead.iter().copied().step_by(2).collect();
        }
        self.ahead.push_back(sighting);
        self.commit(head, 0, buffer_ms);
    }

    /// The head is durable up to `head`, and its last record was dated `record_ms` (or 0).
    pub fn commit(&mut self, head: Offset, record_ms: Millis, buffer_ms: Millis) {
        while let Some(reached) = self.ahead.pop_front_if(|sighting| sighting.end <= head) {
            self.reached_ms = self.reached_ms.max(reached.asked_ms);
            self.ms = self.ms.max(reached.asked_ms - buffer_ms);
        }
        // Records that existed at an unreached sighting are still unread, whatever a fast clock wrote.
        let limit = self.ahead.front().map_or(Millis::MAX, |sighting| sighting.asked_ms);
        self.ms = self.ms.max(record_ms.min(limit));
    }
}

/// Where an added partition's watermark starts, or 0. The partition has no record from before the topic was last
/// listed without it. With no watermark, a controller that started after it was added would understate its lag.
pub fn inherited(parents: impl Iterator<Item = Millis>) -> Millis {
    parents.min().map_or(0, |ms| (ms - MAX_LISTING_MS).max(0))
}

/// With no watermark yet, lag counts from when the controller started.
pub fn lag_ms(watermark_ms: Millis, started_ms: Millis, now: Millis) -> Millis {
    let since_ms = if watermark_ms > 0 { watermark_ms } else { started_ms };
    (now - since_ms).max(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const S: Millis = 1_000_000;
    const BUFFER: Millis = 5000;

    enum Step {
        Record(Millis),
        EmptyPoll(Millis),
    }
    use Step::{EmptyPoll, Record};

    fn after(steps: &[Step]) -> Millis {
        let mut watermark = Watermark::default();
        for step in steps {
            match *step {
                Record(ms) => watermark.commit(Offset(0), ms, BUFFER),
                EmptyPoll(asked_ms) => {
                    watermark.sight(EndOffset { asked_ms, end: Offset(0) }, Offset(0), BUFFER)
                }
            }
        }
        watermark.ms()
    }

    /// The cases of Apache Phoenix's `IndexCDCConsumerProgressTest`.
    #[test]
    fn phoenix_vectors() {
        assert_eq!((after(&[]), lag_ms(0, S, S + 100)), (0, 100));
        assert_eq!(lag_ms(after(&[Record(S + 10_000)]), S, S + 12_000), 2000);
        assert_eq!(after(&[Record(S + 1000), Record(S + 500)]), S + 1000);
        assert_eq!(lag_ms(after(&[EmptyPoll(S + 20_000)]), S, S + 20_000), 5000);
        assert_eq!(after(&[EmptyPoll(S + 20_000), EmptyPoll(S + 10_000)]), S + 15_000);
        assert_eq!(after(&[Record(S + 50_000), EmptyPoll(S + 30_000)]), S + 50_000);
        assert_eq!(after(&[Record(S + 50_000), EmptyPoll(S + 30_000), EmptyPoll(S + 56_000)]), S + 51_000);
        assert_eq!(lag_ms(after(&[EmptyPoll(S + 20_000)]), S, S + 27_500), 12_500);
        assert_eq!(lag_ms(S + 100, S, S), 0);
        assert_eq!(after(&[EmptyPoll(4999)]), 0);
    }

    #[test]
    fn an_added_partition_is_no_fresher_for_a_controller_that_started_later() {
        let added_ms = S - 2000;
        let started_ms = S + 5000;
        let now = S + 6000;
        assert!(lag_ms(inherited([S + 900, S].into_iter()), started_ms, now) >= now - added_ms);
        assert_eq!([inherited([S, 0].into_iter()), inherited([].into_iter())], [0, 0]);
    }

    #[test]
    fn an_unreached_end_proves_nothing_and_caps_a_fast_clock() {
        let mut watermark = Watermark::resume(S);
        for second in 1..1000 {
            watermark.sight(EndOffset { asked_ms: S + second * 1000, end: Offset(50) }, Offset(10), 0);
        }
        assert_eq!(watermark.ms(), S);
        assert!(watermark.ahead.len() <= MAX_SIGHTINGS);
        watermark.commit(Offset(20), S + 900_000, 0);
        assert_eq!(watermark.ms(), S + 1000);
        watermark.commit(Offset(50), 0, 0);
        assert_eq!(watermark.ms(), S + 999_000);
    }
}

//! How fast each topic is being applied, worked out from successive readings of the ledger.

use std::collections::{BTreeMap, VecDeque};

use super::view::{LedgerView, TopicView};
use crate::model::{Millis, TopicNumber};

/// A batch may take seconds, so a shorter span would often show nothing.
const SPAN_MS: Millis = 10_000;

/// By topic, when it was read and how many offsets were done by then.
#[derive(Default)]
pub struct Rates(BTreeMap<TopicNumber, VecDeque<(Millis, i64)>>);

impl Rates {
    pub fn observe(&mut self, view: &LedgerView, now_ms: Millis) {
        let mut known = std::mem::take(&mut self.0);
        for topic in view.topics.values().filter(|topic| !topic.partitions.is_empty()) {
            let mut readings = known.remove(&topic.ledger.log).unwrap_or_default();
            readings.retain(|(at_ms, _)| now_ms - at_ms <= SPAN_MS);
            readings.push_back((now_ms, done(topic)));
            self.0.insert(topic.ledger.log, readings);
        }
    }

    /// Offsets a second, by all controllers and both lanes together. It is 0 if the ledger has not been read of late.
    pub fn of(&self, topic: TopicNumber, now_ms: Millis) -> f64 {
        let ends = self.0.get(&topic).and_then(|readings| readings.front().zip(readings.back()));
        match ends {
            Some(((from_ms, first), (to_ms, last))) if to_ms > from_ms && now_ms - to_ms <= SPAN_MS => {
                (last - first).max(0) as f64 * 1000.0 / (to_ms - from_ms) as f64
            }
            _ => 0.0,
        }
    }
}

/// What a jump has skipped does not count until it is backfilled.
fn done(topic: &TopicView) -> i64 {
    topic.partitions.values().map(|ledger| ledger.head - ledger.start - ledger.gap_offsets()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Offset, OffsetRange};
    use crate::policy::ledger::partition::{Gap, PartitionLedger};

    #[test]
    fn a_jump_is_no_progress_and_old_progress_is_forgotten() {
        let mut rates = Rates::default();
        let mut read = |now_ms, head, skipped| {
            let gap = Gap { skipped: OffsetRange::new(Offset(0), Offset(skipped)), ..Gap::default() };
            let ledger =
                PartitionLedger { head: Offset(head), gaps: vec![gap], ..PartitionLedger::default() };
            let topic = TopicView { partitions: [(0, ledger)].into(), ..TopicView::default() };
            rates
                .observe(&LedgerView::new([("t".into(), topic)].into(), Vec::new(), BTreeMap::new()), now_ms);
            rates.of(TopicNumber::NONE, now_ms)
        };
        let seen =
            [read(0, 0, 0), read(2000, 9100, 9000), read(10_000, 9100, 9000), read(12_000, 9100, 9000)];
        assert_eq!(seen, [0.0, 50.0, 10.0, 0.0]);
    }
}

//! How far through the source's log a group has got.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Millis, Series, SourcePosition};

/// Beyond this many ranges in a series, the oldest hole counts as filled.
const MAX_RANGES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub reached: Reached,
    /// The last transaction's position, as the source writes it.
    pub position: Option<String>,
    /// The latest time at which the source committed any of these transactions.
    pub source_ms: Millis,
    /// The latest timestamp of any of their changes' records.
    pub newest_ms: Millis,
    /// The timestamp of the record that ended the last of these transactions, or 0.
    pub ended_ms: Millis,
    /// The timestamp that the last truncate counts as having. No later change may count as dated before it.
    pub floor_ms: Millis,
}

impl Progress {
    /// Whether a record is of a transaction that has been passed. After a failover of the source a new transaction can
    /// have an old position, but not an old time as well.
    pub fn has(&self, commit: SourcePosition, source_ms: Millis) -> bool {
        source_ms <= self.source_ms && self.reached.contains(commit)
    }
}

/// The source positions that have been passed.
///
/// For each series, ranges of numbers with both ends included, in order. GTIDs need ranges because a replica may
/// commit them out of order, and truncates because they arrive in any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reached(BTreeMap<Series, Vec<(u64, u64)>>);

impl Reached {
    pub fn contains(&self, SourcePosition { series, number }: SourcePosition) -> bool {
        self.0
            .get(&series)
            .is_some_and(|ranges| ranges.iter().any(|&(from, to)| (from..=to).contains(&number)))
    }

    pub fn highest(&self, series: Series) -> Option<u64> {
        Some(self.0.get(&series)?.last()?.1)
    }

    pub fn insert(&mut self, SourcePosition { series, number }: SourcePosition) {
        let ranges = self.0.entry(series).or_default();
        // All that came before a series' first position is older than the group, and may be sent again like the rest.
        let may_leave_hole = series == Series::BINLOG_TRUNCATES || (series.is_gtid() && !ranges.is_empty());
        let from = if may_leave_hole { number } else { 0 };
        ranges.insert(ranges.partition_point(|range| range.0 <= from), (from, number));
        ranges.dedup_by(|later, earlier| {
            let adjoin = later.0 <= earlier.1.saturating_add(1);
            if adjoin {
                earlier.1 = earlier.1.max(later.1);
            }
            adjoin
        });
        if ranges.len() > MAX_RANGES {
            let oldest = ranges.remove(0);
            ranges[0].0 = oldest.0;
        }
    }

    pub fn forget(&mut self, series: Series) {
        self.0.remove(&series);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hole_among_gtids_stays_open_until_it_is_old() {
        let series = SourcePosition::of_gtid("3e11fa47-71ca-11e1-9e33-c80aa9429562:1").unwrap().series;
        let mut reached = Reached::default();
        for number in [5, 8, 6] {
            reached.insert(series.at(number));
        }
        let passed =
            |reached: &Reached| (4..10).filter(|&n| reached.contains(series.at(n))).collect::<Vec<_>>();
        assert_eq!(passed(&reached), [4, 5, 6, 8]);
        (0..MAX_RANGES as u64 - 1).for_each(|n| reached.insert(series.at(100 + 2 * n)));
        assert_eq!(passed(&reached), [4, 5, 6, 7, 8]);
    }
}

//! Whether a backlog's partitions are read one after another or side by side.
//!
//! A key's changes are all in one partition. So a batch from one partition has more changes to each of its keys, and
//! folds into fewer rows. Inserts do not fold at all, and their keys mostly rise. Read one partition after another, they
//! pass through the whole primary key's index once for each partition. Read side by side, they pass through it once.

/// A smaller chunk is from lanes that keep up, for which the order makes no difference.
const BACKLOG_ROWS: usize = 1000;
/// The order is chosen anew after this many rows.
const ROWS_PER_CHOICE: usize = 100_000;
/// A change replaces the reader's consumers and loses their prefetch, so the next choice comes this much later.
const ROWS_AFTER_CHANGE: usize = 1_000_000;
/// Each partition's part of a fetch must still hold a producer's batch.
const MAX_SPREAD: usize = 8;

pub fn are_mostly_inserts(rows: usize, inserts: usize) -> bool {
    10 * inserts >= 9 * rows
}

/// Follows what one reader's backlogs hold. A *spread* is how many partitions share one fetch.
pub struct FetchOrder {
    spread: usize,
    /// These two count from the last choice.
    rows: usize,
    inserts: usize,
    choose_at: usize,
}

impl Default for FetchOrder {
    fn default() -> Self {
        Self { spread: 1, rows: 0, inserts: 0, choose_at: ROWS_PER_CHOICE }
    }
}

impl FetchOrder {
    /// Counts a chunk's changes. Returns whether it is time to [`Self::choose`].
    pub fn count(&mut self, rows: usize, inserts: usize) -> bool {
        if rows >= BACKLOG_ROWS {
            self.rows += rows;
            self.inserts += inserts;
        }
        self.rows >= self.choose_at
    }

    /// Returns the spread if that is to change. `backlogs_per_broker` counts the lanes that could share a fetch, since
    /// the parts of any others would go unused.
    pub fn choose(&mut self, backlogs_per_broker: usize) -> Option<usize> {
        let are_inserts = are_mostly_inserts(self.rows, self.inserts);
        let spread = if are_inserts { backlogs_per_broker.next_power_of_two().min(MAX_SPREAD) } else { 1 };
        let has_changed = spread != self.spread;
        let choose_at = if has_changed { ROWS_AFTER_CHANGE } else { ROWS_PER_CHOICE };
        *self = Self { spread, rows: 0, inserts: 0, choose_at };
        has_changed.then_some(spread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inserts_in_several_backlogs_are_read_side_by_side_and_the_order_does_not_flap() {
        let mut order = FetchOrder::default();
        let mut changes = |chunks: usize, rows, inserts, backlogs| -> Vec<usize> {
            (0..chunks).filter_map(|_| order.count(rows, inserts).then(|| order.choose(backlogs))?).collect()
        };
        assert!(changes(10_000, 100, 100, 8).is_empty(), "the lanes keep up");
        assert!(changes(10, 10_000, 10_000, 1).is_empty(), "there is one backlog");
        assert_eq!(changes(10, 10_000, 9500, 3), [4]);
        assert!(changes(99, 10_000, 5000, 3).is_empty(), "it has only just changed");
        assert_eq!(changes(1, 10_000, 5000, 3), [1]);
        assert_eq!(changes(300, 10_000, 10_000, 100), [8]);
    }
}

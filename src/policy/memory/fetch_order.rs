//! Whether a backlog's partitions are read one after another or side by side.
//!
//! A key's changes are all in one partition. So a batch from one partition has more changes to each of its keys, and
//! folds into fewer rows. Inserts do not fold at all, and their keys mostly rise. Read one partition after another, they
//! go through the table's whole key once for each. Read side by side, they go through it once.

/// A smaller chunk is from lanes that keep up, for which the order makes no difference.
const BACKLOG_ROWS: usize = 1000;
/// The order is chosen anew after this many rows. A change costs the prefetch, which is far less.
const ROWS_PER_CHOICE: usize = 100_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum FetchOrder {
    #[default]
    OneAfterAnother,
    SideBySide,
}

/// What a reader has read of its backlogs since it last chose.
#[derive(Default)]
pub struct BacklogMix {
    rows: usize,
    inserts: usize,
}

impl BacklogMix {
    /// Counts a chunk's changes. Now and then it returns the order that suits those which have been counted.
    pub fn count(&mut self, rows: usize, inserts: usize) -> Option<FetchOrder> {
        if rows >= BACKLOG_ROWS {
            self.rows += rows;
            self.inserts += inserts;
        }
        if self.rows < ROWS_PER_CHOICE {
            return None;
        }
        let Self { rows, inserts } = std::mem::take(self);
        Some(if inserts >= rows / 10 * 9 { FetchOrder::SideBySide } else { FetchOrder::OneAfterAnother })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_backlog_of_inserts_is_read_side_by_side() {
        let mut mix = BacklogMix::default();
        let mut choices = |chunks: usize, rows, inserts| -> Vec<FetchOrder> {
            (0..chunks).filter_map(|_| mix.count(rows, inserts)).collect()
        };
        assert_eq!(choices(10_000, 100, 100), []);
        assert_eq!(choices(20, 10_000, 9500), [FetchOrder::SideBySide; 2]);
        assert_eq!(choices(10, 10_000, 5000), [FetchOrder::OneAfterAnother]);
    }
}

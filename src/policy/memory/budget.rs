//! How `memory.limit` is shared out: between its uses, and then between topics.

use crate::model::LaneKind;

/// Past this, a larger transaction is no faster for each record, and only keeps readers waiting.
pub const MAX_BATCH_RECORDS: usize = 250_000;
/// What a write needs for each row, beyond the row itself, to sort and fold it.
pub const FOLD_BYTES_PER_ROW: usize = 96;
/// Writing and spooling copy one row at a time, which counts only when rows are large.
pub const ROW_COPIES: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub limit: usize,
    /// Decoded changes that wait for the index or are being written.
    pub tablets: usize,
    /// For the consumers of each kind of lane: their queues, and what one round of fetches expands to.
    pub prefetch: usize,
    pub sqlite_cache: usize,
    /// A row group that is being archived or compacted, which takes a few times this meanwhile.
    pub row_group: usize,
    /// One write of `load` or `rebuild`.
    pub batch: usize,
    /// One batch of documents for each follower. It reads one while it sends another, whose requests take as much again.
    /// So do the keys that a rebuild has read ahead.
    pub documents: usize,
}

/// What the queues hold. Each topic has one for its head lanes and one for backfill.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    pub head: usize,
    pub backfill: usize,
    /// How many queues want a share.
    pub queues: usize,
}

impl Budget {
    pub fn of(limit: usize) -> Self {
        Self {
            limit,
            tablets: limit / 16 * 7,
            prefetch: limit / 32 * 3,
            sqlite_cache: limit / 16 * 3,
            row_group: (limit / 64).min(16 << 20),
            batch: limit / 8,
            documents: limit / 48,
        }
    }

    /// What one queue may hold, half of it for the batch that is being written and half for the next.
    /// Shares are equal, and leave a little over, so that a quiet topic can start without waiting.
    pub fn share(&self, held: Holdings) -> usize {
        let eighths = if held.backfill > 0 { 6 } else { 7 };
        self.tablets / 8 * eighths / held.queues.max(1)
    }

    /// Adds the bytes of a topic's two queues. While the topic backfills, a small head queue takes no share, since the
    /// head's reserve is enough for it.
    pub fn add(&self, held: Holdings, head: usize, backfill: usize) -> Holdings {
        let free_bytes = if backfill > 0 { self.tablets / 64 } else { 0 };
        Holdings {
            head: held.head + head,
            backfill: held.backfill + backfill,
            queues: held.queues + usize::from(head > free_bytes) + usize::from(backfill > 0),
        }
    }

    /// Whether lanes of this kind must all wait. Backfill never gets the quarter that is the head's reserve.
    /// Until then a chunk of any size is let in, so one large message always gets through.
    pub fn is_spent(&self, held: Holdings, kind: LaneKind) -> bool {
        held.head + held.backfill >= self.tablets
            || (kind == LaneKind::Backfill && held.backfill >= self.tablets / 4 * 3)
    }

    /// Each reader may have a chunk open for each topic, so they are smaller when there are many.
    pub fn chunk(&self, topics: usize, readers: usize) -> usize {
        self.tablets / 8 / (topics * readers).max(4)
    }

    /// How many readers are worth having for each kind of lane. Each keeps a second core busy with fetching
    /// and writing, and its consumer expands a producer's batch whole, however small its part of the prefetch.
    pub fn readers(&self, cores: usize) -> usize {
        (cores / 2).min(self.limit / (128 << 20)).clamp(1, 8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backfill_leaves_the_head_its_reserve() {
        let budget = Budget::of(64 << 20);
        let spent = |head, backfill| {
            LaneKind::BOTH.map(|kind| budget.is_spent(Holdings { head, backfill, queues: 2 }, kind))
        };
        let quarter = budget.tablets / 4;
        let share = |head| budget.share(budget.add(Holdings::default(), head, 1));
        assert_eq!([share(1000), share(quarter)], [3 * quarter, 3 * quarter / 2]);
        assert_eq!(
            [spent(0, 3 * quarter - 1), spent(0, 3 * quarter), spent(quarter, 3 * quarter)],
            [[false, false], [false, true], [true, true]]
        );
    }
}

//! Spreads a large batch over several PostgreSQL connections, by partition.
//!
//! Each part is a transaction with its own partitions' ledgers, just as if another controller owned them, so
//! the promises need nothing more.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::index::Index;
use crate::model::{Result, Selection};
use crate::pipeline::shared::Board;

/// A smaller part would not repay its commit.
const MIN_PART_RECORDS: usize = 2000;

/// The connections that writers may borrow. Each is opened when it is first used.
pub struct Spread(Mutex<Vec<Index>>);

pub struct Part<'a> {
    pub partitions: BTreeSet<i32>,
    pub selection: Selection<'a>,
}

impl Spread {
    pub fn new(board: &Board) -> Self {
        let spares = (1..board.config.settings.writers_per_topic).map(|_| board.index());
        Self(Mutex::new(spares.collect()))
    }

    /// Has `commit` write each part of `whole`, of which `records` are due, and waits for them all.
    pub fn write<T: Send>(
        &self,
        own: &mut Index,
        whole: &Part<'_>,
        records: usize,
        commit: impl Fn(&mut Index, &Part<'_>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let wanted = (records / MIN_PART_RECORDS).clamp(1, whole.partitions.len().max(1));
        let mut spares = self.0.lock();
        let kept = spares.len().saturating_sub(wanted - 1);
        let mut borrowed = spares.split_off(kept);
        drop(spares);
        let parts = if borrowed.is_empty() { None } else { whole.split(borrowed.len() + 1) };
        let Some(parts) = parts else {
            self.0.lock().extend(borrowed);
            return Ok(vec![commit(own, whole)?]);
        };
        tracing::debug!(records, connections = parts.len(), "spreading a batch");
        let results = std::thread::scope(|scope| {
            let work = borrowed.iter_mut().zip(&parts[1..]);
            let threads = Vec::from_iter(work.map(|(index, part)| scope.spawn(|| commit(index, part))));
            let first = commit(own, &parts[0]);
            let rest = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            Vec::from_iter([first].into_iter().chain(rest))
        });
        self.0.lock().extend(borrowed);
        results.into_iter().collect()
    }
}

impl Part<'_> {
    /// Deals the partitions out, the largest first, each to the part that has least so far.
    fn split(&self, count: usize) -> Option<Vec<Self>> {
        let counts = self.selection.changes_by_partition();
        let changes = |partition: &i32| counts.get(partition).copied().unwrap_or(0);
        let mut partitions: Vec<i32> = self.partitions.iter().copied().collect();
        partitions.sort_by_key(|partition| Reverse(changes(partition)));
        let mut sets = vec![BTreeSet::new(); count];
        for partition in partitions {
            let least =
                sets.iter_mut().min_by_key(|set| (set.iter().map(changes).sum::<usize>(), set.len()))?;
            least.insert(partition);
        }
        let parts = self.selection.split(&sets)?.into_iter().zip(sets);
        Some(parts.map(|(selection, partitions)| Self { partitions, selection }).collect())
    }
}

//! Spreads a large batch over several PostgreSQL connections, by partition.
//!
//! Each part is a transaction with its own partitions' ledgers, just as if another controller owned them, so
//! the promises need nothing more.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::index::Index;
use crate::model::{Result, Selection};
use crate::threads::returned;

/// A smaller part would not repay its commit.
const MIN_PART_RECORDS: usize = 2000;
/// No spare connection is lent for this long after one has failed to connect.
const REFUSAL_PAUSE: Duration = Duration::from_secs(60);

/// The connections that writers may borrow. Each is opened when it is first used.
pub struct SpareConnections {
    free: Mutex<Vec<Index>>,
    /// When one last failed to connect.
    refused_at: Mutex<Option<Instant>>,
}

/// What one transaction writes.
pub struct Part<'a> {
    pub partitions: BTreeSet<i32>,
    pub selection: Selection<'a>,
}

impl SpareConnections {
    pub fn new(connections: Vec<Index>) -> Self {
        Self { free: Mutex::new(connections), refused_at: Mutex::default() }
    }

    /// Has `commit` write `whole`, in as many parts as its `records` are worth, and waits for them all.
    pub fn spread<T: Send>(
        &self,
        own: &mut Index,
        whole: &Part<'_>,
        records: usize,
        commit: impl Fn(&mut Index, &Part<'_>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let wanted = (records / MIN_PART_RECORDS).min(whole.partitions.len());
        let mut borrowed = self.borrow(wanted.saturating_sub(1));
        let parts = if borrowed.is_empty() { None } else { whole.split(borrowed.len() + 1) };
        let Some(parts) = parts else {
            self.free.lock().extend(borrowed);
            return Ok(vec![commit(own, whole)?]);
        };
        tracing::debug!(records, connections = parts.len(), "spreading a batch");
        let results = std::thread::scope(|scope| {
            let others = borrowed.iter_mut().zip(&parts[1..]);
            let threads: Vec<_> = others.map(|(index, part)| scope.spawn(|| commit(index, part))).collect();
            let mut results = vec![commit(own, &parts[0])];
            results.extend(threads.into_iter().map(|thread| returned(thread.join())));
            results
        });
        self.free.lock().extend(borrowed);
        results.into_iter().collect()
    }

    /// Takes as many connections as are free, up to `count`. A server that has no room for another connection can
    /// still take the batch on the writer's own, so a refusal is no error.
    fn borrow(&self, count: usize) -> Vec<Index> {
        let mut borrowed = Vec::new();
        let is_paused = self.refused_at.lock().is_some_and(|at| at.elapsed() < REFUSAL_PAUSE);
        while !is_paused && borrowed.len() < count {
            let Some(mut index) = self.free.lock().pop() else { break };
            if let Err(error) = index.ensure_connected() {
                tracing::warn!(
                    "large batches go on one connection for now, since another cannot be opened: {error}"
                );
                *self.refused_at.lock() = Some(Instant::now());
                self.free.lock().push(index);
                break;
            }
            borrowed.push(index);
        }
        borrowed
    }
}

impl Part<'_> {
    /// Gives each partition, the largest first, to the part that has least so far. `None` if the parts would
    /// have to wait for each other.
    fn split(&self, count: usize) -> Option<Vec<Self>> {
        let counts = self.selection.changes_by_partition();
        let changes = |partition: &i32| counts.get(partition).copied().unwrap_or(0);
        let mut partitions: Vec<i32> = self.partitions.iter().copied().collect();
        partitions.sort_by_key(|partition| Reverse(changes(partition)));
        let mut sets = vec![BTreeSet::new(); count];
        for partition in partitions {
            let smallest =
                sets.iter_mut().min_by_key(|set| (set.iter().map(changes).sum::<usize>(), set.len()))?;
            smallest.insert(partition);
        }
        let parts = self.selection.split(&sets)?.into_iter().zip(sets);
        Some(parts.map(|(selection, partitions)| Self { partitions, selection }).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::IndexUrl;

    #[test]
    fn a_spare_that_cannot_connect_is_not_lent_and_is_tried_again_later() {
        let folder = tempfile::tempdir().unwrap();
        let spare = |name| Index::new(&IndexUrl::Sqlite(folder.path().join(name)), None);
        let spares = SpareConnections::new(vec![spare("blocked/index.db"), spare("index.db")]);
        std::fs::write(folder.path().join("blocked"), "").unwrap();
        assert_eq!(spares.borrow(2).len(), 1);
        std::fs::remove_file(folder.path().join("blocked")).unwrap();
        assert!(spares.borrow(2).is_empty());
        *spares.refused_at.lock() = None;
        assert_eq!(spares.borrow(2).len(), 1);
    }
}

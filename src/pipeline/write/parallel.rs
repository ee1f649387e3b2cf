//! Spreads a large batch over several PostgreSQL connections, by partition.
//!
//! Each part is a transaction with its own partitions' ledgers, just as if another controller owned them, so
//! the promises need nothing more.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use parking_lot::Mutex;

use crate::index::Index;
use crate::model::{Op, Result, Tablet};
use crate::pipeline::shared::Board;

/// A smaller part would not repay its commit.
const MIN_PART_RECORDS: usize = 2000;

/// The connections that writers may borrow. Each is opened when it is first used.
pub struct Spread(Mutex<Vec<Index>>);

#[derive(Default)]
pub struct Part {
    pub partitions: BTreeSet<i32>,
    pub tablets: Vec<Tablet>,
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
        whole: &Part,
        records: usize,
        commit: impl Fn(&mut Index, &Part) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        // A truncate shuts every other writer out of its table.
        let truncates = whole.tablets.iter().any(|tablet| tablet.op(0) == Op::Truncate);
        let wanted =
            if truncates { 1 } else { (records / MIN_PART_RECORDS).clamp(1, whole.partitions.len().max(1)) };
        let mut spares = self.0.lock();
        let kept = spares.len().saturating_sub(wanted - 1);
        let mut borrowed = spares.split_off(kept);
        drop(spares);
        if borrowed.is_empty() {
            return Ok(vec![commit(own, whole)?]);
        }
        let parts = whole.split(borrowed.len() + 1);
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

impl Part {
    /// Deals the partitions out, the largest first, each to the part that has least so far.
    fn split(&self, count: usize) -> Vec<Self> {
        let mut runs = BTreeMap::from_iter(self.partitions.iter().map(|&partition| (partition, Vec::new())));
        for tablet in &self.tablets {
            for (partition, rows) in partition_runs(tablet) {
                runs.entry(partition).or_default().push(tablet.slice(rows.start, rows.len()));
            }
        }
        let rows = |tablets: &[Tablet]| tablets.iter().map(Tablet::rows).sum::<usize>();
        let mut runs = Vec::from_iter(runs);
        runs.sort_by_cached_key(|(_, tablets)| Reverse(rows(tablets)));
        let mut parts = Vec::from_iter((0..count).map(|_| (0, Self::default())));
        for (partition, tablets) in runs {
            let least = parts.iter_mut().min_by_key(|(size, part)| (*size, part.partitions.len()));
            let (size, part) = least.expect("there is a part for the writer's own connection");
            *size += rows(&tablets);
            part.partitions.insert(partition);
            part.tablets.extend(tablets);
        }
        parts.into_iter().map(|(_, part)| part).collect()
    }
}

/// A tablet's rows come a fetch at a time, so those of one partition lie together.
fn partition_runs(tablet: &Tablet) -> impl Iterator<Item = (i32, Range<usize>)> {
    let (partition, mut next) = (|row: usize| tablet.version(row).partition as i32, 0);
    std::iter::from_fn(move || {
        let first = Some(next).filter(|first| *first < tablet.rows())?;
        next =
            (first..tablet.rows()).find(|&row| partition(row) != partition(first)).unwrap_or(tablet.rows());
        Some((partition(first), first..next))
    })
}

//! A batch's changes, sorted once by table and key.
//!
//! The write path wants each key's changes side by side. A backfill writes a large batch in several turns,
//! and a writer may spread a turn over several connections. Each of those takes a [`Selection`] from the one
//! order, so no key is built or sorted twice.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::halves::link_halves;
use super::key::Key;
use super::tablet::{Op, Tablet};
use super::version::Version;

/// A transaction holds several locks for each table that it writes, and PostgreSQL has room for only some thousands.
pub const MAX_TABLES_PER_WRITE: usize = 100;

pub struct SortedBatch {
    tablets: Vec<Tablet>,
    /// In the byte order of their names, which is the order in which tables are locked.
    tables: Vec<TableRun>,
    /// Every change to a row, by table and then by key.
    changes: Vec<KeyedChange>,
}

/// One table's part of a batch.
struct TableRun {
    /// Positions in the batch's `tablets`. There is at least one.
    tablets: Vec<usize>,
    /// Positions in the batch's `changes`.
    changes: Range<usize>,
    /// Turns are measured in *steps*: one for each change, and one for a table that has none. This is how many steps
    /// the earlier tables take.
    first_step: usize,
    /// The newest truncate of each source table.
    truncates: Vec<Version>,
}

/// Where a change lies in its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RowAt {
    pub tablet: u32,
    pub row: u32,
}

pub struct KeyedChange {
    pub key: Key,
    pub at: RowAt,
    /// A copy from the change's version, which would be a cache miss to read once the changes are sorted.
    partition: i32,
}

/// The changes that one transaction writes. With any part of a table it includes all of the batch's truncates of
/// that table, which are harmless to repeat.
pub struct Selection<'a> {
    tables: Vec<TableSelection<'a>>,
    next_turn: Option<usize>,
}

/// One table's part of a [`Selection`].
pub struct TableSelection<'a> {
    batch: &'a SortedBatch,
    run: &'a TableRun,
    changes: Vec<&'a KeyedChange>,
}

impl SortedBatch {
    /// This builds and sorts every key, so call it with no lock held.
    pub fn new(mut tablets: Vec<Tablet>) -> Self {
        link_halves(&mut tablets);
        let mut by_table: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (at, tablet) in tablets.iter().enumerate() {
            by_table.entry(&tablet.shape().table).or_default().push(at);
        }
        let mut changes = Vec::with_capacity(tablets.iter().map(Tablet::rows).sum());
        let mut tables: Vec<TableRun> = Vec::new();
        for positions in by_table.into_values() {
            let first = changes.len();
            let mut truncates = Vec::new();
            for &position in &positions {
                let tablet = &tablets[position];
                for row in 0..tablet.rows() {
                    match tablet.op(row) {
                        Op::Create | Op::Update | Op::Delete | Op::Evict | Op::Amend => {
                            let at = RowAt { tablet: position as u32, row: row as u32 };
                            let (partition, _) = tablet.version(row).place();
                            changes.push(KeyedChange { key: tablet.key(row), at, partition });
                        }
                        Op::Truncate => tablet.version(row).keep_as_newest_of_source(&mut truncates),
                        Op::Alter => {}
                    }
                }
            }
            changes[first..].sort_unstable_by(|a, b| a.key.cmp(&b.key));
            let first_step = tables.last().map_or(0, TableRun::end_step);
            tables.push(TableRun {
                tablets: positions,
                changes: first..changes.len(),
                first_step,
                truncates,
            });
        }
        Self { tablets, tables, changes }
    }

    /// In the order in which they were given.
    pub fn tablets(&self) -> &[Tablet] {
        &self.tablets
    }

    pub fn all(&self) -> Selection<'_> {
        self.select(0, usize::MAX, usize::MAX)
    }

    /// The next `max_changes` changes, and any more that the last of those keys has, so that no key is
    /// written twice. It ends sooner at [`MAX_TABLES_PER_WRITE`]. `from` is 0 for the first turn, and then the last
    /// one's [`Selection::next_turn`].
    pub fn turn(&self, from: usize, max_changes: usize) -> Selection<'_> {
        self.select(from, max_changes, MAX_TABLES_PER_WRITE)
    }

    fn select(&self, from: usize, max_changes: usize, max_tables: usize) -> Selection<'_> {
        let limit = from.saturating_add(max_changes.max(1));
        let runs = self.tables.iter().filter(|run| from < run.end_step() && run.first_step < limit);
        let mut tables = Vec::new();
        let mut end = from;
        for run in runs.take(max_tables) {
            let own = &self.changes[run.changes.clone()];
            let mut cut = own.len().min(limit - run.first_step);
            cut += own[cut..].partition_point(|change| change.key == own[cut - 1].key);
            end = run.first_step + cut.max(1);
            let changes = own[from.saturating_sub(run.first_step)..cut].iter().collect();
            tables.push(TableSelection { batch: self, run, changes });
        }
        let has_more = self.tables.last().is_some_and(|last| end < last.end_step());
        Selection { tables, next_turn: has_more.then_some(end) }
    }
}

impl TableRun {
    fn end_step(&self) -> usize {
        self.first_step + self.changes.len().max(1)
    }
}

impl<'a> Selection<'a> {
    /// Where the batch goes on, or `None` if this is its last turn.
    pub fn next_turn(&self) -> Option<usize> {
        self.next_turn
    }

    /// How many changes it holds, truncates aside.
    pub fn changes(&self) -> usize {
        self.tables.iter().map(|table| table.changes.len()).sum()
    }

    /// In the byte order of their names.
    pub fn tables(&self) -> &[TableSelection<'a>] {
        &self.tables
    }

    pub fn changes_by_partition(&self) -> BTreeMap<i32, usize> {
        let mut counts = BTreeMap::new();
        for table in &self.tables {
            for change in &table.changes {
                *counts.entry(change.partition).or_default() += 1;
            }
        }
        counts
    }

    /// A selection for each set of partitions, to be written side by side.
    ///
    /// It gives `None` if those transactions would have to wait for each other: two of them share a key, so
    /// that they could deadlock, or there is a truncate, which shuts other writers out. It also gives `None`
    /// if some change is in none of the sets, or a table has nothing but a statement.
    pub fn split(&self, parts: &[BTreeSet<i32>]) -> Option<Vec<Self>> {
        let mut part_of = BTreeMap::new();
        for (part, partitions) in parts.iter().enumerate() {
            part_of.extend(partitions.iter().map(|&partition| (partition, part)));
        }
        let mut selections: Vec<Self> =
            parts.iter().map(|_| Self { tables: Vec::new(), next_turn: self.next_turn }).collect();
        for table in &self.tables {
            if !table.truncates().is_empty() || table.changes.is_empty() {
                return None;
            }
            let mut shares = vec![Vec::new(); parts.len()];
            for same_key in table.changes.chunk_by(|a, b| a.key == b.key) {
                let part = part_of.get(&same_key[0].partition)?;
                if same_key[1..].iter().any(|change| part_of.get(&change.partition) != Some(part)) {
                    return None;
                }
                shares[*part].extend_from_slice(same_key);
            }
            for (selection, changes) in selections.iter_mut().zip(shares) {
                if !changes.is_empty() {
                    selection.tables.push(TableSelection { batch: table.batch, run: table.run, changes });
                }
            }
        }
        Some(selections)
    }
}

impl<'a> TableSelection<'a> {
    pub fn name(&self) -> &'a str {
        &self.batch.tablets[self.run.tablets[0]].shape().table
    }

    /// The batch's newest truncate of each of the table's source tables.
    pub fn truncates(&self) -> &'a [Version] {
        &self.run.truncates
    }

    /// All of the batch's tablets for the table, each with the position by which a [`RowAt`] names it.
    pub fn tablets(&self) -> impl Iterator<Item = (usize, &'a Tablet)> {
        self.run.tablets.iter().map(|&position| (position, &self.batch.tablets[position]))
    }

    /// Sorted by key.
    pub fn changes(&self) -> &[&'a KeyedChange] {
        &self.changes
    }

    /// The other key, if the change is one half of a key change.
    pub fn link(&self, change: &KeyedChange) -> Option<Key> {
        self.batch.tablets[change.at.tablet as usize].link(change.at.row as usize)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Change, Column, ColumnType, Shape, TabletBuilder};

    /// An update for each id and partition.
    fn tablet(table: &str, changes: &[(i64, u32)]) -> Tablet {
        let columns = vec![Column::new("id", ColumnType::Int64)];
        let shape = Shape { table: table.into(), columns, key: vec![0], ..Shape::default() };
        let mut builder = TabletBuilder::new(Arc::new(shape));
        for &(id, partition) in changes {
            let version = Version { partition, ..Version::OLDEST };
            builder.push(&Change { op: Op::Update, version, values: &[id.into()], missing: &[], link: None });
        }
        builder.finish().unwrap()
    }

    fn describe(selection: &Selection<'_>) -> String {
        let mut words = Vec::new();
        for table in selection.tables() {
            let ids = table.changes().iter().flat_map(|change| change.key.values());
            words.extend(ids.map(|id| format!("{}{}", table.name(), id.as_int().unwrap())));
        }
        words.join(" ")
    }

    #[test]
    fn turns_cover_each_change_once_and_keep_a_key_together() {
        let batch = SortedBatch::new(vec![
            tablet("b", &[(9, 0), (3, 0)]),
            tablet("a", &[(2, 0), (3, 0), (1, 0), (2, 0)]),
            tablet("a", &[(2, 0), (0, 0), (3, 0)]),
        ]);
        let mut turns = Vec::new();
        let mut next = Some(0);
        while let Some(from) = next {
            let turn = batch.turn(from, 3);
            turns.push(describe(&turn));
            next = turn.next_turn();
        }
        assert_eq!(turns, ["a0 a1 a2 a2 a2", "a3 a3 b3", "b9"]);
    }

    #[test]
    fn a_turn_has_only_so_many_tables_even_if_they_have_only_truncates() {
        let truncate = |n: usize| {
            let shape = Shape { table: format!("t{n:03}"), ..Shape::default() };
            Tablet::of_table(shape, Op::Truncate, Version::OLDEST)
        };
        let batch = SortedBatch::new(
            (0..=MAX_TABLES_PER_WRITE).map(truncate).chain([tablet("u", &[(1, 0)])]).collect(),
        );
        let first = batch.turn(0, usize::MAX);
        let second = batch.turn(first.next_turn().unwrap(), usize::MAX);
        assert_eq!([first.tables().len(), second.tables().len()], [MAX_TABLES_PER_WRITE, 2]);
        assert_eq!((describe(&second).as_str(), second.next_turn()), ("u1", None));
    }

    #[test]
    fn a_selection_is_split_only_if_its_parts_share_no_key() {
        let batch = SortedBatch::new(vec![tablet("a", &[(1, 0), (2, 1), (1, 2)]), tablet("b", &[(1, 1)])]);
        let parts = batch.all().split(&[[0, 2].into(), [1].into()]).unwrap();
        assert_eq!(parts.iter().map(describe).collect::<Vec<_>>(), ["a1 a1", "a2 b1"]);
        assert!(batch.all().split(&[[0].into(), [1, 2].into()]).is_none());
    }
}

//! Sorts a batch's changes to one table by key, and finds each key's newest.

use std::collections::HashMap;
use std::sync::Arc;

use crate::index::ledger::catalog::Table;
use crate::model::{Key, KeyRange, Op, Tablet, Value, Version};

pub struct Fold<'a> {
    sources: Vec<Source<'a>>,
    /// Sorted by key. Changes below the table's floor are left out.
    entries: Vec<Entry>,
    /// Links for the halves of key changes that came without headers.
    guessed_links: HashMap<(u32, u32), Key>,
}

struct Source<'a> {
    tablet: &'a Tablet,
    /// The tablet's column for each of the table's.
    columns: Vec<Option<usize>>,
}

pub struct Entry {
    pub key: Key,
    source: u32,
    row: u32,
}

/// One change, with its columns in the table's order.
#[derive(Clone, Copy)]
pub struct ChangeRef<'a> {
    source: &'a Source<'a>,
    row: usize,
}

impl<'a> Fold<'a> {
    pub fn new(table: &Table, tablets: &[&'a Tablet], keys: &KeyRange) -> Self {
        let mut sources: Vec<Source<'a>> = Vec::new();
        let mut entries = Vec::with_capacity(tablets.iter().map(|tablet| tablet.rows()).sum());
        for tablet in tablets.iter().filter(|tablet| !tablet.shape().key.is_empty()) {
            let survives =
                |row: &usize| table.floor.is_none_or(|floor| tablet.version(*row).supersedes(&floor));
            let source = sources.len() as u32;
            let all = (0..tablet.rows()).filter(survives).map(|row| Entry {
                key: tablet.key(row),
                source,
                row: row as u32,
            });
            entries.extend(all.filter(|entry| keys.contains(&entry.key)));
            let columns = match sources.last().filter(|last| Arc::ptr_eq(last.tablet.shape(), tablet.shape()))
            {
                Some(last) => last.columns.clone(),
                None => {
                    let own = &tablet.shape().columns;
                    table
                        .columns
                        .iter()
                        .map(|column| own.iter().position(|own| own.name == column.name))
                        .collect()
                }
            };
            sources.push(Source { tablet, columns });
        }
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        let mut fold = Self { sources, entries, guessed_links: HashMap::new() };
        fold.guessed_links = fold.guess_links();
        fold
    }

    /// Dumps lose their headers. A delete and a partial create that follow each other at one source
    /// position are still plainly one key change.
    fn guess_links(&self) -> HashMap<(u32, u32), Key> {
        let unlinked = |op: Op| {
            let changes = self.entries.iter().map(|entry| (entry, self.change(entry)));
            changes.filter(move |(_, change)| change.op() == op && change.link().is_none())
        };
        let place = |version: Version, back: u64| {
            (version.source_position(), version.log, version.partition, version.offset.wrapping_sub(back))
        };
        let mut creates = unlinked(Op::Create)
            .filter(|(_, create)| create.is_partial() && create.version().source_position() != 0)
            .peekable();
        let mut links = HashMap::new();
        if creates.peek().is_some() {
            let deletes: HashMap<_, _> =
                unlinked(Op::Delete).map(|(entry, delete)| (place(delete.version(), 0), entry)).collect();
            for (new, create) in creates {
                // The tombstone may lie between them.
                for old in [1, 2].iter().filter_map(|&back| deletes.get(&place(create.version(), back))) {
                    links.insert((old.source, old.row), new.key.clone());
                    links.insert((new.source, new.row), old.key.clone());
                }
            }
        }
        links
    }

    /// The other key of a key change.
    pub fn link(&self, entry: &Entry) -> Option<Key> {
        self.change(entry).link().or_else(|| self.guessed_links.get(&(entry.source, entry.row)).cloned())
    }

    /// The new key, if the change takes a row away to one.
    pub fn moves_to(&self, entry: &Entry) -> Option<Key> {
        (self.change(entry).op() == Op::Delete).then(|| self.link(entry))?
    }

    /// Each key's changes, in no order.
    pub fn groups(&self) -> impl Iterator<Item = &[Entry]> {
        self.entries.chunk_by(|a, b| a.key == b.key)
    }

    pub fn change(&self, entry: &Entry) -> ChangeRef<'_> {
        ChangeRef { source: &self.sources[entry.source as usize], row: entry.row as usize }
    }

    /// The change that makes the others irrelevant: the newest, if it is a whole row and none of
    /// them takes an earlier row to another key.
    pub fn ordinary_winner(&self, group: &[Entry]) -> Option<ChangeRef<'_>> {
        let changes = group.iter().map(|entry| self.change(entry));
        let newest = changes.reduce(|a, b| if b.version().supersedes(&a.version()) { b } else { a })?;
        let is_whole = newest.op() != Op::Delete && !newest.is_partial();
        (is_whole && group.iter().all(|entry| self.moves_to(entry).is_none())).then_some(newest)
    }
}

impl<'a> ChangeRef<'a> {
    pub fn op(self) -> Op {
        self.source.tablet.op(self.row)
    }

    pub fn version(self) -> Version {
        self.source.tablet.version(self.row)
    }

    pub fn version_bytes(self) -> &'a [u8] {
        self.source.tablet.version_bytes(self.row)
    }

    fn link(self) -> Option<Key> {
        self.source.tablet.link(self.row)
    }

    fn is_partial(self) -> bool {
        self.source.tablet.is_partial(self.row)
    }

    /// A column that the change's schema lacks is NULL.
    #[inline]
    pub fn value(self, column: usize) -> Value<'a> {
        self.own_column(column).map_or(Value::Null, |own| self.source.tablet.value(own, self.row))
    }

    /// `None` for a column that the change left out.
    pub fn carried(self, column: usize) -> Option<Value<'a>> {
        let tablet = self.source.tablet;
        let own = self.own_column(column).unwrap_or(tablet.shape().columns.len());
        (!tablet.is_missing(own, self.row)).then(|| self.value(column))
    }

    fn own_column(self, column: usize) -> Option<usize> {
        *self.source.columns.get(column)?
    }
}

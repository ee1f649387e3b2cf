//! Groups one table's sorted changes by key, and finds the one change that stands for each group, if any does.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::index::table::Table;
use crate::model::{Key, KeyedChange, Op, TableSelection, Tablet, Value, Version};

/// All the changes to one key, in no order. There is at least one.
pub type Group<'a> = &'a [&'a KeyedChange];

pub struct Fold<'a> {
    selection: &'a TableSelection<'a>,
    /// In the order of their positions.
    tablets: Vec<MappedTablet<'a>>,
    /// The changes that [`Self::retain`] has kept, if it was called.
    kept: Option<Vec<&'a KeyedChange>>,
}

struct MappedTablet<'a> {
    /// The tablet's position in the batch.
    position: usize,
    tablet: &'a Tablet,
    /// The tablet's column for each of the table's.
    columns: Rc<[Option<usize>]>,
}

/// One change, with its columns in the table's order.
#[derive(Clone, Copy)]
pub struct ChangeRef<'a> {
    mapped: &'a MappedTablet<'a>,
    row: usize,
}

impl<'a> Fold<'a> {
    /// The changes must have been conformed.
    pub fn new(table: &Table, selection: &'a TableSelection<'a>) -> Self {
        let mut tablets: Vec<MappedTablet<'a>> = Vec::new();
        for (position, tablet) in selection.tablets() {
            let columns = match tablets.last() {
                Some(last) if Arc::ptr_eq(last.tablet.shape(), tablet.shape()) => last.columns.clone(),
                _ => {
                    let own: HashMap<&str, usize> =
                        tablet.shape().columns.iter().map(|column| &*column.name).zip(0..).collect();
                    table.columns.iter().map(|column| own.get(&*column.name).copied()).collect()
                }
            };
            tablets.push(MappedTablet { position, tablet, columns });
        }
        Self { selection, tablets, kept: None }
    }

    /// Leaves out the changes for which `keeps` is false.
    pub fn retain(&mut self, mut keeps: impl FnMut(&Key, ChangeRef<'_>) -> bool) {
        let kept = self.changes().iter().copied().filter(|change| keeps(&change.key, self.change(change)));
        self.kept = Some(kept.collect());
    }

    fn changes(&self) -> &[&'a KeyedChange] {
        self.kept.as_deref().unwrap_or(self.selection.changes())
    }

    /// In the order of their keys.
    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.changes().chunk_by(|a, b| a.key == b.key)
    }

    #[inline]
    pub fn change(&self, change: &KeyedChange) -> ChangeRef<'_> {
        let position = change.at.tablet as usize;
        // In a batch of one table, no search is needed.
        let at = match self.tablets.get(position) {
            Some(mapped) if mapped.position == position => position,
            _ => self.tablets.partition_point(|mapped| mapped.position < position),
        };
        ChangeRef { mapped: &self.tablets[at], row: change.at.row as usize }
    }

    /// The other key of a key change.
    pub fn link(&self, change: &KeyedChange) -> Option<Key> {
        self.selection.link(change)
    }

    /// The new key, if the change takes a row away to one.
    pub fn moves_to(&self, change: &KeyedChange) -> Option<Key> {
        if self.change(change).op() == Op::Delete { self.link(change) } else { None }
    }

    pub fn moves_away(&self, group: Group<'_>) -> bool {
        group.iter().any(|change| self.moves_to(change).is_some())
    }

    /// Whether the key had no row before these changes, if they are read in order.
    pub fn begins_with_create(&self, group: Group<'_>) -> bool {
        let changes = group.iter().map(|change| self.change(change));
        let oldest = changes.reduce(|a, b| if a.version().supersedes(&b.version()) { b } else { a });
        oldest.is_some_and(|oldest| oldest.op() == Op::Create)
    }

    /// The change that makes the others irrelevant: the newest, if it is a whole row and none of
    /// them takes an earlier row to another key.
    pub fn ordinary_winner(&self, group: Group<'_>) -> Option<ChangeRef<'_>> {
        let changes = group.iter().map(|change| self.change(change));
        let newest = changes.reduce(|a, b| if b.version().supersedes(&a.version()) { b } else { a })?;
        let is_whole = matches!(newest.op(), Op::Create | Op::Update) && !newest.is_partial();
        (is_whole && !self.moves_away(group)).then_some(newest)
    }

    pub fn ordinary_winners(&self) -> impl Iterator<Item = ChangeRef<'_>> {
        self.groups().filter_map(|group| self.ordinary_winner(group))
    }
}

impl<'a> ChangeRef<'a> {
    pub fn op(self) -> Op {
        self.mapped.tablet.op(self.row)
    }

    pub fn version(self) -> Version {
        self.mapped.tablet.version(self.row)
    }

    fn is_partial(self) -> bool {
        self.mapped.tablet.is_partial(self.row)
    }

    /// A column that the change's schema lacks is NULL.
    #[inline]
    pub fn value(self, column: usize) -> Value<'a> {
        self.tablet_column(column).map_or(Value::Null, |own| self.mapped.tablet.value(own, self.row))
    }

    /// A parameter of the upsert, which takes each of the table's columns and then the version.
    #[inline]
    pub fn cell(self, at: usize) -> Value<'a> {
        if at < self.mapped.columns.len() {
            self.value(at)
        } else {
            self.mapped.tablet.version_bytes(self.row).into()
        }
    }

    /// `None` for a column that the change left out.
    pub fn carried(self, column: usize) -> Option<Value<'a>> {
        let tablet = self.mapped.tablet;
        // One past the last position stands for all the columns that the shape lacks.
        let own = self.tablet_column(column).unwrap_or(tablet.shape().columns.len());
        if tablet.is_missing(own, self.row) { None } else { Some(self.value(column)) }
    }

    pub fn is_archived(self) -> bool {
        self.mapped.tablet.shape().is_archived
    }

    fn tablet_column(self, column: usize) -> Option<usize> {
        *self.mapped.columns.get(column)?
    }
}

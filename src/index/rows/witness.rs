//! Tells a table's followers what a write has changed.
//!
//! Usually the written keys say it all. But a follower may hold only some columns, or need the parent that a row has
//! left. Then the rows are read before and after the write, and compared.

use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;

use itertools::Itertools;

use super::lookup::{Lookup, typed};
use crate::index::ledger::{Outbox, all_rows_changed};
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Key, Result, Value};
use crate::policy::follow::Watch;
use crate::telemetry::now_us;

/// If a statement with a condition takes more rows than this, the followers rebuild.
const MAX_LISTED_ROWS: usize = 50_000;

/// Made before some rows are written, and [finished](Self::tell) afterwards. It does nothing if no one watches.
pub struct Witness<'a> {
    table: &'a Table,
    keys: Vec<Key>,
    /// For each watch, the rows as they were, if it needs them.
    before: Vec<Option<Glimpses>>,
    hasher: RandomState,
}

/// One for each key. `None` if it has no row.
type Glimpses = Vec<Option<Glimpse>>;

/// What one watch sees of a row.
#[derive(PartialEq)]
struct Glimpse {
    link: Key,
    /// Of the columns that the watch names.
    hash: u64,
}

/// Whether writes to the table are compared. Its writers must then take turns, by holding the lock on its notes from
/// the start, or one could miss the parent that another has just given a row.
pub fn is_compared(table: &Table) -> bool {
    table.watches.iter().any(|watch| needs_rows(table, watch))
}

fn needs_rows(table: &Table, watch: &Watch) -> bool {
    let is_in_key = |link: Vec<usize>| link.iter().all(|at| table.key.contains(at));
    watch.columns.is_some() || !link(table, watch).is_none_or(is_in_key)
}

/// `None` if the table has lost one of the columns. Its follower finds that out for itself, and rebuilds.
fn link(table: &Table, watch: &Watch) -> Option<Vec<usize>> {
    if watch.link.is_empty() { Some(table.key.clone()) } else { table.find_columns(&watch.link) }
}

impl<'a> Witness<'a> {
    pub fn of(db: &mut dyn Connection, table: &'a Table, keys: impl Iterator<Item = Key>) -> Result<Self> {
        let keys = if table.watches.is_empty() { Vec::new() } else { keys.collect() };
        let mut witness = Self { table, keys, before: Vec::new(), hasher: RandomState::new() };
        for watch in &table.watches {
            let before = needs_rows(table, watch).then(|| witness.look(db, watch)).transpose()?;
            witness.before.push(before);
        }
        Ok(witness)
    }

    /// For the rows that a condition is about to take.
    pub fn of_condition(db: &mut dyn Connection, table: &'a Table, condition: &str) -> Result<Self> {
        let dialect = db.dialect();
        let mut rows = Vec::new();
        if !table.watches.is_empty() {
            let keys = dialect.scan_rows(table, &table.key);
            rows = db.query(&format!("{keys} WHERE {condition} LIMIT {}", MAX_LISTED_ROWS + 1), &[])?;
        }
        if rows.len() > MAX_LISTED_ROWS {
            all_rows_changed(db, table)?;
            rows.clear();
        }
        let value =
            |(cell, &at): (Value<'static>, &usize)| typed(dialect, table, at, table.columns[at].read(cell));
        Self::of(db, table, rows.into_iter().map(|row| Key::of(row.into_iter().zip(&table.key).map(value))))
    }

    /// Appends to each follower's outbox.
    pub fn tell(self, db: &mut dyn Connection) -> Result<()> {
        for (watch, before) in self.table.watches.iter().zip(&self.before) {
            let mut changed = match before {
                Some(before) => self.links_that_differ(watch, before, &self.look(db, watch)?),
                None => self.links_in_keys(watch),
            };
            changed.sort_unstable();
            changed.dedup();
            Outbox::new(db, &watch.follower).append(self.table.queue, now_us(), &watch.role, &changed)?;
        }
        Ok(())
    }

    fn links_in_keys(&self, watch: &Watch) -> Vec<Key> {
        let Some(link) = link(self.table, watch) else { return Vec::new() };
        if link == self.table.key {
            return self.keys.clone();
        }
        let in_key =
            link.iter().filter_map(|at| self.table.key.iter().position(|own| own == at)).collect_vec();
        self.keys.iter().map(|key| Key::of(in_key.iter().filter_map(|&at| key.values().nth(at)))).collect()
    }

    fn links_that_differ(&self, watch: &Watch, before: &Glimpses, after: &Glimpses) -> Vec<Key> {
        let changed = before.iter().zip(after).filter(|(old, new)| watch.columns.is_none() || old != new);
        changed.flat_map(|(old, new)| old.iter().chain(new)).map(|row| row.link.clone()).collect()
    }

    fn look(&self, db: &mut dyn Connection, watch: &Watch) -> Result<Glimpses> {
        let table = self.table;
        let mut found: Glimpses = self.keys.iter().map(|_| None).collect();
        let Some(link) = link(table, watch) else { return Ok(found) };
        let held = watch.columns.as_deref().map(|names| table.held_columns(Some(names))).unwrap_or_default();
        let read = link.iter().copied().chain(held).unique().collect_vec();
        let lookup = Lookup { table, by: &table.key, read: &read, limit: None };
        let _ = lookup.each(db, &self.keys, &mut |at, mut values| {
            let hash = self.hasher.hash_one(Key::of(values.drain(link.len()..)));
            found[at] = Some(Glimpse { link: Key::of(values), hash });
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }
}

//! Tells a table's followers what a write has changed.
//!
//! Usually the written keys say it all. But a follower may hold only some columns, or need the parent that a row has
//! left. Then the rows are read before the write, and compared with what they are afterwards.

use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;

use itertools::Itertools;

use super::lookup::{Lookup, read_typed};
use crate::index::ledger::{Outbox, all_rows_changed};
use crate::index::sql::{Connection, ValueAt};
use crate::index::table::Table;
use crate::model::{ColumnType, Key, Physical, Result, Value};
use crate::policy::follow::Watch;
use crate::telemetry::now_us;

/// If a `DELETE ... WHERE` takes more rows than this, their keys are not listed, and the followers rebuild.
const MAX_LISTED_ROWS: usize = 50_000;

/// Made before some rows are written, and [finished](Self::tell) afterwards. It does nothing if no one watches.
pub struct Witness<'a> {
    table: &'a Table,
    keys: Vec<Key>,
    /// One for each of the table's watches. `None` if the keys alone serve that watch.
    before: Vec<Option<Before>>,
    hasher: RandomState,
}

/// The rows as one watch saw them before the write.
struct Before {
    sight: Sight,
    rows: Glimpses,
}

/// One for each key. `None` if it has no row.
type Glimpses = Vec<Option<Glimpse>>;

/// What one watch sees of a row.
#[derive(PartialEq)]
struct Glimpse {
    /// The values that tie the row to its documents.
    link: Key,
    /// A hash of the watched columns that a database gives back just as it was given them.
    plain_hash: u64,
    /// A hash of the other watched columns, such as decimals and JSON, which a database may spell in its own way.
    other_hash: u64,
}

/// The positions of the columns that make a [`Glimpse`].
struct Sight {
    link: Vec<usize>,
    plain: Vec<usize>,
    other: Vec<usize>,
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

/// The columns that tie a row to its documents. `None` if the table has lost one of them, in which case the
/// follower finds that out for itself, and rebuilds.
fn link(table: &Table, watch: &Watch) -> Option<Vec<usize>> {
    if watch.link.is_empty() { Some(table.key.clone()) } else { table.find_columns(&watch.link) }
}

impl Sight {
    /// `None` if the watch needs no rows.
    fn of(table: &Table, watch: &Watch) -> Option<Self> {
        if !needs_rows(table, watch) {
            return None;
        }
        let link = link(table, watch)?;
        let held = watch.columns.as_deref().map(|names| table.held_columns(Some(names))).unwrap_or_default();
        let is_plain = |at: &usize| {
            let ty = &table.columns[*at].ty;
            *ty == ColumnType::Text || matches!(ty.physical(), Physical::Bool | Physical::Int)
        };
        let (plain, other) = held.into_iter().filter(|at| !link.contains(at)).partition(is_plain);
        Some(Self { link, plain, other })
    }

    /// `values` are those of [`Self::columns`].
    fn glimpse<'v>(&self, hasher: &RandomState, mut values: impl Iterator<Item = Value<'v>>) -> Glimpse {
        let [link, plain, other] =
            [&self.link, &self.plain, &self.other].map(|part| Key::of(values.by_ref().take(part.len())));
        Glimpse { link, plain_hash: hasher.hash_one(plain), other_hash: hasher.hash_one(other) }
    }

    fn columns(&self) -> Vec<usize> {
        [&self.link[..], &self.plain, &self.other].concat()
    }
}

impl<'a> Witness<'a> {
    pub fn of(db: &mut dyn Connection, table: &'a Table, keys: impl Iterator<Item = Key>) -> Result<Self> {
        let keys = if table.watches.is_empty() { Vec::new() } else { keys.collect() };
        let mut witness = Self { table, keys, before: Vec::new(), hasher: RandomState::new() };
        for watch in &table.watches {
            let mut before = None;
            if let Some(sight) = Sight::of(table, watch) {
                let rows = witness.look(db, &sight, &witness.keys)?;
                before = Some(Before { sight, rows });
            }
            witness.before.push(before);
        }
        Ok(witness)
    }

    /// For the rows that meet a condition, and are about to be deleted.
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
        let value = |(cell, &at): (Value<'static>, &usize)| read_typed(dialect, table, at, cell);
        Self::of(db, table, rows.into_iter().map(|row| Key::of(row.into_iter().zip(&table.key).map(value))))
    }

    /// Appends to each follower's outbox.
    pub fn tell(self, db: &mut dyn Connection) -> Result<()> {
        self.tell_of(db, None)
    }

    /// Like [`Self::tell`], but takes the written values from `given`, by the key's position and the column's, and so
    /// reads few rows again. A change that lost to a newer row may be reported too, which only sends a document in vain.
    pub fn tell_of_whole_rows(self, db: &mut dyn Connection, given: ValueAt<'_>) -> Result<()> {
        // The user's own table may have triggers and generated columns.
        if self.table.is_adopted() { self.tell(db) } else { self.tell_of(db, Some(given)) }
    }

    fn tell_of(self, db: &mut dyn Connection, given: Option<ValueAt<'_>>) -> Result<()> {
        for (watch, before) in self.table.watches.iter().zip(&self.before) {
            let mut changed = match before {
                Some(Before { sight, rows }) => {
                    let after = match given {
                        Some(given) => self.foresee(db, sight, rows, given)?,
                        None => self.look(db, sight, &self.keys)?,
                    };
                    links_that_differ(watch, rows, &after)
                }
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

    /// The rows after the write, going by the values that were written. A row is read again only if its difference from
    /// before may be no more than the database's spelling of a value.
    fn foresee(
        &self,
        db: &mut dyn Connection,
        sight: &Sight,
        before: &Glimpses,
        given: ValueAt<'_>,
    ) -> Result<Glimpses> {
        let columns = sight.columns();
        let as_given = |row| Some(sight.glimpse(&self.hasher, columns.iter().map(|&at| given(row, at))));
        let mut after: Glimpses = (0..self.keys.len()).map(as_given).collect();
        let is_unsure = |row: &usize| {
            let pair = before[*row].as_ref().zip(after[*row].as_ref());
            pair.is_some_and(|(old, new)| old != new && old.plain_hash == new.plain_hash)
        };
        let unsure = (0..self.keys.len()).filter(is_unsure).collect_vec();
        let keys = unsure.iter().map(|&row| self.keys[row].clone()).collect_vec();
        for (row, found) in unsure.into_iter().zip(self.look(db, sight, &keys)?) {
            after[row] = found;
        }
        Ok(after)
    }

    fn look(&self, db: &mut dyn Connection, sight: &Sight, keys: &[Key]) -> Result<Glimpses> {
        let mut found: Glimpses = keys.iter().map(|_| None).collect();
        let lookup = Lookup { table: self.table, by: &self.table.key, read: &sight.columns(), limit: None };
        let _ = lookup.each(db, keys, &mut |at, values| {
            found[at] = Some(sight.glimpse(&self.hasher, values.into_iter()));
            ControlFlow::Continue(())
        })?;
        Ok(found)
    }
}

fn links_that_differ(watch: &Watch, before: &Glimpses, after: &Glimpses) -> Vec<Key> {
    let changed = before.iter().zip(after).filter(|(old, new)| watch.columns.is_none() || old != new);
    changed.flat_map(|(old, new)| old.iter().chain(new)).map(|row| row.link.clone()).collect()
}

//! The second step of a write: keys whose rows depend on more than their newest change.
//!
//! Their notes are read, brought up to date in memory, and written back with the rows that follow from them.
//! The caller holds the lock on the table's notes, or the exclusive lock on the table.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::fold::{Fold, Group};
use super::notes::{Notes, each_page};
use super::stored::{Patch, StoredRows};
use super::witness::Witness;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{DELETED_AT, Key, Op, Result, Value, Version};
use crate::policy::note::{Note, Row};

/// Bounds the notes that are in memory at once.
const MAX_CELLS: usize = 100_000;

pub fn resolve(db: &mut dyn Connection, table: &Table, fold: &Fold<'_>, groups: &[Group<'_>]) -> Result<()> {
    for groups in groups.chunks(max_keys(table)) {
        let mut resolver = Resolver::new(db, table);
        // Values are read only for rows that are about to leave for another key.
        let (leaving, staying): (Vec<Group<'_>>, _) = groups.iter().partition(|group| fold.moves_away(group));
        resolver.open(staying.iter().map(|group| &group[0].key), false)?;
        resolver.open(leaving.iter().map(|group| &group[0].key), true)?;
        for group in groups {
            resolver.apply(fold, group);
        }
        resolver.pass_values_on()?;
        resolver.write()?;
    }
    Ok(())
}

/// After a truncate, clears the values from before it that later rows have kept or inherited. A row that has moved to
/// another key is cleared too, since its values may yet be passed on to a create that has not arrived.
/// It reads each of the table's notes once.
pub fn resolve_floor(db: &mut dyn Connection, table: &Table) -> Result<()> {
    each_page(db, table.id, max_keys(table), |db, page| {
        // `open` applies the floor to any other note when that is next needed, which is soon enough.
        let affected = page.iter().filter(|(_, note)| note.is_live() || note.old_keys().next().is_some());
        let mut resolver = Resolver::new(db, table);
        resolver.open(affected.map(|(key, _)| key), false)?;
        resolver.trace_back()?;
        resolver.pass_values_on()?;
        resolver.write()
    })
}

/// Changes each of the table's notes, and writes the rows that follow from that. A note holds its row's values
/// only if it `needs_values`.
pub fn revise_notes(
    db: &mut dyn Connection,
    table: &Table,
    needs_values: impl Fn(&Note) -> bool,
    mut revise: impl FnMut(&mut Note),
) -> Result<()> {
    each_page(db, table.id, max_keys(table), |db, page| {
        let mut resolver = Resolver::new(db, table);
        resolver.open(page.iter().filter(|(_, note)| needs_values(note)).map(|(key, _)| key), true)?;
        resolver.open(page.iter().map(|(key, _)| key), false)?;
        for open in resolver.keys.values_mut() {
            revise(&mut open.note);
        }
        resolver.write()
    })
}

fn max_keys(table: &Table) -> usize {
    MAX_CELLS / (table.columns.len() + 1)
}

struct Resolver<'a> {
    db: &'a mut dyn Connection,
    table: &'a Table,
    keys: BTreeMap<Key, OpenKey>,
    /// Key changes along which values may have to pass.
    moves: BTreeSet<KeyChange>,
    /// The position of the column that marks a soft delete, if the table has it.
    deleted_at: Option<usize>,
    has_soft_deletes: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KeyChange {
    old: Key,
    new: Key,
}

/// A key whose note and row have been read.
struct OpenKey {
    note: Note,
    stored_note: Option<Note>,
    /// `None` if the table has no such row.
    stored_version: Option<Version>,
}

impl<'a> Resolver<'a> {
    fn new(db: &'a mut dyn Connection, table: &'a Table) -> Self {
        Self {
            db,
            table,
            keys: BTreeMap::new(),
            moves: BTreeSet::new(),
            deleted_at: table.position(DELETED_AT),
            has_soft_deletes: table.history.has_soft_deletes(),
        }
    }

    /// Reads the note and the row of each key that is not open yet.
    fn open<'k>(&mut self, keys: impl Iterator<Item = &'k Key>, with_values: bool) -> Result<()> {
        let mut keys: Vec<&Key> = keys.filter(|key| !self.keys.contains_key(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        let mut notes = Notes::new(self.db, self.table.id).get(&keys)?;
        let rows = StoredRows::new(self.db, self.table).get(&keys, with_values)?;
        let floors = self.table.floors();
        // A key that has had no row belongs to no source table yet, so only a truncate that names none applies to it.
        let of_every_source = floors.whole.filter(|floor| floor.source().is_none());
        for (key, row) in keys.into_iter().zip(rows) {
            let stored_note = notes.remove(key);
            let stored_version = row.as_ref().map(|row| row.version);
            let mut note = Note::resume(stored_note.clone(), row, self.table.columns.len());
            for floor in note.upserted().into_iter().flat_map(|row| floors.of(row)).chain(of_every_source) {
                note.truncate(floor);
            }
            self.keys.insert(key.clone(), OpenKey { note, stored_note, stored_version });
        }
        Ok(())
    }

    fn apply(&mut self, fold: &Fold<'_>, group: Group<'_>) {
        let key = &group[0].key;
        let Self { deleted_at, has_soft_deletes, .. } = *self;
        let Some(OpenKey { note, .. }) = self.keys.get_mut(key) else { return };
        for keyed in group {
            if let Some(new) = fold.moves_to(keyed) {
                note.move_away(fold.change(keyed).version(), &new);
                self.moves.insert(KeyChange { old: key.clone(), new });
            }
        }
        for keyed in group {
            let change = fold.change(keyed);
            let version = change.version();
            // The column that marks a soft delete never counts as left out, so a partial change revives its row too.
            // Only a restated row has a value there.
            let carried =
                |at: usize| if Some(at) == deleted_at { Some(change.value(at)) } else { change.carried(at) };
            match (change.op(), fold.link(keyed)) {
                (Op::Delete, Some(_)) => {}
                (Op::Delete, None) if has_soft_deletes => {
                    let micros = version.timestamp_ms.saturating_mul(1000);
                    note.amend(version, |at| (Some(at) == deleted_at).then_some(micros.into()));
                }
                (Op::Delete | Op::Evict, _) => note.delete(version),
                (Op::Amend, _) => note.amend(version, carried),
                (Op::Create, None) if has_soft_deletes => note.begin_row(version, carried),
                (_, link) => {
                    note.upsert(version, link.as_ref(), carried);
                    self.moves.extend(link.map(|old| KeyChange { old, new: key.clone() }));
                }
            }
            if let Some(new) = note.new_key_after(version) {
                self.moves.insert(KeyChange { old: key.clone(), new: new.clone() });
            }
        }
    }

    /// Opens every key from which a value has reached those that are open, and records the way that it took.
    fn trace_back(&mut self) -> Result<()> {
        let mut newest: BTreeSet<Key> = self.keys.keys().cloned().collect();
        while !newest.is_empty() {
            let mut older = BTreeSet::new();
            for key in &newest {
                for old in self.keys[key].note.old_keys() {
                    if !self.keys.contains_key(old) {
                        older.insert(old.clone());
                    }
                    self.moves.insert(KeyChange { old: old.clone(), new: key.clone() });
                }
            }
            self.open(older.iter(), false)?;
            newest = older;
        }
        Ok(())
    }

    /// Follows key changes for as long as they carry something new.
    fn pass_values_on(&mut self) -> Result<()> {
        let mut rounds = 0;
        // A value reaches a further key in each round, unless damaged links have made a circle.
        while !self.moves.is_empty() && rounds <= 8 * self.keys.len() {
            rounds += 1;
            let moves = std::mem::take(&mut self.moves);
            self.open(moves.iter().flat_map(|moved| [&moved.old, &moved.new]), false)?;
            for (old, moves) in &moves.iter().chunk_by(|moved| &moved.old) {
                let old_note = self.keys[old].note.clone();
                let departures = old_note.departures();
                for KeyChange { new, .. } in moves {
                    let Some(OpenKey { note, .. }) = self.keys.get_mut(new) else { continue };
                    let onward = note.inherit(new, old, &departures);
                    self.moves
                        .extend(onward.into_iter().map(|next| KeyChange { old: new.clone(), new: next }));
                }
            }
        }
        Ok(())
    }

    /// Writes the rows and notes that have changed.
    fn write(mut self) -> Result<()> {
        let table = self.table;
        let mut deleted = Vec::new();
        let mut inserted = Vec::new();
        // One statement serves all the patches that set the same columns.
        let mut patches: BTreeMap<Vec<usize>, Vec<Patch<'_>>> = BTreeMap::new();
        let mut changed_notes = Vec::new();
        let mut needless_notes = Vec::new();
        for (key, OpenKey { note, stored_note, stored_version }) in &mut self.keys {
            match (note.take_row(), *stored_version) {
                (Row::Absent, None) => {}
                (Row::Absent, Some(_)) => deleted.push(key),
                (Row::Present { version, writes }, None) => {
                    inserted.push((key, whole_row(table, key, version, writes)))
                }
                (Row::Present { version, writes }, Some(stored)) => {
                    let is_set = |at: usize| !table.key.contains(&at) && !table.columns[at].own.is_generated;
                    let (columns, values): (Vec<_>, _) =
                        writes.into_iter().filter(|(at, _)| is_set(*at)).unzip();
                    if version != stored || !columns.is_empty() {
                        patches.entry(columns).or_default().push(Patch {
                            key,
                            version: version.to_bytes(),
                            values,
                        });
                    }
                }
            }
            if note.is_ordinary() || note.is_blank() {
                if stored_note.is_some() {
                    needless_notes.push(key);
                }
            } else if stored_note.as_ref() != Some(note) {
                changed_notes.push((key, &*note));
            }
        }
        let patched = patches.values().flatten().map(|patch| patch.key);
        let written = deleted.iter().copied().chain(inserted.iter().map(|(key, _)| *key)).chain(patched);
        let witness = Witness::of(self.db, table, written.cloned())?;
        let mut rows = StoredRows::new(self.db, table);
        rows.delete(&deleted)?;
        rows.upsert(inserted.len(), &|row, at| inserted[row].1[at].borrowed())?;
        for (columns, patches) in &patches {
            rows.patch(columns, patches)?;
        }
        witness.tell(self.db)?;
        let mut notes = Notes::new(self.db, table.id);
        notes.delete(&needless_notes)?;
        notes.store(&changed_notes)
    }
}

/// A value for every column, and then the version.
fn whole_row(
    table: &Table,
    key: &Key,
    version: Version,
    writes: Vec<(usize, Value<'static>)>,
) -> Vec<Value<'static>> {
    let mut values = vec![Value::Null; table.columns.len()];
    let key_values = table.key.iter().copied().zip(key.values());
    for (column, value) in writes.into_iter().chain(key_values) {
        values[column] = value;
    }
    values.push(Value::Bytes(version.to_bytes().to_vec().into()));
    values
}

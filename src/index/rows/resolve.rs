//! The careful path: keys whose rows depend on more than their newest change.
//!
//! Their histories are read, brought up to date in memory, and written back with the rows that
//! follow from them. The caller holds the lock on the table's notes.

use std::collections::{BTreeMap, BTreeSet};

use super::fold::{Entry, Fold};
use super::stored::Patch;
use crate::index::Transaction;
use crate::index::ledger::catalog::Table;
use crate::model::{Key, Op, Result, Value, Version};
use crate::policy::note::{Note, Row};

/// Bounds the histories that are in memory at once.
const CELLS_AT_ONCE: usize = 100_000;

struct Settlement<'a> {
    table: &'a Table,
    keys: BTreeMap<Key, Opened>,
    /// Old and new keys between which values may have to pass.
    moves: BTreeSet<(Key, Key)>,
}

struct Opened {
    history: Note,
    /// The note and the row's version as they were found.
    note: Option<Note>,
    row: Option<Version>,
}

impl Transaction<'_> {
    pub fn settle(&mut self, table: &Table, fold: &Fold<'_>, groups: &[&[Entry]]) -> Result<()> {
        for groups in groups.chunks(keys_at_once(table)) {
            let mut settlement = Settlement::new(table);
            // Values are read only for rows that are about to leave for another key.
            for leaves in [false, true] {
                let chosen = groups
                    .iter()
                    .filter(|group| group.iter().any(|entry| fold.moves_to(entry).is_some()) == leaves);
                settlement.open(self, chosen.map(|group| &group[0].key), leaves)?;
            }
            groups.iter().for_each(|group| settlement.apply(fold, group));
            settlement.pass_values_on(self)?;
            settlement.close(self)?;
        }
        Ok(())
    }

    /// After a truncate, clears the columns that surviving rows had kept, or inherited, from before it.
    pub fn settle_floor(&mut self, table: &Table) -> Result<()> {
        let mut after = None;
        loop {
            let mut keys = self.live_noted(table, after.as_ref(), keys_at_once(table))?;
            let mut settlement = Settlement::new(table);
            settlement.open(self, keys.iter(), false)?;
            settlement.trace_back(self)?;
            settlement.pass_values_on(self)?;
            settlement.close(self)?;
            after = keys.pop();
            if after.is_none() {
                return Ok(());
            }
        }
    }
}

fn keys_at_once(table: &Table) -> usize {
    CELLS_AT_ONCE / (table.columns.len() + 1)
}

impl<'a> Settlement<'a> {
    fn new(table: &'a Table) -> Self {
        Self { table, keys: BTreeMap::new(), moves: BTreeSet::new() }
    }

    fn open<'k>(
        &mut self,
        tx: &mut Transaction<'_>,
        keys: impl Iterator<Item = &'k Key>,
        with_values: bool,
    ) -> Result<()> {
        let keys: BTreeSet<&Key> = keys.filter(|key| !self.keys.contains_key(key)).collect();
        let keys = Vec::from_iter(keys);
        let mut notes = tx.notes(self.table, &keys)?;
        for (key, row) in keys.iter().zip(tx.stored_rows(self.table, &keys, with_values)?) {
            let (note, version) = (notes.remove(key), row.as_ref().map(|row| row.version));
            let mut history = Note::resume(note.clone(), row, self.table.columns.len());
            if let Some(floor) = self.table.floor {
                history.delete(floor);
            }
            self.keys.insert((*key).clone(), Opened { history, note, row: version });
        }
        Ok(())
    }

    fn apply(&mut self, fold: &Fold<'_>, group: &[Entry]) {
        let key = &group[0].key;
        let Some(Opened { history, .. }) = self.keys.get_mut(key) else { return };
        for entry in group {
            if let Some(to) = fold.moves_to(entry) {
                history.move_away(fold.change(entry).version(), &to);
            }
        }
        for entry in group {
            let (change, link) = (fold.change(entry), fold.link(entry));
            if change.op() != Op::Delete {
                history.upsert(change.version(), link.as_ref(), |column| change.carried(column));
                self.moves.extend(link.map(|from| (from, key.clone())));
            } else if link.is_none() {
                history.delete(change.version());
            }
        }
        self.moves.extend(history.heirs().map(|heir| (key.clone(), heir.clone())));
    }

    /// Opens every key from which a value has reached those that are open, and notes the way that it took.
    fn trace_back(&mut self, tx: &mut Transaction<'_>) -> Result<()> {
        let mut newest = BTreeSet::from_iter(self.keys.keys().cloned());
        while !newest.is_empty() {
            let mut older = BTreeSet::new();
            for key in &newest {
                for old in self.keys[key].history.forebears() {
                    older.extend((!self.keys.contains_key(old)).then(|| old.clone()));
                    self.moves.insert((old.clone(), key.clone()));
                }
            }
            self.open(tx, older.iter(), false)?;
            newest = older;
        }
        Ok(())
    }

    /// Follows key changes for as long as they carry something new.
    fn pass_values_on(&mut self, tx: &mut Transaction<'_>) -> Result<()> {
        let mut rounds = 0;
        // A value reaches a further key in each round, unless damaged links have made a circle.
        while !self.moves.is_empty() && rounds <= 8 * self.keys.len() {
            rounds += 1;
            let moves = std::mem::take(&mut self.moves);
            self.open(tx, moves.iter().flat_map(|(old, new)| [old, new]), false)?;
            for (old_key, new_key) in moves {
                let old = self.keys[&old_key].history.clone();
                if let Some(new) = self.keys.get_mut(&new_key)
                    && new.history.inherit(&new_key, &old_key, &old)
                {
                    self.moves.extend(new.history.heirs().map(|heir| (new_key.clone(), heir.clone())));
                }
            }
        }
        Ok(())
    }

    fn close(mut self, tx: &mut Transaction<'_>) -> Result<()> {
        let table = self.table;
        let (mut deleted, mut inserted) = (Vec::new(), Vec::new());
        let mut patches: BTreeMap<Vec<usize>, Vec<Patch<'_>>> = BTreeMap::new();
        let (mut notes, mut needless_notes) = (Vec::new(), Vec::new());
        for (key, Opened { history, note, row }) in &mut self.keys {
            match (history.take_row(), *row) {
                (Row::Absent, None) => {}
                (Row::Absent, Some(_)) => deleted.push(key),
                (Row::Present { version, writes }, None) => {
                    let mut values = vec![Value::Null; table.columns.len()];
                    let key_values = table.key.iter().copied().zip(key.values());
                    writes.into_iter().chain(key_values).for_each(|(column, value)| values[column] = value);
                    values.push(Value::Bytes(version.to_bytes().to_vec().into()));
                    inserted.push(values);
                }
                (Row::Present { version, writes }, Some(stored)) => {
                    let (columns, values): (Vec<_>, _) =
                        writes.into_iter().filter(|(column, _)| !table.key.contains(column)).unzip();
                    if version != stored || !columns.is_empty() {
                        patches.entry(columns).or_default().push(Patch {
                            key,
                            version: version.to_bytes(),
                            values,
                        });
                    }
                }
            }
            if history.is_ordinary() || history.is_blank() {
                needless_notes.extend(note.is_some().then_some(key));
            } else if note.as_ref() != Some(history) {
                notes.push((key, &*history));
            }
        }
        tx.delete_rows(table, &deleted)?;
        tx.upsert_rows(table, inserted.len(), &|row, at| inserted[row][at].borrowed())?;
        patches.iter().try_for_each(|(columns, patches)| tx.patch_rows(table, columns, patches))?;
        tx.delete_notes(table, &needless_notes)?;
        tx.put_notes(table, &notes)
    }
}

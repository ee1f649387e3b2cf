//! Changes a note as its table's columns or keys change. The note must have been resumed.

use super::Note;
use super::life::{Cell, Content};
use crate::model::{Effect, Key, Reach, Value};

impl Note {
    /// Gives the values that were written under a column's old name to the column of its new one.
    pub fn move_column(&mut self, from: usize, to: usize, reach: &Reach) {
        for life in self.lives() {
            let Some(effect) = life.0[from].version.and_then(|version| reach.effect(version)) else {
                continue;
            };
            let moved = life.0[from].clone();
            if matches!(moved.content, Content::Value(_)) {
                life.0[from].content = Content::Value(Value::Null);
            }
            let target = &mut life.0[to];
            let is_newer = target.version.is_some_and(|version| {
                version.supersedes(&reach.at) && version.supersedes_any(moved.version)
            });
            if !is_newer && (effect == Effect::Replace || !target.has_value()) {
                *target = moved;
            }
        }
    }

    /// Whether a later column of the old name has overwritten the value that [`Self::move_column`] should move.
    pub fn has_lost_column(&self, from: usize, to: usize, reach: &Reach) -> bool {
        let is_later = |column: usize| {
            self.current.0[column].version.is_some_and(|version| {
                reach.effect(version).is_none() && version.supersedes_in_source(&reach.at)
            })
        };
        self.is_live() && is_later(from) && !is_later(to)
    }

    /// Gives a new column's value to the rows from before it.
    pub fn fill_column(&mut self, column: usize, value: &Value<'static>, reach: &Reach) {
        for cell in self.lives().map(|life| &mut life.0[column]) {
            let effect = cell.version.and_then(|version| reach.effect(version));
            if let Content::Value(own) = &mut cell.content
                && effect.is_some_and(|effect| effect == Effect::Replace || *own == Value::Null)
            {
                *own = value.clone();
            }
        }
    }

    /// Changes those of a column's values that the note itself holds.
    pub fn map_values(&mut self, column: usize, map: impl Fn(Value<'static>) -> Value<'static>) {
        for life in self.lives() {
            if let Some(Cell { content: Content::Value(value), .. }) = life.0.get_mut(column) {
                *value = map(std::mem::replace(value, Value::Null));
            }
        }
    }

    /// Each later column moves one place forward. The note need not have been resumed.
    pub fn remove_column(&mut self, column: usize) {
        for life in self.lives().filter(|life| column + 1 < life.0.len()) {
            life.0.remove(column);
        }
    }

    /// Makes one column, at `old`, of the two that a renamed column has had. A change that has the new name writes
    /// NULL under the old one, so a value there is from a change that lacked the new.
    pub fn join_columns(&mut self, old: usize, new: usize) {
        for life in self.lives() {
            let was_left_out = life.0[old].content == Content::Unknown && !life.0[new].has_value();
            if !life.0[old].has_value() && !was_left_out {
                life.0[old] = life.0[new].clone();
            }
        }
    }

    /// Respells the other keys that the note names.
    pub fn map_keys(&mut self, map: impl Fn(&Key) -> Key) {
        for moved in &mut self.moves {
            moved.to = map(&moved.to);
        }
        for old in self.lives().flat_map(|life| &mut life.0).filter_map(|cell| cell.inherits.as_mut()) {
            *old = map(old);
        }
    }

    /// Of two notes that turn out to be for one key, whether this one has seen the later change.
    pub fn is_newer_than(&self, other: &Self) -> bool {
        let mut own = [self.upserted, self.deleted].into_iter().flatten();
        own.any(|version| version.supersedes_any(other.upserted) && version.supersedes_any(other.deleted))
    }
}

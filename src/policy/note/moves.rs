//! Key changes: what a note keeps when its row moves to another key, and how that key inherits the values.

use std::collections::HashMap;

use super::life::{Cell, Content, Life};
use super::{Move, Note, keep_newest};
use crate::model::{Key, Millis, Version};

/// The rows that have left one key for others.
pub struct Departures<'a> {
    moves: &'a [Move],
    /// Positions in `moves`.
    by_new_key: HashMap<&'a Key, Vec<usize>>,
}

impl Note {
    /// The delete half of a key change. Apply these first: a later change overwrites what they keep.
    pub fn move_away(&mut self, at: Version, to: &Key) {
        keep_newest(&mut self.deleted, at);
        let position = self.moves_before(at);
        if self.moves[..position].last().is_some_and(|earlier| earlier.at == at) {
            return;
        }
        let has_held_values = self.upserted.is_some();
        let cells = self.life_at(at).0.iter_mut().map(|cell| {
            if at.supersedes_any(cell.version) {
                std::mem::take(cell)
            } else {
                // The key was reused, and the value that moved may be gone. Shutting out older
                // changes leaves the column unresolved, where they could only make it wrong.
                Cell { version: has_held_values.then_some(at), ..Cell::default() }
            }
        });
        let life = Life(cells.collect());
        self.moves.insert(position, Move { at, to: to.clone(), life });
    }

    /// Where the row that had this key at `version` has moved to since, if it has moved.
    pub fn new_key_after(&self, version: Version) -> Option<&Key> {
        self.moves.get(self.moves_before(version)).map(|moved| &moved.to)
    }

    /// No change from before the horizon can still come, so no key has yet to inherit from such a move. Without
    /// this, the note of a key that rows keep passing through would grow for ever. Returns the time of the
    /// last move that it forgets.
    pub fn forget_moves_before(&mut self, horizon_ms: Millis) -> Option<Millis> {
        let old = self.moves.iter().take_while(|moved| moved.at.timestamp_ms < horizon_ms).count();
        self.moves.drain(..old).next_back().map(|moved| moved.at.timestamp_ms)
    }

    /// The moves away from this key, by their new keys.
    pub fn departures(&self) -> Departures<'_> {
        let mut by_new_key: HashMap<&Key, Vec<usize>> = HashMap::new();
        for (at, moved) in self.moves.iter().enumerate() {
            by_new_key.entry(&moved.to).or_default().push(at);
        }
        Departures { moves: &self.moves, by_new_key }
    }

    /// The keys that this key's rows inherit values from.
    pub fn old_keys(&self) -> impl Iterator<Item = &Key> {
        let lives = self.moves.iter().map(|moved| &moved.life).chain([&self.current]);
        lives.flat_map(|life| &life.0).filter_map(|cell| cell.inherits.as_ref())
    }

    /// Fills the columns that `own_key` inherits from `old_key`. Returns the keys that any such row has moved on
    /// to, which must then be filled in turn.
    pub fn inherit(&mut self, own_key: &Key, old_key: &Key, old: &Departures<'_>) -> Vec<Key> {
        let fill = |life: &mut Life| {
            let mut has_changed = false;
            for (column, cell) in life.0.iter_mut().enumerate() {
                if cell.inherits.as_ref() == Some(old_key)
                    && let Some(content) =
                        cell.version.and_then(|created| old.value_that_moved(own_key, created, column))
                    && *content != cell.content
                {
                    cell.content = content.clone();
                    has_changed = true;
                }
            }
            has_changed
        };
        fill(&mut self.current);
        self.moves.iter_mut().filter_map(|moved| fill(&mut moved.life).then(|| moved.to.clone())).collect()
    }
}

impl Departures<'_> {
    /// The column's value when the row left for the create at `created`.
    fn value_that_moved(&self, to: &Key, created: Version, column: usize) -> Option<&Content> {
        // Both halves of a key change share a source position. Failing that, take the latest before.
        let chosen = *self.by_new_key.get(to)?.iter().max_by_key(|&&at| {
            let moved = self.moves[at].at;
            let is_other_half =
                moved.source_position() == created.source_position() && created.source_position() != 0;
            (is_other_half, !moved.supersedes(&created))
        })?;
        // The tombstone repeats the delete's move, with nothing in between.
        let repeats = self.moves[..=chosen].iter().rev().take_while(|moved| moved.to == *to);
        let spoken = repeats.map(|moved| &moved.life.0[column]).find(|cell| cell.version.is_some());
        Some(spoken.map_or(&Content::Unknown, |cell| &cell.content))
    }
}

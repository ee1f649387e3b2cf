//! Key changes: what a note keeps when its row moves to another key, and how that key inherits the values.

use std::collections::HashMap;

use super::life::{Cell, Content, Life};
use super::{Move, Note, keep_newest};
use crate::model::{Key, Millis, SKEW_MS, Version};

/// The rows that have left one key for others.
pub struct Departures<'a> {
    moves: &'a [Move],
    /// Positions in `moves`.
    by_new_key: HashMap<&'a Key, Vec<usize>>,
}

impl Move {
    fn is_tombstone_of(&self, previous: &Self) -> bool {
        self.to == previous.to && !self.life.0.iter().any(Cell::has_value)
    }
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
        let mut old = self.moves.iter().take_while(|moved| moved.at.timestamp_ms < horizon_ms).count();
        // A tombstone that stayed without its delete would stand for the move, and it holds none of the values.
        while old > 0 && self.moves.get(old).is_some_and(|kept| kept.is_tombstone_of(&self.moves[old - 1])) {
            old -= 1;
        }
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
        let chosen = self.other_half(to, created)?;
        // The tombstone repeats the delete's move, with nothing in between.
        let repeats = self.moves[..=chosen].iter().rev().take_while(|moved| moved.to == *to);
        let spoken = repeats.map(|moved| &moved.life.0[column]).find(|cell| cell.version.is_some());
        Some(spoken.map_or(&Content::Unknown, |cell| &cell.content))
    }

    /// Which of the moves belongs to the create at `created`. A sweep may have forgotten that move, and the move of a
    /// later row between the same two keys must not be taken for it.
    fn other_half(&self, to: &Key, created: Version) -> Option<usize> {
        let candidates = self.by_new_key.get(to)?;
        let version = |at: &usize| self.moves[*at].at;
        let position = created.source_position();
        // Both halves of a key change share a source position, if they have one.
        if let Some(at) =
            candidates.iter().rfind(|at| position != 0 && version(at).source_position() == position)
        {
            return Some(*at);
        }
        // The delete is sent first. But in another partition it can be dated a little after its create.
        let may_be_dated_late = |moved: Version| {
            let lacks_position = position == 0 || moved.source_position() == 0;
            lacks_position
                && !moved.same_partition(&created)
                && moved.timestamp_ms - created.timestamp_ms <= SKEW_MS
        };
        let last_before = candidates.iter().rfind(|at| !version(at).supersedes(&created));
        let first_after = candidates.iter().find(|at| version(at).supersedes(&created));
        let both = last_before.into_iter().chain(first_after.filter(|at| may_be_dated_late(version(at))));
        both.min_by_key(|at| version(at).timestamp_ms.abs_diff(created.timestamp_ms)).copied()
    }
}

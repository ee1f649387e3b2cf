//! Key changes: what a note keeps when its row moves to another key, and how that key inherits the values.

use std::borrow::Cow;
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

    fn is_in_a_dump_with(&self, created: Version) -> bool {
        self.at.same_partition(&created) && created.log == Version::LOAD_LOG
    }

    /// A dump may list its partitions in any order, so its changes to different keys are compared by time, and by line
    /// only in a tie.
    fn is_sorted_after(&self, created: Version) -> bool {
        if self.is_in_a_dump_with(created) && self.at.timestamp_ms != created.timestamp_ms {
            return self.at.timestamp_ms > created.timestamp_ms;
        }
        self.at.supersedes(&created)
    }

    /// For a move that is sorted after a create: whether more than the clocks say that it happened later.
    fn is_known_to_follow(&self, created: Version) -> bool {
        let is_by_offset = self.at.same_partition(&created) && !self.is_in_a_dump_with(created);
        // Positions go backwards after a failover, so the times must agree with them.
        let is_later =
            |own: Version| own.is_later_at_source(&created) && own.timestamp_ms >= created.timestamp_ms;
        // A tombstone takes the position of the record before it, which may be a later change of the same millisecond.
        let is_by_position = is_later(self.at) && self.at.timestamp_ms != created.timestamp_ms;
        let is_later_value = |cell: &Cell| cell.has_value() && cell.version.is_some_and(is_later);
        is_by_offset || is_by_position || self.life.0.iter().any(is_later_value)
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
        let candidates = self.by_new_key.get(to)?;
        // Both halves of a key change share a source position. So do the copies that a restarted connector sends.
        let position = created.source_position();
        let has_same_position =
            |at: &usize| position != 0 && self.moves[*at].at.source_position() == position;
        let mut copies = candidates.iter().copied().filter(has_same_position);
        let original = copies.next().or_else(|| self.pair_by_time(candidates, created))?;
        // The tombstone repeats the delete's move, with nothing in between.
        let repeats = self.moves[..=original].iter().rev().take_while(|moved| moved.to == *to);
        let spoken = repeats.map(|moved| &moved.life.0[column]).find(|cell| cell.version.is_some());
        // A copy can supply a value that was never read before. But it takes whichever row has the old key by then, and
        // that may be a later one.
        let is_of_this_row =
            |cell: &&Cell| cell.version.is_some_and(|own| (1..position).contains(&own.source_position()));
        let resent = copies.map(|at| &self.moves[at].life.0[column]).filter(is_of_this_row);
        let mut contents = spoken.into_iter().chain(resent).map(|cell| &cell.content);
        Some(contents.find(|content| **content != Content::Unknown).unwrap_or(&Content::Unknown))
    }

    /// The move that belongs to the create at `created`, when no position says which. The delete is sent first, so
    /// that is normally the last one before it. But one in another partition can be sorted just after its create.
    ///
    /// Any other move after the create is a later row's. It must not stand in for one that a sweep has forgotten.
    fn pair_by_time(&self, candidates: &[usize], created: Version) -> Option<usize> {
        let distance_ms = |at: usize| self.moves[at].at.timestamp_ms.abs_diff(created.timestamp_ms);
        let is_near = |at: usize| distance_ms(at) <= SKEW_MS.unsigned_abs();
        let may_be_sorted_late = |&at: &usize| is_near(at) && !self.moves[at].is_known_to_follow(created);
        let mut candidates = Cow::from(candidates);
        if created.log == Version::LOAD_LOG {
            // An older dump may have been loaded after a newer one.
            candidates.to_mut().sort_by_key(|&at| self.moves[at].at.timestamp_ms);
        }
        let last_before = candidates.iter().copied().rfind(|&at| !self.moves[at].is_sorted_after(created));
        let first_after = candidates.iter().copied().find(|&at| self.moves[at].is_sorted_after(created));
        match (last_before, first_after.filter(may_be_sorted_late)) {
            (Some(before), Some(after)) if !is_near(before) => Some(after),
            (Some(before), Some(after)) if distance_ms(after) == 0 && distance_ms(before) > 0 => Some(after),
            (before, after) => before.or(after),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{TopicNumber, Value};

    /// The create is in partition 1, and the deletes are in partition 2.
    fn version(partition: u32, timestamp_ms: Millis, position: u64) -> Version {
        let position = Version::position_of(position, partition == 1);
        Version { timestamp_ms, position, partition, offset: timestamp_ms as u64, ..Version::OLDEST }
    }

    /// Takes the time and the source position of a create, and of several moves to its key. Returns the time of the
    /// move whose value it inherits.
    fn paired(create: (Millis, u64), moves: &[(Millis, u64)]) -> Option<Millis> {
        let to = Key::of([1.into()]);
        let mut old = Note::resume(None, None, 1);
        for &(ms, position) in moves {
            old.upsert(version(2, ms - 1, 0), None, |_| Some(Value::Int(ms)));
            old.move_away(version(2, ms, position), &to);
        }
        match old.departures().value_that_moved(&to, version(1, create.0, create.1), 0)? {
            Content::Value(value) => value.as_int(),
            _ => None,
        }
    }

    #[test]
    fn a_create_is_paired_with_the_first_move_of_its_position() {
        assert_eq!(paired((100, 7), &[(50, 6), (99, 7), (150, 8)]), Some(99));
        assert_eq!(paired((300, 7), &[(99, 7), (299, 7)]), Some(99));
        assert_eq!(paired((100, 7), &[(150, 8)]), None);
    }

    #[test]
    fn with_no_position_a_create_is_paired_with_the_move_that_was_sent_just_before_it() {
        assert_eq!(paired((105, 0), &[(100, 0), (108, 0)]), Some(100));
        assert_eq!(paired((105, 0), &[(100, 0), (105, 0)]), Some(105));
        assert_eq!(paired((50_000, 0), &[(100, 0), (50_001, 0)]), Some(50_001));
        assert_eq!(paired((100, 0), &[(50_000, 0)]), None);
    }

    #[test]
    fn a_tombstone_with_a_borrowed_position_may_be_sorted_after_its_create() {
        assert_eq!(paired((100, 7), &[(101, 3)]), Some(101));
        assert_eq!(paired((100, 7), &[(100, 9)]), Some(100));
    }

    #[test]
    fn a_value_that_was_written_after_the_create_is_another_rows() {
        // The second was written earlier, by a source that has failed over since.
        for (written_ms, expected) in [(100, None), (50, Some(&Content::Value(7.into())))] {
            let to = Key::of([1.into()]);
            let mut old = Note::resume(None, None, 1);
            old.upsert(Version { offset: 0, ..version(2, written_ms, 9) }, None, |_| Some(7.into()));
            old.move_away(version(2, 100, 10), &to);
            assert_eq!(old.departures().value_that_moved(&to, version(1, 100, 7), 0), expected);
        }
    }

    #[test]
    fn a_dump_is_paired_by_time_whichever_partition_comes_first() {
        let line = |offset, timestamp_ms, position| Version {
            log: Version::LOAD_LOG,
            offset,
            ..version(0, timestamp_ms, position)
        };
        let to = Key::of([1.into()]);
        // Each delete is a tombstone with the position of an unrelated line. The first move has been loaded again.
        let mut old = Note::resume(None, None, 1);
        for (offset, ms) in [(10, 1000), (12, 4000), (14, 1000)] {
            old.upsert(line(offset, ms - 500, 1), None, |_| Some(Value::Int(ms)));
            old.move_away(line(offset + 1, ms, 20), &to);
        }
        let old = old.departures();
        for (offset, position, delay_ms) in itertools::iproduct!([0, 99], [0, 7], [0, 1]) {
            for ms in [1000, 4000] {
                let created = line(offset, ms + delay_ms, position);
                assert_eq!(
                    old.value_that_moved(&to, created, 0),
                    Some(&Content::Value(ms.into())),
                    "{created:?}"
                );
            }
        }
    }

    #[test]
    fn only_in_a_dump_may_a_delete_come_after_its_create_in_one_partition() {
        for (log, expected) in [(Version::LOAD_LOG, Some(&Content::Value(7.into()))), (TopicNumber(2), None)]
        {
            let line = |offset| Version { log, offset, ..Version::OLDEST };
            let to = Key::of([1.into()]);
            let mut old = Note::resume(None, None, 1);
            old.upsert(line(2), None, |_| Some(7.into()));
            old.move_away(line(3), &to);
            assert_eq!(old.departures().value_that_moved(&to, line(1), 0), expected);
        }
    }
}

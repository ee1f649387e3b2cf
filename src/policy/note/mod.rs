//! What must be remembered about one key, beyond its row, for changes to apply in any order.
//!
//! An ordinary row needs nothing but its version. A key gets a [`Note`] when it is deleted, when a
//! change leaves a column out, or when its row moves to another key. Applying a change twice, or
//! applying changes in another order, gives the same note.
//!
//! Each move cuts the key's timeline. The stretch before a cut is a [`Life`] of its own, which older
//! changes can still fill, and from which the new key inherits the columns that its create left out.
//!
//! A change *speaks for* the columns whose values it decides. A delete speaks for all of them.

mod life;
mod moves;
mod revise;

use serde::{Deserialize, Serialize};

use self::life::{Cell, Content, Life};
use crate::model::{Key, Millis, Value, Version};

/// Serialised with postcard as a stored format: fields and variants keep their order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    upserted: Option<Version>,
    deleted: Option<Version>,
    current: Life,
    /// Oldest first.
    moves: Vec<Move>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Move {
    at: Version,
    to: Key,
    life: Life,
}

/// A key's row as the table holds it.
pub struct StoredRow {
    pub version: Version,
    /// Every column. Needed only if the row is about to move away.
    pub values: Option<Vec<Value<'static>>>,
}

/// What a key's row must become.
#[derive(Debug, PartialEq)]
pub enum Row {
    Absent,
    /// The columns that are not listed keep their stored values.
    Present {
        version: Version,
        writes: Vec<(usize, Value<'static>)>,
    },
}

impl Note {
    /// Joins the stored note, if any, with the stored row, for a table of `width` columns.
    pub fn resume(stored: Option<Self>, row: Option<StoredRow>, width: usize) -> Self {
        let mut note = stored.unwrap_or_default();
        for life in note.lives() {
            life.0.resize(width + 1, life.0.last().cloned().unwrap_or_default());
        }
        // A row newer than its note was written whole, by the first step of a write.
        if let Some(version) = row.as_ref().map(|row| row.version)
            && version.supersedes_any(note.upserted)
        {
            note.upserted = Some(version);
            if version.supersedes_any(note.deleted) {
                note.current.offer_all(version, &Content::Stored);
            }
        }
        for (column, cell) in note.current.0.iter_mut().enumerate() {
            if cell.content == Content::Stored {
                cell.content = match &row {
                    Some(StoredRow { values: Some(values), .. }) => {
                        Content::Value(values.get(column).cloned().unwrap_or(Value::Null))
                    }
                    Some(_) => continue,
                    None => Content::Unknown,
                };
            }
        }
        note
    }

    /// `value` gives `None` for a column that the change left out, which `moved_from` may still supply.
    pub fn upsert<'a>(
        &mut self,
        version: Version,
        moved_from: Option<&Key>,
        value: impl Fn(usize) -> Option<Value<'a>>,
    ) {
        keep_newest(&mut self.upserted, version);
        self.life_at(version).offer(version, moved_from, value);
    }

    /// A change that speaks for some columns of the key's row, but neither makes a row nor moves its version.
    pub fn amend<'a>(&mut self, version: Version, value: impl Fn(usize) -> Option<Value<'a>>) {
        self.life_at(version).offer(version, None, value);
    }

    /// For a create that starts a new row where a softly deleted one may be. What it left out is not known.
    pub fn begin_row<'a>(&mut self, version: Version, value: impl Fn(usize) -> Option<Value<'a>>) {
        self.upsert(version, None, value);
        self.life_at(version).offer_all(version, &Content::Unknown);
    }

    /// The changes from before a truncate are no longer applied, so what the moves from before it hold may be stale.
    /// They are dropped, or a copy of one that is sent after the truncate would inherit from them.
    pub fn truncate(&mut self, floor: Version) {
        self.moves.retain(|moved| !floor.supersedes_in_source(&moved.at));
        self.delete(floor);
    }

    /// Even a superseded delete speaks for every column, so that a value from before it never
    /// fills a row from after it.
    pub fn delete(&mut self, version: Version) {
        keep_newest(&mut self.deleted, version);
        self.life_at(version).offer_all(version, &Content::Unknown);
    }

    /// Hands over the values to write. From here on the note takes them to be in the table.
    pub fn take_row(&mut self) -> Row {
        let Some(version) = self.live_version() else { return Row::Absent };
        let mut writes = Vec::new();
        for (column, cell) in self.current.0.iter_mut().enumerate() {
            match &mut cell.content {
                Content::Stored => {}
                Content::Unknown => writes.push((column, Value::Null)),
                // This value is newer than the row's version, so a whole row that is older than the value could
                // still overwrite it in the table. The note therefore keeps it.
                Content::Value(value) if cell.version.is_some_and(|own| own.supersedes(&version)) => {
                    writes.push((column, value.clone()));
                }
                Content::Value(value) => {
                    writes.push((column, std::mem::replace(value, Value::Null)));
                    cell.content = Content::Stored;
                }
            }
        }
        writes.retain(|(column, _)| column + 1 < self.current.0.len());
        Row::Present { version, writes }
    }

    /// Whether the row's own version says all that this note does.
    pub fn is_ordinary(&self) -> bool {
        let whole = |cell: &Cell| {
            cell.version == self.upserted && cell.inherits.is_none() && cell.content != Content::Unknown
        };
        self.live_version().is_some() && self.moves.is_empty() && self.current.0.iter().all(whole)
    }

    /// Whether no change to the key has been seen.
    pub fn is_blank(&self) -> bool {
        self.upserted.is_none()
            && self.deleted.is_none()
            && self.current.0.iter().all(|cell| cell.version.is_none())
    }

    /// The newest change that gave the key a row.
    pub fn upserted(&self) -> Option<Version> {
        self.upserted
    }

    pub fn deleted(&self) -> Option<Version> {
        self.deleted
    }

    pub fn is_live(&self) -> bool {
        self.live_version().is_some()
    }

    /// How many columns of the live row are NULL only because no change has supplied them.
    pub fn unresolved(&self) -> usize {
        self.unresolved_columns().count()
    }

    pub fn unresolved_columns(&self) -> impl Iterator<Item = usize> {
        let width = if self.is_live() { self.current.0.len().saturating_sub(1) } else { 0 };
        (0..width).filter(|&at| self.current.0[at].content == Content::Unknown)
    }

    /// The newest change that has spoken for a column of the live row.
    pub fn version_of(&self, column: usize) -> Option<Version> {
        self.current.0.get(column)?.version
    }

    /// Whether a column of the live row has its value from the key that the row moved from.
    pub fn is_inherited(&self, column: usize) -> bool {
        self.current.0.get(column).is_some_and(|cell| cell.inherits.is_some())
    }

    /// Once every partition is complete past this time, no change can need this note.
    pub fn newest_ms(&self) -> Millis {
        let versions = self.current.0.iter().map(|cell| cell.version).chain([self.upserted, self.deleted]);
        versions.flatten().map(|version| version.timestamp_ms).max().unwrap_or(0)
    }

    fn live_version(&self) -> Option<Version> {
        self.upserted.filter(|upserted| upserted.supersedes_any(self.deleted))
    }

    fn moves_before(&self, version: Version) -> usize {
        self.moves.partition_point(|moved| !moved.at.supersedes(&version))
    }

    fn life_at(&mut self, version: Version) -> &mut Life {
        let next = self.moves_before(version);
        self.moves.get_mut(next).map_or(&mut self.current, |moved| &mut moved.life)
    }

    fn lives(&mut self) -> impl Iterator<Item = &mut Life> {
        self.moves.iter_mut().map(|moved| &mut moved.life).chain([&mut self.current])
    }
}

fn keep_newest(newest: &mut Option<Version>, version: Version) {
    if version.supersedes_any(*newest) {
        *newest = Some(version);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Version {
        Version { offset, log: crate::model::TopicNumber(2), ..Version::OLDEST }
    }

    fn key(id: i64) -> Key {
        Key::of([id.into()])
    }

    fn empty() -> Note {
        Note::resume(None, None, 1)
    }

    /// Upserts a table's only column, or leaves it out.
    fn upsert(note: &mut Note, offset: u64, from: Option<&Key>, text: Option<&str>) {
        note.upsert(
            at(offset),
            from,
            |column| if column == 0 { text.map(Value::from) } else { Some(Value::Null) },
        );
    }

    fn row(offset: u64, value: Value<'static>) -> Row {
        Row::Present { version: at(offset), writes: vec![(0, value)] }
    }

    #[test]
    fn an_older_change_fills_a_column_that_a_newer_one_left_out() {
        let mut note = empty();
        upsert(&mut note, 10, None, None);
        assert_eq!(note.unresolved(), 1);
        upsert(&mut note, 3, None, Some("large"));
        assert_eq!((note.take_row(), note.unresolved()), (row(10, "large".into()), 0));
    }

    #[test]
    fn a_superseded_delete_keeps_an_earlier_life_out_of_the_row() {
        let mut note = empty();
        upsert(&mut note, 10, None, None);
        note.delete(at(5));
        upsert(&mut note, 3, None, Some("earlier life"));
        assert_eq!(note.take_row(), row(10, Value::Null));
    }

    #[test]
    fn a_value_follows_its_row_to_a_new_key_even_if_it_arrives_last() {
        let mut old = empty();
        let mut new = empty();
        upsert(&mut new, 7, Some(&key(1)), None);
        old.move_away(at(6), &key(2));
        old.move_away(at(5), &key(2));
        upsert(&mut old, 1, None, Some("large"));
        new.inherit(&key(2), &key(1), &old.departures());
        assert_eq!((old.take_row(), new.take_row()), (Row::Absent, row(7, "large".into())));
    }

    #[test]
    fn a_reused_key_leaves_the_value_unresolved_rather_than_wrong() {
        let mut old = empty();
        let mut new = empty();
        upsert(&mut old, 2, None, Some("what moved"));
        upsert(&mut old, 9, None, Some("another row"));
        old.move_away(at(5), &key(2));
        upsert(&mut old, 1, None, Some("stale"));
        upsert(&mut new, 6, Some(&key(1)), None);
        new.inherit(&key(2), &key(1), &old.departures());
        assert_eq!((new.take_row(), new.unresolved()), (row(6, Value::Null), 1));
    }

    #[test]
    fn a_move_is_forgotten_together_with_its_tombstone() {
        let dated = |offset: u64| Version { timestamp_ms: offset as Millis, ..at(offset) };
        let mut old = empty();
        upsert(&mut old, 1, None, Some("large"));
        old.move_away(dated(5), &key(2));
        old.move_away(dated(6), &key(2));
        assert_eq!(old.forget_moves_before(6), None);
        assert_eq!(old.forget_moves_before(7), Some(6));
    }
}

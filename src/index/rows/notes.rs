//! `_freshet_notes`: the stored [`Note`] of each key that needs one. A note is *live* if its key has a row.

use std::collections::{HashMap, HashSet};

use crate::index::ledger::unreadable;
use crate::index::sql::{Bulk, Connection, ReadCell, Row};
use crate::model::{ColumnType, Key, Millis, Result, TableId, Value};
use crate::policy::note::Note;

/// One table's notes. To change them, hold the lock on them or the exclusive lock on the table.
pub struct Notes<'a> {
    db: &'a mut dyn Connection,
    table: TableId,
}

/// This scans every note of every table.
pub fn tables_with_notes(db: &mut dyn Connection) -> Result<Vec<TableId>> {
    let rows = db.query("SELECT DISTINCT table_id FROM _freshet_notes", &[])?;
    Ok(rows.iter().map(|row| TableId(row.int(0))).collect())
}

/// Visits all of a table's notes in the order of their keys, `size` at a time. `visit` may change any note.
pub fn each_page(
    db: &mut dyn Connection,
    table: TableId,
    size: usize,
    mut visit: impl FnMut(&mut dyn Connection, Vec<(Key, Note)>) -> Result<()>,
) -> Result<()> {
    let sql =
        "SELECT key, history FROM _freshet_notes WHERE table_id = $1 AND key > $2 ORDER BY key LIMIT $3";
    let mut after = None;
    loop {
        let rows = db.query(sql, &[table.into(), lower_bound(after.as_ref()), (size as i64).into()])?;
        let Some(last) = rows.last() else { return Ok(()) };
        after = Some(key_in(last));
        let page = rows.into_iter().map(|row| key_and_note(&row)).collect::<Result<_>>()?;
        visit(db, page)?;
    }
}

impl<'a> Notes<'a> {
    pub fn new(db: &'a mut dyn Connection, table: TableId) -> Self {
        Self { db, table }
    }

    /// Which of some sorted keys have notes. It may name other keys too.
    pub fn keys_with_notes(&mut self, keys: &[&Key]) -> Result<HashSet<Key>> {
        let sql = "SELECT key FROM _freshet_notes WHERE table_id = $1 AND key BETWEEN $2 AND $3 ORDER BY key LIMIT $4";
        self.keys_among(sql, keys)
    }

    /// Which of some sorted keys have live notes. It may name other keys too.
    pub fn keys_with_live_notes(&mut self, keys: &[&Key]) -> Result<HashSet<Key>> {
        let sql = "SELECT key FROM _freshet_notes WHERE table_id = $1 AND key BETWEEN $2 AND $3 AND live = 1
                   ORDER BY key LIMIT $4";
        self.keys_among(sql, keys)
    }

    /// Reading a range is far cheaper than looking each key up, and most ranges hold few notes or none.
    fn keys_among(&mut self, range_sql: &str, keys: &[&Key]) -> Result<HashSet<Key>> {
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Ok(HashSet::new()) };
        let limit = 2 * keys.len();
        let range =
            [self.table.into(), first.as_bytes().into(), last.as_bytes().into(), (limit as i64).into()];
        let mut rows = self.db.query(range_sql, &range)?;
        if rows.len() == limit {
            rows = self.for_each_key(self.db.dialect().ledger().select_note_keys, keys)?;
        }
        Ok(rows.iter().map(key_in).collect())
    }

    pub fn has_live(&mut self) -> Result<bool> {
        self.db.finds(
            "SELECT 1 FROM _freshet_notes WHERE table_id = $1 AND live = 1 LIMIT 1",
            &[self.table.into()],
        )
    }

    pub fn get(&mut self, keys: &[&Key]) -> Result<HashMap<Key, Note>> {
        let rows = self.for_each_key(self.db.dialect().ledger().select_notes, keys)?;
        rows.iter().map(key_and_note).collect()
    }

    pub fn each_unresolved(&mut self, each: &mut dyn FnMut(Key) -> Result<()>) -> Result<()> {
        let sql =
            format!("SELECT key FROM _freshet_notes WHERE table_id = {} AND unresolved > 0", self.table);
        self.db.stream(&sql, &mut |row| each(key_in(&row)))
    }

    /// The notes after `after` and up to `last` that have grown large.
    pub fn large(&mut self, after: Option<&Key>, last: Option<&Key>) -> Result<Vec<(Key, Note)>> {
        let sql = "SELECT key, history FROM _freshet_notes
                   WHERE table_id = $1 AND key > $2 AND key <= $3 AND length(history) > 65536 LIMIT 16";
        let rows = self.db.query(sql, &[self.table.into(), lower_bound(after), upper_bound(last)])?;
        rows.iter().map(key_and_note).collect()
    }

    pub fn store(&mut self, notes: &[(&Key, &Note)]) -> Result<()> {
        if notes.is_empty() {
            return Ok(());
        }
        let encode =
            |(_, note): &(&Key, &Note)| postcard::to_stdvec(note).expect("a note's lists know their lengths");
        let encoded: Vec<Vec<u8>> = notes.iter().map(encode).collect();
        let table = self.table;
        let value = |row: usize, at: usize| {
            let (key, note) = notes[row];
            match at {
                0 => table.into(),
                1 => key.as_bytes().into(),
                2 => note.newest_ms().into(),
                3 => i64::from(note.is_live()).into(),
                4 => (note.unresolved() as i64).into(),
                _ => encoded[row][..].into(),
            }
        };
        use ColumnType::{Bytes, Int64};
        let parameters = [Int64, Bytes, Int64, Int64, Int64, Bytes].map(Into::into).to_vec();
        self.db.bulk(
            self.db.dialect().ledger().put_notes,
            &Bulk { parameters, rows: notes.len(), value: &value },
        )?;
        Ok(())
    }

    pub fn delete(&mut self, keys: &[&Key]) -> Result<()> {
        self.for_each_key(self.db.dialect().ledger().delete_notes, keys)?;
        Ok(())
    }

    pub fn delete_all(&mut self) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_notes WHERE table_id = $1", &[self.table.into()])
    }

    /// The key of the last note on a page of `size` that begins after `after`. `None` if there are fewer.
    pub fn page_end(&mut self, after: Option<&Key>, size: usize) -> Result<Option<Key>> {
        let sql =
            "SELECT key FROM _freshet_notes WHERE table_id = $1 AND key > $2 ORDER BY key LIMIT 1 OFFSET $3";
        let skipped = size.saturating_sub(1) as i64;
        Ok(self.db.query(sql, &[self.table.into(), lower_bound(after), skipped.into()])?.first().map(key_in))
    }

    /// Deletes the notes after `after` and up to `last` that are older than `horizon_ms` and have no unresolved
    /// value. Returns the time of each.
    pub fn delete_old(
        &mut self,
        after: Option<&Key>,
        last: Option<&Key>,
        horizon_ms: Millis,
    ) -> Result<Vec<Millis>> {
        let sql = "DELETE FROM _freshet_notes
                   WHERE table_id = $1 AND key > $2 AND key <= $3 AND newest_ms < $4 AND unresolved = 0
                   RETURNING newest_ms";
        let rows = self
            .db
            .query(sql, &[self.table.into(), lower_bound(after), upper_bound(last), horizon_ms.into()])?;
        Ok(rows.iter().map(|row| row.int(0)).collect())
    }

    fn for_each_key(&mut self, sql: &str, keys: &[&Key]) -> Result<Vec<Row>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let table = self.table;
        let value = |row: usize, at: usize| if at == 0 { table.into() } else { keys[row].as_bytes().into() };
        let parameters = vec![ColumnType::Int64.into(), ColumnType::Bytes.into()];
        self.db.bulk(sql, &Bulk { parameters, rows: keys.len(), value: &value })
    }
}

fn key_and_note(row: &Row) -> Result<(Key, Note)> {
    Ok((key_in(row), postcard::from_bytes(row.bytes(1)).map_err(unreadable)?))
}

fn key_in(row: &Row) -> Key {
    Key::from_bytes(row.bytes(0))
}

/// Every key begins with a small byte that tells its type, so 255 sorts after them all.
fn upper_bound(last: Option<&Key>) -> Value<'_> {
    last.map_or(&[u8::MAX][..], Key::as_bytes).into()
}

/// No key is empty, so the empty string comes before them all.
fn lower_bound(after: Option<&Key>) -> Value<'_> {
    after.map_or(&[][..], Key::as_bytes).into()
}

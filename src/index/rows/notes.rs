//! A note is a key's stored [`Note`]: a delete marker, column versions, or a move record.

use std::collections::{HashMap, HashSet};

use crate::index::ledger::catalog::Table;
use crate::index::sql::connection::{Bulk, Lock};
use crate::index::{Transaction, damaged};
use crate::model::{ColumnType, Key, Millis, Origin, Result, Value};
use crate::policy::note::Note;

/// Notes dropped in one transaction, which writers to the table wait for.
const SWEEP_ROWS: i64 = 20_000;

impl Transaction<'_> {
    /// Which of some sorted keys have notes. It may name other keys too.
    pub fn noted(&mut self, table: &Table, keys: &[&Key]) -> Result<HashSet<Key>> {
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return Ok(HashSet::new()) };
        // Reading a range is far cheaper than probing, and most ranges hold few notes or none.
        let most = 2 * keys.len();
        let sql = "SELECT key FROM _freshet_notes WHERE table_id = $1 AND key BETWEEN $2 AND $3 ORDER BY key LIMIT $4";
        let mut rows = self.query(
            sql,
            &[table.id.into(), first.as_bytes().into(), last.as_bytes().into(), (most as i64).into()],
        )?;
        if rows.len() == most {
            rows = self.by_key("SELECT n.key FROM _freshet_notes AS n", ",", table, keys)?;
        }
        Ok(rows.iter().map(|row| key_in(&row[0])).collect())
    }

    pub fn notes(&mut self, table: &Table, keys: &[&Key]) -> Result<HashMap<Key, Note>> {
        let rows = self.by_key("SELECT n.key, n.history FROM _freshet_notes AS n", ",", table, keys)?;
        let parse =
            |value: &Value<'_>| postcard::from_bytes(value.as_bytes().unwrap_or_default()).map_err(damaged);
        rows.iter().map(|row| Ok((key_in(&row[0]), parse(&row[1])?))).collect()
    }

    /// A page of the keys after `after` that have both a row and a note.
    pub fn live_noted(&mut self, table: &Table, after: Option<&Key>, most: usize) -> Result<Vec<Key>> {
        let sql = "SELECT key FROM _freshet_notes WHERE table_id = $1 AND key > $2 AND live = 1 ORDER BY key LIMIT $3";
        let rows = self.query(
            sql,
            &[table.id.into(), after.map_or(&[][..], Key::as_bytes).into(), (most as i64).into()],
        )?;
        Ok(rows.iter().map(|row| key_in(&row[0])).collect())
    }

    pub fn put_notes(&mut self, table: &Table, notes: &[(&Key, &Note)]) -> Result<()> {
        if notes.is_empty() {
            return Ok(());
        }
        let dialect = self.dialect();
        let sql = format!(
            "INSERT INTO _freshet_notes {} ON CONFLICT (table_id, key) DO UPDATE SET newest_ms = excluded.newest_ms,
             live = excluded.live, unresolved = excluded.unresolved, history = excluded.history",
            dialect.values((0..6).map(|at| dialect.cell(at)))
        );
        let stored = notes
            .iter()
            .map(|(_, history)| postcard::to_stdvec(history).map_err(damaged))
            .collect::<Result<Vec<_>>>()?;
        let value = |row: usize, at: usize| {
            let (key, history) = notes[row];
            match at {
                0 => table.id.into(),
                1 => key.as_bytes().into(),
                2 => history.newest_ms().into(),
                3 => i64::from(history.is_live()).into(),
                4 => (history.unresolved() as i64).into(),
                _ => stored[row][..].into(),
            }
        };
        use ColumnType::{Bytes, Int64};
        let parameters = [Int64, Bytes, Int64, Int64, Int64, Bytes].map(Into::into).to_vec();
        self.db.bulk(&sql, &Bulk { parameters, rows: notes.len(), value: &value }).map(drop)
    }

    pub fn delete_notes(&mut self, table: &Table, keys: &[&Key]) -> Result<()> {
        self.by_key("DELETE FROM _freshet_notes AS n", "USING", table, keys).map(drop)
    }

    fn by_key(
        &mut self,
        head: &str,
        joiner: &str,
        table: &Table,
        keys: &[&Key],
    ) -> Result<Vec<Vec<Value<'static>>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let dialect = self.dialect();
        let sql = format!(
            "{head} {} WHERE n.table_id = {} AND n.key = {}",
            dialect.rows(joiner),
            dialect.cell(0),
            dialect.cell(1)
        );
        let value =
            |row: usize, at: usize| if at == 0 { table.id.into() } else { keys[row].as_bytes().into() };
        let parameters = vec![ColumnType::Int64.into(), ColumnType::Bytes.into()];
        self.db.bulk(&sql, &Bulk { parameters, rows: keys.len(), value: &value })
    }

    /// Drops the notes that no change can need any more, from the tables that a topic fills. Those
    /// with unresolved values stay, to be counted. Returns whether there may be more to drop.
    pub fn sweep_notes(&mut self, topic: &str, grace_ms: Millis) -> Result<bool> {
        let mut more = false;
        let names: Vec<String> = self.tables_of(topic)?.into_iter().map(|table| table.name).collect();
        names.iter().try_for_each(|name| self.lock(Lock::UseTable(name)))?;
        for name in &names {
            // With this held, a jump that the next read misses has written no note yet.
            self.lock(Lock::Notes(name))?;
            let Some(mut table) = self.table(name)? else { continue };
            let Some(horizon_ms) =
                self.complete_ms(&table.origins)?.map(|complete_ms| complete_ms - grace_ms)
            else {
                continue;
            };
            let sql = "DELETE FROM _freshet_notes WHERE table_id = $1 AND key IN (SELECT key FROM _freshet_notes
                       WHERE table_id = $1 AND newest_ms < $2 AND unresolved = 0 LIMIT $3) RETURNING newest_ms";
            let dropped = self.query(sql, &[table.id.into(), horizon_ms.into(), SWEEP_ROWS.into()])?;
            more |= dropped.len() as i64 == SWEEP_ROWS;
            if let Some(newest_ms) = dropped.iter().filter_map(|row| row[0].as_int()).max() {
                table.horizon_ms = table.horizon_ms.max(newest_ms + 1);
                self.put_table(&table)?;
            }
        }
        Ok(more)
    }

    /// The time up to which every partition that feeds a table is complete. There is none while any
    /// has a gap, whose records are older by offset whatever their timestamps say. A dead letter may
    /// yet be replayed, so it too holds the time back.
    pub fn complete_ms(&mut self, origins: &[Origin]) -> Result<Option<Millis>> {
        let topics: HashSet<&str> = origins.iter().map(|origin| origin.topic.as_str()).collect();
        let mut watermarks = Vec::new();
        for topic in topics {
            let Some(topic) = self.topic(topic)? else { continue };
            let ledgers = self.partitions(topic.log)?.into_values();
            watermarks.extend(self.oldest_dead_letter_ms(topic.log)?.map(Some));
            watermarks.extend(ledgers.map(|ledger| ledger.gaps.is_empty().then_some(ledger.watermark_ms)));
        }
        Ok(watermarks.into_iter().min().flatten())
    }
}

fn key_in(value: &Value<'_>) -> Key {
    Key::from_bytes(value.as_bytes().unwrap_or_default())
}

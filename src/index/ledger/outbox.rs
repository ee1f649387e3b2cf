//! `_freshet_outbox`: for each follower, the keys whose documents its readers cannot yet see as they are.
//!
//! Writers append in the transaction that writes the rows, and the follower removes an entry once it is readable. An
//! entry has many keys, since a row for each would cost nearly as much as the write itself.
//!
//! The writers keep it bounded. Past its limit they enter that everything has changed, and append nothing while that
//! entry is there. The follower removes it under the exclusive lock on the tables, so no write can fall between the
//! two.

use itertools::Itertools;

use super::json::unreadable;
use crate::index::sql::{Connection, ReadCell, Row};
use crate::index::table::Table;
use crate::model::{Key, Result, Value};
use crate::policy::follow::{Entry, MAX_ENTRY_KEYS, Micros, Queue};
use crate::telemetry::now_us;

/// Towards the limit an entry counts as this many keys more than it has, which is about the room that its row takes.
const ENTRY_WEIGHT: i64 = 50;
/// About how often the outbox is measured while it fills.
const MEASUREMENTS: i64 = 50;
const IS_ENTRY: &str = "follower = $1 AND queue = $2 AND written_us = $3 AND id = $4";
const ENTRIES: &str =
    "SELECT written_us, id, role, key_count FROM _freshet_outbox WHERE follower = $1 AND queue = $2";

pub struct Outbox<'a> {
    db: &'a mut dyn Connection,
    follower: &'a str,
}

/// Tells a table's followers that any of its rows may have changed, so that each rebuilds.
pub fn all_rows_changed(db: &mut dyn Connection, table: &Table) -> Result<()> {
    for follower in table.watches.iter().map(|watch| &watch.follower).unique() {
        let mut outbox = Outbox::new(db, follower);
        if outbox.limit()?.is_some() {
            outbox.enter_everything()?;
        }
    }
    Ok(())
}

impl<'a> Outbox<'a> {
    pub(in crate::index) fn new(db: &'a mut dyn Connection, follower: &'a str) -> Self {
        Self { db, follower }
    }

    /// Either the keys' changes are committed already, or the caller holds a lock on their table.
    pub fn append(&mut self, queue: Queue, written_us: Micros, role: &str, keys: &[Key]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let Some(limit) = self.limit()? else { return Ok(()) };
        // Measuring reads every entry, and no writer knows what the others have added. So a writer measures at
        // random, and the more it adds, the likelier that is.
        let weight = keys.len() as i64 + ENTRY_WEIGHT;
        if fastrand::i64(0..=limit / MEASUREMENTS) < weight {
            let (entries, held) = self.size()?;
            if held + entries * ENTRY_WEIGHT + weight > limit {
                tracing::warn!(follower = self.follower, "the outbox is full, so a rebuild takes its place");
                return self.enter_everything();
            }
        }
        keys.chunks(MAX_ENTRY_KEYS).try_for_each(|keys| self.insert(queue, written_us, role, keys))
    }

    /// `None` if nothing is to be appended, since the follower is gone or will read every row anyway.
    fn limit(&mut self) -> Result<Option<i64>> {
        let sql = "SELECT max_keys FROM _freshet_followers WHERE name = $1
                   AND NOT EXISTS (SELECT 1 FROM _freshet_outbox WHERE follower = $1 AND queue = $2)";
        let rows = self.db.query(sql, &[self.follower.into(), number(Queue::Everything)])?;
        Ok(rows.first().map(|row| row.int(0)))
    }

    fn enter_everything(&mut self) -> Result<()> {
        self.insert(Queue::Everything, now_us(), "", &[])
    }

    fn insert(&mut self, queue: Queue, written_us: Micros, role: &str, keys: &[Key]) -> Result<()> {
        // PostgreSQL would otherwise compress them itself, and far more slowly.
        let packed = postcard::to_stdvec(keys).ok().and_then(|bytes| zstd::bulk::compress(&bytes, 1).ok());
        let packed = packed.expect("packing into memory cannot fail");
        let cells = [
            self.follower.into(),
            number(queue),
            written_us.into(),
            fastrand::i64(0..).into(),
            role.into(),
            (keys.len() as i64).into(),
            packed[..].into(),
        ];
        self.db.execute("INSERT INTO _freshet_outbox VALUES ($1, $2, $3, $4, $5, $6, $7)", &cells)
    }

    /// How many entries and how many keys it has.
    pub fn size(&mut self) -> Result<(i64, i64)> {
        let sql = "SELECT count(*), CAST(sum(key_count) AS BIGINT) FROM _freshet_outbox WHERE follower = $1";
        let rows = self.db.query(sql, &[self.follower.into()])?;
        Ok((rows[0].int(0), rows[0].int(1)))
    }

    pub fn newest(&mut self, queue: Queue, count: usize) -> Result<Vec<Entry>> {
        self.list(queue, "DESC", count)
    }

    pub fn oldest(&mut self, queue: Queue, count: usize) -> Result<Vec<Entry>> {
        self.list(queue, "ASC", count)
    }

    /// The times of the oldest and of the newest entry in these queues.
    pub fn span(&mut self, queues: &[Queue]) -> Result<Option<(Micros, Micros)>> {
        let mut ends = Vec::new();
        for &queue in queues {
            ends.extend(self.oldest(queue, 1)?);
            ends.extend(self.newest(queue, 1)?);
        }
        Ok(ends.iter().map(|entry| entry.written_us).minmax().into_option())
    }

    fn list(&mut self, queue: Queue, direction: &str, count: usize) -> Result<Vec<Entry>> {
        let sql = format!("{ENTRIES} ORDER BY written_us {direction} LIMIT $3");
        let entry = |row: &Row| Entry {
            queue,
            written_us: row.int(0),
            id: row.int(1),
            role: row.text(2).to_owned(),
            key_count: row.int(3) as usize,
        };
        let rows = self.db.query(&sql, &[self.follower.into(), number(queue), (count as i64).into()])?;
        Ok(rows.iter().map(entry).collect())
    }

    /// Gives no keys if the entry has been removed.
    pub fn keys(&mut self, entry: &Entry) -> Result<Vec<Key>> {
        let sql = format!("SELECT keys FROM _freshet_outbox WHERE {IS_ENTRY}");
        let rows = self.db.query(&sql, &place(self.follower, entry))?;
        let Some(row) = rows.first() else { return Ok(Vec::new()) };
        postcard::from_bytes(&zstd::decode_all(row.bytes(0)).map_err(unreadable)?).map_err(unreadable)
    }

    /// Entries are deleted one by one and not by a range of times, because an entry with an earlier time may have
    /// committed since these were read.
    pub fn remove<'e>(&mut self, entries: impl IntoIterator<Item = &'e Entry>) -> Result<()> {
        let sql = format!("DELETE FROM _freshet_outbox WHERE {IS_ENTRY}");
        entries.into_iter().try_for_each(|entry| self.db.execute(&sql, &place(self.follower, entry)))
    }

    /// The caller holds the exclusive lock on each table that the follower watches.
    pub fn clear(&mut self) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_outbox WHERE follower = $1", &[self.follower.into()])
    }
}

fn number(queue: Queue) -> Value<'static> {
    Value::Int(queue as i64)
}

fn place<'a>(follower: &'a str, entry: &Entry) -> [Value<'a>; 4] {
    [follower.into(), number(entry.queue), entry.written_us.into(), entry.id.into()]
}

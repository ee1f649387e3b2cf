//! What a comparison has found so far. It is kept in a temporary database, so that any number of differences fit.

use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use crate::model::{Key, Result, Value, Version};
use crate::segment::{no_scratch, scratch_database};

/// `tab` is a pairing's number, and `plain` is a key as [`Pairing::plain_key`](super::pairing::Pairing) gives it.
const SCHEMA: &str = "
    CREATE TABLE unmatched (tab INTEGER, plain BLOB, side INTEGER, digest INTEGER, key BLOB, bytes INTEGER);
    CREATE INDEX by_table ON unmatched (tab);
    CREATE TABLE mismatches (tab INTEGER, plain BLOB, mismatch BLOB, PRIMARY KEY (tab, plain))";

/// The keys that were not seen once on each side, with one digest. The index's spelling of a key finds its row,
/// and it may have a row under each of two spellings.
const CANDIDATES: &str = "
    SELECT coalesce(max(iif(side = 1, key, NULL)), max(key)), min(iif(side = 1, key, NULL)), max(bytes) FROM unmatched WHERE tab = ?
    GROUP BY plain HAVING count(*) <> 2 OR min(side) = max(side) OR min(digest) <> max(digest)";

pub struct Findings(Connection);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Source = 0,
    Index = 1,
}

/// A row as one side had it, in brief.
pub struct Sighting {
    pub side: Side,
    pub digest: u64,
    /// As that side spells it, if that is not its plain form.
    pub key: Option<Key>,
    pub bytes: usize,
}

/// A key whose rows were read again, and were not alike.
#[derive(Serialize, Deserialize)]
pub struct Mismatch {
    pub key: Key,
    /// The newest change to it that the index knew of.
    pub version: Option<Version>,
    pub is_in_index: bool,
    /// The position of the source table among the pairing's, and the row there.
    pub at_source: Option<(usize, Vec<Value<'static>>)>,
    /// If both have the row.
    pub columns: Vec<WrongColumn>,
    pub is_on_its_way: bool,
    /// The source has the row, and the filter leaves it out.
    pub is_filtered_out: bool,
}

#[derive(Serialize, Deserialize)]
pub struct WrongColumn {
    /// Its position among the compared columns.
    pub at: usize,
    /// What the index has, for people. `None` if that is right, though no change has supplied it.
    pub found: Option<String>,
    /// The newest change that has spoken for it, which is older than the row's if that left it out.
    pub version: Option<Version>,
    /// A change to another key, from which the row has moved, may yet supply it.
    pub may_be_inherited: bool,
}

impl Findings {
    pub fn new(memory: usize) -> Result<Self> {
        let db = scratch_database(memory)?;
        db.execute_batch(SCHEMA).map_err(no_scratch)?;
        Ok(Self(db))
    }

    /// For a row that has not met its like on the other side, though it yet may.
    pub fn add_unmatched(&self, table: usize, plain: &Key, seen: &Sighting) -> Result<()> {
        let key = seen.key.as_ref().unwrap_or(plain).as_bytes();
        let row =
            (table as i64, plain.as_bytes(), seen.side as i64, seen.digest as i64, key, seen.bytes as i64);
        let mut insert =
            self.0.prepare_cached("INSERT INTO unmatched VALUES (?, ?, ?, ?, ?, ?)").map_err(no_scratch)?;
        insert.execute(row).map(drop).map_err(no_scratch)
    }

    /// Visits each key that must be read again, with the size of its row.
    pub fn each_candidate(&self, table: usize, mut each: impl FnMut(Key, usize) -> Result<()>) -> Result<()> {
        self.each_row(CANDIDATES, table, |row| {
            let (key, other, bytes): (Vec<u8>, Option<Vec<u8>>, i64) = row.try_into().map_err(no_scratch)?;
            if let Some(other) = other.filter(|other| *other != key) {
                each(Key::from_bytes(&other), bytes as usize)?;
            }
            each(Key::from_bytes(&key), bytes as usize)
        })
    }

    pub fn put(&self, table: usize, plain: &Key, mismatch: &Mismatch) -> Result<()> {
        let bytes = postcard::to_stdvec(mismatch).map_err(no_scratch)?;
        let sql =
            "INSERT INTO mismatches VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET mismatch = excluded.mismatch";
        let mut insert = self.0.prepare_cached(sql).map_err(no_scratch)?;
        insert.execute((table as i64, plain.as_bytes(), bytes)).map(drop).map_err(no_scratch)
    }

    pub fn get(&self, table: usize, plain: &Key) -> Result<Option<Mismatch>> {
        let sql = "SELECT mismatch FROM mismatches WHERE tab = ? AND plain = ?";
        let mut select = self.0.prepare_cached(sql).map_err(no_scratch)?;
        let bytes: Option<Vec<u8>> = select
            .query_row((table as i64, plain.as_bytes()), |row| row.get(0))
            .optional()
            .map_err(no_scratch)?;
        bytes.map(|bytes| postcard::from_bytes(&bytes).map_err(no_scratch)).transpose()
    }

    pub fn has_mismatches(&self, table: usize) -> Result<bool> {
        let mut select =
            self.0.prepare_cached("SELECT 1 FROM mismatches WHERE tab = ?").map_err(no_scratch)?;
        select.exists([table as i64]).map_err(no_scratch)
    }

    /// In the order of their keys. `each` may put the mismatch back, changed.
    pub fn each_mismatch(
        &self,
        table: usize,
        mut each: impl FnMut(&Key, Mismatch) -> Result<()>,
    ) -> Result<()> {
        self.each_row("SELECT plain, mismatch FROM mismatches WHERE tab = ? ORDER BY plain", table, |row| {
            let (plain, bytes): (Vec<u8>, Vec<u8>) = row.try_into().map_err(no_scratch)?;
            each(&Key::from_bytes(&plain), postcard::from_bytes(&bytes).map_err(no_scratch)?)
        })
    }

    fn each_row(
        &self,
        sql: &str,
        table: usize,
        mut each: impl FnMut(&rusqlite::Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.0.prepare(sql).map_err(no_scratch)?;
        let mut rows = statement.query([table as i64]).map_err(no_scratch)?;
        while let Some(row) = rows.next().map_err(no_scratch)? {
            each(row)?;
        }
        Ok(())
    }
}

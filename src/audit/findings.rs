//! What a comparison has found so far. It is kept in a temporary database, so that any number of differences fit.

use serde::{Deserialize, Serialize};

use crate::model::{Key, Result, Value, Version};
use crate::segment::ScratchDatabase;

/// `tab` is a pairing's number, and `plain` is a key as [`Pairing::plain_key`](super::pairing::Pairing) gives it.
const SCHEMA: &str = "
    CREATE TABLE unmatched (tab INTEGER, plain BLOB, side INTEGER, digest INTEGER, key BLOB, bytes INTEGER);
    CREATE INDEX by_table ON unmatched (tab);
    CREATE TABLE mismatches (tab INTEGER, plain BLOB, mismatch BLOB, PRIMARY KEY (tab, plain))";

/// Selects each key unless it was seen exactly once on each side, with equal digests. A key is given as the index
/// spells it, if the index has it, since that spelling finds the row there. The index may have a row under each of two
/// spellings, so the second column has the other one.
const CANDIDATES: &str = "
    SELECT coalesce(max(iif(side = 1, key, NULL)), max(key)), min(iif(side = 1, key, NULL)), max(bytes) FROM unmatched WHERE tab = ?
    GROUP BY plain HAVING count(*) <> 2 OR min(side) = max(side) OR min(digest) <> max(digest)";

pub struct Findings(ScratchDatabase);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Source = 0,
    Index = 1,
}

/// What a scan keeps of a row that it has read on one side.
pub struct RowSummary {
    pub side: Side,
    pub digest: u64,
    /// The key as that side spells it, if that is not its plain form.
    pub key: Option<Key>,
    pub bytes: usize,
}

/// A key whose rows were read again, and were not alike.
#[derive(Serialize, Deserialize)]
pub struct Mismatch {
    pub key: Key,
    /// The newest change to the key that the index knew of.
    pub version: Option<Version>,
    pub is_in_index: bool,
    pub at_source: Option<SourceRow>,
    /// Empty unless both sides have the row.
    pub columns: Vec<WrongColumn>,
    pub is_on_its_way: bool,
    /// The source has the row, and the filter leaves it out.
    pub is_filtered_out: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SourceRow {
    /// The position of its source table among the pairing's parts.
    pub part: usize,
    pub values: Vec<Value<'static>>,
}

#[derive(Serialize, Deserialize)]
pub struct WrongColumn {
    /// Its position among the compared columns.
    pub at: usize,
    /// The index's value, as it is shown. `None` if the value is right, and is listed only because no change has
    /// supplied it.
    pub found: Option<String>,
    /// The newest change that carried this column. It is older than the row's version if later changes left it out.
    pub version: Option<Version>,
    /// A change to another key, from which the row has moved, may yet supply the value.
    pub may_be_inherited: bool,
}

impl Findings {
    pub fn new(memory: usize) -> Result<Self> {
        ScratchDatabase::new(SCHEMA, memory).map(Self)
    }

    /// Records a row for which no equal has been found on the other side so far.
    pub fn add_unmatched(&self, table: usize, plain: &Key, seen: &RowSummary) -> Result<()> {
        let key = seen.key.as_ref().unwrap_or(plain).as_bytes();
        let row =
            (table as i64, plain.as_bytes(), seen.side as i64, seen.digest as i64, key, seen.bytes as i64);
        self.0.run("INSERT INTO unmatched VALUES (?, ?, ?, ?, ?, ?)", row)
    }

    /// Visits each key that must be read again, with the size of its row.
    pub fn each_candidate(&self, table: usize, mut each: impl FnMut(Key, usize) -> Result<()>) -> Result<()> {
        self.0.each_row(CANDIDATES, [table as i64], |row| {
            let key = row.blob(0)?;
            let other: Option<Vec<u8>> = row.get(1)?;
            let bytes = row.get::<i64>(2)? as usize;
            if let Some(other) = other.filter(|other| other != key) {
                each(Key::from_bytes(&other), bytes)?;
            }
            each(Key::from_bytes(key), bytes)
        })
    }

    pub fn put(&self, table: usize, plain: &Key, mismatch: &Mismatch) -> Result<()> {
        let sql =
            "INSERT INTO mismatches VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET mismatch = excluded.mismatch";
        self.0.run(sql, (table as i64, plain.as_bytes(), ScratchDatabase::encode(mismatch)?))
    }

    pub fn get(&self, table: usize, plain: &Key) -> Result<Option<Mismatch>> {
        let sql = "SELECT mismatch FROM mismatches WHERE tab = ? AND plain = ?";
        self.0.get(sql, (table as i64, plain.as_bytes()))
    }

    pub fn has_mismatches(&self, table: usize) -> Result<bool> {
        self.0.has("SELECT 1 FROM mismatches WHERE tab = ?", [table as i64])
    }

    /// Visits the mismatches in the order of their plain keys. `each` may put one back, changed.
    pub fn each_mismatch(
        &self,
        table: usize,
        mut each: impl FnMut(&Key, Mismatch) -> Result<()>,
    ) -> Result<()> {
        let sql = "SELECT plain, mismatch FROM mismatches WHERE tab = ? ORDER BY plain";
        self.0.each_row(sql, [table as i64], |row| each(&Key::from_bytes(row.blob(0)?), row.decode(1)?))
    }
}

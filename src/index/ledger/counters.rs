//! `_freshet_meta`: named numbers that never fall. One lock covers them all.

use crate::index::sql::{Connection, Lock, ReadCell};
use crate::model::{Error, Result};

#[derive(Clone, Copy)]
pub enum Counter {
    /// The oldest format that a release must read to use this ledger.
    Format,
    /// How many migrations the ledger has had.
    Revision,
    /// The index's random id.
    Id,
    /// The id of the first index in a line of rebuilds. Zero if that is this one.
    Lineage,
    CreatedMs,
    /// The last number given to a topic.
    Topic,
    /// The last id given to a table.
    Table,
    /// The last number given to a file that was loaded.
    Load,
    /// The next offset for a row of a baseline.
    Baseline,
    /// The revision of the archive, which names its manifest.
    Archive,
    /// Files that were named up to this time, and are not in the ledger, may have been deleted.
    SweptMs,
    /// When a controller last put this index's mark in a store that had none.
    MarkedMs,
    /// How many times an operator has edited a table.
    Edits,
}

impl Counter {
    fn stored_name(self) -> &'static str {
        match self {
            Self::Format => "format",
            Self::Revision => "revision",
            Self::Id => "id",
            Self::Lineage => "lineage",
            Self::CreatedMs => "created_ms",
            Self::Topic => "log",
            Self::Table => "table",
            Self::Load => "load",
            Self::Baseline => "baseline",
            Self::Archive => "archive",
            Self::SweptMs => "swept_ms",
            Self::MarkedMs => "marked_ms",
            Self::Edits => "edits",
        }
    }
}

pub struct Counters<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Counters<'a> {
    pub(in crate::index) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// The methods that change a counter take this lock by themselves.
    pub fn lock(&mut self) -> Result<()> {
        self.db.lock(Lock::Counters)
    }

    /// Zero if it has never been set.
    pub fn get(&mut self, counter: Counter) -> Result<i64> {
        Ok(self.find(counter)?.unwrap_or(0))
    }

    /// For one that every ledger has.
    pub fn required(&mut self, counter: Counter) -> Result<i64> {
        self.find(counter)?.ok_or_else(|| missing(counter))
    }

    /// Sets it, unless it is higher already.
    pub fn raise(&mut self, counter: Counter, value: i64) -> Result<()> {
        self.lock()?;
        let sql = "INSERT INTO _freshet_meta AS m VALUES ($1, $2)
                   ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE excluded.value > m.value";
        self.db.execute(sql, &[counter.stored_name().into(), value.into()])
    }

    /// Adds one, and returns the new value.
    pub fn increment(&mut self, counter: Counter) -> Result<i64> {
        self.lock()?;
        let sql = "UPDATE _freshet_meta SET value = value + 1 WHERE name = $1 RETURNING value";
        let rows = self.db.query(sql, &[counter.stored_name().into()])?;
        rows.first().map(|row| row.int(0)).ok_or_else(|| missing(counter))
    }

    /// The id of the first index in this one's line of rebuilds, as a manifest spells it.
    pub fn lineage(&mut self) -> Result<String> {
        let id = match self.get(Counter::Lineage)? {
            0 => self.required(Counter::Id)?,
            inherited => inherited,
        };
        Ok(id_text(id))
    }

    fn find(&mut self, counter: Counter) -> Result<Option<i64>> {
        let sql = "SELECT value FROM _freshet_meta WHERE name = $1";
        Ok(self.db.query(sql, &[counter.stored_name().into()])?.first().map(|row| row.int(0)))
    }
}

pub fn id_text(id: i64) -> String {
    format!("{id:016x}")
}

fn missing(counter: Counter) -> Error {
    Error::damaged(
        format!("_freshet_meta has no {}", counter.stored_name()),
        "Restore the index from a backup, or point index.url at a new one",
    )
}

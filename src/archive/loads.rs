//! Gives offsets to the changes that come from no topic: those of a dump, and the rows that Freshet itself states in a
//! repair or under a new key. All are archived as *loads*, under one topic number of their own.

use crate::index::{Counter, Index, Transaction};
use crate::model::{Offset, OffsetRange, Result, Version};
use crate::policy::archive::manifest::Archived;

/// Takes the next load number, and returns the offset for that load's first change.
pub fn begin_load(index: &mut Index) -> Result<Offset> {
    let number = index.transact(|tx| tx.ledger().counters().increment(Counter::Load))?;
    Ok(Offset((number << Version::LOAD_RECORD_BITS) + 1))
}

pub fn load_segment(range: OffsetRange) -> Archived {
    Archived { log: Version::LOAD_LOG, range, ..Archived::default() }
}

/// One load of rows that Freshet states.
pub struct Restatement {
    start: Offset,
    /// Where the segment that is being filled begins.
    first: Offset,
    next: Offset,
}

impl Restatement {
    pub fn begin(index: &mut Index) -> Result<Self> {
        let first = begin_load(index)?;
        Ok(Self { start: first, first, next: first })
    }

    /// Call this before the rows are written to a table, once the table has the same columns and key as the rows.
    pub fn enter(&self, tx: &mut Transaction<'_>, table: &str) -> Result<()> {
        tx.ledger().catalog().mark_shown(table, self.start)
    }

    /// The version for the next row, which has the date, the position and the source table of `like`.
    pub fn version(&mut self, like: Version) -> Version {
        let offset = self.next.0 as u64;
        self.next += 1;
        let row = like.source().map_or(0, |tag| tag.0);
        Version { log: Version::LOAD_LOG, partition: Version::RESTATED, offset, row, ..like }
    }

    /// The segment for the rows since the last call.
    pub fn segment(&mut self) -> Archived {
        let range = OffsetRange::new(std::mem::replace(&mut self.first, self.next), self.next);
        load_segment(range).as_supplement()
    }
}

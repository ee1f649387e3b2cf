//! `_freshet_corrections`: where cuts have left records out or dated them anew. A partition's lock covers its entries.

use super::unmigrated;
use crate::index::sql::{Connection, ReadCell};
use crate::model::{Correction, Offset, OffsetRange, Result, TopicNumber, Value};

/// The date of a correction that leaves records out. It is part of the key, so it cannot be NULL.
const LEFT_OUT: i64 = 0;

pub struct StoredCorrections<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> StoredCorrections<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    pub fn add(&mut self, topic: TopicNumber, correction: &Correction) -> Result<()> {
        let Correction { partition, range, dated_ms } = *correction;
        let row = [
            topic.into(),
            Value::Int(partition.into()),
            range.from.into(),
            dated_ms.unwrap_or(LEFT_OUT).into(),
            range.to.into(),
        ];
        self.db.execute(
            "INSERT INTO _freshet_corrections VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            &row,
        )
    }

    pub fn of(&mut self, topic: TopicNumber) -> Result<Vec<Correction>> {
        let sql =
            "SELECT partition_id, from_offset, to_offset, dated_ms FROM _freshet_corrections WHERE log = $1
                   ORDER BY 1, 2, 4";
        let rows = unmigrated::query(self.db, "_freshet_corrections", sql, &[topic.into()])?;
        let corrections = rows.iter().map(|row| Correction {
            partition: row.int(0) as i32,
            range: OffsetRange::new(Offset(row.int(1)), Offset(row.int(2))),
            dated_ms: Some(row.int(3)).filter(|dated_ms| *dated_ms != LEFT_OUT),
        });
        Ok(corrections.collect())
    }

    pub(super) fn delete(&mut self, topic: TopicNumber) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_corrections WHERE log = $1", &[topic.into()])
    }
}

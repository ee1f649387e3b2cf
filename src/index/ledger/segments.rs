//! `_freshet_segments`: the sealed segments that are not archived. A partition's lock covers its segments.

use crate::index::sql::{Connection, ReadCell};
use crate::model::{Offset, OffsetRange, Result, TopicNumber, Value};
use crate::policy::ledger::partition::Segment;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SealedSegment {
    pub partition: i32,
    pub range: OffsetRange,
}

pub struct Segments<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Segments<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// Lists a sealed segment. With `merge`, as when there is no store to archive it in, it is joined to its
    /// neighbours. Returns what the caller must add to the partition's count of `segments`.
    pub fn add(&mut self, topic: TopicNumber, partition: i32, segment: Segment, merge: bool) -> Result<i64> {
        let mut range = segment.range;
        let mut records = segment.rows as i64;
        let mut bytes = segment.bytes as i64;
        let mut added = 1;
        if merge {
            let sql = "DELETE FROM _freshet_segments
                       WHERE log = $1 AND partition_id = $2 AND (to_offset = $3 OR from_offset = $4)
                       RETURNING from_offset, to_offset, records, bytes";
            for neighbour in self.db.query(sql, &place(topic, partition, range))? {
                range.from = range.from.min(Offset(neighbour.int(0)));
                range.to = range.to.max(Offset(neighbour.int(1)));
                records += neighbour.int(2);
                bytes += neighbour.int(3);
                added -= 1;
            }
        }
        let mut row = place(topic, partition, range);
        row.extend([records.into(), bytes.into()]);
        self.db.execute("INSERT INTO _freshet_segments VALUES ($1, $2, $3, $4, $5, $6)", &row)?;
        Ok(added)
    }

    /// In the order of their first offsets, so that the partitions take turns at being archived.
    pub fn unarchived(&mut self, topic: TopicNumber) -> Result<Vec<SealedSegment>> {
        let sql =
            "SELECT partition_id, from_offset, to_offset FROM _freshet_segments WHERE log = $1 ORDER BY 2, 1";
        let rows = self.db.query(sql, &[topic.into()])?;
        let segments = rows.iter().map(|row| SealedSegment {
            partition: row.int(0) as i32,
            range: OffsetRange::new(Offset(row.int(1)), Offset(row.int(2))),
        });
        Ok(segments.collect())
    }

    /// Takes the first part of a sealed segment off the list, or all of it. Returns false if it is not listed.
    pub(super) fn remove(
        &mut self,
        topic: TopicNumber,
        sealed: SealedSegment,
        part: OffsetRange,
    ) -> Result<bool> {
        let this = "log = $1 AND partition_id = $2 AND from_offset = $3 AND to_offset = $4";
        let mut parameters = place(topic, sealed.partition, sealed.range);
        let sql = if part.to < sealed.range.to {
            parameters.push(part.to.into());
            format!("UPDATE _freshet_segments SET from_offset = $5 WHERE {this} RETURNING log")
        } else {
            format!("DELETE FROM _freshet_segments WHERE {this} RETURNING log")
        };
        self.db.finds(&sql, &parameters)
    }

    pub(super) fn delete(&mut self, topic: TopicNumber) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_segments WHERE log = $1", &[topic.into()])
    }
}

fn place(topic: TopicNumber, partition: i32, range: OffsetRange) -> Vec<Value<'static>> {
    vec![topic.into(), Value::Int(partition.into()), range.from.into(), range.to.into()]
}

//! `_freshet_anchors`: the last record that has been applied from each partition. A partition's lock covers its entry.

use std::collections::BTreeMap;

use crate::index::sql::{Bulk, Connection, ReadCell};
use crate::model::{Anchor, ColumnType, Offset, Result, TopicNumber, Value};

pub struct Anchors<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Anchors<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// By partition.
    pub(super) fn of(&mut self, topic: TopicNumber) -> Result<BTreeMap<i32, Anchor>> {
        let sql = "SELECT partition_id, record_offset, leader_epoch FROM _freshet_anchors WHERE log = $1";
        let anchors = self.db.query(sql, &[topic.into()])?.into_iter().map(|row| {
            (row.int(0) as i32, Anchor { offset: Offset(row.int(1)), leader_epoch: row.int(2) as i32 })
        });
        Ok(anchors.collect())
    }

    /// Stores each partition's anchor, unless it has a later one.
    pub fn raise(&mut self, topic: TopicNumber, anchors: &[(i32, Anchor)]) -> Result<()> {
        if anchors.is_empty() {
            return Ok(());
        }
        let value = |row: usize, at: usize| {
            let (partition, anchor) = anchors[row];
            match at {
                0 => topic.into(),
                1 => Value::Int(partition.into()),
                2 => anchor.offset.into(),
                _ => Value::Int(anchor.leader_epoch.into()),
            }
        };
        let parameters = vec![ColumnType::Int64.into(); 4];
        let sql = self.db.dialect().ledger().raise_anchors;
        self.db.bulk(sql, &Bulk { parameters, rows: anchors.len(), value: &value }).map(drop)
    }

    pub(super) fn delete(&mut self, topic: TopicNumber) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_anchors WHERE log = $1", &[topic.into()])
    }
}

//! `_freshet_anchors`: the last record that has been applied from each partition. A partition's lock covers its entry.

use crate::index::sql::{Bulk, Connection, ReadCell};
use crate::model::{Anchor, ColumnType, Offset, Result, TopicNumber, Value};
use crate::policy::ledger::topic::Partitions;

pub struct Anchors<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Anchors<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// Gives these ledgers the anchors that are stored for them.
    pub fn fill_in(&mut self, topic: TopicNumber, ledgers: &mut Partitions) -> Result<()> {
        let sql = "SELECT partition_id, record_offset, leader_epoch FROM _freshet_anchors WHERE log = $1";
        for row in self.db.query(sql, &[topic.into()])? {
            if let Some(ledger) = ledgers.get_mut(&(row.int(0) as i32)) {
                ledger.anchor = Some(Anchor { offset: Offset(row.int(1)), leader_epoch: row.int(2) as i32 });
            }
        }
        Ok(())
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

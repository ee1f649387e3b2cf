//! `_freshet_partitions`: each partition's ledger, by its topic's number. Fencing happens here.

use std::collections::{BTreeMap, BTreeSet};

use super::anchors::Anchors;
use super::json::{from_json, to_json};
use super::topics::Topics;
use crate::index::sql::{Bulk, Connection, Lock, ReadCell, Row};
use crate::model::{ColumnType, Epoch, Error, Result, TopicNumber, Value};
use crate::policy::ledger::topic::{Partitions, missing_partition};

/// A method that locks partitions fails if the ledger lacks one of them. The error's kind is `Fenced` if the
/// topic has been started afresh, and `Damaged` if the topic's own ledger still counts that partition. Neither
/// spoils the transaction, so the caller may go on to record the damage as the topic's failure.
pub struct PartitionLedgers<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> PartitionLedgers<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// All that the ledger has of a topic. It takes no lock.
    pub fn of(&mut self, topic: TopicNumber) -> Result<Partitions> {
        let sql = "SELECT partition_id, state FROM _freshet_partitions WHERE log = $1";
        parse(&self.db.query(sql, &[topic.into()])?)
    }

    pub fn all(&mut self) -> Result<BTreeMap<TopicNumber, Partitions>> {
        let mut topics: BTreeMap<TopicNumber, Partitions> = BTreeMap::new();
        for row in self.db.query("SELECT log, partition_id, state FROM _freshet_partitions", &[])? {
            let partitions = topics.entry(TopicNumber(row.int(0) as u32)).or_default();
            partitions.insert(row.int(1) as i32, from_json(&row[2])?);
        }
        Ok(topics)
    }

    /// Locks partitions, and returns their ledgers with a new epoch and owner. Once the caller has stored
    /// those and committed, whoever owned them before cannot write.
    pub fn claim(&mut self, topic: TopicNumber, partitions: &[i32], owner: &str) -> Result<Partitions> {
        let mut ledgers = self.lock_and_read(topic, partitions, true)?;
        Anchors::new(self.db).fill_in(topic, &mut ledgers)?;
        for ledger in ledgers.values_mut() {
            ledger.claim(owner);
        }
        Ok(ledgers)
    }

    /// Locks partitions for their owner, which presents the epoch at which it claimed each. It fails as
    /// `Fenced` if another has claimed one since.
    pub fn hold(&mut self, topic: TopicNumber, epochs: &BTreeMap<i32, Epoch>) -> Result<Partitions> {
        let partitions: Vec<i32> = epochs.keys().copied().collect();
        let ledgers = self.lock(topic, &partitions)?;
        for (partition, ledger) in &ledgers {
            ledger
                .check_epoch(epochs[partition])
                .map_err(|error| error.at(format!("partition {partition}")))?;
        }
        Ok(ledgers)
    }

    /// Locks partitions, whoever owns them.
    pub fn lock(&mut self, topic: TopicNumber, partitions: &[i32]) -> Result<Partitions> {
        self.lock_and_read(topic, partitions, false)
    }

    /// Locks those of a topic's partitions that the ledger has, whether or not it is damaged.
    pub fn lock_all(&mut self, topic: TopicNumber) -> Result<Partitions> {
        let rows =
            self.db.query("SELECT partition_id FROM _freshet_partitions WHERE log = $1", &[topic.into()])?;
        let partitions: Vec<i32> = rows.iter().map(|row| row.int(0) as i32).collect();
        self.lock(topic, &partitions)
    }

    /// The caller holds their locks, or is creating them under the topic's.
    pub fn store(&mut self, topic: TopicNumber, ledgers: &Partitions) -> Result<()> {
        let ledgers: Vec<_> = ledgers.iter().collect();
        let value = |row: usize, at: usize| {
            let (&partition, ledger) = ledgers[row];
            match at {
                0 => topic.into(),
                1 => Value::Int(partition.into()),
                2 => ledger.owner.as_deref().map_or(Value::Null, Value::from),
                _ => to_json(ledger),
            }
        };
        use ColumnType::{Int64, Text};
        let parameters = [Int64, Int64, Text, Text].map(Into::into).to_vec();
        let sql = self.db.dialect().ledger().put_partitions;
        self.db.bulk(sql, &Bulk { parameters, rows: ledgers.len(), value: &value })?;
        Ok(())
    }

    /// The numbers under which there are any partitions.
    pub(super) fn topic_numbers(&mut self) -> Result<BTreeSet<TopicNumber>> {
        let rows = self.db.query("SELECT DISTINCT log FROM _freshet_partitions", &[])?;
        Ok(rows.iter().map(|row| TopicNumber(row.int(0) as u32)).collect())
    }

    /// The caller holds their locks.
    pub(super) fn delete(&mut self, topic: TopicNumber) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_partitions WHERE log = $1", &[topic.into()])
    }

    fn lock_and_read(
        &mut self,
        topic: TopicNumber,
        partitions: &[i32],
        to_claim: bool,
    ) -> Result<Partitions> {
        let mut partitions = partitions.to_vec();
        partitions.sort_unstable();
        self.db.lock(Lock::Partitions { topic, partitions: &partitions, to_claim })?;
        let value =
            |row: usize, at: usize| if at == 0 { topic.into() } else { Value::Int(partitions[row].into()) };
        let parameters = vec![ColumnType::Int64.into(); 2];
        let sql = self.db.dialect().ledger().select_partitions;
        let ledgers =
            parse(&self.db.bulk(sql, &Bulk { parameters, rows: partitions.len(), value: &value })?)?;
        match partitions.iter().find(|partition| !ledgers.contains_key(partition)) {
            Some(&missing) => Err(self.explain_missing(topic, missing)?),
            None => Ok(ledgers),
        }
    }

    fn explain_missing(&mut self, topic: TopicNumber, partition: i32) -> Result<Error> {
        let topics = Topics::new(self.db).all()?;
        Ok(match topics.iter().find(|(_, ledger)| ledger.log == topic) {
            Some((name, ledger)) if partition < ledger.partitions => missing_partition(name, partition),
            Some(_) => Error::fenced("the ledger has gone back, as after a failover of the index"),
            None => Error::fenced("the topic has been started afresh"),
        })
    }
}

fn parse(rows: &[Row]) -> Result<Partitions> {
    rows.iter().map(|row| Ok((row.int(0) as i32, from_json(&row[1])?))).collect()
}

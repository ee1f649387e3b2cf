//! Reads and writes the ledger.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::index::sql::connection::{Bulk, Lock};
use crate::index::{Transaction, damaged};
use crate::model::{ColumnType, Error, Millis, Result, Value};
use crate::policy::ledger::partition::Segment;
use crate::policy::ledger::topic::{Partitions, TopicLedger};
use crate::policy::ledger::view::{LedgerView, Presence, TableSummary};

pub fn to_json(state: &impl Serialize) -> Value<'static> {
    serde_json::to_string(state).expect("ledger types have only string keys").into()
}

pub fn from_json<T: DeserializeOwned>(value: &Value<'_>) -> Result<T> {
    serde_json::from_str(value.as_text().unwrap_or_default()).map_err(damaged)
}

fn int(value: &Value<'_>) -> i64 {
    value.as_int().unwrap_or_default()
}

impl Transaction<'_> {
    /// Notes that a controller is there, or has left, and forgets those that left before `forget_ms`.
    pub fn put_controller(&mut self, id: &str, controller: &Presence, forget_ms: Millis) -> Result<()> {
        let sql = "INSERT INTO _freshet_controllers VALUES ($1, $2, $3)
                   ON CONFLICT (id) DO UPDATE SET seen_ms = excluded.seen_ms, state = excluded.state";
        self.query(sql, &[id.into(), controller.seen_ms.into(), to_json(controller)])?;
        self.query("DELETE FROM _freshet_controllers WHERE seen_ms < $1", &[forget_ms.into()]).map(drop)
    }

    pub fn lock_numbers(&mut self) -> Result<()> {
        self.lock(Lock::Numbering)
    }

    /// Zero if it has never been set.
    pub fn meta(&mut self, name: &str) -> Result<i64> {
        Ok(self
            .query("SELECT value FROM _freshet_meta WHERE name = $1", &[name.into()])?
            .first()
            .map_or(0, |row| int(&row[0])))
    }

    /// Sets it, unless it is higher already. It also takes the lock on all numbers.
    pub fn raise_meta(&mut self, name: &str, value: i64) -> Result<()> {
        self.lock(Lock::Numbering)?;
        let sql = "INSERT INTO _freshet_meta AS m VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE excluded.value > m.value";
        self.query(sql, &[name.into(), value.into()]).map(drop)
    }

    /// The next number for a `log`, a `table`, a `load` or the `archive`.
    pub fn next_number(&mut self, of: &str) -> Result<i64> {
        self.lock(Lock::Numbering)?;
        let rows = self.query(
            "UPDATE _freshet_meta SET value = value + 1 WHERE name = $1 RETURNING value",
            &[of.into()],
        )?;
        rows.first().map(|row| int(&row[0])).ok_or_else(|| damaged(format!("it has no counter for {of}")))
    }

    pub fn topic(&mut self, name: &str) -> Result<Option<TopicLedger>> {
        let rows = self.query("SELECT state FROM _freshet_topics WHERE name = $1", &[name.into()])?;
        rows.first().map(|row| from_json(&row[0])).transpose()
    }

    /// Locks a topic's ledger, lets `change` have it, and stores it if it changed.
    pub fn update_topic<T>(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut Self, &mut TopicLedger) -> Result<T>,
    ) -> Result<(TopicLedger, T)> {
        self.lock(Lock::Topic(name))?;
        let before = self.topic(name)?.unwrap_or_default();
        let mut topic = before.clone();
        let result = change(self, &mut topic)?;
        if topic != before {
            topic.revision += 1;
            let sql = "INSERT INTO _freshet_topics VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
            self.query(sql, &[name.into(), to_json(&topic)])?;
        }
        Ok((topic, result))
    }

    /// All of a topic's partitions, unlocked.
    pub fn partitions(&mut self, log: u32) -> Result<Partitions> {
        let rows = self.query(
            "SELECT partition_id, state FROM _freshet_partitions WHERE log = $1",
            &[i64::from(log).into()],
        )?;
        rows.iter().map(|row| Ok((int(&row[0]) as i32, from_json(&row[1])?))).collect()
    }

    /// Takes partitions over. Whoever owned them cannot write once this commits.
    pub fn claim(&mut self, log: u32, partitions: &[i32], owner: &str) -> Result<Partitions> {
        let mut ledgers = self.lock_partitions(log, partitions, true)?;
        ledgers.values_mut().for_each(|ledger| ledger.claim(owner));
        Ok(ledgers)
    }

    /// Locks partitions for their owner, which presents the epoch at which it claimed each.
    pub fn hold(&mut self, log: u32, epochs: &BTreeMap<i32, u64>) -> Result<Partitions> {
        let ledgers = self.lock_partitions(log, &Vec::from_iter(epochs.keys().copied()), false)?;
        for (partition, ledger) in &ledgers {
            ledger
                .check_epoch(epochs[partition])
                .map_err(|error| error.at(format!("partition {partition}")))?;
        }
        Ok(ledgers)
    }

    pub fn lock_partitions(&mut self, log: u32, partitions: &[i32], to_claim: bool) -> Result<Partitions> {
        debug_assert!(partitions.is_sorted());
        self.lock(Lock::Partitions { log, partitions, to_claim })?;
        let dialect = self.dialect();
        let sql = format!(
            "SELECT p.partition_id, p.state FROM _freshet_partitions AS p {} WHERE p.log = {} AND p.partition_id = {}",
            dialect.rows(","),
            dialect.cell(0),
            dialect.cell(1)
        );
        let value =
            |row: usize, at: usize| Value::Int(if at == 0 { log.into() } else { partitions[row].into() });
        let parameters = vec![ColumnType::Int64.into(); 2];
        let rows = self.db.bulk(&sql, &Bulk { parameters, rows: partitions.len(), value: &value })?;
        if rows.len() < partitions.len() {
            return Err(Error::fenced("the topic has been started afresh"));
        }
        rows.iter().map(|row| Ok((int(&row[0]) as i32, from_json(&row[1])?))).collect()
    }

    /// The caller holds their locks, or is creating them under the topic's.
    pub fn put_partitions(&mut self, log: u32, ledgers: &Partitions) -> Result<()> {
        let dialect = self.dialect();
        let sql = format!(
            "INSERT INTO _freshet_partitions {} ON CONFLICT (log, partition_id) DO UPDATE SET owner = excluded.owner, state = excluded.state",
            dialect.values((0..4).map(|at| dialect.cell(at)))
        );
        let ledgers = Vec::from_iter(ledgers);
        let value = |row: usize, at: usize| match (at, ledgers[row]) {
            (0, _) => Value::Int(log.into()),
            (1, (partition, _)) => Value::Int((*partition).into()),
            (2, (_, ledger)) => ledger.owner.as_deref().map_or(Value::Null, Value::from),
            (_, (_, ledger)) => to_json(ledger),
        };
        use ColumnType::{Int64, Text};
        let parameters = [Int64, Int64, Text, Text].map(Into::into).to_vec();
        self.db.bulk(&sql, &Bulk { parameters, rows: ledgers.len(), value: &value }).map(drop)
    }

    /// Lists a sealed segment, joined to its neighbours if `merge`. Returns how the count changed.
    pub fn add_segment(&mut self, log: u32, partition: i32, segment: Segment, merge: bool) -> Result<i64> {
        let mut row = [
            log.into(),
            partition.into(),
            segment.range.from,
            segment.range.to,
            segment.rows as i64,
            segment.bytes as i64,
        ];
        let mut neighbours = Vec::new();
        if merge {
            let sql = "DELETE FROM _freshet_segments WHERE log = $1 AND partition_id = $2 AND (to_offset = $3 OR from_offset = $4)
                       RETURNING from_offset, to_offset, records, bytes";
            neighbours = self.query(sql, &row.map(Value::Int)[..4])?;
        }
        for neighbour in &neighbours {
            row[2] = row[2].min(int(&neighbour[0]));
            row[3] = row[3].max(int(&neighbour[1]));
            row[4] += int(&neighbour[2]);
            row[5] += int(&neighbour[3]);
        }
        self.query("INSERT INTO _freshet_segments VALUES ($1, $2, $3, $4, $5, $6)", &row.map(Value::Int))?;
        Ok(1 - neighbours.len() as i64)
    }

    /// Forgets how far a topic has been read, which fences whoever is reading it.
    pub fn forget_log(&mut self, log: u32) -> Result<()> {
        let partitions = Vec::from_iter(self.partitions(log)?.into_keys());
        self.lock(Lock::Partitions { log, partitions: &partitions, to_claim: false })?;
        for table in ["_freshet_partitions", "_freshet_segments", "_freshet_dead_letters"] {
            self.query(&format!("DELETE FROM {table} WHERE log = $1"), &[i64::from(log).into()])?;
        }
        Ok(())
    }

    /// The whole ledger.
    pub fn snapshot(&mut self) -> Result<LedgerView> {
        let mut logs: BTreeMap<i64, Partitions> = BTreeMap::new();
        for row in self.query("SELECT log, partition_id, state FROM _freshet_partitions", &[])? {
            logs.entry(int(&row[0])).or_default().insert(int(&row[1]) as i32, from_json(&row[2])?);
        }
        let mut snapshot = LedgerView::default();
        for row in self.query("SELECT name, state FROM _freshet_topics", &[])? {
            let topic: TopicLedger = from_json(&row[1])?;
            let partitions = logs.remove(&topic.log.into()).unwrap_or_default();
            snapshot.topics.insert(row[0].as_text().unwrap_or_default().to_owned(), (topic, partitions));
        }
        for row in self.query("SELECT id, state FROM _freshet_controllers", &[])? {
            snapshot.controllers.insert(row[0].as_text().unwrap_or_default().to_owned(), from_json(&row[1])?);
        }
        let sql = "SELECT table_id, CAST(sum(unresolved) AS BIGINT) FROM _freshet_notes WHERE unresolved > 0 GROUP BY table_id";
        let unresolved: BTreeMap<i64, i64> =
            self.query(sql, &[])?.iter().map(|row| (int(&row[0]), int(&row[1]))).collect();
        snapshot.tables = Vec::from_iter(self.tables()?.into_iter().map(|table| {
            TableSummary {
                unresolved: unresolved.get(&table.id).copied().unwrap_or(0),
                topics: table
                    .origins
                    .into_iter()
                    .map(|origin| origin.topic)
                    .filter(|topic| !topic.is_empty())
                    .collect(),
                name: table.sql_name,
            }
        }));
        Ok(snapshot)
    }
}

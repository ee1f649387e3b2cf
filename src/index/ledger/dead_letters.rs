//! The ledger's list of dead letters.

use super::partitions::{from_json, to_json};
use crate::index::Transaction;
use crate::model::{Millis, Result, Value};
use crate::policy::ledger::dead_letter::{Fate, LetterEntry};

impl Transaction<'_> {
    /// Returns whether it is new. The caller holds the partition's lock.
    pub fn add_dead_letter(&mut self, log: u32, letter: &LetterEntry) -> Result<bool> {
        let sql = "INSERT INTO _freshet_dead_letters VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING log";
        let [log, partition, offset] = place(log, letter);
        Ok(!self
            .query(
                sql,
                &[
                    log,
                    partition,
                    offset,
                    letter.timestamp_ms.into(),
                    to_json(letter),
                    i64::from(letter.fate == Fate::Pending).into(),
                ],
            )?
            .is_empty())
    }

    /// Returns whether it was still pending. The caller holds the partition's lock.
    pub fn settle_dead_letter(&mut self, log: u32, letter: &LetterEntry, fate: Fate) -> Result<bool> {
        let sql = "UPDATE _freshet_dead_letters SET is_pending = 0, state = $4
                   WHERE log = $1 AND partition_id = $2 AND record_offset = $3 AND is_pending = 1 RETURNING log";
        let [log, partition, offset] = place(log, letter);
        Ok(!self
            .query(sql, &[log, partition, offset, to_json(&LetterEntry { fate, ..letter.clone() })])?
            .is_empty())
    }

    /// In the order of the log.
    pub fn dead_letters(&mut self, log: u32) -> Result<Vec<LetterEntry>> {
        let sql =
            "SELECT state FROM _freshet_dead_letters WHERE log = $1 ORDER BY partition_id, record_offset";
        self.query(sql, &[i64::from(log).into()])?.iter().map(|row| from_json(&row[0])).collect()
    }

    pub fn oldest_dead_letter_ms(&mut self, log: u32) -> Result<Option<Millis>> {
        let sql = "SELECT min(timestamp_ms) FROM _freshet_dead_letters WHERE log = $1 AND is_pending = 1";
        Ok(self.query(sql, &[i64::from(log).into()])?.first().and_then(|row| row[0].as_int()))
    }
}

fn place(log: u32, letter: &LetterEntry) -> [Value<'static>; 3] {
    [log.into(), letter.partition.into(), letter.offset].map(Value::Int)
}

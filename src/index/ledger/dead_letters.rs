//! `_freshet_dead_letters`: every record that was passed over as bad. A partition's lock covers its entries.

use super::json::{all_from_json, to_json};
use crate::index::sql::Connection;
use crate::model::{Millis, Result, TopicNumber, Value};
use crate::policy::ledger::dead_letter::{Fate, LetterEntry};

pub struct DeadLetters<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> DeadLetters<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// Returns whether it is new. If so, and it is pending, the caller counts it in the partition's ledger.
    pub fn add(&mut self, topic: TopicNumber, letter: &LetterEntry) -> Result<bool> {
        let sql = "INSERT INTO _freshet_dead_letters VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT DO NOTHING RETURNING log";
        let is_pending = i64::from(letter.fate == Fate::Pending);
        let mut row = place(topic, letter);
        row.extend([letter.timestamp_ms.into(), to_json(letter), is_pending.into()]);
        self.db.finds(sql, &row)
    }

    /// Marks it as replayed or discarded. Returns whether it was still pending.
    pub fn close(&mut self, topic: TopicNumber, letter: &LetterEntry, fate: Fate) -> Result<bool> {
        let sql = "UPDATE _freshet_dead_letters SET is_pending = 0, state = $4
                   WHERE log = $1 AND partition_id = $2 AND record_offset = $3 AND is_pending = 1 RETURNING log";
        let mut parameters = place(topic, letter);
        parameters.push(to_json(&LetterEntry { fate, ..letter.clone() }));
        self.db.finds(sql, &parameters)
    }

    /// Pending or not, by partition and offset.
    pub fn of(&mut self, topic: TopicNumber) -> Result<Vec<LetterEntry>> {
        let sql =
            "SELECT state FROM _freshet_dead_letters WHERE log = $1 ORDER BY partition_id, record_offset";
        all_from_json(&self.db.query(sql, &[topic.into()])?)
    }

    pub(super) fn oldest_pending_ms(&mut self, topic: TopicNumber) -> Result<Option<Millis>> {
        let sql = "SELECT min(timestamp_ms) FROM _freshet_dead_letters WHERE log = $1 AND is_pending = 1";
        Ok(self.db.query(sql, &[topic.into()])?.first().and_then(|row| row[0].as_int()))
    }

    pub(super) fn delete(&mut self, topic: TopicNumber) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_dead_letters WHERE log = $1", &[topic.into()])
    }
}

fn place(topic: TopicNumber, letter: &LetterEntry) -> Vec<Value<'static>> {
    vec![topic.into(), Value::Int(letter.partition.into()), letter.offset.into()]
}

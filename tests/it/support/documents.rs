//! A source table with a large column, and the messages that Debezium's PostgreSQL connector sends for it.
//!
//! `rows` is kept by plain in-order rules that share no code with Freshet, so it says what a mirror must hold.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use super::db::Db;
use super::kafka::Writer;

const LEFT_OUT: &str = "__debezium_unavailable_value";

#[derive(Clone, Copy)]
pub enum KeyType {
    Integer,
    /// Document `n` has the key `n` times 2.50, so that keys end in one zero or in two.
    Decimal,
}

pub struct Documents {
    pub table: String,
    /// The live rows, by document number.
    pub rows: BTreeMap<i64, Document>,
    /// The time of the changes that follow. With `None`, it is the present time.
    pub timestamp_ms: Option<i64>,
    key_type: KeyType,
    /// Counts the changes.
    seq: i64,
    unsent: Vec<Message>,
}

pub struct Document {
    /// The number of the change that wrote it last.
    seq: i64,
    body: String,
}

#[derive(Clone)]
pub struct Message {
    pub key: String,
    /// `None` is a tombstone.
    pub value: Option<String>,
    timestamp_ms: i64,
    headers: OwnedHeaders,
}

impl Documents {
    pub fn new(table: &str, key_type: KeyType) -> Self {
        Self {
            table: table.into(),
            rows: BTreeMap::new(),
            timestamp_ms: None,
            key_type,
            seq: 0,
            unsent: Vec::new(),
        }
    }

    /// An insert, or an update that carries the whole row.
    pub fn write(&mut self, number: i64, body: &str) {
        self.seq += 1;
        let earlier = self.rows.insert(number, Document { seq: self.seq, body: body.into() });
        let op = if earlier.is_some() { "u" } else { "c" };
        self.push_upsert(number, op, body, OwnedHeaders::new());
    }

    /// An update that does not change the body, and so leaves it out.
    pub fn touch(&mut self, number: i64) {
        self.seq += 1;
        self.rows.get_mut(&number).unwrap().seq = self.seq;
        self.push_upsert(number, "u", LEFT_OUT, OwnedHeaders::new());
    }

    pub fn delete(&mut self, number: i64) {
        self.seq += 1;
        self.rows.remove(&number).unwrap();
        self.push_delete(number, OwnedHeaders::new());
    }

    /// Debezium sends this as a delete and an insert that name each other, and leaves the body out.
    pub fn change_key(&mut self, from: i64, to: i64) {
        self.seq += 1;
        let body = self.rows.remove(&from).unwrap().body;
        self.rows.insert(to, Document { seq: self.seq, body });
        self.push_delete(from, self.key_header("__debezium.newkey", to));
        self.push_upsert(to, "c", LEFT_OUT, self.key_header("__debezium.oldkey", from));
    }

    /// Takes the messages of the changes since the last call.
    pub fn take(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.unsent)
    }

    /// The table that a mirror must hold, in the form of [`Self::read`].
    pub fn expected(&self) -> Vec<String> {
        let row = |(&number, document): (&i64, &Document)| {
            let key = match self.key_type {
                KeyType::Integer => number.to_string(),
                KeyType::Decimal => format!("{}.{:02}", cents(number) / 100, cents(number) % 100),
            };
            format!("{key}|{}|{}", document.seq, document.body)
        };
        self.rows.iter().map(row).collect()
    }

    /// The mirror's rows as `id|seq|body`, in the order of their keys.
    pub fn read(&self, db: &Db) -> Vec<String> {
        // SQLite holds decimals as text.
        db.rows(&format!("SELECT id, seq, body FROM {} ORDER BY CAST(id AS NUMERIC)", self.table))
    }

    #[track_caller]
    pub fn assert_mirrored(&self, db: &Db) {
        let found = self.read(db);
        let expected = self.expected();
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(found, expected, "the first difference in {}", self.table);
        }
        assert_eq!(found.len(), expected.len(), "the rows in {}", self.table);
    }

    fn push_upsert(&mut self, number: i64, op: &str, body: &str, headers: OwnedHeaders) {
        let after = json!({"id": self.id(number), "seq": self.seq, "body": body});
        self.push(number, Some(json!({"before": null, "after": after, "op": op})), headers);
    }

    fn push_delete(&mut self, number: i64, headers: OwnedHeaders) {
        let before = json!({"id": self.id(number), "seq": null, "body": null});
        self.push(number, Some(json!({"before": before, "after": null, "op": "d"})), headers.clone());
        self.push(number, None, headers);
    }

    fn push(&mut self, number: i64, change: Option<Value>, headers: OwnedHeaders) {
        let timestamp_ms = self.timestamp_ms.unwrap_or_else(super::now_ms);
        let value = change.map(|change| self.envelope(change, timestamp_ms));
        self.unsent.push(Message { key: self.key(number), value, timestamp_ms, headers });
    }

    fn id(&self, number: i64) -> Value {
        match self.key_type {
            KeyType::Integer => number.into(),
            KeyType::Decimal => BASE64_STANDARD.encode(cents(number).to_be_bytes()).into(),
        }
    }

    fn id_field(&self) -> Value {
        match self.key_type {
            KeyType::Integer => json!({"field": "id", "type": "int64"}),
            KeyType::Decimal => json!({
                "field": "id",
                "type": "bytes",
                "name": "org.apache.kafka.connect.data.Decimal",
                "parameters": {"scale": "2", "connect.decimal.precision": "12"},
            }),
        }
    }

    fn key(&self, number: i64) -> String {
        let name = format!("shop.public.{}.Key", self.table);
        let schema = json!({"type": "struct", "name": name, "fields": [self.id_field()]});
        format!(r#"{{"schema":{schema},"payload":{}}}"#, json!({"id": self.id(number)}))
    }

    fn key_header(&self, name: &str, number: i64) -> OwnedHeaders {
        OwnedHeaders::new().insert(Header { key: name, value: Some(&self.key(number)) })
    }

    fn envelope(&self, mut change: Value, timestamp_ms: i64) -> String {
        change["ts_ms"] = timestamp_ms.into();
        change["source"] = json!({
            "connector": "postgresql",
            "name": "shop",
            "db": "shop",
            "schema": "public",
            "table": self.table,
            "lsn": 24_000_000 + self.seq * 200,
            "ts_ms": timestamp_ms,
        });
        let optional = |name: &str, ty: &str| json!({"field": name, "type": ty, "optional": true});
        let columns = json!([self.id_field(), optional("seq", "int64"), optional("body", "string")]);
        let row = |name: &str| json!({"field": name, "type": "struct", "optional": true, "fields": columns});
        let name = format!("shop.public.{}.Envelope", self.table);
        let fields = [row("before"), row("after"), optional("op", "string")];
        let schema = json!({"type": "struct", "name": name, "fields": fields});
        format!(r#"{{"schema":{schema},"payload":{change}}}"#)
    }
}

fn cents(number: i64) -> i64 {
    number * 250
}

/// Returns once Kafka has them all.
pub fn send(writer: &Writer, topic: &str, messages: &[Message]) {
    for message in messages {
        let mut record = BaseRecord::to(topic)
            .key(message.key.as_bytes())
            .timestamp(message.timestamp_ms)
            .headers(message.headers.clone());
        record.payload = message.value.as_deref().map(str::as_bytes);
        writer.send_record(record);
    }
    writer.flush();
}

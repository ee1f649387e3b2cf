//! An `orders` table of ten mixed columns, as Debezium's PostgreSQL connector would send it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::db::Db;
use super::kafka::Writer;

pub struct Orders {
    pub topic: String,
    pub table: String,
    /// Each live row's `seq`, from which its other columns follow.
    pub rows: BTreeMap<i64, i64>,
    pub seq: i64,
    /// Every change so far, oldest first.
    pub history: Vec<Change>,
    /// New rows are sent as a snapshot's.
    pub is_snapshot: bool,
    /// How often each note's text is repeated.
    pub note_repeats: usize,
    schemas: Option<Schemas>,
    random: fastrand::Rng,
}

#[derive(Clone, Copy)]
#[allow(dead_code, reason = "only the benchmarks read it")]
pub struct Change {
    pub id: i64,
    pub seq: i64,
    /// Debezium's letter for it.
    pub op: char,
    pub lacks_note: bool,
    /// Whether its key had a row before. Some deletes are of keys that had none.
    pub had_row: bool,
}

/// Connect's schemas, as JSON.
struct Schemas {
    key: String,
    value: String,
}

const STATUSES: [&str; 4] = ["placed", "paid", "packed", "shipped"];

pub struct Order {
    pub id: i64,
    pub seq: i64,
    pub customer_id: i64,
    pub status: &'static str,
    pub cents: i32,
    pub weight: f64,
    pub is_gift: bool,
    pub note: String,
    pub due_days: i64,
    pub updated_micros: i64,
}

impl Order {
    pub fn of(id: i64, seq: i64) -> Self {
        let mix = seq.wrapping_mul(0x9E37_79B9) >> 8;
        Self {
            id,
            seq,
            customer_id: id * 7919 % 50_000,
            status: STATUSES[mix as usize % 4],
            cents: seq as i32,
            weight: (mix % 90) as f64 + 0.25,
            is_gift: mix % 7 == 0,
            note: format!("order {id}, parcel {mix:x}"),
            due_days: 20_000 + mix % 365,
            updated_micros: 1_750_000_000_000_000 + seq * 1013,
        }
    }
}

impl Orders {
    pub fn new(topic: &str, table: &str) -> Self {
        Self {
            topic: topic.to_owned(),
            table: table.to_owned(),
            rows: BTreeMap::new(),
            seq: 0,
            history: Vec::new(),
            is_snapshot: false,
            note_repeats: 1,
            schemas: None,
            random: fastrand::Rng::with_seed(1),
        }
    }

    pub fn with_schema(mut self) -> Self {
        let field = |name: &str, ty: &str| json!({"type": ty, "optional": name != "id", "field": name});
        let logical = |name: &str, ty: &str, logical: &str| json!({"type": ty, "optional": true, "name": logical, "version": 1, "field": name});
        let mut total = logical("total", "bytes", "org.apache.kafka.connect.data.Decimal");
        total["parameters"] = json!({"scale": "2", "connect.decimal.precision": "12"});
        let columns = [
            field("id", "int64"),
            field("seq", "int64"),
            field("customer_id", "int32"),
            field("status", "string"),
            total,
            field("weight", "double"),
            field("is_gift", "boolean"),
            field("note", "string"),
            logical("due", "int32", "io.debezium.time.Date"),
            logical("updated_at", "int64", "io.debezium.time.MicroTimestamp"),
        ];
        let record = |name: &str, fields: serde_json::Value, field: &str| json!({"type": "struct", "fields": fields, "optional": true, "name": name, "field": field});
        let name = |part: &str| format!("shop.public.{}.{part}", self.table);
        let text = ["version", "connector", "name", "snapshot", "db", "sequence", "schema", "table"]
            .map(|name| field(name, "string"));
        let numbers = ["ts_ms", "ts_us", "ts_ns", "txId", "lsn", "xmin"].map(|name| field(name, "int64"));
        let transaction = json!([
            field("id", "string"),
            field("total_order", "int64"),
            field("data_collection_order", "int64")
        ]);
        let envelope = json!([
            record(&name("Value"), json!(columns), "before"),
            record(&name("Value"), json!(columns), "after"),
            record(
                "io.debezium.connector.postgresql.Source",
                json!([&text[..], &numbers].concat()),
                "source"
            ),
            record("event.block", transaction, "transaction"),
            field("op", "string"),
            field("ts_ms", "int64"),
        ]);
        let whole = |part: &str, fields| {
            json!({"type": "struct", "fields": fields, "optional": false, "name": name(part)}).to_string()
        };
        self.schemas =
            Some(Schemas { key: whole("Key", json!([columns[0]])), value: whole("Envelope", envelope) });
        self
    }

    pub fn upsert(&mut self, writer: &Writer, id: i64) {
        self.change(writer, id, false);
    }

    /// If it is an update, it has the placeholder for its note.
    #[allow(dead_code, reason = "only the benchmarks send it")]
    pub fn upsert_without_note(&mut self, writer: &Writer, id: i64) {
        self.change(writer, id, self.rows.contains_key(&id));
    }

    pub fn order(&self, id: i64, seq: i64) -> Order {
        let order = Order::of(id, seq);
        Order { note: order.note.repeat(self.note_repeats), ..order }
    }

    fn change(&mut self, writer: &Writer, id: i64, lacks_note: bool) {
        self.seq += 1;
        let op = match self.rows.insert(id, self.seq) {
            Some(_) => 'u',
            None if self.is_snapshot => 'r',
            None => 'c',
        };
        self.history.push(Change { id, seq: self.seq, op, lacks_note, had_row: op == 'u' });
        let Order { id, seq, customer_id, status, cents, weight, is_gift, note, due_days, updated_micros } =
            self.order(id, self.seq);
        let note = if lacks_note { "__debezium_unavailable_value" } else { &note };
        let total = BASE64_STANDARD.encode(cents.to_be_bytes());
        let after = format!(
            r#"{{"id":{id},"seq":{seq},"customer_id":{customer_id},"status":"{status}","total":"{total}","weight":{weight},"is_gift":{is_gift},"note":"{note}","due":{due_days},"updated_at":{updated_micros}}}"#,
        );
        self.send(writer, id, op, "null", &after);
    }

    pub fn delete(&mut self, writer: &Writer, id: i64) {
        self.seq += 1;
        let had_row = self.rows.remove(&id).is_some();
        self.history.push(Change { id, seq: self.seq, op: 'd', lacks_note: false, had_row });
        self.send(writer, id, 'd', &format!(r#"{{"id":{id}}}"#), "null");
    }

    fn send(&self, writer: &Writer, id: i64, op: char, before: &str, after: &str) {
        let lsn = 24_000_000 + self.seq * 200;
        let now = writer.timestamp_ms.unwrap_or_else(super::now_ms);
        let table = json!(self.table);
        let mut key = format!(r#"{{"id":{id}}}"#);
        let mut value = format!(
            r#"{{"before":{before},"after":{after},"source":{{"version":"3.7.1.Final","connector":"postgresql","name":"shop","ts_ms":{now},"snapshot":"{}","db":"shop","sequence":"[\"{}\",\"{lsn}\"]","ts_us":{now}000,"ts_ns":{now}000000,"schema":"public","table":{table},"txId":{},"lsn":{lsn},"xmin":null}},"transaction":null,"op":"{op}","ts_ms":{now}}}"#,
            op == 'r',
            lsn - 200,
            self.seq / 10,
        );
        if let Some(schemas) = &self.schemas {
            key = with_schema(&schemas.key, &key);
            value = with_schema(&schemas.value, &value);
        }
        writer.send(&self.topic, &key, Some(value.as_bytes()));
    }

    pub fn insert(&mut self, writer: &Writer, ids: std::ops::Range<i64>) {
        for id in ids {
            self.upsert(writer, id);
        }
        writer.flush();
    }

    /// Changes to uniformly random keys below `keys`, one in twenty a delete.
    pub fn churn(&mut self, writer: &Writer, changes: usize, keys: i64) {
        self.queue_churn(writer, changes, keys);
        writer.flush();
    }

    /// The same, without waiting for the broker.
    pub fn queue_churn(&mut self, writer: &Writer, changes: usize, keys: i64) {
        for _ in 0..changes {
            let id = self.random.i64(0..keys);
            if self.random.u8(..20) == 0 { self.delete(writer, id) } else { self.upsert(writer, id) }
        }
    }

    pub fn is_mirrored(&self, db: &Db) -> bool {
        let has_schema = self.schemas.is_some();
        let expected = self.rows.iter().map(|(id, seq)| {
            let total = if has_schema {
                format!("{}.{:02}", seq / 100, seq % 100)
            } else {
                BASE64_STANDARD.encode((*seq as i32).to_be_bytes())
            };
            format!("{id}|{seq}|{}|{total}", id * 7919 % 50_000)
        });
        db.try_rows(&format!("SELECT id, seq, customer_id, total FROM \"{}\" ORDER BY id", self.table))
            .is_ok_and(|rows| rows.into_iter().eq(expected))
    }
}

fn with_schema(schema: &str, payload: &str) -> String {
    format!(r#"{{"schema":{schema},"payload":{payload}}}"#)
}

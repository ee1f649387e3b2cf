//! A workload's changes once more, as Debezium's Avro, with its schemas in a real registry.

use serde_json::{Value, json};

use crate::support::now_ms;
use crate::support::orders::{Change, Order};
use crate::support::registry::Registry;
use crate::workload::{PARTITIONS, Workload, bulk_writer};

/// A message in Confluent's framing.
struct Datum(Vec<u8>);

struct Schemas {
    key: Value,
    value: Value,
}

/// Sends the workload's changes to a new topic, and returns that topic's name.
pub fn transcribe(Workload { source, orders, .. }: &Workload, registry: &Registry) -> String {
    let topic = source.orders("avro", PARTITIONS).topic;
    let writer = bulk_writer(source);
    let schemas = schemas();
    let key_id = register(registry, &format!("{topic}-key"), &schemas.key);
    let value_id = register(registry, &format!("{topic}-value"), &schemas.value);
    for &Change { id, seq, op, .. } in &orders.history {
        let now = now_ms();
        let mut key = Datum::new(key_id);
        key.long(id);
        let mut value = Datum::new(value_id);
        if op == 'd' {
            // `before` holds the id and nine nulls, and `after` is null.
            value.some().long(id);
            for _ in 0..9 {
                value.null();
            }
            value.null();
        } else {
            value.null().some().order(&Order::of(id, seq));
        }
        let lsn = 24_000_000 + seq * 200;
        let sequence = format!(r#"["{}","{lsn}"]"#, lsn - 200);
        for text in [
            "3.7.1.Final",
            "postgresql",
            "shop",
            if op == 'r' { "true" } else { "false" },
            "shop",
            &sequence,
            "public",
            "orders",
        ] {
            value.some().bytes(text);
        }
        for number in [now, now * 1000, now * 1_000_000, seq / 10, lsn] {
            value.some().long(number);
        }
        value.bytes([op as u8]).long(now);
        writer.send_bytes(&topic, &key.0, Some(&value.0));
    }
    writer.flush();
    topic
}

fn schemas() -> Schemas {
    let field = |name: &str, ty: Value| json!({"name": name, "type": ty});
    let optional = |name: &str, ty: Value| field(name, json!(["null", ty]));
    let record = |name: &str, fields: &[Value]| json!({"type": "record", "name": name, "fields": fields});
    let id = [field("id", json!("long"))];
    let others = [
        optional("seq", json!("long")),
        optional("customer_id", json!("int")),
        optional("status", json!("string")),
        optional("total", json!({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2})),
        optional("weight", json!("double")),
        optional("is_gift", json!("boolean")),
        optional("note", json!("string")),
        optional("due", json!({"type": "int", "connect.name": "io.debezium.time.Date"})),
        optional("updated_at", json!({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"})),
    ];
    let texts = ["version", "connector", "name", "snapshot", "db", "sequence", "schema", "table"]
        .map(|name| optional(name, json!("string")));
    let numbers = ["ts_ms", "ts_us", "ts_ns", "txId", "lsn"].map(|name| optional(name, json!("long")));
    let envelope = [
        optional("before", record("Value", &[&id[..], &others].concat())),
        optional("after", json!("Value")),
        field("source", record("Source", &[&texts[..], &numbers].concat())),
        field("op", json!("string")),
        field("ts_ms", json!("long")),
    ];
    Schemas { key: record("Key", &id), value: record("Envelope", &envelope) }
}

fn register(registry: &Registry, subject: &str, schema: &Value) -> u32 {
    let request = reqwest::blocking::Client::new()
        .post(format!("{}/subjects/{subject}/versions", registry.url))
        .header("content-type", "application/json")
        .body(json!({"schema": schema.to_string()}).to_string());
    let reply: Value = serde_json::from_reader(request.send().unwrap()).unwrap();
    reply["id"].as_u64().unwrap_or_else(|| panic!("{reply}")) as u32
}

impl Datum {
    fn new(schema_id: u32) -> Self {
        Self([&[0][..], &schema_id.to_be_bytes()].concat())
    }

    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn long(&mut self, value: i64) -> &mut Self {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.raw(&[zigzag as u8])
    }

    fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.long(bytes.as_ref().len() as i64).raw(bytes.as_ref())
    }

    fn null(&mut self) -> &mut Self {
        self.long(0)
    }

    fn some(&mut self) -> &mut Self {
        self.long(1)
    }

    fn order(&mut self, order: &Order) {
        self.long(order.id).some().long(order.seq).some().long(order.customer_id).some().bytes(order.status);
        self.some().bytes(order.cents.to_be_bytes()).some().raw(&order.weight.to_le_bytes());
        self.some().raw(&[order.is_gift.into()]).some().bytes(&order.note);
        self.some().long(order.due_days).some().long(order.updated_micros);
    }
}

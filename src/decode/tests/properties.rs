//! Every decoder gives back the row that was put in, and survives any damage to it.

use apache_avro::types::Value as Avro;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use num_bigint::BigInt;
use proptest::prelude::*;
use proptest::test_runner::{Config as Runner, RngSeed, TestRunner};
use serde_json::json;

use super::*;

const AVRO_ROW: &str = r#"{"type":"record","name":"Value","fields":[{"name":"bytes","type":"bytes"},{"name":"id","type":"long"},
    {"name":"sum","type":{"type":"bytes","logicalType":"decimal","precision":39,"scale":2}},{"name":"text","type":["null","string"]}]}"#;
const DECLARED: [&str; 3] =
    ["table.key=id", "table.column.bytes.type=bytes", "table.column.sum.type=decimal(39,2)"];

#[derive(Clone, Debug)]
struct SampleRow {
    id: i64,
    text: String,
    bytes: Vec<u8>,
    cents: i128,
}

impl SampleRow {
    fn sum(&self) -> String {
        let cents = self.cents.unsigned_abs();
        format!("{}{}.{:02}", if self.cents < 0 { "-" } else { "" }, cents / 100, cents % 100)
    }

    fn unscaled(&self) -> Vec<u8> {
        BigInt::from(self.cents).to_signed_bytes_be()
    }

    /// `sum` is JSON text, since it may be a number that no float holds.
    fn json(&self, sum: &str) -> String {
        format!(
            r#"{{"bytes":"{}","id":{},"sum":{sum},"text":{}}}"#,
            BASE64_STANDARD.encode(&self.bytes),
            self.id,
            json!(self.text)
        )
    }

    fn connect_json(&self) -> String {
        self.json(&format!("{:?}", BASE64_STANDARD.encode(self.unscaled())))
    }

    fn avro(&self) -> Avro {
        let sum = Avro::Bytes(self.unscaled());
        record([
            ("bytes", self.bytes.clone().into()),
            ("id", self.id.into()),
            ("sum", sum),
            ("text", self.text.clone().into()),
        ])
    }
}

fn avro_envelope() -> String {
    let source = r#"{"type":"record","name":"Source","fields":[{"name":"table","type":"string"}]}"#;
    format!(
        r#"{{"type":"record","name":"Envelope","fields":[{{"name":"after","type":["null",{AVRO_ROW}]}},
            {{"name":"source","type":{source}}},{{"name":"op","type":"string"}}]}}"#
    )
}

fn holds_for(encode: impl Fn(&SampleRow) -> Vec<u8>) {
    let sources = (any::<i64>(), "(?s).{0,12}", any::<Vec<u8>>(), any::<i128>(), 0..127u32)
        .prop_map(|(id, text, bytes, cents, shift)| SampleRow { id, text, bytes, cents: cents >> shift });
    let damage = prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index, u8)>(), 1..4);
    let mut runner = TestRunner::new(Runner {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Runner::default()
    });
    let checked = runner.run(&(sources, damage), |(source, damage)| {
        let mut decoder = decoder_with(&DECLARED, &[AVRO_ROW.into(), avro_envelope()]);
        let mut message = encode(&source);
        let expected = format!(
            " rows bytes={:02x?} id={} sum={} text={}",
            source.bytes,
            source.id,
            source.sum(),
            source.text
        );
        let found = outcome(&mut decoder, "", &message);
        prop_assert!(found.ends_with(&expected), "{found}\n{expected}");
        for (to, from, byte) in damage {
            let length = message.len();
            message[to.index(length)] = if byte % 2 == 0 { byte } else { message[from.index(length)] };
            // This checks that a refused message adds nothing.
            outcome(&mut decoder, "", &message);
        }
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn debezium_json() {
    holds_for(|row| {
        format!(r#"{{"op":"c","source":{{"table":"rows"}},"after":{}}}"#, row.connect_json()).into()
    });
}

#[test]
fn debezium_avro() {
    let source = record([("table", "rows".into())]);
    holds_for(|row| {
        framed(
            2,
            &avro_envelope(),
            record([("after", row.avro()), ("source", source.clone()), ("op", "c".into())]),
        )
    });
}

#[test]
fn debezium_flattened() {
    let decimal = json!({"field": "sum", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}});
    let field = |name: &str, ty: &str| json!({"field": name, "type": ty});
    let fields = [field("bytes", "bytes"), field("id", "int64"), decimal, field("text", "string")];
    let schema = json!({"type": "struct", "name": "s.p.rows.Value", "fields": fields});
    holds_for(|row| format!(r#"{{"schema":{schema},"payload":{}}}"#, row.connect_json()).into());
}

#[test]
fn canal() {
    holds_for(|row| {
        let latin1: String = row.bytes.iter().map(|&byte| char::from(byte)).collect();
        let data = json!({"bytes": latin1, "id": row.id.to_string(), "sum": row.sum(), "text": row.text});
        let types = json!({"bytes": "blob", "id": "bigint", "sum": "decimal(39,2)", "text": "text"});
        json!({"table": "rows", "isDdl": false, "type": "INSERT", "data": [data], "mysqlType": types})
            .to_string()
            .into()
    });
}

#[test]
fn maxwell() {
    holds_for(|row| {
        format!(r#"{{"database":"d","table":"rows","type":"insert","ts":1,"data":{}}}"#, row.json(&row.sum()))
            .into()
    });
}

#[test]
fn plain_json() {
    holds_for(|row| row.json(&row.sum()).into());
}

#[test]
fn plain_avro() {
    holds_for(|row| framed(1, AVRO_ROW, row.avro()));
}

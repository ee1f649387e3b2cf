//! Public CDC samples, applied forwards and backwards at their own offsets. They are not part of the
//! project: `FRESHET_SAMPLES` names their folder, whose `SOURCES.md` gives the results that are expected.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::dump::Dump;
use crate::config::Config;
use crate::decode::{Decoder, Registry};
use crate::index::tests::Scratch;
use crate::model::{Offset, OwnedRecord, TopicNumber, Value};

/// A file, its key unless the messages name it, how many of its records to apply, the rows that then
/// remain, and conditions that exactly one row each must meet.
type Case = (&'static str, &'static str, usize, i64, &'static [&'static str]);

const ALL: usize = usize::MAX;
const ORDERS: &[&str] = &["order_id = 2", "order_id = 3"];
const CASES: &[Case] = &[
    (
        "debezium-json/mysql-products.jsonl",
        "id",
        ALL,
        10,
        &[
            "id = 106 AND description = '18oz carpenter hammer'",
            "id = 107 AND weight = 5.099999904632568",
            "id = 110 AND weight = 0.5",
        ],
    ),
    ("debezium-json/postgres-orders-bad-key.tsv", "order_id", ALL, 3, &["order_id = 1 AND product_id = 3"]),
    (
        "debezium-json/mysql-lineitem.jsonl",
        "L_ORDERKEY,L_LINENUMBER",
        ALL,
        3,
        &[r#""L_ORDERKEY" = 56165"#, r#""L_ORDERKEY" = 56166 AND "L_LINENUMBER" = 2"#],
    ),
    (
        "debezium-json/mysql-added-columns.jsonl",
        "id",
        ALL,
        5,
        &["id = 102", "id = 103 AND age = 18", "id = 104", "id = 105 AND address = 'Beijing'", "id = 107"],
    ),
    ("debezium-json/sqlserver-types.jsonl", "id", ALL, 1, &["f35 = 20073 AND f39 = 1734382927000000000"]),
    ("debezium-json-schema/postgres-types-toast-keychange.tsv", "", ALL, 0, &[]),
    (
        "debezium-json-schema/postgres-types-toast-keychange.tsv",
        "",
        3,
        1,
        &["i = 1 AND NOT bl AND length(t) > 1000"],
    ),
    (
        "debezium-json-schema/postgres-types-toast-keychange.tsv",
        "",
        6,
        1,
        &["i = 2 AND length(t) > 1000 AND numeric_5_2 = '123.67'"],
    ),
    (
        "debezium-json-schema/postgres-time.tsv",
        "",
        ALL,
        4,
        &[
            "id = 1 AND t_timestamp_without_tz = '2022-08-28T19:49:47.749906'",
            "id = 2 AND t_timestamp_without_tz = '2022-08-28T19:49:47.7499'",
        ],
    ),
    ("debezium-json-schema/postgres-replica-identity-full.tsv", "", ALL, 0, &[]),
    ("debezium-json-schema/postgres-replica-identity-full.tsv", "", 1, 1, &["val = 'ururu'"]),
    (
        "debezium-json-schema/mysql-all-types-numeric-decimal.jsonl",
        "_id",
        ALL,
        1,
        &[
            "CAST(_numeric AS text) = '12345.110' AND _big_decimal = '2222222222222222300000001111.1234567890'",
            "_date = '2023-03-23' AND _datetime6 = '2023-03-23T14:30:05.123456'",
        ],
    ),
    (
        "debezium-json-schema/mysql-all-types-string-decimal.tsv",
        "",
        ALL,
        2,
        &[
            "_id = 1 AND _fixed = '123456789876543212345678987654321.110'",
            "_id = 2 AND _serial = '50000000000'",
        ],
    ),
    (
        "debezium-json-schema/mysql-orders-v2.7.tsv",
        "",
        ALL,
        1,
        &["order_number = 10004 AND order_date = '2016-02-21'"],
    ),
    ("debezium-json-schema/control-schema-change.jsonl", "", ALL, 0, &[]),
    ("debezium-json-schema/control-transaction-end.jsonl", "", ALL, 0, &[]),
    (
        "debezium-flattened/postgres-orders.jsonl",
        "id",
        ALL,
        1,
        &["id = 10003 AND quantity = 2 AND order_date = '2016-02-19'"],
    ),
    (
        "debezium-flattened/postgres-geometry.jsonl",
        "id",
        ALL,
        1,
        &["CAST(g ->> 'srid' AS text) = '123' AND h IS NULL"],
    ),
    ("debezium-avro/orders-delete.avrojson.tsv", "", ALL, 2, ORDERS),
    ("debezium-avro/orders-delete.DERIVED.hex.tsv", "", ALL, 2, ORDERS),
    ("debezium-avro/orders-compacted.avrojson.tsv", "", ALL, 2, ORDERS),
    (
        "canal-json/products.jsonl",
        "",
        ALL,
        8,
        &[
            "id = 101 AND CAST(weight AS text) = '5.17'",
            "id = 107 AND CAST(weight AS text) = '5.1'",
            "id = 104",
            "id = 110",
        ],
    ),
    (
        "canal-json/all-types.jsonl",
        "",
        ALL,
        2,
        &[
            "CAST(_numeric AS text) = '12345.110' AND _datetime6 = '2023-03-23T14:30:05.123456'",
            "_enum = 'value1' AND _set = 'a,b' AND length(_point) = 25",
        ],
    ),
    (
        "canal-json/added-columns.jsonl",
        "pt,_id",
        ALL,
        8,
        &[
            "pt = 2 AND _id = 3 AND v2 = 30000000000",
            "pt = 2 AND _id = 8 AND v1 = 'very long string'",
            "pt = 1 AND _id = 9 AND v3 = '99999.999' AND v5 = 9.00000000009",
        ],
    ),
    ("canal-json/key-change.jsonl", "v1", ALL, 0, &[]),
    ("canal-json/key-change.jsonl", "v1", 2, 2, &["v1 = 5", "v1 = 7"]),
    ("maxwell/products.jsonl", "id", ALL, 8, &["id = 101 AND weight = 5.17", "id = 104", "id = 110"]),
    (
        "maxwell/added-columns.jsonl",
        "",
        ALL,
        5,
        &["id = 102", "id = 103", "id = 104 AND age = 24", "id = 105 AND address = 'Beijing'", "id = 107"],
    ),
];

fn folder() -> PathBuf {
    std::env::var_os("FRESHET_SAMPLES").expect("set FRESHET_SAMPLES to the samples' folder").into()
}

/// The records, and the Avro schemas that they use.
fn read(path: &Path) -> (Vec<OwnedRecord>, Vec<String>) {
    let text = std::fs::read_to_string(path).unwrap();
    let name = path.to_string_lossy();
    if !name.contains("debezium-avro/") {
        let mut dump = Dump::new(text.as_bytes(), usize::MAX);
        return (
            std::iter::from_fn(|| dump.next_entry().unwrap()).map(|entry| entry.record).collect(),
            Vec::new(),
        );
    }
    let mut lines = text.lines().map(|line| <[&str; 2]>::from(line.split_once('\t').unwrap_or((line, ""))));
    let schemas = lines.next().unwrap();
    let encode = |part: usize, text: &str| {
        if name.contains(".hex.") {
            hex::decode(text).unwrap()
        } else {
            from_avro_json(part as u8 + 1, schemas[part], text)
        }
    };
    let records = lines.map(|parts| {
        let [key, value] =
            [0, 1].map(|part| (!parts[part].trim().is_empty()).then(|| encode(part, parts[part])));
        OwnedRecord { key, value, ..OwnedRecord::default() }
    });
    (records.collect(), schemas.map(String::from).into())
}

/// Avro's JSON encoding wraps a union's value in the name of its type, which `resolve` finds by itself.
fn from_avro_json(id: u8, schema: &str, text: &str) -> Vec<u8> {
    fn unwrapped(json: Json) -> Json {
        let Json::Object(members) = json else { return json };
        let is_type =
            |name: &String| name.contains('.') || ["int", "long", "string"].contains(&name.as_str());
        let members: serde_json::Map<_, _> =
            members.into_iter().map(|(name, value)| (name, unwrapped(value))).collect();
        members
            .iter()
            .find(|(name, _)| is_type(name))
            .map_or(members.clone().into(), |(_, value)| value.clone())
    }
    let value = apache_avro::types::Value::try_from(unwrapped(serde_json::from_str(text).unwrap())).unwrap();
    crate::decode::tests::framed(id, schema, value)
}

/// Returns the table's rows.
fn check(
    scratch: &Scratch,
    &(file, key, records, rows, conditions): &Case,
    backwards: bool,
) -> Vec<Vec<Value<'static>>> {
    let (mut all, schemas) = read(&folder().join(file));
    all.truncate(records);
    for (offset, record) in (0..).zip(&mut all) {
        record.offset = Offset(offset);
        record.timestamp_ms = Some(1 + offset);
    }
    if backwards {
        all.reverse();
    }
    let mut properties = vec!["table.name=t".to_owned()];
    if !key.is_empty() {
        properties.push(format!("table.key={key}"));
    }
    let settings = Config::load(None, &properties).unwrap().topic("", &Default::default()).table;
    let mut index = scratch.open();
    let registry = Registry::preloaded(&schemas).unwrap();
    let mut decoder = Decoder::new("topic", TopicNumber(2), &settings, Vec::new(), &registry);
    let mut tablets = Vec::new();
    // A dump has lost the headers that link the halves of a key change, so those must share a batch.
    for batch in all.chunks(if file.contains("keychange") { ALL } else { 1 }) {
        for record in batch {
            decoder.decode(&record.borrowed()).expect(file);
        }
        tablets = decoder.take();
        crate::index::tests::prepare(&mut index, &tablets, &settings).expect(file);
        index.transact(|tx| tx.rows().write(&tablets)).expect(file);
    }
    let Some(shape) = index.read(|tx| tx.ledger().catalog().shapes_of("topic")).unwrap().pop() else {
        assert!(file.contains("control-") && tablets.is_empty(), "{file}");
        return Vec::new();
    };
    let mut query = |sql: String| index.read(|tx| tx.query(&sql, &[])).expect(file);
    for (condition, count) in conditions.iter().map(|condition| (*condition, 1)).chain([("true", rows)]) {
        assert_eq!(
            query(format!("SELECT count(*) FROM t WHERE {condition}")),
            [[count.into()]],
            "{file}: {condition}"
        );
    }
    let mut columns: Vec<_> =
        shape.columns.iter().map(|column| format!("CAST(\"{}\" AS text)", column.name)).collect();
    columns.sort();
    query(format!("SELECT {0} FROM t ORDER BY {0}", columns.join(", ")))
}

fn check_all(scratch: fn() -> Scratch) {
    let folders = folder().read_dir().unwrap().filter_map(|entry| entry.unwrap().path().read_dir().ok());
    for file in folders.flatten().map(|entry| entry.unwrap().path()) {
        assert!(CASES.iter().any(|case| file.ends_with(case.0)), "{} has no case", file.display());
    }
    for case in CASES {
        assert_eq!(check(&scratch(), case, false), check(&scratch(), case, true), "{}", case.0);
    }
}

#[test]
#[ignore = "needs the samples"]
fn on_sqlite() {
    check_all(Scratch::sqlite);
}

#[test]
#[ignore = "needs the samples and PostgreSQL"]
fn on_postgres() {
    check_all(Scratch::postgres);
}

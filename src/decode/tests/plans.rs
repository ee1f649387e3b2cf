//! A decoder gives the same results with plans as without, whatever is done to the messages.

use apache_avro::types::Value as Avro;
use itertools::Itertools;

use super::*;
use crate::decode::plans::Plans;

const SCHEMA: &str = r#"{"type":"struct","name":"s.p.TABLE.Envelope","fields":[{"type":"struct","field":"after","fields":[
    {"type":"int32","field":"id"},{"type":"string","field":"name"},{"type":"double","field":"weight"},
    {"type":"bytes","field":"sum","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}},
    {"type":"array","field":"list","items":{"type":"double"}}]},{"type":"string","field":"op"}]}"#;
const KEY_SCHEMA: &str =
    r#"{"type":"struct","name":"s.p.TABLE.Key","fields":[{"type":"int32","field":"id"}]}"#;
const ENVELOPE: &str = r#"{"before":null,"after":{"id":ID,"name":"a","weight":1.5,"sum":"AxY=","list":[1.0]},"source":{"version":"3.7.1",
    "connector":"postgresql","name":"s","ts_ms":7,"snapshot":"false","db":"d","schema":"p","table":"TABLE","lsn":ID},
    "transaction":{"id":"5:9","data_collection_order":1},"op":"u","ts_ms":8}"#;

/// What is replaced in a message or its key, and by what.
const DAMAGE: &[(&str, &[&str])] = &[
    (
        r#""op":"u""#,
        &[r#""op":"c""#, r#""op":"r""#, r#""op":"d""#, r#""op":"t""#, r#""op":"\u0075""#, r#""op":null"#],
    ),
    (r#""before":null"#, &[r#""before":{"id":0,"name":"b"}"#, r#""before":3"#]),
    (
        r#""name":"a""#,
        &[
            r#""name":"__debezium_unavailable_value""#,
            r#""name":null"#,
            r#""name":"\ud800""#,
            r#""nome":"a""#,
            r#""id":4"#,
        ],
    ),
    (
        r#""weight":1.5"#,
        &[
            r#""weight":"much""#,
            r#""weight":1e3"#,
            r#""weight":2"#,
            r#""weight":01"#,
            r#""weight":1,"more":2"#,
        ],
    ),
    (r#""sum":"AxY=","#, &[r#""sum":"7.9","#, r#""sum":{},"#, ""]),
    ("[1.0]", &["null", "[", "[95,95]"]),
    (
        r#"{"id":"#,
        &[
            r#"{"id":null,"was":"#,
            r#"{"name":"a","id":"#,
            r#"{"__dbz__physicalTableIdentifier":"x","id":"#,
            r#"{"id":3000000000"#,
        ],
    ),
    (r#""postgresql""#, &[r#""mysql""#, r#""spanner","value_capture_type":"NEW_VALUES""#]),
    (r#""db":"d""#, &[r#""db":"e""#, r#""db":"","keyspace":"k""#]),
    (r#""false""#, &[r#""true""#, r#""last""#, r#""incremental""#, "null"]),
    (r#""3.7.1""#, &[r#""2.7.4""#]),
    (r#"{"id":"5:9","data_collection_order":1}"#, &["null", r#"{"id":"x","data_collection_order":2}"#]),
    (r#""ts_ms":7"#, &[r#""ts_ms":-7"#, r#""ts_ms":"7""#, r#""ts_ms":7,"ts_ms":6"#]),
];

const PROPERTIES: &[&[&str]] = &[
    &[],
    &["table.key=id"],
    &["table.key=name", "table.column.name.if.null=none"],
    &["table.name=merged"],
    &["column.exclude.list=weight", "table.exclude.list=b"],
    &["table.filter=weight > 1.5", "table.column.name.mask=redact"],
];

fn damaged(mut text: String, random: &mut fastrand::Rng) -> String {
    while random.u8(..4) == 0 {
        let (old, new) = random.choice(DAMAGE).unwrap();
        text = text.replacen(old, random.choice(*new).unwrap(), 1);
    }
    text
}

/// All that can be known of the changes that wait.
fn taken(decoder: &mut Decoder) -> String {
    let counts = (
        decoder.rows(),
        decoder.bytes(),
        decoder.tables(),
        decoder.take_zero_dates(),
        decoder.ask_to_take(),
        decoder.take_has_snapshot_rows(),
    );
    let describe = |tablet: &Tablet| {
        let rows = (0..tablet.rows()).map(|row| {
            let values = (0..tablet.shape().columns.len()).map(|at| tablet.value(at, row)).collect_vec();
            format!("{:?}", (tablet.op(row), tablet.version(row), tablet.link(row), tablet.mask(row), values))
        });
        format!("{:?}", (tablet.shape(), tablet.suspicions(), rows.collect_vec()))
    };
    format!("{counts:?} {}", decoder.take().iter().map(describe).join("\n"))
}

/// The second decoder has its plans taken away.
fn assert_alike([planning, plain]: [&mut Decoder; 2], record: &Record<'_>, takes: bool, seed: u64) {
    plain.plans = Plans::default();
    let [fast, slow] =
        [planning, plain].map(|it| format!("{:?} {:?}", it.decode_marked(record), takes.then(|| taken(it))));
    let [key, value] = [record.key, record.value].map(|bytes| bytes.unwrap_or_default().escape_ascii());
    assert_eq!(fast, slow, "seed {seed}: {key} {value}");
}

#[test]
fn plans_change_no_result() {
    let mut hits = 0;
    for (seed, (properties, has_schema)) in
        (0..).zip(PROPERTIES.iter().cartesian_product([true, false]).cycle().take(120))
    {
        let mut random = fastrand::Rng::with_seed(seed);
        let [mut planning, mut plain] = [(); 2].map(|()| decoder(properties));
        for offset in 0..300 {
            let table = random.choice(["a", "a", "a", "b"]).unwrap();
            let id = random.u8(..9).to_string();
            let mut value = damaged(ENVELOPE.replace("ID", &id), &mut random);
            if has_schema {
                value = format!(r#"{{"schema":{SCHEMA},"payload":{value}}}"#);
            }
            let value = value.replace("TABLE", table);
            let mut key = damaged(format!(r#"{{"id":{id}}}"#), &mut random);
            if has_schema {
                key = format!(r#"{{"schema":{KEY_SCHEMA},"payload":{key}}}"#).replace("TABLE", table);
            }
            let old_key = ("__debezium.oldkey".to_owned(), Some(br#"{"id":77}"#.to_vec()));
            let headers: Vec<Header> = (random.u8(..4) == 0).then_some(old_key).into_iter().collect();
            let record = Record {
                partition: 0,
                offset: Offset(offset),
                timestamp_ms: random.bool().then_some(9),
                key: (random.u8(..20) > 0).then_some(key.as_bytes()),
                value: (random.u8(..20) > 0).then_some(value.as_bytes()),
                headers: &headers,
            };
            assert_alike([&mut planning, &mut plain], &record, random.u8(..3) == 0, seed);
        }
        hits += planning.plans.hits;
    }
    assert!(hits > 3000, "only {hits} records went by a plan");
}

const AVRO_SCHEMA: &str = r#"{"type":"record","name":"Envelope","fields":[
    {"name":"before","type":["null",{"type":"record","name":"Value","fields":[{"name":"id","type":"int"},
        {"name":"name","type":["null","string"]},{"name":"weight","type":"WEIGHT"},{"name":"nothing","type":"null"},
        {"name":"list","type":["null",{"type":"array","items":"double"}]}]}]},
    {"name":"after","type":["null","Value"]},
    {"name":"source","type":{"type":"record","name":"Source","fields":[{"name":"version","type":"string"},
        {"name":"connector","type":"string"},{"name":"ts_ms","type":"long"},{"name":"snapshot","type":["null","string"]},
        {"name":"table","type":"string"},{"name":"lsn","type":["null","long"]}]}},
    {"name":"transaction","type":["null",{"type":"record","name":"Block","fields":[{"name":"id","type":"string"},
        {"name":"data_collection_order","type":"long"}]}]},
    {"name":"op","type":"string"},{"name":"ts_ms","type":["null","long"]}]}"#;
const AVRO_KEY_SCHEMA: &str = r#"{"type":"record","name":"Key","fields":[{"name":"NAME","type":"int"}]}"#;

/// Mostly the first.
fn usually<T, const N: usize>(random: &mut fastrand::Rng, choices: [T; N]) -> T {
    let at = if random.u8(..8) == 0 { random.usize(..N) } else { 0 };
    choices.into_iter().nth(at).unwrap()
}

fn avro_envelope(id: i32, random: &mut fastrand::Rng) -> Avro {
    let text = |text: &str| Avro::String(text.into());
    let row = |random: &mut fastrand::Rng| {
        record([
            ("id", Avro::Int(id)),
            ("name", usually(random, [text("a"), text("b"), text(MARKER), Avro::Null])),
            ("weight", Avro::Float(usually(random, [5.17, 1.0, f32::NAN]))),
            ("nothing", Avro::Null),
            ("list", usually(random, [Avro::Array(vec![Avro::Double(1.0)]), Avro::Null])),
        ])
    };
    let before = row(random);
    let after = row(random);
    let source = record([
        ("version", text(usually(random, ["3.7.1", "2.7.4"]))),
        ("connector", text(usually(random, ["postgresql", "mysql"]))),
        ("ts_ms", Avro::Long(random.i64(-1..9))),
        ("snapshot", usually(random, [text("false"), text("true"), text("incremental"), Avro::Null])),
        ("table", text(usually(random, ["a", "b"]))),
        ("lsn", usually(random, [Avro::Long(id.into()), Avro::Null])),
    ]);
    let block = record([("id", text("5:9")), ("data_collection_order", Avro::Long(random.i64(0..3)))]);
    record([
        ("before", usually(random, [Avro::Null, before])),
        ("after", usually(random, [after, Avro::Null])),
        ("source", source),
        ("transaction", usually(random, [block, Avro::Null])),
        ("op", text(usually(random, ["u", "c", "r", "r", "d", "t", "x"]))),
        ("ts_ms", usually(random, [Avro::Long(8), Avro::Null])),
    ])
}

/// Now and then it changes, adds or drops a byte.
fn damaged_bytes(mut bytes: Vec<u8>, random: &mut fastrand::Rng) -> Vec<u8> {
    let at = random.usize(..bytes.len());
    match random.u8(..24) {
        0 => bytes[at] = usually(random, [1, 0, 2, 0x80, 0xFF]),
        1 => bytes[at] = random.u8(..),
        2 => bytes.push(0),
        3 => drop(bytes.remove(at)),
        _ => {}
    }
    bytes
}

#[test]
fn plans_change_no_result_in_avro() {
    let values = ["float", "double"].map(|ty| AVRO_SCHEMA.replace("WEIGHT", ty));
    let key_names = ["id", "other", "__dbz__physicalTableIdentifier"];
    let schemas = [&values[..], &key_names.map(|name| AVRO_KEY_SCHEMA.replace("NAME", name))].concat();
    let mut hits = 0;
    for (seed, properties) in (0..).zip(PROPERTIES.iter().cycle().take(36)) {
        let mut random = fastrand::Rng::with_seed(seed);
        let [mut planning, mut plain] = [(); 2].map(|()| decoder_with(properties, &schemas));
        for offset in 0..300 {
            let id = random.i32(0..200);
            let at = usually(&mut random, [0, 0, 0, 1]);
            let value = framed(at as u8 + 1, &schemas[at], avro_envelope(id, &mut random));
            let at = usually(&mut random, [0, 0, 0, 1, 2]);
            let key = framed(at as u8 + 3, &schemas[at + 2], record([(key_names[at], Avro::Int(id))]));
            let [key, value] = [key, value].map(|bytes| damaged_bytes(bytes, &mut random));
            let record = Record {
                partition: 0,
                offset: Offset(offset),
                timestamp_ms: random.bool().then_some(9),
                key: (random.u8(..20) > 0).then_some(&key),
                value: (random.u8(..20) > 0).then_some(&value),
                headers: &NoHeaders,
            };
            assert_alike([&mut planning, &mut plain], &record, random.u8(..3) == 0, seed);
        }
        hits += planning.plans.hits;
    }
    assert!(hits > 2000, "only {hits} records went by a plan");
}

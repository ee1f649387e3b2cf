//! A decoder gives the same results with plans as without, whatever is done to the messages.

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
    (r#""false""#, &[r#""true""#, r#""last""#, "null"]),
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
    let counts =
        (decoder.rows(), decoder.bytes(), decoder.tables(), decoder.take_zero_dates(), decoder.ask_to_take());
    let describe = |tablet: &Tablet| {
        let rows = (0..tablet.rows()).map(|row| {
            let values = (0..tablet.shape().columns.len()).map(|at| tablet.value(at, row)).collect_vec();
            format!("{:?}", (tablet.op(row), tablet.version(row), tablet.link(row), tablet.mask(row), values))
        });
        format!("{:?}", (tablet.shape(), tablet.suspicions(), rows.collect_vec()))
    };
    format!("{counts:?} {}", decoder.take().iter().map(describe).join("\n"))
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
            plain.plans = Plans::default();
            let [fast, slow] =
                [&mut planning, &mut plain].map(|it| format!("{:?}", it.decode_marked(&record)));
            assert_eq!(fast, slow, "seed {seed}: {key} {value}");
            if random.u8(..3) == 0 {
                assert_eq!(taken(&mut planning), taken(&mut plain), "seed {seed}: {key} {value}");
            }
        }
        hits += planning.plans.hits;
    }
    assert!(hits > 3000, "only {hits} records went by a plan");
}

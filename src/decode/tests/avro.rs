//! Avro's types, and data that is built to do harm.

use apache_avro::types::Value as Avro;

use super::*;

fn schema(ty: &str) -> String {
    format!(
        r#"{{"type":"record","name":"R","fields":[{{"name":"id","type":"int"}},{{"name":"c","type":{ty}}}]}}"#
    )
}

fn read(ty: &str, value: &[u8]) -> String {
    outcome(&mut decoder_with(&["table.key=id"], &[schema(ty)]), "", value)
}

#[test]
fn logical_types_and_nested_values_are_exact() {
    let array = |items: &str| format!(r#"{{"type":"array","items":{items}}}"#);
    let marker = MARKER.bytes().map(|byte| Avro::Int(byte.into()));
    for (ty, value, expected) in [
        (
            r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}"#.into(),
            Avro::Bytes(vec![3, 0x16]),
            "7.90",
        ),
        (
            r#"{"type":"long","logicalType":"timestamp-millis"}"#.into(),
            Avro::Long(1500),
            "1970-01-01T00:00:01.500000Z",
        ),
        (
            r#"{"type":"long","logicalType":"local-timestamp-micros"}"#.into(),
            Avro::Long(-1),
            "1969-12-31T23:59:59.999999",
        ),
        (
            r#"["null",{"type":"int","connect.name":"io.debezium.time.Date"}]"#.into(),
            Avro::Int(20073),
            "2024-12-16",
        ),
        (r#""float""#.into(), Avro::Float(5.17), "5.17"),
        (r#"{"type":"enum","name":"E","symbols":["a","b"]}"#.into(), Avro::String("b".into()), "b"),
        (r#"["int","string"]"#.into(), Avro::String("\"".into()), r#""\"""#),
        (
            array(r#""double""#),
            Avro::Array(vec![Avro::Double(f64::NEG_INFINITY), Avro::Double(0.1)]),
            r#"["-Infinity",0.1]"#,
        ),
        (r#"["null","R"]"#.into(), record([("id", Avro::Int(2)), ("c", Avro::Null)]), r#"{"id":2,"c":null}"#),
        (r#""string""#.into(), Avro::String(MARKER.into()), "?"),
        (r#""bytes""#.into(), Avro::Bytes(MARKER.into()), "?"),
        (array(r#""string""#), Avro::Array(vec![Avro::String(MARKER.into())]), "?"),
        (array(r#""int""#), Avro::Array(marker.collect()), "?"),
    ] {
        let ty: String = ty;
        let datum = framed(1, &schema(&ty), record([("id", Avro::Int(1)), ("c", value)]));
        assert_eq!(read(&ty, &datum), format!("Update rows id=1 c={expected}"), "{ty}");
    }
}

#[test]
fn a_few_bytes_cannot_cost_much() {
    let datum = |bytes: &[u8]| [&[0, 0, 0, 0, 1, 2], bytes].concat();
    let endless_nulls =
        read(r#"{"type":"array","items":"null"}"#, &datum(&[0xFE, 0xFF, 0xFF, 0xFF, 0xFF, 0x7F, 0]));
    let chain = |depth: usize| read(r#"["null","R"]"#, &datum(&[[2, 2].repeat(depth), vec![0]].concat()));
    let trailing = read(r#""int""#, &datum(&[2, 2]));
    for refusal in [endless_nulls, chain(100_000), read(r#""R""#, &datum(&[2; 9000])), trailing] {
        assert!(refusal.contains("no Avro datum of schema 1"), "{refusal}");
    }
    assert!(chain(499).starts_with("Update"));
    assert!(read(r#""int""#, &[0, 0, 0, 0, 9]).contains("Set schema.registry.url"));
}

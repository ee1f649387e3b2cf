//! Two source rows never become one, and no tombstone misses its row in silence.

use super::*;

fn envelope(op: &str, database: &str, row: &str) -> String {
    format!(r#"{{"after":{row},"source":{{"db":"{database}","table":"t"}},"op":"{op}"}}"#)
}

fn framed_row(ty: &str, logical: &str, value: &str) -> String {
    let fields = format!(
        r#"[{{"field":"id","type":"int32"}},{{"field":"v","type":"{ty}","name":"{logical}","parameters":{{"scale":"2"}}}}]"#
    );
    format!(r#"{{"schema":{{"type":"struct","fields":{fields}}},"payload":{{"id":1,"v":{value}}}}}"#)
}

#[test]
fn a_declared_serializer_gives_a_tombstone_its_key() {
    for (format, columns, key, deleted) in [
        ("integer", "id", &b"\xff\xff\xff\xfe"[..], "id=-2"),
        ("long", "id", b"\0\0\0\0\0\0\0\x07", "id=7"),
        ("string", "id", br#""quoted""#, r#"id="quoted""#),
        ("struct", "a,b", b"Struct{a=x,y,b=}}", "a=x,y b=}"),
    ] {
        let mut decoder = decoder(&[&format!("decode.key.format={format}"), &format!("table.key={columns}")]);
        assert_eq!(outcome(&mut decoder, key, ""), format!("Delete rows {deleted}"));
    }
}

#[test]
fn a_tombstone_whose_key_is_not_understood_is_refused() {
    let is_refused =
        |decoder: &mut Decoder, key: &[u8]| outcome(decoder, key, "").contains("would delete nothing");
    assert!(is_refused(&mut decoder(&["table.key=id"]), b"\xff\xff\xff\xfe"));
    assert!(is_refused(&mut decoder(&["table.key=id", "decode.key.format=long"]), b"\0\0\0\x07"));
    let mut structs = decoder(&["table.key=a,b", "decode.key.format=struct"]);
    assert!(is_refused(&mut structs, b"Struct{a=1,b=2,b=3}"), "either value could hold `,b=`");

    let mut prefixed = decoder(&["table.key=id"]);
    assert_eq!(outcome(&mut prefixed, "user:a", r#"{"id":"a"}"#), "Alter rows; Update rows id=a");
    assert!(is_refused(&mut prefixed, b"user:a"));
}

#[test]
fn a_stand_in_for_null_is_one_key_and_never_a_real_value() {
    let mut decoder = decoder(&["table.column.b.if.null=-1"]);
    let key = r#"{"a":1,"b":null}"#;
    assert_eq!(outcome(&mut decoder, key, envelope("c", "d", key)), "Create t a=1 b=-1");
    assert_eq!(outcome(&mut decoder, key, ""), "Delete t a=1 b=-1");
    let real = r#"{"a":1,"b":-1}"#;
    assert!(outcome(&mut decoder, real, envelope("c", "d", real)).contains("gives to NULL"));
}

#[test]
fn half_a_surrogate_pair_is_refused_in_a_key_and_replaced_in_a_document() {
    let mut decoder = decoder(&["table.key=id"]);
    assert!(outcome(&mut decoder, "", r#"{"id":"\ud83c"}"#).contains("half a surrogate pair"));
    let document = outcome(&mut decoder, "", r#"{"id":"a","doc":["\ud83c"]}"#);
    assert_eq!(document, r#"Update rows id=a doc=["\ufffd"]"#);
}

#[test]
fn the_routers_field_joins_the_key_unless_the_table_was_made_without_it() {
    let key = r#"{"id":1,"__dbz__physicalTableIdentifier":"s.east.t"}"#;
    let value = envelope("c", "east", r#"{"id":1}"#);
    let tablet_of = |mut decoder: Decoder| {
        feed(&mut decoder, key, &value, &NoHeaders).unwrap();
        decoder.take().remove(0)
    };
    assert_eq!(tablet_of(decoder(&["table.name=t"])).shape().key.len(), 2);
    let apart = tablet_of(decoder(&[]));
    assert_eq!((apart.shape().key.len(), apart.suspicions().len()), (1, 0));

    let settings = Config::load(None, &["table.name=t".into()]).unwrap().topic("", &Default::default()).table;
    let made_before = vec![crate::model::Shape::clone(apart.shape())];
    let registry = Registry::preloaded(&[]).unwrap();
    let merged = tablet_of(Decoder::new("", crate::model::TopicNumber(2), &settings, made_before, &registry));
    assert_eq!((merged.shape().key.len(), merged.suspicions().len()), (1, 1));
}

#[test]
fn a_type_that_is_declared_over_a_logical_one_is_obeyed_or_refused() {
    let micros = "io.debezium.time.MicroTimestamp";
    let decimal = "org.apache.kafka.connect.data.Decimal";
    for (ty, logical, value, declared, expected) in [
        ("int64", micros, "1500000", "timestamptz", "v=1970-01-01T00:00:01.500000Z"),
        ("int64", micros, "1500000", "int64", "v=1500000"),
        ("int64", micros, "1500000", "text", "v=1970-01-01T00:00:01.5"),
        (
            "int64",
            micros,
            "1500000",
            "timestamp(ms)",
            "Remove the property from this topic, or set it to text.",
        ),
        ("bytes", decimal, r#""AxY=""#, "text", "v=7.90"),
        ("bytes", decimal, r#""AxY=""#, "decimal", "v=7.90"),
        ("bytes", decimal, r#""AxY=""#, "decimal(9,3)", "set it to text."),
    ] {
        let mut decoder = decoder(&["table.key=id", &format!("table.column.v.type={declared}")]);
        let found = outcome(&mut decoder, "", framed_row(ty, logical, value));
        assert!(found.ends_with(expected), "{declared}: {found}");
    }
}

#[test]
fn a_null_in_a_delete_gets_no_stand_in_where_postgres_may_have_left_the_column_out() {
    let mut decoder = decoder(&["table.key=code", "table.column.code.if.null=-"]);
    let delete =
        r#"{"before":{"id":2,"code":null},"source":{"connector":"postgresql","table":"t"},"op":"d"}"#;
    assert!(outcome(&mut decoder, r#"{"id":2}"#, delete).contains("is NULL in a delete"));
    assert_eq!(outcome(&mut decoder, r#"{"code":null}"#, delete), "Delete t code=-");
}

#[test]
fn a_null_is_suspect_in_just_the_types_that_debezium_has_no_placeholder_for() {
    let array =
        |name: &str, items: &str| format!(r#""type":"array","name":"{name}","items":{{"type":"{items}"}}"#);
    let structure = |name: &str| format!(r#""type":"struct","name":"io.debezium.data.{name}","fields":[]"#);
    for (field, is_suspect) in [
        (array("io.debezium.data.DoubleVector", "double"), true),
        (array("io.debezium.data.FloatVector", "float"), true),
        (structure("SparseVector"), true),
        (structure("geometry.Geometry"), true),
        (structure("geometry.Geography"), true),
        (structure("geometry.Point"), false),
        (array("", "int16"), true),
        (array("", "int64"), false),
        (array("", "string"), false),
    ] {
        let row = format!(r#"[{{"field":"id","type":"int32"}},{{"field":"v","optional":true,{field}}}]"#);
        let fields = format!(
            r#"[{{"field":"after","type":"struct","fields":{row}}},{{"field":"op","type":"string"}}]"#
        );
        let payload =
            r#"{"after":{"id":1,"v":null},"source":{"connector":"postgresql","table":"t"},"op":"u"}"#;
        let value = format!(r#"{{"schema":{{"type":"struct","fields":{fields}}},"payload":{payload}}}"#);
        let mut decoder = decoder(&[]);
        feed(&mut decoder, r#"{"id":1}"#, value, &NoHeaders).unwrap();
        assert_eq!(!decoder.take()[0].suspicions().is_empty(), is_suspect, "{field}");
    }
}

#[test]
fn a_fresh_decoder_takes_only_a_column_that_has_gone_for_a_renamed_one() {
    let tablet_of = |column: &str, excluded: &str, remembered: &[&Tablet]| {
        let properties = ["decode.format=json".into(), format!("column.exclude.list={excluded}")];
        let settings = Config::load(None, &properties).unwrap().topic("", &Default::default()).table;
        let remembered = remembered.iter().map(|tablet| crate::model::Shape::clone(tablet.shape())).collect();
        let registry = Registry::preloaded(&[]).unwrap();
        let mut decoder = Decoder::new("t", crate::model::TopicNumber(2), &settings, remembered, &registry);
        let fields =
            format!(r#"[{{"field":"kept","type":"string"}},{{"field":"{column}","type":"string"}}]"#);
        let row = format!(r#"{{"kept":"x","{column}":"y"}}"#);
        let value = format!(r#"{{"schema":{{"type":"struct","fields":{fields}}},"payload":{row}}}"#);
        feed(&mut decoder, r#"{"only_in_key":"k"}"#, value, &NoHeaders).unwrap();
        decoder.take().remove(0)
    };
    let first = tablet_of("old", "none", &[]);
    let second = tablet_of("new", "kept", &[&first]);
    assert_eq!(
        second.suspicions().iter().collect::<Vec<_>>(),
        [&crate::model::Suspicion::of_renaming("old", "new")]
    );
}

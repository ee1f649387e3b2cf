//! Canal, TiCDC and Maxwell.

use serde_json::{Value as Json, json};

use super::*;

fn canal(kind: &str, data: Json, old: Json) -> Json {
    let types = json!({"id": "int(11)", "a": "varchar(9)"});
    json!({"id": 7, "database": "d", "table": "t", "pkNames": ["id"], "isDdl": false, "type": kind, "data": data, "old": old, "mysqlType": types})
}

fn with(mut message: Json, name: &str, value: Json) -> String {
    message[name] = value;
    message.to_string()
}

#[test]
fn canal_values_are_read_by_their_mysql_types() {
    for (ty, text, expected) in [
        ("BIGINT(20) unsigned zerofill", "18446744073709551615", " c=18446744073709551615"),
        ("int unsigned", "4294967295", " c=4294967295"),
        ("decimal(65,30)", "-0.000000000000000000000000000010", " c=-0.000000000000000000000000000010"),
        ("blob", "\0\u{7f}\u{80}\u{ff}", " c=[00, 7f, 80, ff]"),
        ("bit(10)", "261", " c=0100000101"),
        ("bit(1)", "1", " c=true"),
        ("enum('a)','it''s','')", "2", " c=it's"),
        ("set('a','b','c')", "5", " c=a,c"),
        ("enum", "2", " c=2"),
        ("time(3)", "-838:59:59.000", " c=-838:59:59"),
        ("datetime(2)", "2023-03-24 14:30:05.10", " c=2023-03-24T14:30:05.1"),
        ("datetime", "0000-00-00 00:00:00", ""),
        ("date", "2023-00-01", ""),
    ] {
        let mut decoder = decoder(&[]);
        let message = canal("INSERT", json!([{"c": text, "id": "1"}]), Json::Null);
        let found = outcome(&mut decoder, "", with(message, "mysqlType", json!({"id": "int", "c": ty})));
        assert_eq!(found.replace(" id=1", ""), format!("Create t{expected}"), "{ty}");
        assert_eq!(decoder.take_zero_dates(), u64::from(expected.is_empty()));
    }
}

#[test]
fn one_update_may_change_several_keys_and_a_bad_row_spoils_its_whole_message() {
    let update = canal(
        "UPDATE",
        json!([{"id": "3", "a": "x"}, {"id": "2", "a": "y"}]),
        json!([{"id": "2"}, {"id": "1"}]),
    );
    let mut decoder = decoder(&["decode.absent.columns=null"]);
    feed(&mut decoder, "", update.to_string(), &NoHeaders).unwrap();
    let tablet = decoder.take().remove(0);
    let steps = (0..4).map(|row| {
        (tablet.op(row), tablet.key(row), tablet.version(row).row % crate::model::SourceTag::MAX_ROWS)
    });
    let step = |op, id: i64, row| (op, Key::of([id.into()]), row);
    assert!(steps.eq([
        step(Op::Delete, 2, 0),
        step(Op::Create, 3, 1),
        step(Op::Delete, 1, 2),
        step(Op::Create, 2, 3)
    ]));
    let spoiled = canal("INSERT", json!([{"id": "1"}, {"id": "x"}]), Json::Null).to_string();
    assert!(outcome(&mut decoder, "", spoiled).contains("column id: \"x\" is not of type int32"));
}

#[test]
fn canal_and_ticdc_messages_are_recognised() {
    let update = canal("UPDATE", json!([{"id": "1", "a": "x"}]), json!([{"a": "w"}]));
    let ddl = |kind| with(canal(kind, Json::Null, Json::Null), "isDdl", true.into());
    for (message, expected) in [
        (update.to_string(), "Update t a=x id=1 ..."),
        (with(update.clone(), "_tidb", json!({"commitTs": 429_918_007_904_436_226u64})), "Update t a=x id=1"),
        (with(update.clone(), "_tidb", json!({"onlyHandleKey": true})), "large-message-handle-option"),
        (
            with(update.clone(), "_tidb", json!({"claimCheckLocation": "s3://b/k"})),
            "large-message-handle-option",
        ),
        (with(update.clone(), "data", json!([{"a": "x"}])), "binlog_row_image=FULL"),
        (with(update.clone(), "data", json!([{"id": "1"}])), "Update t a=? id=1 ..."),
        (with(update, "pkNames", Json::Null), "Set table.key"),
        (canal("TIDB_WATERMARK", Json::Null, Json::Null).to_string(), "watermark"),
        (ddl("ALTER"), "schema_change"),
        (ddl("TRUNCATE"), "Truncate t"),
    ] {
        let found = outcome(&mut decoder(&[]), "", &message);
        assert!(found == expected || (found.contains(expected) && !expected.contains(" t ")), "{found}");
    }
}

#[test]
fn maxwell_finds_its_key_and_tells_a_null_from_an_unchanged_column() {
    let message = |kind: &str, data: Json, old: Json| {
        json!({"database": "d", "table": "t", "type": kind, "ts": 5, "data": data, "old": old}).to_string()
    };
    let key = r#"{"database":"d","table":"t","pk.id":1}"#;
    for (key, value, expected) in [
        (
            key,
            message("bootstrap-insert", json!({"ID": 1, "n": u64::MAX}), Json::Null),
            "Create t ID=1 n=18446744073709551615",
        ),
        (r#"["d","t",[{"id":1}]]"#, message("delete", json!({"id": 1, "a": 2}), Json::Null), "Delete t id=1"),
        (key, message("update", json!({"id": 1}), json!({"a": "was"})), "Update t id=1 ..."),
        (key, message("update", json!({"id": 2}), json!({"id": 1})), "Delete t id=1; Create t id=2 ..."),
        (key, message("bootstrap-start", json!({}), Json::Null), "bootstrap"),
        (
            "",
            r#"{"type":"table-alter","database":"d","table":"t","ts":5000,"sql":"alter"}"#.into(),
            "schema_change",
        ),
    ] {
        assert_eq!(outcome(&mut decoder(&[]), key, value), expected);
    }
    let keyless =
        outcome(&mut decoder(&[]), r#"{"_uuid":"x"}"#, message("insert", json!({"id": 1}), Json::Null));
    assert!(keyless.contains("Set table.key"));
}

#[test]
fn a_small_message_cannot_fill_memory_and_ticdcs_shuffled_types_share_a_tablet() {
    let bomb = canal("INSERT", json!(vec![json!({"id": "1", "a": "1e131000"}); 1000]), Json::Null);
    let refusal = outcome(
        &mut decoder(&["decode.max.message.size=1MiB"]),
        "",
        with(bomb, "mysqlType", json!({"a": "decimal"})),
    );
    assert!(refusal.contains("too much room"), "{refusal}");
    let mut decoder = decoder(&[]);
    for types in [r#""a":"int","id":"int""#, r#""id":"int","a":"int""#] {
        let message = format!(
            r#"{{"id":0,"table":"t","pkNames":["id"],"isDdl":false,"type":"INSERT","data":[{{"id":"1"}}],"mysqlType":{{{types}}}}}"#
        );
        feed(&mut decoder, "", message, &NoHeaders).unwrap();
    }
    assert_eq!(decoder.take().len(), 1);
}

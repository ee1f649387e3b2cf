//! Plain rows and flattened Debezium, and how `auto` knows them.

use super::*;

#[test]
fn flattened_rows_lose_debeziums_fields_and_may_be_deletes() {
    let mut decoder = decoder(&[]);
    for (value, expected) in [
        (
            r#"{"id":1,"__own":2,"__op":"r","__lsn":3,"__source_ts_ms":4,"__deleted":"false"}"#,
            "Create rows id=1 __own=2",
        ),
        (r#"{"id":1,"c":"__debezium_unavailable_value"}"#, "Update rows id=1 c=?"),
        (r#"{"id":1,"__own":0,"__deleted":"true"}"#, "Delete rows id=1"),
        ("", "Delete rows id=1"),
        (r#"{"schema":{"type":"struct"},"payload":null}"#, "Delete rows id=1"),
        (r#"{"id":1,"__table":"other"}"#, "Update other id=1"),
        (r#"{"ts_ms":1}"#, "heartbeat"),
        (r#"{"id":1,"status":"END"}"#, "Update rows id=1 status=END"),
        (r#"{"id":1,"type":"delete","data":{},"__op":"c"}"#, "Create rows id=1 type=delete data={}"),
    ] {
        assert_eq!(outcome(&mut decoder, r#"{"id":1}"#, value), expected);
    }
    assert!(outcome(&mut decoder, r#"{"id":1}"#, "").contains("fits no table of the topic, or several"));
}

#[test]
fn a_key_may_be_one_bare_value_and_a_tombstone_may_come_first() {
    for key in ["7", "\"7\"", r#"{"schema":{"type":"int32"},"payload":7}"#] {
        let mut decoder = decoder(&["table.key=id"]);
        assert_eq!(outcome(&mut decoder, key, r#"{"id":7,"payload":null}"#), "Update rows id=7");
        assert_eq!(outcome(&mut decoder, key, ""), "Delete rows id=7");
    }
    let mut decoder = decoder(&["table.key=id", "decode.format=json"]);
    assert_eq!(outcome(&mut decoder, "ab-1", ""), "Delete rows id=ab-1");
    assert_eq!(
        outcome(&mut decoder, "ab-1", r#"{"op":"c","after":{}}"#),
        "Update rows op=c after={} id=ab-1"
    );
}

#[test]
fn auto_says_why_it_will_not_take_an_object_for_a_row() {
    let mut decoder = decoder(&[]);
    let key = r#"{"id":1}"#;
    assert!(
        outcome(&mut decoder, "", key)
            .contains("as a plain row it has no key. If it is a plain row, set table.key")
    );
    assert!(outcome(&mut decoder, key, r#"{"hello":1}"#).contains("it lacks its key's column id"));
    outcome(&mut decoder, key, r#"{"op":"c","after":{"id":1},"source":{"table":"rows"}}"#);
    assert!(outcome(&mut decoder, key, key).contains("the topic's other rows come in envelopes"));
    assert!(
        outcome(&mut self::decoder(&["decode.format=canal-json"]), key, key).contains("not Canal's JSON")
    );
}

#[test]
fn beside_a_list_of_tables_a_tombstone_is_neither_lost_nor_misdirected() {
    let key = r#"{"id":1}"#;
    assert_eq!(outcome(&mut decoder(&["table.exclude.list=other"]), key, ""), "Delete rows id=1");
    let mut decoder = decoder(&["table.include.list=orders"]);
    outcome(&mut decoder, key, r#"{"id":1,"__table":"orders"}"#);
    assert_eq!(outcome(&mut decoder, key, ""), "Delete orders id=1");
    assert_eq!(outcome(&mut decoder, key, r#"{"id":1,"__table":"other"}"#), "excluded");
    assert!(outcome(&mut decoder, key, "").contains("fits no table of the topic, or several"));
}

use super::*;

fn change(op: &str, table: &str, after: &str) -> String {
    format!(r#"{{"before":null,"after":{after},"source":{{"table":"{table}"}},"op":"{op}"}}"#)
}

/// A change whose column `c` has this schema and this token.
fn typed(field: &str, token: &str) -> String {
    let row = format!(r#"[{{"type":"int32","field":"id"}},{{"field":"c",{field}}}]"#);
    let schema = format!(
        r#"{{"type":"struct","fields":[{{"type":"struct","field":"after","fields":{row}}},{{"type":"string","field":"op"}}]}}"#
    );
    format!(r#"{{"schema":{schema},"payload":{}}}"#, change("u", "t", &format!(r#"{{"id":1,"c":{token}}}"#)))
}

#[test]
fn logical_types_are_exact() {
    let named = |wire: &str, name: &str| format!(r#""type":"{wire}","name":"io.debezium.{name}""#);
    let decimal =
        r#""type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}"#;
    for (field, token, expected) in [
        (decimal.to_owned(), r#""AxY=""#, "7.90"),
        (
            decimal.to_owned(),
            "123456789012345678901234567890123456789.1",
            "123456789012345678901234567890123456789.10",
        ),
        (named("struct", "data.VariableScaleDecimal"), r#"{"scale":2,"value":"AJw="}"#, "1.56"),
        (named("int32", "time.Date"), "-1", "1969-12-31"),
        (named("int32", "time.Time"), "14706100", "04:05:06.1"),
        (named("int64", "time.Timestamp"), "1098181434900", "2004-10-19T10:23:54.9"),
        (named("int64", "time.MicroTimestamp"), "9223372036825200000", "infinity"),
        (named("int64", "time.Timestamp"), "-9223372036832400000", "-infinity"),
        (named("int64", "time.NanoTimestamp"), "1734382927000000001", "2024-12-16T21:02:07.000000001"),
        (
            named("string", "time.ZonedTimestamp"),
            r#""2004-10-19T10:23:54+02:00""#,
            "2004-10-19T08:23:54.000000Z",
        ),
        (named("bytes", "data.Bits") + r#","parameters":{"length":"10"}"#, r#""BQE=""#, "0100000101"),
        (format!(r#""type":"array","items":{{{decimal}}}"#), r#"["AxY=",null]"#, r#"["7.90",null]"#),
        (r#""type":"double""#.to_owned(), r#""NaN""#, "NaN"),
    ] {
        assert_eq!(readable(&only_tablet(&[], typed(&field, token))), expected.into(), "{field}");
    }
}

#[test]
fn without_a_schema_a_scale_is_declared_and_nothing_is_rounded() {
    let read = |properties: &[&str], token: &str| {
        let tablet = only_tablet(properties, change("c", "t", &format!(r#"{{"id":1,"c":{token}}}"#)));
        (tablet.shape().columns[1].ty.clone(), readable(&tablet).into_owned())
    };
    assert_eq!(read(&[], r#""AxY=""#), (ColumnType::Text, "AxY=".into()));
    assert_eq!(
        read(&["table.column.c.type=decimal(10,2)"], r#""AxY=""#),
        (ColumnType::Decimal, "7.90".into())
    );
    assert_eq!(read(&[], "18446744073709551615"), (ColumnType::Decimal, "18446744073709551615".into()));
    assert_eq!(read(&[], "0.12345678901234567891"), (ColumnType::Decimal, "0.12345678901234567891".into()));
    assert_eq!(read(&[], "9007199254740993"), (ColumnType::Int64, 9_007_199_254_740_993.into()));
}

#[test]
fn every_form_of_the_unavailable_marker_is_left_out() {
    let array = |items: &str| format!(r#""type":"array","items":{{"type":"{items}"}}"#);
    let base64 = r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#;
    let json = r#""type":"string","name":"io.debezium.data.Json""#;
    for (field, token) in [
        (json.to_owned(), format!("{MARKER:?}")),
        (json.to_owned(), format!(r#""{{\"{MARKER}\":\"{MARKER}\"}}""#)),
        (r#""type":"bytes""#.into(), base64.into()),
        (r#""type":"map""#.into(), format!("{{{MARKER:?}: {MARKER:?}}}")),
        (array("string"), format!("[{MARKER:?}]")),
        (array("bytes"), format!("[{base64}]")),
        (array("int64"), format!("{:?}", MARKER.as_bytes())),
        (array("string"), r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.into()),
    ] {
        assert!(only_tablet(&[], typed(&field, &token)).is_missing(1, 0), "{token}");
        assert!(
            only_tablet(&[], change("u", "t", &format!(r#"{{"id":1,"c":{token}}}"#))).is_missing(1, 0),
            "{token}"
        );
    }
    assert!(
        !only_tablet(
            &["decode.unavailable.value=other"],
            typed(r#""type":"string""#, &format!("{MARKER:?}"))
        )
        .is_partial(0)
    );
}

#[test]
fn a_schema_settles_what_is_text_and_what_was_left_out() {
    let text = typed(r#""type":"string""#, r#""1234""#);
    assert_eq!(readable(&only_tablet(&["table.column.c.type=decimal(10,0)"], &text)), "1234".into());
    assert!(only_tablet(&[], text.replace(r#","c":"1234""#, "")).is_missing(1, 0));
}

#[test]
fn a_key_change_is_linked_by_its_header_or_by_table_key() {
    let old_key: Vec<Header> = vec![("__debezium.oldkey".into(), Some(br#"{"id":7}"#.into()))];
    let after = format!(r#"{{"id":1,"c":{MARKER:?}}}"#);
    let mut by_header = decoder(&[]);
    feed(&mut by_header, r#"{"id":1}"#, change("c", "t", &after), &old_key).unwrap();
    assert_eq!(by_header.take()[0].link(0), Some(Key::of([7.into()])));

    let split = only_tablet(&["table.key=id"], change("u", "t", &after).replacen("null", r#"{"id":7}"#, 1));
    assert_eq!(
        [0, 1].map(|row| (split.op(row), split.key(row))),
        [(Op::Delete, Key::of([7.into()])), (Op::Create, Key::of([1.into()]))]
    );
}

#[test]
fn an_unreadable_key_change_header_does_not_make_the_change_bad() {
    let new_key: Vec<Header> = vec![("__debezium.newkey".into(), Some(b"{cut".into()))];
    let mut decoder = decoder(&[]);
    for value in [change("d", "t", "null"), String::new()] {
        assert_eq!(feed(&mut decoder, r#"{"id":1}"#, value, &new_key), Ok(Decoded::Change(0)));
        assert_eq!(changes(&mut decoder), ["Delete t id=1"]);
    }
}

#[test]
fn a_tombstone_finds_its_table_by_its_key_or_is_passed_over() {
    let key = |table: &str| {
        format!(
            r#"{{"schema":{{"type":"struct","name":"s.p.{table}.Key","fields":[{{"type":"int32","field":"id"}}]}},"payload":{{"id":1}}}}"#
        )
    };
    let mut decoder = decoder(&[]);
    let mut tombstone = |changed: Option<&str>, tombstone_key: &str| {
        if let Some(table) = changed {
            feed(&mut decoder, key(table), change("c", table, r#"{"id":1}"#), &NoHeaders).unwrap();
        }
        decoder.take();
        feed(&mut decoder, tombstone_key, "", &NoHeaders).unwrap();
        decoder.take().pop().map(|tablet| tablet.shape().table.clone())
    };
    assert_eq!(tombstone(Some("a"), r#"{"id":1}"#).unwrap(), "a");
    assert_eq!(tombstone(Some("b"), &key("a")).unwrap(), "a");
    assert_eq!(tombstone(None, &key("unseen")).unwrap(), "unseen");
    assert_eq!(tombstone(None, r#"{"id":1}"#), None);
}

#[test]
fn what_is_no_change_is_recognised_and_what_is_bad_says_why() {
    let mut decoder = decoder(&[]);
    let mut outcome = |key: &str, value: &str| format!("{:?}", feed(&mut decoder, key, value, &NoHeaders));
    for (key, value, expected) in [
        ("", r#"{"ts_ms":1}"#.into(), "Skipped(Heartbeat)"),
        ("", r#"{"status":"END","id":"1","event_count":2}"#.into(), "Skipped(Transaction)"),
        ("", r#"{"source":{},"ddl":"DROP TABLE t"}"#.into(), "Skipped(SchemaChange)"),
        ("", r#"{"id":1,"status":"END","total":2,"ts_ms":1}"#.into(), "no `op`"),
        ("", "{".into(), "not JSON"),
        ("", change("c", "t", r#"{"id":1}"#), "table.key"),
        (r#"{"id":1}"#, change("c", "t", r#"{"id":null}"#), "key column id"),
        (r#"{"id":1}"#, change("c", "_freshet_notes", r#"{"id":1}"#), "begins with _freshet"),
        (r#"{"id":1}"#, typed(r#""type":"int16""#, "40000"), "column c: 40000 is not of type int16"),
    ] {
        assert!(outcome(key, &value).contains(expected), "{}", outcome(key, &value));
    }
    assert_eq!(decoder.rows(), 0);
}

#[test]
fn other_modes_of_the_connector_give_the_same_values() {
    let named = |wire: &str, name: &str| format!(r#""type":"{wire}","name":"io.debezium.time.{name}""#);
    let text = r#""type":"string""#.to_owned();
    let long = r#""type":"int64""#.to_owned();
    let unsigned = long.clone() + r#","parameters":{"__debezium.source.column.type":"BIGINT UNSIGNED"}"#;
    let bytes = Value::from(&b"\xfb\xff"[..]);
    for (declared, field, token, expected) in [
        (
            "",
            named("string", "IsoTimestamp"),
            r#""2024-12-16T21:02:07.000000100Z""#,
            "2024-12-16T21:02:07.0000001".into(),
        ),
        ("", named("string", "IsoTime"), r#""04:05:06.100Z""#, "04:05:06.1".into()),
        ("", named("struct", "StructuredDate"), r#"{"year":-43,"month":3,"day":15}"#, "-0043-03-15".into()),
        (
            "",
            named("struct", "StructuredDate"),
            r#"{"specialValue":"NEGATIVE_INFINITY"}"#,
            "-infinity".into(),
        ),
        (
            "",
            named("struct", "StructuredDuration"),
            r#"{"years":1,"hours":0,"minutes":-1,"seconds":0}"#,
            "P1Y0M0DT-60S".into(),
        ),
        ("", unsigned, "-1", "18446744073709551615".into()),
        ("", named("int64", "FromTheFuture"), "7", 7.into()),
        ("uint64", long, "-2", "18446744073709551614".into()),
        ("bytes(hex)", text.clone(), r#""fbFF""#, bytes.clone()),
        ("bytes(base64url)", text.clone(), r#""-_8=""#, bytes),
        ("decimal", text, r#""NAN""#, "NaN".into()),
    ] {
        let property = format!("table.column.c.type={declared}");
        let tablet =
            only_tablet(&if declared.is_empty() { vec![] } else { vec![&*property] }, typed(&field, token));
        assert_eq!(readable(&tablet), expected, "{field}");
    }
}

#[test]
fn what_is_past_a_limit_is_refused_and_what_is_at_it_is_not() {
    let outcome = |properties: &[&str], row: String| {
        format!(
            "{:?}",
            feed(
                &mut decoder(properties),
                r#"{"id":1}"#,
                change("c", "t", &format!(r#"{{"id":1{row}}}"#)),
                &NoHeaders
            )
        )
    };
    let nested = |depth: usize| format!(r#","c":{}{}"#, "[".repeat(depth), "]".repeat(depth));
    let wide = |columns: usize| (1..columns).map(|at| format!(r#","c{at}":1"#)).collect::<String>();
    for (properties, row, expected) in [
        (&[][..], nested(500), "Ok"),
        (&[], nested(501), "column c nests more than 500 deep"),
        (&[], nested(1_000_000), "column c nests more than 500 deep"),
        (&[], wide(1590), "Ok"),
        (&[], wide(1591), "more than 1590 columns"),
        (&[], wide(500_000), "more than 1590 columns"),
        (&["column.exclude.list=c1.*"], wide(2000), "Ok"),
        (&["decode.max.message.size=1KiB"], wide(200), "decode.max.message.size"),
    ] {
        let found = outcome(properties, row);
        assert!(found.contains(expected), "{found}");
    }
}

#[test]
fn lists_leave_out_tables_and_columns_and_their_tombstones() {
    let mut decoder = decoder(&[
        "table.exclude.list=audit.*",
        "column.include.list=name,t\\.ssn",
        "column.exclude.list=SSN",
    ]);
    let row = r#"{"id":1,"ssn":"x","name":"n","other":2}"#;
    for (value, expected) in [
        (change("c", "t", row), Decoded::Change(0)),
        (change("c", "audit_log", row), Decoded::Skipped(Skip::Excluded)),
        (String::new(), Decoded::Skipped(Skip::Excluded)),
    ] {
        assert_eq!(feed(&mut decoder, r#"{"id":1}"#, &value, &NoHeaders), Ok(expected));
    }
    assert_eq!(changes(&mut decoder), ["Create t id=1 name=n"]);
    let keyless = feed(
        &mut self::decoder(&["column.exclude.list=id"]),
        r#"{"id":1}"#,
        change("c", "t", row),
        &NoHeaders,
    );
    assert!(keyless.unwrap_err().cause.contains("id, which is part of the key"));
}

#[test]
fn a_routed_tombstone_deletes_only_from_its_own_table() {
    let key = |table: &str| format!(r#"{{"id":1,"__dbz__physicalTableIdentifier":"s.p.{table}"}}"#);
    let mut decoder = decoder(&[]);
    outcome(&mut decoder, key("a"), change("c", "a", r#"{"id":1}"#));
    assert_eq!(
        ["b", "a"].map(|table| outcome(&mut decoder, key(table), "")),
        ["stray_tombstone", "Delete a id=1"]
    );
}

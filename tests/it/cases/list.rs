//! The cases. But for one, they were written from producers' source code, documentation and bug reports, with no
//! real producer, and their expected rows are model-labelled.

use super::Case;
use super::Remedy::{Producer, Properties, QuotedSql, Rekey, Sql};

const PLAIN: Case = Case {
    name: "",
    properties: &[],
    setup: "",
    is_for_postgres: false,
    refusal: None,
    sql: "",
    expected: &[],
};

pub const CASES: &[Case] = &[
    // The record's key calls `_id` `id`, and the documents have an `id` of their own.
    Case {
        name: "mongo-document-with-own-id",
        properties: &["table.name=parts", "decode.format=debezium-flattened"],
        sql: "select _id, id from parts order by 1, 2",
        expected: &["64aa01|bolt", "64aa02|bolt"],
        ..PLAIN
    },
    Case { name: "decimal-key-other-scale", sql: "select label from tariffs", expected: &["new"], ..PLAIN },
    Case {
        name: "binary-column-unpadded",
        sql: "select n, length(uid) from tokens order by n",
        expected: &["1|16", "2|16"],
        ..PLAIN
    },
    Case {
        name: "renamed-column",
        sql: "select id, alias from members order by 1",
        expected: &["1|wren", "2|kite"],
        ..PLAIN
    },
    Case {
        name: "dropped-and-recreated-table",
        sql: "select id, nick from members",
        expected: &["2|crane"],
        ..PLAIN
    },
    Case {
        name: "added-column-with-default",
        sql: "select id, layers from boxes order by 1",
        expected: &["1|3", "2|5"],
        ..PLAIN
    },
    // The column keeps the spelling that came first.
    Case {
        name: "mysql-column-changes-case",
        sql: "with c (id, weight, version) as (select * from crates) select id, weight from c order by 1",
        expected: &["1|14", "2|19"],
        ..PLAIN
    },
    Case {
        name: "mysql-boolean-flips-type",
        sql: "select id, lit from lamps order by id",
        expected: &["1|1", "2|0"],
        ..PLAIN
    },
    Case {
        name: "column-becomes-text",
        sql: "select id, door || '' from flats order by 1",
        expected: &["1|12", "2|12b"],
        ..PLAIN
    },
    Case {
        name: "truncate-of-one-merged-table",
        properties: &["table.name=ledger"],
        sql: "select id, v from ledger",
        expected: &["2|b"],
        ..PLAIN
    },
    // Two shards have equal ids, which only the topic router's key field tells apart.
    Case {
        name: "routed-shards-merged",
        properties: &["table.name=baskets"],
        sql: "select id, item from baskets order by 1, 2",
        expected: &["1|lamp", "2|mug", "2|rug"],
        ..PLAIN
    },
    // That field has a name of the user's choice.
    Case {
        name: "routed-named-key-field",
        properties: &["table.name=plans"],
        sql: "select client, id, label from plans order by 1, 2, 3",
        expected: &["fox|5|plus", "owl|5|gold"],
        ..PLAIN
    },
    Case {
        name: "vitess-keyspaces",
        properties: &["table.name={database}_{table}"],
        sql: "select who from eu_files union all select who from us_files order by 1",
        expected: &["eu", "us"],
        ..PLAIN
    },
    // Real Debezium output, in which the source's key gains a column.
    Case {
        name: "key-change",
        refusal: Some(("would overwrite each other", Rekey("table.key=tenant,id"))),
        sql: "select tenant, id, v from promo4 order by 1",
        expected: &["1|1|a", "2|1|b"],
        ..PLAIN
    },
    Case {
        name: "struct-text-key",
        properties: &["table.name=coupons", "table.key=code"],
        refusal: Some(("StringConverter", Properties(&["decode.key.format=struct"]))),
        sql: "select code, pct from coupons order by 1, 2",
        expected: &["AUTUMN|15"],
        ..PLAIN
    },
    Case {
        name: "binary-integer-key",
        properties: &["table.name=scores", "table.key=id", "decode.format=json"],
        refusal: Some(("LongSerializer", Properties(&["decode.key.format=long"]))),
        sql: "select id, pts from scores order by 1, 2",
        expected: &["12|5"],
        ..PLAIN
    },
    Case {
        name: "key-finer-than-microseconds",
        refusal: Some(("finer than a microsecond", Properties(&["table.column.at.type=text"]))),
        sql: "select note from audit order by 1",
        expected: &["first", "second"],
        ..PLAIN
    },
    Case {
        name: "null-in-key",
        refusal: Some(("nullable", Properties(&["table.column.till.if.null=-"]))),
        sql: "select shop, till, cash from floats order by cash",
        expected: &["1|A|10", "1|-|30"],
        ..PLAIN
    },
    Case {
        name: "placeholder-in-hex",
        properties: &["table.column.photo.type=bytes(hex)"],
        sql: "select n, length(photo) from files",
        expected: &["1|2"],
        ..PLAIN
    },
    Case {
        name: "placeholder-set-as-hex",
        properties: &["decode.unavailable.value=hex:7e6b6570747e"],
        sql: "select n, body from files",
        expected: &["1|long"],
        ..PLAIN
    },
    Case {
        name: "mongo-null-typed-as-string",
        properties: &["table.name=pets", "decode.format=debezium-flattened"],
        sql: "select _id, age from pets order by 1, 2",
        expected: &["a1|4", "a2|NULL"],
        ..PLAIN
    },
    Case {
        name: "half-a-surrogate-pair",
        properties: &["table.name=chats"],
        sql: "select id, body from chats order by 1, 2",
        expected: &["1|see you �", "2|fine"],
        ..PLAIN
    },
    Case {
        name: "canal-empty-json",
        sql: "select id, coalesce(cast(doc as text), 'null') from prefs order by id",
        expected: &["1|null", "2|[7]"],
        ..PLAIN
    },
    Case {
        name: "impossible-date",
        sql: "select id, cast(ends as text) from leases order by id",
        expected: &["1|NULL", "2|2026-04-30"],
        ..PLAIN
    },
    Case {
        name: "mysql-time-past-a-day",
        properties: &["table.column.took.type=interval(us)"],
        sql: "select cast(took as text) from files",
        expected: &["30:00:00"],
        ..PLAIN
    },
    Case {
        name: "flink-canal-delete-in-old",
        sql: "select id, colour from bikes order by 1, 2",
        expected: &["2|teal"],
        ..PLAIN
    },
    Case {
        name: "minimal-image-message",
        refusal: Some((
            "binlog_row_image=FULL",
            Producer(
                r#"{"database":"app","table":"lockers","type":"UPDATE","isDdl":false,"pkNames":["id"],"mysqlType":{"id":"int","pin":"int"},"data":[{"id":"1","pin":"22"}],"old":[{"pin":"11"}]}"#,
            ),
        )),
        sql: "select id, pin from lockers",
        expected: &["1|22"],
        ..PLAIN
    },
    Case {
        name: "yugabyte-cells",
        refusal: Some((
            "PGCompatible",
            Producer(
                "{\"id\":1}\t{\"after\":{\"id\":1,\"name\":\"dry\",\"bottles\":5},\"source\":{\"table\":\"wines\"},\"op\":\"u\"}",
            ),
        )),
        sql: "select id, name, bottles from wines order by 1, 2, 3",
        expected: &["1|dry|5"],
        ..PLAIN
    },
    Case {
        name: "spanner-changed-columns-only",
        refusal: Some((
            "NEW_ROW",
            Producer(
                "{\"id\":1}\t{\"after\":{\"id\":1,\"name\":\"a\",\"n\":2},\"source\":{\"table\":\"files\",\"name\":\"s\",\"db\":\"d\",\"value_capture_type\":\"NEW_ROW\"},\"op\":\"u\"}",
            ),
        )),
        sql: "select name, n from files",
        expected: &["a|2"],
        ..PLAIN
    },
    Case {
        name: "outbox-json-in-a-string",
        properties: &["table.name=shipments", "table.key=id", "decode.format=json"],
        refusal: Some(("table.expand.json.payload", Producer("\"31\"\t{\"id\":31,\"stage\":\"sent\"}"))),
        sql: "select id, stage from shipments order by 1, 2",
        expected: &["31|sent"],
        ..PLAIN
    },
    Case {
        name: "cloudevents",
        properties: &["table.name=files"],
        refusal: Some((
            "CloudEvent",
            Producer(
                "{\"id\":2}\t{\"after\":{\"id\":2,\"v\":\"b\"},\"source\":{\"table\":\"files\"},\"op\":\"c\"}",
            ),
        )),
        sql: "select id, v from files",
        expected: &["2|b"],
        ..PLAIN
    },
    // The remedy is to read the topic itself, which `avro.rs` does. This dump has its changes as JSON.
    Case {
        name: "avro-console-dump",
        refusal: Some((
            "Avro",
            Producer(
                "{\"id\":1}\t{\"after\":{\"id\":1,\"kind\":\"elm\"},\"source\":{\"table\":\"trees\"},\"op\":\"c\"}\n{\"id\":2}\t{\"after\":{\"id\":2,\"kind\":null},\"source\":{\"table\":\"trees\"},\"op\":\"c\"}",
            ),
        )),
        sql: "select id, kind from trees order by 1, 2",
        expected: &["1|elm", "2|NULL"],
        ..PLAIN
    },
    Case {
        name: "value-too-long-for-index",
        properties: &["table.index.by_target=target"],
        is_for_postgres: true,
        refusal: Some((
            "hash",
            Sql("drop index links_by_target_idx; create index on links using hash (target)"),
        )),
        sql: "select id, length(target) from links order by id",
        expected: &["1|5", "2|3000", "3|3"],
        ..PLAIN
    },
    Case {
        name: "premade-hstore",
        setup: "create extension hstore; create table gear (id int primary key, tags hstore)",
        is_for_postgres: true,
        sql: "select id, tags -> 'size' from gear",
        expected: &["1|L"],
        ..PLAIN
    },
    Case {
        name: "premade-point",
        setup: "create table wells (id int primary key, spot point)",
        is_for_postgres: true,
        sql: "select id, cast(spot as text) from wells",
        expected: &["1|(3.5,4)"],
        ..PLAIN
    },
    Case {
        name: "premade-identity",
        setup: "create table files (id int generated always as identity primary key, v text)",
        is_for_postgres: true,
        sql: "select id, v from files",
        expected: &["1|a"],
        ..PLAIN
    },
    Case {
        name: "premade-generated",
        setup: "create table files (id int primary key, a int, b int generated always as (a * 2) stored)",
        is_for_postgres: true,
        sql: "select a, b from files",
        expected: &["1|2"],
        ..PLAIN
    },
    Case {
        name: "premade-by-confluent-sink",
        setup: "create table files (id int primary key, created bigint, day int)",
        is_for_postgres: true,
        sql: "select created, day from files",
        expected: &["1700000000654321|19001"],
        ..PLAIN
    },
    Case {
        name: "premade-deferrable-key",
        setup: "create table files (id int primary key deferrable, v text)",
        is_for_postgres: true,
        refusal: Some(("deferrable", QuotedSql)),
        sql: "select id, v from files",
        expected: &["1|a"],
        ..PLAIN
    },
    Case {
        name: "premade-narrower-scale",
        setup: "create table files (id int primary key, price numeric(10,2))",
        is_for_postgres: true,
        refusal: Some((
            "column price is numeric with a scale of 2",
            Sql("alter table files alter price type numeric"),
        )),
        sql: "select price from files",
        expected: &["1.2346"],
        ..PLAIN
    },
];

//! Values, names and schemas, through `freshet load`, on both databases.

use serde_json::{Value, json};

use crate::support::World;
use crate::support::db::Backend;

macro_rules! on_both {
    ($($test:ident),*) => {
        mod sqlite { $(#[test] fn $test() { super::$test(super::World::without_kafka(super::Backend::Sqlite)) })* }
        mod postgres { $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(super::World::without_kafka(super::Backend::Postgres)) })* }
    };
}

on_both!(
    later_loads_win_and_a_composite_key_is_kept,
    columns_appear_and_widen,
    awkward_names_work_and_never_collide,
    a_nul_never_merges_two_keys,
    a_bad_line_is_named_and_the_lines_before_it_are_applied,
    a_value_follows_a_key_change_without_headers,
    two_source_tables_merge_only_when_asked,
    a_tombstone_deletes_only_from_the_table_that_is_named,
    a_truncate_reaches_rows_that_were_there_before,
    a_ledger_from_a_newer_release_is_refused,
    a_table_of_the_users_is_used_only_if_it_fits,
    an_update_of_some_columns_never_blanks_the_others,
    a_dump_may_be_pretty_printed_or_from_kcat,
    numbers_and_dates_at_their_extremes_are_exact,
    canal_bytes_and_key_changes_reach_the_table,
    long_names_of_tables_and_indexes_stay_apart,
    rows_that_are_too_large_for_one_statement_are_verified,
    adopted_rows_survive_a_rebuild_once_they_have_a_baseline
);

fn change(op: &str, table: &str, row: Value) -> String {
    json!({if op == "d" { "before" } else { "after" }: row, "source": {"table": table, "lsn": 9}, "op": op})
        .to_string()
}

fn try_load(world: &World, key: &str, lines: &[String]) -> Result<(), String> {
    let output = world.freshet(&[
        "load",
        world.file("dump", &lines.join("\r\n")).to_str().unwrap(),
        "-X",
        &format!("table.key={key}"),
    ]);
    assert!(matches!(output.code, Some(0 | 1)), "{}", output.stderr);
    if output.code == Some(0) { Ok(()) } else { Err(output.stderr) }
}

fn load(world: &World, rows: &[Value]) {
    try_load(world, "id", &rows.iter().map(|row| change("c", "t", row.clone())).collect::<Vec<_>>()).unwrap();
}

fn later_loads_win_and_a_composite_key_is_kept(mut world: World) {
    let row = |op, line, v| change(op, "t", json!({"order": 1, "line": line, "v": v}));
    try_load(&world, "order,line", &[row("c", "a", 1), row("c", "b", 1), row("c", "c", 1), row("u", "a", 2)])
        .unwrap();
    world.set("table.index.by_v=v");
    try_load(&world, "order,line", &[row("u", "a", 3), row("d", "b", 0)]).unwrap();
    assert_eq!(world.db.rows("SELECT line, v FROM t ORDER BY line"), ["a|3", "c|1"]);
    assert!(world.db.has_index("t_by_v"));
}

fn columns_appear_and_widen(mut world: World) {
    world.set("table.index.by_n=n");
    load(&world, &[json!({"id": 1, "n": 1, "late": null, "big": 9_007_199_254_740_993i64})]);
    world.db.run("ALTER TABLE t ADD COLUMN theirs text");
    load(&world, &[json!({"id": 2, "n": 1.5, "late": 7, "theirs": "x", "big": 0.5})]);
    load(&world, &[json!({"id": 3, "n": u64::MAX})]);
    let expected =
        ["1|1|NULL|NULL|9007199254740993", "2|1.5|7|x|0.5", "3|18446744073709551615|NULL|NULL|NULL"];
    assert_eq!(world.db.rows("SELECT id, n, late, theirs, big FROM t ORDER BY id"), expected);
    assert!(world.db.has_index("t_by_n"));
    let lines = [json!({"id": 4}), json!({"id": 5, "late": "text"})].map(|row| change("c", "t", row));
    let refusal = try_load(&world, "id", &lines).unwrap_err();
    assert!(
        refusal.contains("line 2: table t: column late is int64")
            && world.db.has("SELECT 1 FROM t WHERE id = 4"),
        "{refusal}"
    );
}

fn awkward_names_work_and_never_collide(world: World) {
    let long = "x".repeat(70);
    let row = json!({"id": 1, "select": 2, "a\"; DROP TABLE t; --": 3, "Name": 4, "name": 5, format!("{long}1"): 6, format!("{long}2"): 7, "xmin": 8, "$1 ?2": 9});
    try_load(&world, "id", &[change("c", "Order \"s\"", row), change("c", "order \"s\"", json!({"id": 10}))])
        .unwrap();
    let row = world.db.rows(r#"SELECT * FROM "Order ""s""" "#).remove(0);
    let mut values: Vec<_> = row.split('|').filter_map(|value| value.parse::<i32>().ok()).collect();
    values.sort_unstable();
    assert_eq!(
        (values, world.status()["tables"].as_array().unwrap().len()),
        ((1..=9).collect::<Vec<_>>(), 2)
    );
}

fn a_nul_never_merges_two_keys(world: World) {
    load(
        &world,
        &["a\0", "a\u{fffd}", "a", "a\u{ffff}0"]
            .map(|id| json!({"id": id, "text": "x\0y", "doc": {"k": "\0\\u0000"}})),
    );
    try_load(&world, "id", &[change("d", "t", json!({"id": "a\0"}))]).unwrap();
    let is_sqlite = world.db.url.starts_with("sqlite");
    let expected = if is_sqlite {
        "x\0y|{\"k\":\"\\u0000\\\\u0000\"}"
    } else {
        "x\u{fffd}y|{\"k\": \"\u{fffd}\\\\u0000\"}"
    };
    assert_eq!(world.db.rows("SELECT text, doc FROM t"), [expected; 3]);
}

fn a_bad_line_is_named_and_the_lines_before_it_are_applied(world: World) {
    world.db.run("CREATE TABLE t (id bigint PRIMARY KEY, n bigint CHECK (n > 0))");
    let row = |id, n| change("c", "t", json!({"id": id, "n": n}));
    let garbled =
        try_load(&world, "id", &[row(1, 1), String::new(), "{\"op\":".into(), row(9, 1)]).unwrap_err();
    assert!(garbled.contains("dump: line 3: not JSON"), "{garbled}");
    let refused = try_load(&world, "id", &[row(2, 1), row(3, 1), row(4, -1), row(9, 1)]).unwrap_err();
    assert!(refused.contains("dump: line 3: table t"), "{refused}");
    assert_eq!(world.db.rows("SELECT id FROM t ORDER BY id"), ["1", "2", "3"]);
}

fn a_value_follows_a_key_change_without_headers(world: World) {
    let partial = |id| change("c", "t", json!({"id": id, "large": "__debezium_unavailable_value"}));
    load(&world, &[json!({"id": 1, "large": "kept"})]);
    try_load(
        &world,
        "id",
        &[change("d", "t", json!({"id": 1})), "{\"id\":1}\t".into(), partial(2), partial(3)],
    )
    .unwrap();
    assert_eq!(world.db.rows("SELECT id, large FROM t ORDER BY id"), ["2|kept", "3|NULL"]);
    let status = world.ok(&["status"]);
    assert!(
        status.contains("t has 1 unresolved values") && status.contains("REPLICA IDENTITY FULL"),
        "{status}"
    );
}

fn two_source_tables_merge_only_when_asked(mut world: World) {
    let lines = [1, 2].map(|id| {
        json!({"after": {"id": id}, "source": {"schema": format!("s{id}"), "table": "t"}, "op": "c"})
            .to_string()
    });
    assert!(try_load(&world, "id", &lines).unwrap_err().contains("both s1.t and s2.t"));
    world.set("table.name={table}_{table}");
    assert!(try_load(&world, "id", &lines).is_err());
    world.set("table.name={table}");
    try_load(&world, "id", &lines).unwrap();
    assert_eq!(world.db.rows("SELECT id FROM t ORDER BY id"), ["1", "2"]);
}

fn a_tombstone_deletes_only_from_the_table_that_is_named(mut world: World) {
    for table in ["a", "b"] {
        world.set(format!("table.name={table}"));
        load(&world, &[json!({"id": 1, "x": 0.5})]);
    }
    try_load(&world, "id", &["{\"id\":1}\t".into(), change("c", "t", json!({"id": 2, "x": "NaN"}))]).unwrap();
    assert_eq!(
        ["a", "b"].map(|table| world.db.rows(&format!("SELECT id, x FROM {table}"))),
        [["1|0.5"], ["2|NaN"]]
    );
}

fn a_truncate_reaches_rows_that_were_there_before(world: World) {
    world.db.run("CREATE TABLE t (id bigint PRIMARY KEY)");
    world.db.run("INSERT INTO t VALUES (1)");
    try_load(&world, "id", &[change("t", "t", Value::Null)]).unwrap();
    load(&world, &[json!({"id": 2})]);
    assert_eq!(world.db.rows("SELECT id FROM t"), ["2"]);
}

fn a_ledger_from_a_newer_release_is_refused(world: World) {
    load(&world, &[json!({"id": 1})]);
    world.db.run("UPDATE _freshet_meta SET value = 3 WHERE name = 'format'");
    assert!(try_load(&world, "id", &[]).unwrap_err().contains("the ledger has format 3"));
}

fn a_table_of_the_users_is_used_only_if_it_fits(world: World) {
    let row = [change("c", "t", json!({"id": 1, "code": "007", "weight": 1.5}))];
    world.db.run("CREATE TABLE t (id bigint)");
    assert!(try_load(&world, "id", &row).unwrap_err().contains("no primary key on (id)"));
    world.db.run("DROP TABLE t");
    world.db.run(
        "CREATE TABLE t (id integer PRIMARY KEY, code varchar(9), weight numeric, own text DEFAULT 'kept')",
    );
    try_load(&world, "id", &row).unwrap();
    assert_eq!(world.db.rows("SELECT id, code, weight, own FROM t"), ["1|007|1.5|kept"]);
    world.db.run("CREATE TABLE floats (id integer PRIMARY KEY, n double precision)");
    let float = |n: Value| try_load(&world, "id", &[change("c", "floats", json!({"id": 1, "n": n}))]);
    assert!(
        float(json!(1u64 << 53)).is_ok()
            && float(json!((1u64 << 53) + 1)).unwrap_err().contains("cannot hold a change's value exactly")
    );
}

fn an_update_of_some_columns_never_blanks_the_others(world: World) {
    let maxwell = |kind, ts, data: Value, old: Value| {
        [json!({"database": "d", "table": "t", "type": kind, "ts": ts, "data": data, "old": old}).to_string()]
    };
    for line in [
        maxwell("insert", 1, json!({"id": 1, "a": 1, "b": 1, "c": 1}), Value::Null),
        maxwell("update", 2, json!({"id": 1, "a": 2}), json!({"a": null})),
        maxwell("update", 3, json!({"id": 2}), json!({"id": 1, "c": 1})),
    ] {
        try_load(&world, "id", &line).unwrap();
    }
    assert_eq!(world.db.rows("SELECT id, a, b, c FROM t"), ["2|2|1|NULL"]);
}

fn a_dump_may_be_pretty_printed_or_from_kcat(world: World) {
    let message = |id| serde_json::from_str::<Value>(&change("c", "t", json!({"id": id}))).unwrap();
    let kcat = |id, payload: Value| {
        json!({"topic": "s.p.u", "partition": 0, "offset": id, "key": json!({"id": id}).to_string(), "payload": payload}).to_string()
    };
    let row = |id| kcat(id, json!({"id": id}).to_string().into());
    try_load(&world, "id", &[format!("\u{feff}{:#}\n\n{:#}", message(1), json!([message(2), message(3)]))])
        .unwrap();
    try_load(&world, "id", &[row(1), row(2), kcat(1, Value::Null)]).unwrap();
    assert_eq!(
        ["t", "u"].map(|table| world.db.rows(&format!("SELECT id FROM {table} ORDER BY 1")).concat()),
        ["123", "2"]
    );
    assert!(
        try_load(&world, "id", &[format!("{:#}", message(4)), "{\n\"op\"".into()])
            .unwrap_err()
            .contains("line 11: not JSON")
    );
}

fn numbers_and_dates_at_their_extremes_are_exact(mut world: World) {
    world.properties.extend(
        ["scaled.type=decimal(9,2)", "at.type=timestamp(us)", "zero.type=date", "raw.type=bytes(latin1)"]
            .map(|rest| format!("table.column.{rest}")),
    );
    let big = "123456789012345678901234567890123456789.01";
    let row = json!({"id": u64::MAX, "scaled": "AxY=", "variable": {"scale": 2, "value": "AJw="}, "big": "BIG", "at": 9_223_372_036_825_200_000i64, "zero": "0000-00-00", "raw": "\0\u{ff}"});
    let dump = world.file("dump", &change("c", "t", row).replace("\"BIG\"", big));
    assert!(
        world
            .ok(&["load", dump.to_str().unwrap(), "-X", "table.key=id"])
            .contains("1 zero dates are stored as NULL")
    );
    assert_eq!(
        world.db.rows("SELECT id, scaled, variable, big, at, zero, raw FROM t"),
        [format!(r"{}|7.90|1.56|{big}|infinity|NULL|\x00ff", u64::MAX)]
    );
}

#[test]
fn a_stored_index_of_format_1_opens_whole() {
    let world = World::without_kafka(Backend::Sqlite);
    let db = rusqlite::Connection::open(world.dir.path().join("index.db")).unwrap();
    db.execute_batch(include_str!("../stored/format-1.sql")).unwrap();
    let topic = world.topic("stored");
    let partition = &topic["partitions"][0];
    assert_eq!(
        json!([topic["jumps"], partition["head"], partition["gaps"][0][1], topic["unresolved_values"]]),
        json!([1, 25, 25, 1])
    );
    assert!(world.ok(&["topic", "show", "stored"]).contains("tablet.row.size=100"));

    // Changes older than all that is stored: the notes keep 1 and 2 deleted, and let one fill 3.
    let old = |id| {
        json!({"after": {"id": id, "n": 0, "large": "old"}, "source": {"table": "t"}, "op": "c", "ts_ms": 1})
            .to_string()
    };
    try_load(&world, "id", &[1, 2, 3].map(old)).unwrap();
    assert_eq!(world.db.rows("SELECT id, n, large FROM t WHERE id < 10"), ["3|3|old"]);
}

fn canal_bytes_and_key_changes_reach_the_table(world: World) {
    let message = |kind: &str, data: Value, old: Value| {
        let types = json!({"id": "int", "raw": "blob"});
        json!({"database": "d", "table": "t", "pkNames": ["id"], "isDdl": false, "type": kind, "es": 1, "ts": 1, "mysqlType": types, "data": data, "old": old})
    };
    let insert =
        message("INSERT", json!([{"id": "1", "raw": "\0\u{ff}"}, {"id": "5", "raw": "a"}]), Value::Null);
    assert!(
        world
            .ok(&["load", world.file("dump", &insert.to_string()).to_str().unwrap()])
            .contains("applied 2 changes")
    );
    let update = message("UPDATE", json!([{"id": "2", "raw": "\0\u{ff}"}]), json!([{"id": "1"}]));
    try_load(&world, "id", &[update.to_string()]).unwrap();
    assert_eq!(world.db.rows("SELECT id, raw FROM t ORDER BY id"), [r"2|\x00ff", r"5|\x61"]);
}

fn long_names_of_tables_and_indexes_stay_apart(mut world: World) {
    let names = [1, 2].map(|last| format!("{}{last}", "x".repeat(70)));
    world.properties.extend(names.iter().map(|name| format!("table.index.{name}=n")));
    try_load(&world, "id", &names.each_ref().map(|name| change("c", name, json!({"id": name, "n": 1}))))
        .unwrap();
    let [tables, indexes] = match world.db.url.starts_with("sqlite") {
        true => [
            "name FROM sqlite_master WHERE type = 'table' AND name",
            "name FROM sqlite_master WHERE type = 'index' AND name",
        ],
        false => [
            "tablename FROM pg_tables WHERE tablename",
            "indexname FROM pg_indexes WHERE indexdef NOT LIKE '%UNIQUE%' AND indexname",
        ],
    }
    .map(|catalog| world.db.rows(&format!("SELECT {catalog} LIKE 'xx%'")));
    let mut rows: Vec<_> =
        tables.iter().flat_map(|table| world.db.rows(&format!("SELECT id FROM {table}"))).collect();
    rows.sort();
    assert_eq!((rows, indexes.len()), (names.to_vec(), 4));
}

fn rows_that_are_too_large_for_one_statement_are_verified(mut world: World) {
    world.set("segment.store=store");
    load(&world, &[json!({"id": 1, "large": "x".repeat(2 << 20)})]);
    assert!(world.ok(&["verify"]).contains("1 rows equal"));
}

fn adopted_rows_survive_a_rebuild_once_they_have_a_baseline(mut world: World) {
    let is_sqlite = world.db.url.starts_with("sqlite");
    let types = if is_sqlite { "total TEXT, day TEXT" } else { "total numeric, day date" };
    world.db.run(&format!("CREATE TABLE t (id bigint PRIMARY KEY, large text, is_gift boolean, {types})"));
    for id in 1..=4 {
        world.db.run(&format!("INSERT INTO t VALUES ({id}, 'old {id}', true, '1.10', '2024-02-29')"));
    }
    world.properties.extend(
        [
            "segment.store=store",
            "table.column.total.type=decimal",
            "table.column.day.type=date",
            "table.column.large.type=text",
        ]
        .map(String::from),
    );
    // This one is made while the source has named only the key, and so does not last.
    try_load(&world, "id", &[change("d", "t", json!({"id": 9}))]).unwrap();
    world.ok(&["baseline"]);
    let update = |id| {
        change(
            "u",
            "t",
            json!({"id": id, "large": "__debezium_unavailable_value", "is_gift": false, "total": "2.5", "day": "2025-01-01"}),
        )
    };
    try_load(&world, "id", &[update(1), change("d", "t", json!({"id": 2}))]).unwrap();
    assert!(world.fails(&["rebuild"]).contains("freshet baseline"));

    assert_eq!(world.ok(&["baseline"]), "t: archived 3 rows\n");
    try_load(&world, "id", &[update(3)]).unwrap();
    assert!(
        world.ok(&["verify"]).contains("t: 3 rows equal, 0 not\n")
            && world.ok(&["baseline"]).contains("no table")
    );
    let sql = "SELECT id, large, CAST(is_gift AS integer), total, day FROM t ORDER BY id";
    let expected = ["1|old 1|0|2.5|2025-01-01", "3|old 3|0|2.5|2025-01-01", "4|old 4|1|1.10|2024-02-29"];
    world.ok(&["compact", "-X", "segment.history=1ms"]);
    world.ok(&["rebuild"]);
    world.ok(&["rebuild", "--into", "sqlite:copy.db"]);
    let copy = crate::support::db::Db::at(&format!("sqlite:{}/copy.db", world.dir.path().display()));
    assert_eq!([world.db.rows(sql), copy.rows(sql)], [expected; 2]);
}

#[test]
fn deletes_and_inserts_that_alternate_fold_into_one_write() {
    let world = World::without_kafka(Backend::Sqlite);
    world.db.run("CREATE TABLE t (id bigint PRIMARY KEY, n bigint)");
    world.db.run("CREATE TABLE writes (kind text)");
    for kind in ["INSERT", "UPDATE", "DELETE"] {
        world.db.run(&format!(
            "CREATE TRIGGER on_{kind} AFTER {kind} ON t BEGIN INSERT INTO writes VALUES ('{kind}'); END"
        ));
    }
    let rewrite = (0..1000).flat_map(|n| ["d", "c"].map(|op| change(op, "t", json!({"id": 1, "n": n}))));
    try_load(&world, "id", &rewrite.collect::<Vec<_>>()).unwrap();
    assert_eq!(world.db.rows("SELECT kind, n FROM writes, t"), ["INSERT|999"]);
}

#[test]
fn a_table_of_vitess_that_was_stored_without_its_keyspace_goes_on() {
    let world = World::for_dumps(Backend::Sqlite);
    for (id, keyspace) in [(1, ""), (2, r#""keyspace":"shop","#)] {
        let source = format!(r#"{{"connector":"vitess","name":"s","db":"",{keyspace}"table":"t"}}"#);
        world.load_lines(&[format!(
            "{{\"id\":{id}}}\t{{\"after\":{{\"id\":{id}}},\"source\":{source},\"op\":\"c\"}}"
        )]);
    }
    assert_eq!(world.db.rows("SELECT id FROM t ORDER BY 1"), ["1", "2"]);
}

#[test]
fn an_envelope_whose_schema_lists_no_op_is_refused() {
    let line = crate::support::messages::debezium("postgresql", 1, &[])
        .replace(r#""field":"op""#, r#""field":"other""#);
    assert!(World::for_dumps(Backend::Sqlite).load_fails(&[line]).contains("its schema lists no `op`"));
}

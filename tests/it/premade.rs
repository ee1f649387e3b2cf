//! Tables that were there before Freshet, as `pg_dump` or another sink makes them.

use serde_json::{Value, json};

use crate::support::db::{Backend, Db};
use crate::support::services::Private;
use crate::support::{World, connect, env, wait_until};

/// A change to the table `t` with a schema. Each column is a name, a Connect type, a logical type and a value.
fn change(op: &str, columns: &[(&str, &str, &str, Value)]) -> String {
    let field = |(name, ty, logical, _): &(&str, &str, &str, Value)| match *logical {
        "" => json!({"field": name, "type": ty}),
        logical => json!({"field": name, "type": ty, "name": format!("io.debezium.{logical}")}),
    };
    let fields: Vec<Value> = columns.iter().map(field).collect();
    let row: serde_json::Map<_, _> =
        columns.iter().map(|(name, .., value)| (name.to_string(), value.clone())).collect();
    let image = if op == "d" { "before" } else { "after" };
    let schema = json!({"type": "struct", "fields": [
        {"field": "after", "type": "struct", "fields": fields}, {"field": "op", "type": "string"}]});
    json!({"schema": schema, "payload": {image: row, "source": {"table": "t"}, "op": op}}).to_string()
}

fn id(id: i64) -> (&'static str, &'static str, &'static str, Value) {
    ("id", "int32", "", id.into())
}

fn world_with(backend: Backend, sql: &str) -> World {
    let mut world = World::without_kafka(backend);
    world.db.run_script(sql);
    world.set("table.key=id");
    world
}

fn load(world: &World, lines: &[String]) -> Result<(), String> {
    let output = world.freshet(&["load", world.file("dump", &lines.join("\n")).to_str().unwrap()]);
    if output.code == Some(0) { Ok(()) } else { Err(output.stderr) }
}

fn quoted_sql(error: &str) -> &str {
    error.split('`').nth(1).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_narrower_column_takes_what_fits_and_refuses_the_rest_until_it_is_widened() {
    let micros = "time.MicroTimestamp";
    for (own, ty, logical, fits, too_fine, stored) in [
        ("numeric(10,2)", "double", "", json!(1.5), json!(0.30000000000000004), "0.30000000000000004"),
        ("cents", "double", "", json!(1.25), json!(1.255), "1.255"),
        ("code", "string", "", json!("éé"), json!("abc"), "abc"),
        ("varchar(2)", "string", "", json!("a "), json!("a  "), "a  "),
        ("timestamp(3)", "int64", micros, json!(-1000), json!(1001), "1970-01-01 00:00:00.001001"),
        ("time(0)", "int64", "time.MicroTime", json!(1_000_000), json!(1_500_000), "00:00:01.5"),
    ] {
        let world = world_with(
            Backend::Postgres,
            &format!(
                "CREATE DOMAIN cents AS numeric(10,2); CREATE DOMAIN code AS varchar(2);
                 CREATE TABLE t (id int PRIMARY KEY, v {own})"
            ),
        );
        let lines = [(1, fits), (2, too_fine)].map(|(n, v)| change("c", &[id(n), ("v", ty, logical, v)]));
        let error = load(&world, &lines).unwrap_err();
        assert!(error.contains("line 2: table t: column v is"), "{error}");
        let wider = error.split("Make it ").nth(1).unwrap().split(',').next().unwrap();
        world.db.run(&format!("ALTER TABLE t ALTER v TYPE {wider}"));
        load(&world, &lines).unwrap();
        assert_eq!(world.db.rows("SELECT v FROM t WHERE id = 2"), [stored]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn spelled_columns_go_on_as_another_sink_left_them_and_survive_a_rebuild() {
    let mut world = world_with(
        Backend::Postgres,
        r#"CREATE EXTENSION hstore;
           CREATE TABLE t (id int PRIMARY KEY, ms bigint, ns bigint, day int, clock bigint, zoned text, tags hstore, spot point);
           INSERT INTO t VALUES (1, -1, 7, 3, 9, '2024-01-01T00:00:00.000000Z', 'k=>NULL', '(1.5,2)'), (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"#,
    );
    world.set(format!("segment.store={}", world.dir.path().join("store").display()));
    let columns = [
        id(2),
        ("ms", "int64", "time.Timestamp", json!(1_700_000_000_123i64)),
        ("ns", "int64", "time.NanoTimestamp", json!(1_700_000_000_123_456_789i64)),
        ("day", "int32", "time.Date", json!(-4)),
        ("clock", "int64", "time.MicroTime", json!(86_399_000_001i64)),
        ("zoned", "string", "time.ZonedTimestamp", json!("2024-02-29T10:00:00.500000Z")),
        ("tags", "string", "data.Json", json!(r#"{"a\"=>":"\\,"}"#)),
        ("spot", "struct", "data.geometry.Point", json!({"x": 1e-7, "y": -2.0, "wkb": "", "srid": null})),
    ];
    load(&world, &[change("c", &columns)]).unwrap();
    let expected = [
        r#"1|-1|7|3|9|2024-01-01T00:00:00.000000Z|"k"=>NULL|(1.5,2)"#,
        r#"2|1700000000123|1700000000123456789|-4|86399000001|2024-02-29T10:00:00.500000Z|"a\"=>"=>"\\,"|(1e-07,-2)"#,
        "3|NULL|NULL|NULL|NULL|NULL|NULL|NULL",
    ];
    let sql = "SELECT id, ms, ns, day, clock, zoned, tags, spot FROM t ORDER BY id";
    assert_eq!(world.db.rows(sql), expected);
    for command in ["baseline", "verify", "rebuild", "verify"] {
        world.ok(&[command]);
    }
    assert_eq!(world.db.rows(sql), expected);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_generated_column_is_left_to_the_database_by_whole_and_partial_rows() {
    for backend in Backend::BOTH {
        let sql = "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, n int, body text)";
        let world = world_with(backend, sql);
        let row = |op, n: i64, body: &str| {
            let twice = ("twice", "int32", "", Value::Null);
            change(op, &[id(1), twice, ("n", "int32", "", n.into()), ("body", "string", "", body.into())])
        };
        for line in [row("c", 1, "first"), row("u", 2, "long"), row("u", 3, "__debezium_unavailable_value")] {
            load(&world, &[line]).unwrap();
        }
        assert_eq!(world.db.rows("SELECT twice, body FROM t"), ["6|long"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_identity_column_outside_the_key_is_refused_with_a_statement_that_mends_it() {
    let sql = "CREATE TABLE t (id int PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY)";
    let world = world_with(Backend::Postgres, sql);
    let lines = [change("c", &[id(1), ("n", "int32", "", 40.into())])];
    world.db.run(quoted_sql(&load(&world, &lines).unwrap_err()));
    load(&world, &lines).unwrap();
    assert_eq!(world.db.rows("SELECT n FROM t"), ["40"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn row_level_security_never_swallows_a_delete() {
    // A role belongs to the whole server.
    let server = Private::postgres();
    let mut world = World::on(None, Some(server.address()));
    world.db.run("CREATE ROLE sink LOGIN; GRANT ALL ON SCHEMA public TO sink");
    world.set(format!("index.url={}", world.db.url.replace("freshet@", "sink@")));
    world.set("table.key=id");
    load(&world, &[change("c", &[id(1)]), change("c", &[id(2)])]).unwrap();
    world.db.run(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY even ON t USING (id % 2 = 0)",
    );
    let delete = [change("d", &[id(1)])];
    let error = load(&world, &delete).unwrap_err();
    assert!(error.contains("row-level security"), "{error}");
    world.db.run(quoted_sql(&error));
    load(&world, &delete).unwrap();
    assert_eq!(world.db.rows("SELECT id FROM t"), ["2"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_error_that_an_extension_raises_for_a_value_is_no_outage() {
    let world = world_with(
        Backend::Postgres,
        "CREATE FUNCTION parse(text) RETURNS bool LANGUAGE plpgsql AS
             $$ BEGIN RAISE 'cannot parse it' USING ERRCODE = 'XX000'; END $$;
         CREATE TABLE t (id int PRIMARY KEY, v text CHECK (parse(v)))",
    );
    let error = load(&world, &[change("c", &[id(1), ("v", "string", "", "x".into())])]).unwrap_err();
    assert!(error.contains("cannot parse it (SQLSTATE XX000)") && !error.contains("goes on"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_may_have_the_name_of_a_key_or_of_a_system_table() {
    let mut world = world_with(Backend::Postgres, "");
    world.set("table.index.by_v=v");
    let tables = ["docs", "docs_pkey", "pg_type", "pg_class"];
    for table in tables {
        let row = |op, n| change(op, &[id(n), ("v", "string", "", table.into())]);
        let lines = [row("c", 1), row("c", 2), row("d", 1)];
        load(&world, &lines.map(|line| line.replace(r#""table":"t""#, &format!(r#""table":"{table}""#))))
            .unwrap();
    }
    for table in tables {
        assert_eq!(world.db.rows(&format!("SELECT id, v FROM public.{table}")), [format!("2|{table}")]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn check_refuses_a_table_that_would_refuse_the_rows_and_changes_nothing() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend);
        world.set("table.key=id");
        let topic = world.orders("t", 1).topic;
        let writer = world.kafka().writer();
        let line =
            change("c", &[id(1), ("v", "double", "", json!(1.255)), ("on", "boolean", "", true.into())]);
        writer.send(&topic, "", Some(line.as_bytes()));
        writer.flush();
        let mut refused =
            vec![("v double precision CHECK (v < 1)", "constraint"), ("mine text NOT NULL", "mine")];
        if backend == Backend::Postgres {
            refused.extend([("v numeric(4,2)", "a scale of 2"), (r#""on" uuid"#, "cannot cast")]);
        }
        for (column, words) in refused {
            world.db.run(&format!("CREATE TABLE t (id int PRIMARY KEY, {column})"));
            let check = world.freshet(&["check"]);
            let failure = check.stdout.lines().find(|line| line.contains("a row cannot be written"));
            assert!(check.code == Some(1) && failure.unwrap().contains(words), "{}", check.stdout);
            world.db.run("DROP TABLE t");
        }
        world.db.run("CREATE TABLE t (id int PRIMARY KEY, v numeric(4,3), mine serial)");
        world.ok(&["check"]);
        assert!(world.db.rows("SELECT * FROM t").is_empty());
        if backend == Backend::Postgres {
            assert_eq!(world.db.rows("SELECT nextval('t_mine_seq')"), ["1"]);
        }
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn check_refuses_a_row_that_no_partition_would_take() {
    let mut world = World::new(Backend::Postgres);
    world.set("table.key=id");
    world.send_lines(&world.new_topic(1), 0, None, &[change("c", &[id(11)])]);
    for (sql, code) in [
        ("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id)", 1),
        ("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)", 1),
        ("CREATE TABLE high PARTITION OF t DEFAULT PARTITION BY HASH (id)", 1),
        ("CREATE TABLE every PARTITION OF high FOR VALUES WITH (MODULUS 1, REMAINDER 0)", 0),
    ] {
        world.db.run(sql);
        let check = world.freshet(&["check"]);
        assert_eq!(check.code, Some(code), "{sql}: {}", check.stdout);
        assert_eq!(check.stdout.contains("some partition takes the row"), code == 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_that_postgres_would_cut_as_it_casts_it_is_refused() {
    for (own, ty, logical, value) in [
        ("money", "double", "", json!(1.2345)),
        ("numeric(10,2)", "string", "", json!("1e-5")),
        ("real", "string", "", json!("1.23456789012")),
        ("date", "string", "", json!("2024-01-01T10:11:12Z")),
        ("time", "string", "", json!("2024-01-01 10:11:12")),
        ("timestamp", "string", "", json!("2024-01-01T10:11:12+02:00")),
        ("time", "string", "time.ZonedTime", json!("10:00:00+02:00")),
        ("interval day", "int64", "time.MicroDuration", json!(3_723_500_000i64)),
        ("name", "string", "", json!("x".repeat(70))),
        (r#""char""#, "string", "", json!("abc")),
    ] {
        let world = world_with(Backend::Postgres, &format!("CREATE TABLE t (id int PRIMARY KEY, v {own})"));
        let error = load(&world, &[change("c", &[id(1), ("v", ty, logical, value)])]).unwrap_err();
        let name = own.split('(').next().unwrap();
        assert!(error.contains(&format!("column v is {name}")) && error.contains("exactly"), "{error}");
    }
    let world = world_with(Backend::Postgres, "CREATE TABLE t (id int PRIMARY KEY)");
    let error = load(&world, &[change("c", &[("id", "string", "", "007".into())])]).unwrap_err();
    assert!(error.contains("column id is integer"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn counts_of_milliseconds_become_timestamps_when_the_source_turns_finer() {
    let world = world_with(Backend::Postgres, "CREATE TABLE t (id int PRIMARY KEY, at bigint)");
    load(&world, &[change("c", &[id(1), ("at", "int64", "time.Timestamp", json!(1001))])]).unwrap();
    let finer = [change("c", &[id(2), ("at", "int64", "time.MicroTimestamp", json!(1001))])];
    world.db.run(quoted_sql(&load(&world, &finer).unwrap_err()));
    load(&world, &finer).unwrap();
    let expected = ["1970-01-01 00:00:01.001", "1970-01-01 00:00:00.001001"];
    assert_eq!(world.db.rows("SELECT at FROM t ORDER BY id"), expected);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_partitioned_table_gets_its_secondary_indexes() {
    let mut world = World::new(Backend::Postgres);
    world.set("table.index.by_status=status");
    world.db.run(
        "CREATE TABLE orders (id bigint PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF orders FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO orders VALUES (0)",
    );
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..20);
    let _freshet = world.start();
    world.wait_until_mirrored(&orders);
    wait_until("the index", || world.db.has_index("orders_by_status") && world.db.has_index("odd_status"));
}

const SOURCE: &str = "
    CREATE EXTENSION hstore;
    CREATE TYPE mood AS ENUM ('calm', 'it''s fine');
    CREATE DOMAIN price AS numeric(8,2) CHECK (VALUE >= 0);
    CREATE TABLE events (id int, year int, mood mood, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
    CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
    CREATE INDEX ON events (mood);
    CREATE TABLE goods (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, price price, code char(4), moods mood[],
        doubled numeric GENERATED ALWAYS AS (price * 2) STORED, tags hstore, spot point, at timestamp(3), views int,
        words text[], marks int[], embedding real[]);
    ALTER TABLE goods ALTER words SET STORAGE EXTERNAL, ALTER marks SET STORAGE EXTERNAL, ALTER embedding SET STORAGE EXTERNAL;
    CREATE PROCEDURE stock() LANGUAGE sql AS $$
        INSERT INTO goods (price, code, moods, tags, spot, at, words, marks, embedding)
        SELECT n * 1.25, 'c' || n, '{calm}', hstore('n', n::text), point(n, 0.5), '2024-02-29 10:00:00.123',
            array_fill('word'::text, ARRAY[900]), array_fill(n, ARRAY[900]), array_fill(n * 0.1::real, ARRAY[900])
        FROM generate_series(1, 3) AS n
    $$;
    CALL stock();
    INSERT INTO events VALUES (1, 1, 'calm'), (1, 2, 'it''s fine');
";

fn schema_dump(source: &Db) -> String {
    let output = std::process::Command::new("pg_dump").args(["--schema-only", &source.url]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // A line that begins with a backslash is for psql.
    let dump = String::from_utf8(output.stdout).unwrap();
    dump.lines().filter(|line| !line.starts_with('\\')).flat_map(|line| [line, "\n"]).collect()
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn a_real_source_is_mirrored_into_its_own_schema_and_a_wiped_array_is_named() {
    let server = Private::postgres();
    let mut world = World::on(Some(&env("FRESHET_TEST_BROKERS")), Some(server.address()));
    world.set(format!("segment.store={}", world.dir.path().join("store").display()));
    let source = Db::create(Some(server.address()), "source", world.dir.path());
    source.run_script(SOURCE);
    world.db.run_script(&schema_dump(&source));
    let _connect = connect::start(&world, &[connect::postgres(&world.name, &source)]);
    let freshet = world.start();
    let wait_until_equal = |goods: &str| {
        for sql in [
            "SELECT id, year, mood FROM events ORDER BY 1, 2",
            &format!("SELECT {goods} FROM goods ORDER BY 1"),
        ] {
            world.db.wait_for_rows(sql, || source.rows(sql));
        }
    };
    let but_embedding = "id, price, code, moods, doubled, tags, spot, at, views, words, marks";
    let all = format!("{but_embedding}, embedding");
    wait_until_equal(&all);

    source.run("CALL stock(); INSERT INTO events VALUES (2, 1, NULL), (3, 1, 'calm'), (2, 2, 'calm')");
    source.run("UPDATE events SET year = 2 WHERE id = 3; UPDATE events SET mood = 'calm' WHERE id = 1");
    source.run("TRUNCATE events_1; INSERT INTO events VALUES (4, 1, 'calm'); DELETE FROM goods WHERE id = 2");
    wait_until_equal(&all);
    let topic = format!("{}.public.goods", world.name);
    assert_eq!(world.topic(&topic)["suspect_columns"], 0);

    source.run("UPDATE goods SET views = 1, price = 7 WHERE id = 1");
    wait_until_equal(but_embedding);
    assert_eq!(world.db.rows("SELECT id FROM goods WHERE embedding IS NULL"), ["1"]);
    for command in ["status", "check"] {
        let report = world.ok(&[command]);
        let suspect: Vec<&str> = report.lines().filter(|line| line.contains("is suspect")).collect();
        assert!(suspect.len() == 1 && suspect[0].contains("table goods: column embedding"), "{report}");
        assert!(suspect[0].contains("REPLICA IDENTITY FULL"));
    }
    freshet.wait_for_metric("freshet_suspect_columns", &["goods"], |columns| columns == 1.0);

    // An update of every row sends them all again, as a snapshot would.
    if source.has("SELECT 1 WHERE current_setting('server_version_num')::int >= 180000") {
        source.run(&format!("ALTER PUBLICATION {} SET (publish_generated_columns = stored)", world.name));
    }
    source.run("ALTER TABLE goods REPLICA IDENTITY FULL");
    source.run("UPDATE goods SET views = 2; UPDATE goods SET embedding = NULL WHERE id = 3");
    wait_until_equal(&all);
    world.ok(&["topic", "acknowledge", &topic]);
    source.run("UPDATE goods SET views = 3");
    wait_until_equal(&all);
    assert_eq!(world.topic(&topic)["suspect_columns"], 0);
    world.ok(&["verify"]);
}

//! `freshet verify --source` and `--repair`, against a real PostgreSQL.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::db::{Backend, Db};
use crate::support::messages::canal_ddl;
use crate::support::mirror::{Captured, advice, differences};
use crate::support::process::Process;
use crate::support::{JUMP, World, env, gaps, now_ms, wait_until};

/// A source whose changes the test sends by hand, so that it decides what is on its way.
struct ByHand {
    world: World,
    source: Db,
    topic: String,
}

impl ByHand {
    fn new(backend: Backend, schema: &str) -> Self {
        let world = World::new(backend).with_archive();
        let source =
            Db::create(Backend::Postgres.server(), &format!("{}_source", world.name), world.dir.path());
        source.run(schema);
        Self { topic: world.new_topic(2), world, source }
    }

    fn line(&self, op: &str, table: &str, row: Value) -> String {
        let source =
            json!({"name": "server", "db": self.source.parts().database, "schema": "public", "table": table});
        let image = if op == "d" { "before" } else { "after" };
        format!("{}\t{}", json!({"id": row["id"]}), json!({image: row, "source": source, "op": op}))
    }

    fn send(&self, op: &str, row: Value) {
        self.world.send_lines(&self.topic, 0, None, &[self.line(op, "t", row)]);
    }

    fn snapshot(&self, table: &str) {
        let rows = self.source.rows(&format!("SELECT to_json(t) FROM {table} AS t"));
        let lines: Vec<_> =
            rows.iter().map(|row| self.line("r", table, serde_json::from_str(row).unwrap())).collect();
        self.world.send_lines(&self.topic, 0, None, &lines);
        self.world.catch_up();
    }

    fn verify(&self, more: &[&str]) -> (i32, Value) {
        self.world.verify_source(&self.source.url, &[&["--settle", "0s"], more].concat())
    }
}

const HUNDRED: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t SELECT n, n, 'body' FROM generate_series(1, 100) n";

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn differences_are_found_and_repaired_for_good_and_changes_on_their_way_are_none() {
    for backend in Backend::BOTH {
        let test = ByHand::new(backend, HUNDRED);
        let ByHand { world, source, .. } = &test;
        test.snapshot("t");
        assert_eq!(test.verify(&[]).0, 0);

        // The log never hears of these.
        source.run("DELETE FROM t WHERE id = 1; UPDATE t SET body = 'other' WHERE id IN (2, 7); INSERT INTO t VALUES (101, 1, 'new')");
        world.db.run("DELETE FROM t WHERE id = 3");
        // These are in Kafka, and no controller runs. The last says nothing of the column that is wrong.
        source.run("DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (102, 1, 'new'); UPDATE t SET n = 0 WHERE id IN (6, 7)");
        test.send("d", json!({"id": 5}));
        test.send("c", json!({"id": 102, "n": 1, "body": "new"}));
        test.send("u", json!({"id": 6, "n": 0, "body": "body"}));
        test.send("u", json!({"id": 7, "n": 0, "body": "__debezium_unavailable_value"}));

        let (code, report) = test.verify(&[]);
        let expected =
            ["extra t (1)", "different t (2)", "missing t (3)", "different t (7)", "missing t (101)"];
        assert_eq!((code, differences(&report)), (1, expected.map(String::from).to_vec()));
        assert_eq!(
            report["differences"][3]["columns"],
            json!([{"name": "body", "expected": "'other'", "found": "'body'"}])
        );
        assert_eq!(report["tables"][0]["on_their_way"], 3);
        assert_eq!(test.verify(&["--repair"]).1["tables"][0]["repaired"], 5);

        // Each of these is newer than the repair of its row.
        source.run("UPDATE t SET n = -2 WHERE id = 2; DELETE FROM t WHERE id = 101; INSERT INTO t VALUES (1, 1, 'again')");
        test.send("u", json!({"id": 2, "n": -2, "body": "other"}));
        test.send("d", json!({"id": 101}));
        test.send("c", json!({"id": 1, "n": 1, "body": "again"}));
        world.catch_up();
        let sql = "SELECT id, n, body FROM t ORDER BY id";
        world.assert_rows_for_good(sql, &source.rows(sql).iter().map(String::as_str).collect_vec());
        assert_eq!(test.verify(&[]).0, 0);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_repair_loses_to_a_later_change_from_a_producer_whose_clock_is_a_day_behind() {
    let test = ByHand::new(
        Backend::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 2)",
    );
    let send = |n: i64| {
        let dated = now_ms() - 86_400_000;
        test.world.send_lines(
            &test.topic,
            n as i32 % 2,
            Some(dated),
            &[test.line("u", "t", json!({"id": 1, "n": n}))],
        );
        test.world.catch_up();
    };
    send(0);
    assert_eq!(test.verify(&["--repair"]).0, 0);
    test.world.assert_rows_for_good("SELECT n FROM t", &["2"]);
    send(3);
    test.world.assert_rows_for_good("SELECT n FROM t", &["3"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_wrong_source_deletes_nothing_and_its_password_is_never_shown() {
    let test = ByHand::new(Backend::Postgres, HUNDRED);
    let ByHand { world, source, .. } = &test;
    test.snapshot("t");
    source.run("DELETE FROM t WHERE id > 49");
    let repair = ["verify", "--settle", "0s", "--repair", "--source", &source.url];
    let refused = world.freshet(&repair);
    assert!(
        refused.code == Some(1) && refused.stdout.contains("would delete 51 of its 100 rows"),
        "{}",
        refused.stdout
    );
    assert_eq!(world.db.rows("SELECT count(*) FROM t"), ["100"]);
    world.ok(&[&repair[..], &["--force"]].concat());
    assert_eq!(world.db.rows("SELECT count(*) FROM t"), ["49"]);

    for url in [&world.db.url, &env("FRESHET_TEST_POSTGRES")] {
        assert!(world.fails(&["verify", "--source", url]).contains("has none of the tables"));
    }
    for url in [
        "postgres://u:hunter2@127.0.0.1:1/db",
        "mysql://u:hunter2@127.0.0.1:1/db",
        "oracle://u:hunter2@127.0.0.1/db",
    ] {
        for command in [&["verify", "--source", url][..], &["verify", url]] {
            let output = world.freshet(command);
            assert!(output.code != Some(0) && !(output.stdout + &output.stderr).contains("hunter2"), "{url}");
        }
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn keys_that_the_two_sides_sort_differently_meet_on_disk() {
    let schema = r#"CREATE TABLE t (id text COLLATE "und-x-icu" PRIMARY KEY, n int);
        INSERT INTO t SELECT CASE WHEN n % 2 = 0 THEN 'a' || chr(39) ELSE 'B\' END || n, n FROM generate_series(1, 60000) n"#;
    let mut test = ByHand::new(Backend::Sqlite, schema);
    test.snapshot("t");
    test.world.set("memory.limit=32MiB");
    test.source.run("UPDATE t SET n = 0 WHERE n = 2; DELETE FROM t WHERE n = 59999");
    let (_, report) = test.verify(&[]);
    assert_eq!(differences(&report), [r"extra t ('B\59999')", "different t ('a'2')"]);
    assert_eq!([&report["tables"][0]["source_rows"], &report["tables"][0]["index_rows"]], [59_999, 60_000]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_repair_clears_an_unresolved_value_and_the_warnings_name_what_no_row_shows() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, body text, gone int, secret text, vector real[], price numeric);
        INSERT INTO t VALUES (1, NULL, 1, 's', NULL, 1); CREATE TABLE forgotten AS SELECT 1 AS id; CREATE TABLE empty (id int)";
    let mut test = ByHand::new(Backend::Postgres, schema);
    test.world.set("column.exclude.list=secret");
    let ByHand { world, source, .. } = &test;
    test.send("u", json!({"id": 1, "body": "__debezium_unavailable_value", "gone": 1, "secret": "s", "vector": null, "price": "AQ=="}));
    world.catch_up();
    source.run("ALTER TABLE t RENAME gone TO came");
    let (code, report) = test.verify(&["--repair"]);
    assert_eq!((code, &report["tables_without_topic"]), (0, &json!(["public.forgotten"])));
    assert_eq!(world.topic(&test.topic)["unresolved_values"], 0);
    assert_eq!(world.db.rows("SELECT price, gone FROM t"), ["AQ==|1"]);
    let said = advice(&report, "t");
    for expected in [
        "column price is not compared",
        "leaves a large vector unchanged",
        "no topic has brought the source's column came",
    ] {
        assert!(said.contains(expected), "{said}");
    }
    assert!(!said.contains("secret"), "{said}");
    world.follow(&said, "rename-column");

    source.run("ALTER TABLE t ALTER came TYPE text USING 'one'");
    world.follow(&advice(&test.verify(&[]).1, "t"), "retype");
    assert_eq!(test.verify(&["--repair"]).0, 0);
    source.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (came, id)");
    world.follow(&advice(&test.verify(&[]).1, "t"), "rekey");
    assert_eq!(test.verify(&[]).0, 0);
    world.assert_rows_for_good("SELECT id, came FROM t", &["1|one"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_large_value_that_a_gap_has_yet_to_bring_is_on_its_way() {
    let mut test = ByHand::new(Backend::Postgres, HUNDRED);
    test.snapshot("t");
    test.world.set_jump(&["enable=true", "offsetThreshold=50"]);
    let ByHand { world, source, topic } = &test;
    source.run("UPDATE t SET body = 'new', n = 0 WHERE id = 1");
    let mut lines = vec![test.line("u", "t", json!({"id": 2, "n": 2, "body": "body"})); 300];
    lines.push(test.line("u", "t", json!({"id": 1, "n": 1, "body": "new"})));
    world.send_lines(topic, 0, None, &lines);
    let _controller =
        Process::spawn(world.command(&["run", "-X", &format!("{JUMP}.maxBackfillRecordsPerSecond=1")]));
    world.wait_for_topic(topic, "the jump", |topic| gaps(topic) == 1);
    test.send("u", json!({"id": 1, "n": 0, "body": "__debezium_unavailable_value"}));
    world.db.wait_for_rows("SELECT n, body FROM t WHERE id = 1", || vec!["0|body".into()]);
    let (code, report) = test.verify(&[]);
    assert_eq!((code, &report["tables"][0]["on_their_way"]), (0, &json!(1)), "{report:#}");
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_repair_does_not_let_an_excluded_column_in_again() {
    let mut test = ByHand::new(Backend::Postgres, HUNDRED);
    test.snapshot("t");
    test.world.set("column.exclude.list=body");
    test.world.catch_up();
    test.world.db.run("UPDATE t SET body = NULL");
    test.source.run("UPDATE t SET n = 0 WHERE id = 1");
    assert_eq!(test.verify(&["--repair"]).1["tables"][0]["repaired"], 1);
    assert_eq!(test.world.suspicions(), ["body|excluded"]);
    test.world.assert_rows_for_good("SELECT min(n), count(body) FROM t", &["0|0"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_statement_on_its_way_excuses_no_difference() {
    let test = ByHand::new(Backend::Postgres, HUNDRED);
    test.snapshot("t");
    test.source.run("DELETE FROM t WHERE id = 1");
    test.world.send_lines(&test.topic, 0, None, &[canal_ddl("t", "ALTER TABLE t ADD COLUMN more int", 1)]);
    let (code, report) = test.verify(&["--repair"]);
    assert!(code == 1 && advice(&report, "t").contains("is on its way to it"), "{report:#}");
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_repair_keeps_the_rows_of_a_shard_that_it_does_not_see_and_of_another_server() {
    let mut test = ByHand::new(Backend::Postgres, HUNDRED);
    test.world.set("table.name=t");
    test.world.send_lines(&test.topic, 0, None, &[test.line("c", "hidden", json!({"id": 200}))]);
    test.snapshot("t");
    let (code, report) = test.verify(&["--repair"]);
    assert!(code == 1 && advice(&report, "t").contains("public.hidden that this user may see"), "{report:#}");
    assert_eq!(test.verify(&["--repair", "--force"]).1["tables"][0]["repaired"], 1);

    // Neither of these topics names its server.
    let test =
        ByHand::new(Backend::Postgres, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let mut world = test.world;
    let topics = ["east", "west"].map(|server| format!("{}_{server}.public.t", world.name));
    world.set("table.name=t");
    world.set(format!(r"stream.kafka.topic.pattern={}_.*\.t", world.name));
    for (topic, ids) in topics.iter().zip([&[1, 2][..], &[3]]) {
        world.kafka().create_topic(topic, 1, &[]);
        let lines: Vec<_> = ids.iter().map(|id| format!("{0}\t{0}", json!({"id": id}))).collect();
        world.send_lines(topic, 0, None, &lines);
    }
    world.catch_up();
    assert_eq!(world.verify_source(&test.source.url, &["--settle", "0s", "--repair"]).0, 0);
    assert_eq!(world.db.rows("SELECT count(*) FROM t"), ["3"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_key_that_the_index_has_in_two_spellings_or_that_is_null_at_the_source_is_found() {
    let test = ByHand::new(
        Backend::Postgres,
        "CREATE TABLE t (id char(2), n int); INSERT INTO t VALUES ('a', 1), ('b', 1)",
    );
    test.snapshot("t");
    test.source.run("ALTER TABLE t ALTER id TYPE char(3)");
    test.send("u", json!({"id": "a  ", "n": 1}));
    test.world.catch_up();
    assert_eq!(differences(&test.verify(&["--repair"]).1), ["extra t ('a ')"]);
    test.world.assert_rows_for_good("SELECT id || '.' FROM t ORDER BY id", &["a  .", "b ."]);
    test.source.run("INSERT INTO t VALUES (NULL, 1)");
    let (code, report) = test.verify(&[]);
    assert!(code == 1 && advice(&report, "t").contains("has NULL"), "{report:#}");
}

const TYPES: &str = r#"
    CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN amount AS numeric(8,3);
    CREATE TABLE types (id uuid, kind mood, at timestamp, scaled numeric(5,2), PRIMARY KEY (kind, scaled, id, at),
        b boolean, s smallint, r real, d double precision, n numeric, a amount, m money, day date, at3 timestamp(3), tz timestamptz,
        t time, ttz timetz, span interval, bit1 bit, bits bit(10), vb varbit, c char(5), raw bytea, j json, jb jsonb, h hstore, ip inet,
        x xml, range int4range, days date[], sums numeric(6,2)[], words text[], reals real[], times timestamptz[], moods mood[]);
    ALTER TABLE types REPLICA IDENTITY FULL;
    CREATE PROCEDURE fill() LANGUAGE sql AS $$ INSERT INTO types VALUES
        (gen_random_uuid(), 'glad', '1969-12-31 23:59:59.999999', 1.5, true, -32768, 1.1, 1e308, 12345678901234567890123456789.50, 1.5, 12.34,
         '2024-02-29', '2024-01-01 10:00:00.123', '2024-01-01 10:00:00.5+02', '23:59:59.000001', '01:00+02', '1 year 2 mons -3 days 04:05:06.5',
         B'1', B'0100000101', B'101', 'é', '\x00ff', '{"b": 1e2,  "a": [1.0]}', '{"big": 12345678901234567890123}', 'a=>1, b=>NULL', '10.0.0.1',
         '<a/>', '[1,5)', '{2024-01-01,NULL}', '{1.50}', '{"it''s","a \"b\""}', '{1.1}', '{"2024-01-01 10:00+02"}', '{sad}'),
        (gen_random_uuid(), 'sad', '2000-01-01', 10, false, 0, 'NaN', '-Infinity', -0.000001, 0, -1, 'infinity', '-infinity', 'infinity', '00:00',
         '00:00Z', '-838:59:59', B'0', B'0000000000', NULL, '', '', 'null', '"text"', '', '::1/64', '', 'empty', '{}', NULL, '{}', '{}', NULL, '{}');
        INSERT INTO types VALUES (gen_random_uuid(), 'sad', '2000-01-01', 0) $$;
    CALL fill();
    CREATE TABLE events (id int, day int, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
    CREATE TABLE events_early PARTITION OF events FOR VALUES FROM (0) TO (10);
    INSERT INTO events VALUES (1, 1)"#;

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn every_type_is_the_same_whether_debezium_or_a_repair_has_written_it() {
    let mut mirrors = Backend::BOTH.map(|backend| World::new(backend).with_archive());
    let source = Captured::start(&mirrors[0], TYPES, "");
    let pattern = format!(r"stream.kafka.topic.pattern={}\..*", mirrors[0].name);
    mirrors[1].set(pattern);
    let _running = mirrors.each_ref().map(World::start);
    let wait_for_rows = |table: &str| {
        let sql = format!("SELECT count(*) FROM {table}");
        for mirror in &mirrors {
            mirror.db.wait_for_rows(&sql, || source.db.rows(&sql));
        }
    };
    wait_for_rows("types");
    wait_for_rows("events");
    source.db.run("CALL fill(); INSERT INTO events VALUES (2, 2)");
    wait_for_rows("types");
    wait_for_rows("events_early");

    for mirror in &mirrors {
        // One row at a time makes a cursor of every key.
        let (_, report) = mirror.verify_source(&source.url, &["--settle", "0s", "--rate", "19"]);
        assert_eq!(differences(&report), ["missing events (2, 2)"], "{report:#}");
        assert_eq!(advice(&report, "types"), "");
        assert!(advice(&report, "events").contains("has had only a snapshot"), "{report:#}");

        // Debezium respells an unlimited numeric, JSON and an interval, which a repair has as the source does.
        let sql = "SELECT id, kind, at, scaled, b, s, r, d, a, m, day, at3, tz, t, ttz, bit1, bits, vb, c, raw, jb, ip, x, range,
            days, sums, words, reals, times, moods FROM types ORDER BY id";
        let from_debezium = mirror.db.rows(sql);
        mirror.db.run("DELETE FROM types");
        assert_eq!(mirror.verify_source(&source.url, &["--settle", "0s", "--repair"]).0, 0);
        assert_eq!(mirror.db.rows(sql), from_debezium);
        assert_eq!(mirror.verify_source(&source.url, &["--settle", "0s"]).0, 0);
    }
    source.db.run("UPDATE types SET s = 7");
    for mirror in &mirrors {
        wait_until("the update to find the repaired rows", || {
            mirror.db.rows("SELECT count(*), min(s) FROM types") == ["6|7"]
        });
    }
}

//! `freshet table`. Each test ends with the same table after a rebuild, and takes its commands from what Freshet prints.

use serde_json::{Value, json};

use crate::support::db::{Backend, Db};
use crate::support::messages::{Typed, canal, canal_ddl, debezium, envelope, typed};
use crate::support::process::Process;
use crate::support::{JUMP, World, gaps, wait_until};

const TOAST: &str = "__debezium_unavailable_value";

fn row(id: i64, columns: &[Typed]) -> String {
    debezium("postgresql", id, columns)
}

fn change(op: &str, row: Value) -> String {
    envelope(op, "t", row, 0)
}

/// A change whose record has this key.
fn keyed(key: Value, op: &str, row: Value) -> String {
    format!("{key}\t{}", change(op, row).split_once('\t').unwrap().1)
}

fn columns(world: &World) -> Vec<String> {
    let list: Value = serde_json::from_str(&world.ok(&["table", "list", "--json"])).unwrap();
    let columns = list["tables"][0]["columns"].as_array().unwrap();
    columns
        .iter()
        .map(|it| format!("{} {}", it["name"].as_str().unwrap(), it["type"].as_str().unwrap()))
        .collect()
}

/// A topic of two partitions in which all but the first of these changes are in a gap that hardly moves.
fn with_gap(world: &mut World, lines: &[String]) -> (String, Process) {
    world.set_jump(&["enable=true", "offsetThreshold=50"]);
    let topic = world.new_topic(2);
    world.send_lines(&topic, 0, None, &lines[..1]);
    world.catch_up();
    world.send_lines(&topic, 0, None, &lines[1..]);
    let crawl = format!("{JUMP}.maxBackfillRecordsPerSecond=1");
    let controller = Process::spawn(world.command(&["run", "-X", &crawl]));
    world.wait_for_topic(&topic, "the jump", |topic| gaps(topic) == 1);
    (topic, controller)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_column_that_the_source_renamed_becomes_one_again_with_its_index_and_view() {
    for backend in Backend::BOTH {
        let mut world = World::for_dumps(backend);
        world.set("table.index.by_note=note");
        world.load_lines(&[1, 2, 3].map(|id| row(id, &[typed("note", "string", format!("old {id}"))])));
        world.db.run("CREATE VIEW notes AS SELECT id, note AS text FROM t");
        world.load_lines(&[
            row(1, &[typed("note", "string", "old 1")]),
            row(2, &[typed("remark", "string", "new 2")]),
            row(3, &[typed("remark", "string", Value::Null)]),
            row(4, &[typed("remark", "string", TOAST)]),
        ]);
        world.follow(&world.ok(&["table", "list"]), "rename-column");
        assert_eq!(world.suspicions(), [""; 0]);
        assert!(world.db.has_index("t_by_note"));
        assert_eq!(world.db.rows("SELECT text FROM notes WHERE id = 2"), ["new 2"]);
        // A change in the old shape may still come, and one that leaves the value out keeps it.
        world.load_lines(&[
            row(5, &[typed("note", "string", "late")]),
            row(1, &[typed("remark", "string", TOAST)]),
        ]);
        assert_eq!(columns(&world), ["id int32", "remark text"]);
        let expected = ["1|old 1", "2|new 2", "3|NULL", "4|NULL", "5|late"];
        world.assert_rows_for_good("SELECT id, remark FROM t ORDER BY id", &expected);

        // The source gives the old name to a new column.
        world.load_lines(&[row(
            6,
            &[typed("remark", "string", Value::Null), typed("note", "string", "another")],
        )]);
        world.assert_rows_for_good(
            "SELECT id, remark, note FROM t WHERE id > 4 ORDER BY id",
            &["5|late|NULL", "6|NULL|another"],
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_live_columns_are_not_made_one_and_a_dry_run_changes_nothing() {
    for backend in Backend::BOTH {
        let world = World::for_dumps(backend);
        world.load_lines(&[change("c", json!({"id": 1, "a": "x", "b": "y"}))]);
        assert!(world.fails(&["table", "rename-column", "t", "a", "b"]).contains("are two columns"));
        assert!(world.fails(&["table", "drop-column", "t", "id"]).contains("part of its key"));
        for wrong in [
            &["drop-column", "t", "c"][..],
            &["refill", "u"],
            &["retype", "t", "a", "blob(3)"],
            &["rename", "t", "_freshet"],
        ] {
            assert_eq!(world.freshet(&[&["table"], wrong].concat()).code, Some(2), "{wrong:?}");
        }
        let commands = [
            "rename t u",
            "rename-column t a c",
            "drop-column t a",
            "retype t id text",
            "rekey t a",
            "refill t",
            "drop t",
        ];
        for command in commands {
            let said = world.ok(&[vec!["table"], command.split(' ').collect(), vec!["--dry-run"]].concat());
            assert!(said.starts_with("would ") && said.ends_with("nothing was changed\n"), "{said}");
        }
        assert_eq!(world.db.rows("SELECT value FROM _freshet_meta WHERE name = 'format'"), ["1"]);
        world.assert_rows_for_good("SELECT id, a, b FROM t", &["1|x|y"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_change_of_type_is_followed_through_a_readers_views() {
    let at = |id, ty: &str, value: Value| row(id, &[typed("at", ty, value), typed("n", "int32", 7)]);
    for backend in Backend::BOTH {
        let mut world = World::for_dumps(backend);
        world.set("table.index.by_at=at");
        world.load_lines(&[at(1, "int64:time.MicroTimestamp", 1_500_000.into())]);
        world.db.run_script("CREATE VIEW inner_view AS SELECT id, at, n FROM t; CREATE VIEW outer_view AS SELECT * FROM inner_view");
        let reader = format!("{}_reader", world.name);
        if backend == Backend::Postgres {
            world.db.run(&format!("CREATE ROLE {reader}; GRANT SELECT ON outer_view TO {reader}; COMMENT ON VIEW outer_view IS 'it''s ours'"));
            world.db.run("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC");
        }
        let zoned = [at(2, "string:time.ZonedTimestamp", "1970-01-01T00:00:02Z".into())];
        world.follow(&world.load_fails(&zoned), "retype");
        world.load_lines(&zoned);
        world.load_lines(&[
            at(3, "int64:time.MicroTimestamp", 3_000_000.into()),
            row(4, &[typed("n", "int64", 1i64 << 40)]),
        ]);
        assert_eq!(world.suspicions(), ["at|retyped"]);
        assert!(world.db.has_index("t_by_at"));
        let times = match backend {
            Backend::Postgres => {
                ["1970-01-01 00:00:01.5+00", "1970-01-01 00:00:02+00", "1970-01-01 00:00:03+00"]
            }
            Backend::Sqlite => {
                ["1970-01-01T00:00:01.500000Z", "1970-01-01T00:00:02.000000Z", "1970-01-01T00:00:03.000000Z"]
            }
        };
        world.assert_rows_for_good("SELECT at FROM outer_view WHERE id < 4 ORDER BY id", &times);
        assert_eq!(world.db.rows("SELECT max(n) FROM outer_view"), ["1099511627776"]);
        if backend == Backend::Postgres {
            let rights = format!(
                "SELECT has_table_privilege('{reader}', 'outer_view', 'SELECT'), has_table_privilege('{reader}', 'inner_view', 'SELECT'),
                 obj_description('outer_view'::regclass)"
            );
            assert_eq!(world.db.rows(&rights), ["t|f|it's ours"]);
            world.db.run(&format!("DROP OWNED BY {reader}; DROP ROLE {reader}"));

            world.db.run("CREATE VIEW large AS SELECT id FROM t WHERE n > 5");
            assert!(
                world.fails(&["table", "retype", "t", "n", "text"]).contains("view large cannot be kept")
            );
            world.db.run("CREATE MATERIALIZED VIEW stored AS SELECT at FROM t");
            assert!(
                world
                    .fails(&["table", "retype", "t", "at", "date"])
                    .contains("materialized view stored cannot be kept")
            );
        }
        assert!(world.fails(&["table", "drop-column", "t", "n"]).contains("view inner_view"));
        assert_eq!(columns(&world), ["id int32", "at timestamptz", "n int64"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_that_cannot_be_converted_is_never_lost_in_silence() {
    let code = |id, ty: &str, value: Value| row(id, &[typed("code", ty, value)]);
    for backend in Backend::BOTH {
        let world = World::for_dumps(backend);
        world.load_lines(&[code(1, "string", "007".into()), code(2, "string", "none".into())]);
        let refusal = world.fails(&["table", "retype", "t", "code", "int32"]);
        assert!(refusal.contains("as in the row (2)"), "{refusal}");
        world.load_lines(&[code(2, "string", "2".into())]);
        world.ok(&["table", "retype", "t", "code", "int32"]);
        world.assert_rows_for_good("SELECT id, code + 1 FROM t ORDER BY id", &["1|8", "2|3"]);

        // The source goes back to text.
        world.load_lines(&[code(3, "string", "three".into())]);
        world.assert_rows_for_good("SELECT id, code FROM t ORDER BY id", &["1|7", "2|2", "3|three"]);
        world.follow(&world.fails(&["table", "retype", "t", "code", "int64"]), "retype");
        world.assert_rows_for_good("SELECT id, code + 1 FROM t ORDER BY id", &["1|8", "2|3", "3|NULL"]);
        world.follow(&world.fails(&["table", "retype", "t", "code", "uuid"]), "retype");
        world.assert_rows_for_good("SELECT count(*), count(code) FROM t", &["3|0"]);
        assert!(world.suspicions().contains(&"code|retyped".into()));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_dropped_column_is_gone_from_the_table_the_archive_and_the_gap() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        world.set("table.index.by_secret=secret");
        let person = |id: i64| {
            change("c", json!({"id": id, "secret": format!("private {id}"), "body": format!("body {id}")}))
        };
        let (topic, controller) = with_gap(&mut world, &(1..=200).map(person).collect::<Vec<_>>());
        world.send_lines(
            &topic,
            0,
            None,
            &[change("u", json!({"id": 200, "secret": "private", "body": TOAST}))],
        );
        world.db.wait_for_rows("SELECT body FROM t WHERE id = 200", || vec!["NULL".into()]);
        assert!(world.archive_holds("private"));
        world.leave_orphans();

        assert!(
            world
                .ok(&["table", "drop-column", "t", "secret"])
                .contains(&format!("removes them from {topic}"))
        );
        assert!(!world.archive_holds("private"));
        world.send_lines(&topic, 1, None, &[person(201)]);
        world.db.wait_for_rows("SELECT body FROM t WHERE id = 201", || vec!["body 201".into()]);
        controller.terminate();
        world.catch_up();
        assert!(!world.archive_holds("private") && world.archive_holds("body 150"));
        world.assert_rows_for_good("SELECT count(*) FROM t WHERE body = 'body ' || id", &["201"]);
        assert_eq!(
            (columns(&world), world.suspicions()),
            (vec!["body text".into(), "id int64".into()], vec![])
        );

        world.ok(&["table", "restore-column", "t", "secret"]);
        world.ok(&["table", "refill", "t"]);
        world.assert_rows_for_good("SELECT count(secret) FROM t", &["201"]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn an_excluded_column_stays_out_of_a_rebuild_and_may_be_dropped_by_hand() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        let topic = world.new_topic(1);
        let person = |id: i64| change("c", json!({"id": id, "name": "n", "secret": "private"}));
        world.send_lines(&topic, 0, None, &[person(1), person(2)]);
        world.catch_up();
        world.set("column.exclude.list=t.secret");
        world.ok(&["verify"]);
        world.catch_up();
        assert_eq!(world.suspicions(), ["secret|excluded"]);
        world.db.run("UPDATE t SET secret = NULL");
        world.assert_rows_for_good("SELECT count(name), count(secret) FROM t", &["2|0"]);

        world.db.run("ALTER TABLE t DROP COLUMN secret");
        let _controller = world.start();
        world.send_lines(&topic, 0, None, &[person(3)]);
        world.follow(&world.failure_of(&topic), "drop-column");
        world.db.wait_for_rows("SELECT count(*) FROM t", || vec!["3".into()]);
        assert!(!world.archive_holds("private"));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_table_is_renamed_with_a_gap_open_and_is_never_split() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        let insert = |id: i64| change("c", json!({"id": id}));
        let (topic, controller) = with_gap(&mut world, &(1..=200).map(insert).collect::<Vec<_>>());
        world.db.run("CREATE VIEW ids AS SELECT id FROM t");
        world.ok(&["table", "rename", "t", "it's new"]);
        world.send_lines(
            &topic,
            0,
            None,
            &[change("d", json!({"id": 100})), format!("{}\t", json!({"id": 100})), insert(201)],
        );
        world.db.wait_for_rows("SELECT max(id) FROM ids", || vec!["201".into()]);

        world.ok(&["topic", "set", &topic, "table.name=newer"]);
        world.send_lines(&topic, 1, None, &[insert(202)]);
        world.follow(&world.failure_of(&topic), "rename");
        world.db.wait_for_rows("SELECT max(id) FROM newer", || vec!["202".into()]);
        drop(controller);
        world.catch_up();
        world.assert_rows_for_good("SELECT count(*) FROM ids", &["201"]);
        assert!(world.db.try_rows("SELECT 1 FROM t").is_err());
        assert!(world.ok(&["table", "list"]).contains("formerly t, it's new"));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_key_gains_a_column_while_old_changes_are_in_a_gap_and_unread() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        let old = |op: &str, id: i64, tenant: i64| {
            change(op, json!({"id": id, "tenant": tenant, "body": format!("body {id}")}))
        };
        let new = |op: &str, id: i64, tenant: i64, body: &str| {
            keyed(json!({"tenant": tenant, "id": id}), op, json!({"id": id, "tenant": tenant, "body": body}))
        };
        let mut lines: Vec<String> = (1..=200).map(|id| old("c", id, 1)).collect();
        lines.extend([change("d", json!({"id": 7})), old("u", 8, 5)]);
        let (topic, controller) = with_gap(&mut world, &lines);
        world.db.run("CREATE VIEW bodies AS SELECT tenant, id, body FROM t");
        world.ok(&["topic", "stop", &topic]);
        world.send_lines(&topic, 0, None, &[change("d", json!({"id": 9}))]);
        let tombstone = format!("{}\t", json!({"tenant": 2, "id": 2}));
        let changes = [
            new("c", 1, 2, "other"),
            new("u", 150, 1, TOAST),
            new("d", 3, 1, ""),
            new("c", 2, 2, "brief"),
            new("d", 2, 2, ""),
            tombstone,
        ];
        world.send_lines(&topic, 1, None, &changes);
        world.ok(&["topic", "start", &topic]);
        world.follow(&world.failure_of(&topic), "rekey");

        let sql = "SELECT tenant, id, body FROM bodies WHERE id < 10 OR id = 150 ORDER BY id, tenant";
        let expected = [
            "1|1|body 1",
            "2|1|other",
            "1|2|body 2",
            "1|4|body 4",
            "1|5|body 5",
            "1|6|body 6",
            "5|8|body 8",
            "1|150|body 150",
        ];
        world.db.wait_for_rows(sql, || expected.map(String::from).to_vec());
        drop(controller);
        world.catch_up();
        world.assert_rows_for_good(sql, &expected);
        assert_eq!(world.suspicions(), [""; 0]);
        world.set("segment.history=0s");
        world.assert_rows_for_good("SELECT count(*) FROM t", &["198"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_changes_its_type_its_name_and_its_columns_or_says_what_is_in_the_way() {
    for backend in Backend::BOTH {
        let world = World::for_dumps(backend);
        world.load_lines(&[1, 2, 3].map(|id| change("c", json!({"id": id, "kind": id % 2}))));
        world.load_lines(&[change("d", json!({"id": 3}))]);
        let text = [change("c", json!({"id": "b", "kind": 0})), change("d", json!({"id": "2"}))];
        world.follow(&world.load_fails(&text), "retype");
        world.load_lines(&text);
        world.assert_rows_for_good("SELECT id, kind FROM t ORDER BY id", &["1|1", "b|0"]);

        let renamed = [keyed(json!({"code": "c"}), "c", json!({"code": "c", "kind": 0, "zone": 4}))];
        world.follow(&world.load_fails(&renamed), "rename-column");
        world.load_lines(&renamed);
        assert!(world.fails(&["table", "rekey", "t", "kind"]).contains("1 of its rows would share a key"));
        assert!(world.fails(&["table", "rekey", "t", "zone,code"]).contains("--fill zone=VALUE"));
        world.ok(&["table", "rekey", "t", "zone,code", "--fill", "zone=1"]);
        world.assert_rows_for_good("SELECT zone, code FROM t ORDER BY code", &["1|1", "1|b", "4|c"]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_dropped_table_is_made_again_or_forgotten_and_the_others_are_still_verified() {
    for (backend, has_archive) in
        [(Backend::Postgres, false), (Backend::Postgres, true), (Backend::Sqlite, true)]
    {
        let world = if has_archive { World::new(backend).with_archive() } else { World::new(backend) };
        let topic = world.new_topic(1);
        let insert = |table: &str, id: i64| envelope("c", table, json!({"id": id}), 0);
        world.send_lines(&topic, 0, None, &[insert("t", 1), insert("u", 1), insert("v", 1)]);
        world.catch_up();
        world.db.run_script("DROP TABLE t; DROP TABLE v");
        let verified = world.freshet(&["verify"]);
        assert!(
            verified.code == Some(1) && verified.stdout.contains("u: 1 rows equal"),
            "{}",
            verified.stdout
        );
        world.follow(verified.stdout.lines().last().unwrap(), "drop");

        let _controller = world.start();
        world.send_lines(&topic, 0, None, &[insert("t", 2)]);
        world.follow(&world.failure_of(&topic), "refill");
        world.db.wait_for_rows("SELECT count(*) FROM t", || vec!["2".into()]);
        world.ok(&["verify"]);

        world.db.run("DROP TABLE u");
        world.ok(&["topic", "start", &topic]);
        assert_eq!(world.suspicions(), ["*|made_empty"]);
        world.follow(&world.ok(&["status"]), "refill");
        assert_eq!((world.db.rows("SELECT id FROM u"), world.suspicions()), (vec!["1".into()], vec![]));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn readers_see_the_old_rows_until_a_refill_has_all_the_new_ones_even_if_it_is_killed() {
    let mut world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    world.set("column.exclude.list=late");
    world.send_lines(
        &topic,
        0,
        None,
        &(0..20_000).map(|id| change("c", json!({"id": id, "late": id}))).collect::<Vec<_>>(),
    );
    world.catch_up();
    world.properties.pop();
    world.send_lines(&topic, 0, None, &[change("u", json!({"id": 0, "late": 0}))]);
    world.catch_up();
    let counts = || world.db.rows("SELECT count(*), count(late) FROM t");

    // The refill waits for this lock when it has deleted all the other rows.
    let blocker = Db::at(&world.db.url);
    blocker.run("BEGIN; SELECT 1 FROM t WHERE id = 19999 FOR UPDATE");
    let refill = Process::spawn(world.command(&["table", "refill", "t"]));
    wait_until("the refill to wait", || {
        world.db.has(
            "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()",
        )
    });
    assert_eq!(counts(), ["20000|1"]);
    drop(refill);
    blocker.run("COMMIT");
    assert_eq!(counts(), ["20000|1"]);
    world.ok(&["table", "refill", "t"]);
    world.assert_rows_for_good("SELECT count(*), count(late) FROM t", &["20000|20000"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_rebuild_works_after_a_reset_once_what_was_not_archived_has_been_read_again() {
    let world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    let controller = world.start();
    world.send_lines(
        &topic,
        0,
        None,
        &[change("c", json!({"id": 1})), change("c", json!({"id": 2})), change("d", json!({"id": 1}))],
    );
    let has_read = |topic: &Value| topic["partitions"][0]["head"] == 3;
    world.wait_for_topic(&topic, "the changes", has_read);
    world.ok(&["topic", "stop", &topic]);
    world.ok(&["topic", "reset", &topic]);
    assert!(world.fails(&["rebuild"]).contains("never archived"));
    world.ok(&["topic", "start", &topic]);
    world.wait_for_topic(&topic, "the changes again", has_read);
    controller.terminate();
    world.assert_rows_for_good("SELECT id FROM t", &["2"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_segment_that_is_read_again_after_a_change_of_name_goes_to_the_table_that_it_filled() {
    let mut world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    let controller = world.start();
    world.send_lines(&topic, 0, None, &[change("c", json!({"id": 1}))]);
    world.db.wait_for_rows("SELECT id FROM t", || vec!["1".into()]);
    drop(controller);
    world.set("table.name=other");
    world.catch_up();
    world.assert_rows_for_good("SELECT id FROM t", &["1"]);
}

#[test]
fn an_erasure_that_is_cut_short_shows_until_it_is_finished() {
    let world = World::for_dumps(Backend::Sqlite);
    world.load_lines(&[change("c", json!({"id": 1, "secret": "private"}))]);
    let index = world.dir.path().join("store").read_dir().unwrap().next().unwrap().unwrap().path();
    let [folder, aside] = [index.join("tables"), index.join("aside")];
    std::fs::rename(&folder, &aside).unwrap();
    world.fails(&["table", "drop-column", "t", "secret"]);
    std::fs::rename(&aside, &folder).unwrap();
    assert!(world.archive_holds("private"));
    world.follow(&world.ok(&["table", "list"]), "drop-column");
    assert!(!world.archive_holds("private") && world.suspicions().is_empty());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partitioned_tables_columns_change_with_its_partitions() {
    let world = World::for_dumps(Backend::Postgres);
    world.db.run(
        "CREATE TABLE t (id bigint PRIMARY KEY, a text, b text, c text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)",
    );
    let insert =
        |table: &str, id: i64| envelope("c", table, json!({"id": id, "a": "a", "b": "b", "c": "3"}), 0);
    // No change of the partition's own has brought b yet.
    world.load_lines(&[insert("t", 1), envelope("c", "low", json!({"id": 2, "a": "a", "c": "3"}), 0)]);
    for command in ["rename-column t a z", "drop-column t b", "retype t c int32"] {
        world.ok(&[vec!["table"], command.split(' ').collect()].concat());
    }
    world.load_lines(&[insert("low", 3)]);
    world.assert_rows_for_good("SELECT id, z, c + 1 FROM t ORDER BY id", &["1|a|4", "2|a|4", "3|a|4"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_under_a_new_key_go_through_no_earlier_renaming_again() {
    for backend in Backend::BOTH {
        let world = World::for_dumps(backend);
        world.load_lines(&[canal(
            "INSERT",
            "t",
            json!({"id": "1", "k": "5", "a": "10", "x": "1", "y": "2"}),
            &[],
        )]);
        world.load_lines(&[canal_ddl("t", "ALTER TABLE t RENAME COLUMN a TO b", 1)]);
        for [from, to] in [["x", "spare"], ["y", "x"], ["spare", "y"]] {
            world.ok(&["table", "rename-column", "t", from, to]);
        }
        world.ok(&["table", "rekey", "t", "k,id"]);
        world.assert_rows_for_good("SELECT b, x, y FROM t", &["10|2|1"]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_changes_that_wait_for_a_narrower_key_are_applied_once_it_has_it() {
    let world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    let insert = |id: &str, ty: &str| canal("INSERT", "t", json!({"id": id}), &[("id", ty)]);
    world.send_lines(&topic, 0, None, &[insert("1", "decimal(10,0)")]);
    world.catch_up();
    world.send_lines(&topic, 0, None, &[insert("2", "bigint"), insert("3", "bigint")]);
    world.ok(&["table", "retype", "t", "id", "int64"]);
    world.catch_up();
    world.assert_rows_for_good("SELECT sum(id) FROM t", &["6"]);
}

#[test]
fn dropping_a_table_deletes_its_uploads_that_were_never_committed() {
    let world = World::for_dumps(Backend::Sqlite);
    world.load_lines(&[change("c", json!({"id": 1, "secret": "private"}))]);
    world.leave_orphans();
    world.ok(&["table", "drop", "t"]);
    assert!(!world.archive_holds("private"));
}

#[test]
fn a_column_that_was_the_key_is_erased_like_any_other() {
    let world = World::for_dumps(Backend::Sqlite);
    world.load_lines(&[keyed(json!({"email": "private"}), "c", json!({"email": "private", "id": 1}))]);
    world.ok(&["table", "rekey", "t", "id"]);
    world.ok(&["table", "drop-column", "t", "email"]);
    assert!(!world.archive_holds("private"));
    world.assert_rows_for_good("SELECT id FROM t", &["1"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dropped_columns_name_may_pass_to_another_column() {
    for backend in Backend::BOTH {
        let world = World::for_dumps(backend);
        let insert = |row: Value| canal("INSERT", "t", row, &[("a", "text"), ("a_new", "text")]);
        world.load_lines(&[insert(json!({"id": "1", "a": "private", "a_new": "one"}))]);
        world.load_lines(&[canal_ddl("t", "ALTER TABLE t DROP COLUMN a", 1)]);
        world.ok(&["table", "drop-column", "t", "a"]);
        world.load_lines(&[
            insert(json!({"id": "2", "a": "private", "a_new": "two"})),
            canal_ddl("t", "ALTER TABLE t RENAME COLUMN a_new TO a", 2),
            insert(json!({"id": "3", "a": "three"})),
        ]);
        world.assert_rows_for_good("SELECT a FROM t ORDER BY id", &["one", "two", "three"]);
        assert!(!world.archive_holds("private"));
    }
}

#[test]
fn a_conversion_that_was_a_mistake_cuts_no_later_value_once_it_is_undone() {
    let world = World::for_dumps(Backend::Sqlite);
    let code = |id, text: &str| row(id, &[typed("code", "string", text)]);
    world.load_lines(&[code(1, "007")]);
    world.ok(&["table", "retype", "t", "code", "int32"]);
    world.ok(&["table", "retype", "t", "code", "text"]);
    world.load_lines(&[code(2, "008")]);
    world.assert_rows_for_good("SELECT code FROM t ORDER BY id", &["7", "008"]);
    assert_eq!(world.suspicions(), ["code|retyped"]);
}

#[test]
fn a_new_source_table_with_a_renamed_ones_old_name_makes_it_suspect() {
    let world = World::for_dumps(Backend::Sqlite);
    let insert = |table: &str, id: i64| [envelope("c", table, json!({"id": id}), id)];
    world.load_lines(&insert("t", 1));
    world.ok(&["table", "rename", "t", "t_old"]);
    world.load_lines(&insert("t", 2));
    world.load_lines(&insert("t_old", 3));
    world.load_lines(&insert("t", 2));
    assert_eq!(world.suspicions(), [""; 0], "a change that is sent again is older at the source");
    world.load_lines(&insert("t", 4));
    world.follow(&world.ok(&["table", "list"]), "drop");
    world.load_lines(&insert("t", 5));
    world.assert_rows_for_good("SELECT id FROM t", &["5"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn no_gap_and_no_open_segment_brings_a_dropped_tables_rows_back() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        let old = |id: i64| change("c", json!({"id": id, "body": "private"}));
        let (topic, controller) = with_gap(&mut world, &(1..=200).map(old).collect::<Vec<_>>());
        world.send_lines(&topic, 1, None, &[old(201), envelope("c", "u", json!({"id": 1}), 0)]);
        world.db.wait_for_rows("SELECT id FROM u", || vec!["1".into()]);
        world.ok(&["table", "drop", "t"]);
        assert_eq!(world.ok(&["table", "list", "--json"]).matches("stored_as").count(), 1);
        if backend == Backend::Postgres {
            world.ok(&["rebuild"]);
        }
        world.send_lines(&topic, 1, None, &[keyed(json!({"code": "a"}), "c", json!({"code": "a"}))]);
        world.db.wait_for_rows("SELECT code FROM t", || vec!["a".into()]);
        world.ok(&["verify"]);
        world.ok(&["table", "drop", "t"]);
        world.ok(&["table", "rename", "u", "t"]);
        controller.terminate();
        world.catch_up();
        world.assert_rows_for_good("SELECT id FROM t", &["1"]);
        assert!(!world.archive_holds("private"));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_refill_that_the_table_could_not_take_leaves_the_archive_as_it_was() {
    let mut world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &[change("c", json!({"id": 1, "other": 2}))]);
    world.catch_up();
    world.set("table.key=other");
    assert!(world.fails(&["table", "refill", "t"]).contains("`freshet table rekey t other`"));
    world.properties.pop();
    world.assert_rows_for_good("SELECT id, other FROM t", &["1|2"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_rebuild_passes_over_the_unarchived_changes_of_a_dropped_table() {
    let world = World::new(Backend::Postgres).with_archive();
    let topic = world.new_topic(1);
    world.send_lines(
        &topic,
        0,
        None,
        &[change("c", json!({"id": 1})), envelope("c", "u", json!({"id": 1}), 0)],
    );
    let controller = world.start();
    world.db.wait_for_rows("SELECT id FROM u", || vec!["1".into()]);
    drop(controller);
    world.ok(&["table", "drop", "t"]);
    world.ok(&["rebuild"]);
    assert_eq!(world.db.rows("SELECT id FROM u"), ["1"]);
    assert!(world.db.try_rows("SELECT id FROM t").is_err());
}

//! Filters, masks, renames, soft deletes and history, and what happens when they change.

use serde_json::{Value, json};

use crate::support::db::{Backend, Db};
use crate::support::messages::{at_second, canal, canal_ddl, debezium, envelope, typed};
use crate::support::mirror::differences;
use crate::support::{World, now_ms, wait_until};

const TOAST: &str = "__debezium_unavailable_value";
const SECRET: &str = "table.mask.secret=0123456789abcdef";

fn world_with(backend: Backend, properties: &[&str]) -> World {
    let mut world = World::for_dumps(backend);
    world.properties.extend(properties.iter().map(|property| property.to_string()));
    world
}

/// The changes, a second apart from `first` on.
fn changes(first: i64, all: &[(&str, Value)]) -> Vec<String> {
    (first..).zip(all).map(|(second, (op, row))| at_second(second, op, row.clone())).collect()
}

/// The second of the minute, on either database.
fn second(column: &str) -> String {
    format!("substr(CAST({column} AS TEXT), 18, 2)")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_leaves_and_enters_with_the_filter_which_may_read_an_excluded_column() {
    for backend in Backend::BOTH {
        let world = world_with(
            backend,
            &["table.filter=region = 'kept' AND price > 9.99", "column.exclude.list=region"],
        );
        let row = |id, region, price, body| json!({"id": id, "region": region, "price": price, "body": body});
        world.load_lines(&changes(
            1,
            &[
                ("c", row(1, "kept", json!(10), "one")),
                ("c", row(2, "other", json!(10), "private")),
                ("c", row(3, "kept", Value::Null, "private")),
                ("c", row(4, "kept", json!(11), "four")),
                ("u", row(1, "kept", json!(9.99), TOAST)),
                ("u", row(2, "kept", json!(10), TOAST)),
                ("u", row(4, "kept", json!(12), TOAST)),
            ],
        ));
        world.assert_rows_for_good("SELECT id, body FROM t ORDER BY id", &["2|NULL", "4|four"]);
        assert_eq!(world.status()["tables"][0]["unresolved_values"], 1);
        assert!(!world.archive_holds("private") && !world.archive_holds("kept"));

        let error = world.load_fails(&changes(9, &[("u", json!({"id": 4, "area": "kept", "price": 12}))]));
        assert!(error.contains("the filter reads a column region, and a row of t has none"), "{error}");
    }
}

#[test]
fn an_update_that_leaves_out_what_the_filter_reads_changes_only_a_row_that_is_there() {
    let world =
        world_with(Backend::Sqlite, &["table.filter=body LIKE 'yes%' OR n = 9", "table.history=true"]);
    let row = |id, n: Value, body| json!({"id": id, "n": n, "body": body});
    world.load_lines(&changes(1, &[("c", row(1, 1.into(), "yes")), ("c", row(2, 1.into(), "no"))]));
    world.load_lines(&changes(3, &[("u", row(1, TOAST.into(), TOAST)), ("u", row(2, TOAST.into(), TOAST))]));
    assert_eq!(world.suspicions(), [""; 0]);
    world.load_lines(&changes(5, &[("u", row(1, 2.into(), TOAST)), ("u", row(2, 2.into(), TOAST))]));
    assert_eq!(world.suspicions(), ["*|filter_undecided"]);
    world.assert_rows_for_good("SELECT id, n, body FROM t", &["1|2|yes"]);
    assert_eq!(
        world.db.rows("SELECT id, n, body FROM t_versions WHERE _freshet_valid_to IS NULL"),
        ["1|2|yes"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn masked_values_reach_nothing_and_hashes_still_join() {
    for backend in Backend::BOTH {
        let masks = [
            "id.mask=hash",
            "owner.mask=hash",
            "card.mask=last(4)",
            "name.mask=redact",
            "age.mask=null",
            "age.type=int32",
            "card.rename=card_end",
        ];
        let mut world = world_with(backend, &[SECRET, "table.history=true"]);
        world.properties.extend(masks.map(|property| format!("table.column.{property}")));
        let person = json!({"id": 7_654_321, "card": "private 1234", "name": "private", "age": 7_654_321});
        world.load_lines(&[
            envelope("c", "t", person, 1),
            envelope("c", "pets", json!({"id": 1, "owner": "7654321"}), 2),
        ]);
        world.assert_rows_for_good(
            "SELECT card_end, name, age FROM t JOIN pets ON owner = t.id",
            &["****1234|[redacted]|NULL"],
        );
        assert_eq!(world.db.rows("SELECT card_end FROM t_versions"), ["****1234"]);
        assert!(!world.archive_holds("private") && !world.archive_holds("7654321"));

        let error = world.load_fails(&[envelope("c", "t", json!({"id": 1, "age": "private"}), 3)]);
        assert!(error.contains("column age: its value is not") && !error.contains("private"), "{error}");
        let error = world.load_fails(&[envelope(
            "c",
            "t",
            json!({"id": 1, "card": "", "age": 1, "full_name": "private"}),
            3,
        )]);
        assert!(error.contains("name may also come as full_name") && !error.contains("private"), "{error}");

        let mut fails_with = |property: &str, words: &str| {
            world.set(property);
            let error = world.load_fails(&[envelope("c", "t", json!({"id": 1}), 4)]);
            assert!(error.contains(words), "{error}");
            world.properties.pop();
        };
        fails_with("table.mask.secret=another secret, as long", "table.mask.secret has changed");
        fails_with("table.column.id.mask=redact", "its mask would make two rows one");
        world.properties.retain(|property| !property.contains("name.mask"));
        assert!(
            world
                .load_fails(&[envelope("c", "t", json!({"id": 1}), 4)])
                .contains("column name has been masked")
        );
    }
}

#[test]
fn a_renamed_column_is_not_unmasked_by_a_delete_that_first_shows_it() {
    let world = world_with(Backend::Sqlite, &["table.column.mail.mask=redact"]);
    let insert = |column| debezium("postgresql", 1, &[typed(column, "string", "private")]);
    let delete = insert("email").replace(r#""op":"c""#, r#""op":"d""#);
    assert!(world.load_fails(&[insert("mail"), delete, insert("email")]).contains("table.column.email.mask"));
}

#[test]
fn a_refill_neither_filters_nor_masks_a_column_by_a_name_that_older_changes_lack() {
    let mut world = World::for_dumps(Backend::Sqlite);
    world.load_lines(&[canal("INSERT", "t", json!({"id": "1", "zone": "private"}), &[("zone", "text")])]);
    world.load_lines(&[canal_ddl(
        "t",
        "ALTER TABLE t RENAME COLUMN zone TO region, ADD n int NOT NULL DEFAULT 12",
        1,
    )]);
    for filter in ["table.filter=region = 'private'", "table.filter=n = 12"] {
        assert!(world.fails(&["table", "refill", "t", "-X", filter]).contains("cannot be filtered"));
    }
    assert_eq!(world.suspicions(), [""; 0]);
    world
        .properties
        .extend(["table.column.region.mask=redact", "table.column.n.mask=last(1)"].map(String::from));
    assert!(world.fails(&["table", "refill", "t"]).contains("table.column.zone.mask"));
    world.set("table.column.zone.mask=redact");
    world.leave_orphans();
    world.ok(&["table", "refill", "t"]);
    world.assert_rows_for_good("SELECT region, n FROM t", &["[redacted]|****2"]);
    assert!(!world.archive_holds("private"));
}

#[test]
#[ignore = "needs Kafka"]
fn a_tombstone_finds_a_hashed_key_after_a_restart() {
    let mut world = World::new(Backend::Sqlite);
    world.properties.extend(
        [SECRET, "table.name=t", "table.column.id.mask=hash", "table.filter=id > 0"].map(String::from),
    );
    let topic = world.new_topic(1);
    for (line, rows) in [("{\"id\":1}\t{\"id\":1}", "1"), ("{\"id\":1}\t", "0")] {
        world.send_lines(&topic, 0, None, &[line.into()]);
        world.catch_up();
        assert_eq!(world.db.rows("SELECT count(*) FROM t"), [rows]);
    }
}

#[test]
fn a_statement_neither_unmasks_a_column_nor_gives_it_a_default_in_the_clear() {
    let mut world = world_with(Backend::Sqlite, &["table.column.mail.mask=redact", "table.history=true"]);
    world.load_lines(&[
        canal("INSERT", "t", json!({"id": "1"}), &[]),
        canal_ddl("t", "ALTER TABLE t ADD COLUMN mail int NOT NULL DEFAULT 5", 1),
    ]);
    let rename = [canal_ddl("t", "ALTER TABLE t RENAME COLUMN mail TO email", 2)];
    assert!(world.load_fails(&rename).contains("table.column.email.mask"));
    world.set("table.column.email.mask=redact");
    world.load_lines(&rename);
    world.assert_rows_for_good("SELECT t.email, v.email FROM t, t_versions AS v", &["[redacted]|[redacted]"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn columns_take_their_new_names_at_once_and_may_swap_them() {
    for backend in Backend::BOTH {
        let mut world = world_with(backend, &["table.column.id.rename=key", "table.index.by_a=a DESC"]);
        let insert = |id: i64| changes(id, &[("c", json!({"id": id, "a": "a", "b": "b"}))]);
        world.load_lines(&insert(1));
        world.set("table.column.a.rename=b");
        assert!(world.load_fails(&insert(2)).contains("would both be called b"));
        world.set("table.column.b.rename=a");
        world.load_lines(&insert(2));
        world.assert_rows_for_good("SELECT key, a, b FROM t ORDER BY 1", &["1|b|a", "2|b|a"]);
        assert_eq!(world.suspicions(), [""; 0]);

        world.properties.retain(|property| !property.starts_with("table."));
        let copy = format!("sqlite:{}", world.dir.path().join("copy.db").display());
        world.ok(&["rebuild", "--into", &copy]);
        assert_eq!(Db::at(&copy).rows("SELECT key, a FROM t ORDER BY 1"), ["1|b", "2|b"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_softly_deleted_row_keeps_its_values_until_its_key_comes_again_or_a_truncate() {
    for backend in Backend::BOTH {
        let world = world_with(backend, &["table.deletes=soft", "segment.history=0"]);
        let row = |id, body| json!({"id": id, "body": body});
        world.load_lines(&changes(
            10,
            &[("c", row(1, "one")), ("u", row(1, TOAST)), ("c", row(2, "two")), ("c", row(3, "three"))],
        ));
        world.load_lines(&changes(
            14,
            &[("d", row(1, "")), ("d", row(2, "")), ("c", row(2, "again")), ("d", row(9, ""))],
        ));
        let sql = format!("SELECT id, body, {} FROM t ORDER BY id", second("_freshet_deleted_at"));
        world.assert_rows_for_good(&sql, &["1|one|14", "2|again|NULL", "3|three|NULL"]);
        world.load_lines(&changes(20, &[("t", Value::Null)]));
        world.assert_rows_for_good(&sql, &[]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_history_has_each_change_once_and_its_view_each_version_whole() {
    for backend in Backend::BOTH {
        let world = world_with(backend, &["table.history=true", "segment.history=0"]);
        let row = |id, n, body| json!({"id": id, "n": n, "body": body});
        let mut lines = changes(
            10,
            &[
                ("c", row(1, 1, "long")),
                ("u", row(1, 2, TOAST)),
                ("c", row(2, 1, "private")),
                ("d", row(1, 0, "")),
                ("t", Value::Null),
                ("c", row(2, 3, "new")),
            ],
        );
        lines.insert(4, "{\"id\":1}\t".into());
        world.load_lines(&lines);
        world.load_lines(&lines);
        let sql = format!(
            "SELECT _freshet_operation, {}, id, _freshet_left_out FROM t_history ORDER BY _freshet_id",
            second("_freshet_source_time")
        );
        let all = [
            "insert|10|1|NULL",
            r#"update|11|1|["body"]"#,
            "insert|12|2|NULL",
            "delete|13|1|NULL",
            "truncate|14|NULL|NULL",
            "insert|15|2|NULL",
        ];
        world.assert_rows_for_good(&sql, &all);
        let spans = format!("{}, {}", second("_freshet_valid_from"), second("_freshet_valid_to"));
        let versions =
            world.db.rows(&format!("SELECT id, n, body, {spans} FROM t_versions ORDER BY _freshet_id"));
        assert_eq!(versions, ["1|1|long|10|11", "1|2|long|11|13", "2|1|private|12|14", "2|3|new|15|NULL"]);

        world.load_lines(&changes(
            20,
            &[("u", json!({"id": 2, "n": 1i64 << 60, "body": "new", "more": true}))],
        ));
        world.ok(&["table", "drop-column", "t", "body"]);
        assert!(!world.archive_holds("private"));
        world.ok(&["table", "rename-column", "t", "n", "m"]);
        world.ok(&["table", "rename", "t", "u"]);
        world.load_lines(&changes(21, &[("u", json!({"id": 2, "n": 5, "more": true}))]));
        world.assert_rows_for_good("SELECT count(*), count(more), min(m) FROM u_versions", &["6|2|1"]);
        world.ok(&["table", "drop", "u"]);
        assert_eq!(world.status()["tables"], json!([]));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn under_a_new_key_a_deleted_row_stays_deleted_in_the_table_and_in_its_history() {
    for backend in Backend::BOTH {
        let world = world_with(backend, &["table.history=true", "table.deletes=soft"]);
        let row = |id, mail| json!({"id": id, "mail": mail});
        let all = [
            ("c", row(2, "a")),
            ("c", row(3, "b")),
            ("d", row(2, "")),
            ("d", row(3, "")),
            ("c", row(1, "a")),
        ];
        world.load_lines(&changes(1, &all));
        world.ok(&["table", "rekey", "t", "mail", "--force"]);
        world.assert_rows_for_good(
            "SELECT id, count(_freshet_deleted_at) FROM t GROUP BY id ORDER BY id",
            &["1|0", "3|1"],
        );
        assert_eq!(world.db.rows("SELECT id FROM t_versions WHERE _freshet_valid_to IS NULL"), ["1"]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_history_forgets_what_is_older_than_its_retention_for_good() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        world.properties.extend(
            ["table.history=true", "table.history.retention=1h", "table.delete.marker.grace=500ms"]
                .map(String::from),
        );
        let topic = world.new_topic(1);
        for (id, age_ms) in [(1, 7_200_000), (2, 0)] {
            world.send_lines(&topic, 0, Some(now_ms() - age_ms), &changes(id, &[("c", json!({"id": id}))]));
        }
        let controller = world.start();
        world.db.wait_for_rows("SELECT id FROM t_history", || vec!["2".into()]);
        controller.terminate();
        world.assert_rows_for_good("SELECT (SELECT count(*) FROM t), id FROM t_history", &["2|2"]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn new_rules_leave_a_table_suspect_until_it_is_refilled() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        world.properties.extend([SECRET, "realtime.segment.flush.threshold.rows=3"].map(String::from));
        let topic = world.new_topic(1);
        let row = |id: i64| json!({"id": id, "mail": format!("private {id}")});
        let send = |world: &World, all: &[(&str, Value)]| world.send_lines(&topic, 0, None, &changes(1, all));
        // Only the archive has these three, and only a spool has the last.
        send(&world, &[("c", row(1)), ("c", row(2)), ("c", row(3))]);
        world.catch_up();
        world.kafka().delete_records(&topic, 0, 3);
        let _controller = world.start();
        send(&world, &[("d", row(3)), ("c", row(4))]);
        world.db.wait_for_rows("SELECT sum(id) FROM t", || vec!["7".into()]);

        let rules = [
            "table.filter=id <> 2",
            "table.column.mail.mask=hash",
            "table.deletes=soft",
            "table.history=true",
        ];
        world.ok(&[&["topic", "set", &topic][..], &rules].concat());
        wait_until("the suspicion", || world.suspicions() == ["*|not_reshaped"]);
        send(&world, &[("c", row(5))]);
        world.wait_for_topic(&topic, "the archive", |topic| topic["archived_segments"] == 2);
        assert!(!world.archive_holds("private 4"));
        world.follow(&world.ok(&["status"]), "refill");

        let sql = "SELECT id, length(mail), count(_freshet_deleted_at) FROM t GROUP BY id ORDER BY id";
        assert_eq!(world.db.rows(sql), ["1|32|0", "3|32|1", "4|32|0", "5|32|0"]);
        assert_eq!(world.db.rows("SELECT id FROM t_history ORDER BY id"), ["3", "4", "5"]);
        assert_eq!(world.suspicions(), [""; 0]);
        assert!(!world.archive_holds("private"));
        world.ok(&["verify"]);
        let hashes = world.db.rows("SELECT mail FROM t ORDER BY id");
        world.ok(&["table", "refill", "t"]);
        assert_eq!(world.db.rows("SELECT mail FROM t ORDER BY id"), hashes, "no value is hashed twice");

        world.set("table.mask.secret=another secret, as long");
        assert!(world.freshet(&["verify"]).stdout.contains("are not those of these properties"));
        assert!(world.fails(&["table", "refill", "t"]).contains("has mail only under its earlier mask"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_source_is_compared_and_repaired_through_the_rules() {
    for backend in Backend::BOTH {
        let rules = [
            "table.filter=region = 'eu'",
            "column.exclude.list=region",
            "table.column.id.mask=hash",
            "table.column.mail.mask=last(1)",
            "table.column.mail.rename=ending",
            "table.deletes=soft",
            "table.history=true",
            SECRET,
        ];
        let world = world_with(backend, &rules);
        let source =
            Db::create(Backend::Postgres.server(), &format!("{}_source", world.name), world.dir.path());
        source.run("CREATE TABLE t (id int PRIMARY KEY, region text, mail text)");
        source.run("INSERT INTO t SELECT n, CASE WHEN n < 9 THEN 'eu' END, 'private ' || n FROM generate_series(1, 9) n");
        let of_source = |line: String| {
            line.replace(r#""db":"app""#, &format!(r#""db":"{}","schema":"public""#, source.parts().database))
        };
        let row =
            |id: i64| json!({"id": id, "region": (id < 9).then_some("eu"), "mail": format!("private {id}")});
        let all: Vec<_> = (0..=9).map(|id| ("c", row(id))).chain([("d", row(0))]).collect();
        world.load_lines(&changes(1, &all).into_iter().map(of_source).collect::<Vec<_>>());
        assert_eq!(world.verify_source(&source.url, &[]).0, 0);

        source.run("DELETE FROM t WHERE id = 1; UPDATE t SET region = 'us' WHERE id = 2; UPDATE t SET region = 'eu' WHERE id = 9;
            UPDATE t SET mail = 'private x' WHERE id = 3; INSERT INTO t VALUES (0, 'eu', 'private y')");
        let (code, report) = world.verify_source(&source.url, &["--repair"]);
        assert_eq!((code, differences(&report).len()), (0, 5), "{report:#}");
        assert!(!report.to_string().contains("private") && !world.archive_holds("private"));
        assert_eq!(world.verify_source(&source.url, &[]).0, 0);
        let sql = "SELECT substr(ending, 5), count(_freshet_deleted_at) FROM t GROUP BY 1 ORDER BY 1";
        world.assert_rows_for_good(sql, &["1|1", "4|0", "5|0", "6|0", "7|0", "8|0", "9|0", "x|0", "y|0"]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_filter_and_a_mask_follow_a_renamed_column_and_a_dropped_one_stays_out_of_a_new_history() {
    let mut world = World::new(Backend::Sqlite).with_archive();
    world
        .properties
        .extend(["table.filter=region = 'eu'", "table.column.email.mask=redact"].map(String::from));
    let topic = world.new_topic(1);
    let send = |world: &World, id, columns: &[(&'static str, &str)]| {
        let columns: Vec<_> = columns.iter().map(|&(name, value)| typed(name, "string", value)).collect();
        world.send_lines(&topic, 0, None, &[debezium("postgresql", id, &columns)]);
    };
    let stop = |world: &World| world.fails(&["run", "--until-caught-up"]);
    send(&world, 1, &[("region", "eu"), ("email", "private"), ("ssn", "private")]);
    send(&world, 2, &[("region", "us"), ("email", "private"), ("ssn", "private")]);
    world.catch_up();
    world.ok(&["table", "drop-column", "t", "ssn"]);

    send(&world, 3, &[("region", "eu"), ("mail", "private")]);
    let advice = stop(&world);
    world.set("table.column.mail.mask=redact");
    world.follow(&advice, "rename-column");
    send(&world, 4, &[("zone", "eu"), ("mail", "private")]);
    world.follow(&stop(&world).replace("OLD NEW", "region zone"), "rename-column");
    world.catch_up();
    let (sql, rows) =
        ("SELECT id, zone, mail FROM t", ["1|eu|[redacted]", "3|eu|[redacted]", "4|eu|[redacted]"]);
    assert_eq!(world.db.rows(sql), rows);
    assert!(!world.ok(&["check"]).contains("is suspect"));

    world.properties.extend(
        ["table.filter=zone = 'eu'", "table.column.zone.type=text", "table.history=true"].map(String::from),
    );
    for table in ["t", "t_history"] {
        world.ok(&["table", "refill", table]);
        assert_eq!(world.db.rows(&sql.replace("FROM t", "FROM t_history ORDER BY id")), rows);
    }
    assert!(
        !world.db.rows("SELECT * FROM t_history").concat().contains("private")
            && !world.archive_holds("private")
    );
    world.assert_rows_for_good(sql, &rows);
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_the_source_renames_does_not_lose_its_own_mask() {
    let mut world = World::new(Backend::Sqlite).with_archive();
    world.set("tables.prices.column.who.mask=redact");
    let send = |world: &World, table: &str, row: Value| {
        world.send_lines(&world.orders(table, 1).topic, 0, None, &[envelope("c", table, row, 1)]);
    };
    send(&world, "prices", json!({"id": 1, "who": "private"}));
    send(&world, "others", json!({"id": 1, "who": "public", "more": 1}));
    world.catch_up();
    send(&world, "tariffs", json!({"id": 2, "who": "private"}));
    let advice = world.fails(&["run", "--until-caught-up"]);
    assert!(
        advice.contains("Set tables.tariffs.column.who.mask") && !world.archive_holds("private"),
        "{advice}"
    );
    world.properties.pop();
    world.set("tables.tariffs.column.who.mask=redact");
    world.follow(&advice, "rename");
    world.catch_up();
    world.assert_rows_for_good("SELECT id, who FROM tariffs", &["1|[redacted]", "2|[redacted]"]);
}

#[test]
#[ignore = "needs Kafka"]
fn with_no_schema_a_filter_reads_either_name_of_a_renamed_column() {
    for filtered in ["region", "zone"] {
        let mut world = World::new(Backend::Sqlite).with_archive();
        let topic = world.new_topic(1);
        // Only wide rows share a tablet across a new column.
        let line = |id: i64, column: &str| {
            let mut row: Value = (0..40).map(|at| (format!("c{at}"), json!(at))).collect();
            row["id"] = id.into();
            row[column] = if id % 2 == 1 { "eu" } else { "us" }.into();
            envelope("c", "t", row, id)
        };
        world.send_lines(&topic, 0, None, &[line(1, "region"), line(2, "region")]);
        world.catch_up();
        world.ok(&["table", "rename-column", "t", "region", "zone"]);
        world.set(format!("table.filter={filtered} = 'eu'"));
        world.send_lines(
            &topic,
            0,
            None,
            &[line(3, "region"), line(4, "zone"), line(5, "zone"), line(7, "region")],
        );
        world.catch_up();
        world.ok(&["table", "refill", "t", "--force"]);
        world.assert_rows_for_good("SELECT id, zone FROM t", &["1|eu", "3|eu", "5|eu", "7|eu"]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_masked_column_that_takes_another_ones_old_name_is_not_stored_in_the_clear() {
    let mut world = World::new(Backend::Sqlite).with_archive();
    world.set("table.column.email.mask=redact");
    let topic = world.new_topic(1);
    let send = |id, open, masked| {
        let columns = [typed(open, "string", "public"), typed(masked, "string", "private")];
        world.send_lines(&topic, 0, None, &[debezium("postgresql", id, &columns)]);
    };
    send(1, "contact", "email");
    world.catch_up();
    world.ok(&["table", "rename-column", "t", "contact", "contact_old"]);
    send(2, "contact_old", "contact");
    assert!(world.fails(&["run", "--until-caught-up"]).contains("Set table.column.contact.mask"));
    assert!(!world.archive_holds("private"));
}

//! Truncates of tables that share a target, and truncates that a wrong clock has dated.

use serde_json::{Value, json};

use crate::support::db::Backend;
use crate::support::messages::envelope;
use crate::support::{World, now_ms};

fn insert(table: &str, id: i64, lsn: i64) -> String {
    envelope("c", table, json!({"id": id, "body": "long"}), lsn)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_truncate_takes_only_its_own_source_tables_rows_through_thinning_and_a_rebuild() {
    for backend in Backend::BOTH {
        let mut world = World::for_dumps(backend);
        world.set("table.name=events");
        world.set("segment.history=1ms");
        let truncate = |table: &str| envelope("t", table, Value::Null, 0);
        let partial = envelope("u", "b", json!({"id": 3, "body": "__debezium_unavailable_value"}), 0);
        world.load_lines(&[insert("a", 1, 0), truncate("a"), insert("a", 2, 0)]);
        world.load_lines(&[insert("b", 3, 0), partial, insert("c", 4, 0)]);
        world.load_lines(&[truncate("a"), insert("a", 5, 0)]);
        world.load_lines(&[truncate("c")]);
        world.assert_rows_for_good("SELECT id, body FROM events ORDER BY 1", &["3|long", "5|long"]);
        assert!(world.suspicions().is_empty());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_that_name_no_source_table_are_kept_and_reported() {
    for backend in Backend::BOTH {
        let mut world = World::without_kafka(backend);
        world.set("table.name=events");
        world.db.run_script("CREATE TABLE events (id bigint PRIMARY KEY, body text); INSERT INTO events VALUES (9, 'adopted')");
        world.load_lines(&[insert("a", 1, 0), insert("b", 2, 0), envelope("t", "a", Value::Null, 0)]);
        assert_eq!(world.db.rows("SELECT id FROM events ORDER BY 1"), ["2", "9"]);
        assert_eq!(world.suspicions(), ["*|truncate_of_unknown_rows"]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn changes_that_a_truncate_dated_ahead_discards_are_reported_whichever_comes_first() {
    for (backend, lsn, is_truncate_first) in
        [(Backend::Sqlite, 5, true), (Backend::Postgres, 5, false), (Backend::Sqlite, 0, true)]
    {
        let world = World::new(backend);
        let topic = world.new_topic(2);
        world.send_lines(&topic, 1, None, &[insert("t", 1, 0)]);
        let truncate = || {
            world.send_lines(&topic, 0, Some(now_ms() + 1_800_000), &[envelope("t", "t", Value::Null, lsn)])
        };
        let later_row = || world.send_lines(&topic, 1, None, &[insert("t", 2, 2 * lsn)]);
        let steps: [&dyn Fn(); 2] =
            if is_truncate_first { [&truncate, &later_row] } else { [&later_row, &truncate] };
        for step in steps {
            step();
            world.catch_up();
        }
        assert!(world.ok(&["status"]).contains("table t is suspect: a truncate is dated after"));
        world.start().wait_for_metric("freshet_suspect_columns", &[], |columns| columns == 1.0);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_snapshot_after_the_truncates_date_mends_the_table() {
    let world = World::new(Backend::Sqlite);
    let topic = world.new_topic(2);
    let then = now_ms() - 5000;
    world.send_lines(&topic, 0, Some(then), &[envelope("t", "t", Value::Null, 5)]);
    world.send_lines(&topic, 1, Some(then - 2000), &[insert("t", 1, 4)]);
    world.catch_up();
    assert!(world.suspicions().is_empty());
    world.send_lines(&topic, 1, Some(then - 1000), &[insert("t", 2, 6)]);
    world.catch_up();
    assert_eq!(world.suspicions(), ["*|truncate_dated_ahead"]);

    let _freshet = world.start();
    world.send_lines(&topic, 1, None, &[envelope("r", "t", json!({"id": 2, "body": "long"}), 7)]);
    world.db.wait_for_rows("SELECT id FROM t", || vec!["2".into()]);
    world.ok(&["topic", "acknowledge", &topic]);
    assert!(world.suspicions().is_empty());
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_parents_late_snapshot_revives_no_row_of_its_partitions() {
    let world = World::new(Backend::Postgres).with_archive();
    world.db.run_script(
        "CREATE TABLE events (id bigint PRIMARY KEY, body text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF events FOR VALUES FROM (10) TO (20)",
    );
    let topic = world.new_topic(2);
    let then = now_ms() - 5000;
    world.send_lines(
        &topic,
        0,
        Some(then),
        &[insert("low", 1, 0), insert("high", 11, 0), insert("high", 12, 0)],
    );
    world.send_lines(
        &topic,
        0,
        Some(then + 2),
        &[envelope("t", "low", Value::Null, 0), envelope("d", "high", json!({"id": 11}), 0)],
    );
    world.catch_up();
    world.send_lines(&topic, 1, Some(then + 1), &[1, 11, 12].map(|id| insert("events", id, 0)));
    world.catch_up();
    assert_eq!(world.db.rows("SELECT id FROM events"), ["12"]);
    world.ok(&["baseline"]);
    world.assert_rows_for_good("SELECT id FROM events", &["12"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_that_came_only_under_a_parents_name_are_no_fault_of_its_partition() {
    let world = World::for_dumps(Backend::Postgres);
    world.db.run_script(
        "CREATE TABLE events (id bigint PRIMARY KEY, body text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (10)",
    );
    world.load_lines(&[insert("low", 1, 0), envelope("d", "low", json!({"id": 2}), 0)]);
    world.load_lines(&[insert("events", 2, 0), insert("events", 3, 0)]);
    world.ok(&["verify"]);
    world.ok(&["baseline"]);
    world.assert_rows_for_good("SELECT id FROM low ORDER BY 1", &["1", "2", "3"]);
}

#[test]
fn a_truncate_under_a_new_server_name_reports_the_rows_from_the_old_one() {
    let mut world = World::for_dumps(Backend::Sqlite);
    world.set("table.name=t");
    let from = |server: &str, line: String| line.replace(r#""db""#, &format!(r#""name":"{server}","db""#));
    world.load_lines(&[from("old", insert("t", 1, 0)), from("new", insert("t", 2, 0))]);
    world.load_lines(&[from("new", envelope("t", "t", Value::Null, 0))]);
    assert_eq!(world.db.rows("SELECT id FROM t"), ["1"]);
    assert_eq!(world.suspicions(), ["*|truncate_of_unknown_rows"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_truncate_under_a_name_that_has_had_no_rows_takes_those_of_its_relative() {
    for (written, truncated, batch) in [("events", "low", 1), ("events", "low", 3), ("low", "events", 1)] {
        let world = World::for_dumps(Backend::Postgres);
        world.db.run_script(
            "CREATE TABLE events (id bigint PRIMARY KEY, body text) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (10)",
        );
        let lines = [insert(written, 1, 0), envelope("t", truncated, Value::Null, 0), insert(written, 2, 0)];
        world.load_lines(&lines[..batch]);
        if batch == 1 {
            world.load_lines(&lines[1..2]);
            assert!(world.db.rows("SELECT id FROM events").is_empty());
            world.load_lines(&lines[2..]);
        }
        world.assert_rows_for_good("SELECT id FROM events", &["2"]);
    }
}

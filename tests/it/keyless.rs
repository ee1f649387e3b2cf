//! Tables whose source has no key.

use serde_json::{Value, json};

use crate::support::db::Backend;
use crate::support::messages::envelope;
use crate::support::{World, now_ms, wait_until};

fn change(op: &str, before: Value, after: Value) -> String {
    json!({"op": op, "before": before, "after": after, "source": {"db": "app", "table": "t"}}).to_string()
}

fn row(a: i64, b: Option<&str>) -> Value {
    json!({"a": a, "b": b})
}

fn insert(row: Value) -> String {
    change("c", Value::Null, row)
}

const ROWS: &str = "SELECT a, b FROM t ORDER BY a, coalesce(b, '')";

#[test]
#[ignore = "needs PostgreSQL"]
fn an_update_or_a_delete_changes_one_of_several_equal_rows() {
    for backend in Backend::BOTH {
        let mut world = World::for_dumps(backend);
        world.set("segment.history=0");
        let mut lines = vec![insert(row(1, None)); 4];
        lines.extend([
            change("u", row(1, None), row(1, Some("x"))),
            change("d", row(1, None), Value::Null),
            "\t".into(),
        ]);
        assert!(world.load_fails(&lines).contains("table.keyless=keep"));
        world.set("table.keyless=keep");
        world.load_lines(&lines);
        world.load_lines(&lines);
        world.assert_rows_for_good(ROWS, &["1|NULL", "1|NULL", "1|x"]);
        assert_eq!(world.suspicions(), [""; 0]);

        for partial in [change("u", Value::Null, row(2, None)), change("d", Value::Null, Value::Null)] {
            assert!(world.load_fails(&[partial]).contains("REPLICA IDENTITY FULL"));
        }
        // An older row is still found once the table has gained a column.
        world.load_lines(&[change("d", json!({"c": null, "a": 1, "b": "x"}), Value::Null)]);
        assert_eq!(world.db.rows(ROWS), ["1|NULL", "1|NULL"]);
        world.load_lines(&[change("d", row(5, None), Value::Null)]);
        assert_eq!(world.suspicions(), ["*|removal_missed"]);

        world.db.run("DELETE FROM t WHERE _freshet_id = (SELECT _freshet_id FROM t LIMIT 1)");
        assert!(world.freshet(&["verify"]).stdout.contains("missing"));
    }
}

#[test]
fn a_binlog_gives_the_old_row_by_its_changed_columns() {
    let mut world = World::for_dumps(Backend::Sqlite);
    world.set("table.keyless=keep");
    let maxwell = |kind: &str, data: Value, old: Value| {
        json!({"database": "app", "table": "t", "type": kind, "ts": 1, "data": data, "old": old}).to_string()
    };
    let insert = maxwell("insert", row(1, None), Value::Null);
    world.load_lines(&[insert.clone(), insert, maxwell("update", row(1, Some("x")), json!({"b": null}))]);
    world.assert_rows_for_good(ROWS, &["1|NULL", "1|x"]);
}

#[test]
fn a_table_that_gains_a_key_is_given_it() {
    let mut world = World::for_dumps(Backend::Sqlite);
    world.set("table.keyless=keep");
    world.load_lines(&[insert(json!({"id": 1, "n": 1})), insert(json!({"id": 2, "n": 1}))]);
    let keyed = [envelope("u", "t", json!({"id": 2, "n": 2}), 0)];
    world.follow(&world.load_fails(&keyed), "rekey");
    world.load_lines(&keyed);
    world.assert_rows_for_good("SELECT id, n FROM t ORDER BY id", &["1|1", "2|2"]);
}

#[test]
fn a_table_that_gains_a_key_gains_soft_deletes_whether_or_not_a_new_column_comes() {
    for update in [json!({"id": 2}), json!({"id": 2, "new": 2})] {
        let mut world = World::for_dumps(Backend::Sqlite);
        world.set("table.keyless=keep");
        world.set("table.deletes=soft");
        world.load_lines(&[insert(json!({"id": 1})), insert(json!({"id": 2}))]);
        world.ok(&["table", "rekey", "t", "id"]);
        world.load_lines(&[envelope("u", "t", update, 0), envelope("d", "t", json!({"id": 1}), 0)]);
        world.assert_rows_for_good(
            "SELECT id, _freshet_deleted_at IS NOT NULL FROM t ORDER BY id",
            &["1|1", "2|0"],
        );
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_delete_waits_for_its_row_in_another_partition_and_is_suspect_if_that_never_comes() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend).with_archive();
        world.set("table.keyless=keep");
        let topic = world.new_topic(2);
        let now = now_ms();
        world.send_lines(
            &topic,
            0,
            Some(now),
            &[change("d", row(1, None), Value::Null), insert(row(2, None))],
        );
        world.catch_up();
        world.send_lines(&topic, 1, Some(now - 1), &[insert(row(1, None)), insert(row(1, None))]);
        world.catch_up();
        let controller = world.start();
        world.ok(&["topic", "reset", &topic]);
        controller.terminate();
        world.catch_up();
        world.assert_rows_for_good(ROWS, &["1|NULL", "2|NULL"]);

        world.set("table.delete.marker.grace=500ms");
        let _controller = world.start();
        // The inserts above were dated back, which the first run could not foresee.
        world.ok(&["topic", "acknowledge", &topic]);
        assert_eq!(world.suspicions(), [""; 0]);
        world.send_lines(&topic, 0, None, &[change("d", row(3, None), Value::Null)]);
        wait_until("the suspicion", || world.suspicions() == ["*|removal_missed"]);
        world.db.wait_for_rows("SELECT count(*) FROM _freshet_removals", || vec!["0".into()]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_refill_brings_back_the_rows_of_a_segment_in_which_all_failed_the_filter() {
    let mut world = World::new(Backend::Sqlite);
    world.properties.extend(["table.keyless=keep", "table.filter=a > 1"].map(String::from));
    let topic = world.new_topic(2);
    for (partition, a) in [(0, 1), (1, 2)] {
        world.send_lines(&topic, partition, None, &[insert(row(a, None))]);
    }
    world.catch_up();
    world.assert_rows_for_good(ROWS, &["2|NULL"]);
    world.set("table.filter=TRUE");
    world.ok(&["table", "refill", "t"]);
    world.assert_rows_for_good(ROWS, &["1|NULL", "2|NULL"]);
}

#[test]
fn flat_rows_are_added_whatever_other_dumps_have_had_and_their_tombstones_are_refused() {
    let mut world = World::for_dumps(Backend::Sqlite);
    world
        .properties
        .extend(["table.keyless=keep", "table.name=t", "tablet.size.bytes=200"].map(String::from));
    for first in [1, 2] {
        world.load_lines(&[first, 3].map(|a| row(a, Some("x")).to_string()));
    }
    world.assert_rows_for_good(ROWS, &["1|x", "2|x", "3|x", "3|x"]);
    let tombstone = json!({"topic": "t", "partition": 0, "offset": 1, "key": null, "payload": null});
    assert!(world.load_fails(&[tombstone.to_string()]).contains("send envelopes"));
}

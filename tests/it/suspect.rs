//! Tables that may differ from their source for a reason that only an earlier run has seen.

use serde_json::json;

use crate::support::World;
use crate::support::db::Backend;
use crate::support::messages::envelope;

#[test]
fn a_tombstone_after_a_restart_is_reported_if_records_have_had_other_keys_than_their_rows() {
    let mut world = World::for_dumps(Backend::Sqlite);
    for property in ["table.name=t", "table.key=id", "decode.format=json"] {
        world.set(property);
    }
    world.load_lines(&[format!("user:42\t{}", json!({"id": "42"}))]);
    assert!(world.suspicions().is_empty());
    world.load_lines(&["user:42\t".into()]);
    assert_eq!(world.suspicions(), ["*|tombstone_may_miss"]);
}

fn wiped_array() -> [String; 2] {
    let change =
        |op: &str, row| envelope(op, "t", row, 0).replace(r#""db""#, r#""connector":"postgresql","db""#);
    [
        change("c", json!({"id": 1, "embedding": [0.5], "n": 1})),
        change("u", json!({"id": 1, "embedding": null, "n": null})),
    ]
}

#[test]
fn with_no_schema_a_null_is_reported_only_in_a_column_that_has_held_an_array() {
    let world = World::for_dumps(Backend::Sqlite);
    for line in wiped_array() {
        world.load_lines(&[line]);
    }
    assert_eq!(world.suspicions(), ["embedding|null_for_large_value"]);
}

#[test]
fn a_tombstone_is_reported_if_only_some_records_have_had_their_rows_keys() {
    let mut world = World::for_dumps(Backend::Sqlite);
    for property in ["table.name=t", "table.key=id", "decode.format=json"] {
        world.set(property);
    }
    world.load_lines(&["1\t{\"id\":1}", "7\t{\"id\":2}", "7\t"].map(String::from));
    assert_eq!(world.suspicions(), ["*|tombstone_may_miss"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_rebuild_keeps_a_suspicion_and_does_not_raise_one_that_was_acknowledged() {
    let world = World::new(Backend::Sqlite).with_archive();
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &wiped_array());
    let freshet = world.start();
    world.wait_for_topic(&topic, "both changes", |topic| topic["partitions"][0]["head"] == 2);
    assert_eq!(world.suspicions().len(), 1);
    world.ok(&["topic", "acknowledge", &topic]);
    // The changes are not archived yet, so the rebuild reads them from Kafka.
    drop(freshet);
    world.ok(&["rebuild"]);
    assert!(world.suspicions().is_empty());

    let loaded = World::for_dumps(Backend::Sqlite);
    loaded.load_lines(&wiped_array());
    let copy = World::without_kafka(Backend::Sqlite);
    loaded.ok(&["rebuild", "--into", &copy.db.url]);
    assert_eq!(copy.suspicions(), ["embedding|null_for_large_value"]);
}

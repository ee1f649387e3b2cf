//! Inputs of unusual shapes. The benchmarks have their speed and memory; these hold that they work at all.

use serde_json::{Map, Value, json};

use crate::support::World;
use crate::support::db::{Backend, Db};
use crate::support::messages::{canal, debezium, envelope, through_key_zero, typed};
use crate::support::process::Process;
use crate::support::services::Private;

fn one_row_each(tables: usize) -> Vec<String> {
    (0..tables).map(|n| envelope("c", &format!("t{n}"), json!({"id": n}), 0)).collect()
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_topic_may_have_more_tables_than_one_transaction_can_lock() {
    let server = Private::postgres();
    // That leaves room for some 900 locks, which a few hundred tables use up.
    let admin = Db::at(&server.address());
    admin.run("ALTER SYSTEM SET max_locks_per_transaction = 10");
    admin.run("ALTER SYSTEM SET max_connections = 30");
    server.crash();
    server.restart();
    let world = World::on(Some(&crate::support::env("FRESHET_TEST_BROKERS")), Some(server.address()));
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &one_row_each(500));
    world.catch_up();
    world.load_lines(
        &one_row_each(500)
            .iter()
            .map(|line| line.replace(r#""id":"#, r#""id":1"#).replace(":10}", ":1}"))
            .collect::<Vec<_>>(),
    );
    assert_eq!(world.db.rows("SELECT id FROM t499 ORDER BY 1"), ["499", "1499"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_segment_may_have_more_tables_than_the_process_has_descriptors() {
    let world = World::new(Backend::Sqlite).with_archive();
    let topic = world.new_topic(1);
    world.send_lines(&topic, 0, None, &one_row_each(300));
    let run = world.command(&["run", "--until-caught-up"]);
    let mut limited = std::process::Command::new("prlimit");
    limited.arg("--nofile=256").arg(run.get_program()).args(run.get_args()).current_dir(world.dir.path());
    let output = Process::spawn(limited).finish();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    assert_eq!(
        world
            .dir
            .path()
            .join("store")
            .read_dir()
            .unwrap()
            .flat_map(|index| index.unwrap().path().join("tables").read_dir().unwrap())
            .count(),
        300
    );
}

#[test]
fn rows_keep_their_values_when_schemas_alternate_and_when_each_row_adds_a_column() {
    let world = World::for_dumps(Backend::Sqlite);
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k"];
    let in_turn = (0..66).map(|id| {
        debezium("mysql", id, &[typed(names[id as usize % if id < 33 { 2 } else { 11 }], "int32", id)])
    });
    world.load_lines(&in_turn.collect::<Vec<_>>());
    world.assert_rows_for_good(
        &format!("SELECT count(*) FROM t WHERE id = coalesce({})", names.join(", ")),
        &["66"],
    );

    let growing = (0..40).map(|id| {
        let row: Map<String, Value> =
            [("id".to_owned(), id.into()), (format!("c{id}"), id.into())].into_iter().collect();
        envelope("c", "u", row.into(), 0)
    });
    world.load_lines(&growing.collect::<Vec<_>>());
    world.assert_rows_for_good(
        "SELECT id, c20, c39 FROM u WHERE coalesce(c20, c39) IS NOT NULL ORDER BY 1",
        &["20|20|NULL", "39|NULL|39"],
    );
}

#[test]
fn a_message_of_very_many_rows_is_refused_until_the_limit_is_raised() {
    let mut world = World::without_kafka(Backend::Sqlite);
    let mut message: Value = serde_json::from_str(&canal("INSERT", "t", json!({"id": "0"}), &[])).unwrap();
    message["data"] = (0..70_000).map(|id| json!({"id": id.to_string()})).collect();
    let file = world.file("many.json", &message.to_string());
    let error = world.fails(&["load", file.to_str().unwrap()]);
    assert!(error.contains("more than 65536 rows") && error.contains("decode.max.message.size"), "{error}");
    world.set("decode.max.message.size=128MiB");
    world.load_lines(&[message.to_string()]);
    assert_eq!(world.db.rows("SELECT count(*) FROM t"), ["70000"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_halves_of_a_key_change_are_linked_however_small_the_batches() {
    let sql = "SELECT count(*) FROM t WHERE body = 'body ' || id";
    for backend in Backend::BOTH {
        let mut loaded = World::for_dumps(backend);
        loaded.set("tablet.row.size=1");
        loaded.load_lines(&through_key_zero(50));
        loaded.assert_rows_for_good(sql, &["50"]);

        // A backfill writes a batch in turns, by ranges of keys.
        let mut world = World::new(backend).with_archive();
        world.set("tablet.row.size=2");
        world.set_jump(&["enable=true", "offsetThreshold=100"]);
        let topic = world.new_topic(1);
        world.catch_up();
        world.send_lines(&topic, 0, None, &through_key_zero(1000));
        world.catch_up();
        world.assert_rows_for_good(sql, &["1000"]);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn thousands_of_refused_rows_are_set_aside() {
    let mut world = World::new(Backend::Postgres);
    world.set("errors.tolerance=all");
    world.set("errors.deadletterqueue.max.pending=10000");
    world.db.run("CREATE TABLE t (id bigint PRIMARY KEY CHECK (id % 2 = 0))");
    let topic = world.new_topic(1);
    world.send_lines(
        &topic,
        0,
        None,
        &(0..5000).map(|id| envelope("c", "t", json!({"id": id}), 0)).collect::<Vec<_>>(),
    );
    world.catch_up();
    assert_eq!(world.db.rows("SELECT count(*) FROM t"), ["2500"]);
    assert_eq!(world.topic(&topic)["dead_letters"], 2500);
}

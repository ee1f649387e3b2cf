//! A ledger from which someone has deleted rows. The topic stops, and nothing is destroyed on its word.

use crate::support::db::{Backend, Db};
use crate::support::orders::Orders;
use crate::support::{World, wait_until};

/// Two topics that have been read and archived. The first has the number 2.
fn two_topics(backend: Backend) -> (World, Orders, Orders) {
    let mut world = World::new(backend);
    world.set(format!("segment.store={}", world.dir.path().join("store").display()));
    let [orders, others] = ["orders", "others"].map(|table| {
        let mut orders = world.orders(table, 2);
        orders.insert(&world.kafka().writer(), 0..50);
        world.catch_up();
        orders
    });
    (world, orders, others)
}

fn segment_files(world: &World) -> usize {
    let folder = world.dir.path().join("store").read_dir().unwrap().next().unwrap().unwrap().path();
    folder.join("tables/orders").read_dir().unwrap().count()
}

#[track_caller]
fn assert_commands_refuse(world: &World, orders: &Orders) {
    let files = segment_files(world);
    let compact = ["compact", "-X", "segment.sweep.grace=1ms"];
    for command in [&["rebuild"][..], &["rebuild", "--force"], &compact, &["compact", "--start-over"]] {
        let said = world.fails(command);
        assert!(said.contains("the ledger is damaged") && said.contains("freshet topic reset"), "{said}");
    }
    assert!(orders.is_mirrored(&world.db));
    assert_eq!(segment_files(world), files);
}

/// Deletes part of the first topic's ledger while no controller runs.
fn stops_one_topic_until_it_is_reset(backend: Backend, damage: &str) {
    let (world, mut orders, mut others) = two_topics(backend);
    let writer = world.kafka().writer();
    world.db.run(damage);
    let status = world.topic(&orders.topic);
    assert_eq!(status["state"], "failed");
    assert!(status["error"]["cause"].as_str().unwrap().contains("the ledger is damaged"), "{status}");

    let freshet = world.start();
    freshet.wait_for_log("the ledger is damaged");
    others.churn(&writer, 50, 60);
    world.wait_until_mirrored(&others);
    let log = freshet.terminate();
    assert!(!log.contains("fenced"), "{log}");
    assert_commands_refuse(&world, &orders);

    let freshet = world.start();
    orders.churn(&writer, 50, 60);
    world.ok(&["topic", "reset", &orders.topic]);
    world.wait_until_mirrored(&orders);
    freshet.terminate();
    world.ok(&["verify"]);
    // The ledger could not say whether all of the table's changes were archived.
    assert!(world.fails(&["rebuild"]).contains("table orders: it has had changes that were never archived"));
    world.ok(&["rebuild", &others.topic]);
    assert!(orders.is_mirrored(&world.db) && others.is_mirrored(&world.db));
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn missing_partitions_stop_one_topic_until_it_is_reset() {
    for backend in Backend::BOTH {
        stops_one_topic_until_it_is_reset(backend, "DELETE FROM _freshet_partitions WHERE log = 2");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_missing_topic_entry_stops_one_topic_until_it_is_reset() {
    stops_one_topic_until_it_is_reset(
        Backend::Sqlite,
        "DELETE FROM _freshet_topics WHERE name LIKE '%.orders'",
    );
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_running_controller_stops_the_topic_and_a_new_index_can_be_made_from_the_store() {
    let (world, orders, mut others) = two_topics(Backend::Postgres);
    let freshet = world.start();
    others.churn(&world.kafka().writer(), 10, 60);
    world.wait_until_mirrored(&others);
    world.db.run("DELETE FROM _freshet_partitions WHERE log = 2");
    let stored = "SELECT 1 FROM _freshet_topics WHERE state LIKE '%the ledger is damaged%'";
    wait_until("the failure to be stored", || world.db.has(stored));
    let log = freshet.terminate();
    assert!(!log.contains("fenced"), "{log}");

    let url = format!("sqlite:{}", world.dir.path().join("new.db").display());
    world.ok(&["rebuild", "--into", &url]);
    assert!(orders.is_mirrored(&Db::at(&url)));
}

#[test]
#[ignore = "needs Kafka"]
fn files_are_kept_when_the_list_of_them_is_gone() {
    let (world, mut orders, _) = two_topics(Backend::Sqlite);
    world.db.run("DELETE FROM _freshet_archive");
    assert_commands_refuse(&world, &orders);
    // Newer segments in the list do not hide the damage.
    orders.churn(&world.kafka().writer(), 50, 60);
    let freshet = world.start();
    world.wait_until_mirrored(&orders);
    freshet.signal("TERM");
    freshet.finish();
    assert!(world.db.has("SELECT 1 FROM _freshet_archive"));
    assert_commands_refuse(&world, &orders);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_rebuild_refuses_rows_that_a_consistent_ledger_does_not_know() {
    for backend in Backend::BOTH {
        let (world, mut orders, _) = two_topics(backend);
        let tables = ["_freshet_partitions", "_freshet_archive"];
        for table in tables {
            world.db.run(&format!("CREATE TABLE old{table} AS SELECT * FROM {table}"));
        }
        orders.insert(&world.kafka().writer(), 50..57);
        world.catch_up();
        for table in tables {
            world.db.run(&format!("DELETE FROM {table}"));
            world.db.run(&format!("INSERT INTO {table} SELECT * FROM old{table}"));
        }
        let said = world.fails(&["rebuild"]);
        assert!(said.contains("table orders: 7 of its rows came from changes that neither"), "{said}");
        assert!(orders.is_mirrored(&world.db));
    }
}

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

/// Controllers read the control topic from its start, and the cursor that stops a second run is lost too.
#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn old_commands_destroy_nothing_once_the_entry_is_lost() {
    for backend in Backend::BOTH {
        let (world, orders, _) = two_topics(backend);
        let freshet = world.start();
        world.ok(&["topic", "remove", &orders.topic, "--drop-tables"]);
        world.ok(&["topic", "add", &orders.topic, "table.index.by_note=note"]);
        world.wait_until_mirrored(&orders);
        world.ok(&["topic", "reset", &orders.topic]);
        freshet.terminate();
        world.db.run("INSERT INTO orders (id) VALUES (1000)");
        world.db.run("DELETE FROM _freshet_topics WHERE name LIKE '%.orders'");

        let freshet = world.start();
        freshet.wait_for_log("may have run already");
        freshet.wait_for_log("the topic has stopped: the ledger is damaged");
        assert!(world.db.has("SELECT 1 FROM orders WHERE id = 1000"));
        assert!(world.ok(&["topic", "show", &orders.topic]).contains("table.index.by_note=note"));
        assert_eq!(world.topic(&orders.topic)["state"], "failed");
        world.ok(&["topic", "reset", &orders.topic]);
        world.wait_for_topic(&orders.topic, "the topic to run", |topic| topic["error"].is_null());
    }
}

#[test]
#[ignore = "needs Kafka"]
fn each_lost_topic_waits_for_its_own_reset() {
    let (world, mut orders, others) = two_topics(Backend::Sqlite);
    world.db.run("DELETE FROM _freshet_topics");
    world.db.run("DELETE FROM _freshet_partitions");
    let freshet = world.start();
    let stored = "SELECT name FROM _freshet_topics WHERE state LIKE '%the ledger is damaged%'";
    wait_until("both failures to be stored", || world.db.rows(stored).len() == 2);
    orders.churn(&world.kafka().writer(), 50, 60);
    world.ok(&["topic", "reset", &orders.topic]);
    world.wait_until_mirrored(&orders);
    freshet.terminate();
    let said = world.fails(&["run", "--until-caught-up"]);
    assert!(said.contains(&format!("freshet topic reset {}", others.topic)), "{said}");

    // A topic that nobody reads any more must not hold the archive up for ever.
    let freshet = world.start();
    world.ok(&["topic", "remove", &others.topic]);
    assert!(world.fails(&["verify"]).contains(&format!("freshet topic reset {}", others.topic)));
    world.ok(&["topic", "reset", &others.topic]);
    freshet.terminate();
    world.ok(&["verify", &orders.topic]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_table_is_not_written_without_its_entry_and_its_delete_markers() {
    for backend in Backend::BOTH {
        let (world, mut orders, _) = two_topics(backend);
        let writer = world.kafka().writer();
        orders.delete(&writer, 1);
        orders.insert(&writer, 50..51);
        world.catch_up();
        world.db.run("DELETE FROM _freshet_tables WHERE name = 'orders'");
        assert!(world.fails(&["rebuild"]).contains("_freshet_tables lacks table orders"));
        let url = format!("sqlite:{}", world.dir.path().join("new.db").display());
        world.ok(&["rebuild", "--into", &url]);
        assert!(orders.is_mirrored(&Db::at(&url)));

        let _freshet = world.start();
        orders.churn(&writer, 50, 60);
        let topic =
            world.wait_for_topic(&orders.topic, "the topic to fail", |topic| topic["state"] == "failed");
        let remedy = topic["error"]["remedy"].as_str().unwrap();
        world.db.run(remedy.split('`').nth(1).unwrap());
        world.ok(&["topic", "reset", &orders.topic]);
        world.wait_until_mirrored(&orders);
    }
}

/// No partition counts a load's files, so only the store's manifest shows that they are missing.
#[test]
fn a_loads_files_are_kept_until_the_stores_manifest_is_given_up() {
    let mut world = World::without_kafka(Backend::Sqlite);
    world.set(format!("segment.store={}", world.dir.path().join("store").display()));
    let load = |id: i32| {
        world.file("dump.json", &format!(r#"{{"id":{id}}}"#));
        world.ok(&["load", "dump.json", "-X", "table.name=orders", "-X", "table.key=id"]);
    };
    let compact = ["compact", "-X", "segment.sweep.grace=1ms"];
    load(1);
    world.db.run("DELETE FROM _freshet_archive");
    load(2);
    let said = world.fails(&compact);
    assert!(said.contains("_freshet_archive lacks the file"), "{said}");
    assert_eq!(segment_files(&world), 2);

    let (_, folder) = said.rsplit_once("delete the folder ").unwrap();
    std::fs::remove_dir_all(folder.trim().trim_end_matches('.')).unwrap();
    world.ok(&compact);
    assert_eq!(segment_files(&world), 1);
    assert!(world.fails(&["rebuild"]).contains("1 of its rows came from changes that neither"));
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
        assert!(said.contains("which the store's manifest has"), "{said}");
        let folder = world.dir.path().join("store").read_dir().unwrap().next().unwrap().unwrap().path();
        std::fs::remove_dir_all(folder.join("manifests")).unwrap();
        let said = world.fails(&["rebuild"]);
        assert!(said.contains("table orders: 7 of its rows came from changes that neither"), "{said}");
        assert!(orders.is_mirrored(&world.db));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_cannot_be_entered_in_the_ledger_is_stopped_with_the_cause() {
    let world = World::new(Backend::Sqlite);
    world.orders("first", 1);
    world.catch_up();
    world.db.run(
        "CREATE TRIGGER refuse BEFORE INSERT ON _freshet_partitions WHEN new.log > 2
         BEGIN SELECT RAISE(ABORT, 'no more topics'); END",
    );
    let second = world.orders("second", 1).topic;
    let freshet = world.start();
    let failed = world.wait_for_topic(&second, "the topic to fail", |topic| topic["state"] == "failed");
    assert!(failed["error"]["cause"].as_str().unwrap().contains("no more topics"), "{failed}");
    assert!(!freshet.log().contains("under the number that it had"));
}

//! Several controllers on one PostgreSQL.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::jump::release;
use crate::support::db::Backend;
use crate::support::{JUMP, World, gaps, partitions, wait_for, wait_until};

fn owners(topic: &Value) -> Option<usize> {
    let owners = partitions(topic).iter().map(|partition| partition["owner"].as_str());
    owners.collect::<Option<std::collections::BTreeSet<_>>>().map(|owners| owners.len())
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn controllers_that_are_killed_frozen_and_added_during_backfill_converge() {
    let mut world = World::new(Backend::Postgres);
    world.set_jump(&[
        "enable=true",
        "offsetThreshold=500",
        "maxBackfillRecordsPerSecond=100",
        "cooldownSeconds=3600",
    ]);
    let mut orders = world.orders("orders", 6);
    let writer = world.kafka().writer();
    let topic = &orders.topic.clone();
    orders.insert(&writer, 0..100);
    world.catch_up();
    orders.churn(&writer, 30_000, 5000);
    let [killed, frozen, steady] = [(); 3].map(|()| world.start());
    world.wait_for_topic(topic, "three owners with gaps", |topic| {
        owners(topic) == Some(3) && gaps(topic) == 6
    });

    let is_over = AtomicBool::new(false);
    let added = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            for _ in (0..3000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                orders.churn(&writer, 30, 5000);
                std::thread::sleep(std::time::Duration::from_millis(40));
            }
        });
        frozen.freeze_in(&world.db, "%", || {});
        drop(killed);
        steady.wait_for_metric("freshet_partitions_owned", &[], |owned| owned == 6.0);
        let added = world.start();
        frozen.signal("CONT");
        world.wait_for_topic(topic, "three owners again", |topic| owners(topic) == Some(3));
        is_over.store(true, Ordering::Relaxed);
        load.join().unwrap();
        added
    });
    world.ok(&["topic", "set", topic, &format!("{JUMP}.pause=true")]);
    release(&world, &orders);
    for freshet in [&frozen, &steady, &added] {
        freshet.wait_for_metric("freshet_jump_paused", &[], |paused| paused == 1.0);
        wait_until("revoked partitions' series to end", || {
            freshet.metrics().0.matches("\nfreshet_partition_lag_seconds{").count() == 2
        });
    }
    world.wait_for_topic(topic, "the gaps to close", |topic| gaps(topic) == 0);
    world.wait_until_mirrored(&orders);
    for freshet in [frozen, steady, added] {
        freshet.terminate();
    }
    world.catch_up();
    assert_eq!(
        world.db.rows("SELECT count(*), sum(records) FROM _freshet_segments"),
        [format!("6|{}", orders.seq)],
        "each record counts once"
    );
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_controller_frozen_in_mid_copy_is_replaced() {
    let world = World::new(Backend::Postgres);
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..50_000);
    let frozen = world.start();
    frozen.freeze_in(&world.db, "COPY%", || orders.insert(&writer, 0..50_000));
    let heir = world.start();
    heir.wait_for_log("ended the blocking session of a superseded controller");
    world.wait_for_topic(&orders.topic, "the heir to finish", |topic| {
        partitions(topic).iter().filter_map(|at| at["head"].as_i64()).sum::<i64>() == orders.seq
    });
    frozen.signal("CONT");
    world.wait_for_topic(&orders.topic, "the woken one to rejoin", |topic| owners(topic) == Some(2));
    assert!(orders.is_mirrored(&world.db));
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_new_group_protocol_shares_partitions_and_a_standby_is_ready() {
    let mut world = World::new(Backend::Postgres);
    world.properties.retain(|property| !property.contains("session.timeout"));
    world.set("stream.kafka.consumer.prop.group.protocol=consumer");
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    let mut controllers: Vec<_> = (0..3).map(|_| world.start()).collect();
    world.wait_for_topic(&orders.topic, "two owners", |topic| owners(topic) == Some(2));
    for freshet in controllers.iter() {
        wait_until("readiness", || freshet.get("/readyz").0 == 200);
    }
    while let Some(leaving) = controllers.pop() {
        orders.churn(&writer, 1000, 300);
        world.wait_until_mirrored(&orders);
        leaving.terminate();
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_controller_with_another_index_is_kept_out_of_the_group() {
    let world = World::new(Backend::Sqlite);
    let mut orders = world.orders("orders", 2);
    let first = world.start();
    wait_for("the first to commit", || world.kafka().committed(&world.name, &orders.topic));
    let second = world.freshet(&["run", "-X", "index.url=sqlite:another.db"]);
    assert!(second.code == Some(2) && second.stderr.contains("writes to another index"), "{}", second.stderr);
    orders.insert(&world.kafka().writer(), 0..10);
    world.wait_until_mirrored(&orders);
    assert!(!first.log().contains("revoked"));
}

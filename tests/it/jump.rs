//! Jumps, backfills and each breaker, on real Kafka. Every table must still converge.

use serde_json::{Value, json};

use crate::support::db::Backend;
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::support::{JUMP, World, gaps, now_ms, wait_until};

/// A topic of one partition that has caught up once, at offset 50.
pub fn caught_up(backend: Backend, properties: &[&str]) -> (World, Orders, Writer) {
    let mut world = World::new(backend);
    world.set_jump(&[&["enable=true", "offsetThreshold=100"], properties].concat());
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..50);
    world.catch_up();
    (world, orders, writer)
}

/// Slow enough that a gap stays open until the test lets it close.
pub const CRAWL: &str = "maxBackfillRecordsPerSecond=4";

pub fn release(world: &World, orders: &Orders) {
    world.ok(&["topic", "set", &orders.topic, &format!("{JUMP}.maxBackfillRecordsPerSecond=0")]);
}

fn jump_again(
    world: &World,
    orders: &mut Orders,
    writer: &Writer,
    what: &str,
    holds: impl Fn(&Value) -> bool,
) -> Process {
    orders.churn(writer, 1000, 300);
    let freshet = world.start();
    world.wait_for_topic(&orders.topic, what, holds);
    freshet
}

/// Holding the table's lock keeps the partition behind for as long as the test needs to see the refusal.
fn assert_refused(world: &World, orders: &mut Orders, writer: &Writer, breaker: &str) {
    let jumps = world.topic(&orders.topic)["jumps"].clone();
    world.db.run(&format!("BEGIN; LOCK {}", orders.table));
    let freshet = jump_again(world, orders, writer, breaker, |topic| {
        topic["partitions"][0]["refused"]["breaker"] == breaker
    });
    assert!(world.ok(&["status", &orders.topic]).contains(&format!("jump refused ({breaker})")));
    freshet.wait_for_metric("freshet_breaker_tripped", &[breaker], |tripped| tripped == 1.0);
    freshet.wait_for_metric("freshet_batch_failures_total", &[&orders.topic], |failures| failures >= 2.0);
    world.db.run("COMMIT");
    world.wait_until_mirrored(orders);
    let topic = world.wait_for_topic(&orders.topic, "the refusal to clear", |topic| {
        topic["partitions"][0]["refused"].is_null()
    });
    assert_eq!(
        (&topic["jumps"], freshet.metrics().sum("freshet_jump_refusals_total", &[breaker])),
        (&jumps, Some(1.0))
    );
    assert_eq!(freshet.terminate().matches("jump refused").count(), 1);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn new_rows_are_served_while_the_gap_is_open_and_backfill_resumes_after_a_crash() {
    for backend in Backend::BOTH {
        let (mut world, mut orders, writer) = caught_up(backend, &[CRAWL]);
        world.set("table.delete.marker.grace=1ms");
        world.set("index.lag.timestamp.buffer.ms=0");
        let freshet = jump_again(&world, &mut orders, &writer, "the jump", |topic| topic["jumps"] == 1);
        for id in 0..100 {
            orders.delete(&writer, id * 3);
        }
        orders.insert(&writer, 5000..5001);
        wait_until("the new row", || world.db.has("SELECT 1 FROM orders WHERE id = 5000"));
        let topic = world.wait_for_topic(&orders.topic, "an estimate", |topic| {
            topic["partitions"][0]["backfills"][0]["seconds_left"].is_number()
        });
        assert_eq!(topic["partitions"][0]["gaps"][0][1], 1050);
        assert!(
            world.kafka().committed(&world.name, &orders.topic).unwrap() < 1050,
            "Kafka's offset never passes a gap"
        );
        drop(freshet);

        let _freshet = world.start();
        release(&world, &orders);
        world.wait_for_topic(&orders.topic, "the gap to close", |topic| gaps(topic) == 0);
        assert!(orders.is_mirrored(&world.db));
        wait_until("the delete markers to be dropped", || !world.db.has("SELECT 1 FROM _freshet_notes"));
        let replay = json!({"after": {"id": 3}, "source": {"name": "shop", "db": "shop", "schema": "public", "table": "orders"}, "op": "c", "ts_ms": 1});
        let replay = world.freshet(&[
            "load",
            world.file("dump", &replay.to_string()).to_str().unwrap(),
            "-X",
            "table.key=id",
        ]);
        assert!(replay.stderr.contains("could revive a deleted row"), "{}", replay.stderr);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn only_a_partition_that_has_caught_up_jumps_and_only_over_old_unread_records() {
    let mut world = World::new(Backend::Sqlite);
    world.set_jump(&["enable=true", "timeThresholdSeconds=600", "cooldownSeconds=0"]);
    let mut orders = world.orders("orders", 1);
    let mut writer = world.kafka().writer();
    let hour_ago = Some(now_ms() - 3_600_000);
    // A snapshot, nothing, a young backlog, and a wholly old one.
    for (changes, timestamp_ms, jumps) in
        [(2000, hour_ago, 0), (0, None, 0), (2000, None, 0), (5, hour_ago, 1)]
    {
        writer.timestamp_ms = timestamp_ms;
        orders.churn(&writer, changes, 300);
        world.catch_up();
        assert!(world.topic(&orders.topic)["jumps"] == jumps && orders.is_mirrored(&world.db));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_pause_flag_refuses() {
    let (world, mut orders, writer) = caught_up(Backend::Postgres, &["pause=TRUE"]);
    assert_refused(&world, &mut orders, &writer, "paused");
    assert_eq!(world.topic(&orders.topic)["reset_paused"], true);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn too_many_segments_refuse() {
    let (world, mut orders, writer) = caught_up(Backend::Postgres, &["maxSegmentsBeforeBackfillSkip=1"]);
    assert_refused(&world, &mut orders, &writer, "max_segments");
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn short_retention_refuses() {
    let (world, mut orders, writer) = caught_up(Backend::Postgres, &[]);
    for settings in [
        &[("retention.ms", "590000")][..],
        &[("cleanup.policy", "compact"), ("delete.retention.ms", "60000")],
    ] {
        world.kafka().configure_topic(&orders.topic, settings);
        assert_refused(&world, &mut orders, &writer, "retention");
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_cap_on_backfills_refuses_and_inherited_gaps_wait_their_turn() {
    const CAP: &str = "controller.realtime.offsetAutoReset.maxConcurrentBackfillsPerController";
    let (mut world, mut orders, writer) = caught_up(Backend::Postgres, &[CRAWL]);
    let mut carts = world.orders("carts", 1);
    carts.insert(&writer, 0..50);
    world.catch_up();
    jump_again(&world, &mut orders, &writer, "the first topic's jump", |topic| topic["jumps"] == 1)
        .terminate();
    world.set(format!("{CAP}=1"));
    assert_refused(&world, &mut carts, &writer, "max_concurrent");

    world.set(format!("{CAP}=2"));
    jump_again(&world, &mut carts, &writer, "the second topic's jump", |topic| topic["jumps"] == 1)
        .terminate();
    world.set(format!("{CAP}=1"));
    let freshet = world.start();
    freshet.wait_for_metric("freshet_applied_records_total", &["backfill"], |records| records >= 8.0);
    assert_eq!(freshet.metrics().0.matches("freshet_applied_records_total{lane=\"backfill\"").count(), 1);
    for table in [&carts, &orders] {
        release(&world, table);
    }
    for table in [&orders, &carts] {
        world.wait_until_mirrored(table);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn the_third_collision_pauses_the_topic_until_it_is_rearmed() {
    let (world, mut orders, writer) = caught_up(Backend::Sqlite, &[CRAWL, "cooldownSeconds=0"]);
    let state =
        |topic: &Value| json!([topic["jumps"], topic["partitions"][0]["collisions"], topic["reset_paused"]]);
    // Each in a new process, since the count must survive restarts.
    for expected in [json!([1, 0, false]), json!([2, 1, false]), json!([3, 2, false]), json!([3, 3, true])] {
        jump_again(&world, &mut orders, &writer, &expected.to_string(), |topic| state(topic) == expected)
            .terminate();
    }
    assert!(world.ok(&["status"]).contains("freshet topic rearm"));
    let freshet = world.start();
    freshet.wait_for_metric("freshet_jump_auto_paused", &[], |paused| paused == 1.0);
    world.wait_for_topic(&orders.topic, "the head to read on in order", |topic| {
        topic["partitions"][0]["head"] == 4050
    });
    world.ok(&["topic", "rearm", "--all"]);
    assert_eq!(state(&world.topic(&orders.topic)), json!([3, 0, false]));
    assert!(!world.ok(&["topic", "show", &orders.topic]).contains("set by"));
    release(&world, &orders);
    world.wait_until_mirrored(&orders);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn what_retention_takes_from_a_gap_or_from_the_head_is_reported_lost_and_the_rest_is_read() {
    for backend in Backend::BOTH {
        let (mut world, mut orders, writer) = caught_up(backend, &[CRAWL]);
        orders.insert(&writer, 50..1000);
        let freshet = world.start();
        world.wait_for_topic(&orders.topic, "the jump", |topic| topic["jumps"] == 1);
        freshet.terminate();
        let reached = world.topic(&orders.topic)["partitions"][0]["gaps"][0][0].as_i64().unwrap();
        world.set_jump(&["enable=false", "maxBackfillRecordsPerSecond=0"]);
        world.kafka().delete_records(&orders.topic, 0, 700);
        assert!(
            world
                .freshet(&["run", "--until-caught-up"])
                .stderr
                .contains(&format!("[{reached}, 700) were deleted"))
        );
        orders.insert(&writer, 1000..1100);
        world.kafka().delete_records(&orders.topic, 0, 1040);
        world.catch_up();
        assert_eq!(
            world.topic(&orders.topic)["partitions"][0]["lost"],
            json!([[reached, 700], [1000, 1040]])
        );
        orders.rows.retain(|id, _| !(reached..700).contains(id) && !(1000..1040).contains(id));
        assert!(orders.is_mirrored(&world.db));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_recreated_topic_stops_until_it_is_reset() {
    for backend in Backend::BOTH {
        let (world, mut orders, _) = caught_up(backend, &[]);
        world.kafka().delete_topic(&orders.topic);
        world.kafka().create_topic(&orders.topic, 1, &[]);
        orders.insert(&world.kafka().writer(), 20..90);
        let _freshet = world.start();
        let topic =
            world.wait_for_topic(&orders.topic, "the topic to stop", |topic| topic["state"] == "failed");
        assert!(
            topic["error"]["remedy"].as_str().unwrap().contains("freshet topic reset")
                && topic["partitions"][0]["head"] == 50
        );
        world.ok(&["topic", "reset", &orders.topic]);
        world.wait_until_mirrored(&orders);

        world.kafka().delete_topic(&orders.topic);
        world.kafka().create_topic(&orders.topic, 2, &[]);
        world.wait_for_topic(&orders.topic, "the running topic to stop", |topic| topic["state"] == "failed");
        orders.insert(&world.kafka().writer(), 0..30);
        world.ok(&["topic", "reset", &orders.topic]);
        world.wait_until_mirrored(&orders);
    }
}

//! The byte budget and the scan window.

use crate::support::db::{Backend, Db};
use crate::support::services::Private;
use crate::support::{World, now_ms, partitions, wait_until};

#[test]
#[ignore = "needs Kafka"]
fn a_stuck_lane_holds_the_others_until_it_is_stale_but_not_one_with_a_truncate() {
    let server = Private::kafka();
    let mut world = World::on(Some(&server.address()), None);
    let mut orders = world.orders("orders", 4);
    let mut writer = world.kafka().writer();
    let began_ms = now_ms() - 3_600_000;
    let truncate = br#"{"op":"t","source":{"name":"shop","db":"shop","schema":"public","table":"orders"}}"#;
    // Partition 0 is stuck and 3 is idle. The others have a hundred changes each, and then some much later.
    for (partition, later_ms, ids) in
        [(0, 0, 0..1), (1, 1, 100..200), (2, 1, 200..300), (1, 3_000_000, 300..400), (2, 3_000_000, 400..500)]
    {
        writer.partition = Some(partition);
        writer.timestamp_ms = Some(began_ms + later_ms);
        if ids.start == 200 {
            writer.send(&orders.topic, "", Some(truncate));
        }
        orders.insert(&writer, ids);
    }
    server.jam(&orders.topic);
    world.properties.extend(
        ["scan.window.from.usage.percent=0", "scan.window.stale.time=1h", "tablet.row.size=10"]
            .map(String::from),
    );
    let freshet = world.start();
    let heads = |topic: &serde_json::Value| {
        partitions(topic).iter().map(|partition| partition["head"].as_i64().unwrap()).collect::<Vec<_>>()
    };
    world
        .wait_for_topic(&orders.topic, "the truncate's own window", |topic| heads(topic).get(2) > Some(&101));
    freshet.wait_for_metric("freshet_scan_held_lanes", &[], |lanes| lanes == 2.0);
    let held = heads(&world.topic(&orders.topic));
    assert!(held[0] == 0 && held[1] < 100 && held[2] < 200, "{held:?}");

    world.ok(&["topic", "set", &orders.topic, "scan.window.stale.time=1s"]);
    world.wait_for_topic(&orders.topic, "the stuck lane to go stale", |topic| {
        heads(topic) == [0, 200, 201, 0]
    });
    world.ok(&["topic", "remove", &orders.topic]);
    wait_until("its series to end", || !freshet.metrics().0.contains("freshet_scan_window_seconds{"));
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_locked_table_keeps_to_its_share_beside_a_healthy_topic() {
    let mut world = World::new(Backend::Postgres);
    world.set("memory.limit=16MiB");
    let [mut locked, mut healthy] = ["locked", "healthy"].map(|table| world.orders(table, 2));
    let writer = world.kafka().writer();
    locked.insert(&writer, 0..1);
    world.catch_up();
    let locker = Db::at(&world.db.url);
    locker.run("BEGIN; LOCK locked");
    locked.insert(&writer, 0..100_000);
    let freshet = world.start();
    let label = format!("\"{}\"", locked.topic);
    freshet.wait_for_metric("freshet_scan_usage", &[&label, "report"], |usage| usage > 0.5);
    // The score rises only above 55%, and how far the usage passes half depends on the size of the first batch.
    freshet.wait_for_metric("freshet_scan_pressure", &[&label], |score| (0.0..=8.0).contains(&score));

    healthy.insert(&writer, 0..60_000);
    wait_until("the healthy topic", || {
        let metrics = freshet.metrics();
        let [held, limit] = ["freshet_queued_bytes", "freshet_queued_limit_bytes"]
            .map(|name| metrics.sum(name, &[]).unwrap());
        assert!(held < 1.2 * limit, "{held} of {limit}");
        world.db.has("SELECT 1 FROM healthy HAVING count(*) = 60000")
    });

    assert!(!freshet.log().contains("revoked") && freshet.get("/status").1.contains("tablet_limit_bytes"));
    locker.run("COMMIT");
    for orders in [&locked, &healthy] {
        world.wait_until_mirrored(orders);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_message_larger_than_the_whole_budget_gets_through() {
    let mut world = World::new(Backend::Sqlite);
    world.set("memory.limit=16MiB");
    let topic = format!("{}.large", world.name);
    world.kafka().create_topic(&topic, 1, &[]);
    let writer =
        crate::support::kafka::Writer::new(&world.kafka().brokers, &[("message.max.bytes", "100000000")]);
    for id in 0..3 {
        let row = format!(r#"{{"id":{id},"text":"{}"}}"#, "x".repeat(20 << 20));
        writer.send(&topic, &format!(r#"{{"id":{id}}}"#), Some(row.as_bytes()));
    }
    writer.flush();
    world.catch_up();
    assert_eq!(world.db.rows("SELECT count(*), min(length(text)) FROM large"), [format!("3|{}", 20 << 20)]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn locked_topics_that_have_spent_the_budget_give_memory_up_and_lose_nothing() {
    let mut world = World::new(Backend::Postgres);
    world.properties.extend(["memory.limit=16MiB", "index.writers=12"].map(String::from));
    let mut all: Vec<_> = (0..10).map(|at| world.orders(&format!("t{at}"), 1)).collect();
    let writer = world.kafka().writer();
    for orders in all.iter_mut() {
        orders.insert(&writer, 0..1);
    }
    world.catch_up();
    let locker = Db::at(&world.db.url);
    let freshet = world.start();
    locker.run(&format!(
        "BEGIN; LOCK {}",
        all.iter().map(|orders| &*orders.table).collect::<Vec<_>>().join(", ")
    ));
    // Each fills at least half of the share that there is when it comes. These halves add up to more than the
    // 7 MiB for tablets, however slowly they fill.
    let has_released = || freshet.metrics().sum("freshet_memory_releases_total", &[]) >= Some(1.0);
    for (orders, sharers) in all.iter_mut().zip(1..) {
        orders.insert(&writer, 0..24_000 / sharers);
        let topic = format!("\"{}\"", orders.topic);
        let half_share = Some(3_000_000.0 / sharers as f64);
        wait_until("a topic to fill its share", || {
            has_released() || freshet.metrics().sum("freshet_topic_queued_bytes", &[&topic]) >= half_share
        });
    }
    wait_until("a release", has_released);
    locker.run("COMMIT");
    for orders in all.iter() {
        world.wait_until_mirrored(orders);
    }
}

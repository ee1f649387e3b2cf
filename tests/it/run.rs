//! One controller on real Kafka, through crashes, outages and bad records.

use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::support::db::Backend;
use crate::support::kafka::TIMEOUT;
use crate::support::orders::Orders;
use crate::support::services::Private;
use crate::support::{World, env, wait_until};

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn topics_become_tables_and_a_restart_goes_on_from_the_ledger() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend);
        world.set("realtime.segment.flush.threshold.rows=100");
        let mut orders = world.orders("orders", 1).with_schema();
        let mut carts = world.orders("carts", 3);
        let mut lines = Orders::new(&carts.topic, "lines");
        let writer = world.kafka().writer();
        orders.insert(&writer, 0..250);
        for table in [&mut carts, &mut lines] {
            table.churn(&writer, 500, 100);
        }
        world.catch_up();
        let topic = world.topic(&orders.topic);
        // Segments end where chunks do, so their number varies. With no store they merge.
        let only_partition = "(SELECT log FROM _freshet_partitions GROUP BY log HAVING count(*) = 1)";
        let sizes = world.db.rows(&match backend {
            Backend::Sqlite => {
                format!("SELECT state ->> '$.files[0].rows' FROM _freshet_archive WHERE state ->> '$.topic' = '{}'", orders.topic)
            }
            Backend::Postgres => format!("SELECT records FROM _freshet_segments WHERE log = {only_partition}"),
        });
        let sizes: Vec<_> = sizes.iter().map(|records| records.parse::<u32>().unwrap()).collect();
        assert!(topic["segments"] == sizes.len() && sizes.iter().sum::<u32>() == 250, "{sizes:?}");
        assert!(
            sizes.iter().all(|&records| if backend == Backend::Sqlite {
                records <= 100
            } else {
                records == 250
            }),
            "{sizes:?}"
        );
        assert_eq!(
            (&topic["partitions"][0]["head"], world.kafka().committed(&world.name, &orders.topic)),
            (&json!(250), Some(250))
        );

        orders.churn(&writer, 500, 300);
        world.set("table.index.by_customer=customer_id,status");
        let log = world.freshet(&["run", "--until-caught-up", "--log-format", "json"]).stderr;
        assert!(
            log.lines().count() > 1 && log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()),
            "{log}"
        );
        assert!([&orders, &carts, &lines].iter().all(|table| table.is_mirrored(&world.db)));
        assert!(world.db.has_index("orders_by_customer") && world.db.has_index("carts_by_customer"));
        assert!(world.ok(&["check"]).contains("3 partitions"));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_topic_can_start_at_the_end_and_sigterm_seals_its_segment() {
    let mut world = World::new(Backend::Sqlite);
    world.set("stream.kafka.start.from=latest");
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    let freshet = world.start();
    freshet.wait_for_log("claimed");
    orders.rows.clear();
    orders.insert(&writer, 10..20);
    world.wait_until_mirrored(&orders);
    let second = world.freshet(&["run"]);
    assert!(second.code == Some(2) && second.stderr.contains("another controller is using this SQLite file"));
    freshet.terminate();
    let sealed = "SELECT state ->> '$.range', state ->> '$.files[0].rows' FROM _freshet_archive";
    assert_eq!(world.db.rows(sealed), ["[10,20]|10"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_bad_record_or_a_refused_row_stops_only_its_topic_and_just_before_itself() {
    for backend in Backend::BOTH {
        let world = World::new(backend);
        let mut garbled = world.orders("garbled", 1);
        let mut refused = world.orders("refused", 1);
        let mut healthy = world.orders("healthy", 1);
        world.db.run("CREATE TABLE refused (id bigint PRIMARY KEY CHECK (id <> 3210))");
        let writer = world.kafka().writer();
        garbled.insert(&writer, 0..7);
        writer.send(&garbled.topic, "{}", Some(b"not json"));
        garbled.insert(&writer, 7..9);
        refused.insert(&writer, 0..5000);
        healthy.insert(&writer, 0..100);

        let output = world.freshet(&["run", "--until-caught-up"]);
        assert!(output.code == Some(1) && healthy.is_mirrored(&world.db), "{}", output.stderr);
        for (orders, offset) in [(&garbled, 7), (&refused, 3210)] {
            let topic = world.topic(&orders.topic);
            let place = format!("topic {}, partition 0, offset {offset}: ", orders.topic);
            assert!(
                topic["error"]["cause"].as_str().unwrap().starts_with(&place)
                    && output.stderr.contains(&place),
                "{topic}"
            );
            assert_eq!(topic["partitions"][0]["head"], offset);
            assert_eq!(
                world.db.rows(&format!("SELECT count(*) FROM {}", orders.table)),
                [offset.to_string()]
            );
        }
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn aborted_records_are_not_applied_and_markers_do_not_stall_a_lane() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend);
        world.set_jump(&["enable=true", "offsetThreshold=50"]);
        let mut orders = world.orders("orders", 1);
        let writer = world.kafka().transactional_writer();
        for round in 0..2 {
            orders.insert(&writer, round * 100..round * 100 + 100);
            writer.producer.commit_transaction(TIMEOUT).unwrap();
            writer.producer.begin_transaction().unwrap();
            Orders::new(&orders.topic, "orders").insert(&writer, 1000..1010);
            writer.producer.abort_transaction(TIMEOUT).unwrap();
            writer.producer.begin_transaction().unwrap();
            // The last marker is written a moment after the producer hears of the abort.
            wait_until("the marker", || {
                world.kafka().ends(&orders.topic, 1).is_some_and(|ends| ends[&0] == 112 * (round + 1))
            });
            world.catch_up();
        }
        let topic = world.topic(&orders.topic);
        assert!(orders.is_mirrored(&world.db));
        assert_eq!(
            json!([topic["jumps"], topic["partitions"][0]["head"], topic["partitions"][0]["lost"]]),
            json!([1, 224, []])
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_batch_that_is_damaged_on_the_broker_is_not_taken_for_a_hole() {
    let kafka = Private::kafka();
    let world = World::on(Some(&kafka.address()), None);
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    orders.insert(&writer, 10..11);
    kafka.damage(&orders.topic);
    orders.insert(&writer, 11..20);
    let output = world.freshet(&["run", "--until-caught-up"]);
    assert!(output.code == Some(1) && output.stderr.contains("CRC"), "{}", output.stderr);
    assert_eq!(world.topic(&orders.topic)["partitions"][0]["head"], 10);
}

#[test]
#[ignore = "needs Kafka"]
fn a_broker_crash_is_waited_out_while_lag_rises() {
    let kafka = Private::kafka();
    let world = World::on(Some(&kafka.address()), None);
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    orders.churn(&writer, 500, 200);
    let freshet = world.start();
    world.wait_until_mirrored(&orders);
    kafka.crash();
    crate::lag::assert_rises_from(&freshet, crate::support::now_ms());
    assert_eq!(freshet.get("/healthz").0, 200);
    kafka.restart();
    orders.churn(&writer, 500, 200);
    world.wait_until_mirrored(&orders);
    freshet.terminate();
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_database_crash_is_waited_out_in_the_group_while_lag_rises() {
    let postgres = Private::postgres();
    let mut world = World::on(Some(&env("FRESHET_TEST_BROKERS")), Some(postgres.address()));
    world.set("errors.tolerance=all");
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    orders.churn(&writer, 5000, 2000);
    let freshet = world.start();
    wait_until("the first rows", || world.db.has("SELECT 1 FROM orders"));
    postgres.crash();
    orders.churn(&writer, 5000, 2000);
    crate::lag::assert_rises_from(&freshet, crate::support::now_ms());
    freshet.wait_for_metric("freshet_batch_failures_total", &["outage"], |failures| failures > 0.0);
    assert_eq!((freshet.get("/healthz").0, freshet.get("/readyz").0), (200, 503));
    postgres.restart();
    world.wait_until_mirrored(&orders);
    assert!(!freshet.log().contains("revoked") && world.topic(&orders.topic)["dead_letters"] == 0);
    postgres.crash();
    freshet.terminate();
}

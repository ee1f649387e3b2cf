//! Lag as `/metrics` shows it. The outages of Kafka and of the database are in `run`.
//!
//! That lag is never too low is asserted outright. That it comes down is waited for, since a busy
//! machine may really be behind.

use rdkafka::producer::Producer;

use crate::jump::{CRAWL, caught_up, release};
use crate::support::db::Backend;
use crate::support::kafka::TIMEOUT;
use crate::support::process::Process;
use crate::support::services::Private;
use crate::support::{World, now_ms, wait_for, wait_until};

const INDEX: &str = "freshet_index_lag_seconds";
const COMPLETENESS: &str = "freshet_index_completeness_lag_seconds";

/// The mean of the next samples to enter a histogram.
fn sample(freshet: &Process, histogram: &str) -> f64 {
    let read = || {
        let metrics = freshet.metrics();
        ["_sum", "_count"].map(|part| metrics.sum(&format!("{histogram}{part}"), &[]).unwrap_or(0.0))
    };
    let [sum, count] = read();
    wait_for("a sample", || {
        Some(read()).filter(|later| later[1] > count).map(|later| (later[0] - sum) / (later[1] - count))
    })
}

/// Samples keep coming, and none claims that anything after `stuck_ms` has been applied.
pub fn assert_rises_from(freshet: &Process, stuck_ms: i64) {
    sample(freshet, INDEX);
    wait_until("lag to pass 4 s", || {
        let least = (now_ms() - stuck_ms) as f64 / 1000.0;
        let lags = [INDEX, COMPLETENESS].map(|histogram| sample(freshet, histogram));
        assert!(lags.iter().all(|lag| *lag >= least - 0.1), "{lags:?} flatter a lag of {least}");
        least > 4.0
    });
}

fn wait_until_below(freshet: &Process, histogram: &str, seconds: f64) {
    wait_until(&format!("{histogram} to fall below {seconds}"), || sample(freshet, histogram) < seconds);
}

fn world(backend: Backend) -> World {
    let mut world = World::new(backend);
    world.set("phoenix.index.cdc.consumer.lag.sample.interval.ms=100");
    world
}

#[test]
#[ignore = "needs Kafka"]
fn active_lag_is_the_records_and_idle_lag_is_the_buffer_while_silence_grows() {
    let mut world = world(Backend::Sqlite);
    world.set("index.lag.timestamp.buffer.ms=2000");
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    let freshet = world.start();
    freshet.wait_for_log("claimed");
    wait_until("an active topic's lag to fall below the buffer", || {
        orders.churn(&writer, 10, 100);
        sample(&freshet, INDEX) < 1.0
    });
    freshet.wait_for_metric("freshet_partition_silence_seconds", &[], |silence| silence > 4.0);
    assert!(freshet.metrics().sum("freshet_partition_source_delay_seconds", &[]).unwrap() > 4.0);
    assert!(sample(&freshet, INDEX) >= 2.0);
    wait_until_below(&freshet, INDEX, 2.6);
    assert_eq!(
        (freshet.metrics().sum("freshet_partition_offset_lag", &[]), freshet.get("/readyz").0),
        (Some(0.0), 200)
    );
}

#[test]
fn with_nothing_to_reach_lag_counts_from_the_start_and_a_dead_collector_is_harmless() {
    let mut world = World::without_kafka(Backend::Sqlite);
    for property in [
        "stream.kafka.topic.pattern=a.*",
        "stream.kafka.broker.list=127.0.0.1:1",
        "index.url=postgres://me@127.0.0.1:1/db",
    ] {
        world.set(property);
    }
    let mut command = world.command(&["run", "-X", "index.lag.sample.interval.ms=1"]);
    command
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
        .env("OTEL_METRIC_EXPORT_INTERVAL", "500");
    let freshet = Process::spawn(command);
    freshet.address();
    assert_rises_from(&freshet, now_ms());
    assert_eq!((freshet.get("/healthz").0, freshet.get("/readyz").0), (200, 503));
    freshet.terminate();
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_hung_write_and_a_stopped_topic_keep_reporting_and_a_restart_remembers() {
    let world = world(Backend::Postgres);
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    let freshet = world.start();
    world.wait_until_mirrored(&orders);
    world
        .db
        .run("CREATE FUNCTION hang() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(600); END' LANGUAGE plpgsql");
    world.db.run("CREATE TRIGGER hang BEFORE INSERT ON orders EXECUTE FUNCTION hang()");
    orders.insert(&writer, 10..11);
    let stuck_ms = now_ms();
    assert_rises_from(&freshet, stuck_ms);
    let lags = ["partition=\"0\"", "partition=\"1\""]
        .map(|label| freshet.metrics().sum("freshet_partition_offset_lag", &[label]).unwrap());
    assert!(lags == [0.0, 1.0] || lags == [1.0, 0.0]);

    world.ok(&["topic", "stop", &orders.topic]);
    drop(freshet);
    world.db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()");
    let freshet = world.start();
    freshet.wait_for_metric("freshet_topic_stopped", &[], |stopped| stopped == 1.0);
    assert_rises_from(&freshet, stuck_ms);
}

#[test]
#[ignore = "needs Kafka"]
fn a_fetch_that_never_returns_a_record_does_not_look_idle() {
    let server = Private::kafka();
    let mut world = World::on(Some(&server.address()), None);
    world.set("index.lag.sample.interval.ms=100");
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..5);
    world.catch_up();
    orders.insert(&writer, 5..10);
    let stuck_ms = now_ms();
    server.jam(&orders.topic);
    let freshet = world.start();
    freshet.wait_for_metric("freshet_partition_offset_lag", &[], |lag| lag == 5.0);
    assert_rises_from(&freshet, stuck_ms);
    assert_eq!(world.db.rows("SELECT count(*) FROM orders"), ["5"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn an_open_transaction_and_records_from_the_future_do_not_flatter() {
    for backend in Backend::BOTH {
        let world = world(backend);
        let mut orders = world.orders("orders", 1);
        let mut writer = world.kafka().transactional_writer();
        let mut plain = world.kafka().writer();
        plain.timestamp_ms = Some(now_ms() + 1_800_000);
        orders.insert(&plain, 0..5);
        writer.timestamp_ms = None;
        orders.insert(&writer, 5..10);
        let stuck_ms = now_ms();
        let freshet = world.start();
        freshet.wait_for_metric("freshet_partition_held_offsets", &[], |held| held == 5.0);
        assert_rises_from(&freshet, now_ms().max(stuck_ms));
        world.wait_for_topic(&orders.topic, "the transaction to show", |topic| {
            topic["partitions"][0]["held_by_transaction"] == 5
        });
        assert_eq!(world.topic(&orders.topic)["partitions"][0]["caught_up"], false);
        writer.producer.commit_transaction(TIMEOUT).unwrap();
        world.wait_for_topic(&orders.topic, "it to catch up", |topic| {
            topic["partitions"][0]["caught_up"] == true
        });
        freshet.wait_for_metric("freshet_partition_offset_lag", &[], |lag| lag == 0.0);
        wait_until_below(&freshet, INDEX, 2.0);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn backfill_and_parent_replay_hold_completeness_and_leave_index_lag_alone() {
    let (mut world, mut orders, writer) = caught_up(Backend::Sqlite, &[CRAWL]);
    world.set("index.lag.sample.interval.ms=100");
    orders.churn(&writer, 2000, 100);
    let produced_ms = now_ms();
    let freshet = world.start();
    freshet.wait_for_metric("freshet_partition_gap_offsets", &[], |offsets| offsets > 1000.0);
    world.kafka().grow_topic(&orders.topic, 3);
    freshet.wait_for_metric("freshet_parent_replay", &[], |replaying| replaying == 1.0);
    // Keys move from high offsets in the parent to low ones in the children.
    orders.insert(&world.kafka().writer(), 0..100);
    world.wait_until_mirrored(&orders);
    wait_until("the gap to age", || now_ms() - produced_ms > 5000);
    wait_until_below(&freshet, INDEX, 2.0);
    assert!(sample(&freshet, COMPLETENESS) >= 5.0);
    assert!(
        freshet.metrics().sum("freshet_partition_completeness_lag_seconds", &["partition=\"2\""]).unwrap()
            >= 5.0
    );

    release(&world, &orders);
    freshet.wait_for_metric("freshet_parent_replay", &[], |replaying| replaying == 0.0);
    wait_until_below(&freshet, COMPLETENESS, 2.0);
    wait_until("the gap's series to end", || {
        freshet.metrics().sum("freshet_partition_gap_offsets", &[]).is_none()
    });
    assert!(orders.is_mirrored(&world.db));
}

//! Logs that are not a plain run of offsets, and indexes that change under a running controller.

use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::json;

use crate::jump::{CRAWL, caught_up, release};
use crate::support::db::Backend;
use crate::support::services::Private;
use crate::support::{World, env, gaps, now_ms, wait_until};

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn changes_that_are_sent_again_win_by_their_offsets_even_from_across_a_gap() {
    for backend in Backend::BOTH {
        let (world, mut orders, mut writer) = caught_up(backend, &[CRAWL, "cooldownSeconds=3600"]);
        orders.churn(&writer, 1000, 300);
        let _freshet = world.start();
        world.wait_for_topic(&orders.topic, "the jump", |topic| gaps(topic) == 1);
        orders.seq -= 500;
        writer.timestamp_ms = Some(now_ms() - 60_000);
        orders.churn(&writer, 90, 300);
        world.wait_for_topic(&orders.topic, "the head", |topic| topic["partitions"][0]["head"] == 1140);
        release(&world, &orders);
        world.wait_for_topic(&orders.topic, "the gap to close", |topic| gaps(topic) == 0);
        assert!(orders.is_mirrored(&world.db));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn the_holes_of_a_compacted_topic_are_no_loss_to_a_backfill_or_a_head() {
    for backend in Backend::BOTH {
        let (world, mut orders, writer) = caught_up(backend, &["retentionHeadroomSeconds=0"]);
        let compaction =
            [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0.0")];
        world.kafka().configure_topic(&orders.topic, &compaction);
        orders.churn(&writer, 500, 50);
        wait_until("the log to be compacted", || {
            orders.insert(&writer, 0..50);
            world.kafka().records(&orders.topic, 1)[0].offset() > 550
        });
        let mut in_order = World::new(backend);
        in_order.set(format!("stream.kafka.topic.name={}", orders.topic));
        for (world, jumps) in [(&world, 1), (&in_order, 0)] {
            world.catch_up();
            let topic = world.topic(&orders.topic);
            let found =
                json!([topic["jumps"], topic["partitions"][0]["head"], topic["partitions"][0]["lost"]]);
            assert!(found == json!([jumps, orders.seq, []]) && orders.is_mirrored(&world.db), "{topic}");
        }
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn replaced_values_are_counted() {
    let mut world = World::new(Backend::Postgres);
    world.set("table.column.day.type=date");
    let orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    let change =
        json!({"after": {"id": 1, "text": "a\0", "day": "0000-00-00"}, "source": {"table": "t"}, "op": "c"});
    writer.send(&orders.topic, r#"{"id":1}"#, Some(change.to_string().as_bytes()));
    let freshet = world.start();
    world.db.wait_for_rows("SELECT text, day FROM t", || vec!["a\u{fffd}|NULL".into()]);
    for counter in ["freshet_nuls_replaced_total", "freshet_zero_dates_total"] {
        freshet.wait_for_metric(counter, &[], |count| count == 1.0);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn commits_that_a_failover_takes_back_are_made_again_though_the_topic_is_idle() {
    let world = World::new(Backend::Postgres);
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..100);
    let _freshet = world.start();
    world.wait_until_mirrored(&orders);
    let each = |sql: &str| ["_freshet_partitions", "orders"].map(|table| sql.replace("{}", table)).concat();
    world.db.run(&each("CREATE TABLE old{} AS TABLE {};"));
    orders.insert(&writer, 50..200);
    world.wait_until_mirrored(&orders);
    // The locks keep the controller's own transactions whole, as a failover would.
    let locks = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND starts_with(application_name, 'freshet:');";
    world.db.run(&format!(
        "LOCK _freshet_partitions; {locks} {}",
        each("DELETE FROM {}; INSERT INTO {} TABLE old{};")
    ));
    world.wait_until_mirrored(&orders);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_running_controller_follows_a_restore_to_before_a_reset_and_a_new_topic() {
    let world = World::new(Backend::Postgres);
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..100);
    let freshet = world.start();
    world.wait_until_mirrored(&orders);
    let tables = world.db.rows("SELECT tablename::text FROM pg_tables WHERE schemaname = 'public'");
    let each = |sql: &str| tables.iter().map(|table| sql.replace("{}", table)).collect::<String>();
    let lock = format!("LOCK {};", tables.join(", "));
    // Freshet may lock the tables in another order. A deadlock is then simply tried again.
    let run_alone = |sql: String| {
        wait_until("all tables to be locked", || world.db.try_rows(&format!("{lock} {sql}")).is_ok());
    };
    run_alone(each("CREATE TABLE old{} AS TABLE {};"));

    world.ok(&["topic", "reset", &orders.topic]);
    let mut others = world.orders("others", 2);
    others.insert(&writer, 0..30);
    orders.insert(&writer, 50..200);
    world.wait_until_mirrored(&orders);
    world.wait_until_mirrored(&others);
    let disconnect = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = current_database() AND starts_with(application_name, 'freshet:');";
    run_alone(format!(
        "{disconnect} DROP TABLE others; {}",
        each("DELETE FROM {}; INSERT INTO {} TABLE old{};")
    ));
    world.wait_until_mirrored(&orders);
    world.wait_until_mirrored(&others);
    freshet.wait_for_log("the ledger has gone back");
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_controller_passes_over_a_server_that_takes_no_writes() {
    let first = Private::postgres();
    let second = env("FRESHET_TEST_POSTGRES");
    let mut world = World::new(Backend::Postgres);
    let standby = crate::support::db::Db::at(&first.address());
    standby.run(&format!("CREATE DATABASE {}", world.name));
    standby.run(&format!("ALTER DATABASE {} SET default_transaction_read_only = on", world.name));
    let hosts = second.replacen('@', &format!("@127.0.0.1:{},", standby.parts().port), 1);
    world.set(format!("index.url={}", world.db.url.replacen(&second, &hosts, 1)));
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..10);
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn several_readers_and_connections_fill_one_table_and_its_archive() {
    let mut world = World::new(Backend::Postgres);
    let properties = ["decode.threads=3", "segment.store=store", "errors.tolerance=all"];
    world.properties.extend(properties.map(String::from));
    let mut orders = world.orders("orders", 5);
    let writer = world.kafka().writer();
    world.db.run("CREATE TABLE orders (id bigint PRIMARY KEY, seq bigint CHECK (seq <> 40001))");
    orders.churn(&writer, 40_000, 20_000);
    orders.insert(&writer, 20_000..20_001);
    orders.rows.remove(&20_000);
    let log = world.freshet(&["run", "--until-caught-up", "--log-level", "debug"]).stderr;
    assert!(orders.is_mirrored(&world.db) && log.contains("spreading a batch"));
    assert!(world.topic(&orders.topic)["dead_letters"] == 1 && world.ok(&["verify"]).contains(" 0 not"));
    let archived = "SELECT sum((file->>'rows')::int) FROM _freshet_archive, json_array_elements(state::json->'files') AS file";
    assert_eq!(world.db.rows(archived), ["40000"]);
}

#[test]
#[ignore = "needs Kafka"]
fn verify_does_not_miss_a_row_whose_delete_moved_to_another_partition_and_expired() {
    let mut world = World::new(Backend::Sqlite);
    world.set("segment.store=none");
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..2);
    world.catch_up();
    world.kafka().grow_topic(&orders.topic, 2);
    let mut writer = world.kafka().writer();
    writer.partition = Some(1);
    orders.delete(&writer, 0);
    writer.flush();
    world.catch_up();
    world.kafka().delete_records(&orders.topic, 1, 1);
    assert!(world.ok(&["verify"]).contains("1 rows equal, 0 not, 1 not checked"));

    // What expired is older than this change, so it excuses nothing.
    writer.partition = Some(0);
    orders.insert(&writer, 5..6);
    world.catch_up();
    world.db.run("DELETE FROM orders WHERE id = 5");
    assert!(world.freshet(&["verify"]).stdout.contains("1 rows equal, 1 not, 1 not checked"));
}

#[test]
#[ignore = "needs Kafka"]
fn verify_expects_no_value_to_follow_a_key_change_whose_delete_was_lost() {
    let world = World::new(Backend::Sqlite);
    let topic = world.orders("orders", 2).topic;
    let writer = world.kafka().writer();
    let send = |partition: i32, id: i64, body: &str, headers: OwnedHeaders| {
        let key = format!(r#"{{"id":{id}}}"#);
        let row = format!(r#"{{"id":{id},"body":"{body}"}}"#);
        let value = format!(r#"{{"op":"c","after":{row},"source":{{"table":"orders"}}}}"#);
        let record = BaseRecord::to(&topic).partition(partition).key(&key).payload(&value).headers(headers);
        writer.producer.send(record).map_err(|(error, _)| error).unwrap();
        writer.flush();
    };
    send(0, 1, "large", OwnedHeaders::new());
    world.catch_up();
    send(0, 1, "stands for the delete", OwnedHeaders::new());
    let old_key = Header { key: "__debezium.oldkey", value: Some(r#"{"id":1}"#) };
    send(1, 2, "__debezium_unavailable_value", OwnedHeaders::new().insert(old_key));
    world.kafka().delete_records(&topic, 0, 2);
    world.catch_up();
    assert_eq!(world.db.rows("SELECT id, body FROM orders ORDER BY id"), ["1|large", "2|NULL"]);
    assert!(world.ok(&["verify"]).contains("1 rows equal, 0 not, 1 not checked"));
}

//! Taking over from another sink: where topics start, tables that exist, and indexes on tables in use.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{ClientConfig, Message};
use serde_json::{Value, json};

use crate::support::db::{Backend, Db};
use crate::support::{JUMP, World, gaps, now_ms, partitions, wait_for, wait_until};

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_group_is_taken_over_once_it_has_stopped_and_its_table_stays_as_it_was() {
    for protocol in ["classic", "consumer"] {
        let mut world = World::new(Backend::Postgres);
        let mut orders = world.orders("orders", 2).with_schema();
        let writer = world.kafka().writer();
        let group = format!("{}-old", world.name);
        let source = Db::at(&format!("{}&options=-csearch_path%3Dshop", world.db.url));
        source.run(
            "CREATE SCHEMA shop; CREATE TABLE orders (id bigint PRIMARY KEY, seq bigint, customer_id bigint, total numeric(12, 2), mine text DEFAULT 'x');
             CREATE VIEW latest AS SELECT max(seq) FROM orders; GRANT SELECT ON orders TO PUBLIC",
        );
        let facts = "SELECT relfilenode, relacl FROM pg_class WHERE relname = 'orders'";
        let before = source.rows(facts);

        orders.insert(&writer, 0..50);
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &world.kafka().brokers)
            .set("group.id", &group)
            .set("group.protocol", protocol);
        let old: BaseConsumer =
            config.set("auto.offset.reset", "earliest").set("enable.auto.commit", "false").create().unwrap();
        old.subscribe(&[&orders.topic]).unwrap();
        for _ in 0..50 {
            let message = wait_for("a record", || old.poll(Duration::from_secs(1))?.ok());
            let row =
                &serde_json::from_slice::<Value>(message.payload().unwrap()).unwrap()["payload"]["after"];
            let [id, seq, customer] = ["id", "seq", "customer_id"].map(|column| &row[column]);
            source.run(&format!("INSERT INTO orders VALUES ({id}, {seq}, {customer}, {seq} / 100.0)"));
        }
        old.commit_consumer_state(CommitMode::Sync).unwrap();
        orders.churn(&writer, 30, 70);

        world
            .properties
            .extend([format!("stream.kafka.start.from=group:{group}"), "index.schema=shop".into()]);
        world.set("table.index.by_customer=customer_id");
        let check = world.ok(&["check"]);
        assert!(
            check.contains("is still active")
                && check.contains(r#"ddl     ALTER TABLE "orders" ADD COLUMN _freshet_version"#),
            "{check}"
        );
        assert!(world.fails(&["run", "--until-caught-up"]).contains("is still active"));
        drop(old);
        wait_until("the group to be empty", || {
            world.ok(&["check"]).contains("would start 30 offsets from the end")
        });
        world.catch_up();

        assert!(
            orders.is_mirrored(&source)
                && source.has_index("orders_by_customer")
                && source.has("TABLE latest")
        );
        assert_eq!(
            (source.rows(facts), source.rows("SELECT DISTINCT mine FROM orders")),
            (before, vec!["x".into()])
        );
        let starts = partitions(&world.topic(&orders.topic))
            .iter()
            .map(|partition| partition["start"].as_i64().unwrap())
            .sum::<i64>();
        assert!(starts == 50 && source.has("SELECT 1 FROM orders WHERE _freshet_version IS NULL"));
        assert!(world.ok(&["verify"]).contains(" 0 not"));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_starts_at_a_time_and_a_group_without_offsets_is_refused() {
    let mut world = World::new(Backend::Sqlite);
    let mut orders = world.orders("orders", 2);
    let mut writer = world.kafka().writer();
    let now = now_ms();
    for (partition, age_ms, ids) in [(0, 9000, 0..5), (1, 9000, 5..10), (0, 1000, 10..15)] {
        writer.partition = Some(partition);
        writer.timestamp_ms = Some(now - age_ms);
        orders.rows.clear();
        orders.insert(&writer, ids);
    }
    world.set("stream.kafka.start.from=group:mistyped");
    assert!(world.fails(&["run", "--until-caught-up"]).contains("group mistyped has no offsets"));
    world.set(format!("stream.kafka.consumer.prop.auto.offset.reset=timestamp:{}", now - 5000));
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn check_names_each_conflict_and_changes_nothing() {
    for backend in Backend::BOTH {
        let world = World::new(backend);
        world.orders("orders", 1).with_schema().insert(&world.kafka().writer(), 0..3);
        assert!(world.ok(&["check"]).contains(r#"ddl     CREATE TABLE "orders" ("id" "#));
        world.db.run("CREATE TABLE people (id bigint PRIMARY KEY)");
        world.db.run(
            "CREATE TABLE orders (id bigint PRIMARY KEY, note text UNIQUE, customer_id bigint REFERENCES people,
             status text NOT NULL, mine text NOT NULL, fine text NOT NULL DEFAULT '')",
        );
        world.db.run(match backend {
            Backend::Sqlite => "CREATE TRIGGER audit AFTER UPDATE ON orders BEGIN SELECT 1; END",
            Backend::Postgres => "CREATE TRIGGER audit BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
        });
        let refused = world.freshet(&["check"]);
        assert_eq!(refused.code, Some(1), "no row has a value for the column mine");
        let check = refused.stdout;
        let warnings: Vec<_> =
            check.lines().filter(|line| line.starts_with("warning table orders")).collect();
        let expected =
            ["on (note)", "foreign key", "trigger audit", "NOT NULL column status", "NOT NULL column mine"];
        assert!(
            warnings.len() == 5 && expected.iter().all(|text| warnings.concat().contains(text)),
            "{check}"
        );
        world.db.run("ALTER TABLE orders DROP COLUMN mine");
        let misspelt = world.ok(&["check", "-X", "table.index.a=statsu"]);
        assert!(
            misspelt.contains("table.index.a is not built here: there is no column statsu"),
            "{misspelt}"
        );
        let other_key = world.freshet(&["check", "-X", "table.key=seq"]);
        assert!(other_key.code == Some(1) && other_key.stdout.contains("has no primary key on (seq)"));
        assert!(
            ["SELECT _freshet_version FROM orders", "SELECT * FROM _freshet_meta"]
                .iter()
                .all(|sql| world.db.try_rows(sql).is_err())
        );
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn writes_go_on_while_an_index_is_built_and_an_interrupted_build_is_made_again() {
    let mut world = World::new(Backend::Postgres);
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..100);
    world.catch_up();
    // A concurrent build cannot end while an older snapshot is open.
    let reader = Db::at(&world.db.url);
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    world.set("table.index.late=status");
    let freshet = world.start();
    let building = "FROM pg_stat_progress_create_index WHERE datname = current_database() AND phase LIKE '%old snapshots'";
    wait_until("the build", || world.db.has(&format!("SELECT 1 {building}")));
    orders.churn(&writer, 100, 200);
    world.wait_until_mirrored(&orders);
    drop(freshet);
    world.db.run(&format!("SELECT pg_terminate_backend(pid, 60000) {building}"));
    let indexes = "SELECT indexrelid::regclass, indisvalid FROM pg_index WHERE indrelid = 'orders'::regclass AND NOT indisprimary";
    assert_eq!(world.db.rows(indexes), ["_freshet_building_1|f"]);
    reader.run("COMMIT");
    world.catch_up();
    assert_eq!(world.db.rows(indexes), ["orders_late_idx|t"]);
}

#[test]
#[ignore = "needs Kafka"]
fn the_highest_priority_takes_the_last_place_under_the_cap() {
    let mut world = World::new(Backend::Sqlite);
    let mut all = ["a", "b", "c"].map(|table| world.orders(table, 1));
    world.catch_up();
    for orders in all.iter_mut() {
        orders.insert(&world.kafka().writer(), 0..500);
    }
    // More than one turn of backfill, after which the rate keeps its gap open.
    all[1].insert(&world.kafka().writer(), 0..30_000);
    world.file(
        "config/topics/b.properties",
        &format!("stream.kafka.topic.name={}\n{JUMP}.priority=1", all[1].topic),
    );
    world.set_jump(&["enable=true", "offsetThreshold=10", "maxBackfillRecordsPerSecond=1"]);
    world.set(format!("controller.{}.maxConcurrentBackfillsPerController=1", JUMP.replace("segment.", "")));

    let _freshet = crate::support::process::Process::spawn(world.command(&["run", "--config", "config"]));
    world.wait_for_topic(&all[1].topic, "its jump", |topic| gaps(topic) == 1);
    for orders in [&all[0], &all[2]] {
        world.wait_until_mirrored(orders);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn acknowledging_a_loss_clears_its_alert_until_the_next_one() {
    let mut world = World::new(Backend::Sqlite);
    world.set("segment.store=store");
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..1);
    world.catch_up();
    for (end, acknowledged) in [(11, json!([[1, 11]])), (21, json!([[1, 21]]))] {
        orders.insert(&writer, 0..10);
        world.kafka().delete_records(&orders.topic, 0, end);
        let freshet = world.start();
        freshet.wait_for_metric("freshet_lost_offsets", &[], |lost| lost == 10.0);
        world.ok(&["topic", "acknowledge", &orders.topic]);
        freshet.wait_for_metric("freshet_lost_offsets", &[], |lost| lost == 0.0);
        assert_eq!(partitions(&world.topic(&orders.topic))[0]["acknowledged"], acknowledged);
        freshet.terminate();
    }
    world.ok(&["rebuild", "--force"]);
    assert_eq!(partitions(&world.topic(&orders.topic))[0]["acknowledged"], json!([[1, 21]]));
}

#[test]
fn an_imported_connector_is_a_configuration_and_overwrites_none() {
    let world = World::without_kafka(Backend::Sqlite);
    let connector = json!({
        "name": "shop", "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector", "topics": "shop.public.orders",
        "connection.url": "jdbc:postgresql://db/app", "primary.key.fields": "id", "use.time.zone": "CET",
    });
    let file = world.file("sink.json", &format!("\u{feff}{connector:#}"));
    let import = ["import-connector", file.to_str().unwrap(), "--into", "shop"];
    assert!(world.ok(&import).contains("use.time.zone: no counterpart"));
    assert!(world.freshet(&import).stderr.contains("exists already"));
    world.ok(&["load", "--config", "shop", world.file("dump", r#"{"id":7}"#).to_str().unwrap()]);
    assert_eq!(world.db.rows("SELECT id FROM shop_public_orders"), ["7"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn columns_that_another_sink_made_without_quotes_are_used() {
    let world = World::without_kafka(Backend::Postgres);
    world.db.run("CREATE TABLE t (userId bigint PRIMARY KEY, firstName text)");
    let dump = world.file("dump", r#"{"userId":1,"firstName":"a"}"#);
    world.ok(&["load", dump.to_str().unwrap(), "-X", "table.name=t", "-X", "table.key=userId"]);
    assert_eq!(world.db.rows("SELECT userId, firstName FROM t"), ["1|a"]);
}

#[test]
#[ignore = "needs Kafka"]
fn check_fails_for_a_record_that_would_stop_a_new_topic() {
    let world = World::new(Backend::Sqlite);
    let topic = world.orders("orders", 1).topic;
    let writer = world.kafka().writer();
    writer.send(&topic, "", Some(br#"{"id":1}"#));
    writer.flush();
    let check = world.freshet(&["check"]);
    assert!(check.code == Some(1) && check.stdout.contains("set table.key"), "{}", check.stdout);
    world.ok(&["check", "-X", "table.key=id"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_mistyped_pattern_and_an_unused_index_give_no_reassurance() {
    let mut world = World::new(Backend::Sqlite);
    world.set(r"stream.kafka.topic.pattern=shop\.pubic\..*");
    assert_eq!(world.ok(&["status"]), "");
    let warning = "stream.kafka.topic.pattern matches no topic";
    assert!(world.ok(&["check"]).contains(warning));
    assert!(world.freshet(&["run", "--until-caught-up"]).stderr.contains(warning));
}

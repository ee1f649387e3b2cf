//! Bad records under `errors.tolerance=all`.

use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::BaseRecord;

use serde_json::json;

use crate::support::db::{Backend, Db};
use crate::support::messages::envelope;
use crate::support::{World, wait_until};

fn tolerant(backend: Backend) -> World {
    let mut world = World::new(backend);
    world.set("errors.tolerance=all");
    world
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn only_the_refused_rows_of_a_large_batch_are_set_aside_and_a_replay_keeps_their_versions() {
    for backend in Backend::BOTH {
        let world = tolerant(backend);
        let mut orders = world.orders("orders", 1).with_schema();
        let writer = world.kafka().writer();
        world.db.run("CREATE TABLE orders (id bigint PRIMARY KEY, seq bigint)");
        let (refuse, allow) = match backend {
            Backend::Postgres => (
                "ALTER TABLE orders ADD CONSTRAINT c CHECK (seq NOT IN (7, 8, 17777))",
                "ALTER TABLE orders DROP CONSTRAINT c",
            ),
            Backend::Sqlite => (
                "CREATE TRIGGER c BEFORE INSERT ON orders WHEN new.seq IN (7, 8, 17777) BEGIN SELECT raise(ABORT, 'no'); END",
                "DROP TRIGGER c",
            ),
        };
        world.db.run(refuse);
        orders.insert(&writer, 0..20_000);
        world.catch_up();
        assert_eq!(world.db.rows("SELECT count(*) FROM orders"), ["19997"]);
        let listed = world.ok(&["dead-letters", "list"]);
        assert!(listed.lines().count() == 3 && listed.contains("0:17776"), "{listed}");
        assert!(world.fails(&["dead-letters", "replay", &orders.topic]).contains("3 are still bad"));

        // The delete's marker must outlast its grace period for as long as an older letter is pending.
        orders.delete(&writer, 6);
        orders.insert(&writer, 7..8);
        let mut running = world.command(&["run", "-X", "table.delete.marker.grace=1ms"]);
        running.args(["-X", "index.lag.timestamp.buffer.ms=0"]);
        let freshet = crate::support::process::Process::spawn(running);
        world.wait_for_topic(&orders.topic, "the later changes", |topic| {
            topic["partitions"][0]["head"] == 20_002
        });
        freshet.wait_for_metric("freshet_index_lag_seconds_count", &[], |samples| samples > 5.0);
        world.db.run(allow);
        assert!(world.ok(&["dead-letters", "replay", &orders.topic]).contains("replayed 3"));
        assert!(orders.is_mirrored(&world.db) && world.topic(&orders.topic)["dead_letters"] == 0);
        wait_until("the marker to go", || !world.db.has("SELECT 1 FROM _freshet_notes"));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_bad_record_is_copied_unchanged_and_a_flood_stops_the_topic() {
    let mut world = tolerant(Backend::Sqlite);
    world.set("errors.deadletterqueue.max.pending=3");
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..2);
    let headers = OwnedHeaders::new().insert(Header { key: "own", value: None::<&str> });
    let bad =
        BaseRecord::to(&orders.topic).key(b"\xffkey").payload(b"\xff{").timestamp(1234).headers(headers);
    writer.producer.send(bad).map_err(|(error, _)| error).unwrap();
    orders.insert(&writer, 2..4);
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));

    let copy = world.kafka().records(&format!("{}.dead-letters", world.name), 1).remove(0);
    assert_eq!(
        (copy.key(), copy.payload(), copy.timestamp().to_millis()),
        (Some(&b"\xffkey"[..]), Some(&b"\xff{"[..]), Some(1234))
    );
    let text = |header: Header<'_, &[u8]>| {
        format!("{}={}", header.key, String::from_utf8_lossy(header.value.unwrap_or(b"null")))
    };
    let headers = copy
        .headers()
        .unwrap()
        .iter()
        .map(text)
        .collect::<Vec<_>>()
        .join(" ")
        .replace("__connect.errors.", "*");
    let expected = format!(
        "own=null *topic={} *partition=0 *offset=2 *connector.name={} *task.id=0 *stage=VALUE_CONVERTER",
        orders.topic, world.name
    );
    assert!(headers.starts_with(&expected) && headers.contains("*exception.message=not UTF-8"), "{headers}");

    for _ in 0..4 {
        writer.send(&orders.topic, "", Some(b"garbage"));
    }
    orders.insert(&writer, 4..5);
    let stopped = world.fails(&["run", "--until-caught-up"]);
    assert!(
        stopped.contains("3 dead letters are pending, and here is another") && stopped.contains("offset 7"),
        "{stopped}"
    );
    assert!(
        world
            .fails(&["dead-letters", "discard", &orders.topic, "0:3"])
            .contains("no dead letter is pending at 0:3")
    );
    world.ok(&["dead-letters", "discard", &orders.topic, "--all"]);
    world.catch_up();
    assert!(orders.is_mirrored(&world.db) && world.topic(&orders.topic)["dead_letters"] == 2);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_full_disk_is_waited_out_and_makes_no_dead_letter() {
    let world = tolerant(Backend::Postgres);
    let mut orders = world.orders("orders", 1);
    world.db.run(
        "CREATE TABLE orders (id bigint PRIMARY KEY);
         CREATE FUNCTION is_full() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER is_full BEFORE INSERT ON orders EXECUTE FUNCTION is_full()",
    );
    orders.insert(&world.kafka().writer(), 0..10);
    let _freshet = world.start();
    world.wait_for_topic(&orders.topic, "the outage to show", |topic| {
        topic["retrying"].to_string().contains("disk_full")
    });
    Db::at(&world.db.url).run("DROP TRIGGER is_full ON orders");
    world.wait_until_mirrored(&orders);
    assert_eq!(world.topic(&orders.topic)["dead_letters"], 0);
}

#[test]
#[ignore = "needs Kafka"]
fn the_ledger_does_not_pass_a_bad_record_until_its_copy_is_durable() {
    let world = tolerant(Backend::Sqlite);
    let dead_letters = format!("{}.dead-letters", world.name);
    world.kafka().create_topic(&dead_letters, 1, &[]);
    crate::support::java::java("Access", &["deny", "topic", &dead_letters]);
    let orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    writer.send(&orders.topic, "", Some(b"garbled"));
    let _freshet = world.start();
    let topic = world.wait_for_topic(&orders.topic, "the refusal", |topic| {
        topic["retrying"].to_string().contains("dead-letters")
    });
    assert!(topic["partitions"][0]["head"] == 0 && topic["dead_letters"] == 0, "{topic}");
}

#[test]
#[ignore = "needs Kafka"]
fn several_readers_share_one_count_of_pending_dead_letters() {
    let mut world = tolerant(Backend::Sqlite);
    world.properties.extend(["errors.deadletterqueue.max.pending=3", "decode.threads=4"].map(String::from));
    let topic = world.orders("orders", 4).topic;
    let mut writer = world.kafka().writer();
    for partition in [0, 0, 1, 1, 2, 2, 3, 3] {
        writer.partition = Some(partition);
        writer.send(&topic, "", Some(b"garbage"));
    }
    writer.flush();
    assert!(world.fails(&["run", "--until-caught-up"]).contains("3 dead letters are pending"));
    assert!(world.topic(&topic)["dead_letters"].as_i64().unwrap() <= 3);
}

#[test]
#[ignore = "needs Kafka"]
fn bad_records_that_were_read_but_not_written_leave_room_for_a_refused_row_before_them() {
    let mut world = tolerant(Backend::Sqlite);
    world.set("errors.deadletterqueue.max.pending=2");
    world.db.run("CREATE TABLE orders (id bigint PRIMARY KEY CHECK (id <> 1))");
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..2);
    for _ in 0..2 {
        writer.send(&orders.topic, "", Some(b"garbage"));
    }
    writer.flush();
    let stopped = world.fails(&["run", "--until-caught-up"]);
    assert!(stopped.contains("offset 3") && world.topic(&orders.topic)["dead_letters"] == 2, "{stopped}");
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn rows_that_a_check_refuses_are_set_aside_along_with_those_that_only_a_trial_finds() {
    let world = tolerant(Backend::Postgres);
    world.db.run_script(
        r#"CREATE TABLE t (id bigint PRIMARY KEY CHECK (id % 10 > 0), "s" int NOT NULL, mine int DEFAULT 1 CHECK (mine IS NOT NULL OR id <> 3));
           CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
           CREATE TRIGGER no BEFORE INSERT ON t FOR EACH ROW WHEN (new.id = 1) EXECUTE FUNCTION no()"#,
    );
    let row = |id: i64| envelope("c", "t", json!({"id": id, "s": (id != 2).then_some(id)}), 0);
    world.send_lines(&world.new_topic(1), 0, None, &(1..=100).map(row).collect::<Vec<_>>());
    world.catch_up();
    assert_eq!(world.db.rows("SELECT count(*), min(id) FROM t"), ["88|3"]);
    assert_eq!(world.db.rows("SELECT count(*) FROM _freshet_dead_letters"), ["12"]);
}

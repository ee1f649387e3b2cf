//! `freshet wait` and `GET /wait`, for topics that are in no group.

use std::io::Write;
use std::net::TcpStream;

use crate::support::db::Backend;
use crate::support::kafka::Writer;
use crate::support::process::Process;
use crate::support::{JUMP, World, gaps, wait_for, wait_until};

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_thousand_rounds_of_write_wait_and_read_never_miss_the_write() {
    let world = World::new(Backend::Postgres);
    let mut orders = world.orders("orders", 3);
    let mut writer = Writer::new(&world.kafka().brokers, &[("linger.ms", "0")]);
    orders.insert(&writer, 0..1);
    // Each answers for the other's partitions too.
    let controllers = [world.start(), world.start()];
    wait_until("both to own a partition", || {
        let status = world.status();
        status["controller_details"].as_array().unwrap().iter().filter(|it| it["partitions"] != 0).count()
            == 2
    });
    let mut ends = wait_for("the ends", || world.kafka().ends(&orders.topic, 3));
    for id in 1..=1000 {
        let partition = id as i32 % 3;
        writer.partition = Some(partition);
        orders.upsert(&writer, id);
        let offset = ends.insert(partition, ends[&partition] + 1).unwrap();
        let path = if id % 4 < 2 {
            format!("/wait?topic={}&offset={partition}:{offset}&timeout=25s", orders.topic)
        } else {
            wait_until("Kafka to have it", || {
                rdkafka::producer::Producer::flush(&writer.producer, std::time::Duration::ZERO).is_ok()
            });
            "/wait?timeout=25s".to_owned()
        };
        assert_eq!(
            controllers[id as usize % 2].get(&path),
            (200, r#"{"error":null,"is_readable":true}"#.into())
        );
        assert!(world.db.has(&format!("SELECT 1 FROM orders WHERE id = {id}")), "round {id}");
    }
    // The server's connections to the index end with it.
    for controller in controllers {
        assert!(!controller.terminate().contains("panicked"));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_gap_holds_it_and_what_needs_a_person_is_reported() {
    let mut world = World::new(Backend::Sqlite);
    world.set("errors.tolerance=all");
    let mut orders = world.orders("orders", 1);
    let (topic, writer) = (orders.topic.clone(), world.kafka().writer());
    let briefly =
        |world: &World, more: &[&str]| world.fails(&[&["wait", "--timeout", "200ms"], more].concat());
    orders.insert(&writer, 0..10);
    assert!(briefly(&world, &[]).contains("no ledger yet"));
    world.catch_up();
    world.ok(&["wait"]);
    assert!(briefly(&world, &[&topic, "--offset", "0:10"]).contains("applied up to offset 10 of 11"));

    orders.insert(&writer, 10..1000);
    world.set_jump(&["enable=true", "offsetThreshold=100", "retentionHeadroomSeconds=0"]);
    let slow =
        Process::spawn(world.command(&["run", "-X", &format!("{JUMP}.maxBackfillRecordsPerSecond=1")]));
    world.wait_for_topic(&topic, "the jump", |topic| gaps(topic) > 0);
    assert!(briefly(&world, &[]).contains("has the gap"));
    world.ok(&["wait", &topic, "--offset", "0:9"]);
    slow.terminate();
    let controller = world.start();
    world.ok(&["wait", &topic]);
    assert!(orders.is_mirrored(&world.db));

    writer.send(&topic, "{}", Some(b"{ broken"));
    writer.flush();
    assert!(world.fails(&["wait"]).contains("offset 1000 is a pending dead letter"));
    assert_eq!(controller.get("/wait").0, 409);
    world.ok(&["wait", &topic, "--offset", "0:999"]);
    world.ok(&["dead-letters", "discard", &topic, "--all"]);
    world.ok(&["wait"]);
    assert!(world.fails(&["wait", &topic, "--offset", "0:1000"]).contains("has been discarded"));

    world.ok(&["topic", "stop", &topic]);
    orders.insert(&writer, 1000..1010);
    assert!(world.fails(&["wait"]).contains("is stopped"));
    world.kafka().delete_records(&topic, 0, 1005);
    world.ok(&["topic", "start", &topic]);
    assert!(world.fails(&["wait"]).contains("Kafka deleted offsets [1001, 1005)"));

    world.kafka().delete_topic(&topic);
    world.kafka().create_topic(&topic, 1, &[]);
    assert!(world.fails(&["wait", &topic, "--offset", "0:5"]).contains("made again"));
}

#[test]
#[ignore = "needs Kafka"]
fn mistakes_are_refused_and_waiters_are_bounded() {
    let world = World::new(Backend::Sqlite);
    let topic = world.orders("orders", 1).topic;
    let controller = world.start();
    world.wait_for_topic(&topic, "the topic", |topic| topic["state"] == "running");
    for args in
        [&["--offset", "0:1"][..], &["absent"], &[&topic, "--offset", "1"], &["--source-position", "soon"]]
    {
        assert_eq!(world.freshet(&[&["wait"], args].concat()).code, Some(2), "{args:?}");
    }
    for (args, cause) in [
        (["--offset", "9:1"], "has no partition 9"),
        (["--source-position", "0/1"], "stream.kafka.transaction.topic"),
    ] {
        let refused = world.freshet(&[&["wait", &topic], &args[..]].concat());
        assert!(refused.code == Some(2) && refused.stderr.contains(cause), "{}", refused.stderr);
    }
    for query in ["offset=0:1", "topic=absent", "ofset=0:1", "timeout=1h", "source-position=%00"] {
        assert_eq!(controller.get(&format!("/wait?{query}")).0, 400, "{query}");
    }
    let never = format!("/wait?topic={topic}&offset=0:5");
    assert_eq!(controller.get(&format!("{never}&timeout=50ms")).0, 504);
    let mut waiting = Vec::new();
    wait_until("the limit", || {
        for _ in 0..8 {
            let mut stream = TcpStream::connect(controller.address()).unwrap();
            write!(stream, "GET {never}&timeout=25s HTTP/1.0\r\n\r\n").unwrap();
            waiting.push(stream);
        }
        controller.get("/wait").0 == 429
    });
    assert_eq!(controller.get("/healthz").0, 200);
}

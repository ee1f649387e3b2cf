//! `freshet topic`, through the control topic.

use crate::support::db::{Backend, Db};
use crate::support::java::java;
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::support::{JUMP, World, gaps, wait_until};

/// Runs one of the Java programs beside the tests, with Kafka's own client.
#[test]
#[ignore = "needs Kafka"]
fn a_topic_is_added_stopped_changed_and_removed_live() {
    let mut world = World::new(Backend::Sqlite);
    world.set("stream.kafka.topic.pattern=nothing");
    let mut orders = world.orders("orders", 2);
    let writer = world.kafka().writer();
    let topic = &orders.topic.clone();
    orders.insert(&writer, 0..100);
    let freshet = world.start();
    freshet.wait_for_log("starting");
    wait_until("a refusal", || world.freshet(&["topic", "stop", topic]).stderr.contains("is not being read"));
    world.ok(&["topic", "add", topic, "table.index.a=status"]);
    world.wait_until_mirrored(&orders);

    world.ok(&["topic", "stop", topic]);
    orders.insert(&writer, 100..110);
    world.ok(&["topic", "set", topic, "table.index.b=customer_id", "pipe_data_structure_tablet_row_size=7"]);
    freshet.terminate();
    let freshet = world.start();
    freshet.wait_for_metric("freshet_partition_offset_lag", &[], |lag| lag == 10.0);
    assert_eq!(
        (world.topic(topic)["state"].as_str(), world.db.rows("SELECT count(*) FROM orders")),
        (Some("stopped"), vec!["100".into()])
    );
    let shown = |key: &str| {
        world.ok(&["topic", "show", topic]).lines().find(|line| line.starts_with(key)).unwrap().to_owned()
    };
    assert!(shown("tablet.row.size=7 ").contains("# set by "));
    world.ok(&["topic", "unset", topic, "tablet.row.size"]);
    assert!(shown("tablet.row.size=8192 ").ends_with("# default"));
    world.ok(&["topic", "start", topic]);
    world.wait_until_mirrored(&orders);
    wait_until("both indexes", || world.db.has_index("orders_a") && world.db.has_index("orders_b"));

    world.ok(&["topic", "remove", topic]);
    wait_until("the topic's series to end", || !freshet.metrics().0.contains(topic));
    assert!(world.topic(topic).is_null() && orders.is_mirrored(&world.db));
    for _ in 0..2 {
        orders.churn(&writer, 50, 200);
        world.ok(&["topic", "add", topic]);
        world.wait_until_mirrored(&orders);
        world.ok(&["topic", "remove", topic, "--drop-tables"]);
        assert!(world.db.try_rows("SELECT 1 FROM orders").is_err());
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_jump_obeys_the_breakers_unless_forced_and_never_runs_twice() {
    let (mut world, mut orders, writer) =
        crate::jump::caught_up(Backend::Postgres, &["enable=false", "pause=true"]);
    let topic = &orders.topic.clone();
    let freshet = world.start();
    world.db.run("BEGIN; LOCK orders");
    orders.churn(&writer, 500, 100);
    freshet.wait_for_metric("freshet_partition_offset_lag", &[], |lag| lag == 500.0);
    let refused = world.freshet(&["topic", "jump", topic]);
    assert!(refused.code == Some(1) && refused.stdout.contains("refused (paused)"), "{}", refused.stderr);
    assert!(world.ok(&["topic", "jump", topic, "--force"]).contains("jumped; 500 offsets"));
    world.db.run("COMMIT");
    world.wait_for_topic(topic, "the gap to close", |topic| gaps(topic) == 0);
    freshet.terminate();

    orders.churn(&writer, 500, 100);
    world.catch_up();
    assert!(world.topic(topic)["jumps"] == 1 && orders.is_mirrored(&world.db));
    world.set(format!("index.url=sqlite:{}/another.db", world.dir.path().display()));
    world.catch_up();
    assert_eq!(world.topic(topic)["jumps"], 0, "a new index does not replay an earlier one's commands");
}

#[test]
#[ignore = "needs Kafka and Java"]
fn commands_from_java_run_in_order_after_waiting_and_garbage_is_passed_over() {
    let (world, orders, writer) = crate::jump::caught_up(Backend::Sqlite, &[]);
    let topic = &orders.topic;
    let control = &format!("{}.control", world.name);
    // The timeout bounds the sending too, so it must not be short.
    let unheard = world.freshet(&["topic", "stop", topic, "--timeout", "10s"]);
    let is_sent = unheard.stderr.contains("no controller has applied the command");
    assert!(unheard.code == Some(1) && is_sent, "{}", unheard.stderr);
    writer.send(control, topic, Some(b"\xff\xff garbage"));
    writer.flush();
    let commands = [
        "START",
        "STOP",
        "START",
        "SET tablet.row.size=1",
        "SET table.key=id",
        "SET tablet.row.size=2",
        "SET tablet.row.size=x",
    ];
    java("SendCommands", &[&[control.as_str(), topic], &commands[..]].concat());

    let freshet = world.start();
    for (outcome, count) in [("garbled", 1.0), ("applied", 7.0), ("refused", 1.0)] {
        freshet.wait_for_metric("freshet_control_commands_total", &[outcome], |seen| seen == count);
    }
    let shown = world.ok(&["topic", "show", topic]);
    let live: Vec<_> = shown
        .lines()
        .filter(|line| line.contains("set by java"))
        .map(|line| line.split(' ').next().unwrap())
        .collect();
    assert_eq!(
        (live, world.topic(topic)["state"].as_str()),
        (vec!["table.key=id", "tablet.row.size=2"], Some("running"))
    );
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_topic_blocked_on_a_table_lock_holds_up_no_other() {
    for shards in [1, 8] {
        let mut world = World::new(Backend::Postgres);
        world.set(format!("control.shards={shards}"));
        let writer = world.kafka().writer();
        let mut tables: [Orders; 3] = ["locked", "b", "c"].map(|table| world.orders(table, 1));
        for table in tables.iter_mut() {
            table.insert(&writer, 0..10);
        }
        world.catch_up();
        let locker = Db::at(&world.db.url);
        locker.run("BEGIN; LOCK locked");
        // Its start needs the lock to build an index, and its removal to drop the table.
        world.set("table.index.late=status");
        let freshet = world.start();
        freshet.wait_for_log("lock timeout");
        let removal = Process::spawn(world.command(&[
            "topic",
            "remove",
            &tables[0].topic,
            "--drop-tables",
            "--timeout",
            "100s",
        ]));
        freshet.wait_for_metric("freshet_control_parks_total", &[], |parks| parks >= 1.0);
        for table in &mut tables[1..] {
            world.ok(&["topic", "set", &table.topic, &format!("{JUMP}.pause=true")]);
            table.insert(&writer, 10..20);
            world.wait_until_mirrored(table);
        }
        locker.run("COMMIT");
        assert_eq!(removal.finish().code, Some(0));
    }
}

#[test]
#[ignore = "needs Kafka and Java"]
fn without_rights_to_the_control_topic_data_flows_and_status_says_why() {
    let mut world = World::new(Backend::Sqlite);
    let control = format!("denied.{}", world.name);
    world.set(format!("control.topic={control}"));
    world.kafka().create_topic(&control, 1, &[]);
    java("Access", &["deny", "topic", &control]);
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..10);
    let _freshet = world.start();
    world.wait_until_mirrored(&orders);
    wait_until("the reason", || {
        world.status()["control_error"].as_str().is_some_and(|error| error.contains("uthorization failed"))
    });
}

#[test]
#[ignore = "needs Kafka"]
fn a_load_follows_live_overrides_and_a_table_that_was_only_truncated_is_never_dropped() {
    let world = World::new(Backend::Sqlite);
    let topic = world.orders("orders", 1).topic;
    let writer = world.kafka().writer();
    world.db.run("CREATE TABLE mine (id bigint PRIMARY KEY)");
    world.db.run("INSERT INTO mine VALUES (1)");
    writer.send(&topic, "", Some(br#"{"op":"t","source":{"table":"mine"}}"#));
    writer.flush();
    let _freshet = world.start();
    world.wait_for_topic(&topic, "the truncate", |topic| topic["partitions"][0]["head"] == 1);

    world.ok(&["topic", "set", &topic, "table.name=renamed", "table.key=id"]);
    world.ok(&["load", "--topic", &topic, world.file("dump", r#"{"id":7}"#).to_str().unwrap()]);
    assert_eq!(world.db.rows("SELECT id FROM renamed"), ["7"]);

    world.ok(&["topic", "remove", &topic, "--drop-tables"]);
    assert_eq!(world.db.rows("SELECT id FROM mine"), ["1"]);
}

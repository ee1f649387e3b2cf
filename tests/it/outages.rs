//! `freshet status` names each outage while it lasts, and no longer.

use serde_json::Value;

use crate::support::db::Backend;
use crate::support::java::java;
use crate::support::services::Private;
use crate::support::{World, env, wait_until};

fn wait_for_outage(world: &World, topic: &str, words: &str) {
    world.wait_for_topic(topic, words, |topic| topic["retrying"].to_string().contains(words));
}

fn wait_for_calm(world: &World, topic: &str) {
    world.wait_for_topic(topic, "the outage to be dropped", |topic| topic["retrying"][0].is_null());
}

#[test]
#[ignore = "needs Kafka"]
fn a_missing_topic_is_named_until_it_is_created() {
    let mut world = World::new(Backend::Sqlite);
    let topic = format!("{}.orders", world.name);
    world.set(format!("stream.kafka.topic.name={topic}"));
    let _freshet = world.start();
    wait_for_outage(&world, &topic, "Kafka has no topic");
    assert!(world.ok(&["status"]).contains("Create the topic or correct its name"));
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..10);
    world.wait_until_mirrored(&orders);
    wait_for_calm(&world, &topic);
}

#[test]
#[ignore = "needs Kafka and Java"]
fn a_denied_topic_is_named_until_it_is_allowed_although_no_record_comes() {
    let world = World::new(Backend::Sqlite);
    let [mut denied, mut other] = ["orders", "others"].map(|table| world.orders(table, 2));
    let writer = world.kafka().writer();
    denied.insert(&writer, 0..10);
    let _freshet = world.start();
    world.wait_until_mirrored(&denied);
    for _ in 0..2 {
        java("Access", &["deny", "topic", &denied.topic]);
        wait_for_outage(&world, &denied.topic, "Grant Freshet's user Read");
        other.churn(&writer, 10, 10);
        world.wait_until_mirrored(&other);
        wait_for_calm(&world, &other.topic);
        java("Access", &["allow", "topic", &denied.topic]);
        wait_for_calm(&world, &denied.topic);
    }
    denied.insert(&writer, 10..20);
    world.wait_until_mirrored(&denied);
}

#[test]
#[ignore = "needs Kafka and Java"]
fn a_denied_group_is_named_until_it_is_allowed() {
    let world = World::new(Backend::Sqlite);
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..10);
    java("Access", &["deny", "group", &world.name]);
    let _freshet = world.start();
    wait_for_outage(&world, &orders.topic, "may read the group");
    java("Access", &["allow", "group", &world.name]);
    world.wait_until_mirrored(&orders);
    wait_for_calm(&world, &orders.topic);
}

#[test]
#[ignore = "needs Kafka"]
fn kafkas_outage_is_named_from_the_start_and_while_running() {
    let kafka = Private::kafka();
    let world = World::on(Some(&kafka.address()), None);
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..10);
    kafka.crash();
    let freshet = world.start();
    let is_named = || world.status()["outages"].to_string().contains("Kafka");
    wait_until("the outage, before any topic is known", is_named);
    kafka.restart();
    world.wait_until_mirrored(&orders);
    wait_until("its end", || !is_named());

    kafka.crash();
    wait_for_outage(&world, &orders.topic, "Kafka");
    assert!(freshet.get("/status").1.contains(r#""outages":["#) && is_named());
    kafka.restart();
    wait_for_calm(&world, &orders.topic);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn postgresqls_stop_before_wraparound_is_an_outage_and_makes_no_dead_letter() {
    let server = Private::postgres();
    let mut world = World::on(Some(&env("FRESHET_TEST_BROKERS")), Some(server.address()));
    world.set("errors.tolerance=all");
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    let freshet = world.start();
    world.wait_until_mirrored(&orders);
    // The slot keeps autovacuum from ending the stop, as a forgotten one does.
    world.db.run("SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')");
    world.db.run("ALTER SYSTEM SET autovacuum_naptime = 1");
    server.use_up_transaction_ids();

    orders.insert(&writer, 10..20);
    wait_until("the refusal", || {
        let status: Value = serde_json::from_str(&freshet.get("/status").1).unwrap();
        status["topics"][0]["retrying"].to_string().contains("wraparound")
    });
    wait_until("the slot to be dropped", || world.db.has("SELECT pg_drop_replication_slot('forgotten')"));
    world.wait_until_mirrored(&orders);
    wait_for_calm(&world, &orders.topic);
    assert_eq!(world.topic(&orders.topic)["dead_letters"], 0);
}

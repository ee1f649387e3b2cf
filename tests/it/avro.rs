//! Avro from Confluent's Python serializer, through a real registry that is reached over TLS with a password.

use std::process::Command;
use std::sync::atomic::Ordering;

use crate::support::db::Backend;
use crate::support::process::Process;
use crate::support::registry::{Registry, USER_INFO};
use crate::support::services::Private;
use crate::support::{World, env};

#[test]
#[ignore = "needs Kafka, PostgreSQL, a schema registry and Python"]
fn rows_are_exact_and_an_outage_of_the_registry_holds_up_only_its_topic() {
    let registry = Registry::start();
    let certificates = Private::secure_postgres();
    let gate = registry.behind_gate(&certificates.pem("cert"), &certificates.pem("key"));
    let mut world = World::new(Backend::Postgres);
    let topic = world.orders("orders", 1).topic;
    let mut others = world.orders("others", 1);
    let mut python = Command::new(env("FRESHET_TEST_PYTHON"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/produce_avro.py"));
    python.args([&world.kafka().brokers, &registry.url, &topic]);
    let produced = Process::spawn(python).finish();
    assert_eq!(produced.code, Some(0), "{}", produced.stderr);

    let check = |world: &World| world.freshet(&["check"]).stdout;
    world.set(format!("schema.registry.url={}", gate.url));
    assert!(check(&world).contains("certificate verify failed"), "{}", check(&world));
    world.set(format!("schema.registry.ssl.ca.location={}", certificates.pem("ca")));
    assert!(check(&world).contains("401"), "{}", check(&world));
    world.set(format!("schema.registry.basic.auth.user.info={USER_INFO}"));
    world.ok(&["check"]);

    world.set("errors.tolerance=all");
    gate.is_down.store(true, Ordering::Relaxed);
    let freshet = world.start();
    world.wait_for_topic(&topic, "the outage to show", |topic| topic["retrying"].to_string().contains("503"));
    others.insert(&world.kafka().writer(), 0..10);
    world.wait_until_mirrored(&others);
    assert_eq!(world.topic(&topic)["partitions"][0]["head"], 0);

    gate.is_down.store(false, Ordering::Relaxed);
    let row = r#"-12345678901234567890123456789012345678.90|0001-01-01|2024-02-29 23:59:59.999999+00|04:05:06.007|00000000-0000-0000-0000-0000000000ff|5.17|\x00ff|PAID|{-9223372036854775808,NULL}|{"é": true}"#;
    let sql = "SELECT id, total, day, at, clock, token, weight, raw, state, marks, extra, note, added FROM orders ORDER BY 1";
    world.db.wait_for_rows(sql, || vec![format!("1|{row}|NULL|NULL"), format!("3|{row}|third|later")]);
    assert_eq!(world.topic(&topic)["dead_letters"], 0);

    // Only the registry's word that there is no such schema makes a record bad.
    let writer = world.kafka().writer();
    writer.send(&topic, "", Some(&[0, 0, 0, 1, 0, 2]));
    world.wait_for_topic(&topic, "a dead letter", |topic| {
        topic["dead_letters"] == 1 && topic["retrying"][0].is_null()
    });
    assert!(!freshet.terminate().contains("pass-word"));
}

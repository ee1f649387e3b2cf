//! The release is stopped in the middle of its work, and today's binary takes over its index and archive.

use std::process::Command;

use serde_json::{Value, json};

use super::shop::{PARTITIONS, Shop, all_rows, wait_for_gaps, wait_for_heads};
use crate::support::db::Backend;
use crate::support::{JUMP, World, gaps, partitions, released_binary, todays_binary};

/// Makes a bad record of a large document, which a replay with the default limit then accepts.
const SMALL_MESSAGES: &str = "decode.max.message.size=8KiB";

#[test]
#[ignore = "needs the released binary and Kafka"]
fn todays_binary_carries_on_from_the_release_on_sqlite() {
    carries_on(Backend::Sqlite);
}

#[test]
#[ignore = "needs the released binary, Kafka and PostgreSQL"]
fn todays_binary_carries_on_from_the_release_on_postgres() {
    carries_on(Backend::Postgres);
}

fn carries_on(backend: Backend) {
    let mut world = World::new(backend);
    world.set("segment.store=store");
    world.set("realtime.segment.flush.threshold.rows=150");
    world.set("errors.tolerance=all");
    world.set("table.index.by_seq=seq");
    world.set_jump(&[
        "enable=true",
        "offsetThreshold=300",
        "cooldownSeconds=3600",
        "maxBackfillRecordsPerSecond=4",
    ]);
    let mut shop = Shop::open(&world);

    world.binary = released_binary();
    leave_work_unfinished(&mut world, &mut shop);
    let ledger = stored_facts(&world);
    let letters = dead_letters(&world);
    let rows = all_rows(&world.db);
    let old_store = world.dir.path().join("old-store");
    let copied = Command::new("cp").arg("-r").arg(world.dir.path().join("store")).arg(&old_store).status();
    assert!(copied.unwrap().success());

    world.binary = todays_binary();
    assert_eq!(stored_facts(&world), ledger);
    assert_eq!(dead_letters(&world), letters);
    close_gaps(&world, &mut shop);
    resolve_dead_letters(&world, &shop);

    // A new index made from the release's archive alone is the index as the release left it, and goes on from there.
    let mut rebuilt = World::new(backend);
    rebuilt.set(format!("segment.store={}", old_store.display()));
    rebuilt.set(format!("stream.kafka.topic.name={}", shop.topics().join(",")));
    rebuilt.set("table.index.by_seq=seq");
    rebuilt.ok(&["rebuild"]);
    assert_eq!(all_rows(&rebuilt.db), rows);
    assert!(rebuilt.db.has_index("orders_by_seq"));
    rebuilt.catch_up();
    resolve_dead_letters(&rebuilt, &shop);

    // An upgrade can be taken back.
    world.binary = released_binary();
    shop.churn(200);
    world.catch_up();
    shop.assert_mirrored(&world.db);
    assert_eq!(world.ok(&["verify"]), shop.verified());

    world.binary = todays_binary();
    rebuild_without_kafka(&world, &shop, backend);
}

/// Leaves rows, notes of each kind, open gaps, dead letters, a live override and an archive.
fn leave_work_unfinished(world: &mut World, shop: &mut Shop) {
    world.set(SMALL_MESSAGES);
    // The replay must fill 1's left-out body, and must neither revive 2 nor overwrite 3.
    for number in 1..=3 {
        shop.documents.write(number, "small");
        shop.documents.write(number, &"large ".repeat(2000));
    }
    shop.documents.touch(1);
    shop.documents.delete(2);
    shop.documents.write(3, "small again");
    shop.send_documents();
    shop.writer.send(&shop.documents_topic, "", Some(b"garbage"));
    shop.writer.flush();
    world.catch_up();

    shop.churn(2000);
    let controller = world.start();
    wait_for_gaps(world, &shop.topics(), PARTITIONS);
    shop.churn(300);
    wait_for_heads(world, &shop.topics());
    world.ok(&["topic", "set", &shop.orders.topic, "tablet.row.size=100"]);
    controller.terminate();
    world.properties.retain(|property| property != SMALL_MESSAGES);

    let topic = world.topic(&shop.documents_topic);
    assert_eq!(gaps(&topic), PARTITIONS as usize);
    assert_eq!(topic["dead_letters"], 4);
    assert!(topic["unresolved_values"].as_i64() > Some(0), "{topic}");
    assert!(topic["archived_segments"].as_i64() > Some(0), "{topic}");
    assert!(world.db.has("SELECT 1 FROM _freshet_notes WHERE live = 0"), "there are no delete markers");
}

/// The fields of `status --json` that come from the ledger and do not change with the time.
fn stored_facts(world: &World) -> Vec<Value> {
    const OF_TOPIC: [&str; 8] = [
        "name",
        "state",
        "tables",
        "jumps",
        "segments",
        "archived_segments",
        "dead_letters",
        "unresolved_values",
    ];
    const OF_PARTITION: [&str; 7] =
        ["partition", "start", "head", "gaps", "lost", "not_archived", "caught_up"];
    let mut facts = Vec::new();
    for topic in world.status()["topics"].as_array().unwrap() {
        facts.extend(OF_TOPIC.map(|field| json!({field: topic.get(field).unwrap()})));
        for partition in partitions(topic) {
            facts.extend(OF_PARTITION.map(|field| json!({field: partition.get(field).unwrap()})));
        }
    }
    facts
}

fn dead_letters(world: &World) -> Value {
    serde_json::from_str(&world.ok(&["dead-letters", "list", "--json"])).unwrap()
}

fn close_gaps(world: &World, shop: &mut Shop) {
    let controller = world.start();
    // These changes meet the release's notes while the gaps are still open.
    shop.churn(300);
    wait_for_heads(world, &shop.topics());
    for topic in shop.topics() {
        world.ok(&["topic", "set", &topic, &format!("{JUMP}.maxBackfillRecordsPerSecond=0")]);
    }
    wait_for_gaps(world, &shop.topics(), 0);
    controller.terminate();
    assert!(world.ok(&["topic", "show", &shop.orders.topic]).contains("tablet.row.size=100 "));
}

/// Replays the three large documents and discards the garbage, after which nothing may be missing.
fn resolve_dead_letters(world: &World, shop: &Shop) {
    let topic = &shop.documents_topic;
    let replay = world.freshet(&["dead-letters", "replay", topic]);
    assert!(
        replay.code == Some(1) && replay.stdout.contains("replayed 3"),
        "{}{}",
        replay.stdout,
        replay.stderr
    );
    assert_eq!(world.ok(&["dead-letters", "discard", topic, "--all"]), "discarded 1\n");
    shop.assert_mirrored(&world.db);
    assert_eq!(world.topic(topic)["unresolved_values"], 0);
    assert_eq!(world.ok(&["verify"]), shop.verified());
}

/// By now both binaries have written to the archive. Compaction merges their files.
fn rebuild_without_kafka(world: &World, shop: &Shop, backend: Backend) {
    for topic in shop.topics() {
        for (partition, end) in world.kafka().ends(&topic, PARTITIONS).unwrap() {
            world.kafka().delete_records(&topic, partition, end);
        }
    }
    let segments = || world.topic(&shop.documents_topic)["segments"].as_i64().unwrap();
    let before = segments();
    world.ok(&["compact", "-X", "realtime.segment.flush.threshold.rows=0"]);
    assert!(segments() < before);
    assert_eq!(world.ok(&["verify"]), shop.verified());

    let copy = World::without_kafka(backend);
    world.ok(&["rebuild", "--into", &copy.db.url]);
    shop.assert_mirrored(&copy.db);
    assert_eq!(all_rows(&copy.db), all_rows(&world.db));
}

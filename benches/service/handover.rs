//! The move from the peer and the way back, as the manual has it, under live load and a reader that never stops.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use crate::peer::{BEST, Peer};
use crate::report::{Report, figure};
use crate::support::db::{Backend, Db};
use crate::support::process::Process;
use crate::support::watch::Watch;
use crate::support::{SetOnDrop, World, partitions, wait_until};
use crate::tables::create_for_peer;

const TABLES: [&str; 3] = ["orders", "carts", "returns"];
const KEYS: i64 = 500;
const PHASE: Duration = Duration::from_secs(5);

pub fn run(report: &mut Report) {
    let peer = Peer::warm();
    let mut world = World::new(Backend::Postgres);
    let mut all = TABLES.map(|table| world.orders(table, 4).with_schema());
    for table in TABLES {
        create_for_peer(&world.db, table);
    }
    let sink = peer.start(&world, &all.iter().map(|orders| &orders.topic).join(","), BEST);
    world.properties.retain(|property| !property.contains("topic.pattern"));
    world.ok(&[
        "import-connector",
        world.file("sink.json", &sink.config.to_string()).to_str().unwrap(),
        "--into",
        "moved",
    ]);
    let command = |name: &str| {
        let mut command = world.command(&[name, "--config", "moved"]);
        command.env("INDEX_PASSWORD", "replaced-by-the-world-s-own-url");
        Process::spawn(command)
    };
    let writer = world.kafka().writer();
    let url = &world.db.url;
    let is_over = AtomicBool::new(false);
    let mut pause = Duration::ZERO;
    let reads = std::thread::scope(|scope| {
        let stop = SetOnDrop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                for orders in &mut all {
                    orders.churn(&writer, 300, KEYS);
                }
            }
        });
        let reader = scope.spawn(|| watch(&Db::at(url), &is_over));
        sink.wait_until(|| TABLES.iter().all(|table| world.db.has(&format!("SELECT 1 FROM {table}"))));
        std::thread::sleep(PHASE);
        assert!(command("check").finish().stdout.contains("is still active"));
        let stopped = Instant::now();
        assert!(sink.ask(Method::PUT, "stop", &Value::Null));
        wait_until("its group to be empty", || {
            command("check").finish().stdout.matches("would start").count() == TABLES.len()
        });
        let freshet = command("run");
        wait_until("Freshet's first rows", || {
            TABLES.iter().all(|table| {
                world.db.has(&format!("SELECT 1 FROM {table} WHERE _freshet_version IS NOT NULL"))
            })
        });
        pause = stopped.elapsed();
        std::thread::sleep(PHASE);
        freshet.terminate();
        let offsets = offsets_of(&world.status());
        wait_until("the sink to take Freshet's offsets", || sink.ask(Method::PATCH, "offsets", &offsets));
        assert!(sink.ask(Method::PUT, "resume", &Value::Null));
        std::thread::sleep(2 * PHASE);
        drop(stop);
        reader.join().unwrap()
    });
    for orders in &all {
        world.wait_until_mirrored(orders);
    }
    report.row(&[
        ("Changes", all.iter().map(|orders| orders.seq).sum::<i64>().into()),
        ("Reads of a whole table, none stepping back", reads.into()),
        ("From stop to first write, s", figure(pause.as_secs_f64())),
    ]);
}

/// The heads in Freshet's status, as the body of Connect's request to change offsets.
fn offsets_of(status: &Value) -> Value {
    let mut offsets = Vec::new();
    for topic in status["topics"].as_array().unwrap() {
        for partition in partitions(topic) {
            offsets.push(json!({
                "partition": {"kafka_topic": topic["name"], "kafka_partition": partition["partition"]},
                "offset": {"kafka_offset": partition["head"]},
            }));
        }
    }
    json!({"offsets": offsets})
}

/// Checks every table for steps back until `is_over`, and returns the number of reads.
fn watch(db: &Db, is_over: &AtomicBool) -> usize {
    let mut watches = TABLES.map(Watch::new);
    let mut reads = 0;
    while !is_over.load(Ordering::Relaxed) {
        for watch in &mut watches {
            watch.check(db);
            reads += 1;
        }
    }
    reads
}

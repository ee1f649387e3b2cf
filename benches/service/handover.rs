//! The move from the peer and the way back, as the manual has it, under live load and a reader that never stops.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use crate::ceiling::create_table;
use crate::peer::{BEST, Peer};
use crate::report::{Report, figure};
use crate::support::db::{Backend, Db};
use crate::support::process::Process;
use crate::support::{World, partitions, wait_until};

const TABLES: [&str; 3] = ["orders", "carts", "returns"];
const KEYS: i64 = 500;
const PHASE: Duration = Duration::from_secs(5);

/// Ends the other threads, even if a check fails.
struct Stop<'a>(&'a AtomicBool);

pub fn run(report: &mut Report) {
    let (peer, mut world) = (Peer::warm(), World::new(Backend::Postgres));
    let mut all = TABLES.map(|table| world.orders(table, 4).with_schema());
    TABLES.iter().for_each(|table| create_table(&world.db, table, ""));
    let sink = peer.start(&world, &all.each_ref().map(|orders| &*orders.topic).join(","), BEST);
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
    let (is_over, writer, url) = (AtomicBool::new(false), world.kafka().writer(), &world.db.url);
    let (reads, pause) = std::thread::scope(|scope| {
        let stop = Stop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                all.iter_mut().for_each(|orders| orders.churn(&writer, 300, KEYS));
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
        let pause = stopped.elapsed();
        std::thread::sleep(PHASE);
        freshet.terminate();
        let offsets = offsets_of(&world.status());
        wait_until("the sink to take Freshet's offsets", || sink.ask(Method::PATCH, "offsets", &offsets));
        assert!(sink.ask(Method::PUT, "resume", &Value::Null));
        std::thread::sleep(2 * PHASE);
        drop(stop);
        (reader.join().unwrap(), pause)
    });
    all.iter().for_each(|orders| world.wait_until_mirrored(orders));
    report.row(&[
        ("Changes", all.iter().map(|orders| orders.seq).sum::<i64>().into()),
        ("Reads of a whole table, none stepping back", reads.into()),
        ("From stop to first write, s", figure(pause.as_secs_f64())),
    ]);
}

fn offsets_of(status: &Value) -> Value {
    let heads = status["topics"].as_array().unwrap().iter().flat_map(|topic| {
        partitions(topic).iter().map(|at| {
            let partition = json!({"kafka_topic": topic["name"], "kafka_partition": at["partition"]});
            json!({"partition": partition, "offset": {"kafka_offset": at["head"]}})
        })
    });
    json!({"offsets": Vec::from_iter(heads)})
}

/// A row may neither show an older change than before, nor come back with the one that it went with.
fn watch(db: &Db, is_over: &AtomicBool) -> usize {
    let mut floors = TABLES.map(|_| BTreeMap::<i64, (i64, bool)>::new());
    let mut reads = 0;
    while !is_over.load(Ordering::Relaxed) {
        for (table, floors) in TABLES.iter().zip(&mut floors) {
            let parse = |row: String| {
                row.split_once('|').map(|(id, seq)| (id.parse().unwrap(), seq.parse().unwrap()))
            };
            let rows = BTreeMap::<i64, i64>::from_iter(
                db.rows(&format!("SELECT id, seq FROM {table}")).into_iter().filter_map(parse),
            );
            floors.iter_mut().for_each(|(id, (_, has_gone))| *has_gone |= !rows.contains_key(id));
            for (id, seq) in rows {
                let (before, had_gone) = floors.insert(id, (seq, false)).unwrap_or_default();
                assert!(seq >= before + i64::from(had_gone), "{table} row {id} went from {before} to {seq}");
            }
            reads += 1;
        }
    }
    reads
}

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

//! `churn`: 250,000 inserts, then 750,000 changes to random keys, in 8 partitions.

use std::time::Instant;

use crate::meter::{quantile, until_exit};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::support::process::Process;

pub const KEYS: i64 = 250_000;
const EVENTS: usize = 1_000_000;
const RUNS: usize = 3;

/// A fresh index for a topic that another world owns.
pub fn mirror(backend: Backend, orders: &Orders) -> World {
    let mut world = World::new(backend);
    world.set(format!("stream.kafka.topic.name={}", orders.topic));
    world.set("table.index.by_customer=customer_id");
    world.set("segment.store=none");
    world
}

/// Batches of about the size that a busy connector sends.
pub fn bulk_writer(world: &World) -> Writer {
    Writer::new(&world.kafka().brokers, &[("linger.ms", "50"), ("batch.size", "500000")])
}

pub fn churn() {
    println!("| Messages | Index | Events/s | CPU per event | Peak memory |\n|---|---|---|---|---|");
    for has_schema in [true, false] {
        let source = World::new(Backend::Sqlite);
        let (orders, writer) = (source.orders("orders", 8), bulk_writer(&source));
        let mut orders = if has_schema { orders.with_schema() } else { orders };
        orders.insert(&writer, 0..KEYS);
        orders.churn(&writer, EVENTS - KEYS as usize, KEYS);
        let runs = [(); RUNS].map(|()| {
            Backend::BOTH.map(|backend| {
                let (world, began) = (mirror(backend, &orders), Instant::now());
                let (ended, cost) = until_exit(Process::spawn(world.command(&["run", "--until-caught-up"])));
                assert!(orders.is_mirrored(&world.db));
                [
                    EVENTS as f64 / (ended - began).as_secs_f64(),
                    cost.cpu_seconds * 1e6 / EVENTS as f64,
                    cost.peak_mib,
                ]
            })
        });
        for (at, backend) in Backend::BOTH.iter().enumerate() {
            let [rate, cpu, memory] =
                [0, 1, 2].map(|figure| quantile(runs.iter().map(|run| run[at][figure]).collect(), 0.5));
            let messages = if has_schema { "JSON with schema" } else { "JSON without" };
            println!("| {messages} | {backend:?} | {rate:.0} | {cpu:.1} µs | {memory:.0} MiB |");
        }
    }
}

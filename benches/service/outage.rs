//! `outage`: a backlog after catching up once, while 2,000 new events a second keep coming.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::meter::{quantile, until_exit};
use crate::support::World;
use crate::support::db::{Backend, Db};
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::throughput::{KEYS, bulk_writer, mirror};

const TICK: Duration = Duration::from_millis(10);
const EVENTS_PER_TICK: i64 = 20;

struct Recovery {
    /// Seconds from produce to readable, for the first event of each tick, in order.
    latencies: Vec<f64>,
    seconds: f64,
    events_per_second: f64,
}

pub fn run(backlog: usize) {
    let source = World::new(Backend::Sqlite);
    let (mut orders, writer) = (source.orders("orders", 8), bulk_writer(&source));
    orders.insert(&writer, 0..KEYS);
    let mut mirrors = Backend::BOTH.map(|backend| [(); 2].map(|()| mirror(backend, &orders)));
    mirrors.iter().flatten().for_each(World::catch_up);
    orders.churn(&writer, backlog, KEYS);

    println!(
        "| Index | First change readable, in order | Jumping | Head p99 while backfilling | Complete, in order | Jumping | Backfill speed |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (backend, [in_order, jumping]) in Backend::BOTH.iter().zip(&mut mirrors) {
        jumping.set_jump(&["enable=true", "offsetThreshold=10000"]);
        let (in_order, jumping) =
            (recover(in_order, &mut orders, 1), recover(jumping, &mut orders, usize::MAX));
        println!(
            "| {backend:?} | {:.1} s | {:.2} s | {:.0} ms | {:.1} s | {:.1} s | {:.0}% |",
            in_order.latencies[0],
            jumping.latencies[0],
            1000.0 * quantile(jumping.latencies.clone(), 0.99),
            in_order.seconds,
            jumping.seconds,
            100.0 * jumping.events_per_second / in_order.events_per_second,
        );
    }
}

/// Times count from the moment that the controller has claimed its partitions.
fn recover(world: &World, orders: &mut Orders, most_probes: usize) -> Recovery {
    let (writer, reader) = (world.kafka().writer(), Db::at(&world.db.url));
    // A new producer takes up to a second to find its topic.
    orders.churn(&writer, 100, KEYS);
    let events = (orders.seq - KEYS) as f64;
    let freshet = Process::spawn(world.command(&["run", "--until-caught-up"]));
    freshet.wait_for_log("claimed");
    let began = Instant::now();
    let (mut waiting, mut latencies) = (BTreeMap::new(), BTreeMap::new());
    let ended = std::thread::scope(|scope| {
        let meter = scope.spawn(|| until_exit(freshet).0);
        for tick in (1..).take_while(|_| !meter.is_finished()) {
            let probe = 1_000_000_000 + orders.seq;
            if waiting.len() + latencies.len() < most_probes {
                waiting.insert(probe, Instant::now());
            }
            orders.upsert(&writer, probe);
            (1..EVENTS_PER_TICK).for_each(|_| orders.upsert(&writer, fastrand::i64(0..KEYS)));
            let ids = Vec::from_iter(waiting.keys().map(i64::to_string)).join(",");
            for id in reader.rows(&format!(
                "SELECT id FROM orders WHERE id IN (-1{}{ids})",
                if ids.is_empty() { "" } else { "," }
            )) {
                let (id, produced) = waiting.remove_entry(&id.parse().unwrap()).unwrap();
                latencies.insert(id, produced.elapsed().as_secs_f64());
            }
            std::thread::sleep((began + TICK * tick).saturating_duration_since(Instant::now()));
        }
        meter.join().unwrap()
    });
    // What was still unread at the end had waited at least this long.
    latencies.extend(
        waiting
            .into_iter()
            .map(|(id, produced)| (id, ended.saturating_duration_since(produced).as_secs_f64())),
    );
    writer.flush();
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));
    let seconds = (ended - began).as_secs_f64();
    Recovery { latencies: latencies.into_values().collect(), seconds, events_per_second: events / seconds }
}

//! A steady stream of changes, and how long each takes from produce to readable.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::meter::quantile;
use crate::peer::{BEST, Peer};
use crate::report::{Report, figure, has_peer, scaled};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::tables::create_for_peer;
use crate::workload::{Workload, keys, mirror};

const TICK: Duration = Duration::from_millis(5);

/// Sends `rate` changes a second until `is_over`, which is told how many probes have been seen. The first
/// change of each of the first `max_probes` ticks is a probe. Returns their latencies in seconds, in order.
pub fn stream(
    world: &World,
    orders: &mut Orders,
    writer: &Writer,
    rate: usize,
    max_probes: usize,
    mut is_over: impl FnMut(usize) -> bool,
) -> Vec<f64> {
    let changes_per_tick = (rate as f64 * TICK.as_secs_f64()) as usize;
    let mut waiting = BTreeMap::new();
    let mut latencies = BTreeMap::new();
    let began = Instant::now();
    for tick in 1.. {
        if is_over(latencies.len()) {
            break;
        }
        let probe = 1_000_000_000 + orders.seq;
        if waiting.len() + latencies.len() < max_probes {
            waiting.insert(probe, Instant::now());
        }
        orders.upsert(writer, probe);
        for _ in 1..changes_per_tick {
            orders.upsert(writer, fastrand::i64(0..keys()));
        }
        // Probes that have waited long are looked for less often, so that looking costs the sink little.
        let is_due = waiting
            .first_key_value()
            .is_some_and(|(_, produced)| produced.elapsed().as_secs() < 1 || tick % 20 == 0);
        if is_due {
            let ids = waiting.keys().join(",");
            for id in world.db.rows(&format!("SELECT id FROM orders WHERE id IN ({ids})")) {
                let (id, produced) = waiting.remove_entry(&id.parse().unwrap()).unwrap();
                latencies.insert(id, produced.elapsed().as_secs_f64());
            }
        }
        std::thread::sleep((began + TICK * tick).saturating_duration_since(Instant::now()));
    }
    // What was still unread at the end had waited at least this long.
    latencies.extend(waiting.into_iter().map(|(id, produced)| (id, produced.elapsed().as_secs_f64())));
    writer.flush();
    latencies.into_values().collect()
}

pub fn latency(report: &mut Report) {
    let mut workload = Workload::new(keys() / 10, keys() as usize / 10);
    let topic = &workload.orders.topic.clone();
    let writer = workload.source.kafka().writer();
    let orders = &mut workload.orders;
    let mut measure = |name: &str, world: &World| {
        orders.churn(&writer, 100, keys());
        world.wait_until_mirrored(orders);
        let mut probe = |probes| stream(world, orders, &writer, 5000, probes, |seen| seen == probes);
        let _warm_up = probe(1000);
        let latencies = probe(scaled(3000).max(1000));
        world.wait_until_mirrored(orders);
        let ms_at = |share| figure(1000.0 * quantile(latencies.clone(), share));
        report.row(&[("Contender", name.into()), ("Median ms", ms_at(0.5)), ("p99 ms", ms_at(0.99))]);
    };
    if has_peer() {
        let peer = Peer::warm();
        let world = World::new(Backend::Postgres);
        create_for_peer(&world.db, "orders");
        let _sink = peer.start(&world, topic, BEST);
        measure("Peer, Postgres", &world);
    }
    for backend in Backend::BOTH {
        let world = mirror(backend, topic);
        let _freshet = world.start();
        measure(&format!("Freshet, {backend:?}"), &world);
    }
}

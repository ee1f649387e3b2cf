//! A steady stream of changes, and how long each takes from produce to readable.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::ceiling::create_table;
use crate::meter::quantile;
use crate::peer::{BEST, Peer};
use crate::report::{Report, figure, has_peer, scaled};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::workload::{Workload, keys, mirror};

const TICK: Duration = Duration::from_millis(5);

/// Sends `rate` changes a second until `is_over`, which is told how many probes have been seen. The first
/// change of each of the first `most_probes` ticks is a probe. Returns their latencies in seconds, in order.
pub fn stream(
    world: &World,
    (orders, writer): (&mut Orders, &Writer),
    rate: usize,
    most_probes: usize,
    mut is_over: impl FnMut(usize) -> bool,
) -> Vec<f64> {
    let (mut waiting, mut latencies, began) = (BTreeMap::new(), BTreeMap::new(), Instant::now());
    for tick in 1.. {
        if is_over(latencies.len()) {
            break;
        }
        let probe = 1_000_000_000 + orders.seq;
        if waiting.len() + latencies.len() < most_probes {
            waiting.insert(probe, Instant::now());
        }
        orders.upsert(writer, probe);
        (1..(rate as f64 * TICK.as_secs_f64()) as usize)
            .for_each(|_| orders.upsert(writer, fastrand::i64(0..keys())));
        // Probes that have waited long are looked for less often, so that looking costs the sink little.
        let is_due = waiting
            .first_key_value()
            .is_some_and(|(_, produced)| produced.elapsed().as_secs() < 1 || tick % 20 == 0);
        if is_due {
            let ids = Vec::from_iter(waiting.keys().map(i64::to_string)).join(",");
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
    let (topic, writer) = (&workload.orders.topic.clone(), workload.source.kafka().writer());
    let orders = &mut workload.orders;
    let mut measure = |name: &str, world: &World| {
        orders.churn(&writer, 100, keys());
        world.wait_until_mirrored(orders);
        let [_warm_up, latencies] = [1000, scaled(3000).max(1000)]
            .map(|probes| stream(world, (orders, &writer), 5000, probes, |seen| seen == probes));
        world.wait_until_mirrored(orders);
        let [median, p99] = [0.5, 0.99].map(|at| figure(1000.0 * quantile(latencies.clone(), at)));
        report.row(&[("Contender", name.into()), ("Median ms", median), ("p99 ms", p99)]);
    };
    if has_peer() {
        let (peer, world) = (Peer::warm(), World::new(Backend::Postgres));
        create_table(&world.db, "orders", "");
        let _sink = peer.start(&world, topic, BEST);
        measure("Peer, Postgres", &world);
    }
    for backend in Backend::BOTH {
        let world = mirror(backend, topic);
        let _freshet = world.start();
        measure(&format!("Freshet, {backend:?}"), &world);
    }
}

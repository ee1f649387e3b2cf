//! `outage`: a backlog after catching up once, while 2,000 new events a second keep coming.

use std::time::Instant;

use itertools::iproduct;
use serde_json::Value;

use crate::live::stream;
use crate::meter::{cost, quantile, until_exit};
use crate::peer::{BEST, Peer};
use crate::report::{Report, figure, has_peer, scaled};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::tables::create_for_peer;
use crate::workload::{Workload, bulk_writer, keys, mirror};

const RATE: usize = 2000;
/// Enough to fall in every partition. The table is fresh once all of them are readable.
const FIRST_PROBES: usize = 50;

/// One row of the table. A figure that does not apply to a contender is `None`.
struct Recovery {
    fresh_seconds: Option<f64>,
    head_p99_ms: Option<f64>,
    complete_seconds: f64,
    peak_mib: Option<f64>,
}

/// An index that has caught up before each backlog is sent.
struct Mirror {
    name: String,
    world: World,
    jumps: bool,
    recoveries: Vec<Recovery>,
}

/// The peer takes far longer, and so is in the first round only.
pub fn run(report: &mut Report, backlog: usize, rounds: usize) {
    let Workload { source, mut orders, .. } = Workload::new(keys(), keys() as usize);
    let mut mirrors: Vec<Mirror> = iproduct!(Backend::BOTH, [false, true])
        .map(|(backend, jumps)| Mirror::caught_up(backend, &orders.topic, jumps))
        .collect();
    let mut peer = has_peer().then(|| peer_caught_up(&orders));
    let mut peers_recovery = None;
    for _ in 0..rounds {
        orders.churn(&bulk_writer(&source), scaled(backlog), keys());
        for Mirror { world, jumps, recoveries, .. } in &mut mirrors {
            recoveries.push(recover(world, &mut orders, *jumps));
        }
        if let Some((peer, world)) = peer.take() {
            peers_recovery = Some(recover_peer(&peer, &world, &mut orders));
        }
        // Each is to begin the next round at the same place.
        mirrors.iter().for_each(|mirror| mirror.world.catch_up());
    }
    for mirror in &mirrors {
        report_medians(report, &mirror.name, &mirror.recoveries);
    }
    if let Some(recovery) = peers_recovery {
        report_medians(report, "Peer, Postgres", &[recovery]);
    }
}

impl Mirror {
    fn caught_up(backend: Backend, topic: &str, jumps: bool) -> Self {
        let mut world = mirror(backend, topic);
        world.catch_up();
        if jumps {
            world.set_jump(&["enable=true", "offsetThreshold=10000", "cooldownSeconds=1"]);
        }
        let way = if jumps { "jumping" } else { "in order" };
        Self { name: format!("Freshet {way}, {backend:?}"), world, jumps, recoveries: Vec::new() }
    }
}

fn peer_caught_up(orders: &Orders) -> (Peer, World) {
    let (peer, world) = (Peer::warm(), World::new(Backend::Postgres));
    create_for_peer(&world.db, "orders");
    let sink = peer.start(&world, &orders.topic, BEST);
    world.wait_until_mirrored(orders);
    drop(sink);
    (peer, world)
}

fn report_medians(report: &mut Report, name: &str, recoveries: &[Recovery]) {
    let median = |of: fn(&Recovery) -> Option<f64>| {
        let values: Option<Vec<f64>> = recoveries.iter().map(of).collect();
        Value::from(values.map(|values| figure(quantile(values, 0.5))))
    };
    report.row(&[
        ("Contender", name.into()),
        ("Fresh after, s", median(|it| it.fresh_seconds)),
        ("Head p99 meanwhile, ms", median(|it| it.head_p99_ms)),
        ("Complete after, s", median(|it| Some(it.complete_seconds))),
        ("Peak MiB", median(|it| it.peak_mib)),
    ]);
}

/// Times count from the moment that the controller has claimed its partitions.
fn recover(world: &World, orders: &mut Orders, jumps: bool) -> Recovery {
    let writer = world.kafka().writer();
    // A new producer takes up to a second to find its topic.
    orders.churn(&writer, 100, keys());
    let jumps_before = world.topic(&orders.topic)["jumps"].clone();
    let freshet = Process::spawn(world.command(&["run", "--until-caught-up"]));
    freshet.wait_for_log("claimed");
    let began = Instant::now();
    let max_probes = if jumps { usize::MAX } else { FIRST_PROBES };
    let mut latencies = Vec::new();
    let exit = std::thread::scope(|scope| {
        let meter = scope.spawn(|| until_exit(freshet));
        latencies = stream(&world.db, orders, &writer, RATE, max_probes, |_| meter.is_finished());
        meter.join().unwrap()
    });
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));
    assert_eq!(world.topic(&orders.topic)["jumps"] != jumps_before, jumps);
    Recovery {
        fresh_seconds: latencies.iter().take(FIRST_PROBES).copied().reduce(f64::max),
        head_p99_ms: if jumps { Some(1000.0 * quantile(latencies, 0.99)) } else { None },
        complete_seconds: (exit.at - began).as_secs_f64(),
        peak_mib: Some(exit.cost.peak_mib),
    }
}

/// Times count from the peer's first write. It reads in order, so it is complete once it is fresh.
fn recover_peer(peer: &Peer, world: &World, orders: &mut Orders) -> Recovery {
    let writer = world.kafka().writer();
    orders.churn(&writer, 100, keys());
    let newest = || world.db.rows("SELECT max(seq) FROM orders");
    let before = newest();
    let sink = peer.start(world, &orders.topic, BEST);
    sink.wait_until(|| newest() != before);
    let latencies = stream(&world.db, orders, &writer, RATE, FIRST_PROBES, |seen| seen == FIRST_PROBES);
    world.wait_until_mirrored(orders);
    let seconds = quantile(latencies, 1.0);
    Recovery {
        fresh_seconds: Some(seconds),
        head_p99_ms: None,
        complete_seconds: seconds,
        peak_mib: cost(&peer.process).map(|cost| cost.peak_mib),
    }
}

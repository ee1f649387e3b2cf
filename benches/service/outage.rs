//! `outage`: a backlog after catching up once, while 2,000 new events a second keep coming.

use std::time::Instant;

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

/// Two indexes on one kind of database, which have caught up before the backlog is sent.
struct Mirrors {
    backend: Backend,
    in_order: World,
    jumping: World,
}

pub fn run(report: &mut Report, backlog: usize) {
    let Workload { source, mut orders, .. } = Workload::new(keys(), keys() as usize);
    let caught_up = |backend| {
        let world = mirror(backend, &orders.topic);
        world.catch_up();
        world
    };
    let mut all_mirrors = Backend::BOTH.map(|backend| Mirrors {
        backend,
        in_order: caught_up(backend),
        jumping: caught_up(backend),
    });
    let peer = has_peer().then(Peer::warm);
    let peer_world = World::new(Backend::Postgres);
    if let Some(peer) = &peer {
        create_for_peer(&peer_world.db, "orders");
        let _sink = peer.start(&peer_world, &orders.topic, BEST);
        peer_world.wait_until_mirrored(&orders);
    }
    orders.churn(&bulk_writer(&source), scaled(backlog), keys());

    let mut row = |name: String, recovery: Recovery| {
        let cell = |value: Option<f64>| Value::from(value.map(figure));
        report.row(&[
            ("Contender", name.into()),
            ("Fresh after, s", cell(recovery.fresh_seconds)),
            ("Head p99 meanwhile, ms", cell(recovery.head_p99_ms)),
            ("Complete after, s", figure(recovery.complete_seconds)),
            ("Peak MiB", cell(recovery.peak_mib)),
        ]);
    };
    for Mirrors { backend, in_order, jumping } in &mut all_mirrors {
        jumping.set_jump(&["enable=true", "offsetThreshold=10000"]);
        row(format!("Freshet in order, {backend:?}"), recover(in_order, &mut orders, false));
        row(format!("Freshet jumping, {backend:?}"), recover(jumping, &mut orders, true));
    }
    if let Some(peer) = &peer {
        row("Peer, Postgres".into(), recover_peer(peer, &peer_world, &mut orders));
    }
}

/// Times count from the moment that the controller has claimed its partitions.
fn recover(world: &World, orders: &mut Orders, jumps: bool) -> Recovery {
    let writer = world.kafka().writer();
    // A new producer takes up to a second to find its topic.
    orders.churn(&writer, 100, keys());
    let freshet = Process::spawn(world.command(&["run", "--until-caught-up"]));
    freshet.wait_for_log("claimed");
    let began = Instant::now();
    let max_probes = if jumps { usize::MAX } else { FIRST_PROBES };
    let mut latencies = Vec::new();
    let exit = std::thread::scope(|scope| {
        let meter = scope.spawn(|| until_exit(freshet));
        latencies = stream(world, orders, &writer, RATE, max_probes, |_| meter.is_finished());
        meter.join().unwrap()
    });
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));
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
    let latencies = stream(world, orders, &writer, RATE, FIRST_PROBES, |seen| seen == FIRST_PROBES);
    world.wait_until_mirrored(orders);
    let seconds = quantile(latencies, 1.0);
    Recovery {
        fresh_seconds: Some(seconds),
        head_p99_ms: None,
        complete_seconds: seconds,
        peak_mib: cost(&peer.process).map(|cost| cost.peak_mib),
    }
}

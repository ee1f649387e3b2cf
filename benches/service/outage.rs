//! `outage`: a backlog after catching up once, while 2,000 new events a second keep coming.

use std::time::Instant;

use serde_json::Value;

use crate::ceiling::create_table;
use crate::live::stream;
use crate::meter::{cost, quantile, until_exit};
use crate::peer::{BEST, Peer};
use crate::report::{Report, figure, has_peer, scaled};
use crate::support::World;
use crate::support::db::Backend;
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::workload::{Workload, bulk_writer, keys, mirror};

const RATE: usize = 2000;
/// Enough to fall in every partition. The table is fresh once all of them are readable.
const FIRST_PROBES: usize = 50;

pub fn run(report: &mut Report, backlog: usize) {
    let Workload { source, mut orders } = Workload::new(keys(), keys() as usize);
    let mut mirrors = Backend::BOTH.map(|backend| [(); 2].map(|()| mirror(backend, &orders.topic)));
    mirrors.iter().flatten().for_each(World::catch_up);
    let (peer, peer_world) = (has_peer().then(Peer::warm), World::new(Backend::Postgres));
    if let Some(peer) = &peer {
        create_table(&peer_world.db, "orders", "");
        let _sink = peer.start(&peer_world, &orders.topic, BEST);
        peer_world.wait_until_mirrored(&orders);
    }
    orders.churn(&bulk_writer(&source), scaled(backlog), keys());

    let mut row = |name: String, [fresh, p99, complete, memory]: [Option<f64>; 4]| {
        let cell = |value: Option<f64>| Value::from(value.map(figure));
        report.row(&[
            ("Contender", name.into()),
            ("Fresh after, s", cell(fresh)),
            ("Head p99 meanwhile, ms", cell(p99)),
            ("Complete after, s", cell(complete)),
            ("Peak MiB", cell(memory)),
        ]);
    };
    for (backend, [in_order, jumping]) in Backend::BOTH.iter().zip(&mut mirrors) {
        jumping.set_jump(&["enable=true", "offsetThreshold=10000"]);
        row(format!("Freshet in order, {backend:?}"), recover(in_order, &mut orders, false));
        row(format!("Freshet jumping, {backend:?}"), recover(jumping, &mut orders, true));
    }

    let Some(peer) = peer else { return };
    let (writer, newest) = (source.kafka().writer(), || peer_world.db.rows("SELECT max(seq) FROM orders"));
    orders.churn(&writer, 100, keys());
    let (before, sink) = (newest(), peer.start(&peer_world, &orders.topic, BEST));
    sink.wait_until(|| newest() != before);
    let latencies =
        stream(&peer_world, (&mut orders, &writer), RATE, FIRST_PROBES, |seen| seen == FIRST_PROBES);
    peer_world.wait_until_mirrored(&orders);
    let seconds = Some(quantile(latencies, 1.0));
    row("Peer, Postgres".into(), [seconds, None, seconds, cost(&peer.process).map(|cost| cost.peak_mib)]);
}

/// Times count from the moment that the controller has claimed its partitions.
fn recover(world: &World, orders: &mut Orders, jumps: bool) -> [Option<f64>; 4] {
    let writer = world.kafka().writer();
    // A new producer takes up to a second to find its topic.
    orders.churn(&writer, 100, keys());
    let freshet = Process::spawn(world.command(&["run", "--until-caught-up"]));
    freshet.wait_for_log("claimed");
    let (began, most_probes) = (Instant::now(), if jumps { usize::MAX } else { FIRST_PROBES });
    let (latencies, (ended, cost)) = std::thread::scope(|scope| {
        let meter = scope.spawn(|| until_exit(freshet));
        (stream(world, (orders, &writer), RATE, most_probes, |_| meter.is_finished()), meter.join().unwrap())
    });
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));
    [
        latencies.iter().take(FIRST_PROBES).copied().reduce(f64::max),
        jumps.then(|| 1000.0 * quantile(latencies, 0.99)),
        Some((ended - began).as_secs_f64()),
        Some(cost.peak_mib),
    ]
}

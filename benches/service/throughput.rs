//! `churn` and `unique`: Freshet, the ceiling and the peer in turn, on the same changes.

use crate::meter::{Run, catch_up};
use crate::peer::{BEST, Peer};
use crate::report::{Report, figure, has_peer, repeat, scaled};
use crate::support::db::Backend;
use crate::support::registry::Registry;
use crate::workload::{Workload, keys, mirror};
use crate::{avro, ceiling};

#[derive(Clone, Copy, PartialEq)]
enum Contender {
    Ceiling,
    Json,
    Avro,
    Peer,
}

pub fn compare(report: &mut Report, workload: &Workload) {
    let (orders, registry, peer) = (&workload.orders, Registry::start(), has_peer().then(Peer::warm));
    let avro_topic = avro::transcribe(workload, &registry);
    let freshet = |backend, topic: &str| {
        let mut world = mirror(backend, topic);
        world.set(format!("schema.registry.url={}", registry.url));
        let run = catch_up(&world);
        assert!(orders.is_mirrored(&world.db));
        run
    };
    let on_both = Backend::BOTH.into_iter().flat_map(|backend| {
        [Contender::Ceiling, Contender::Json, Contender::Avro].map(|contender| (backend, contender))
    });
    let entries = Vec::from_iter(on_both.chain(has_peer().then_some((Backend::Postgres, Contender::Peer))));
    let rounds = repeat(|| {
        Vec::from_iter(entries.iter().map(|&(backend, contender)| match contender {
            Contender::Ceiling => Run { seconds: ceiling::run(backend, orders), ..Run::default() },
            Contender::Json => freshet(backend, &orders.topic),
            Contender::Avro => freshet(backend, &avro_topic),
            Contender::Peer => peer.as_ref().unwrap().drain(orders, BEST),
        }))
    });
    let (events, mut ceiling) = (orders.seq as f64, 0.0);
    for (at, (backend, contender)) in entries.into_iter().enumerate() {
        let run = Run::median(rounds.iter().map(|round| round[at]));
        let is_ceiling = contender == Contender::Ceiling;
        ceiling = if is_ceiling { run.seconds } else { ceiling };
        let name = ["Ceiling", "Freshet, JSON with schema", "Freshet, Avro", "Peer, JSON with schema"]
            [contender as usize];
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Contender", name.into()),
            ("Events/s", figure(events / run.seconds)),
            ("% of the ceiling", figure(100.0 * ceiling / run.seconds)),
            ("CPU µs per event", (!is_ceiling).then(|| figure(run.cpu_seconds * 1e6 / events)).into()),
            ("Peak MiB", (!is_ceiling).then(|| figure(run.peak_mib)).into()),
        ]);
    }
}

/// `churn`, and ten times its events over the same keys.
pub fn tenfold(report: &mut Report) {
    for events in [1_000_000, 10_000_000].map(scaled) {
        let workload = Workload::new(keys(), events);
        for backend in Backend::BOTH {
            let world = mirror(backend, &workload.orders.topic);
            let run = catch_up(&world);
            assert!(workload.orders.is_mirrored(&world.db));
            report.row(&[
                ("Events", events.into()),
                ("Index", format!("{backend:?}").into()),
                ("Seconds", figure(run.seconds)),
                ("Peak MiB", figure(run.peak_mib)),
            ]);
        }
    }
}

//! `churn` and `unique`: Freshet, the ceiling and the peer in turn, on the same changes.

use serde_json::Value;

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

impl Contender {
    fn name(self) -> &'static str {
        match self {
            Self::Ceiling => "Ceiling",
            Self::Json => "Freshet, JSON with schema",
            Self::Avro => "Freshet, Avro",
            Self::Peer => "Peer, JSON with schema",
        }
    }
}

pub fn compare(report: &mut Report, workload: &Workload) {
    let orders = &workload.orders;
    let registry = Registry::start();
    let peer = has_peer().then(Peer::warm);
    let avro_topic = avro::transcribe(workload, &registry);
    let freshet = |backend, topic: &str| {
        let mut world = mirror(backend, topic);
        world.set(format!("schema.registry.url={}", registry.url));
        let run = catch_up(&world);
        assert!(orders.is_mirrored(&world.db));
        run
    };
    let measure = |&(backend, contender): &(Backend, Contender)| match contender {
        Contender::Ceiling => Run { seconds: ceiling::run(backend, orders), ..Run::default() },
        Contender::Json => freshet(backend, &orders.topic),
        Contender::Avro => freshet(backend, &avro_topic),
        Contender::Peer => peer.as_ref().unwrap().drain(orders, BEST),
    };

    // Each database's ceiling comes first, since the rows after it are given as shares of it.
    let mut entries = Vec::new();
    for backend in Backend::BOTH {
        for contender in [Contender::Ceiling, Contender::Json, Contender::Avro] {
            entries.push((backend, contender));
        }
    }
    if has_peer() {
        entries.push((Backend::Postgres, Contender::Peer));
    }
    let rounds: Vec<Vec<Run>> = repeat(|| entries.iter().map(measure).collect());

    let events = orders.seq as f64;
    let mut ceiling_seconds = 0.0;
    for (at, (backend, contender)) in entries.into_iter().enumerate() {
        let run = Run::median(rounds.iter().map(|round| round[at]));
        let is_ceiling = contender == Contender::Ceiling;
        if is_ceiling {
            ceiling_seconds = run.seconds;
        }
        // The ceiling runs inside this process, so its CPU and memory are not known.
        let cost = |value: f64| if is_ceiling { Value::Null } else { figure(value) };
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Contender", contender.name().into()),
            ("Events/s", figure(events / run.seconds)),
            ("% of the ceiling", figure(100.0 * ceiling_seconds / run.seconds)),
            ("CPU µs per event", cost(run.cpu_seconds * 1e6 / events)),
            ("Peak MiB", cost(run.peak_mib)),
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
                ("Peak MiB", figure(run.peak_mib)),
            ]);
        }
    }
}

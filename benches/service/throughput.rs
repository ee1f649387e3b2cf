//! Catching up on a workload: Freshet, the ceiling and the peer in turn, on the same changes.

use serde_json::Value;

use crate::meter::{Run, catch_up, server_cpu_seconds};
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
    let registry = Registry::start();
    let peer = has_peer().then(Peer::warm);
    let avro_topic = workload.others.is_empty().then(|| avro::transcribe(workload, &registry));
    let freshet = |backend, topic: &str| {
        let mut world = mirror(backend, topic);
        world.set(format!("schema.registry.url={}", registry.url));
        workload.indexed.iter().for_each(|column| world.set(format!("table.index.by_{column}={column}")));
        let server_before = server_cpu_seconds(&world.db);
        let run = catch_up(&world);
        let server_cpu_seconds = server_cpu_seconds(&world.db) - server_before;
        workload.check(&world.db);
        let built = world.db.rows("SELECT 1 FROM _freshet_indexes WHERE state = 'built'");
        assert_eq!(built.len(), workload.tables().count() * workload.indexed.len());
        Run { server_cpu_seconds, table_mib: workload.table_mib(&world.db), ..run }
    };
    let measure = |&(backend, contender): &(Backend, Contender)| match contender {
        Contender::Ceiling => ceiling::run(backend, workload),
        Contender::Json => freshet(backend, &workload.orders.topic),
        Contender::Avro => freshet(backend, avro_topic.as_ref().unwrap()),
        Contender::Peer => peer.as_ref().unwrap().drain(workload, BEST),
    };

    // Each database's ceiling comes first, since the rows after it are given as shares of it.
    let mut entries = Vec::new();
    for backend in Backend::BOTH {
        entries.extend([(backend, Contender::Ceiling), (backend, Contender::Json)]);
        entries.extend(avro_topic.is_some().then_some((backend, Contender::Avro)));
    }
    if has_peer() {
        entries.push((Backend::Postgres, Contender::Peer));
    }
    let rounds: Vec<Vec<Run>> = repeat(|| entries.iter().map(measure).collect());

    let events = workload.events();
    let mut ceiling_seconds = 0.0;
    for (at, (backend, contender)) in entries.into_iter().enumerate() {
        let run = Run::median(rounds.iter().map(|round| round[at]));
        if contender == Contender::Ceiling {
            ceiling_seconds = run.seconds;
        }
        // A cost is 0 where it is not known, as that of the ceiling, which runs inside this process.
        let known = |value: f64| if value > 0.0 { figure(value) } else { Value::Null };
        let micros = |seconds: f64| known(seconds * 1e6 / events);
        let [fetching, decoding, writing] = run.stage_seconds.map(micros);
        report.row(&[
            ("Index", format!("{backend:?}").into()),
            ("Contender", contender.name().into()),
            ("Events/s", figure(events / run.seconds)),
            ("% of the ceiling", figure(100.0 * ceiling_seconds / run.seconds)),
            ("CPU µs per event", micros(run.cpu_seconds)),
            ("Fetching", fetching),
            ("Decoding", decoding),
            ("Writing", writing),
            ("PostgreSQL's", micros(run.server_cpu_seconds)),
            ("Peak MiB", known(run.peak_mib)),
            ("Table MiB", known(run.table_mib)),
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

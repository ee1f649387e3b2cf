//! The release binary against real Kafka and PostgreSQL. Run it with `scripts/bench.sh`.
//! No figure counts until the table has been checked against the generator's.
#![allow(clippy::unwrap_used)]

mod archive;
mod avro;
mod ceiling;
mod control;
mod handover;
mod idle;
mod latency;
mod live;
mod locks;
mod memory;
mod meter;
mod outage;
mod peer;
mod released;
mod report;
mod search;
mod shapes;
mod shaping;
mod source;
mod steady;
#[allow(dead_code)]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod tables;
mod throughput;
mod transactions;
mod workload;

use std::time::Instant;

use itertools::Itertools;

use self::report::{Report, is_quick, rounds};
use self::workload::Workload;

type Benchmark = (&'static str, fn(&mut Report));

const BENCHMARKS: &[Benchmark] = &[
    ("churn", |report| throughput::compare(report, &Workload::churn())),
    ("unique", |report| throughput::compare(report, &Workload::unique())),
    ("latency", latency::run),
    ("outage-1m", |report| outage::run(report, 1_000_000, rounds())),
    ("outage-10m", |report| outage::run(report, 10_000_000, 1)),
    ("scattered", |report| throughput::compare(report, &Workload::scattered())),
    ("snapshot", |report| throughput::compare(report, &Workload::snapshot())),
    ("mixed", |report| throughput::compare(report, &Workload::mixed())),
    ("locks", locks::run),
    ("steady", steady::run),
    ("tenfold", throughput::tenfold),
    ("peer-sweep", peer::sweep),
    ("handover", handover::run),
    ("archive", archive::cost),
    ("wide", archive::wide),
    ("stalled", memory::stalled),
    ("partitions", memory::partitions),
    ("large-messages", memory::large_messages),
    ("sparse", memory::sparse),
    ("shapes", shapes::run),
    ("shaping", shaping::run),
    ("transactions-backlog", transactions::catching_up),
    ("transactions-live", transactions::live),
    ("transactions-window", transactions::window),
    ("source-size", source::size),
    ("source-live", source::live),
    ("commands", control::commands),
    ("takeover", control::takeover),
    ("many-topics", control::many_topics),
    ("released", released::compare),
    ("idle", idle::run),
];
/// These run only if they are named, since the search server would take CPU from the others.
const WITH_SEARCH: &[Benchmark] = &[
    ("search-throughput", search::throughput),
    ("search-fresh", search::fresh),
    ("search-parent", search::parent),
    ("search-outbox", search::outbox),
];
/// Quick mode runs the first few, unless others are named.
const QUICK: usize = 4;
const FLAGS: [&str; 4] = ["--quick", "--json", "--no-peer", "--with-released"];

fn main() {
    // Cargo passes `--bench` to every benchmark.
    let is_flag = |word: &str| word == "--bench" || FLAGS.contains(&word);
    let mut chosen: Vec<Benchmark> =
        std::env::args().skip(1).filter(|word| !is_flag(word)).map(|name| named(&name)).collect();
    if chosen.is_empty() {
        chosen = if is_quick() { BENCHMARKS[..QUICK].to_vec() } else { BENCHMARKS.to_vec() };
    }
    // The whole takes hours, so one benchmark that fails does not cost the figures of those after it.
    let mut failed = Vec::new();
    for (name, run) in chosen {
        let began = Instant::now();
        if std::panic::catch_unwind(|| run(&mut Report::new(name))).is_err() {
            failed.push(name);
        }
        eprintln!("{name} took {:.0?}", began.elapsed());
    }
    assert!(failed.is_empty(), "these benchmarks failed: {}", failed.join(", "));
}

fn named(wanted: &str) -> Benchmark {
    let all = || BENCHMARKS.iter().chain(WITH_SEARCH);
    let Some(benchmark) = all().find(|(name, _)| *name == wanted) else {
        let names = all().map(|(name, _)| name).join(", ");
        panic!("{wanted} is unknown; give any of {}, {names}", FLAGS.join(", "));
    };
    *benchmark
}

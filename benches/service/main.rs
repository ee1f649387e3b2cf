//! The release binary against real Kafka and PostgreSQL. Run it with `scripts/bench.sh`.
//! No figure counts until the table has been checked against the generator's.
#![allow(clippy::unwrap_used)]

mod archive;
mod avro;
mod ceiling;
mod control;
mod handover;
mod live;
mod memory;
mod meter;
mod outage;
mod peer;
mod report;
#[allow(dead_code)]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod throughput;
mod workload;

use self::report::{Report, is_quick};
use self::workload::Workload;

type Benchmark = (&'static str, fn(&mut Report));

const BENCHMARKS: &[Benchmark] = &[
    ("churn", |report| throughput::compare(report, &Workload::churn())),
    ("unique", |report| throughput::compare(report, &Workload::unique())),
    ("latency", live::latency),
    ("outage-1m", |report| outage::run(report, 1_000_000)),
    ("outage-10m", |report| outage::run(report, 10_000_000)),
    ("tenfold", throughput::tenfold),
    ("peer-sweep", peer::sweep),
    ("handover", handover::run),
    ("archive", archive::cost),
    ("wide", archive::wide),
    ("stalled", memory::stalled),
    ("partitions", memory::partitions),
    ("large-messages", memory::large_messages),
    ("sparse", memory::sparse),
    ("commands", control::commands),
    ("takeover", control::takeover),
    ("many-topics", control::many_topics),
];
/// Quick mode runs the first few, unless others are named.
const QUICK: usize = 4;

fn main() {
    let names = Vec::from_iter(BENCHMARKS.iter().map(|(name, _)| *name));
    let words = std::env::args()
        .skip(1)
        .filter(|word| !["--bench", "--quick", "--json", "--no-peer"].contains(&word.as_str()));
    let mut chosen = Vec::from_iter(words.map(|word| {
        let at = names.iter().position(|name| *name == word);
        at.unwrap_or_else(|| panic!("{word} is unknown; give --quick, --json, --no-peer or any of {names:?}"))
    }));
    if chosen.is_empty() {
        chosen.extend(0..if is_quick() { QUICK } else { names.len() });
    }
    for (name, run) in chosen.into_iter().map(|at| BENCHMARKS[at]) {
        run(&mut Report::new(name));
    }
}

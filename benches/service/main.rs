//! The release binary against real Kafka and PostgreSQL. Run it with `scripts/bench.sh [NAME...]`.
//! No figure counts until the table has been checked against the generator's.
#![allow(clippy::unwrap_used)]

mod control;
mod meter;
mod outage;
#[allow(dead_code)]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod throughput;

const BENCHMARKS: [(&str, fn()); 6] = [
    ("churn", throughput::churn),
    ("outage-1m", || outage::run(1_000_000)),
    ("outage-10m", || outage::run(10_000_000)),
    ("commands", control::commands),
    ("takeover", control::takeover),
    ("many-topics", control::many_topics),
];

fn main() {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "choose among {names:?}");
    for (name, run) in
        BENCHMARKS.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name))
    {
        println!("\n## {name}\n");
        run();
    }
}

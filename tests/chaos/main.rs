//! Three brokers, three controllers and PostgreSQL under a seeded schedule of faults, held to the five
//! promises by a checker that shares no code with Freshet. `scripts/chaos.sh` runs it at length.
#![allow(clippy::unwrap_used)]

mod check;
mod cluster;
mod faults;
mod fleet;
mod log;
mod observe;
mod proxy;
mod run;
mod soak;
#[allow(dead_code)]
#[path = "../it/support/mod.rs"]
mod support;
mod workload;

use std::collections::BTreeMap;
use std::time::Duration;

use self::cluster::Cluster;
use self::faults::Fault;
use self::run::Plan;

fn numbers(variable: &str) -> Option<Vec<u64>> {
    Some(std::env::var(variable).ok()?.split_whitespace().map(|word| word.parse().unwrap()).collect())
}

#[test]
#[ignore = "needs Kafka's jars and PostgreSQL"]
fn the_promises_hold_under_faults() {
    let cluster = Cluster::start();
    let soak = numbers("FRESHET_CHAOS_MINUTES").map(|minutes| Duration::from_secs(60 * minutes[0]));
    let mut totals = BTreeMap::<&str, u64>::new();
    let mut broken = Vec::new();
    for seed in numbers("FRESHET_CHAOS_SEEDS").unwrap_or(vec![1]) {
        // A soak kills no controller, since only one that runs for long can show a leak.
        let faults = Fault::ALL.into_iter().filter(|fault| soak.is_none() || *fault != Fault::KillController);
        let verdict = run::run(&cluster, &Plan { seed, faults: faults.collect(), soak });
        println!("seed {seed}: {} violations; {:?}", verdict.violations.len(), verdict.figures);
        for violation in verdict.violations.iter().take(10) {
            println!("  {violation}");
        }
        for (name, figure) in verdict.figures {
            let total = totals.entry(name).or_default();
            *total = if name.starts_with("most") { figure.max(*total) } else { figure + *total };
        }
        if !verdict.violations.is_empty() {
            broken.push(seed);
        }
    }
    println!("in all: {totals:#?}");
    assert!(broken.is_empty(), "a promise was broken with the seeds {broken:?}");
}

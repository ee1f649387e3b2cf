//! Three brokers, up to three controllers and their index under a seeded schedule of faults, held to the promises by
//! checkers that share no code with Freshet. `scripts/chaos.sh` runs it at length, and `docs/testing.md` describes it.
#![allow(clippy::unwrap_used)]

mod cluster;
mod faults;
mod fleet;
mod orders;
mod plan;
mod proxy;
mod schedule;
mod scrape;
mod shop;
#[allow(dead_code)]
#[path = "../it/support/mod.rs"]
mod support;
mod verdict;

use std::cell::LazyCell;
use std::time::Duration;

use self::cluster::Cluster;
use self::plan::{Plan, SCENES, Scene, Source};
use self::verdict::Verdict;

fn words(variable: &str, default: &str) -> Vec<String> {
    std::env::var(variable).unwrap_or(default.into()).split_whitespace().map(String::from).collect()
}

fn chosen_scenes() -> Vec<&'static Scene> {
    let find =
        |name: &String| SCENES.iter().find(|scene| scene.name == name).expect("there is no such scene");
    match &words("FRESHET_CHAOS_SCENES", "orders")[..] {
        [all] if all == "all" => SCENES.iter().collect(),
        names => names.iter().map(find).collect(),
    }
}

#[test]
#[ignore = "needs Kafka's jars and PostgreSQL"]
fn the_promises_hold_under_faults() {
    let scenes = chosen_scenes();
    let minutes = words("FRESHET_CHAOS_MINUTES", "").pop();
    let soak = minutes.map(|minutes| Duration::from_secs(60 * minutes.parse::<u64>().unwrap()));
    let cluster = Cluster::start();
    let shop_servers = LazyCell::new(shop::Servers::start);
    let mut total = Verdict::default();
    for seed in words("FRESHET_CHAOS_SEEDS", "1") {
        for &scene in &scenes {
            let plan = Plan { scene, seed: seed.parse().unwrap(), soak };
            let verdict = match scene.source {
                Source::Orders => orders::run(&cluster, &plan),
                Source::Shop => shop::run(&cluster, &shop_servers, &plan),
            };
            println!(
                "seed {seed}, {}: {} violations; {:?}",
                scene.name,
                verdict.violations.len(),
                verdict.figures
            );
            for violation in verdict.violations.iter().take(10) {
                println!("  {violation:.600}");
            }
            total.require(verdict.violations.is_empty(), || format!("seed {seed}, {}", scene.name));
            for (name, figure) in verdict.figures {
                total.count(name, figure);
            }
        }
    }
    println!("in all: {:#?}", total.figures);
    assert!(total.violations.is_empty(), "a promise was broken in {:?}", total.violations);
}

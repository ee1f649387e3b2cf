//! Seeded histories of several controllers under faults, in one thread and on a clock of their own.
//!
//! The scheduler, the writers' transactions and the index are the real ones. Kafka, the consumer group, the
//! decoder and the threads are stand-ins. Each step runs one thread of one controller, picked by the seed, so a
//! seed repeats exactly. A thread that sleeps stays asleep until the scheduler wakes it or its deadline comes.
//!
//! `FRESHET_SEEDS=17..18 cargo test --lib simulation::histories_on_sqlite` repeats one history.

mod checks;
mod controller;
mod cuts;
mod faults;
mod group;
mod history;
mod log;
mod reader;
mod replica;
mod setup;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::history::History;
use self::world::Tally;
use crate::index::Index;
use crate::index::tests::Scratch;

/// What must have happened now and then, or the histories have become too tame to prove anything.
const MARKS: [&str; 16] = [
    "jump",
    "backfill turn",
    "fenced",
    "lost reply",
    "swept note",
    "dead letter",
    "lost range",
    "halt",
    "memory released",
    "reader gated",
    "crash",
    "freeze",
    "clean stop",
    "reset",
    "failover",
    "went back",
];

fn in_memory() -> Index {
    Index::in_memory(1).unwrap()
}

fn simulate(seeds: Range<u64>, mut run: impl FnMut(u64) -> Tally) -> Tally {
    let count = seeds.end - seeds.start;
    let mut total = Tally::new();
    for seed in seeds {
        let Ok(tally) = catch_unwind(AssertUnwindSafe(|| run(seed))) else {
            panic!("the history of seed {seed} failed; repeat it with FRESHET_SEEDS={seed}..{}", seed + 1);
        };
        for (mark, times) in tally {
            *total.entry(mark).or_default() += times;
        }
    }
    println!("{count} histories passed: {total:?}");
    total
}

fn seeds_or(default: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("FRESHET_SEEDS") else { return default };
    let (from, to) = seeds.split_once("..").expect("FRESHET_SEEDS is a range such as 0..1000");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn rules_hold_on_sqlite() {
    let seeds = seeds_or(0..60);
    let total = simulate(seeds.clone(), |seed| History::with_rules(seed, in_memory()).run().tally);
    assert!(total.get("index deferred").copied().unwrap_or(0) >= (seeds.end - seeds.start) / 10);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rules_hold_on_postgres() {
    simulate(seeds_or(0..6), |seed| {
        let scratch = Scratch::postgres();
        History::with_rules(seed, scratch.open()).run().tally
    });
}

#[test]
fn histories_on_sqlite() {
    let seeds = seeds_or(0..1000);
    let total = simulate(seeds.clone(), |seed| History::new(seed, in_memory()).run().tally);
    for mark in MARKS {
        assert!(
            total.get(mark).copied().unwrap_or(0) >= (seeds.end - seeds.start) / 100,
            "too few of `{mark}`"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn histories_on_postgres() {
    let total = simulate(0..50, |seed| {
        let scratch = Scratch::postgres();
        History::new(seed, scratch.open()).run().tally
    });
    for mark in ["jump", "fenced", "lost reply", "swept note"] {
        assert!(total[mark] > 0, "there was no `{mark}`");
    }
}

/// In these a failover gives a topic's number to the other topic, while a controller still writes under it. That is
/// too rare for the first thousand seeds.
#[test]
fn a_write_is_fenced_once_its_number_belongs_to_another_topic() {
    for seed in [72_867, 79_395] {
        let trace = History::new(seed, in_memory()).run().trace;
        let is_fenced =
            |line: &String| line.contains("Write") && line.contains("under the number that it had");
        assert!(trace.iter().any(is_fenced), "seed {seed} no longer has that story; find one that does");
    }
}

/// In this one a topic gains a partition after it has failed, and is started again more than ten seconds later.
#[test]
fn a_partition_that_was_added_after_its_topic_had_failed_does_not_start_out_fresh() {
    let trace = History::new(441_938, in_memory()).run().trace;
    let mut lines = trace.iter();
    let has_story = ["a Stop Ok", "command a Start", "a Checkpoint Ok", "a Register Ok"]
        .iter()
        .all(|step| lines.any(|line| line.contains(step)));
    assert!(has_story, "the seed no longer has that story; find one that does");
}

#[test]
fn a_seed_repeats_exactly() {
    let trace = |seed| History::new(seed, in_memory()).run().trace;
    for seed in 0..10 {
        assert_eq!(trace(seed), trace(seed), "seed {seed}");
    }
    assert_ne!(trace(0), trace(1));
}

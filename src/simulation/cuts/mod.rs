//! Whole transactions: every commit that calls itself consistent must be a state that the source had.
//!
//! The decoder, the lanes, the scheduler, the writer and the index are the real ones, and the records are real
//! JSON. They arrive and are read in a random order, while controllers crash and take over from each other.

mod connector;
mod controller;
mod kafka;
mod message;
mod renumbering;
mod run;
mod samples;
mod source;

use fastrand::Rng;

use self::connector::Flavour;
use self::run::{Run, Scenario};
use super::world::Tally;
use super::{in_memory, seeds_or, simulate};
use crate::index::Index;
use crate::index::tests::Scratch;

fn generated(seed: u64, flavour: Flavour, is_turned_on_late: bool, index: Index) -> Tally {
    let mut random = Rng::with_seed(seed);
    // Outside a group, a copy of an insert into a table with no key is another row.
    let has_keyless = !is_turned_on_late && flavour != Flavour::Ticdc;
    // Without GTIDs nothing shows that a truncate is on its way.
    let has_truncates = matches!(flavour, Flavour::Postgres | Flavour::Gtid);
    let history =
        source::History::generate(&mut random, has_keyless, has_truncates, flavour == Flavour::Gtid);
    let repeats = random.u8(..4) > 0;
    let (records, renumberings) = connector::send(&history, flavour, repeats, &mut random);
    let leader = if flavour == Flavour::Ticdc { "s.shop.a" } else { "s.transaction" };
    let may_doubt_again = is_turned_on_late || connector::sends_late_news(&records, flavour);
    let scenario = Scenario {
        records,
        states: history.states,
        leader: leader.into(),
        pattern: r"s\.shop\.(a|b|log|late)".into(),
        is_turned_on_late,
        may_doubt_again,
    };
    let mut tally = Run::new(scenario, random, index).finish();
    tally.insert("numbered anew", renumberings);
    assert!(repeats || !tally.contains_key("suspect"), "it warns of a repeated batch, and there was none");
    tally
}

fn assert_varied(total: &Tally, marks: &[&str]) {
    for mark in
        ["checked cut", "crash", "takeover", "lost reply", "left out", "read again"].iter().chain(marks)
    {
        assert!(total.get(mark).is_some_and(|times| *times > 0), "there was no `{mark}`");
    }
    let suspect = total.get("suspect").copied().unwrap_or(0);
    assert!(3 * suspect < total["equal in the end"], "too many histories end with a warning");
}

#[test]
fn from_postgres() {
    let total = simulate(seeds_or(0..40), |seed| generated(seed, Flavour::Postgres, false, in_memory()));
    assert_varied(&total, &["redated", "paused", "numbered anew"]);
}

#[test]
fn from_mysql() {
    let flavour = |seed| if seed % 2 == 0 { Flavour::Gtid } else { Flavour::Binlog };
    assert_varied(&simulate(seeds_or(0..20), |seed| generated(seed, flavour(seed), false, in_memory())), &[]);
}

#[test]
fn from_ticdc() {
    assert_varied(
        &simulate(seeds_or(0..15), |seed| generated(seed, Flavour::Ticdc, false, in_memory())),
        &[],
    );
}

#[test]
fn turned_on_for_a_running_mirror() {
    let flavour = |seed| [Flavour::Postgres, Flavour::Gtid, Flavour::Ticdc][seed as usize % 3];
    let total = simulate(seeds_or(0..40), |seed| generated(seed, flavour(seed), true, in_memory()));
    assert_varied(&total, &["ordinary write"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn into_postgres() {
    simulate(seeds_or(0..3), |seed| {
        let scratch = Scratch::postgres();
        generated(seed, Flavour::Postgres, false, scratch.open())
    });
}

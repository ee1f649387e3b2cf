//! Secondary indexes wait for a snapshot that is still coming in.

use super::rig::{HEAD, Rig};
use crate::policy::shaping::Indexing;
use crate::scheduler::{Event, JobKind, Outcome, Worker};

/// A snapshot's first write has made a table, and `status` has been told that its indexes wait.
fn waiting() -> Rig {
    let mut rig = Rig::running(&["a"], &[]);
    rig.read_snapshot("a", 0);
    let job = rig.expect("a", HEAD);
    assert_eq!(job.indexing, Indexing::AfterLoad);
    let made = Outcome { shapes: Some(Vec::new()), ..Outcome::default() };
    rig.step(Event::JobEnded { job, result: Box::new(Ok(made)) });
    let job = rig.expect("a", JobKind::BuildIndexes);
    assert_eq!(job.indexing, Indexing::AfterLoad);
    rig.commit(job);
    rig
}

#[test]
fn they_are_built_once_a_snapshot_has_paused() {
    let mut rig = waiting();
    rig.pass_ms(4000);
    rig.read_snapshot("a", 1);
    rig.pass_ms(4999);
    rig.expect_none(Worker::IndexBuilder);
    rig.pass_ms(1);
    assert_eq!(rig.expect("a", JobKind::BuildIndexes).indexing, Indexing::Now);
}

#[test]
fn a_snapshot_that_never_pauses_holds_them_back_for_an_hour() {
    let mut rig = waiting();
    for offset in 1..=900 {
        rig.expect_none(Worker::IndexBuilder);
        rig.pass_ms(4000);
        rig.read_snapshot("a", offset);
    }
    assert_eq!(rig.expect("a", JobKind::BuildIndexes).indexing, Indexing::Now);
}

#[test]
fn a_run_that_stops_when_it_has_caught_up_waits_for_no_snapshot() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.step(Event::StopsWhenCaughtUp);
    rig.read_snapshot("a", 0);
    assert_eq!(rig.expect("a", HEAD).indexing, Indexing::Now);
}

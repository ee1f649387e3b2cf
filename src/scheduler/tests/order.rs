//! Which write goes next, and when.

use super::rig::{BACKFILL, HEAD, Rig};
use crate::model::LaneKind::{Backfill, Head};
use crate::model::Offset;
use crate::policy::ledger::topic::Listing;
use crate::scheduler::{JobKind, Task, Worker};

/// Each topic has a gap of 1,000 offsets.
fn with_gaps(names: &[&str], properties: &[&str]) -> Rig {
    let mut rig = Rig::assigned(names, properties);
    for name in names {
        rig.partitions.get_mut(*name).unwrap().jump(Offset(1000), 0, 0);
        rig.grow_to(name, 1000);
    }
    rig.finish_all();
    rig
}

#[test]
fn a_topic_that_has_caught_up_writes_at_once() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.grow_to("a", 10);
    rig.read("a", Head, 0, 1);
    rig.expect("a", HEAD);
}

#[test]
fn with_a_backlog_a_batch_grows_for_a_second() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.grow_to("a", 100_000);
    rig.read("a", Head, 0, 100);
    rig.pass_ms(999);
    rig.read("a", Head, 100, 200);
    rig.expect_none(Worker::Writer);
    rig.pass_ms(1);
    assert!(matches!(&rig.expect("a", HEAD).task, Task::Write(write) if write.batch.records() == 200));
}

#[test]
fn a_batch_that_is_mostly_inserts_grows_for_a_quarter_of_that() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.grow_to("a", 100_000);
    rig.read_inserts("a", 0, 100, 90);
    rig.pass_ms(249);
    rig.expect_none(Worker::Writer);
    rig.pass_ms(1);
    rig.finish("a", HEAD);
    rig.read_inserts("a", 100, 200, 89);
    rig.pass_ms(999);
    rig.expect_none(Worker::Writer);
}

#[test]
fn a_topic_runs_one_write_at_a_time_and_other_topics_go_on() {
    let mut rig = Rig::running(&["a", "b"], &[]);
    rig.read("a", Head, 0, 1);
    let first = rig.expect("a", HEAD);
    rig.read("a", Head, 1, 2);
    rig.read("b", Head, 0, 1);
    rig.expect("b", HEAD);
    rig.expect_none(Worker::Writer);
    rig.commit(first);
    rig.expect("a", HEAD);
}

#[test]
fn what_waited_at_the_head_during_a_backfill_goes_before_the_next_and_backfill_before_what_came_later() {
    let mut rig = with_gaps(&["a", "b"], &[]);
    rig.read("a", Backfill, 0, 10);
    let backfill = rig.expect("a", BACKFILL);
    rig.read("a", Backfill, 10, 20);
    rig.pass_ms(10);
    rig.read("a", Head, 1000, 1001);
    rig.pass_ms(10);
    rig.commit(backfill);
    rig.pass_ms(10);
    rig.read("b", Head, 1000, 1001);
    rig.finish("a", HEAD);
    rig.finish("a", BACKFILL);
    rig.finish("b", HEAD);
}

#[test]
fn a_capped_backfill_waits_for_the_time_that_its_records_are_worth() {
    let mut rig = with_gaps(&["a"], &["realtime.segment.offsetAutoReset.maxBackfillRecordsPerSecond=100"]);
    rig.read("a", Backfill, 0, 50);
    rig.read("a", Backfill, 50, 100);
    rig.finish("a", BACKFILL);
    rig.pass_ms(499);
    rig.expect_none(Worker::Writer);
    rig.pass_ms(1);
    rig.expect("a", BACKFILL);
}

#[test]
fn a_backfill_over_the_cap_starts_when_another_ends() {
    let cap = "controller.realtime.offsetAutoReset.maxConcurrentBackfillsPerController=1";
    let mut rig = with_gaps(&["a", "b"], &[cap]);
    assert!(rig.plan("b", Backfill).is_none());
    rig.read("a", Backfill, 0, 1000);
    rig.finish("a", BACKFILL);
    assert!(rig.plan("a", Backfill).is_none() && rig.plan("b", Backfill).is_some());
}

#[test]
fn dead_letters_reach_kafka_before_their_batch_is_written_and_no_writer_waits_for_that() {
    let mut rig = Rig::running(&["a", "b"], &["errors.tolerance=all"]);
    rig.read_bad("a", 0, 1);
    rig.expect_none(Worker::Writer);
    let sending = rig.expect("a", JobKind::SendDeadLetters(Head));
    rig.read("b", Head, 0, 1);
    rig.finish("b", HEAD);
    rig.commit(sending);
    rig.expect("a", HEAD);
}

#[test]
fn lanes_that_restart_during_a_write_restart_again_from_what_it_commits() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.read("a", Head, 0, 5);
    let write = rig.expect("a", HEAD);
    rig.change_topic("a", |topic| topic.stopped = Some(Default::default()));
    rig.change_topic("a", |topic| topic.stopped = None);
    rig.read("a", Head, 0, 3);
    rig.commit(write);
    assert_eq!(rig.plan("a", Head).unwrap().lanes[0].offsets.from, Offset(5));
    rig.expect_none(Worker::Writer);
}

#[test]
fn a_topic_that_is_removed_and_added_waits_for_its_old_job() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.read("a", Head, 0, 5);
    let write = rig.expect("a", HEAD);
    rig.change_topic("a", |topic| topic.listing = Listing::Removed);
    rig.change_topic("a", |topic| topic.listing = Listing::Added);
    rig.list(&["a"]);
    rig.measure("a");
    rig.expect_none(Worker::Writer);
    rig.commit(write);
    rig.finish("a", JobKind::Register);
    rig.finish("a", JobKind::Claim);
    assert_eq!(rig.plan("a", Head).unwrap().lanes[0].offsets.from, Offset(5));
}

#[test]
fn an_idle_topic_costs_less_the_more_of_them_there_are() {
    let names: Vec<String> = (0..500).map(|number| format!("t{number}")).collect();
    let mut rig = Rig::running(&names.iter().map(String::as_str).collect::<Vec<_>>(), &[]);
    for _ in 0..49 {
        rig.pass_ms(1000);
        rig.see_ends();
        rig.expect_none(Worker::Writer);
        rig.expect_none(Worker::Peeker);
    }
    rig.pass_ms(1000);
    rig.expect("t0", JobKind::Checkpoint);
}

//! When a jump is decided, and what waits for that.

use super::rig::{HEAD, Rig, outage};
use crate::model::LaneKind::{Backfill, Head};
use crate::model::{Offset, OffsetRange};
use crate::scheduler::{JobKind, PEEKERS, Task, Worker};

const JUMPING: [&str; 2] =
    ["realtime.segment.offsetAutoReset.enable=true", "realtime.segment.offsetAutoReset.offsetThreshold=100"];

fn behind(names: &[&str]) -> Rig {
    let mut rig = Rig::running(names, &JUMPING);
    for name in names {
        rig.grow_to(name, 500);
    }
    rig.pass_ms(1000);
    rig.see_ends();
    rig
}

#[test]
fn a_claimed_head_starts_only_once_it_is_decided_whether_it_jumps() {
    let mut rig = Rig::assigned(&["a"], &JUMPING);
    rig.finish_all();
    assert!(rig.plan("a", Head).is_none(), "its end is not known");
    rig.grow_to("a", 500);
    rig.finish("a", JobKind::Peek);
    assert!(rig.plan("a", Head).is_none());
    rig.finish("a", JobKind::Jump);
    assert_eq!(rig.plan("a", Head).unwrap().lanes[0].offsets.from, Offset(500));
    assert_eq!(rig.plan("a", Backfill).unwrap().lanes[0].offsets, OffsetRange::of(0, 500));
}

#[test]
fn a_head_starts_although_the_peek_fails() {
    let mut rig = Rig::assigned(&["a"], &JUMPING);
    rig.grow_to("a", 500);
    rig.finish("a", JobKind::Claim);
    let peek = rig.expect("a", JobKind::Peek);
    rig.fail(peek, outage("no consumer"));
    assert_eq!(rig.plan("a", Head).unwrap().lanes[0].offsets.from, Offset(0));
}

#[test]
fn a_jump_drops_what_the_head_had_read() {
    let mut rig = behind(&["a"]);
    rig.read("a", Head, 0, 10);
    let before = rig.generation("a");
    rig.expect_none(Worker::Writer);
    rig.finish("a", JobKind::Peek);
    rig.finish("a", JobKind::Jump);
    assert_ne!(rig.generation("a"), before);
    rig.expect_none(Worker::Writer);
}

#[test]
fn no_topic_waits_for_other_topics_peeks() {
    let names = ["a", "b", "c", "d", "e"];
    let mut rig = behind(&names);
    rig.read("e", Head, 0, 10);
    rig.expect_none(Worker::Writer);
    let _stuck: Vec<_> = names[..PEEKERS].iter().map(|name| rig.expect(name, JobKind::Peek)).collect();
    rig.expect("e", HEAD);
}

#[test]
fn under_a_cap_each_decision_sees_the_last_ones_gap() {
    let mut rig = behind(&["a", "b"]);
    rig.finish("a", JobKind::Peek);
    rig.finish("b", JobKind::Peek);
    let first = rig.expect("a", JobKind::Jump);
    rig.expect_none(Worker::Writer);
    rig.commit(first);
    assert!(matches!(&rig.expect("b", JobKind::Jump).task, Task::Jump(check) if check.other_backfills == 1));
}

#[test]
fn nothing_jumps_on_an_end_that_is_old() {
    let mut rig = behind(&["a"]);
    rig.pass_ms(5000);
    rig.expect_none(Worker::Peeker);
}

#[test]
fn slow_peeks_go_round_all_topics_before_any_has_a_second() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let mut rig = behind(&names);
    let mut peeked = Vec::new();
    while peeked.len() < names.len() {
        let peek = rig.next(Worker::Peeker).unwrap();
        peeked.push(peek.topic.clone());
        rig.pass_ms(2000);
        rig.see_ends();
        rig.fail(peek, outage("no answer"));
    }
    assert_eq!(peeked, names);
}

#[test]
fn a_busy_topic_keeps_its_place_in_the_line_for_a_peek() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let mut rig = behind(&names);
    let mut peeks: Vec<_> = names[..PEEKERS].iter().map(|name| rig.expect(name, JobKind::Peek)).collect();
    rig.read("e", Head, 0, 10);
    rig.pass_ms(10);
    rig.finish("e", HEAD);
    rig.commit(peeks.remove(0));
    rig.expect("e", JobKind::Peek);
}

#[test]
fn a_jump_waits_for_a_batch_that_was_read_before_it_was_wanted() {
    let mut rig = Rig::running(&["a", "b"], &JUMPING);
    rig.read("b", Head, 0, 1);
    rig.pass_ms(1000);
    rig.grow_to("a", 500);
    rig.finish("a", JobKind::Peek);
    rig.finish("b", HEAD);
    rig.expect("a", JobKind::Jump);
}

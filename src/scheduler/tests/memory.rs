//! When lanes must wait for memory.

use super::rig::{Rig, outage, reader};
use crate::model::LaneKind::Head;
use crate::model::Offset;
use crate::scheduler::{Event, JobKind, Report, Thread};

/// Tablets get 28 MiB of this.
const PROPERTIES: [&str; 2] = ["memory.limit=64MiB", "errors.tolerance=all"];
const MIB: usize = 1 << 20;

fn has_room(rig: &mut Rig, name: &str) -> bool {
    rig.plan(name, Head).unwrap().has_room
}

#[test]
fn a_full_queue_pauses_its_lanes_until_a_worker_takes_the_batch() {
    let mut rig = Rig::running(&["a"], &PROPERTIES);
    rig.read_bad("a", 0, 12 * MIB);
    assert!(has_room(&mut rig, "a"));
    rig.read_bad("a", 1, MIB);
    assert!(!has_room(&mut rig, "a"));
    rig.scheduler.take_effects();
    rig.expect("a", JobKind::SendDeadLetters(Head));
    assert!(rig.scheduler.take_effects().wake.contains(&Thread::Reader(reader(Head))));
    assert!(has_room(&mut rig, "a"));
}

#[test]
fn a_share_grows_when_another_topic_gives_its_memory_back() {
    let mut rig = Rig::running(&["a", "b"], &PROPERTIES);
    rig.read("b", Head, 0, 1);
    rig.read_bad("a", 0, 8 * MIB);
    assert!(!has_room(&mut rig, "a"));
    rig.finish("b", JobKind::Write(Head));
    assert!(has_room(&mut rig, "a"));
}

#[test]
fn a_stalled_topic_gives_its_memory_up_once_all_is_used_and_keeps_its_outage() {
    let mut rig = Rig::running(&["a", "b"], &PROPERTIES);
    rig.read_bad("a", 0, 20 * MIB);
    let sending = rig.expect("a", JobKind::SendDeadLetters(Head));
    rig.fail(sending, outage("denied"));
    assert_eq!(rig.scheduler.view().queued_bytes() / MIB, 20);

    rig.read_bad("b", 0, 9 * MIB);
    assert!(rig.scheduler.take_effects().reports.contains(&Report::MemoryReleased { topic: "a".into() }));
    assert_eq!(rig.scheduler.view().queued_bytes() / MIB, 9);
    assert!(!has_room(&mut rig, "a"));
    assert_eq!(rig.retrying("a"), ["denied. Wait."]);
    rig.pass_ms(3000);
    rig.step(Event::Tick);
    assert!(has_room(&mut rig, "a"));

    rig.read_bad("a", 0, 20 * MIB);
    assert_eq!(rig.scheduler.view().queued_bytes() / MIB, 29, "what is read again gets a try");
}

#[test]
fn a_release_ends_the_outage_of_a_write_that_had_committed_after_all() {
    let mut rig = Rig::running(&["a", "b"], &PROPERTIES);
    rig.read_bad("a", 0, 20 * MIB);
    rig.finish("a", JobKind::SendDeadLetters(Head));
    rig.pass_ms(3000);
    let write = rig.expect("a", JobKind::Write(Head));
    rig.fail(write, outage("no reply"));
    rig.partitions.get_mut("a").unwrap().head = Offset(1);
    rig.finish_all();
    assert_eq!(rig.retrying("a"), ["no reply. Wait."]);

    rig.read_bad("b", 0, 9 * MIB);
    assert!(rig.scheduler.take_effects().reports.contains(&Report::MemoryReleased { topic: "a".into() }));
    assert!(rig.retrying("a").is_empty());
}

#[test]
fn lanes_share_one_count_of_dead_letters() {
    let mut rig = Rig::running(&["a"], &["errors.tolerance=all", "errors.deadletterqueue.max.pending=2"]);
    let generation = rig.generation("a");
    let reserved = [0, 1, 2, 1]
        .map(|offset| rig.scheduler.reserve_dead_letter("a", Head, generation, (0, Offset(offset))));
    assert_eq!(reserved, [true, true, false, true]);
}

//! How a topic stops, and how a controller does.

use super::rig::{HEAD, Rig, outage};
use crate::model::LaneKind::Head;
use crate::model::Offset;
use crate::policy::ledger::topic::Listing;
use crate::scheduler::{Event, JobKind, Next, Phase, Thread, Worker};

fn is_done(rig: &mut Rig) -> bool {
    matches!(rig.scheduler.next_job(Worker::Writer, rig.now), Next::Done)
}

#[test]
fn what_was_read_before_a_bad_record_is_written_before_the_topic_stops() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.read("a", Head, 0, 5);
    rig.halt("a");
    assert!(rig.plan("a", Head).is_none());
    rig.finish("a", HEAD);
    rig.finish("a", JobKind::Stop);
    assert!(rig.plan("a", Head).is_none());
    rig.change_topic("a", |topic| topic.failure = None);
    assert_eq!(rig.plan("a", Head).unwrap().lanes[0].offsets.from, Offset(5));
}

#[test]
fn a_stopping_controller_writes_its_backlog_at_once_and_releases_only_when_readers_have_ended() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.grow_to("a", 100_000);
    rig.read("a", Head, 0, 5);
    rig.step(Event::Entered(Phase::StopReading));
    rig.finish("a", HEAD);
    rig.expect_none(Worker::Writer);
    rig.step(Event::Entered(Phase::Drain));
    let release = rig.expect("a", JobKind::Release);
    assert!(!is_done(&mut rig));
    rig.commit(release);
    assert!(is_done(&mut rig));
    assert_eq!(rig.scheduler.view().check_drained(), Ok(()));
}

#[test]
fn a_stopping_controller_does_not_wait_out_an_outage() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.read("a", Head, 0, 5);
    rig.step(Event::Entered(Phase::Drain));
    for _ in 0..3 {
        let write = rig.expect("a", HEAD);
        rig.fail(write, outage("away"));
        rig.pass_ms(1000);
    }
    assert!(is_done(&mut rig));
    assert!(rig.scheduler.view().check_drained().is_err());
}

#[test]
fn a_stop_is_not_clean_if_a_groups_last_cut_fails() {
    let mut rig = Rig::running(&["a", "tx"], &["stream.kafka.transaction.topic=tx"]);
    rig.pass_ms(100);
    let cut = rig.expect("tx", JobKind::Cut);
    rig.step(Event::Entered(Phase::Drain));
    rig.fail(cut, outage("away"));
    assert!(is_done(&mut rig));
    assert!(rig.scheduler.view().check_drained().is_err());
}

#[test]
fn checkpoints_that_failed_earlier_do_not_make_a_stop_give_up() {
    let mut rig = Rig::running(&["a"], &[]);
    for _ in 0..3 {
        rig.pass_ms(3000);
        let checkpoint = rig.expect("a", JobKind::Checkpoint);
        rig.fail(checkpoint, outage("away"));
    }
    rig.step(Event::Entered(Phase::Drain));
    rig.finish("a", JobKind::Release);
    assert_eq!(rig.scheduler.view().check_drained(), Ok(()));
}

#[test]
fn a_stopping_controller_wakes_its_writers_when_their_last_job_is_no_longer_due() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.step(Event::Entered(Phase::Drain));
    let release = rig.expect("a", JobKind::Release);
    rig.fail(release, outage("away"));
    assert!(!is_done(&mut rig));
    rig.scheduler.take_effects();
    rig.change_topic("a", |topic| topic.listing = Listing::Removed);
    assert!(rig.scheduler.take_effects().wake.contains(&Thread::Worker(Worker::Writer)));
    assert!(is_done(&mut rig));
}

//! What `status` says is being tried again, and for how long.

use super::rig::{HEAD, Rig, outage, reader};
use crate::model::Error;
use crate::model::LaneKind::Head;
use crate::scheduler::{Activity, Event, JobKind, KafkaTopic, Report, Task, Worker};

const NONE: [&str; 0] = [];

fn with_a_locked_table() -> Rig {
    let mut rig = Rig::running(&["a"], &[]);
    rig.read("a", Head, 0, 5);
    let write = rig.expect("a", HEAD);
    rig.fail(write, outage("locked"));
    rig
}

#[test]
fn a_failed_write_is_tried_again_with_the_same_batch_after_a_pause() {
    let mut rig = with_a_locked_table();
    rig.read("a", Head, 5, 9);
    rig.expect_none(Worker::Writer);
    rig.pass_ms(50);
    assert!(matches!(&rig.expect("a", HEAD).task, Task::Write(write) if write.batch.records() == 5));
}

#[test]
fn only_a_write_that_succeeds_ends_a_writes_outage() {
    let mut rig = with_a_locked_table();
    rig.pass_ms(3000);
    let write = rig.expect("a", HEAD);
    rig.fail(write, outage("locked"));
    rig.finish("a", JobKind::Checkpoint);
    assert_eq!(rig.retrying("a"), ["locked. Wait."]);
    rig.pass_ms(100);
    rig.finish("a", HEAD);
    assert_eq!(rig.retrying("a"), NONE);
    let reports = rig.scheduler.take_effects().reports;
    let logged =
        reports.iter().filter(|report| matches!(report, Report::Failing { .. } | Report::Recovered { .. }));
    assert_eq!(logged.count(), 2);
}

#[test]
fn outages_go_with_the_partitions() {
    let mut rig = with_a_locked_table();
    let result = Err(outage("denied"));
    rig.step(Event::Tried { topic: Some("a".into()), activity: Activity::Fetch(reader(Head)), result });
    assert_eq!(rig.retrying("a"), ["locked. Wait.", "denied. Wait."]);
    rig.step(Event::Revoked(vec![("a".into(), 0)]));
    assert_eq!(rig.retrying("a"), NONE);
}

#[test]
fn kafkas_outage_shows_under_every_topic_until_it_ends() {
    let mut rig = Rig::running(&["a", "b"], &[]);
    rig.step(Event::Tried { topic: None, activity: Activity::ReachKafka, result: Err(outage("Kafka")) });
    assert_eq!([rig.retrying("a"), rig.retrying("b")], [["Kafka. Wait."]; 2]);
    rig.step(Event::Tried { topic: None, activity: Activity::ReachKafka, result: Ok(()) });
    assert_eq!(rig.retrying("a"), NONE);
}

#[test]
fn a_missing_topic_and_a_silent_partition_are_named() {
    let mut rig = Rig::running(&["a", "b"], &[]);
    rig.list(&["b"]);
    rig.step(Event::EndsSeen(Default::default()));
    assert!(matches!(&rig.retrying("a")[..], [only] if only.starts_with("Kafka has no topic a")));
    assert_eq!(rig.retrying("b"), ["no leader answers for topic b, partition 0. Check Kafka's brokers."]);
    rig.list(&["a", "b"]);
    rig.see_ends();
    assert_eq!([rig.retrying("a"), rig.retrying("b")], [NONE; 2]);
}

#[test]
fn a_failed_topics_lag_grows_once_it_gains_a_partition_whatever_later_listings_say() {
    let list = |rig: &mut Rig, partitions| {
        let kafka = KafkaTopic { id: Some("id".into()), partitions };
        rig.step(Event::TopicsListed { asked: [("a".into(), Some(kafka))].into(), others: [].into() });
    };
    let lag_a_minute_later = |rig: &mut Rig| {
        rig.pass_ms(60_000);
        rig.see_ends();
        rig.scheduler.view().status(rig.now.ms).topics[0].lag_seconds
    };
    let mut rig = Rig::running(&["a"], &[]);
    rig.halt("a");
    rig.finish("a", JobKind::Stop);
    assert!(lag_a_minute_later(&mut rig) < 10.0, "no record waits");

    list(&mut rig, 2);
    assert!(lag_a_minute_later(&mut rig) >= 60.0);
    list(&mut rig, 1);
    assert!(lag_a_minute_later(&mut rig) >= 120.0, "that listing was a lagging broker's");
    rig.list(&[]);
    assert!(lag_a_minute_later(&mut rig) >= 180.0, "that listing left the topic out");
    assert!(rig.expect("a", JobKind::Checkpoint).holds_watermarks);
}

#[test]
fn a_claim_that_fails_for_good_stops_the_topic_once_and_then_backs_off() {
    let mut rig = Rig::assigned(&["a"], &[]);
    let mut kinds = Vec::new();
    for _ in 0..1000 {
        while let Some(job) = rig.next(Worker::Writer) {
            kinds.push(job.task.kind());
            match job.task {
                Task::Claim(_) => rig.fail(job, Error::conflict("no rights", "Grant them")),
                _ => rig.commit(job),
            }
        }
        rig.pass_ms(10);
    }
    assert_eq!(kinds[..2], [JobKind::Claim, JobKind::Stop]);
    assert_eq!(kinds[2..], [JobKind::Claim; 10]);
}

#[test]
fn a_fenced_controller_rejoins_unless_the_group_has_taken_the_partition_already() {
    for was_revoked in [false, true] {
        let mut rig = Rig::running(&["a"], &[]);
        rig.read("a", Head, 0, 5);
        let write = rig.expect("a", HEAD);
        if was_revoked {
            rig.step(Event::Revoked(vec![("a".into(), 0)]));
        }
        rig.fail(write, Error::fenced("claimed since"));
        assert_eq!(rig.scheduler.take_rejoin(), !was_revoked);
        assert!(rig.plan("a", Head).is_none());
    }
}

#[test]
fn a_topic_that_was_added_while_kafka_was_listed_is_not_missing() {
    let mut rig = Rig::running(&["a"], &[]);
    rig.step(Event::TopicsListed { asked: Default::default(), others: ["a".into()].into() });
    assert_eq!(rig.retrying("a"), NONE);
}

#[test]
fn a_ledger_that_has_gone_back_is_followed_but_a_slow_read_of_it_is_not() {
    let mut rig = Rig::running(&["a"], &[]);
    let backup = rig.topics.clone();
    let before_the_stop = rig.now.at;
    rig.pass_ms(10);
    rig.change_topic("a", |topic| topic.stopped = Some(Default::default()));
    rig.topics = backup;
    rig.pass_ms(10);
    rig.poll_ledger(before_the_stop);
    assert!(rig.scheduler.view().unregistered().is_empty() && rig.plan("a", Head).is_none());

    rig.poll_ledger(rig.now.at);
    assert!(rig.plan("a", Head).is_none(), "nothing is read before it is registered and claimed again");
    rig.register(&["a"]);
    rig.finish("a", JobKind::Claim);
    assert!(rig.plan("a", Head).is_some());
}

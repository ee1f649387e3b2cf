//! Offsets that no longer mean what they did: a log that was truncated, or a topic that was made again.

use rdkafka::producer::Producer;

use crate::support::db::Backend;
use crate::support::kafka::TIMEOUT;
use crate::support::orders::Orders;
use crate::support::services::Private;
use crate::support::{World, gaps, wait_until};

/// Rows 0 to 99 are in the table. Returns how many bytes the log had after the first fifty.
fn hundred_rows(kafka: &Private, world: &World) -> (Orders, u64) {
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..50);
    let half = kafka.log_bytes(&orders.topic);
    orders.insert(&world.kafka().writer(), 50..100);
    world.catch_up();
    (orders, half)
}

fn count_rows(world: &World) -> String {
    world.db.rows("SELECT count(*) FROM orders").remove(0)
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_log_that_was_truncated_and_has_grown_again_stops_its_topic_until_it_is_reset() {
    let kafka = Private::kafka();
    let [mut stopped, mut frozen] = [Backend::Postgres, Backend::Sqlite]
        .map(|backend| World::on(Some(&kafka.address()), backend.server()));
    let (mut orders, half) = hundred_rows(&kafka, &stopped);
    frozen.set(format!("stream.kafka.topic.name={}", orders.topic));
    let controller = frozen.start();
    frozen.wait_until_mirrored(&orders);
    controller.signal("STOP");

    kafka.lose_tail(&orders.topic, half);
    orders.insert(&stopped.kafka().writer(), 100..300);
    controller.signal("CONT");
    assert!(frozen.failure_of(&orders.topic).contains("lost its tail"));
    assert_eq!(count_rows(&frozen), "100");

    // Neither a second try nor a jump gets past it.
    for jumps in ["enable=false", "enable=false", "enable=true"] {
        stopped.set_jump(&[jumps, "offsetThreshold=10", "retentionHeadroomSeconds=0"]);
        assert!(stopped.fails(&["run", "--until-caught-up"]).contains("lost its tail"));
        assert_eq!(count_rows(&stopped), "100");
    }
    frozen.ok(&["topic", "reset", &orders.topic]);
    frozen.wait_until_mirrored(&orders);
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_leader_that_has_lost_nothing_is_read_on_even_if_the_last_record_has_expired() {
    let kafka = Private::kafka();
    let world = World::on(Some(&kafka.address()), None);
    let (mut orders, _) = hundred_rows(&kafka, &world);
    let mut jumping = World::on(Some(&kafka.address()), None);
    jumping.set(format!("stream.kafka.topic.name={}", orders.topic));
    jumping.catch_up();

    kafka.lose_tail(&orders.topic, kafka.log_bytes(&orders.topic));
    orders.insert(&world.kafka().writer(), 100..300);
    world.kafka().delete_records(&orders.topic, 0, 100);
    world.catch_up();
    assert!(orders.is_mirrored(&world.db));

    // Its anchor is now out of range, and the head starts far from it.
    world.kafka().delete_records(&orders.topic, 0, 200);
    jumping.set_jump(&["enable=true", "offsetThreshold=10", "retentionHeadroomSeconds=0"]);
    let _controller = jumping.start();
    let topic = jumping.wait_for_topic(&orders.topic, "the rest", |topic| {
        topic["partitions"][0]["head"] == 300 && gaps(topic) == 0
    });
    assert!(topic["error"].is_null() && count_rows(&jumping) == "200", "{topic}");

    // A topic that is made again begins at a lower leader epoch than the controller's consumers know.
    world.kafka().delete_topic(&orders.topic);
    world.kafka().create_topic(&orders.topic, 1, &[]);
    orders.insert(&world.kafka().writer(), 300..305);
    jumping.failure_of(&orders.topic);
    jumping.ok(&["topic", "reset", &orders.topic]);
    jumping.db.wait_for_rows("SELECT count(*) FROM orders", || vec!["205".into()]);
}

#[test]
#[ignore = "needs Kafka"]
fn no_record_of_a_topic_that_was_made_again_a_moment_ago_is_applied_at_the_old_offset() {
    let world = World::new(Backend::Sqlite);
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..100);
    let controller = world.start();
    world.wait_until_mirrored(&orders);
    controller.signal("STOP");
    world.kafka().delete_topic(&orders.topic);
    world.kafka().create_topic(&orders.topic, 1, &[]);
    orders.insert(&world.kafka().writer(), 100..300);
    controller.signal("CONT");
    assert!(world.failure_of(&orders.topic).contains("its id was"));
    assert_eq!(count_rows(&world), "100");
    world.ok(&["topic", "reset", &orders.topic]);
    world.wait_until_mirrored(&orders);
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_that_takes_the_offset_of_a_truncated_aborted_one_is_not_skipped_in_silence() {
    let kafka = Private::kafka();
    let world = World::on(Some(&kafka.address()), None);
    let (mut orders, _) = hundred_rows(&kafka, &world);
    let whole = kafka.log_bytes(&orders.topic);
    let aborted = world.kafka().transactional_writer();
    orders.insert(&aborted, 100..110);
    aborted.producer.abort_transaction(TIMEOUT).unwrap();
    wait_until("the head to pass the marker", || {
        world.catch_up();
        world.topic(&orders.topic)["partitions"][0]["head"] == 111
    });
    kafka.lose_tail(&orders.topic, whole);
    orders.insert(&world.kafka().writer(), 100..200);
    assert!(world.fails(&["run", "--until-caught-up"]).contains("lost its tail"));
    assert_eq!(count_rows(&world), "100");
}

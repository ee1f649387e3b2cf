//! A producer that is not idempotent repeats a batch, with its timestamps, if its broker dies before answering.

use super::start;
use crate::support::bank::{Bank, Message, send};
use crate::support::db::Backend;
use crate::support::{World, now_ms};

/// Sends changes to the row that `message` is of, all with one timestamp. One with no value is a tombstone.
fn send_batch(world: &World, message: &Message, values: &[Option<&str>]) {
    let mut writer = world.kafka().writer();
    writer.timestamp_ms = Some(now_ms());
    for value in values {
        writer.send(&message.topic, &message.key, value.map(str::as_bytes));
    }
    writer.flush();
}

fn assert_ends_well(world: &World, bank: &mut Bank) {
    bank.transact(&world.kafka().writer(), 1);
    world.ok(&["wait"]);
    world.wait_until_consistent();
    assert!(bank.is_mirrored(&world.db));
    world.ok(&["verify"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_repeated_tombstone_does_not_delete_the_row_that_has_taken_its_key() {
    let mut world = World::new(Backend::Sqlite);
    let (mut bank, _controller) = start(&mut world);
    let mut messages = bank.next();
    let first = messages.remove(1);
    // The transaction deletes the account, and then inserts it.
    let delete = first.value.replace(r#""before":null,"after""#, r#""after":null,"before""#);
    let delete = delete.replace(r#""op":"c""#, r#""op":"d""#);
    let insert = first.value.replace(r#""data_collection_order":1"#, r#""data_collection_order":2"#);
    let end = messages.last_mut().unwrap();
    end.value = end.value.replace(r#"accounts","event_count":1"#, r#"accounts","event_count":2"#);
    send(&world.kafka().writer(), &messages);

    let batch = [None, Some(&*insert)];
    send_batch(&world, &first, &[&[Some(&*delete)], &batch[..], &batch[..]].concat());
    assert_ends_well(&world, &mut bank);
}

#[test]
#[ignore = "needs Kafka"]
fn a_repeated_snapshot_row_does_not_undo_the_change_that_followed_it() {
    let mut world = World::new(Backend::Sqlite);
    let (mut bank, _controller) = start(&mut world);
    let mut messages = bank.next();
    let change = messages.remove(1);
    send(&world.kafka().writer(), &messages);
    let row = change.value.replace(r#""snapshot":"false""#, r#""snapshot":"incremental""#);
    let row = row.replace(r#""op":"c""#, r#""op":"r""#).replace(r#""amount":"#, r#""amount":-"#);

    send_batch(&world, &change, &[Some(&*row), Some(&*change.value)].repeat(2));
    assert_ends_well(&world, &mut bank);
}

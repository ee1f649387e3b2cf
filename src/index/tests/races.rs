//! Two real connections, one of which is held in mid-transaction.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::source::Source;
use super::{Scratch, settings, write};
use crate::index::Index;
use crate::model::{Epoch, ErrorKind, Op, Tablet, TopicNumber};
use crate::policy::ledger::partition::PartitionLedger;

/// One transaction writes `first`. Once the writer of `second` is waiting for it or has finished, it writes
/// `last` and commits. Both must succeed.
fn race(scratch: &Scratch, first: &[Tablet], second: &[Tablet], last: &[Tablet]) {
    let mut index = scratch.open();
    let mut observer = scratch.open();
    super::prepare(&mut index, &[first, second].concat(), &settings()).unwrap();
    let mut other = Index::new(&scratch.url, None).with_lock_timeout(Duration::from_secs(60));
    let pid = other.read(|tx| tx.query("SELECT pg_backend_pid()", &[])).unwrap().remove(0);
    let mut is_waiting = || {
        let sql = "SELECT 1 FROM pg_locks WHERE NOT granted AND pid = $1";
        !observer.read(|tx| tx.query(sql, &pid)).unwrap().is_empty()
    };
    std::thread::scope(|scope| {
        let committed = index.transact(|tx| {
            tx.rows().write(first)?;
            let other = scope.spawn(|| write(&mut other, second).unwrap());
            let deadline = Instant::now() + Duration::from_secs(30);
            while !other.is_finished() && !is_waiting() {
                assert!(Instant::now() < deadline);
            }
            tx.rows().write(last)
        });
        committed.unwrap();
    });
}

/// One writer holds the lock on the notes, and passes a value on to a row that the other is overwriting.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_change_racing_an_update_of_its_new_key_does_not_deadlock() {
    let mut source = Source::new("mirror", 2, 2);
    for (op, id, large, link) in [
        (Op::Delete, 4, None, None),
        (Op::Create, 0, Some(7), None),
        (Op::Delete, 0, None, Some(1)),
        (Op::Create, 1, None, Some(0)),
        (Op::Update, 1, Some(8), None),
    ] {
        source.step += 1;
        source.emit(op, id, [large; 2], link);
    }
    source.rows = [(1, (source.step, [8, 8]))].into();
    let [old_keys, new_keys] = &source.partitions[..] else { unreachable!() };
    let scratch = Scratch::postgres();
    write(&mut scratch.open(), &source.tablets(&new_keys[..1])).unwrap();
    race(
        &scratch,
        &source.tablets(&old_keys[..1]),
        &source.tablets(&new_keys[1..]),
        &source.tablets(&old_keys[1..]),
    );
    source.assert_mirrored(&mut scratch.open(), "");
}

/// An insert in one partition, and a later `op` in another, committed in either order.
fn the_later_change_wins(op: Op) {
    for is_insert_first in [true, false] {
        let scratch = Scratch::postgres();
        let mut source = Source::new("mirror", 2, 1);
        source.emit(Op::Create, 1, [Some(1); 2], None);
        source.partitions.push(Vec::new());
        source.step += 1;
        source.emit(op, 1, [None; 2], None);
        let insert = source.tablets(&source.partitions[0]);
        let removal = source.tablets(&source.partitions[1]);
        if is_insert_first {
            race(&scratch, &insert, &removal, &[])
        } else {
            race(&scratch, &removal, &insert, &[])
        }
        source.assert_mirrored(&mut scratch.open(), &format!("insert first: {is_insert_first}"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_truncate_racing_an_insert() {
    the_later_change_wins(Op::Truncate);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_delete_racing_an_insert_of_a_key_that_moved() {
    the_later_change_wins(Op::Delete);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_claim_ends_the_session_of_a_frozen_controller_and_of_nobody_else() {
    for (holder, is_ended) in [(Some("frozen"), true), (None, false)] {
        let scratch = Scratch::postgres();
        scratch
            .open()
            .transact(|tx| {
                tx.ledger().partitions().store(TopicNumber(2), &[(0, PartitionLedger::default())].into())
            })
            .unwrap();
        let mut heir = Index::new(&scratch.url, Some("heir")).with_lock_timeout(Duration::from_millis(100));
        let (locked, has_locked) = mpsc::channel();
        let (wake, woken) = mpsc::channel();
        let mut frozen = Index::new(&scratch.url, holder);
        let frozen = std::thread::spawn(move || {
            frozen.transact(|tx| {
                tx.ledger().partitions().hold(TopicNumber(2), &[(0, Epoch(0))].into())?;
                locked.send(()).unwrap();
                woken.recv().unwrap();
                Ok(())
            })
        });
        has_locked.recv().unwrap();
        let mut claim = || {
            heir.transact(|tx| tx.ledger().partitions().claim(TopicNumber(2), &[0], "heir"))
                .map_err(|error| error.kind)
        };
        assert_eq!(claim().unwrap_err(), ErrorKind::Outage);
        // The server ends the session some time after it is asked to.
        let tries = if is_ended { 300 } else { 10 };
        assert_eq!((0..tries).any(|_| claim().is_ok()), is_ended);
        wake.send(()).unwrap();
        assert_eq!(frozen.join().unwrap().is_err(), is_ended);
    }
}

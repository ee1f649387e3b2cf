//! Two real connections, one of which is held in mid-transaction.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::source::Source;
use super::{Scratch, settings, write};
use crate::index::Index;
use crate::model::{Epoch, ErrorKind, Op, Tablet, TopicNumber};
use crate::policy::ledger::partition::PartitionLedger;

/// Writes `first`, and commits it only once the writer of `second` is waiting for it or has finished.
fn race(scratch: &Scratch, first: &[Tablet], second: &[Tablet]) {
    let (mut index, mut observer) = (scratch.open(), scratch.open());
    index.prepare(&[first, second].concat(), &settings()).unwrap();
    let mut rival = scratch.open().with_lock_timeout(Duration::from_secs(60));
    rival.disconnect();
    let pid = rival.read(|tx| tx.query("SELECT pg_backend_pid()", &[])).unwrap().remove(0);
    std::thread::scope(|scope| {
        let held = index.transact(|tx| {
            tx.rows().write(first)?;
            let rival = scope.spawn(|| write(&mut rival, second).unwrap());
            let deadline = Instant::now() + Duration::from_secs(30);
            while !rival.is_finished()
                && observer
                    .read(|tx| tx.query("SELECT 1 FROM pg_locks WHERE NOT granted AND pid = $1", &pid))?
                    .is_empty()
            {
                assert!(Instant::now() < deadline);
            }
            Ok(())
        });
        held.unwrap();
    });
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
        let (insert, removal) =
            (source.tablets(&source.partitions[0]), source.tablets(&source.partitions[1]));
        if is_insert_first {
            race(&scratch, &insert, &removal)
        } else {
            race(&scratch, &removal, &insert)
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
        let ((locked, has_locked), (wake, woken)) = (mpsc::channel(), mpsc::channel());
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
        assert_eq!((0..10).any(|_| claim().is_ok()), is_ended);
        wake.send(()).unwrap();
        assert_eq!(frozen.join().unwrap().is_err(), is_ended);
    }
}

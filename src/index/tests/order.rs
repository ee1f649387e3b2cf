//! Any order, any batching and any repetition give the in-order table.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::source::Source;
use super::{Scratch, settings, shaped, write};
use crate::config::Config;
use crate::index::Index;
use crate::model::{Op, SortedBatch};

fn any_order_gives_the_in_order_table(scratch: &Scratch, cases: u32) {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let histories = (any::<u64>(), 1..50usize, 1..4usize, 1..20usize, any::<bool>());
    let index = std::cell::RefCell::new(scratch.open());
    let result =
        TestRunner::new(config).run(&histories, |(seed, steps, partitions, max_batch, may_reuse)| {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut source = Source::new("mirror", 2, partitions);
            for _ in 0..steps {
                source.change(&mut random, may_reuse);
            }
            let mut events: Vec<_> = source.partitions.iter().flatten().collect();
            for event in events.clone() {
                if random.u8(..4) == 0 {
                    events.push(event);
                }
            }
            random.shuffle(&mut events);

            let index = &mut *index.borrow_mut();
            index.transact(|tx| tx.schema().drop_tables_of("mirror", 1)).unwrap();
            index.prepared.clear();
            while !events.is_empty() {
                let batch = events.split_off(events.len().saturating_sub(random.usize(1..=max_batch)));
                write(index, &source.tablets(batch)).unwrap();
            }
            source.assert_mirrored(index, "");
            Ok(())
        });
    result.unwrap();
}

fn any_order_gives_what_each_rule_makes_in_order(scratch: &Scratch, cases: u64) {
    let config = Config::load(None, &shaped::properties("mirror")).unwrap();
    let settings = config.topic("mirror", &Default::default()).table;
    let mut index = scratch.open();
    for seed in 0..cases {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut source = Source::new("mirror", 2, random.usize(1..4));
        let may_reuse = random.bool();
        for _ in 0..random.usize(1..50) {
            source.change(&mut random, may_reuse);
        }
        let mut events: Vec<_> = source.partitions.iter().flatten().cloned().collect();
        events.extend(events.clone().into_iter().filter(|_| random.u8(..4) == 0));
        random.shuffle(&mut events);

        index.transact(|tx| tx.schema().drop_tables_of("mirror", 1)).unwrap();
        index.prepared.clear();
        for batch in events.chunks(random.usize(1..20)) {
            let tablets = shaped::tablets(&source, batch, &settings.rules);
            super::prepare(&mut index, &tablets, &settings).unwrap();
            index.transact(|tx| tx.rows().write(&tablets)).unwrap();
        }
        shaped::assert_mirrored(&source, &mut index);
    }
}

#[test]
fn with_rules_on_sqlite() {
    any_order_gives_what_each_rule_makes_in_order(&Scratch::sqlite(), 150);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn with_rules_on_postgres() {
    any_order_gives_what_each_rule_makes_in_order(&Scratch::postgres(), 40);
}

#[test]
fn on_sqlite() {
    any_order_gives_the_in_order_table(&Scratch::sqlite(), 400);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    any_order_gives_the_in_order_table(&Scratch::postgres(), 200);
}

/// Read in order, as nearly all changes are, even a reused key loses nothing.
#[test]
fn in_order_every_moved_value_is_resolved() {
    let scratch = Scratch::sqlite();
    let mut index = scratch.open();
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut source = Source::new(&format!("t{seed}"), 2, 1);
        for _ in 0..60 {
            source.change(&mut random, true);
        }
        let mut events: Vec<_> = source.partitions.iter().flatten().collect();
        events.sort_by_key(|event| (event.step, event.op != Op::Delete));
        for batch in events.chunks(random.usize(1..30)) {
            write(&mut index, &source.tablets(batch.to_vec())).unwrap();
        }
        source.has_reuse = false;
        source.assert_mirrored(&mut index, &format!("seed {seed}"));
    }
}

/// Large enough that every statement goes by COPY.
#[test]
#[ignore = "needs PostgreSQL"]
fn large_batches_newest_first_on_postgres() {
    let scratch = Scratch::postgres();
    let mut source = Source::new("mirror", 2, 1);
    for id in 0..5000 {
        source.emit(Op::Create, id, [Some(id); 2], None);
    }
    for id in 0..5000 {
        source.emit(if id < 2500 { Op::Delete } else { Op::Update }, id, [Some(7), None], None);
    }
    source.rows = (2500..5000).map(|id| (id, (0, [7, id]))).collect();
    let mut index = scratch.open();
    for batch in source.partitions[0].chunks(5000).rev() {
        write(&mut index, &source.tablets(batch)).unwrap();
    }
    source.assert_mirrored(&mut index, "");
}

#[test]
fn a_late_truncate_takes_back_a_value_that_has_moved_twice_since() {
    let mut source = Source::new("mirror", 2, 2);
    for (op, id, large, link) in [
        (Op::Create, 0, Some(7), None),
        (Op::Truncate, 1, None, None),
        (Op::Update, 0, None, None),
        (Op::Delete, 0, None, Some(2)),
        (Op::Create, 2, None, Some(0)),
        (Op::Delete, 2, None, Some(4)),
        (Op::Create, 4, None, Some(2)),
    ] {
        source.step += 1;
        source.emit(op, id, [large; 2], link);
    }
    let scratch = Scratch::sqlite();
    let mut index = scratch.open();
    for (partition, large) in [(0, Some(7)), (1, None)] {
        write(&mut index, &source.tablets(&source.partitions[partition])).unwrap();
        assert_eq!(source.mirrored(&mut index), [(4, (7, [large; 2]))].into());
    }
}

#[test]
fn a_late_truncate_takes_back_a_value_that_is_on_its_way_to_a_third_key() {
    let mut source = Source::new("mirror", 2, 3);
    for (op, id, large, link) in [
        (Op::Create, 0, Some(7), None),
        (Op::Truncate, 1, None, None),
        (Op::Update, 0, None, None),
        (Op::Delete, 0, None, Some(3)),
        (Op::Create, 3, None, Some(0)),
        (Op::Delete, 3, None, Some(2)),
        (Op::Create, 2, None, Some(3)),
    ] {
        source.step += 1;
        source.emit(op, id, [large; 2], link);
    }
    let scratch = Scratch::sqlite();
    let mut index = scratch.open();
    for partition in &source.partitions {
        write(&mut index, &source.tablets(partition)).unwrap();
    }
    assert_eq!(source.mirrored(&mut index), [(2, (7, [None; 2]))].into());
}

#[test]
fn a_batch_written_in_turns_gives_the_same_table() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut source = Source::new("mirror", 2, 2);
        for _ in 0..60 {
            source.change(&mut random, false);
        }
        let batch = SortedBatch::new(source.tablets(source.partitions.iter().flatten()));
        let mut index = Index::in_memory(1).unwrap();
        super::prepare(&mut index, batch.tablets(), &settings()).unwrap();
        let mut next = Some(0);
        while let Some(from) = next {
            let turn = batch.turn(from, random.usize(1..10));
            index.transact(|tx| tx.rows().write_selection(&turn)).unwrap();
            next = turn.next_turn();
        }
        source.assert_mirrored(&mut index, &format!("seed {seed}"));
    }
}

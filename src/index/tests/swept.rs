//! A sweep drops the notes that no change can need any more, so it must make no difference to the table.

use fastrand::Rng;

use super::ledger::{NUMBER, complete_up_to, register};
use super::source::{Event, Source};
use super::write;
use crate::index::Index;
use crate::model::{Millis, Op, Version};
use crate::policy::ledger::sweep::SweepPage;

const GRACE_MS: Millis = 20_000;

fn empty_mirror() -> Index {
    let mut index = Index::in_memory(1).unwrap();
    register(&mut index, "t");
    index
}

/// Returns how many notes it has dropped.
fn sweep(index: &mut Index, complete_ms: Millis) -> usize {
    complete_up_to(index, complete_ms);
    let page = SweepPage {
        table: "t".into(),
        after: None,
        max_notes: 1000,
        grace_ms: GRACE_MS,
        rules: Default::default(),
        now: 0,
    };
    index.transact(|tx| tx.rows().sweep(&page)).unwrap().dropped
}

/// The changes that the source has made after this step. A flattened change has no source position.
fn newest_events(source: &Source, after_step: i64, has_positions: bool) -> Vec<Event> {
    let events = source.partitions.iter().flatten().filter(|event| event.step > after_step);
    let mut events: Vec<Event> = events.cloned().collect();
    if !has_positions {
        for event in &mut events {
            event.version.position = Version::position_of(0, matches!(event.op, Op::Create | Op::Update));
        }
    }
    events
}

#[test]
fn sweeps_between_shuffled_and_resent_changes_leave_the_in_order_table() {
    let mut dropped = 0;
    // In the last two a truncate is resent together with a key change, which is too rare for the others.
    for seed in (0..300).chain([1491, 18_840]) {
        let mut random = Rng::with_seed(seed);
        let has_positions = random.bool();
        let mut source = Source::new("t", NUMBER.0, random.usize(1..4));
        let mut index = empty_mirror();
        for _ in 0..12 {
            let written_step = source.step;
            for _ in 0..random.usize(1..8) {
                // With no positions, nothing orders two changes of one millisecond that are in different partitions.
                let least_ms = i64::from(!has_positions);
                source.change_at(source.clock_ms() + random.i64(least_ms..GRACE_MS / 2), &mut random, true);
            }
            let mut events = newest_events(&source, written_step, has_positions);
            if has_positions && random.bool() {
                let from = random.i64(written_step..source.step);
                events.extend(source.resend_after(from));
            }
            random.shuffle(&mut events);
            for batch in events.chunks(random.usize(1..8)) {
                write(&mut index, &source.tablets(batch)).unwrap();
            }
            source.assert_mirrored(&mut index, &format!("seed {seed}"));
            dropped += sweep(&mut index, source.clock_ms());
        }
    }
    assert!(dropped > 300, "only {dropped} notes were dropped");
}

/// A source and its mirror, to which each change is written as soon as it is made.
struct InOrder {
    source: Source,
    index: Index,
    has_positions: bool,
}

impl InOrder {
    fn insert(&mut self, at_ms: Millis, id: i64, large: i64) {
        self.source.begin_step(at_ms);
        self.source.emit(Op::Create, id, [Some(large); 2], None);
        self.write_step();
    }

    /// Neither half of the key change carries the large columns.
    fn change_key(&mut self, at_ms: Millis, old: i64, new: i64) {
        self.source.begin_step(at_ms);
        self.source.emit(Op::Delete, old, [None; 2], Some(new));
        self.source.emit(Op::Create, new, [None; 2], Some(old));
        self.write_step();
    }

    fn write_step(&mut self) {
        let events = newest_events(&self.source, self.source.step - 1, self.has_positions);
        write(&mut self.index, &self.source.tablets(&events)).unwrap();
    }
}

/// One row goes from key 0 to 1 and later to 2. In between, the sweep forgets its first move. Then another row goes
/// from 0 to 1.
#[test]
fn a_row_keeps_its_value_when_another_repeats_its_forgotten_move() {
    for has_positions in [true, false] {
        let mut both =
            InOrder { source: Source::new("t", NUMBER.0, 3), index: empty_mirror(), has_positions };
        both.insert(1000, 0, 7);
        both.change_key(2000, 0, 1);
        both.change_key(30_000, 1, 2);
        assert_eq!(sweep(&mut both.index, 31_000), 1);
        both.insert(32_000, 0, 8);
        both.change_key(33_000, 0, 1);
        let expected = [(1, (5, [Some(8); 2])), (2, (3, [Some(7); 2]))];
        assert_eq!(both.source.mirrored(&mut both.index), expected.into());
    }
}

//! The ledger's own steps: registering, sweeping, and what each does when rows have been deleted from it.

use super::source::Source;
use super::{Scratch, prepare, settings, write};
use crate::index::Index;
use crate::model::{ErrorKind, Millis, Op, Origin, Result, Suspicion, TopicNumber};
use crate::policy::ledger::sweep::{SweepPage, Swept};
use crate::policy::ledger::topic::{Listing, TopicLedger, TopicMetadata};

/// The number that the first topic gets.
pub const NUMBER: TopicNumber = TopicNumber(2);

pub fn register(index: &mut Index, name: &str) -> TopicLedger {
    let offsets = Some(vec![crate::model::OffsetRange::of(0, 0); 2]);
    let metadata = TopicMetadata {
        kafka_id: None,
        partitions: 2,
        known_partitions: 0,
        offsets,
        refusal: None,
        is_first: true,
    };
    index.transact(|tx| tx.ledger().register(name, &metadata, 1)).unwrap()
}

/// A topic `t` that is complete past the delete markers of five keys.
fn with_markers(scratch: &Scratch) -> Index {
    let mut index = scratch.open();
    assert_eq!(register(&mut index, "t").log, NUMBER);
    let mut source = Source::new("t", NUMBER.0, 2);
    for id in 0..5 {
        source.emit(Op::Delete, id, [None; 2], None);
    }
    write(&mut index, &source.tablets(source.partitions.iter().flatten())).unwrap();
    complete_up_to(&mut index, 1000);
    index
}

pub fn complete_up_to(index: &mut Index, watermark_ms: Millis) {
    let completed = index.transact(|tx| {
        let mut ledgers = tx.ledger().partitions().lock_all(NUMBER)?;
        for ledger in ledgers.values_mut() {
            ledger.watermark_ms = watermark_ms;
        }
        tx.ledger().partitions().store(NUMBER, &ledgers)
    });
    completed.unwrap();
}

fn sweep(index: &mut Index, previous: Swept) -> Result<Swept> {
    let page = SweepPage {
        table: "t".into(),
        after: previous.resume_after,
        max_notes: 2,
        grace_ms: 0,
        rules: Default::default(),
        now: 0,
    };
    index.transact(|tx| tx.rows().sweep(&page))
}

fn run(index: &mut Index, sql: &str) {
    index.transact(|tx| tx.query(sql, &[])).unwrap();
}

fn a_sweep_goes_on_past_the_notes_that_it_keeps(scratch: &Scratch) {
    let mut index = with_markers(scratch);
    run(
        &mut index,
        "UPDATE _freshet_notes SET newest_ms = 5000 WHERE key IN (SELECT key FROM _freshet_notes ORDER BY key LIMIT 2)",
    );
    let mut pages = vec![sweep(&mut index, Swept::default()).unwrap()];
    while let Some(last) = pages.last().filter(|last| last.resume_after.is_some()) {
        pages.push(sweep(&mut index, last.clone()).unwrap());
    }
    assert_eq!(pages.iter().map(|page| page.dropped).collect::<Vec<_>>(), [0, 2, 1]);
}

fn a_missing_partition_is_damage_unless_the_topic_was_reset(scratch: &Scratch) {
    let mut index = with_markers(scratch);
    run(&mut index, "DELETE FROM _freshet_partitions WHERE partition_id = 1");
    let claim = |index: &mut Index| index.transact(|tx| tx.ledger().partitions().claim(NUMBER, &[0, 1], "a"));
    let epochs = [(1, Default::default())].into();
    let errors = [
        claim(&mut index).unwrap_err(),
        index.transact(|tx| tx.ledger().partitions().hold(NUMBER, &epochs)).unwrap_err(),
        index.read(|tx| tx.ledger().manifest(1)).unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind), [ErrorKind::Damaged; 3]);
    assert_eq!(sweep(&mut index, Swept::default()).unwrap().dropped, 0);
    assert!(register(&mut index, "t").failure.unwrap().remedy.contains("freshet topic reset t"));

    let reset = index.transact(|tx| {
        let mut topic = tx.ledger().topics().lock("t", 1)?;
        tx.ledger().reset("t", NUMBER)?;
        topic.ledger = TopicLedger::default();
        tx.ledger().topics().store(topic)
    });
    reset.unwrap();
    assert_eq!(claim(&mut index).unwrap_err().kind, ErrorKind::Fenced);
    assert!(index.read(|tx| tx.ledger().manifest(1)).unwrap().tables[0].has_unarchived);
    assert!(register(&mut index, "t").is_running());
}

#[test]
fn on_sqlite() {
    a_sweep_goes_on_past_the_notes_that_it_keeps(&Scratch::sqlite());
    a_missing_partition_is_damage_unless_the_topic_was_reset(&Scratch::sqlite());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    a_sweep_goes_on_past_the_notes_that_it_keeps(&Scratch::postgres());
    a_missing_partition_is_damage_unless_the_topic_was_reset(&Scratch::postgres());
}

#[test]
fn tables_are_listed_in_the_order_in_which_writers_lock_them() {
    let mut index = Index::in_memory(1).unwrap();
    for name in ["items", "Orders"] {
        let mut source = Source::new(name, NUMBER.0, 1);
        source.emit(Op::Create, 1, [Some(1); 2], None);
        write(&mut index, &source.tablets(&source.partitions[0])).unwrap();
    }
    let tables = index.read(|tx| tx.ledger().catalog().all()).unwrap();
    assert_eq!(tables.iter().map(|table| &table.name).collect::<Vec<_>>(), ["Orders", "items"]);
}

#[test]
fn a_removed_topic_holds_a_shared_tables_markers_until_it_is_reset() {
    let scratch = Scratch::sqlite();
    let mut index = with_markers(&scratch);
    let retired = register(&mut index, "retired");
    let shared = index.transact(|tx| {
        let mut table = tx.ledger().catalog().existing("t")?;
        table.origins.push(Origin { topic: "retired".into(), ..table.origins[0].clone() });
        tx.ledger().catalog().store(&table)
    });
    shared.unwrap();
    let mut dropped_with = |listing, log| {
        let stored = index.transact(|tx| {
            let mut topic = tx.ledger().topics().lock("retired", 1)?;
            topic.ledger = TopicLedger { listing, log, ..retired.clone() };
            tx.ledger().topics().store(topic)
        });
        stored.unwrap();
        sweep(&mut index, Swept::default()).unwrap().dropped
    };
    assert_eq!(dropped_with(Listing::Removed, retired.log), 0);
    assert_eq!(dropped_with(Listing::Added, TopicNumber::NONE), 0, "it is about to be read again");
    assert_eq!(dropped_with(Listing::Removed, TopicNumber::NONE), 2);
}

#[test]
fn a_rename_is_suspect_from_when_its_column_is_added_even_if_its_rows_are_never_written() {
    let mut index = Index::in_memory(1).unwrap();
    let mut source = Source::new("t", NUMBER.0, 1);
    source.emit(Op::Create, 1, [Some(1); 2], None);
    let renaming = Suspicion::of_renaming("old", "new");
    let tablet = source.tablets(&source.partitions[0]).remove(0).suspecting([renaming.clone()]);
    prepare(&mut index, &[tablet], &settings()).unwrap();
    let manifest = index.read(|tx| tx.ledger().manifest(1)).unwrap();
    assert_eq!(manifest.tables[0].suspicions().collect::<Vec<_>>(), [renaming]);
}

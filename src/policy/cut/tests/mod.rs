//! Stories that the simulation's connectors do not tell: failovers, lost ENDs, and starts within a transaction.

mod numbering;
mod truncates;

use super::{Cutter, Fault};
use crate::model::{
    Evidence, Mark, Marked, Millis, Offset, OffsetRange, Series, SnapshotRow, SnapshotStage, SourcePosition,
    Span, SuspicionKind, TableCount, TableHash, TransactionEnd, TransactionPart,
};
use crate::policy::ledger::group::{Reason, Standing, TopicPlace};
use crate::policy::ledger::partition::PartitionLedger;

/// Each topic has one partition.
const TABLE: usize = 0;
const ENDS: usize = 1;
/// Only some stories have this topic.
const OTHER_TABLE: usize = 2;

const INCREMENTAL_ROW: Mark = Mark::Snapshot(SnapshotRow { position: 0, stage: SnapshotStage::Incremental });

struct Story {
    cutter: Cutter,
    next: Vec<Offset>,
    now_ms: Millis,
}

fn gtid(number: u64) -> SourcePosition {
    SourcePosition::of_gtid(&format!("3e11fa47-71ca-11e1-9e33-c80aa9429562:{number}")).unwrap()
}

fn change(id: SourcePosition, number: u64, position: u64, source_ms: Millis) -> TransactionPart {
    let table = TableHash::of("d.t");
    let evidence = Evidence::Numbered(number);
    TransactionPart {
        id,
        commit: id,
        table,
        evidence,
        position,
        source_ms,
        is_delete: false,
        is_truncate: false,
        is_excluded: false,
    }
}

fn end(id: SourcePosition, commit: SourcePosition, changes: u64, source_ms: Millis) -> Mark {
    let counts = [TableCount { table: TableHash::of("d.t"), name: "d.t".into(), changes }].into();
    Mark::End(TransactionEnd { id, commit, name: "its name".into(), source_ms, counts }.into())
}

impl Story {
    /// The topics have been read by themselves up to a record of this date, or not at all if it is 0.
    fn new(record_ms: Millis) -> Self {
        Self::of_topics(&["table", "transaction"], record_ms)
    }

    fn of_topics(names: &[&str], record_ms: Millis) -> Self {
        let topics = names.iter().map(|name| ((*name).to_owned(), TopicPlace::default()));
        let ledger = PartitionLedger { record_ms, ..PartitionLedger::default() };
        let standing = Standing::resume(None, topics.collect(), [&ledger].into_iter(), record_ms);
        let cutter = Cutter::new(standing, &vec![vec![&ledger]; names.len()], 0);
        Self { cutter, next: vec![Offset::ZERO; names.len()], now_ms: record_ms + 10 }
    }

    fn read(&mut self, topic: usize, mark: Mark) {
        self.read_keyed(topic, 0, mark);
    }

    fn read_keyed(&mut self, topic: usize, key_hash: u64, mark: Mark) {
        let offset = self.next[topic];
        self.next[topic] += 1;
        self.now_ms += 1;
        let span = Span { range: OffsetRange::new(offset, offset + 1), ..Span::default() };
        self.cutter.read(
            topic,
            vec![Marked { partition: 0, offset, dated_ms: self.now_ms, key_hash, mark }],
            &[span],
            self.now_ms,
        );
    }

    fn commit(&mut self, number: u64, position: u64, source_ms: Millis) {
        self.read(ENDS, Mark::Begin(gtid(number), source_ms));
        self.read(TABLE, Mark::Change(change(gtid(number), 1, position, source_ms)));
        self.read(ENDS, end(gtid(number), gtid(number), 1, source_ms));
    }

    fn fall_quiet(&mut self) {
        self.now_ms += 10;
        for (topic, next) in self.next.iter().enumerate() {
            self.cutter.see_end(topic, 0, *next, self.now_ms);
        }
        self.cutter.advance(self.now_ms);
    }

    /// Goes on with a new cutter, from the standing of a cut that has everything read so far.
    fn restart(&mut self, standing: Standing) {
        let ledger_at = |&head| PartitionLedger { head, ..PartitionLedger::default() };
        let ledgers: Vec<_> = self.next.iter().map(ledger_at).collect();
        let by_topic: Vec<_> = ledgers.iter().map(|ledger| vec![ledger]).collect();
        self.cutter = Cutter::new(standing, &by_topic, 0);
    }

    /// After a quiet moment: where the table's topic is cut, and how many of its records are left out.
    fn cut(&mut self) -> (Option<i64>, i64) {
        self.fall_quiet();
        let cut = self.cutter.take().topics.swap_remove(TABLE);
        let left_out =
            cut.corrections.iter().filter(|it| it.dated_ms.is_none()).map(|it| it.range.len()).sum();
        (cut.heads.get(&0).map(|head| head.0), left_out)
    }
}

#[test]
fn changes_after_a_failover_are_not_taken_for_older_than_a_truncate_on_the_old_server() {
    let mut story = Story::new(0);
    let truncate =
        TransactionPart { evidence: Evidence::Alone, is_truncate: true, ..change(gtid(1), 1, 120, 5) };
    story.read(TABLE, Mark::Change(truncate));
    story.commit(2, 3, 6);
    assert_eq!(story.cut(), (Some(2), 0));
}

#[test]
fn copies_from_before_the_first_gtid_are_left_out_with_the_rest() {
    let mut story = Story::new(0);
    story.commit(1000, 10, 5);
    assert_eq!(story.cut(), (Some(1), 0));
    story.commit(999, 9, 4);
    story.commit(1000, 10, 5);
    assert_eq!(story.cut(), (Some(3), 2));
}

#[test]
fn changes_whose_end_cannot_be_read_are_read_again_and_applied_in_doubt() {
    let tell = |story: &mut Story| {
        story.read(TABLE, Mark::Change(change(gtid(1), 1, 10, 5)));
        story.read(ENDS, Mark::Unreadable);
    };
    let mut first = Story::new(0);
    let mut second = Story::new(0);
    tell(&mut first);
    assert!(first.cutter.must_start_again());
    second.cutter.learn_from(first.cutter);
    tell(&mut second);
    second.cutter.advance(0);
    assert!(!second.cutter.must_start_again());
    assert_eq!((second.cutter.held().beyond, second.cutter.doubt()), (0, Some(Reason::Starting)));
}

#[test]
fn a_start_within_a_transaction_is_in_doubt_until_a_later_one_has_been_counted() {
    let mut story = Story::new(100);
    story.read(TABLE, Mark::Change(change(gtid(1), 2, 10, 5)));
    assert_eq!((story.cut(), story.cutter.doubt()), ((None, 0), Some(Reason::Starting)));
    story.read(ENDS, end(gtid(1), gtid(1), 2, 5));
    assert_eq!((story.cut(), story.cutter.doubt()), ((Some(1), 0), Some(Reason::Starting)));
    story.commit(2, 11, 6);
    assert_eq!((story.cut(), story.cutter.doubt()), ((Some(2), 0), None));
}

#[test]
fn a_transaction_that_is_sent_again_ends_no_doubt_while_part_of_a_later_one_is_applied() {
    let mut story = Story::new(100);
    story.now_ms = 99;
    story.read(TABLE, Mark::Change(change(gtid(2), 1, 11, 6)));
    // The connector has crashed, and lost every BEGIN and END.
    story.now_ms = 200;
    for (number, doubt) in [(1, Some(Reason::Starting)), (2, Some(Reason::Starting)), (3, None)] {
        story.commit(number, 9 + number, 4 + number as Millis);
        story.fall_quiet();
        assert_eq!(story.cutter.doubt(), doubt);
    }
}

#[test]
fn a_repeated_batch_that_begins_with_a_tombstone_deletes_no_row_that_has_come_back() {
    const RETURNING: u64 = 1;
    const OTHER: u64 = 2;
    let part =
        |number, is_delete| Mark::Change(TransactionPart { is_delete, ..change(gtid(1), number, number, 5) });
    for (last_key, is_last_a_delete) in [(RETURNING, false), (OTHER, false), (OTHER, true)] {
        let mut story = Story::new(0);
        story.read_keyed(TABLE, RETURNING, part(1, true));
        for _ in 0..2 {
            story.read_keyed(TABLE, RETURNING, Mark::Tombstone);
            story.read_keyed(TABLE, RETURNING, part(2, false));
            story.read_keyed(TABLE, last_key, part(3, is_last_a_delete));
        }
        story.read(ENDS, end(gtid(1), gtid(1), 3, 5));
        assert_eq!(story.cut(), (Some(7), 3));
    }
}

#[test]
fn a_repeated_tombstone_does_not_go_with_a_later_delete_of_its_key() {
    let mut story = Story::new(0);
    story.now_ms = 100;
    story.read(TABLE, Mark::Change(TransactionPart { is_delete: true, ..change(gtid(1), 1, 1, 5) }));
    story.read(TABLE, Mark::Tombstone);
    story.read(ENDS, end(gtid(1), gtid(1), 1, 5));
    // With this date, a truncate between the two deletes would report it as discarded.
    story.now_ms = 50;
    story.read(TABLE, Mark::Tombstone);
    story.now_ms = 200;
    assert_eq!(story.cut(), (Some(3), 1));
}

#[test]
fn a_repeated_batch_that_comes_late_is_applied_whole_if_its_first_change_is_waived() {
    let mut story = Story::new(100);
    story.commit(2, 11, 6);
    assert_eq!((story.cut(), story.cutter.doubt()), ((Some(1), 0), None));
    let now_ms = story.now_ms;
    for (number, dated_ms) in [(1, 100), (2, 112)] {
        story.now_ms = dated_ms - 1;
        story.read(TABLE, Mark::Change(change(gtid(number), 1, 9 + number, 4 + number as Millis)));
        story.cutter.advance(now_ms);
    }
    story.now_ms = now_ms;
    assert_eq!((story.cut(), story.cutter.doubt()), ((Some(3), 0), Some(Reason::Starting)));
    story.commit(3, 12, 7);
    assert_eq!((story.cut(), story.cutter.doubt()), ((Some(4), 0), None));
}

fn snapshot_row(position: u64) -> Mark {
    Mark::Snapshot(SnapshotRow { position, stage: SnapshotStage::Last })
}

#[test]
fn a_change_that_is_repeated_in_one_batch_with_a_snapshot_row_is_applied_again_in_the_same_cut() {
    let mut story = Story::new(0);
    let send_batch = |story: &mut Story, between: &dyn Fn(&mut Story)| {
        story.now_ms = 10;
        story.read(TABLE, INCREMENTAL_ROW);
        between(story);
        story.read(TABLE, Mark::Change(change(gtid(1), 1, 10, 5)));
    };
    send_batch(&mut story, &|_| {});
    story.read(ENDS, end(gtid(1), gtid(1), 1, 5));
    assert_eq!(story.cut(), (Some(2), 0));
    send_batch(&mut story, &|story| assert!(story.cutter.take().topics[TABLE].heads.is_empty()));
    assert_eq!(story.cut(), (Some(4), 0));
}

#[test]
fn a_restarted_connectors_copies_are_left_out_also_just_after_a_snapshot_row() {
    let mut story = Story::new(0);
    story.commit(1, 10, 5);
    story.read(TABLE, INCREMENTAL_ROW);
    story.commit(1, 10, 5);
    assert_eq!(story.cut(), (Some(3), 1));
}

#[test]
fn a_restarted_connectors_copy_is_left_out_also_when_it_is_repeated_with_a_snapshot_row_behind_it() {
    let mut story = Story::new(0);
    story.commit(1, 10, 5);
    story.fall_quiet();
    for _ in 0..2 {
        story.now_ms = 1000;
        story.read(TABLE, Mark::Change(change(gtid(1), 1, 10, 5)));
        story.read(TABLE, INCREMENTAL_ROW);
    }
    assert_eq!(story.cut(), (Some(5), 2));
}

#[test]
fn a_cut_is_dated_by_the_records_up_to_it_and_not_by_those_that_were_read_with_them() {
    let mut story = Story::new(0);
    story.commit(1, 10, 5);
    story.read(TABLE, Mark::Change(change(gtid(2), 1, 11, 6)));
    let cut_ms = story.now_ms;
    story.now_ms += 1000;
    story.read(TABLE, Mark::Change(change(gtid(2), 2, 12, 6)));
    story.fall_quiet();
    assert_eq!(story.cutter.take().topics[TABLE].newest_ms, [(0, cut_ms)].into());
}

#[test]
fn a_second_snapshot_is_noticed_even_if_the_first_was_whole_and_transactions_followed() {
    let mut story = Story::new(0);
    story.read(TABLE, snapshot_row(10));
    story.commit(1, 11, 5);
    assert_eq!(story.cutter.take().suspicion, None);
    assert_eq!((story.cut(), story.cutter.doubt()), ((Some(2), 0), None));
    story.read(TABLE, snapshot_row(500));
    assert_eq!(story.cutter.take().suspicion, Some(SuspicionKind::SnapshotRestarted));
    assert_eq!(story.cutter.take().suspicion, None);
    // It is said again once all of the snapshot's tables exist.
    story.fall_quiet();
    assert_eq!(story.cutter.take().suspicion, Some(SuspicionKind::SnapshotRestarted));
}

#[test]
fn a_snapshot_after_a_transaction_is_a_second_one_whichever_is_read_first() {
    let early_end = (ENDS, 10, end(gtid(1), gtid(1), 0, 5));
    let late_row = (TABLE, 60_000, snapshot_row(500));
    for order in [[&early_end, &late_row], [&late_row, &early_end]] {
        let mut story = Story::new(0);
        for (topic, dated_ms, mark) in order {
            story.now_ms = *dated_ms;
            story.read(*topic, mark.clone());
        }
        assert_eq!(story.cutter.take().suspicion, Some(SuspicionKind::SnapshotRestarted));
    }
}

#[test]
fn a_new_transaction_with_an_old_position_or_the_id_of_another_stops_the_group() {
    let (xid, lsn) = (|n| Series::XID.at(n), |n| Series::LSN.at(n));
    for second in [end(xid(2), lsn(50), 0, 6), end(xid(1), lsn(200), 0, 6)] {
        let mut story = Story::new(0);
        story.read(ENDS, end(xid(1), lsn(100), 0, 5));
        story.read(ENDS, second);
        assert_eq!(story.cutter.fault(), Some(&Fault::WentBack { transaction: "its name".into() }));
    }
}

//! Truncates that are dated before a change that they must erase.

use super::{ENDS, OTHER_TABLE, Story, TABLE, change, end, gtid};
use crate::model::{Evidence, Mark, Millis, Suspicion, SuspicionKind, TableHash, TransactionPart};
use crate::policy::ledger::group::{Reason, reasons};

fn truncate_of(table: &str) -> TransactionPart {
    TransactionPart { is_truncate: true, table: TableHash::of(table), ..change(gtid(1), 2, 11, 5) }
}

fn early_truncate() -> Mark {
    Mark::Change(truncate_of("d.t"))
}

/// One transaction, whose truncate is dated before the change that it must erase.
fn story_of_early_truncate(read_before_ms: Millis) -> Story {
    let mut story = Story::new(read_before_ms);
    story.now_ms = 200;
    story.read(TABLE, Mark::Change(change(gtid(1), 1, 10, 5)));
    story.now_ms = 150;
    story.read(ENDS, Mark::Begin(gtid(1), 5));
    story.read(TABLE, early_truncate());
    story.now_ms = 300;
    story.read(ENDS, end(gtid(1), gtid(1), 2, 5));
    story
}

#[test]
fn an_early_truncate_is_redated_only_in_a_group_that_leaves_copies_out() {
    for (read_before_ms, is_redated) in [(0, true), (100, false)] {
        let mut story = story_of_early_truncate(read_before_ms);
        story.fall_quiet();
        let cut = story.cutter.take().topics.swap_remove(TABLE);
        assert_eq!((cut.heads.len(), !cut.corrections.is_empty()), (1, is_redated));
    }
}

/// Lets a later transaction end the group's doubt, and tells whether it then warns of a truncate.
fn is_reported(mut story: Story) -> bool {
    story.fall_quiet();
    story.commit(9, 90, 400);
    story.fall_quiet();
    assert_eq!(story.cutter.doubt(), None);
    story.cutter.take().suspicion == Some(SuspicionKind::TruncateOutOfOrder)
}

/// The early truncate has been passed, but the partitions have not been read far enough for the group to count again.
fn story_of_starting_group() -> Story {
    let mut story = story_of_early_truncate(100);
    story.cutter.advance(0);
    story
}

#[test]
fn an_early_truncate_in_a_starting_group_is_reported_unless_its_own_copy_is_applied() {
    assert!(is_reported(story_of_starting_group()));

    let excluded = TransactionPart { is_excluded: true, ..truncate_of("d.t") };
    for (copy, is_warned) in [(truncate_of("d.t"), false), (truncate_of("d.other"), true), (excluded, false)]
    {
        let mut story = story_of_starting_group();
        story.read(TABLE, Mark::Change(copy));
        assert_eq!(is_reported(story), is_warned);
    }
}

#[test]
fn a_copy_that_is_waived_makes_up_for_an_early_truncate() {
    let mut story = story_of_starting_group();
    story.now_ms = 350;
    story.read(ENDS, Mark::Unreadable);
    story.now_ms = 340;
    story.read(TABLE, early_truncate());
    story.now_ms = 360;
    assert!(!is_reported(story));
}

#[test]
fn an_early_truncate_is_reported_if_its_copy_was_left_out_before_the_group_lost_count() {
    for cause in [Mark::Unmarked, Mark::Unreadable] {
        let mut story = story_of_early_truncate(0);
        story.read(TABLE, early_truncate());
        story.read(TABLE, cause);
        assert!(is_reported(story));
    }
}

#[test]
fn a_truncate_that_is_dated_before_an_earlier_transaction_is_reported() {
    let mut story = Story::new(100);
    story.now_ms = 200;
    story.commit(1, 10, 5);
    story.now_ms = 150;
    story.read(TABLE, Mark::Change(TransactionPart { is_truncate: true, ..change(gtid(2), 1, 11, 6) }));
    story.now_ms = 300;
    story.read(ENDS, end(gtid(2), gtid(2), 1, 6));
    assert!(is_reported(story));
}

#[test]
fn a_truncate_may_be_dated_before_an_earlier_change_in_a_partition_that_lacks_its_table() {
    let tell = |table, truncating| {
        let mut story = Story::of_topics(&["table", "transaction", "users"], 100);
        story.now_ms = 200;
        let earlier = TransactionPart { table: TableHash::of(table), ..change(gtid(1), 1, 10, 5) };
        story.read(OTHER_TABLE, Mark::Change(earlier));
        let mut counted = u64::from(table == "d.t");
        if truncating != gtid(1) {
            story.read(ENDS, end(gtid(1), gtid(1), counted, 5));
            counted = 0;
        }
        story.now_ms = 150;
        let truncate = TransactionPart { is_truncate: true, ..change(truncating, counted + 1, 11, 5) };
        story.read(TABLE, Mark::Change(truncate));
        story.now_ms = 300;
        story.read(ENDS, end(truncating, truncating, counted + 1, 5));
        story
    };
    for truncating in [gtid(1), gtid(2)] {
        assert!(!is_reported(tell("d.users", truncating)));
        assert!(is_reported(tell("d.t", truncating)), "a table may be routed to several topics");
    }
}

/// The clock steps back and a BEGIN cannot be read, so the truncate of that transaction keeps this date.
fn is_waived_truncate_reported(mut story: Story, dated_ms: Millis) -> bool {
    story.now_ms = dated_ms - 10;
    story.read(ENDS, Mark::Unreadable);
    story.now_ms = dated_ms;
    story.read(TABLE, Mark::Change(TransactionPart { is_truncate: true, ..change(gtid(3), 1, 30, 7) }));
    story.now_ms = 310;
    story.read(ENDS, end(gtid(3), gtid(3), 1, 7));
    is_reported(story)
}

#[test]
fn a_truncate_is_compared_with_the_date_that_an_earlier_change_was_given() {
    for (truncated_ms, is_warned) in [(150, true), (250, false)] {
        let mut story = Story::of_topics(&["table", "transaction", "users"], 0);
        story.now_ms = 100;
        story.read(TABLE, Mark::Change(change(gtid(2), 1, 20, 6)));
        // This truncate commits first, so the change above counts as dated no earlier than it.
        story.now_ms = 200;
        let of_users = TransactionPart { evidence: Evidence::Numbered(1), ..truncate_of("d.users") };
        story.read(OTHER_TABLE, Mark::Change(of_users));
        story.read(ENDS, end(gtid(1), gtid(1), 0, 5));
        story.read(ENDS, end(gtid(2), gtid(2), 1, 6));
        story.fall_quiet();
        let corrections = story.cutter.take().topics.swap_remove(TABLE).corrections;
        assert_eq!(corrections.iter().map(|it| it.dated_ms).collect::<Vec<_>>(), [Some(201)]);
        assert_eq!(is_waived_truncate_reported(story, truncated_ms), is_warned);
    }
}

#[test]
fn a_truncate_is_compared_with_the_changes_from_before_a_restart() {
    for (truncated_ms, is_warned) in [(150, true), (250, false)] {
        let mut story = Story::new(0);
        story.now_ms = 200;
        story.commit(2, 20, 6);
        story.fall_quiet();
        let cut = story.cutter.take();
        story.restart(cut.standing);
        assert_eq!(is_waived_truncate_reported(story, truncated_ms), is_warned);
    }
}

#[test]
fn a_reported_truncate_makes_its_group_incomplete() {
    let suspicion = Suspicion::of_table(SuspicionKind::TruncateOutOfOrder);
    assert_eq!(reasons(None, [].into_iter(), [&suspicion].into_iter()), [Reason::Incomplete].into());
}

/// A truncate is applied as it should be. Its copy, which is dated 201, is left out. Then the group loses count, and
/// reads these changes from a partition that lags.
fn story_of_left_out_copy(lagging: &[(Millis, TransactionPart)]) -> Story {
    let mut story = Story::new(0);
    story.read(ENDS, Mark::Begin(gtid(1), 5));
    story.read(TABLE, Mark::Change(change(gtid(1), 1, 10, 5)));
    story.read(TABLE, early_truncate());
    story.read(ENDS, end(gtid(1), gtid(1), 2, 5));
    story.fall_quiet();
    story.now_ms = 200;
    story.read(TABLE, early_truncate());
    story.read(TABLE, Mark::Unmarked);
    for &(sent_ms, part) in lagging {
        story.now_ms = sent_ms;
        story.read(TABLE, Mark::Change(part));
    }
    story.now_ms = 300;
    story
}

#[test]
fn a_copy_of_a_change_is_reported_if_the_copy_of_its_truncate_was_left_out() {
    let insert = change(gtid(1), 1, 10, 5);
    assert!(is_reported(story_of_left_out_copy(&[(190, insert)])));
    assert!(!is_reported(story_of_left_out_copy(&[])));
    let with_truncate = [(190, insert), (200, truncate_of("d.t"))];
    assert!(!is_reported(story_of_left_out_copy(&with_truncate)), "the copy was read again");
}

#[test]
fn a_left_out_copy_does_not_matter_to_later_changes_or_to_a_table_that_is_added() {
    let insert = change(gtid(1), 1, 10, 5);
    assert!(!is_reported(story_of_left_out_copy(&[(250, insert)])));
    let to_new_table = TransactionPart { table: TableHash::of("d.new"), ..insert };
    assert!(!is_reported(story_of_left_out_copy(&[(190, to_new_table)])));
}

#[test]
fn a_left_out_copy_matters_to_a_counted_change_unless_a_later_truncate_erases_it() {
    for is_truncated_again in [false, true] {
        let mut story = story_of_left_out_copy(&[(190, change(gtid(2), 1, 20, 6))]);
        story.read(ENDS, end(gtid(2), gtid(2), 1, 6));
        if is_truncated_again {
            story.read(
                TABLE,
                Mark::Change(TransactionPart { is_truncate: true, ..change(gtid(3), 1, 30, 7) }),
            );
            story.read(ENDS, end(gtid(3), gtid(3), 1, 7));
        }
        assert_eq!(is_reported(story), !is_truncated_again);
    }
}

//! Truncates that are dated before a change that they must erase.

use super::{ENDS, Story, TABLE, change, end, gtid};
use crate::model::{Mark, Millis, SuspicionKind, TableHash, TransactionPart};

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
    story.commit(2, 12, 400);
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
    for (copy, is_warned) in [(truncate_of("d.t"), false), (truncate_of("d.other"), true), (excluded, true)] {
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
fn a_copy_of_a_change_is_reported_if_it_is_applied_although_the_copy_of_its_truncate_was_left_out() {
    for has_late_copy in [true, false] {
        let insert = Mark::Change(change(gtid(1), 1, 10, 5));
        let mut story = Story::new(0);
        story.read(ENDS, Mark::Begin(gtid(1), 5));
        story.read(TABLE, insert.clone());
        story.read(TABLE, early_truncate());
        story.read(ENDS, end(gtid(1), gtid(1), 2, 5));
        story.fall_quiet();
        story.now_ms = 200;
        story.read(TABLE, early_truncate());
        story.read(TABLE, Mark::Unmarked);
        if has_late_copy {
            // As if it were in another partition, which is read later.
            story.now_ms = 190;
            story.read(TABLE, insert);
        }
        story.now_ms = 300;
        assert_eq!(is_reported(story), has_late_copy);
    }
}

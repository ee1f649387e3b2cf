//! A PostgreSQL transaction that restarted connectors number anew.

use std::ops::RangeInclusive;

use super::{ENDS, Story, TABLE, change, end};
use crate::model::{Mark, Millis, Series, SuspicionKind, TransactionEnd, TransactionPart};

const COMMITTED_MS: Millis = 6;

/// Each life of the connector sends a range of the transaction's changes, by their original numbers. The last life
/// also sends the END. `position_of` gives a change's position by that number.
fn tell(story: &mut Story, lives: &[RangeInclusive<u64>], position_of: fn(u64) -> u64) {
    let (xid, commit) = (Series::XID.at(2), Series::LSN.at(1000));
    let previous = TransactionEnd {
        id: Series::XID.at(1),
        commit: Series::LSN.at(900),
        name: "the previous one".into(),
        source_ms: COMMITTED_MS - 1,
        counts: [].into(),
    };
    for life in lives {
        story.now_ms += 1000;
        story.read(ENDS, Mark::End(previous.clone().into()));
        story.read(ENDS, Mark::Begin(Series::LSN.at(1), COMMITTED_MS));
        for (number, original) in (1..).zip(life.clone()) {
            let part = change(xid, number, position_of(original), COMMITTED_MS);
            story.read(TABLE, Mark::Change(TransactionPart { commit, ..part }));
        }
    }
    story.read(ENDS, end(xid, commit, lives.last().unwrap().clone().count() as u64, COMMITTED_MS));
}

/// Reads the lives as often as the cutter asks for it.
fn read_to_the_end(lives: &[RangeInclusive<u64>], position_of: fn(u64) -> u64) -> Story {
    let mut story = Story::new(0);
    for _ in 0..2 * lives.len() {
        tell(&mut story, lives, position_of);
        story.fall_quiet();
        if !story.cutter.must_start_again() {
            return story;
        }
        let earlier = std::mem::replace(&mut story, Story::new(0));
        story.cutter.learn_from(earlier.cutter);
    }
    panic!("each restart may take two more readings, and no more");
}

#[test]
fn every_change_is_applied_once_wherever_each_restart_resumes() {
    let stories = [
        // With and without copies.
        vec![1..=70, 66..=100],
        vec![1..=70, 71..=100],
        vec![1..=70, 1..=100],
        vec![1..=40, 31..=80, 75..=100],
        vec![1..=40, 31..=80, 31..=100],
        // The stored offset has gone back to one of the empty copies.
        vec![1..=40, 31..=80, 1..=100],
    ];
    for lives in stories {
        let sent = lives.iter().cloned().flatten().count() as i64;
        let mut story = read_to_the_end(&lives, |number| number);
        assert_eq!(story.cut(), (Some(sent), sent - 100), "{lives:?}");
    }
}

#[test]
fn tables_are_suspect_if_the_change_that_it_resumes_at_cannot_be_told_from_others() {
    // No record has a key, and a COPY has written ten rows at each position.
    let mut story = read_to_the_end(&[1..=70, 35..=100], |number| number.div_ceil(10));
    assert_eq!(story.cutter.take().suspicion, Some(SuspicionKind::TransactionIncomplete));
}

#[test]
fn an_end_that_may_count_only_the_rest_is_not_believed_until_every_partition_has_been_read() {
    let mut story = Story::new(0);
    tell(&mut story, &[1..=3, 1..=3], |number| number);
    story.cutter.advance(story.now_ms);
    assert!(story.cutter.take().topics[TABLE].heads.is_empty());
    assert_eq!(story.cut(), (Some(6), 3));
}

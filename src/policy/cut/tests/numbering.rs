//! A PostgreSQL transaction that restarted connectors number anew.

use std::ops::RangeInclusive;

use super::{ENDS, Story, TABLE, change, end};
use crate::model::{Mark, Millis, Series, SuspicionKind, TransactionEnd, TransactionPart};

const COMMITTED_MS: Millis = 6;

fn empty_end(xid: u64, lsn: u64) -> Mark {
    let id = Series::XID.at(xid);
    let commit = Series::LSN.at(lsn);
    Mark::End(
        TransactionEnd { id, commit, name: "".into(), source_ms: COMMITTED_MS, counts: [].into() }.into(),
    )
}

fn own_change(number: u64, position: u64) -> Mark {
    let part = change(Series::XID.at(2), number, position, COMMITTED_MS);
    Mark::Change(TransactionPart { commit: Series::LSN.at(901), ..part })
}

fn own_end(changes: u64) -> Mark {
    end(Series::XID.at(2), Series::LSN.at(1000), changes, COMMITTED_MS)
}

/// The connector starts, and sends what comes before the transaction's changes.
fn begin_life(story: &mut Story) {
    story.now_ms += 1000;
    // That transaction committed while this one was open, and in the same millisecond.
    story.read(ENDS, empty_end(1, 900));
    story.read(ENDS, Mark::Begin(Series::LSN.at(1), COMMITTED_MS));
}

/// Each life of the connector sends a range of the transaction's changes, by their original numbers. The last life
/// also sends the END. `position_of` gives a change's position by that number.
fn tell(story: &mut Story, lives: &[RangeInclusive<u64>], position_of: fn(u64) -> u64) {
    for life in lives {
        begin_life(story);
        for (number, original) in (1..).zip(life.clone()) {
            story.read(TABLE, own_change(number, position_of(original)));
            // Brokers may date the records behind the first a little before it.
            story.now_ms -= if number == 1 { 50 } else { 0 };
        }
    }
    story.read(ENDS, own_end(lives.last().unwrap().clone().count() as u64));
}

/// Reads the lives as often as the cutter asks for it.
fn read_to_the_end(lives: &[RangeInclusive<u64>], position_of: fn(u64) -> u64) -> Story {
    let mut story = Story::new(0);
    for _ in 0..2 * lives.len() {
        tell(&mut story, lives, position_of);
        story.now_ms += 1000;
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
    for lives in [[1..=70, 35..=100], [1..=31, 32..=100]] {
        let mut story = read_to_the_end(&lives, |number| number.div_ceil(10));
        assert_eq!(story.cutter.take().suspicion, Some(SuspicionKind::TransactionIncomplete));
    }
}

#[test]
fn an_end_that_may_count_only_the_rest_waits_for_every_partition_also_after_a_cut_has_passed_the_restart() {
    let mut story = Story::new(0);
    begin_life(&mut story);
    begin_life(&mut story);
    story.cutter.advance(story.now_ms);
    let cut = story.cutter.take();
    assert_eq!(cut.topics[ENDS].heads[&0], story.next[ENDS]);

    story.restart(cut.standing);
    // The connector had sent all the changes before it stopped, so the END counts none.
    story.read(ENDS, empty_end(2, 1000));
    story.cutter.advance(story.now_ms);
    story.now_ms -= 1000;
    story.read(TABLE, own_change(1, 1));
    story.now_ms += 2000;
    assert_eq!(story.cut(), (Some(1), 0));
}

#[test]
fn a_lost_change_that_is_sent_again_waits_for_every_partition_only_if_it_has_no_key() {
    for (key_hash, waits) in [(7, false), (0, true)] {
        let mut story = Story::new(0);
        story.read_keyed(TABLE, key_hash, own_change(1, 1));
        story.read(ENDS, own_end(2));
        story.now_ms += 1000;
        story.read_keyed(TABLE, key_hash, own_change(2, 2));
        story.cutter.advance(story.now_ms);
        assert_eq!(story.cutter.hold_up().is_some(), waits);
        story.now_ms += 1000;
        assert_eq!(story.cut(), (Some(2), 0));
    }
}

#[test]
fn no_lane_is_ahead_while_the_count_needs_it_to_be_read_further() {
    let mut story = Story::new(0);
    story.read(TABLE, own_change(1, 1));
    story.read(ENDS, own_end(2));
    story.read(ENDS, empty_end(3, 1001));
    assert_eq!(story.cutter.leads().len(), 1);
    story.now_ms += 1000;
    story.read(TABLE, own_change(2, 2));
    assert_eq!(story.cutter.leads().len(), 0);
}

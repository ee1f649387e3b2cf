//! A group's entry in the ledger: the cut that the index stands at.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::progress::Progress;
use super::reason::Reason;
use super::trust::{Trust, Unblocked};
use crate::model::{Millis, Offset, Series, SourcePosition, TopicNumber};
use crate::policy::ledger::partition::PartitionLedger;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupEntry {
    pub standing: Standing,
    /// What readers of the index are told.
    pub is_consistent: bool,
}

/// Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// Rises with each change, so that a cut is written only on top of the one that it was made from.
    pub revision: u64,
    /// Where the cut left each of the group's topics. Anything else that moves a topic makes the cut void.
    pub topics: BTreeMap<String, TopicPlace>,
    /// The topics that have left the group, so that one which comes back is not taken for new.
    pub former: BTreeMap<String, TopicPlace>,
    pub progress: Progress,
    pub trust: Trust,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicPlace {
    pub number: TopicNumber,
    /// The sum of its partitions' heads, which only rise.
    pub heads: i64,
}

impl TopicPlace {
    pub fn of<'a>(number: TopicNumber, ledgers: impl Iterator<Item = &'a PartitionLedger>) -> Self {
        Self { number, heads: ledgers.map(|ledger| ledger.head.0).sum() }
    }
}

impl Standing {
    /// The standing to go on from, given the stored one, where the topics are now, and their partitions' ledgers.
    pub fn resume<'a>(
        stored: Option<&Self>,
        topics: BTreeMap<String, TopicPlace>,
        ledgers: impl Iterator<Item = &'a PartitionLedger>,
        now: Millis,
    ) -> Self {
        let ledgers: Vec<_> = ledgers.collect();
        // A partition that began late, or was restored from the archive, has no date for what lies before its head.
        let or_now = |ledger: &PartitionLedger, ms: Millis| {
            if ledger.record_ms == 0 && ledger.head > Offset::ZERO { now } else { ms }
        };
        let read_ms = ledgers.iter().map(|ledger| or_now(ledger, ledger.record_ms)).max().unwrap_or(0);
        let mut standing = match stored {
            Some(stored) => stored.moved_to(topics, read_ms),
            None => Self { topics, trust: Trust::joining(read_ms), ..Self::default() },
        };
        if !standing.trust.is_counted() {
            let newest =
                |ledger: &&PartitionLedger| or_now(ledger, ledger.newest_source_ms.max(ledger.source_ms));
            let source_ms = ledgers.iter().map(newest).max().unwrap_or(0);
            standing.trust.see_uncounted(source_ms, read_ms);
        }
        standing
    }

    /// This standing with its topics at these places, before which no record is dated after `read_ms`.
    fn moved_to(&self, topics: BTreeMap<String, TopicPlace>, read_ms: Millis) -> Self {
        let mut standing = self.clone();
        standing.former.append(&mut standing.topics);
        for (name, place) in &topics {
            // A new member's table lacks the transactions that were passed without it, until its lanes catch up.
            if !self.topics.contains_key(name) && standing.trust.has_passed_over(name) {
                standing.trust.raise(Reason::Starting, read_ms.max(1));
                standing.trust.stop_counting(read_ms);
            }
            match standing.former.remove(name) {
                Some(known) if known == *place => {}
                // TiCDC sends no END, so nothing tells whether a new topic had changes in the passed transactions.
                None if place.heads == 0 && standing.trust.has_watermarks => {
                    standing.trust.stop_counting(read_ms)
                }
                None if place.heads == 0 => {}
                _ => standing.trust.waive(read_ms.max(1)),
            }
        }
        Self { topics, ..standing }
    }

    /// Passes every transaction that has been produced by now without counting it, and forgets the source's
    /// positions, which may have gone back.
    pub fn unblock(&mut self, now: Millis) {
        self.revision += 1;
        self.progress.reached = Default::default();
        self.trust.waive(now);
        self.trust.unblocked =
            Some(Unblocked { at_ms: self.trust.waived_ms, source_ms: self.progress.source_ms });
    }

    pub fn doubt(&self) -> Option<Reason> {
        self.trust.doubt.map(|doubt| doubt.reason)
    }

    /// Whether every transaction up to a position is in the index. `None` if the group has passed none of its series.
    pub fn has_applied(&self, position: SourcePosition) -> Option<bool> {
        let highest = self.progress.reached.highest(position.series)?;
        Some(highest >= position.number && (self.trust.is_counted() || self.trust.doubt.is_none()))
    }

    /// Whether the source is known to number its transactions in another way altogether.
    pub fn is_foreign(&self, position: SourcePosition) -> bool {
        let has = |series| self.progress.reached.highest(series).is_some();
        let is_of_mysql = position.series.is_gtid() || position.series == Series::BINLOG;
        let may_be_mysql = !has(Series::LSN) && !has(Series::TSO);
        self.progress.position.is_some() && !has(position.series) && !(is_of_mysql && may_be_mysql)
    }
}

//! Checks what was observed against the promises. It knows the log, the ledger's JSON and the files' columns,
//! and nothing of how Freshet works.

mod archive;
mod lag;
mod rows;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use crate::orders::log::Change;
use crate::orders::observe::{Ledger, Reading, holds};
use crate::scrape::{Scrape, check_memory};
use crate::verdict::Verdict;

pub struct History {
    pub log: BTreeMap<i32, Vec<Change>>,
    pub ends: BTreeMap<i32, i64>,
    pub deleted_to: BTreeMap<i32, i64>,
    pub acked_ms: HashMap<i64, i64>,
    /// The last is from after everything has healed and drained.
    pub readings: Vec<Reading>,
    pub scrapes: Vec<Scrape>,
    /// Each row at the end, as `id|seq|body`.
    pub table: Vec<String>,
    pub store: PathBuf,
    /// The archive need not have every change from before this time.
    pub expired_ms: Option<i64>,
}

impl History {
    fn last(&self) -> &BTreeMap<i32, Ledger> {
        &self.readings.last().unwrap().ledgers
    }

    fn is_lost(&self, change: &Change) -> bool {
        self.last().get(&change.partition).is_some_and(|ledger| holds(&ledger.lost, change.offset))
    }

    pub fn check(&self, verdict: &mut Verdict) {
        rows::check(self, verdict);
        self.check_offsets(verdict);
        archive::check(self, verdict);
        lag::check(self, verdict);
        check_memory(&self.scrapes, verdict);
    }

    fn check_offsets(&self, verdict: &mut Verdict) {
        for (partition, end) in &self.ends {
            let ledger = self.last().get(partition).cloned().unwrap_or_default();
            let deleted_to = self.deleted_to.get(partition).copied().unwrap_or(0);
            let is_whole = ledger.start == 0 && ledger.head == *end && ledger.gaps.is_empty();
            let was_deleted =
                ledger.lost.iter().chain(&ledger.not_archived).all(|range| range.end <= deleted_to);
            verdict.require(is_whole && was_deleted, || {
                format!(
                    "offsets: partition {partition} holds {deleted_to}..{end}, and its ledger is {ledger:?}"
                )
            });
            verdict.count("jumps", ledger.jumps);
            verdict.count("lost ranges", ledger.lost.len() as u64);
            verdict.count("changes", self.log[partition].len() as u64);
        }
    }
}

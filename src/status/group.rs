//! The facts about each group of topics that are applied in whole transactions.

use serde::Serialize;

use crate::model::Millis;
use crate::policy::ledger::group::Reason;
use crate::policy::ledger::view::LedgerView;

/// The field names are public. Add to them, but keep them.
#[derive(Debug, Serialize)]
pub struct GroupStatus {
    pub transaction_topic: String,
    /// All of the group's topics, the transaction topic included.
    pub topics: Vec<String>,
    /// This and `source_time_ms` are those of the last transaction in the index.
    pub source_position: Option<String>,
    pub source_time_ms: Option<Millis>,
    pub is_consistent: bool,
    pub inconsistency: Vec<Inconsistency>,
    /// The topics that have stopped or failed, and the transaction topic if it is removed. No transaction is applied until all of them run.
    pub held_by: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Inconsistency {
    pub reason: Reason,
    pub cause: &'static str,
}

impl GroupStatus {
    pub fn all(view: &LedgerView) -> Vec<Self> {
        let groups = view.groups.iter().map(|(leader, entry)| {
            let standing = &entry.standing;
            let reasons = view.inconsistency(standing);
            Self {
                transaction_topic: leader.clone(),
                topics: standing.topics.keys().cloned().collect(),
                source_position: standing.progress.position.clone(),
                source_time_ms: Some(standing.progress.source_ms).filter(|ms| *ms > 0),
                is_consistent: reasons.is_empty(),
                inconsistency: reasons
                    .into_iter()
                    .map(|reason| Inconsistency { reason, cause: reason.cause() })
                    .collect(),
                held_by: view.halted_members(leader).map(|(name, _)| name.clone()).collect(),
            }
        });
        groups.collect()
    }
}

//! Why a group's tables may not be a state that the source had.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{Suspicion, SuspicionKind};
use crate::policy::ledger::partition::PartitionLedger;

/// In rising order of gravity: of two doubts, the graver is the one to tell. The names are stored, and public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Starting,
    Snapshot,
    NoMetadata,
    Gap,
    DeadLetter,
    Lost,
    Incomplete,
}

impl Reason {
    pub const ALL: [Self; 7] = [
        Self::Starting,
        Self::Snapshot,
        Self::NoMetadata,
        Self::Gap,
        Self::DeadLetter,
        Self::Lost,
        Self::Incomplete,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Snapshot => "snapshot",
            Self::NoMetadata => "no_metadata",
            Self::Gap => "gap",
            Self::DeadLetter => "dead_letter",
            Self::Lost => "lost",
            Self::Incomplete => "incomplete",
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Starting => {
                "it has yet to reach a transaction from which every change can be counted. If the source is idle, \
                 commit a change there"
            }
            Self::Snapshot => {
                "a snapshot is being applied. It ends with its last row, or with the next transaction"
            }
            Self::NoMetadata => "some changes do not say which transaction they are of",
            Self::Gap => "a gap is being backfilled",
            Self::DeadLetter => "a bad record has been set aside",
            Self::Lost => "Kafka deleted records before they were read",
            Self::Incomplete => "a table may lack changes, or have rows left over, and is shown as suspect",
        }
    }
}

/// Every reason that holds for a group with this doubt, these partitions, and these suspicions of its tables.
pub fn reasons<'a>(
    doubt: Option<Reason>,
    ledgers: impl Iterator<Item = &'a PartitionLedger>,
    suspicions: impl Iterator<Item = &'a Suspicion>,
) -> BTreeSet<Reason> {
    let mut reasons: BTreeSet<Reason> = doubt.into_iter().collect();
    for ledger in ledgers {
        if !ledger.gaps.is_empty() {
            reasons.insert(Reason::Gap);
        }
        if ledger.dead_letters > 0 {
            reasons.insert(Reason::DeadLetter);
        }
        if ledger.unrepaired().next().is_some() {
            reasons.insert(Reason::Lost);
        }
    }
    use SuspicionKind::{
        RepeatedNearTruncate, SnapshotRestarted, TransactionIncomplete, TruncateDatedAhead,
        TruncateOutOfOrder,
    };
    let mut kinds = suspicions.map(|suspicion| suspicion.kind);
    if kinds.any(|kind| {
        matches!(
            kind,
            TransactionIncomplete
                | SnapshotRestarted
                | TruncateDatedAhead
                | RepeatedNearTruncate
                | TruncateOutOfOrder
        )
    }) {
        reasons.insert(Reason::Incomplete);
    }
    reasons
}

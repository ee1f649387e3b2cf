//! Everything that the scheduler can be told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::activity::Activity;
use super::batch::Chunk;
use super::controller::Phase;
use super::job::{Job, Outcome};
use super::partition::End;
use super::queue::Generation;
use crate::model::{Error, LaneKind, Result};
use crate::policy::ledger::topic::{TopicLedger, TopicMetadata};
use crate::policy::ledger::view::LedgerView;

pub enum Event {
    /// The whole ledger, with what other controllers have done.
    LedgerRead {
        view: Arc<LedgerView>,
        began: Instant,
    },
    /// One topic's ledger, as a command left it.
    TopicChanged {
        topic: String,
        ledger: Box<TopicLedger>,
    },
    /// The properties of any topic may have changed, and so may which topics they select.
    Reloaded,
    /// Every topic in Kafka.
    TopicsListed {
        /// The topics that this controller reads, or that its properties select. A topic that the broker lists but
        /// could not describe has `None`, and the scheduler keeps what it knew of it.
        asked: BTreeMap<String, Option<KafkaTopic>>,
        /// The names of the other topics. A command may have added one of them since the listing began.
        others: BTreeSet<String>,
    },
    /// The answer to an [`Unregistered`](super::Unregistered).
    TopicMeasured {
        topic: String,
        metadata: TopicMetadata,
    },
    /// One round of end offsets, by topic and partition. Those that are left out gave no answer.
    EndsSeen(BTreeMap<String, BTreeMap<i32, End>>),
    /// The group has given these partitions, in answer to a subscription to `subscribed`.
    Assigned {
        partitions: Vec<(String, i32)>,
        subscribed: Vec<String>,
    },
    /// The group has taken these partitions. Nothing is flushed first: a write under way either commits before the
    /// next owner's claim or is fenced by it, and the next owner reads the rest again.
    Revoked(Vec<(String, i32)>),
    /// A reader hands in what it has read. With `halt`, the topic stops once everything read before that error is
    /// written.
    Read {
        topic: String,
        lane: LaneKind,
        generation: Generation,
        chunk: Option<Chunk>,
        halt: Option<Error>,
    },
    JobEnded {
        job: Box<Job>,
        result: Box<Result<Outcome>>,
    },
    /// How something other than a job went, for one topic or for the whole controller.
    Tried {
        topic: Option<String>,
        activity: Activity,
        result: Result<()>,
    },
    /// The controller runs with `--until-caught-up`.
    StopsWhenCaughtUp,
    /// Time has passed. It is sent a few times a second, for the rules on memory.
    Tick,
    Entered(Phase),
    /// The controller cannot go on.
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaTopic {
    /// `None` if the cluster has no topic ids.
    pub id: Option<String>,
    pub partitions: i32,
}

impl KafkaTopic {
    /// A topic never loses a partition, so a listing that has fewer is from a broker that lags.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.id.is_some() && self.id == other.id && self.partitions < other.partitions
    }
}

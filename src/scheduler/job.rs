//! What a worker is given, and what it gives back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::activity::JobKind;
use super::batch::Batch;
use super::now::Now;
use super::partition::Owned;
use super::queue::Generation;
use crate::config::TopicSettings;
use crate::model::{Correction, Error, LaneKind, Offset, OffsetRange, Shape, SuspicionKind, TopicNumber};
use crate::policy::jump::{Oldest, Retention};
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::ledger::group::{GroupEntry, Standing};
use crate::policy::ledger::sweep::{SweepPage, Swept};
use crate::policy::ledger::topic::{JumpRequests, Partitions, TopicLedger, TopicMetadata};
use crate::policy::shaping::Indexing;

/// The answer to a worker that asks for a job.
pub enum Next {
    Run(Box<Job>),
    /// Ask again when woken, and at this time if there is one.
    Wait(Option<Instant>),
    /// The controller is stopping, and has nothing more for this worker.
    Done,
}

/// One piece of work for one topic. It carries all that its worker needs, and goes back to the scheduler in
/// [`Event::JobEnded`](super::Event::JobEnded) however it went.
pub struct Job {
    pub topic: String,
    pub number: TopicNumber,
    pub settings: Arc<TopicSettings>,
    /// The partitions that the job concerns, as they stood when it was handed out. Its transaction must
    /// check that each still has the same epoch.
    pub owned: BTreeMap<i32, Owned>,
    /// Set while Kafka may have partitions that the ledger lacks, which can be for long if the topic has failed. The
    /// stored watermarks then stay where they are.
    pub holds_watermarks: bool,
    /// The transaction topic of the topic's group, if it is in one.
    pub leader: Option<String>,
    pub indexing: Indexing,
    pub task: Task,
    pub began: Now,
}

pub enum Task {
    /// Enters the topic in the ledger, or its new partitions.
    Register(TopicMetadata),
    /// Raises the epoch of these partitions, which fences their last owner.
    Claim(Vec<i32>),
    /// Asks Kafka what the jump decision needs to know about these partitions, given with their stable ends.
    Peek(BTreeMap<i32, Offset>),
    /// Makes that decision, and carries it out.
    Jump(JumpCheck),
    /// Copies the batch's bad records to the dead-letter topic, which must have them before the ledger moves.
    SendDeadLetters(Write),
    Write(Write),
    /// Moves all of a group's heads to a cut, in one transaction.
    Cut(Box<CutWrite>),
    /// Stops the topic on every controller.
    Stop(Error),
    /// Stores watermarks, and seals segments by age.
    Checkpoint,
    /// Deletes notes that no change can need any more.
    Sweep(SweepPage),
    /// Seals open segments and gives the partitions up, at a clean stop.
    Release,
    BuildIndexes,
    /// Puts sealed segments in the store.
    Archive,
}

pub struct Write {
    pub lane: LaneKind,
    pub batch: Batch,
    /// About how many changes to write in this turn.
    pub turn: usize,
    /// The queue's generation when the batch was taken. If that differs when the job ends, the lanes have
    /// started again from the ledger as it was before this write. The batch is then not put back, and after
    /// a commit the lanes start once more.
    pub generation: Generation,
}

#[derive(Default)]
pub struct CutWrite {
    /// In the order of their topics' names. The leader has one even if it does not move.
    pub parts: Vec<CutPart>,
    pub standing: Standing,
    /// Whether the scheduler knows of no reason to doubt this cut.
    pub is_consistent: bool,
    /// Whether the last cut told readers that it was consistent. `None` if this is the group's first.
    pub was_consistent: Option<bool>,
    /// A reason to suspect all of the group's tables from now on.
    pub suspicion: Option<SuspicionKind>,
}

/// One topic's part of a cut.
pub struct CutPart {
    /// Its task is a `Write`, whose batch is corrected already.
    pub job: Job,
    /// The offsets whose changes that batch lacks, and that must be read from Kafka again.
    pub unread: BTreeMap<i32, OffsetRange>,
    pub corrections: Vec<Correction>,
    /// The tables that the topic has filled.
    pub shapes: Arc<[Shape]>,
}

pub enum CutOutcome {
    /// With an outcome for each part.
    Committed { parts: Vec<Outcome>, is_consistent: bool },
    /// The index refuses some rows of the part at this position, and nothing was written.
    Refused { part: usize, refusals: Refusals },
}

/// What Kafka said about the partitions that may be due to jump.
#[derive(Clone, Debug, Default)]
pub struct Peeked {
    pub stable_ends: BTreeMap<i32, Offset>,
    /// The first record that each head has not applied: `None` if only markers follow, and left out if there
    /// was no answer or nothing to ask.
    pub oldest: BTreeMap<i32, Option<Oldest>>,
    pub retention: Option<Retention>,
}

pub struct JumpCheck {
    pub peeked: Peeked,
    pub requests: JumpRequests,
    /// How many other topics have a place under the cap on backfills, or would get one before this topic.
    pub other_backfills: i64,
    /// The offsets in the gaps that the topic has already.
    pub gap_offsets: i64,
    /// Records a second that backfill can be expected to make.
    pub pace: f64,
}

/// What a job has committed or found out.
#[derive(Default)]
pub struct Outcome {
    pub topic: Option<TopicLedger>,
    pub partitions: Partitions,
    /// The tables that the topic has filled, if they may have changed.
    pub shapes: Option<Vec<Shape>>,
    pub detail: Detail,
}

#[derive(Default)]
pub enum Detail {
    #[default]
    None,
    Peeked(Peeked),
    /// One turn of the batch is committed. Unless it was the last, the next begins at this change.
    Written {
        records: usize,
        next_turn: Option<usize>,
    },
    /// The index refuses these records' rows, and nothing was written.
    Refused(Refusals),
    Swept(Swept),
    /// The group's entry in the ledger, as the claim of its leader found it.
    Group(Option<Box<GroupEntry>>),
    Cut(CutOutcome),
}

impl CutPart {
    pub fn write(&self) -> &Write {
        let Task::Write(write) = &self.job.task else { unreachable!("a cut's parts are writes") };
        write
    }
}

impl Task {
    /// Sorts each batch that the task writes to the index.
    pub fn sort(&mut self) {
        match self {
            Self::Write(write) => write.batch.sort(),
            Self::Cut(cut) => {
                for part in &mut cut.parts {
                    part.job.task.sort();
                }
            }
            _ => {}
        }
    }

    pub fn kind(&self) -> JobKind {
        match self {
            Self::Register(_) => JobKind::Register,
            Self::Claim(_) => JobKind::Claim,
            Self::Peek(_) => JobKind::Peek,
            Self::Jump(_) => JobKind::Jump,
            Self::SendDeadLetters(write) => JobKind::SendDeadLetters(write.lane),
            Self::Write(write) => JobKind::Write(write.lane),
            Self::Cut(_) => JobKind::Cut,
            Self::Stop(_) => JobKind::Stop,
            Self::Checkpoint => JobKind::Checkpoint,
            Self::Sweep(_) => JobKind::Sweep,
            Self::Release => JobKind::Release,
            Self::BuildIndexes => JobKind::BuildIndexes,
            Self::Archive => JobKind::Archive,
        }
    }
}

impl From<Partitions> for Outcome {
    fn from(partitions: Partitions) -> Self {
        Self { partitions, ..Self::default() }
    }
}

impl From<Detail> for Outcome {
    fn from(detail: Detail) -> Self {
        Self { detail, ..Self::default() }
    }
}

//! What a writer is given, and what it gives back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::queue::Batch;
use super::review::Review;
use super::topic::Owned;
use crate::config::TopicSettings;
use crate::index::Refusals;
use crate::model::{Error, Key, LaneKind, Shape};
use crate::policy::topic::{Partitions, TopicLedger};

pub struct Job {
    pub topic: String,
    pub log: u32,
    pub settings: Arc<TopicSettings>,
    /// The partitions that the job's transaction holds, as they stood when it was handed out.
    pub owned: BTreeMap<i32, Owned>,
    pub task: Task,
    /// Of the head's and the backfill's queue.
    pub generations: [u64; 2],
    pub began: Instant,
}

pub enum Task {
    Claim(Vec<i32>),
    Review(Review),
    /// With about how many records to write in this turn.
    Write(LaneKind, Batch, usize),
    Stop(Error),
    /// Stores watermarks, and seals segments by age.
    Checkpoint,
    Sweep,
    Release,
}

/// What a job has committed.
#[derive(Default)]
pub struct Done {
    pub topic: Option<TopicLedger>,
    pub partitions: Partitions,
    pub remembered: Option<Vec<Shape>>,
    /// The index refuses these records' rows, and nothing was written.
    pub refused: Refusals,
    /// How many records were written, and the key at which the batch goes on, if it does.
    pub records: usize,
    pub rest: Option<Key>,
    pub has_more: bool,
}

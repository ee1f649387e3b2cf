//! What a writer is given, and what it gives back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::queue::Batch;
use super::shared::Board;
use super::topic::Owned;
use super::write::jump::Review;
use crate::config::TopicSettings;
use crate::index::Transaction;
use crate::model::{Error, LaneKind, Millis, Result, Shape, TopicNumber};
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::ledger::partition::{PartitionLedger, Segment};
use crate::policy::ledger::topic::{Partitions, TopicLedger};
use crate::telemetry::now_ms;

pub struct Job {
    pub topic: String,
    pub log: TopicNumber,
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
    /// How many records were written, and the place at which the batch goes on, if it does.
    pub records: usize,
    pub rest: Option<usize>,
}

impl Job {
    /// Locks the job's partitions, checks that they are still this controller's, and stores them as
    /// `change` leaves them, with the segments that it seals.
    pub fn update(
        &self,
        board: &Board,
        tx: &mut Transaction<'_>,
        change: impl FnMut(&mut Transaction<'_>, i32, &mut PartitionLedger) -> Result<Vec<Segment>>,
    ) -> Result<Partitions> {
        self.update_some(board, tx, self.owned.keys().copied(), change)
    }

    pub fn update_some(
        &self,
        board: &Board,
        tx: &mut Transaction<'_>,
        partitions: impl Iterator<Item = i32>,
        mut change: impl FnMut(&mut Transaction<'_>, i32, &mut PartitionLedger) -> Result<Vec<Segment>>,
    ) -> Result<Partitions> {
        let epochs = partitions.map(|partition| (partition, self.owned[&partition].ledger.epoch));
        let mut ledgers = tx.ledger().partitions().hold(self.log, &epochs.collect())?;
        for (&partition, ledger) in &mut ledgers {
            ledger.check_follows(&self.owned[&partition].ledger)?;
            for segment in
                change(tx, partition, ledger).map_err(|error| error.at(format!("partition {partition}")))?
            {
                ledger.segments += tx.ledger().segments().add(
                    self.log,
                    partition,
                    segment,
                    board.config.settings.store.is_none(),
                )?;
            }
            let mut owned = self.owned[&partition].clone();
            owned.watermark.commit(ledger.head, self.head_record_ms(partition), self.settings.lag_buffer_ms);
            owned.annotate(ledger, now_ms());
        }
        tx.ledger().partitions().store(self.log, &ledgers)?;
        Ok(ledgers)
    }

    /// The last sound timestamp among the records that the job writes for a head lane, or 0.
    fn head_record_ms(&self, partition: i32) -> Millis {
        let Task::Write(LaneKind::Head, batch, _) = &self.task else { return 0 };
        let dated = batch.spans().filter(|span| span.partition == partition && span.last_ms > 0);
        dated.last().map_or(0, |span| span.last_ms)
    }
}

//! The one way in which a job changes its partitions' ledgers.

use crate::index::Transaction;
use crate::model::{LaneKind, Millis, Result};
use crate::policy::ledger::partition::{PartitionLedger, Segment};
use crate::policy::ledger::topic::Partitions;
use crate::scheduler::{Job, Task};

#[derive(Clone, Copy)]
pub struct Fenced<'a> {
    pub job: &'a Job,
    /// With no store to put them in, adjacent segments merge in the ledger.
    pub has_store: bool,
}

impl Fenced<'_> {
    /// Locks partitions, and fails as `Fenced` unless they are still this controller's, the topic still has
    /// its number, and their ledgers have not gone back. Everything else in the transaction is safe only because of this.
    pub fn hold(self, tx: &mut Transaction<'_>, partitions: impl Iterator<Item = i32>) -> Result<Partitions> {
        let owned = &self.job.owned;
        let epochs = partitions.map(|partition| (partition, owned[&partition].ledger.epoch));
        let mut ledgers = tx.ledger().partitions().hold(self.job.number, &epochs.collect())?;
        tx.ledger().topics().under_number(&self.job.topic, self.job.number)?;
        for (partition, ledger) in &ledgers {
            ledger.check_follows(&owned[partition].ledger)?;
        }
        // After a commit whose reply was lost, the anchors that this controller knows are behind too.
        let has_moved = |(partition, ledger): (&i32, &PartitionLedger)| {
            let known = &owned[partition].ledger;
            ledger.head != known.head || ledger.complete_to() != known.complete_to()
        };
        if ledgers.iter().any(has_moved) {
            tx.ledger().anchors().fill_in(self.job.number, &mut ledgers)?;
        }
        Ok(ledgers)
    }

    /// Enters segments that a change to a partition's ledger has sealed.
    pub fn add_segments(
        self,
        tx: &mut Transaction<'_>,
        partition: i32,
        ledger: &mut PartitionLedger,
        sealed: Vec<Segment>,
    ) -> Result<()> {
        for segment in sealed {
            ledger.segments +=
                tx.ledger().segments().add(self.job.number, partition, segment, !self.has_store)?;
        }
        Ok(())
    }

    /// Stores ledgers that are held, with the watermarks and ends that were known only in memory.
    pub fn store(self, tx: &mut Transaction<'_>, ledgers: &mut Partitions) -> Result<()> {
        let job = self.job;
        let mut new_anchors = Vec::new();
        for (&partition, ledger) in ledgers.iter_mut() {
            // A ledger that is held has an anchor only if this controller may not know it yet.
            new_anchors.extend(ledger.anchor.map(|anchor| (partition, anchor)));
            let mut owned = job.owned[&partition].clone();
            owned.watermark.commit(ledger.head, self.head_record_ms(partition), job.settings.lag_buffer_ms);
            if !job.holds_watermarks {
                owned.raise_watermark(ledger);
            }
            owned.annotate(ledger, job.began.ms);
        }
        tx.ledger().anchors().raise(job.number, &new_anchors)?;
        tx.ledger().partitions().store(job.number, ledgers)
    }

    /// Holds all of the job's partitions, and stores each as `change` leaves it, with the segments that it seals.
    pub fn update(
        self,
        tx: &mut Transaction<'_>,
        mut change: impl FnMut(i32, &mut PartitionLedger) -> Vec<Segment>,
    ) -> Result<Partitions> {
        let mut ledgers = self.hold(tx, self.job.owned.keys().copied())?;
        for (&partition, ledger) in &mut ledgers {
            let sealed = change(partition, ledger);
            self.add_segments(tx, partition, ledger, sealed)?;
        }
        self.store(tx, &mut ledgers)?;
        Ok(ledgers)
    }

    /// The last sound timestamp among the records that the job writes for a head lane, or 0.
    fn head_record_ms(self, partition: i32) -> Millis {
        match &self.job.task {
            Task::Write(write) if write.lane == LaneKind::Head => {
                let dated =
                    write.batch.spans().filter(|span| span.partition == partition && span.last_ms > 0);
                dated.last().map_or(0, |span| span.last_ms)
            }
            _ => 0,
        }
    }
}

//! One turn of a batch, on its way into the index. Rows and ledger move in one transaction.

use super::fenced::Fenced;
use super::spares::{Part, SpareConnections};
use crate::index::{Index, Transaction};
use crate::model::{LaneKind, OffsetRange, Response, Result, Selection, Shape, Span, Tablet};
use crate::pipeline::spools::Spools;
use crate::policy::ledger::dead_letter::{DeadLetter, LetterEntry, Refusals};
use crate::policy::ledger::topic::Partitions;
use crate::scheduler::{Detail, Outcome, Write};
use crate::telemetry::metrics::{APPLIED, APPLIED_BYTES, DEAD_LETTERED, GAPS_CLOSED};

/// How many refused records are looked for at once, in a transaction that holds the batch's locks.
const MAX_REFUSALS: i64 = 1000;

pub struct Turn<'a> {
    fenced: Fenced<'a>,
    write: &'a Write,
    whole: Part<'a>,
    records: usize,
    /// These two reach the ledger with a batch's last turn, and are empty before it.
    spans: Vec<&'a Span>,
    letters: Vec<LetterEntry>,
}

#[derive(Default)]
pub struct Committed {
    ledgers: Partitions,
    /// The segments that the spans have gone into, sealed or open, each with its partition.
    segments: Vec<(i32, OffsetRange)>,
}

impl<'a> Turn<'a> {
    /// The batch's next turn.
    pub fn new(fenced: Fenced<'a>, write: &'a Write) -> Self {
        let batch = &write.batch;
        // A batch that fits still takes several turns if it has very many tables.
        let fits = batch.records() <= write.turn;
        let selection = batch.sorted().turn(batch.written, if fits { usize::MAX } else { write.turn });
        Self::of(fenced, write, selection)
    }

    /// The whole batch at once, however many tables it has.
    pub fn only(fenced: Fenced<'a>, write: &'a Write) -> Self {
        Self::of(fenced, write, write.batch.sorted().all())
    }

    fn of(fenced: Fenced<'a>, write: &'a Write, selection: Selection<'a>) -> Self {
        let batch = &write.batch;
        let is_last = selection.next_turn().is_none();
        let is_whole = is_last && batch.written == 0 && batch.records() <= write.turn;
        let mut turn = Self {
            fenced,
            write,
            records: if is_whole { batch.records() } else { selection.changes() },
            whole: Part { partitions: fenced.job.owned.keys().copied().collect(), selection },
            spans: Vec::new(),
            letters: Vec::new(),
        };
        if is_last {
            turn.spans = batch.spans().collect();
            turn.letters = batch.dead_letters().filter_map(DeadLetter::entry).collect();
        }
        turn
    }

    pub fn run(
        self,
        index: &mut Index,
        spares: &SpareConnections,
        spools: Option<&Spools>,
    ) -> Result<Outcome> {
        let has_failed = self.write.batch.has_failed;
        // After a failed try the shapes are read in any case. That try may have made tables, which this connection
        // no longer sees as new, and the scheduler was not told of them.
        let shapes = self.prepare(index, has_failed)?;
        // The failure may have been a deadlock, which one transaction is less likely to meet than several.
        let parts = if has_failed {
            self.commit(index, &self.whole).map(|whole| vec![whole])
        } else {
            spares.spread(index, &self.whole, self.records, |index, part| self.commit(index, part))
        };
        match parts {
            Err(error) if error.response() == Response::DeadLetter => {
                let tables = self.whole.selection.tables().iter();
                let tablets: Vec<_> =
                    tables.flat_map(|table| table.tablets().map(|(_, tablet)| tablet.clone())).collect();
                let refused = self.find_refused(index, &tablets)?;
                // If no record fails alone, the error stands.
                if refused.is_empty() {
                    return Err(error);
                }
                Ok(Outcome { detail: Detail::Refused(refused), shapes, ..Outcome::default() })
            }
            parts => Ok(Outcome { shapes, ..self.finish(parts?, spools) }),
        }
    }

    /// Makes the tables ready. Returns the topic's shapes if they may have changed, or are wanted in any case.
    pub fn prepare(&self, index: &mut Index, wants_shapes: bool) -> Result<Option<Vec<Shape>>> {
        let job = self.fenced.job;
        let is_new = index.prepare(self.tablets(), &job.settings.table, job.indexing)?;
        if !is_new && !wants_shapes {
            return Ok(None);
        }
        index.read(|tx| tx.ledger().catalog().shapes_of(&job.topic)).map(Some)
    }

    /// What follows once all of the turn is committed.
    pub fn finish(&self, parts: Vec<Committed>, spools: Option<&Spools>) -> Outcome {
        let mut outcome = Outcome::default();
        let mut segments = Vec::new();
        for part in parts {
            outcome.partitions.extend(part.ledgers);
            segments.extend(part.segments);
        }
        if let Some(spools) = spools
            && !self.spans.is_empty()
        {
            spools.add(self.fenced.job.number, &segments, &self.spans, self.tablets());
        }
        self.report(&outcome.partitions);
        outcome.detail =
            Detail::Written { records: self.records, next_turn: self.whole.selection.next_turn() };
        outcome
    }

    fn commit(&self, index: &mut Index, part: &Part<'_>) -> Result<Committed> {
        index.transact(|tx| {
            let ledgers = self.fenced.hold(tx, part.partitions.iter().copied())?;
            // After a lost reply the rows are there already. Writing them again would be harmless only as long
            // as no sweep has dropped the delete markers that they could undo.
            let is_repeat = self.write.batch.spans().all(|span| {
                ledgers.get(&span.partition).is_none_or(|ledger| ledger.has_passed_all(span.range))
            });
            let committed = self.move_ledgers(tx, ledgers)?;
            if !is_repeat {
                tx.rows().of_lane(self.write.lane).write_selection(&part.selection)?;
            }
            Ok(committed)
        })
    }

    /// Locks all of its partitions and moves their ledgers. The same transaction must [`Self::write_rows`].
    pub fn enter(&self, tx: &mut Transaction<'_>) -> Result<Committed> {
        let ledgers = self.fenced.hold(tx, self.whole.partitions.iter().copied())?;
        self.move_ledgers(tx, ledgers)
    }

    pub fn tablets(&self) -> &[Tablet] {
        self.write.batch.sorted().tablets()
    }

    pub fn write_rows(&self, tx: &mut Transaction<'_>) -> Result<()> {
        tx.rows().of_lane(self.write.lane).write_selection(&self.whole.selection)
    }

    fn move_ledgers(&self, tx: &mut Transaction<'_>, mut ledgers: Partitions) -> Result<Committed> {
        let job = self.fenced.job;
        let mut segments = Vec::new();
        for (&partition, ledger) in &mut ledgers {
            ledger.turns += u64::from(self.whole.selection.next_turn().is_some());
            let mut sealed = Vec::new();
            for span in self.spans.iter().filter(|span| span.partition == partition) {
                let advanced = ledger.advance(self.write.lane, span, job.settings.seal, job.began.ms);
                sealed.extend(advanced.map_err(|error| error.at(format!("partition {partition}")))?);
            }
            for letter in self.letters.iter().filter(|letter| letter.partition == partition) {
                // After a jump whose reply was lost, the record may lie in the gap. Backfill then enters it.
                if ledger.has_passed(letter.offset) {
                    ledger.dead_letters += i64::from(tx.ledger().dead_letters().add(job.number, letter)?);
                }
            }
            segments.extend(
                sealed.iter().chain(ledger.open_segments()).map(|segment| (partition, segment.range)),
            );
            self.fenced.add_segments(tx, partition, ledger, sealed)?;
        }
        self.fenced.store(tx, &mut ledgers)?;
        Ok(Committed { ledgers, segments })
    }

    /// Singles out the records that made a write of these tablets fail.
    pub fn find_refused(&self, index: &mut Index, tablets: &[Tablet]) -> Result<Refusals> {
        let tolerated = self.fenced.job.settings.max_dead_letters.map_or(0, |max| max.min(MAX_REFUSALS));
        let is_cut = self.fenced.job.leader.is_some() && self.write.lane == LaneKind::Head;
        index.find_refused(tablets, tolerated as usize + 1, is_cut)
    }

    fn report(&self, committed: &Partitions) {
        let job = self.fenced.job;
        let topic = &job.topic;
        let lane = self.write.lane.name();
        if let Some(letter @ LetterEntry { partition, offset, .. }) = self.letters.first() {
            let count = self.letters.len();
            DEAD_LETTERED.add([topic], count as u64);
            tracing::warn!(topic, partition, offset = offset.0, count, "dead-lettered: {}", letter.reason());
        }
        APPLIED.add([topic, lane], self.spans.iter().map(|span| span.records).sum());
        APPLIED_BYTES.add([topic, lane], self.spans.iter().map(|span| span.bytes).sum());
        for (partition, ledger) in committed {
            let gaps = &job.owned[partition].ledger.gaps;
            for gap in gaps.iter().filter(|gap| gap.skipped.to <= ledger.complete_to()) {
                tracing::info!(topic, partition, "gap {} is closed", gap.skipped);
                GAPS_CLOSED.add([topic], 1);
            }
        }
    }
}

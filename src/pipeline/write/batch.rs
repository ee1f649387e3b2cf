//! One turn of a batch, on its way into the index. Rows and ledger move in one transaction.

use std::collections::BTreeSet;

use super::parallel::{Part, Spread};
use crate::index::Index;
use crate::model::{LaneKind, OffsetRange, Response, Result, SortedBatch, Span, Tablet};
use crate::pipeline::job::{Done, Job};
use crate::pipeline::queue::Batch;
use crate::pipeline::shared::Board;
use crate::pipeline::spools::Spools;
use crate::policy::ledger::dead_letter::{DeadLetter, LetterEntry};
use crate::policy::ledger::topic::Partitions;
use crate::telemetry::metrics::{APPLIED, APPLIED_BYTES, BATCH_TIME, DEAD_LETTERED, GAPS_CLOSED};
use crate::telemetry::now_ms;

/// How many refused records are looked for at once, in a transaction that holds the batch's locks.
const MAX_REFUSALS: i64 = 1000;

pub struct Write<'a> {
    board: &'a Board,
    job: &'a Job,
    kind: LaneKind,
    batch: &'a Batch,
    whole: Part<'a>,
    tablets: &'a [Tablet],
    records: usize,
    /// These two reach the ledger with a batch's last turn, and are empty before it.
    spans: Vec<&'a Span>,
    letters: Vec<LetterEntry>,
}

/// The partitions' ledgers, and their segments, sealed or open.
type Committed = (Partitions, Vec<(i32, OffsetRange)>);

impl<'a> Write<'a> {
    pub fn new(board: &'a Board, job: &'a Job, kind: LaneKind, batch: &'a Batch, turn: usize) -> Self {
        let sorted = batch.sorted.get_or_init(|| SortedBatch::new(batch.tablets().cloned().collect()));
        let total = batch.spans().map(|span| span.records as usize).sum();
        let is_whole = batch.from.is_none() && (kind == LaneKind::Head || total <= turn);
        let selection = if is_whole { sorted.all() } else { sorted.turn(batch.from.unwrap_or(0), turn) };
        let records = if is_whole { total } else { selection.changes() };
        let is_last = selection.next_turn().is_none();
        let whole = Part { partitions: BTreeSet::from_iter(job.owned.keys().copied()), selection };
        let spans = batch.spans().filter(|_| is_last).collect();
        let letters = batch.dead_letters().filter(|_| is_last).filter_map(DeadLetter::entry).collect();
        Self { board, job, kind, batch, whole, tablets: sorted.tablets(), records, spans, letters }
    }

    /// After an error some partitions may have committed. Writing them again changes nothing.
    pub fn run(self, index: &mut Index, spread: &Spread, spools: Option<&Spools>) -> Result<Done> {
        let (job, tablets) = (self.job, self.tablets);
        // What a failed try made is no longer new to this connection, but its shapes were not handed on.
        let is_new = index.prepare(tablets, &job.settings.table)? || self.batch.has_failed;
        let remembered =
            is_new.then(|| index.read(|tx| tx.ledger().catalog().shapes_of(&job.topic))).transpose()?;
        // Parts that share a key can deadlock, so a second try is made in one piece.
        let records = if self.batch.has_failed { 0 } else { self.records };
        let parts = match spread.write(index, &self.whole, records, |index, part| self.commit(index, part)) {
            Err(error) if error.response() == Response::DeadLetter => {
                let most =
                    job.settings.max_dead_letters.map_or(1, |most| most.min(MAX_REFUSALS) as usize + 1);
                let refused = index.find_refused(tablets, most)?;
                return if refused.is_empty() {
                    Err(error)
                } else {
                    Ok(Done { refused, remembered, ..Done::default() })
                };
            }
            parts => parts?,
        };
        let (partitions, segments): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let partitions = Partitions::from_iter(partitions.into_iter().flatten());
        if let Some(spools) = spools.filter(|_| !self.spans.is_empty()) {
            spools.add(job.log, &segments.concat(), &self.spans, tablets);
        }
        self.report(&partitions);
        Ok(Done {
            partitions,
            records: self.records,
            rest: self.whole.selection.next_turn(),
            remembered,
            ..Done::default()
        })
    }

    fn commit(&self, index: &mut Index, Part { partitions, selection }: &Part<'_>) -> Result<Committed> {
        let (job, now, mut segments) = (self.job, now_ms(), Vec::new());
        let ledgers = index.transact(|tx| {
            let ledgers =
                job.update_some(self.board, tx, partitions.iter().copied(), |tx, partition, ledger| {
                    for letter in self.letters.iter().filter(|letter| letter.partition == partition) {
                        ledger.dead_letters += i64::from(tx.ledger().dead_letters().add(job.log, letter)?);
                    }
                    ledger.turns += u64::from(selection.next_turn().is_some());
                    let mut sealed = Vec::new();
                    for span in self.spans.iter().filter(|span| span.partition == partition) {
                        sealed.extend(ledger.advance(self.kind, span, job.settings.seal, now)?);
                    }
                    let all = sealed.iter().chain(ledger.open_segments());
                    segments.extend(all.map(|segment| (partition, segment.range)));
                    Ok(sealed)
                })?;
            tx.rows().write_selection(selection).and(Ok(ledgers))
        })?;
        Ok((ledgers, segments))
    }

    fn report(&self, committed: &Partitions) {
        let (topic, lane) = (&self.job.topic, self.kind.name());
        if let Some(letter @ LetterEntry { partition, offset, .. }) = self.letters.first() {
            let count = self.letters.len();
            DEAD_LETTERED.add([topic], count as u64);
            tracing::warn!(topic, partition, offset, count, "dead-lettered: {}", letter.reason());
        }
        APPLIED.add([topic, lane], self.spans.iter().map(|span| span.records).sum());
        APPLIED_BYTES.add([topic, lane], self.spans.iter().map(|span| span.bytes).sum());
        let group = &self.board.config.settings.kafka.group;
        BATCH_TIME.record(["kafka", "process", topic, group], self.job.began.elapsed().as_secs_f64());
        for (partition, ledger) in committed {
            let gaps = &self.job.owned[partition].ledger.gaps;
            for gap in gaps.iter().filter(|gap| gap.skipped.to <= ledger.complete_to()) {
                tracing::info!(topic, partition, "gap {} is closed", gap.skipped);
                GAPS_CLOSED.add([topic], 1);
            }
        }
    }
}

//! One topic's head or backfill lanes inside a reader: records in, chunks out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::lane::Lane;
use crate::config::TopicSettings;
use crate::decode::{Decoded, Decoder, Registry, Skip};
use crate::kafka::{FetcherPool, Start};
use crate::model::{
    Anchor, Error, LaneKind, Mark, Marked, Millis, Offset, OffsetRange, OwnedRecord, Record, Response,
    Result, Span,
};
use crate::policy::ledger::dead_letter::{DeadLetter, Refusals, flood};
use crate::policy::memory::budget::FOLD_BYTES_PER_ROW;
use crate::scheduler::{Chunk, Generation, LanePlan};
use crate::telemetry::metrics::{CLOCK_STEPS, CONSUMED, PASSED, ZERO_DATES};

pub struct TopicLanes {
    topic: String,
    kafka_id: Option<String>,
    pub generation: Generation,
    pub lanes: BTreeMap<i32, Lane>,
    /// Whether the topic's queue can take more.
    pub has_room: bool,
    /// Set while a record cannot be decoded because the schema registry is away.
    pub blocked: Option<Blocked>,
    settings: Arc<TopicSettings>,
    decoder: Decoder,
    refused: Arc<Refusals>,
    /// The bad records and the closed spans that are not yet in a chunk.
    dead_letters: Vec<DeadLetter>,
    spans: Vec<Span>,
    /// The marks of the records that are not yet in a chunk. `None` unless the topic is in a group.
    marks: Option<Vec<Marked>>,
    max_records: usize,
    max_bytes: usize,
    tally: Tally,
    clock_ms: Millis,
}

pub struct Blocked {
    pub partition: i32,
    pub offset: Offset,
    /// No lane is fetched before this. `None` while the record is being tried again.
    pub until: Option<Instant>,
}

/// Counted for each record, and reported once for each chunk.
#[derive(Default)]
struct Tally {
    records: usize,
    dead_bytes: usize,
    clock_steps: u64,
    skipped: BTreeMap<&'static str, u64>,
}

impl TopicLanes {
    /// It has no lane until it is given the plan to [`Self::follow`].
    pub fn new(topic: &str, kind: LaneKind, plan: &LanePlan, registry: &Registry) -> Self {
        let settings = &plan.settings;
        let max_records = match settings.backfill_rate {
            // A capped backfill moves in steps small enough to look steady.
            Some(rate) if kind == LaneKind::Backfill => settings.tablet_rows.min((rate as usize).div_ceil(4)),
            _ => settings.tablet_rows,
        };
        Self {
            topic: topic.to_owned(),
            kafka_id: plan.kafka_id.clone(),
            generation: plan.generation,
            lanes: BTreeMap::new(),
            has_room: false,
            blocked: None,
            settings: settings.clone(),
            decoder: Decoder::new(topic, plan.number, &settings.table, plan.shapes.to_vec(), registry),
            refused: plan.refused.clone(),
            dead_letters: Vec::new(),
            spans: Vec::new(),
            marks: plan.needs_marks.then(Vec::new),
            max_records,
            max_bytes: plan.max_chunk_bytes,
            tally: Tally::default(),
            clock_ms: 0,
        }
    }

    /// Takes in a plan of the same generation.
    /// Returns the partitions that must be taken off the consumer, since their lanes have ended.
    pub fn follow(&mut self, plan: &LanePlan) -> Vec<i32> {
        let mut ended = Vec::new();
        self.has_room = plan.has_room;
        self.max_bytes = plan.max_chunk_bytes;
        for &range in &plan.lanes {
            let lane = self.lanes.entry(range.partition).or_insert_with(|| Lane::new(range));
            lane.may_fetch = range.may_fetch;
            if lane.end != range.offsets.to {
                if lane.is_fetching {
                    ended.push(range.partition);
                }
                *lane = Lane::new(range);
            }
        }
        ended
    }

    /// Has the consumer fetch exactly the lanes that should be reading, each from where it stands.
    pub fn sync_assignment(&mut self, fetchers: &mut FetcherPool) -> Result<()> {
        // The blocked record was taken but not read, and only a stop makes the consumer deliver it again.
        if let Some(blocked) = &mut self.blocked
            && self.lanes.values().all(|lane| !lane.is_fetching)
        {
            blocked.until.take_if(|until| *until <= Instant::now());
        }
        let may_read = self.has_room && self.blocked.as_ref().is_none_or(|blocked| blocked.until.is_none());
        let mut starting = Vec::new();
        let mut stopping = Vec::new();
        for (&partition, lane) in &mut self.lanes {
            let should_fetch = may_read && lane.may_fetch && !lane.is_yielding && !lane.is_done();
            if should_fetch && !lane.is_fetching {
                starting.push(Start {
                    partition,
                    offset: lane.next(),
                    anchor: lane.anchor(),
                    unread_from: lane.unread_from,
                });
            } else if !should_fetch && lane.is_fetching {
                stopping.push(partition);
            }
            lane.is_fetching = should_fetch;
        }
        fetchers.stop(&self.topic, stopping)?;
        fetchers.resume(&self.topic, self.kafka_id.as_deref(), &starting)
    }

    /// Takes the lanes off the consumer, and drops what they have decoded.
    pub fn end(mut self, fetchers: &mut FetcherPool) -> Result<()> {
        self.has_room = false;
        self.sync_assignment(fetchers)
    }

    /// Decodes one record, and returns whether a chunk is now due. After an error the lane stands just before the
    /// record. `reserve` says whether the topic may have another dead letter.
    #[inline]
    pub fn read(
        &mut self,
        record: &Record<'_>,
        anchor: Option<Anchor>,
        reserve: impl FnOnce(Generation) -> bool,
    ) -> Result<bool> {
        let Some(lane) = self.lanes.get_mut(&record.partition).filter(|lane| record.offset >= lane.next())
        else {
            return Ok(false);
        };
        if !lane.open.fits(anchor) {
            self.spans.extend(lane.close_span());
        }
        lane.pass_to(record.offset);
        if lane.is_done() {
            return Ok(true);
        }
        let bytes_before = self.decoder.bytes();
        let refusal = self.refused.get(&(record.partition, record.offset));
        let (decoded, mark) = match (refusal, self.marks.is_some()) {
            (None, false) => (self.decoder.decode(record), Mark::NoChange),
            (None, true) => self.decoder.decode_marked(record),
            (Some(error), false) => (Err(error.clone()), Mark::NoChange),
            (Some(error), true) => (Err(error.clone()), self.decoder.mark(record)),
        };
        let is_barrier = matches!(decoded, Ok(Decoded::Truncate | Decoded::Skipped(Skip::SchemaChange)));
        match decoded {
            Ok(Decoded::Change(0) | Decoded::Truncate) => {}
            Ok(Decoded::Change(source_ms)) => {
                lane.open.source_ms = source_ms;
                lane.open.newest_source_ms = lane.open.newest_source_ms.max(source_ms);
            }
            Ok(Decoded::Skipped(skip)) => *self.tally.skipped.entry(skip.label()).or_default() += 1,
            Err(error) => {
                check_tolerated(&self.topic, &self.settings, record, &error, || reserve(self.generation))?;
                self.tally.dead_bytes += record.bytes();
                let was_refused = refusal.is_some();
                self.dead_letters.push(DeadLetter {
                    record: OwnedRecord::of(record),
                    error,
                    was_refused,
                    copy: None,
                });
            }
        }
        let bytes = self.decoder.bytes();
        let timestamp_ms = record.timestamp_ms.unwrap_or(0);
        if let Some(marks) = &mut self.marks {
            marks.push(Marked {
                partition: record.partition,
                offset: record.offset,
                dated_ms: timestamp_ms.max(1),
                key_hash: record.key.map_or(0, |key| twox_hash::XxHash64::oneshot(0, key)),
                mark,
            });
        }
        let has_stepped_back = lane.count(timestamp_ms, bytes - bytes_before, is_barrier, &mut self.clock_ms);
        lane.open.anchor = anchor;
        self.tally.records += 1;
        self.tally.clock_steps += u64::from(has_stepped_back);
        // A segment can end only where a span does.
        if lane.open.records >= self.settings.seal.rows || lane.open.bytes >= self.settings.seal.bytes {
            self.spans.extend(lane.close_span());
        }
        let rows = self.decoder.rows();
        let is_full = self.tally.records.max(rows) >= self.max_records
            || bytes >= self.settings.tablet_bytes
            || bytes + FOLD_BYTES_PER_ROW * rows + self.tally.dead_bytes >= self.max_bytes;
        Ok(lane.is_done() || (is_full && self.decoder.ask_to_take()))
    }

    /// Moves a lane past offsets that Kafka has deleted, and returns them.
    pub fn lose(&mut self, partition: i32, log_start: Offset) -> Option<OffsetRange> {
        let lane = self.lanes.get_mut(&partition)?;
        self.spans.extend(lane.close_span());
        lane.pass_to(log_start);
        let lost = Span { lost: true, ..lane.close_span()? };
        self.spans.push(lost);
        Some(lost.range)
    }

    /// Returns true once, when the record that waited for the schema registry has been read.
    pub fn take_unblocked(&mut self) -> bool {
        let has_passed = |blocked: &mut Blocked| {
            self.lanes.get(&blocked.partition).is_none_or(|lane| lane.next() > blocked.offset)
        };
        self.blocked.take_if(has_passed).is_some()
    }

    /// Whether a lane has moved since the last chunk.
    pub fn has_read(&self) -> bool {
        !self.spans.is_empty() || self.lanes.values().any(|lane| !lane.open.range.is_empty())
    }

    /// Whether the chunk should wait for the next record, which may be the other half of a key change. Ask only if
    /// that record is known to exist.
    pub fn awaits_half(&mut self) -> bool {
        !self.decoder.ask_to_take()
    }

    /// Everything read since the last chunk. `group` is the consumer group, which labels a metric.
    pub fn take_chunk(&mut self, group: &str, now: Instant) -> Option<Chunk> {
        self.spans.extend(self.lanes.values_mut().filter_map(Lane::close_span));
        if self.spans.is_empty() {
            return None;
        }
        let tally = std::mem::take(&mut self.tally);
        CONSUMED.add(["kafka", "poll", &self.topic, group], tally.records as u64);
        if tally.clock_steps > 0 {
            CLOCK_STEPS.add([&self.topic], tally.clock_steps);
        }
        for (label, count) in tally.skipped {
            PASSED.add([&self.topic, label], count);
        }
        if let count @ 1.. = self.decoder.take_zero_dates() {
            ZERO_DATES.add([&self.topic], count);
        }
        let spans = std::mem::take(&mut self.spans);
        let lane_times =
            spans.iter().map(|span| (span.partition, self.lanes[&span.partition].time)).collect();
        let dead_letters = std::mem::take(&mut self.dead_letters);
        let mut chunk = Chunk::new(self.decoder.take(), spans, dead_letters, lane_times, now);
        chunk.has_snapshot_rows = self.decoder.take_has_snapshot_rows();
        if let Some(marks) = &mut self.marks {
            chunk.marks = std::mem::replace(marks, Vec::with_capacity(marks.len()));
        }
        Some(chunk)
    }
}

/// Fails unless a record that cannot be decoded may become a dead letter.
#[cold]
fn check_tolerated(
    topic: &str,
    settings: &TopicSettings,
    record: &Record<'_>,
    error: &Error,
    reserve: impl FnOnce() -> bool,
) -> Result<()> {
    let placed = || {
        error.clone().at(format!("topic {topic}, partition {}, offset {}", record.partition, record.offset))
    };
    match settings.max_dead_letters {
        Some(max) if error.response() == Response::DeadLetter => {
            if reserve() {
                Ok(())
            } else {
                Err(flood(topic, max, &placed()))
            }
        }
        _ => Err(placed()),
    }
}

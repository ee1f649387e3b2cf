//! One topic's head or backfill lanes inside a reader: records in, chunks out.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::config::TopicSettings;
use crate::decode::{Decoded, Decoder, Registry, Skip};
use crate::model::{LaneKind, Millis, OffsetRange, OwnedRecord, Record, Response, Result, Span};
use crate::pipeline::post::Post;
use crate::pipeline::queue::Chunk;
use crate::pipeline::topic::Topic;
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::ledger::dead_letter::{DeadLetter, Pending, flood};
use crate::policy::memory::budget::FOLD_BYTES_PER_ROW;
use crate::policy::memory::window::LaneTime;
use crate::telemetry::metrics::{CLOCK_STEPS, CONSUMED, PASSED, ZERO_DATES};
use crate::telemetry::now_ms;

pub struct Lanes {
    pub topic: String,
    pub post: Post,
    pub generation: u64,
    pub lanes: BTreeMap<i32, Lane>,
    /// The topic's queue has room.
    pub may_read: bool,
    /// They wait for the schema registry, or after giving their memory up.
    pub waits_until: Option<Instant>,
    settings: Arc<TopicSettings>,
    decoder: Decoder,
    refused: Refusals,
    /// Bad records that are not yet in a chunk.
    dead_letters: Vec<DeadLetter>,
    pending: Arc<Mutex<Pending>>,
    /// Spans that are closed but not yet in a chunk.
    spans: Vec<Span>,
    max_records: usize,
    max_bytes: usize,
    tally: Tally,
    /// The clock, read again only when a record seems to be from the future.
    now: Millis,
}

pub struct Lane {
    /// From the end of the last chunk to the next offset.
    open: Span,
    pub end: i64,
    pub is_fetching: bool,
    /// Stopped for a moment, so that other lanes get a fetch.
    pub gives_way: bool,
    /// Where it stood when the lanes were last compared.
    pub compared_at: i64,
    /// The scan window has stopped it.
    pub is_held: bool,
    pub time: LaneTime,
    /// Where it stands, and since when it has been fetched there.
    pub moved: (i64, Instant),
    pub is_stale: bool,
    previous_ms: Millis,
}

/// Counted here and reported once for each chunk.
#[derive(Default)]
struct Tally {
    records: usize,
    dead_bytes: usize,
    clock_steps: u64,
    passed: BTreeMap<&'static str, u64>,
}

impl Lane {
    pub fn new(partition: i32, from: i64, end: i64) -> Self {
        Self {
            open: Span::empty(partition, from),
            end,
            is_fetching: false,
            gives_way: false,
            compared_at: from,
            is_held: false,
            time: LaneTime::default(),
            moved: (from, Instant::now()),
            is_stale: false,
            previous_ms: 0,
        }
    }

    pub fn next(&self) -> i64 {
        self.open.range.to
    }

    pub fn is_done(&self) -> bool {
        self.next() >= self.end
    }

    /// Passes over offsets that hold no record: markers, aborted records, what compaction took.
    pub fn pass_to(&mut self, offset: i64) {
        self.open.range.to = self.next().max(offset.min(self.end));
    }

    fn close_span(&mut self) -> Option<Span> {
        let next = Span::empty(self.open.partition, self.next());
        Some(std::mem::replace(&mut self.open, next)).filter(|span| !span.range.is_empty())
    }
}

impl Lanes {
    pub fn new(name: &str, topic: &Topic, post: Post, chunk_bytes: usize, registry: &Registry) -> Self {
        let settings = topic.settings.clone();
        // A capped backfill moves in steps small enough to look steady.
        let paced = settings
            .backfill_rate
            .filter(|_| post.kind == LaneKind::Backfill)
            .map_or(usize::MAX, |rate| (rate as usize).div_ceil(4));
        Self {
            topic: name.to_owned(),
            post,
            generation: topic.queue(post.kind).generation,
            lanes: BTreeMap::new(),
            may_read: true,
            decoder: Decoder::new(
                name,
                topic.ledger.log,
                &settings.table,
                topic.remembered.to_vec(),
                registry,
            ),
            waits_until: topic.scanning.paused_until,
            dead_letters: Vec::new(),
            pending: topic.pending.clone(),
            refused: topic.refused.clone(),
            spans: Vec::new(),
            max_records: settings.tablet_rows.min(paced),
            max_bytes: chunk_bytes,
            tally: Tally::default(),
            now: 0,
            settings,
        }
    }

    /// Returns whether a chunk is now due. After an error the lane stands just before the record.
    #[inline]
    pub fn read(&mut self, record: &Record<'_>) -> Result<bool> {
        let Some(lane) = self.lanes.get_mut(&record.partition).filter(|lane| record.offset >= lane.next())
        else {
            return Ok(false);
        };
        lane.pass_to(record.offset);
        if lane.is_done() {
            return Ok(true);
        }
        let bytes_before = self.decoder.bytes();
        let refusal = self.refused.get(&(record.partition, record.offset));
        let timestamp_ms = record.timestamp_ms.unwrap_or(0);
        let span = &mut lane.open;
        let decoded = refusal.map_or_else(|| self.decoder.decode(record), |error| Err(error.clone()));
        let is_barrier = matches!(decoded, Ok(Decoded::Truncate | Decoded::Skipped(Skip::SchemaChange)));
        match decoded {
            Ok(Decoded::Change(0) | Decoded::Truncate) => {}
            Ok(Decoded::Change(source_ms)) => span.source_ms = source_ms,
            Ok(Decoded::Skipped(skip)) => *self.tally.passed.entry(skip.label()).or_default() += 1,
            Err(error) => {
                let place =
                    format!("topic {}, partition {}, offset {}", self.topic, record.partition, record.offset);
                match self.settings.max_dead_letters.filter(|_| error.response() == Response::DeadLetter) {
                    None => return Err(error.at(place)),
                    Some(most) if !self.pending.lock().admit((record.partition, record.offset), most) => {
                        return Err(flood(&self.topic, most, &error.at(place)));
                    }
                    Some(_) => {}
                }
                self.tally.dead_bytes += record.bytes();
                let was_refused = refusal.is_some();
                self.dead_letters.push(DeadLetter {
                    record: OwnedRecord::of(record),
                    error,
                    was_refused,
                    copy: OnceLock::new(),
                });
            }
        }
        if timestamp_ms > self.now {
            self.now = now_ms();
        }
        lane.time.read(timestamp_ms, is_barrier, self.now);
        // A record from the future says nothing about how fresh the lane is.
        if (1..=self.now).contains(&timestamp_ms) {
            span.last_ms = timestamp_ms;
        }
        span.heard_ms = if timestamp_ms > 0 { timestamp_ms.min(self.now) } else { now_ms() };
        if span.records == 0 {
            span.first_ms = timestamp_ms;
        }
        span.range.to += 1;
        span.records += 1;
        span.bytes += (self.decoder.bytes() - bytes_before) as u64;
        self.tally.records += 1;
        self.tally.clock_steps +=
            u64::from(timestamp_ms < std::mem::replace(&mut lane.previous_ms, timestamp_ms));
        // A segment can end only where a span does.
        if span.records >= self.settings.seal.rows || span.bytes >= self.settings.seal.bytes {
            self.spans.extend(lane.close_span());
        }
        Ok(lane.is_done()
            || self.tally.records.max(self.decoder.rows()) >= self.max_records
            || self.decoder.bytes() >= self.settings.tablet_bytes
            || self.decoder.bytes() + FOLD_BYTES_PER_ROW * self.decoder.rows() + self.tally.dead_bytes
                >= self.max_bytes)
    }

    /// Moves a lane past offsets that Kafka has deleted, and returns them.
    pub fn lose(&mut self, partition: i32, log_start: i64) -> Option<OffsetRange> {
        let lane = self.lanes.get_mut(&partition)?;
        self.spans.extend(lane.close_span());
        lane.pass_to(log_start);
        let lost = Span { lost: true, ..lane.close_span()? };
        self.spans.push(lost);
        Some(lost.range)
    }

    pub fn is_open(&self) -> bool {
        !self.spans.is_empty() || self.lanes.values().any(|lane| !lane.open.range.is_empty())
    }

    /// Everything read since the last chunk.
    pub fn chunk(&mut self, group: &str) -> Option<Chunk> {
        self.spans.extend(self.lanes.values_mut().filter_map(Lane::close_span));
        if self.spans.is_empty() {
            return None;
        }
        let tally = std::mem::take(&mut self.tally);
        CONSUMED.add(["kafka", "poll", &self.topic, group], tally.records as u64);
        if tally.clock_steps > 0 {
            CLOCK_STEPS.add([&self.topic], tally.clock_steps);
        }
        tally.passed.into_iter().for_each(|(kind, count)| PASSED.add([&self.topic, kind], count));
        if let count @ 1.. = self.decoder.take_zero_dates() {
            ZERO_DATES.add([&self.topic], count);
        }
        Some(Chunk::new(
            self.decoder.take(),
            std::mem::take(&mut self.spans),
            std::mem::take(&mut self.dead_letters),
        ))
    }
}

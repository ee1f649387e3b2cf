//! The entry point: one topic's records in, tablets out.

use super::event::Content;
use super::format::Parser;
use super::keys::KeyReader;
use super::marks::Marker;
use super::outcome::{Decoded, Skip};
use super::plan::Plan;
use super::plans::Plans;
use super::table::Tables;
use super::to_rows::{BareKeys, RowMaker};
use super::versions::Versions;
use super::wire::pattern::Payload;
use super::wire::registry::{Framed, Registry, VALUE, blame_framing};
use crate::config::TableSettings;
use crate::model::{Error, Mark, Millis, Record, Result, Shape, Tablet, TopicNumber, Version};

/// Decodes one topic, and collects its changes until they are taken.
///
/// A record that fails adds nothing, so the changes before it stay good and decoding may go on.
pub struct Decoder {
    registry: Registry,
    parser: Parser,
    rows: RowMaker,
    /// How often [`Self::ask_to_take`] has said no since the changes were last taken.
    put_off: usize,
    /// Whether any table may have a journal, or no key. The rows of those get their ids from their records' stamps.
    needs_stamps: bool,
    marker: Marker,
    pub(super) plans: Plans,
}

impl Decoder {
    /// `remembered` holds the tables that this topic has filled before. The decoder uses them to find a tombstone's
    /// table, and the types of columns that have no schema.
    pub fn new(
        topic: &str,
        number: TopicNumber,
        settings: &TableSettings,
        remembered: Vec<Shape>,
        registry: &Registry,
    ) -> Self {
        let is_kafka = number != Version::LOAD_LOG;
        Self::of_tables(Tables::new(topic, is_kafka, settings.clone(), remembered, false), number, registry)
    }

    /// A decoder for changes that may have been applied already. It sends a source table's changes to the table
    /// that they went to before, even if `table.name` has changed since.
    pub fn for_rereading(
        topic: &str,
        number: TopicNumber,
        settings: &TableSettings,
        remembered: Vec<Shape>,
        registry: &Registry,
    ) -> Self {
        Self::of_tables(Tables::new(topic, true, settings.clone(), remembered, true), number, registry)
    }

    fn of_tables(tables: Tables, number: TopicNumber, registry: &Registry) -> Self {
        let settings = &tables.settings;
        Self {
            needs_stamps: settings
                .rules
                .any(|rules| rules.keeps_keyless || rules.applied.shaping.has_journal),
            registry: registry.clone(),
            parser: Parser::new(&tables.targets.topic, settings),
            rows: RowMaker {
                keys: KeyReader::new(registry.clone(), settings),
                tables,
                versions: Versions::new(number),
                bare_keys: BareKeys::Unseen,
                may_be_half: false,
                has_snapshot_rows: false,
            },
            put_off: 0,
            marker: Marker::default(),
            plans: Plans::default(),
        }
    }

    /// Sets the time for a dump's first messages, in case they have none of their own.
    pub fn dating_from(mut self, now: Millis) -> Self {
        self.rows.versions.fallback_ms = now;
        self
    }

    /// How many changes wait to be taken.
    pub fn rows(&self) -> usize {
        self.rows.tables.rows
    }

    /// About how many tables have changes that wait to be taken.
    pub fn tables(&self) -> usize {
        self.rows.tables.tablets
    }

    /// The size of the changes that wait to be taken.
    pub fn bytes(&self) -> usize {
        self.rows.tables.bytes
    }

    /// Whether a caller that has enough changes should take them now, or read on. The answer is no while the next
    /// record may be the other half of a key change, since halves that have no headers are linked only if they are
    /// taken together.
    pub fn ask_to_take(&mut self) -> bool {
        /// Memory must stay bounded through a long run of plain deletes.
        const MAX_PUT_OFF: usize = 256;
        self.put_off += 1;
        !self.rows.may_be_half || self.put_off > MAX_PUT_OFF
    }

    /// Hands over the changes so far. The tablets are in no particular order, since versions order the changes.
    pub fn take(&mut self) -> Vec<Tablet> {
        self.put_off = 0;
        self.rows.tables.take()
    }

    /// How many dates that no calendar has, such as MySQL's zero dates, have become NULL since the last call.
    pub fn take_zero_dates(&mut self) -> u64 {
        std::mem::take(&mut self.rows.tables.zero_dates)
    }

    /// Whether any row of a Debezium snapshot has been added since the last call.
    pub fn take_has_snapshot_rows(&mut self) -> bool {
        std::mem::take(&mut self.rows.has_snapshot_rows)
    }

    /// Adds the record's changes to those that wait.
    ///
    /// An outage means that the schema registry has not given the schema yet. The record may well be good,
    /// and the caller should offer it again.
    pub fn decode(&mut self, record: &Record<'_>) -> Result<Decoded> {
        self.read(record, None)
    }

    /// Like [`Self::decode`], and also gives the record's mark. A bad record has one too, if that much can be read.
    pub fn decode_marked(&mut self, record: &Record<'_>) -> (Result<Decoded>, Mark) {
        let mut mark = Mark::Unreadable;
        self.parser.with_provenance = true;
        let decoded = self.read(record, Some(&mut mark));
        // Among flat rows, a tombstone is the delete itself.
        if matches!(mark, Mark::Tombstone) && self.rows.tables.has_flat_rows() {
            mark = Mark::Unmarked;
        }
        if decoded == Ok(Decoded::Skipped(Skip::Excluded)) {
            match &mut mark {
                Mark::Change(part) => part.is_excluded = true,
                // The last row ends a snapshot, whichever table it belongs to.
                Mark::Snapshot(_) | Mark::Tombstone => {}
                _ => mark = Mark::NoChange,
            }
        }
        (decoded, mark)
    }

    /// Reads a record's mark without adding its changes.
    pub fn mark(&mut self, record: &Record<'_>) -> Mark {
        self.parser.with_provenance = true;
        let Ok(framed) = Framed::find(record.value, record, &VALUE, &self.registry) else {
            return Mark::Unreadable;
        };
        match self.parser.parse(record, framed.as_ref()) {
            Ok(content) => self.marker.mark(&content),
            Err(_) => Mark::Unreadable,
        }
    }

    #[inline]
    fn read(&mut self, record: &Record<'_>, mut mark: Option<&mut Mark>) -> Result<Decoded> {
        let max_bytes = self.rows.tables.settings.message_bytes;
        if record.bytes() > max_bytes {
            return Err(Error::bad_record(
                format!("the message has {} bytes, and the limit is {max_bytes}", record.bytes()),
                "Raise decode.max.message.size, up to 512MiB, and memory.limit with it",
            ));
        }
        if !self.plans.is_empty()
            && let Some(payload) = payload_of(record, &mut self.parser, &self.registry)
        {
            let marking = mark.as_deref_mut().map(|mark| (&mut self.marker, mark));
            if let Some(decoded) = self.plans.add(record, payload, &mut self.rows, marking) {
                return Ok(decoded);
            }
        }
        self.read_plainly(record, mark)
    }

    #[cold]
    fn compile_plan(&mut self, record: &Record<'_>, framed: Option<&Framed<'_>>) -> Option<Plan> {
        let Ok(Content::Change(event)) = &self.parser.parse(record, framed) else { return None };
        let table = self.marker.table_of(event);
        let payload = payload_of(record, &mut self.parser, &self.registry)?;
        Plan::compile(record, payload, framed, event, table, &mut self.rows)
    }

    /// The plain path, which reads any record without the help of a plan.
    #[inline(never)]
    fn read_plainly(&mut self, record: &Record<'_>, mark: Option<&mut Mark>) -> Result<Decoded> {
        let framed = Framed::find(record.value, record, &VALUE, &self.registry);
        let framed = framed.map_err(|error| blame_framing(error, record, &self.registry))?;
        let framed = framed.as_ref();
        let rows_before = self.rows();
        let content = self.parser.parse(record, framed);
        let content = content.map_err(|error| blame_framing(error, record, &self.registry))?;
        if let Some(mark) = mark {
            *mark = self.marker.mark(&content);
        }
        let is_tombstone = matches!(content, Content::Tombstone);
        self.rows.may_be_half &= is_tombstone;
        // After an envelope's delete, a tombstone is no change of its own.
        let needs_stamp = self.needs_stamps && !(is_tombstone && self.rows.tables.has_envelopes());
        let source_ms = content.source_ms();
        let may_plan = !self.needs_stamps
            && content.is_envelope_with_row()
            && framed.map_or(self.parser.was_envelope, |framed| framed.avro().is_some());
        let decoded = match content {
            Content::Change(event) => self.rows.add_event(record, event)?,
            Content::Tombstone => self.rows.add_tombstone(record)?,
            Content::Statement(statement) => self.rows.add_statement(record, &statement)?,
            Content::Boundary(_) => Decoded::Skipped(Skip::Transaction),
            Content::Watermark(_) => Decoded::Skipped(Skip::Watermark),
            Content::Skipped(skip) => Decoded::Skipped(skip),
        };
        if needs_stamp && self.rows() > rows_before {
            let stamp = self.rows.versions.stamp(record, &self.rows.tables.targets.topic, source_ms);
            self.rows.tables.stamps.insert((record.partition, record.offset), stamp);
        }
        if may_plan
            && matches!(decoded, Decoded::Change(_))
            && self.plans.misses.count()
            && let Some(plan) = self.compile_plan(record, framed)
        {
            self.plans.keep(plan);
        }
        Ok(decoded)
    }
}

/// A record's value as a plan reads it. `None` if no plan could.
#[inline]
fn payload_of<'a>(record: &Record<'a>, parser: &'a mut Parser, registry: &Registry) -> Option<Payload<'a>> {
    let value = record.value?;
    if let Some((id, datum)) = VALUE.split(value, record, registry) {
        return Some(Payload::Framed { id, datum });
    }
    let (schema, text) = parser.skip_schema(value)?;
    Some(Payload::Json { schema, text })
}

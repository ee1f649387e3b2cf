//! The entry point: one topic's records in, tablets out.

use super::event::Content;
use super::format::{Parsed, Parser};
use super::keys::KeyReader;
use super::outcome::Decoded;
use super::table::Tables;
use super::to_rows::RowMaker;
use super::versions::Versions;
use super::wire::avro::{AvroFrame, Registry, VALUE_SCHEMA_HEADER};
use crate::config::TableSettings;
use crate::model::{Error, Millis, Record, Result, Shape, Tablet, TopicNumber, Version};

/// Decodes one topic, and collects its changes until they are taken.
///
/// A record that fails adds nothing, so the changes before it stay good and decoding may go on.
pub struct Decoder {
    registry: Registry,
    parser: Parser,
    rows: RowMaker,
}

impl Decoder {
    /// `remembered` holds the tables that this topic has filled before. They tell a tombstone's table, and
    /// the types of columns that have no schema.
    pub fn new(
        topic: &str,
        number: TopicNumber,
        settings: &TableSettings,
        remembered: Vec<Shape>,
        registry: &Registry,
    ) -> Self {
        let is_kafka = number != Version::LOAD_LOG;
        Self {
            registry: registry.clone(),
            parser: Parser::new(settings.format),
            rows: RowMaker {
                tables: Tables::new(topic, is_kafka, settings.clone(), remembered),
                keys: KeyReader::new(registry.clone(), settings),
                versions: Versions::new(number),
                is_bare_key_unlike_row: false,
            },
        }
    }

    /// Sets the time for a dump's first messages, in case they have none of their own.
    pub fn dating_from(mut self, now: Millis) -> Self {
        self.rows.versions.date_from(now);
        self
    }

    /// How many changes wait to be taken.
    pub fn rows(&self) -> usize {
        self.rows.tables.rows
    }

    /// The size of the changes that wait to be taken.
    pub fn bytes(&self) -> usize {
        self.rows.tables.bytes
    }

    /// Hands over the changes so far. The tablets are in no particular order, since versions order the changes.
    pub fn take(&mut self) -> Vec<Tablet> {
        self.rows.tables.take()
    }

    /// How many dates that no calendar has, such as MySQL's zero dates, have become NULL since the last call.
    pub fn take_zero_dates(&mut self) -> u64 {
        std::mem::take(&mut self.rows.tables.zero_dates)
    }

    /// Adds the record's changes to those that wait.
    ///
    /// An outage means that the schema registry has not given the schema yet. The record may well be good,
    /// and the caller should offer it again.
    pub fn decode(&mut self, record: &Record<'_>) -> Result<Decoded> {
        let max_bytes = self.rows.tables.settings.message_bytes;
        if record.bytes() > max_bytes {
            return Err(Error::bad_record(
                format!("the message has {} bytes, and the limit is {max_bytes}", record.bytes()),
                "Raise decode.max.message.size, up to 512MiB, and memory.limit with it",
            ));
        }
        let avro = AvroFrame::find(record.value, record, VALUE_SCHEMA_HEADER, &self.registry)?;
        match self.parser.parse(record, avro.as_ref(), &self.rows.tables.topic)? {
            None => self.rows.add_tombstone(record),
            Some(Parsed { content: Content::Skipped(skip), .. }) => Ok(Decoded::Skipped(skip)),
            Some(Parsed { content: Content::Change(event), is_guess }) => {
                self.rows.add_event(record, event, is_guess)
            }
        }
    }
}

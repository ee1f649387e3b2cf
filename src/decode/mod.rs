//! Messages into tablets, with no tree in between and no schema parsed twice.
//!
//! Each format's parser turns a message into an [`ChangeEvent`], whose values are still tokens on the wire.
//! Everything after that is written once.

mod event;
mod format;
mod table;
mod to_rows;
mod value;
mod wire;

use std::ffi::CStr;
use std::sync::Arc;

use self::event::{Content, Style};
use self::format::{Parsed, Parser};
use self::table::Tables;
pub use self::wire::avro::Registry;
use self::wire::avro::{AvroFrame, KEY_SCHEMA_HEADER, VALUE_SCHEMA_HEADER};
use self::wire::connect::SchemaCache;
use self::wire::key::{KEY_REMEDY, RecordKey};
use crate::config::TableSettings;
use crate::model::{Error, ErrorKind, Millis, Record, Result, Shape, Tablet, TopicNumber, Version};

/// What a record turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoded {
    /// One or more changes, committed at the source at this time (or 0).
    Change(Millis),
    Truncate,
    /// A message that changes no row, by its label in metrics.
    Passed(&'static str),
}

/// Decodes one topic. A record that fails adds nothing, so the tablets before it stay good.
pub struct Decoder {
    log: TopicNumber,
    /// Dates a dump's message that has no time of its own.
    fallback_ms: Millis,
    /// The last message's first version.
    previous: Version,
    registry: Registry,
    parser: Parser,
    keys: SchemaCache,
    /// `table.key`.
    declared_key: Arc<[String]>,
    tables: Tables,
}

impl Decoder {
    /// `remembered` holds the tables that this topic has filled before.
    pub fn new(
        topic: &str,
        log: TopicNumber,
        settings: &TableSettings,
        remembered: Vec<Shape>,
        registry: &Registry,
    ) -> Self {
        Self {
            log,
            fallback_ms: 0,
            previous: Version::OLDEST,
            registry: registry.clone(),
            parser: Parser::new(settings.format),
            keys: SchemaCache::default(),
            declared_key: settings.key.clone().into(),
            tables: Tables::new(topic, log != Version::LOAD_LOG, settings.clone(), remembered),
        }
    }

    /// For a dump, whose messages may have no time of their own.
    pub fn dating_from(self, now: Millis) -> Self {
        Self { fallback_ms: now, ..self }
    }

    /// Changes waiting to be taken.
    pub fn rows(&self) -> usize {
        self.tables.rows
    }

    pub fn bytes(&self) -> usize {
        self.tables.bytes
    }

    pub fn take(&mut self) -> Vec<Tablet> {
        self.tables.take()
    }

    /// How many zero dates have become NULL since this was last asked.
    pub fn take_zero_dates(&mut self) -> u64 {
        std::mem::take(&mut self.tables.zero_dates)
    }

    /// An outage means that the schema registry is away, and says nothing against the record.
    pub fn decode(&mut self, record: &Record<'_>) -> Result<Decoded> {
        let max_bytes = self.tables.settings.message_bytes;
        if record.bytes() > max_bytes {
            let cause = format!("the message has {} bytes, and the limit is {max_bytes}", record.bytes());
            return Err(Error::bad_record(
                cause,
                "Raise decode.max.message.size, up to 512MiB, and memory.limit with it",
            ));
        }
        let avro = self.frame(record.value, record, VALUE_SCHEMA_HEADER)?;
        match self.parser.parse(record, avro.as_ref(), &self.tables.topic)? {
            None => self.with_key(record, |decoder, key| decoder.tombstone(record, key)),
            Some(Parsed { message: Content::Passed(label), .. }) => Ok(Decoded::Passed(label)),
            Some(Parsed { message: Content::Change(event), is_guess }) => match event.style {
                Style::Binlog { .. } => self.apply(record, event, RecordKey::default(), is_guess),
                _ => self.with_key(record, |decoder, key| decoder.apply(record, event, key, is_guess)),
            },
        }
    }

    fn frame<'a>(
        &self,
        bytes: Option<&'a [u8]>,
        record: &Record<'_>,
        header: &CStr,
    ) -> Result<Option<AvroFrame<'a>>> {
        let found =
            bytes.map_or(Ok(None), |bytes| AvroFrame::find(bytes, record.headers, header, &self.registry));
        found.map_err(|error| Registry::excuse(error, record.timestamp_ms))
    }

    /// With `table.key` set, the record's key need not make sense.
    fn with_key<T>(
        &mut self,
        record: &Record<'_>,
        work: impl FnOnce(&mut Self, RecordKey<'_>) -> Result<T>,
    ) -> Result<T> {
        let avro = self.frame(record.key, record, KEY_SCHEMA_HEADER);
        let key = match &avro {
            Ok(avro) => RecordKey::open(record.key.unwrap_or_default(), avro.as_ref(), &mut self.keys),
            Err(error) => Err(error.clone()),
        };
        match key {
            Ok(key) => work(self, key),
            Err(error) if error.kind != ErrorKind::BadRecord => Err(error.at("the key")),
            Err(error) if self.declared_key.is_empty() => {
                Err(Error::bad_key(error.cause, format!("{}. Or else: {KEY_REMEDY}", error.remedy)))
            }
            Err(_) => work(self, RecordKey::default()),
        }
    }
}

#[cfg(test)]
pub mod tests;

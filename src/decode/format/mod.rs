//! Tells the formats apart, and hands each message to its own parser.

mod canal;
pub mod debezium;
pub mod flat;
mod maxwell;
mod mysql;

use std::sync::Arc;

use self::debezium::{Envelope, Stencils};
use super::event::Content;
use super::wire::avro::AvroFrame;
use super::wire::connect::SchemaCache;
use super::wire::schema::Schema;
use super::wire::token::Fields;
use crate::config::Format;
use crate::model::{Error, Record, Result};

pub struct Parser {
    format: Format,
    schemas: SchemaCache,
    stencils: Stencils,
    /// Only saves time: the next message is probably one too.
    was_envelope: bool,
}

/// A row that bears no producer's mark is taken for one only on further evidence.
pub struct Parsed<'a> {
    pub message: Content<'a>,
    pub is_guess: bool,
}

impl Parser {
    pub fn new(format: Format) -> Self {
        Self { format, schemas: SchemaCache::default(), stencils: Stencils::default(), was_envelope: true }
    }

    /// `None` for a tombstone. `avro` is the record's value, if that is framed as Avro.
    pub fn parse<'a>(
        &mut self,
        record: &Record<'a>,
        avro: Option<&'a AvroFrame<'a>>,
        topic: &str,
    ) -> Result<Option<Parsed<'a>>> {
        let (schema, fields) = match (avro, record.value.filter(|value| !value.is_empty())) {
            (Some(avro), _) => {
                let token = avro.token()?;
                let not_a_row = || {
                    Error::bad_record(
                        "the Avro value is no record",
                        "Have the producer send a record for each row",
                    )
                };
                let fields = (!token.is_null()).then(|| token.fields().ok_or_else(not_a_row)).transpose()?;
                (Some(avro.writer.schema.clone()), fields)
            }
            (None, None) => return Ok(None),
            (None, Some(value)) => {
                if let Some((schema, envelope)) = self.envelope(value) {
                    return Ok(Some(Parsed { message: envelope.into_message(schema)?, is_guess: false }));
                }
                self.schemas.open::<Fields<'_>>(value)?
            }
        };
        fields.map(|fields| self.sort(fields, schema, record, topic)).transpose()
    }

    /// The fast way for Debezium's JSON. Whatever it passes over, [`Self::sort`] gets.
    #[inline]
    fn envelope<'a>(&mut self, value: &'a [u8]) -> Option<(Option<Arc<Schema>>, Envelope<'a>)> {
        let may_be = matches!(self.format, Format::Auto | Format::Debezium)
            && (self.was_envelope || memchr::memmem::find(value, b"\"op\"").is_some());
        self.was_envelope = false;
        let (schema, payload) = may_be.then(|| self.schemas.skip_known(value))?;
        let payload = str::from_utf8(payload).ok()?;
        let found = match self.stencils.read(payload) {
            Some(envelope) => (schema, envelope),
            None => {
                let (schema, envelope) = self.schemas.open::<Envelope<'_>>(value).ok()?;
                (schema, envelope.filter(Envelope::is_one).inspect(|_| self.stencils.learn(payload))?)
            }
        };
        self.was_envelope = true;
        Some(found)
    }

    fn sort<'a>(
        &mut self,
        fields: Fields<'a>,
        schema: Option<Arc<Schema>>,
        record: &Record<'a>,
        topic: &str,
    ) -> Result<Parsed<'a>> {
        let is_enveloped = fields.has("op")
            && ["source", "after", "before"].iter().any(|name| fields.token(name).is_object());
        let (format, is_guess) = match self.format {
            Format::Auto if is_enveloped || debezium::notice(&fields).is_some() => (Format::Debezium, false),
            Format::Auto if flat::is_flattened(&fields, schema.as_deref()) => (Format::Flattened, false),
            Format::Auto if canal::is_one(&fields) => (Format::Canal, false),
            Format::Auto if maxwell::is_one(&fields) => (Format::Maxwell, false),

            Format::Auto if fields.has("before") && fields.has("after") => (Format::Debezium, false),
            Format::Auto => (Format::Plain, true),
            chosen => (chosen, false),
        };
        let notice = matches!(format, Format::Debezium | Format::Flattened)
            .then(|| debezium::notice(&fields))
            .flatten();
        let message = match (format, notice) {
            (_, Some(label)) => Content::Passed(label),
            (Format::Debezium, _) => Envelope::of(&fields).into_message(schema)?,
            (Format::Canal, _) => canal::message(&fields, &mut self.schemas)?,
            (Format::Maxwell, _) => maxwell::message(&fields, record.key)?,
            (Format::Flattened | Format::Plain | Format::Auto, _) => {
                flat::message(fields, schema, topic, format == Format::Flattened)
            }
        };
        Ok(Parsed { message, is_guess })
    }
}

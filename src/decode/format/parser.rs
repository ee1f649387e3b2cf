//! Tells the formats apart, and hands each message to the parser of its format.

use std::sync::Arc;

use super::debezium::{self, Boundaries, Envelope, Stencils};
use super::{canal, flat, lookalikes, maxwell};
use crate::config::{Format, TableSettings};
use crate::decode::event::Content;
use crate::decode::outcome::Skip;
use crate::decode::wire::connect::{Opened, SchemaCache};
use crate::decode::wire::registry::Framed;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::Fields;
use crate::model::{Error, Record, Result};

pub struct Parser {
    topic: String,
    format: Format,
    /// `decode.max.message.size`.
    message_bytes: usize,
    schemas: SchemaCache,
    stencils: Stencils,
    boundaries: Boundaries,
    /// Whether the last JSON message was read as a Debezium envelope, rather than by the general path. It changes no
    /// result, but saves a search.
    pub was_envelope: bool,
    /// Whether Debezium's changes are to say which transaction they belong to.
    pub with_provenance: bool,
}

impl Parser {
    pub fn new(topic: &str, settings: &TableSettings) -> Self {
        Self {
            topic: topic.to_owned(),
            format: settings.format,
            message_bytes: settings.message_bytes,
            schemas: SchemaCache::default(),
            stencils: Stencils::default(),
            boundaries: Boundaries::default(),
            was_envelope: true,
            with_provenance: false,
        }
    }

    /// `framed` is the record's value, if that names its schema in a registry.
    pub fn parse<'a>(&mut self, record: &Record<'a>, framed: Option<&'a Framed<'a>>) -> Result<Content<'a>> {
        let opened = match (framed, record.value) {
            (Some(framed), _) => open_framed(framed)?,
            (None, None | Some([])) => return Ok(Content::Tombstone),
            (None, Some(json)) => {
                if self.boundaries.is_ready()
                    && let Some((_, text)) = self.skip_schema(json)
                    && let Some(fields) = self.boundaries.read(text)
                {
                    return Ok(Content::Boundary(fields));
                }
                if let Some(Opened { schema, payload: Some(envelope) }) = self.try_envelope(json) {
                    return envelope.into_content(schema, self.with_provenance);
                }
                self.schemas.open::<Fields<'_>>(json)?
            }
        };
        let Some(fields) = opened.payload else { return Ok(Content::Tombstone) };
        let content = self.parse_fields(fields, opened.schema, record)?;
        if matches!(content, Content::Boundary(_))
            && framed.is_none()
            && let Some(json) = record.value
            && let Some((_, text)) = self.skip_schema(json)
        {
            self.boundaries.learn(text);
        }
        Ok(content)
    }

    /// A message's schema, if that is known, and its text without Connect's frame in that case.
    #[inline]
    pub fn skip_schema<'a>(&mut self, json: &'a [u8]) -> Option<(Option<&Arc<Schema>>, &'a str)> {
        let (schema, payload) = self.schemas.skip_known(json);
        Some((schema, simdutf8::basic::from_utf8(payload).ok()?))
    }

    /// The fast path for Debezium's JSON. It never refuses a message: for `None` the general path decides.
    #[inline]
    fn try_envelope<'a>(&mut self, json: &'a [u8]) -> Option<Opened<Envelope<'a>>> {
        let is_worth_trying = matches!(self.format, Format::Auto | Format::Debezium)
            && (self.was_envelope || memchr::memmem::find(json, b"\"op\"").is_some());
        self.was_envelope = false;
        if !is_worth_trying {
            return None;
        }
        let (schema, payload) = self.skip_schema(json)?;
        let schema = schema.cloned();
        if let Some(envelope) = self.stencils.read(payload) {
            self.was_envelope = true;
            return Some(Opened { schema, payload: Some(envelope) });
        }
        let opened = self.schemas.open::<Envelope<'_>>(json).ok()?;
        if !opened.payload.as_ref()?.is_genuine() {
            return None;
        }
        self.stencils.learn(payload);
        self.was_envelope = true;
        Some(opened)
    }

    /// The general path, for a message of any format.
    fn parse_fields<'a>(
        &mut self,
        fields: Fields<'a>,
        schema: Option<Arc<Schema>>,
        record: &Record<'a>,
    ) -> Result<Content<'a>> {
        let format =
            if self.format == Format::Auto { detect(&fields, schema.as_deref()) } else { self.format };
        if matches!(format, Format::Debezium | Format::Flattened) {
            match debezium::skip_reason(&fields) {
                Some(Skip::Transaction) => return Ok(Content::Boundary(fields)),
                Some(skip) => return Ok(Content::Skipped(skip)),
                None => {}
            }
        }
        match format {
            Format::Debezium => Envelope::of(&fields).into_content(schema, self.with_provenance),
            Format::Canal => canal::parse(&fields, &mut self.schemas, self.message_bytes),
            Format::Maxwell => maxwell::parse(&fields, record.key),
            Format::Flattened | Format::Plain => Ok(flat::parse(fields, schema, &self.topic, format)),
            Format::Auto => {
                lookalikes::refuse_wrapped_message(&fields)?;
                Ok(flat::parse(fields, schema, &self.topic, format))
            }
        }
    }
}

fn open_framed<'a>(framed: &'a Framed<'a>) -> Result<Opened<Fields<'a>>> {
    let token = framed.token()?;
    let payload = token.fields();
    if payload.is_none() && !token.is_null() {
        return Err(Error::bad_record(
            "the value is no record",
            "Have the producer send a record for each row",
        ));
    }
    Ok(Opened { schema: framed.schema(), payload })
}

/// The format that the message's fields point to, or `Auto` if there is none. The surest signs are looked for first.
fn detect(fields: &Fields<'_>, schema: Option<&Schema>) -> Format {
    let is_envelope =
        fields.has("op") && ["source", "after", "before"].iter().any(|name| fields.token(name).is_object());
    if is_envelope || debezium::skip_reason(fields).is_some() {
        Format::Debezium
    } else if flat::is_flattened(fields, schema) {
        Format::Flattened
    } else if canal::recognizes(fields) {
        Format::Canal
    } else if maxwell::recognizes(fields) {
        Format::Maxwell
    } else if fields.has("before") && fields.has("after") {
        // A broken envelope, which must be refused and not stored as a row.
        Format::Debezium
    } else {
        Format::Auto
    }
}

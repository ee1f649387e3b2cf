//! Reads records' keys, and decides when a key that cannot be read matters.

use std::sync::Arc;

use super::key_fields::KEY_REMEDY;
use super::wire::avro::AvroStencil;
use super::wire::connect::SchemaCache;
use super::wire::key::{ROUTED_KEY_FIELD, RecordKey};
use super::wire::pattern::{Pattern, Payload};
use super::wire::registry::{Framed, KEY, Registry};
use super::wire::serializers;
use super::wire::stencil::Stencil;
use super::wire::token::{Fields, Token};
use crate::config::{KeyFormat, TableSettings};
use crate::model::{Error, ErrorKind, Record, Result};

pub struct KeyReader {
    registry: Registry,
    schemas: SchemaCache,
    format: KeyFormat,
    /// The columns of `table.key`. Empty if the record's key names them.
    pub declared: Arc<[String]>,
}

/// A key's bytes and their schema. A [`RecordKey`] borrows from both, so the caller holds this meanwhile.
pub struct FramedKey<'a> {
    bytes: Option<&'a [u8]>,
    framed: Result<Option<Framed<'a>>>,
}

impl KeyReader {
    pub fn new(registry: Registry, settings: &TableSettings) -> Self {
        Self {
            registry,
            schemas: SchemaCache::default(),
            format: settings.key_format,
            declared: settings.key.as_slice().into(),
        }
    }

    /// Looks up the key's schema if it names one. A failure is reported by [`Self::open`].
    #[inline]
    pub fn frame<'a>(&self, record: &Record<'a>) -> FramedKey<'a> {
        let framed = match self.format {
            KeyFormat::Auto => Framed::find(record.key, record, &KEY, &self.registry),
            _ => Ok(None),
        };
        FramedKey { bytes: record.key, framed }
    }

    /// With `table.key` set the row itself holds the key's columns, so a malformed key has no fields, and only
    /// remembers its fault. Otherwise it is an error of the kind `BadKey`. The registry's outages are passed on in
    /// both cases.
    #[inline]
    pub fn open<'a>(&mut self, framed: &'a FramedKey<'a>) -> Result<RecordKey<'a>> {
        let Some(bytes) = framed.bytes else { return Ok(RecordKey::default()) };
        let key = match (self.format, &framed.framed) {
            (KeyFormat::Auto, Ok(framed)) => RecordKey::open(bytes, framed.as_ref(), &mut self.schemas),
            (KeyFormat::Auto, Err(error)) => Err(error.clone()),
            (KeyFormat::Serialized(by), _) => {
                serializers::read(bytes, by, &self.declared).map(RecordKey::of_values)
            }
        };
        match key {
            Ok(key) => Ok(key),
            Err(error) if error.kind != ErrorKind::BadRecord => Err(error.at("the key")),
            Err(error) if self.declared.is_empty() => {
                Err(Error::bad_key(error.cause, format!("{}. Or else: {KEY_REMEDY}", error.remedy)))
            }
            Err(error) => Ok(RecordKey::unreadable(error.cause)),
        }
    }

    /// A key in the form that a pattern from [`Self::pattern_of`] reads. Connect's frame is not taken off.
    #[inline]
    pub fn payload_of<'a>(&self, bytes: &'a [u8], record: &Record<'_>) -> Option<Payload<'a>> {
        Some(match KEY.split(bytes, record, &self.registry) {
            Some((id, datum)) => Payload::Framed { id, datum },
            None => Payload::Json { schema: None, text: simdutf8::basic::from_utf8(bytes).ok()? },
        })
    }

    /// A pattern that matches only keys which name the same columns as this record's. `None` if the key names no
    /// columns, or has a field whose value decides how the key is read.
    pub fn pattern_of(&mut self, record: &Record<'_>) -> Option<Pattern<()>> {
        if self.format != KeyFormat::Auto {
            return None;
        }
        let bytes = record.key?;
        let decides_reading = |name: &str| name == ROUTED_KEY_FIELD || name == "payload";
        if let Some(framed) = self.frame(record).framed.ok()? {
            framed.token().ok()?;
            let whole = framed.avro()?;
            let fields =
                whole.fields().filter(|fields| !fields.iter().any(|(name, _)| decides_reading(name)))?;
            let stencil = AvroStencil::cut(whole, fields.into_iter().map(|(_, slot)| (slot, ())))?;
            return Some(Pattern::Avro { id: framed.id, stencil });
        }
        let fields = self.schemas.open::<Fields<'_>>(bytes).ok()?.payload?;
        if fields.names().any(decides_reading) {
            return None;
        }
        // A NULL gets no hole, so the pattern matches only keys that have NULL there too.
        let values = fields
            .0
            .iter()
            .filter_map(|(_, token)| if let Token::Json(json) = token { Some((*json, ())) } else { None });
        Some(Pattern::Json { schema: None, stencil: Stencil::cut(str::from_utf8(bytes).ok()?, values)? })
    }

    /// Why a tombstone with this key would not delete its row, if that can be told from the key alone.
    pub fn fault(&self, key: &RecordKey<'_>) -> Option<String> {
        let is_struct = self.format == KeyFormat::Auto && key.bare.iter().any(serializers::is_struct);
        if is_struct { Some("it is text such as Struct{id=1}".into()) } else { key.fault.clone() }
    }
}

//! Reads records' keys, and decides when a key that cannot be read matters.

use std::sync::Arc;

use super::wire::avro::{AvroFrame, KEY_SCHEMA_HEADER, Registry};
use super::wire::connect::SchemaCache;
use super::wire::key::{KEY_REMEDY, RecordKey};
use crate::model::{Error, ErrorKind, Record, Result};

pub struct KeyReader {
    registry: Registry,
    schemas: SchemaCache,
    /// The columns of `table.key`. Empty if the record's key names them.
    pub declared: Arc<[String]>,
}

/// A key's bytes and their Avro schema. A [`RecordKey`] borrows from both, so the caller holds this meanwhile.
pub struct FramedKey<'a> {
    bytes: &'a [u8],
    avro: Result<Option<AvroFrame<'a>>>,
}

impl KeyReader {
    pub fn new(registry: Registry, declared: &[String]) -> Self {
        Self { registry, schemas: SchemaCache::default(), declared: declared.into() }
    }

    /// Looks up the key's schema if it is Avro. A failure is reported by [`Self::open`].
    #[inline]
    pub fn frame<'a>(&self, record: &Record<'a>) -> FramedKey<'a> {
        FramedKey {
            bytes: record.key.unwrap_or_default(),
            avro: AvroFrame::find(record.key, record, KEY_SCHEMA_HEADER, &self.registry),
        }
    }

    /// With `table.key` set the row itself holds the key's columns, so a malformed key counts as no key.
    /// Otherwise it is an error of the kind `BadKey`. The registry's outages are passed on in both cases.
    #[inline]
    pub fn open<'a>(&mut self, framed: &'a FramedKey<'a>) -> Result<RecordKey<'a>> {
        let key = match &framed.avro {
            Ok(avro) => RecordKey::open(framed.bytes, avro.as_ref(), &mut self.schemas),
            Err(error) => Err(error.clone()),
        };
        match key {
            Ok(key) => Ok(key),
            Err(error) if error.kind != ErrorKind::BadRecord => Err(error.at("the key")),
            Err(error) if self.declared.is_empty() => {
                Err(Error::bad_key(error.cause, format!("{}. Or else: {KEY_REMEDY}", error.remedy)))
            }
            Err(_) => Ok(RecordKey::default()),
        }
    }
}

//! Recognises a key or a value as Avro, and finds the schema that wrote it.

use std::ffi::CStr;
use std::sync::Arc;

use super::datum::{self, AvroValue};
use super::id::SchemaId;
use super::registry::Registry;
use super::schema::WriterSchema;
use crate::decode::wire::limits::MAX_NESTING;
use crate::model::{Error, Record, Result};

pub const KEY_SCHEMA_HEADER: &CStr = c"__key_schema_id";
pub const VALUE_SCHEMA_HEADER: &CStr = c"__value_schema_id";

/// A key or a value, with the schema that wrote it.
pub struct AvroFrame<'a> {
    pub writer: Arc<WriterSchema>,
    id: SchemaId,
    datum: &'a [u8],
}

impl<'a> AvroFrame<'a> {
    /// `bytes` are the record's key or value. They are Avro if `header` holds a schema's id, or if they begin
    /// with a zero and an id, as no JSON text does. Otherwise this returns `None`.
    #[inline]
    pub fn find(
        bytes: Option<&'a [u8]>,
        record: &Record<'_>,
        header: &CStr,
        registry: &Registry,
    ) -> Result<Option<Self>> {
        let Some(bytes) = bytes else { return Ok(None) };
        // Looking for a header costs more than decoding a field, so it is skipped where there can be no Avro.
        let header = if registry.is_configured() { record.headers.last(header) } else { None };
        let found = match header.and_then(SchemaId::split) {
            Some((id, _)) => Some((id, bytes)),
            None if bytes.starts_with(&[0]) => SchemaId::split(bytes),
            None => None,
        };
        let Some((id, datum)) = found else { return Ok(None) };
        Ok(Some(Self { writer: registry.writer(id, record.timestamp_ms)?, id, datum }))
    }

    /// Checks the whole datum against its schema, so reading its members later cannot fail.
    pub fn value(&self) -> Result<AvroValue<'_>> {
        datum::read(&self.writer, self.datum).ok_or_else(|| {
            Error::bad_record(
                format!("it is no Avro datum of {}, or nests more than {MAX_NESTING} deep", self.id),
                "Check that schema.registry.url is the registry that the producer uses",
            )
        })
    }
}

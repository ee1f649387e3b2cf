//! Avro in a schema registry's framing.
//!
//! `apache-avro` is not used here: it decodes into a tree of values, and its schema parser drops the
//! `connect.name` that says what a number means.

mod datum;
mod registry;
mod schema;

use std::ffi::CStr;
use std::sync::Arc;

pub use self::datum::Datum;
pub use self::registry::Registry;
use self::registry::SchemaId;
pub use self::schema::WriterSchema;
use super::token::{MAX_NESTING, Token};
use crate::model::{Error, Headers, Result};

pub const KEY_SCHEMA_HEADER: &CStr = c"__key_schema_id";
pub const VALUE_SCHEMA_HEADER: &CStr = c"__value_schema_id";

/// A key or a value, with the schema that wrote it.
pub struct AvroFrame<'a> {
    pub writer: Arc<WriterSchema>,
    id: SchemaId,
    datum: &'a [u8],
}

impl<'a> AvroFrame<'a> {
    /// `None` if it is not framed. No JSON text begins with the zero that a frame does.
    #[inline]
    pub fn find(
        bytes: &'a [u8],
        headers: &dyn Headers,
        header: &CStr,
        registry: &Registry,
    ) -> Result<Option<Self>> {
        let in_header = || SchemaId::split(headers.last(header)?).map(|(id, _)| (id, bytes));
        // Looking for a header costs more than decoding a field, so it is spared where there can be no Avro.
        let found = registry.is_configured().then(in_header).flatten();
        let Some((id, datum)) = found.or_else(|| SchemaId::split(bytes).filter(|_| bytes[0] == 0)) else {
            return Ok(None);
        };
        Ok(Some(Self { writer: registry.writer(id)?, id, datum }))
    }

    pub fn token(&self) -> Result<Token<'_>> {
        self.writer.read(self.datum).ok_or_else(|| {
            Error::bad_record(
                format!("it is no Avro datum of {}, or nests more than {MAX_NESTING} deep", self.id),
                "Check that schema.registry.url is the registry that the producer uses",
            )
        })
    }
}

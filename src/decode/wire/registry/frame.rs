//! Recognises a key or a value that names its schema, and finds that schema.

use std::ffi::CStr;
use std::sync::Arc;

use super::api::Api;
use super::cache::Registry;
use super::client::{Registered, URL_REMEDY};
use super::id::SchemaId;
use crate::decode::wire::avro::{self, Slot};
use crate::decode::wire::limits::MAX_NESTING;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::Token;
use crate::model::{Error, ErrorKind, Record, Result};

/// The headers in which a producer may give the id of a key's schema, or a value's.
pub struct IdHeaders {
    confluent: &'static CStr,
    global: &'static CStr,
    content: &'static CStr,
}

pub const KEY: IdHeaders = IdHeaders {
    confluent: c"__key_schema_id",
    global: c"apicurio.key.globalId",
    content: c"apicurio.key.contentId",
};
pub const VALUE: IdHeaders = IdHeaders {
    confluent: c"__value_schema_id",
    global: c"apicurio.value.globalId",
    content: c"apicurio.value.contentId",
};

/// A key or a value, with the schema that wrote it.
pub struct Framed<'a> {
    registered: Registered,
    pub id: SchemaId,
    datum: &'a [u8],
}

impl IdHeaders {
    /// The id of the schema of a record's key or value, and the datum. `bytes` are framed if a header holds a schema's id,
    /// or if they begin with a zero and an id, as no JSON text does. Otherwise this returns `None`.
    #[inline]
    pub fn split<'a>(
        &self,
        bytes: &'a [u8],
        record: &Record<'_>,
        registry: &Registry,
    ) -> Option<(SchemaId, &'a [u8])> {
        // Looking for a header costs more than decoding a field, so it is skipped where there is no registry.
        let in_header = match registry.api() {
            None => None,
            Some(Api::Confluent) => {
                record.headers.last(self.confluent).and_then(SchemaId::split).map(|(id, _)| id)
            }
            Some(Api::Apicurio2 | Api::Apicurio3) => self.apicurio(record),
        };
        match (in_header, bytes) {
            (Some(id), _) => Some((id, bytes)),
            (None, [0, rest @ ..]) => match registry.api().unwrap_or_default() {
                Api::Confluent => SchemaId::split(bytes),
                Api::Apicurio2 => rest
                    .split_first_chunk()
                    .map(|(id, rest)| (SchemaId::Global(u64::from_be_bytes(*id)), rest)),
                Api::Apicurio3 => rest
                    .split_first_chunk()
                    .map(|(id, rest)| (SchemaId::Content(u32::from_be_bytes(*id).into()), rest)),
            },
            (None, _) => None,
        }
    }

    fn apicurio(&self, record: &Record<'_>) -> Option<SchemaId> {
        let number = |name: &CStr| Some(u64::from_be_bytes(record.headers.last(name)?.try_into().ok()?));
        number(self.global).map(SchemaId::Global).or_else(|| number(self.content).map(SchemaId::Content))
    }
}

impl<'a> Framed<'a> {
    /// `bytes` are the record's key or value. `None` unless they name their schema.
    #[inline]
    pub fn find(
        bytes: Option<&'a [u8]>,
        record: &Record<'_>,
        headers: &IdHeaders,
        registry: &Registry,
    ) -> Result<Option<Self>> {
        let Some((id, datum)) = bytes.and_then(|bytes| headers.split(bytes, record, registry)) else {
            return Ok(None);
        };
        Ok(Some(Self { registered: registry.schema(id, record.timestamp_ms)?, id, datum }))
    }

    /// The whole datum, which must have passed [`Self::token`]. `None` unless it is Avro.
    pub fn avro(&self) -> Option<Slot<'_>> {
        match &self.registered {
            Registered::Avro(writer) => Some(Slot::whole(writer, self.datum)),
            Registered::Json(_) => None,
        }
    }

    /// `None` for a JSON Schema that does not give Connect's types.
    pub fn schema(&self) -> Option<Arc<Schema>> {
        match &self.registered {
            Registered::Avro(writer) => Some(writer.schema.clone()),
            Registered::Json(schema) => schema.clone(),
        }
    }

    /// Checks the whole datum, so reading its members later cannot fail.
    pub fn token(&self) -> Result<Token<'_>> {
        let (token, what) = match &self.registered {
            Registered::Avro(writer) => (avro::read(writer, self.datum).map(Token::from), "Avro datum"),
            Registered::Json(_) => {
                (str::from_utf8(self.datum).ok().and_then(|text| serde_json::from_str(text).ok()), "JSON")
            }
        };
        token.ok_or_else(|| {
            Error::bad_record(
                format!("it is no {what} of {}, or nests more than {MAX_NESTING} deep", self.id),
                URL_REMEDY,
            )
        })
    }
}

/// Replaces the error for a value that could not be read, if the value is framed for a registry other than the one
/// that is set.
#[cold]
pub fn blame_framing(error: Error, record: &Record<'_>, registry: &Registry) -> Error {
    let is_apicurio = matches!(registry.api(), Some(Api::Apicurio2 | Api::Apicurio3));
    match (record.value, VALUE.apicurio(record)) {
        _ if error.kind != ErrorKind::BadRecord => error,
        (_, Some(_)) if !is_apicurio => Error::bad_record(
            "its schema's id is in one of Apicurio's headers",
            "Set schema.registry.url to Apicurio's own API, such as http://HOST:8080/apis/registry/v2",
        ),
        // Glue's version, then whether it is compressed, and then a UUID.
        (Some([3, 0 | 5, rest @ ..]), None) if rest.len() >= 16 => Error::bad_record(
            "it is framed for AWS Glue's schema registry, which Freshet does not read",
            "Have the connector use JsonConverter, or Avro through Confluent's or Apicurio's registry",
        ),
        _ => error,
    }
}

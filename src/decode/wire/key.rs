//! A record's key: some named columns, or one bare value.

use std::borrow::Cow;
use std::sync::Arc;

use super::avro::AvroFrame;
use super::connect::{Opened, SchemaCache};
use super::schema::Schema;
use super::token::{Fields, Token};
use crate::model::{Error, Result};

pub const KEY_REMEDY: &str = "Set table.key to the columns that identify a row";
/// Debezium's topic router adds this field to keys. It is no column of the table.
const ROUTED_KEY_FIELD: &str = "__dbz__physicalTableIdentifier";

#[derive(Default)]
pub struct RecordKey<'a> {
    pub schema: Option<Arc<Schema>>,
    pub fields: Fields<'a>,
    /// The source table as `server.schema.table`, if Debezium's topic router has put that in the key.
    pub routed: Option<Cow<'a, str>>,
    /// A key that is one value, with no column's name.
    bare: Token<'a>,
}

impl<'a> RecordKey<'a> {
    /// `avro` is the key, if that is framed as Avro.
    pub fn open(bytes: &'a [u8], avro: Option<&'a AvroFrame<'a>>, schemas: &mut SchemaCache) -> Result<Self> {
        let Opened { schema, payload } = match avro {
            Some(avro) => {
                let token = Token::from(avro.value()?);
                let Some(fields) = token.fields() else { return Ok(Self { bare: token, ..Self::default() }) };
                Opened { schema: Some(avro.writer.schema.clone()), payload: Some(fields) }
            }
            None if bytes.is_empty() => return Ok(Self::default()),
            None => match schemas.open::<Fields<'_>>(bytes) {
                Ok(opened) => opened,
                Err(error) => return bare(bytes).map(|bare| Self { bare, ..Self::default() }).ok_or(error),
            },
        };
        let mut fields = payload.unwrap_or_default();
        let routed = fields.token(ROUTED_KEY_FIELD).text();
        fields.0.retain(|(name, _)| **name != *ROUTED_KEY_FIELD);
        Ok(Self { schema, fields, routed, bare: Token::Null })
    }

    pub fn schema_name(&self) -> Option<&str> {
        self.schema.as_ref()?.name.as_deref()
    }

    /// `server.schema.table`, if the key's schema is named as Debezium names them.
    pub fn schema_path(&self) -> Option<&str> {
        self.schema_name()?.strip_suffix(".Key")
    }

    /// If the key is one bare value and `table.key` has one column, makes it the value of that column.
    pub fn name_bare(&mut self, declared: &'a [String]) {
        if let [name] = declared
            && !self.bare.is_null()
        {
            self.fields.0.push((name.as_str().into(), self.bare));
        }
    }

    /// The error for a change whose key's columns are named nowhere.
    pub fn names_no_columns(&self) -> Error {
        let cause =
            if self.bare.is_null() { "the record has no key" } else { "the record's key names no columns" };
        Error::bad_record(cause, KEY_REMEDY)
    }
}

/// Reads a key that is one value: a JSON scalar, in Connect's frame or not, or text as a StringSerializer
/// writes it.
fn bare(bytes: &[u8]) -> Option<Token<'_>> {
    let text = str::from_utf8(bytes).ok()?;
    let Ok(token) = serde_json::from_str::<Token<'_>>(text) else {
        // Text that begins as an object is broken JSON, and not a string.
        return if text.starts_with('{') { None } else { Some(Token::Text(text)) };
    };
    let token = token.fields().map_or(token, |frame| frame.token("payload"));
    if token.scalar().is_some() { Some(token) } else { None }
}

//! A record's key.

use std::borrow::Cow;
use std::sync::Arc;

use super::avro::AvroFrame;
use super::connect::SchemaCache;
use super::schema::Schema;
use super::token::{Fields, Token};
use crate::decode::format::debezium::ROUTED_KEY_FIELD;
use crate::model::{Error, Result};

pub const KEY_REMEDY: &str = "Set table.key to the columns that identify a row";

#[derive(Default)]
pub struct RecordKey<'a> {
    pub schema: Option<Arc<Schema>>,
    pub fields: Fields<'a>,
    /// The source table, if Debezium's topic router has put that in the key.
    pub routed: Option<Cow<'a, str>>,
    /// A key that is one value, with no column's name.
    bare: Token<'a>,
}

impl<'a> RecordKey<'a> {
    /// `avro` is the key, if that is framed as Avro.
    pub fn open(bytes: &'a [u8], avro: Option<&'a AvroFrame<'a>>, schemas: &mut SchemaCache) -> Result<Self> {
        let (schema, fields) = match avro {
            Some(avro) => {
                let token = avro.token()?;
                let Some(fields) = token.fields() else { return Ok(Self { bare: token, ..Self::default() }) };
                (Some(avro.writer.schema.clone()), Some(fields))
            }
            None if bytes.is_empty() => (None, None),
            None => match schemas.open::<Fields<'_>>(bytes) {
                Ok(opened) => opened,
                Err(error) => return bare(bytes).map(|bare| Self { bare, ..Self::default() }).ok_or(error),
            },
        };
        let mut fields = fields.unwrap_or_default();
        let routed = fields.token(ROUTED_KEY_FIELD).text();
        fields.0.retain(|(name, _)| **name != *ROUTED_KEY_FIELD);
        Ok(Self { schema, fields, routed, bare: Token::Null })
    }

    /// Takes a key that is one value to be that of `table.key`'s only column.
    pub fn name_bare(&mut self, declared: &'a [String]) {
        if let ([name], false) = (declared, self.bare.is_null()) {
            self.fields.0.push((name.as_str().into(), self.bare));
        }
    }

    pub fn absence(&self) -> Error {
        let cause =
            if self.bare.is_null() { "the record has no key" } else { "the record's key names no columns" };
        Error::bad_record(cause, KEY_REMEDY)
    }
}

/// A JSON scalar, in Connect's frame or not; or else text, as a StringSerializer writes it.
fn bare(bytes: &[u8]) -> Option<Token<'_>> {
    let text = str::from_utf8(bytes).ok()?;
    let Ok(token) = serde_json::from_str::<Token<'_>>(text) else {
        return (!text.starts_with('{')).then_some(Token::Text(text));
    };
    let token = token.fields().map_or(token, |frame| frame.token("payload"));
    token.scalar().and(Some(token))
}

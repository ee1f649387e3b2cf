//! A record's key: some named columns, or bare values.

use std::borrow::Cow;
use std::sync::Arc;

use super::connect::{Opened, SchemaCache};
use super::registry::Framed;
use super::schema::Schema;
use super::token::{Fields, Token};
use crate::model::Result;

/// Debezium's topic router adds this field to keys, so that equal keys of two source tables stay apart.
pub const ROUTED_KEY_FIELD: &str = "__dbz__physicalTableIdentifier";

#[derive(Default)]
pub struct RecordKey<'a> {
    pub schema: Option<Arc<Schema>>,
    pub fields: Fields<'a>,
    /// The source table as `server.schema.table`, if Debezium's topic router has put that in the key.
    pub routed: Option<Cow<'a, str>>,
    /// The field that `routed` was read from. See [`Self::include_routed`].
    routed_token: Token<'a>,
    /// The values of a key that does not name its columns.
    pub bare: Vec<Token<'a>>,
    /// Why the key could not be read.
    pub fault: Option<String>,
}

impl<'a> RecordKey<'a> {
    /// `framed` is the key, if that names its schema in a registry.
    pub fn open(bytes: &'a [u8], framed: Option<&'a Framed<'a>>, schemas: &mut SchemaCache) -> Result<Self> {
        let Opened { schema, payload } = match framed {
            Some(framed) => {
                let token = framed.token()?;
                let Some(fields) = token.fields() else { return Ok(Self::of_value(token)) };
                Opened { schema: framed.schema(), payload: Some(fields) }
            }
            None if bytes.is_empty() => return Ok(Self::default()),
            None => match schemas.open::<Fields<'_>>(bytes) {
                Ok(opened) => opened,
                Err(error) => return bare(bytes).map(Self::of_value).ok_or(error),
            },
        };
        let mut fields = payload.unwrap_or_default();
        let routed_token = fields.token(ROUTED_KEY_FIELD);
        fields.0.retain(|(name, _)| **name != *ROUTED_KEY_FIELD);
        Ok(Self { schema, fields, routed: routed_token.text(), routed_token, ..Self::default() })
    }

    fn of_value(token: Token<'a>) -> Self {
        if token.is_null() { Self::default() } else { Self::of_values(vec![token]) }
    }

    pub fn of_values(bare: Vec<Token<'a>>) -> Self {
        Self { bare, ..Self::default() }
    }

    pub fn unreadable(fault: String) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    pub fn is_bare(&self) -> bool {
        !self.bare.is_empty()
    }

    /// Makes the router's field one of `fields`, if the key has it.
    pub fn include_routed(&mut self) {
        if self.routed.is_some() {
            self.fields.0.push((ROUTED_KEY_FIELD.into(), self.routed_token));
        }
    }

    pub fn schema_name(&self) -> Option<&str> {
        self.schema.as_ref()?.name.as_deref()
    }

    /// `server.schema.table`, if the key's schema is named as Debezium names them.
    pub fn schema_path(&self) -> Option<&str> {
        self.schema_name()?.strip_suffix(".Key")
    }

    /// If the key has a bare value for each column of `table.key`, makes them the values of those columns.
    pub fn name_bare(&mut self, declared: &'a [String]) {
        if declared.len() == self.bare.len() {
            let names = declared.iter().map(|name| name.as_str().into());
            self.fields.0.extend(names.zip(self.bare.iter().copied()));
        }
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

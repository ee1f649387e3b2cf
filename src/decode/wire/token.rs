//! A message's values as they lie on the wire, JSON or Avro. Nothing is copied, and no tree is built.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::avro::{AvroValue, Datum};
use super::limits::{MAX_FIELDS, excerpt};
use super::surrogates;

/// One value, before its column's type is known. `Json` comes from JSON, and the variants after it from Avro.
#[derive(Clone, Copy, Default)]
pub enum Token<'a> {
    #[default]
    Null,
    /// The text of any JSON value but `null`.
    Json(&'a str),
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    /// An Avro record, map or array, not yet opened.
    Nested(Datum<'a>),
}

impl<'a> Token<'a> {
    /// `text` must be one valid JSON value.
    #[inline]
    pub fn of_json(text: &'a str) -> Self {
        if text == "null" { Self::Null } else { Self::Json(text) }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    /// The contents of a string.
    #[inline]
    pub fn text(self) -> Option<Cow<'a, str>> {
        match (self.plain_text(), self) {
            (Some(text), _) => Some(text.into()),
            (None, Self::Json(json)) if json.starts_with('"') => {
                serde_json::from_str::<String>(&surrogates::replaced(json.into())).ok().map(Cow::Owned)
            }
            _ => None,
        }
    }

    /// Whether it is a string with these contents.
    #[inline]
    pub fn is_text(self, wanted: &str) -> bool {
        self.text().is_some_and(|text| text == wanted)
    }

    /// The contents of a string that has no escapes.
    #[inline(always)]
    pub fn plain_text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Json(json) => {
                let text = json.strip_prefix('"')?.strip_suffix('"')?;
                memchr::memchr(b'\\', text.as_bytes()).is_none().then_some(text)
            }
            _ => None,
        }
    }

    /// A string's contents, or a number's or a boolean's own spelling.
    #[inline]
    pub fn scalar(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Json(json) if !json.starts_with(['"', '{', '[']) => Some(json.into()),
            Self::Bool(value) => Some(value.to_string().into()),
            Self::Int(value) => Some(value.to_string().into()),
            Self::Float(value) => Some(value.to_string().into()),
            _ => self.text(),
        }
    }

    /// An integer, whether or not it is in quotes.
    #[inline]
    pub fn int(self) -> Option<i64> {
        match self {
            Self::Int(value) => Some(value),
            Self::Json(json) if !json.starts_with('"') => json.parse().ok(),
            _ => self.scalar()?.parse().ok(),
        }
    }

    /// Avro's bytes, or the bytes that a string holds as base64.
    pub fn bytes(self) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Bytes(bytes) => Some(bytes.into()),
            _ => BASE64_STANDARD.decode(&*self.text()?).ok().map(Cow::Owned),
        }
    }

    pub fn is_object(self) -> bool {
        match self {
            Self::Json(json) => json.starts_with('{'),
            Self::Nested(datum) => !datum.is_array(),
            _ => false,
        }
    }

    /// The members of an object, a record or a map.
    pub fn fields(self) -> Option<Fields<'a>> {
        match self {
            Self::Json(json) => serde_json::from_str(json).ok(),
            Self::Nested(datum) if !datum.is_array() => {
                let mut fields = Vec::with_capacity(16);
                datum.visit(|name, value| fields.push((name.into(), value.into())))?;
                Some(Fields(fields))
            }
            _ => None,
        }
    }

    /// The elements of an array.
    pub fn items(self) -> Option<Vec<Self>> {
        match self {
            Self::Json(json) => serde_json::from_str(json).ok(),
            Self::Nested(datum) if datum.is_array() => {
                let mut items = Vec::new();
                datum.visit(|_, value| items.push(value.into()))?;
                Some(items)
            }
            _ => None,
        }
    }

    /// Whether it is a JSON array of more than `max` elements. It takes no memory to find out.
    pub fn has_more_items_than(self, max: usize) -> bool {
        let Self::Json(json) = self else { return false };
        json.len() > 2 * max
            && serde_json::from_str::<Vec<IgnoredAny>>(json).is_ok_and(|items| items.len() > max)
    }

    /// The value as Kafka Connect's JsonConverter would write it.
    pub fn json(self) -> Option<Cow<'a, str>> {
        let quoted = |text: &str| serde_json::to_string(text).ok();
        Some(match self {
            Self::Json(json) => json.into(),
            Self::Null => "null".into(),
            Self::Float(value) if !value.is_finite() => {
                quoted(&value.to_string().replace("inf", "Infinity"))?.into()
            }
            Self::Float(value) => serde_json::to_string(&value).ok()?.into(),
            Self::Bool(_) | Self::Int(_) => self.scalar()?,
            Self::Text(text) => quoted(text)?.into(),
            Self::Bytes(bytes) => quoted(&BASE64_STANDARD.encode(bytes))?.into(),
            Self::Nested(datum) if datum.is_array() => {
                let items = self.items()?.into_iter().map(Self::json).collect::<Option<Vec<_>>>()?;
                format!("[{}]", items.join(",")).into()
            }
            Self::Nested(_) => {
                let member =
                    |(name, token): (Str<'_>, Self)| Some(format!("{}:{}", quoted(&name)?, token.json()?));
                let members = self.fields()?.0.into_iter().map(member).collect::<Option<Vec<_>>>()?;
                format!("{{{}}}", members.join(",")).into()
            }
        })
    }

    /// The start of the value, for an error message.
    pub fn excerpt(self) -> String {
        excerpt(&self.json().unwrap_or_default())
    }
}

impl<'a> From<AvroValue<'a>> for Token<'a> {
    #[inline]
    fn from(value: AvroValue<'a>) -> Self {
        match value {
            AvroValue::Null => Self::Null,
            AvroValue::Bool(value) => Self::Bool(value),
            AvroValue::Int(value) => Self::Int(value),
            AvroValue::Float(value) => Self::Float(value),
            AvroValue::Text(text) => Self::Text(text),
            AvroValue::Bytes(bytes) => Self::Bytes(bytes),
            AvroValue::Nested(datum) => Self::Nested(datum),
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Token<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self::of_json(raw.get()))
    }
}

/// A string that is copied only if it has escapes.
#[derive(Clone, Default, Deserialize)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'a> From<&'a str> for Str<'a> {
    fn from(text: &'a str) -> Self {
        Self(text.into())
    }
}

/// An object's members, in order.
#[derive(Clone, Default)]
pub struct Fields<'a>(pub Vec<(Str<'a>, Token<'a>)>);

impl<'a> Fields<'a> {
    pub fn get(&self, name: &str) -> Option<Token<'a>> {
        self.0.iter().find(|(field, _)| **field == *name).map(|(_, token)| *token)
    }

    /// The member's value, or NULL if there is no such member.
    pub fn token(&self, name: &str) -> Token<'a> {
        self.get(name).unwrap_or_default()
    }

    /// The member's text, which is empty if there is no such member or it is no string.
    pub fn text(&self, name: &str) -> Str<'a> {
        Str(self.token(name).text().unwrap_or_default())
    }

    pub fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| &**name)
    }

    pub fn has_only(&self, names: &[&str]) -> bool {
        self.names().all(|name| names.contains(&name))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Members::deserialize(deserializer).map(|members| Self(members.0))
    }
}

/// A JSON object's members, in order, with each value parsed as a `V`.
pub struct Members<'a, V>(pub Vec<(Str<'a>, V)>);

impl<'de: 'a, 'a, V: Deserialize<'de>> Deserialize<'de> for Members<'a, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de: 'a, 'a, V: Deserialize<'de>> Visitor<'de> for Members<'a, V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            // One too many is enough for the row to be refused.
            if self.0.len() <= MAX_FIELDS {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}

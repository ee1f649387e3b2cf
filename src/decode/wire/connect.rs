//! Kafka Connect's JSON framing, `{"schema": ..., "payload": ...}`.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::schema::{ConnectType, Schema};
use super::stencil::offset_in;
use super::token::{Fields, Token};
use crate::model::{Error, Result};

/// Past this size the cache is emptied. A topic has a handful of schemas unless its producer is broken.
const MAX_SCHEMA_BYTES: usize = 8 << 20;
const MAX_PREFIXES: usize = 64;

/// The JSON texts of a frame's two members.
pub struct Frame<'a> {
    pub schema: Option<&'a str>,
    pub payload: &'a str,
}

/// A key or a value with its frame taken off.
pub struct Opened<T> {
    pub schema: Option<Arc<Schema>>,
    /// `None` if it is `null`.
    pub payload: Option<T>,
}

/// What a message is parsed into. It may then turn out to be only the frame around the real payload.
pub trait MaybeWrapped<'a>: Deserialize<'a> {
    /// `None` if this is the payload itself.
    fn frame(&self) -> Option<Frame<'a>>;
}

impl<'a> MaybeWrapped<'a> for Fields<'a> {
    fn frame(&self) -> Option<Frame<'a>> {
        let json = |token: Token<'a>| if let Token::Json(json) = token { Some(json) } else { None };
        let schema = self.token("schema");
        let payload = self.get("payload")?;
        // A key may well have a column named `payload`, but not one that holds an object.
        let is_frame = self.has_only(&["schema", "payload"])
            && (payload.is_object() || payload.is_null() || schema.is_object());
        is_frame.then(|| Frame { schema: json(schema), payload: json(payload).unwrap_or("null") })
    }
}

/// Parses each schema once. A message that begins as an earlier one did has its schema skipped unread.
#[derive(Default)]
pub struct SchemaCache {
    by_text: HashMap<String, Arc<Schema>>,
    /// The size of the texts in `by_text`.
    bytes: usize,
    /// The bytes that earlier messages had before their payloads, most recently used first.
    prefixes: Vec<(Vec<u8>, Arc<Schema>)>,
}

impl SchemaCache {
    /// If the message begins as an earlier one did, returns that one's schema and the rest of the frame, which
    /// has not been checked to be one JSON value. Otherwise returns no schema and the whole message.
    #[inline]
    pub fn skip_known<'a>(&mut self, message: &'a [u8]) -> (Option<&Arc<Schema>>, &'a [u8]) {
        if let Some(at) = self.prefixes.iter().position(|(prefix, _)| begins_with(message, prefix))
            && let Some(rest) = message[self.prefixes[at].0.len()..].trim_ascii_end().strip_suffix(b"}")
        {
            if at > 0 {
                self.prefixes[..=at].rotate_right(1);
            }
            return (Some(&self.prefixes[0].1), rest);
        }
        (None, message)
    }

    /// Parses a message, whether or not it has a frame.
    pub fn open<'a, T: MaybeWrapped<'a>>(&mut self, message: &'a [u8]) -> Result<Opened<T>> {
        if let (schema @ Some(_), payload) = self.skip_known(message)
            && let Ok(payload) = parse(payload)
        {
            return Ok(Opened { schema: schema.cloned(), payload });
        }
        let outer: Option<T> = parse(message)?;
        let Some(frame) = outer.as_ref().and_then(T::frame) else {
            return Ok(Opened { schema: None, payload: outer });
        };
        let Some(text) = frame.schema else {
            return Ok(Opened { schema: None, payload: parse(frame.payload.as_bytes())? });
        };
        let schema = self.learn(text, || Schema::of(&parse::<ConnectType>(text.as_bytes())?))?;
        if let Some(schema_at) = offset_in(message, text)
            && let Some(payload_at) = offset_in(message, frame.payload)
            && schema_at < payload_at
        {
            self.prefixes.insert(0, (message[..payload_at].to_vec(), schema.clone()));
            self.prefixes.truncate(MAX_PREFIXES);
        }
        Ok(Opened { schema: Some(schema), payload: parse(frame.payload.as_bytes())? })
    }

    /// The schema that `text` stands for. `compile` is called only if the text is new.
    pub fn learn(&mut self, text: &str, compile: impl FnOnce() -> Result<Schema>) -> Result<Arc<Schema>> {
        if let Some(schema) = self.by_text.get(text) {
            return Ok(schema.clone());
        }
        let schema = Arc::new(compile().map_err(|error| error.at("schema"))?);
        if self.bytes > MAX_SCHEMA_BYTES {
            *self = Self::default();
        }
        self.bytes += text.len();
        self.by_text.insert(text.to_owned(), schema.clone());
        Ok(schema)
    }
}

/// The schemas of one topic's tables begin alike for hundreds of bytes, but each ends with its own name. So the ends are
/// compared first.
#[inline]
fn begins_with(message: &[u8], prefix: &[u8]) -> bool {
    let is_same = |start: &[u8]| start.last_chunk::<64>() == prefix.last_chunk() && start == prefix;
    message.get(..prefix.len()).is_some_and(is_same)
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let remedy = "Have the producer send JSON objects, or Avro through a schema registry";
    let text = str::from_utf8(bytes)
        .map_err(|error| Error::bad_record(format!("not UTF-8 text: {error}"), remedy))?;
    serde_json::from_str(text).map_err(|error| {
        if text.starts_with("\"{") {
            return Error::bad_record(
                "the row is JSON inside a string, as Debezium's outbox router sends it by default",
                "Set table.expand.json.payload=true on the router",
            );
        }
        // serde's own words for a wrong type quote the value, which may be of an excluded column.
        let cause = if error.is_data() {
            format!("not the JSON object that was expected, at column {}", error.column())
        } else {
            format!("not JSON: {error}")
        };
        Error::bad_record(cause, remedy)
    })
}

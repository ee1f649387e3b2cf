//! Kafka Connect's JSON framing, `{"schema": ..., "payload": ...}`, and what its schemas mean.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::json::excerpt;
use crate::model::{ColumnType, Encoding, Error, Result, Unit};

/// Past these, a cache starts again. A topic has a handful of schemas unless its producer is broken.
const MOST_SCHEMA_BYTES: usize = 8 << 20;
const MOST_PREFIXES: usize = 16;

/// What Freshet needs from a key's or a value's schema.
pub struct Schema {
    pub name: Option<String>,
    pub columns: Vec<SchemaColumn>,
}

pub struct SchemaColumn {
    pub name: String,
    pub encoding: Encoding,
    /// The schema gives only a wire type, which `table.column.NAME.type` may refine.
    pub is_bare: bool,
}

/// A payload that may turn out to be a frame around the real one.
pub trait Framed<'a>: Deserialize<'a> {
    /// The texts of `schema` and `payload`, if this is a frame.
    fn frame(&self) -> Option<(Option<&'a str>, &'a str)>;
}

/// Parses each schema once. A message that begins as an earlier one did has its schema skipped unread.
#[derive(Default)]
pub struct Schemas {
    by_text: HashMap<String, Arc<Schema>>,
    bytes: usize,
    /// Everything up to the payload, most recently used first.
    prefixes: Vec<(Vec<u8>, Arc<Schema>)>,
}

impl Schemas {
    /// The message's schema if it has one, and its payload unless that is `null`.
    pub fn open<'a, T: Framed<'a>>(&mut self, message: &'a [u8]) -> Result<(Option<Arc<Schema>>, Option<T>)> {
        if let Some(at) = self.prefixes.iter().position(|(prefix, _)| message.starts_with(prefix))
            && let Some(rest) = message[self.prefixes[at].0.len()..].trim_ascii_end().strip_suffix(b"}")
            && let Ok(payload) = parse(rest)
        {
            self.prefixes[..=at].rotate_right(1);
            return Ok((Some(self.prefixes[0].1.clone()), payload));
        }
        let outer: Option<T> = parse(message)?;
        let Some((text, payload)) = outer.as_ref().and_then(T::frame) else { return Ok((None, outer)) };
        let Some(text) = text else { return Ok((None, parse(payload.as_bytes())?)) };
        let schema = self.learn(text)?;
        let start = |part: &str| part.as_ptr().addr() - message.as_ptr().addr();
        if start(text) < start(payload) {
            self.prefixes.insert(0, (message[..start(payload)].to_vec(), schema.clone()));
            self.prefixes.truncate(MOST_PREFIXES);
        }
        Ok((Some(schema), parse(payload.as_bytes())?))
    }

    fn learn(&mut self, text: &str) -> Result<Arc<Schema>> {
        if let Some(schema) = self.by_text.get(text) {
            return Ok(schema.clone());
        }
        let schema = Arc::new(
            parse::<Node>(text.as_bytes()).and_then(Schema::of).map_err(|error| error.at("schema"))?,
        );
        if self.bytes > MOST_SCHEMA_BYTES {
            *self = Self::default();
        }
        self.bytes += text.len();
        self.by_text.insert(text.to_owned(), schema.clone());
        Ok(schema)
    }
}

fn parse<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let remedy = "Freshet reads Debezium's JSON envelope; set the connector's converters to JsonConverter";
    let text = str::from_utf8(bytes)
        .map_err(|error| Error::bad_record(format!("not UTF-8 text: {error}"), remedy))?;
    serde_json::from_str(text).map_err(|error| {
        let what = if error.is_data() { "not a Debezium message" } else { "not JSON" };
        Error::bad_record(format!("{what}: {}", excerpt(&error.to_string())), remedy)
    })
}

#[derive(Deserialize)]
struct Node {
    #[serde(rename = "type")]
    ty: String,
    name: Option<String>,
    field: Option<String>,
    fields: Option<Vec<Node>>,
    items: Option<Box<Node>>,
    parameters: Option<HashMap<String, Box<RawValue>>>,
}

impl Schema {
    /// An envelope's columns are those of `after`; any other struct's are its own fields.
    fn of(root: Node) -> Result<Self> {
        let is_mysql = root.child("source").and_then(|source| source.name.as_ref());
        let is_mysql = is_mysql.is_some_and(|name| name.contains(".mysql.") || name.contains(".mariadb."));
        let row = root.child("op").and(root.child("after").or(root.child("before"))).unwrap_or(&root);
        let columns = row.fields.iter().flatten().map(|node| {
            let name = node.field.clone().unwrap_or_default();
            let encoding = node.encoding(is_mysql).map_err(|error| error.at(format!("column {name}")))?;
            Ok(SchemaColumn { name, encoding, is_bare: node.name.is_none() })
        });
        Ok(Self { columns: columns.collect::<Result<_>>()?, name: root.name })
    }
}

impl Node {
    fn child(&self, name: &str) -> Option<&Self> {
        self.fields.as_ref()?.iter().find(|node| node.field.as_deref() == Some(name))
    }

    fn parameter(&self, name: &str) -> Option<i32> {
        self.parameters.as_ref()?.get(name)?.get().trim_matches('"').parse().ok()
    }

    fn encoding(&self, is_mysql: bool) -> Result<Encoding> {
        use ColumnType::*;
        use Encoding::Plain;
        let remedy = "Send the schema as Kafka Connect's JsonConverter writes it";
        // MySQL's TIME runs from -838 to 838 hours, which PostgreSQL's `time` cannot hold.
        let time = if is_mysql { Encoding::Duration } else { Encoding::Time };
        let name = self.name.as_deref().unwrap_or_default();
        let prefixes = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        let logical = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        Ok(match (logical, self.ty.as_str()) {
            ("Decimal", _) => {
                let scale = self
                    .parameter("scale")
                    .ok_or_else(|| Error::bad_record("a decimal has no scale", remedy))?;
                Encoding::Scaled { scale }
            }
            ("VariableScaleDecimal", _) => Plain(Decimal),
            ("Date" | "IsoDate", _) => Plain(Date),
            ("Time" | "IsoTime", _) => time(Unit::Millis),
            ("MicroTime", _) => time(Unit::Micros),
            ("NanoTime", _) => time(Unit::Nanos),
            ("Timestamp" | "IsoTimestamp", _) => Encoding::Timestamp(Unit::Millis),
            ("MicroTimestamp", _) => Encoding::Timestamp(Unit::Micros),
            ("NanoTimestamp", _) => Encoding::Timestamp(Unit::Nanos),
            ("ZonedTimestamp", _) => Plain(TimestampTz),
            ("ZonedTime", _) => Plain(TimeTz),
            ("MicroDuration" | "Interval", _) => Encoding::Duration(Unit::Micros),
            ("NanoDuration", _) => Encoding::Duration(Unit::Nanos),
            // A `varbit` with no limit reports the largest int as its length.
            ("Bits", _) => Encoding::Bits {
                length: self.parameter("length").and_then(|bits| u16::try_from(bits).ok()).map(usize::from),
            },
            ("Uuid", _) => Plain(Uuid),
            ("Json", _) => Plain(Json),
            (_, wire) => {
                let known =
                    ["", "Enum", "EnumSet", "Xml", "Year", "Ltree"].contains(&logical) || wire == "struct";
                if !known {
                    tracing::warn!(
                        column = self.field,
                        logical_type = name,
                        "unknown logical type; keeping its wire value"
                    );
                }
                match (wire, &self.items) {
                    ("boolean", _) => Plain(Boolean),
                    ("int8" | "int16", _) => Plain(Int16),
                    ("int32", _) => Plain(Int32),
                    ("int64", _) => Plain(Int64),
                    ("float" | "float32", _) => Plain(Float32),
                    ("double" | "float64", _) => Plain(Float64),
                    ("string", _) => Plain(Text),
                    ("bytes", _) => Plain(Bytes),
                    ("array", Some(items)) => match items.encoding(is_mysql)? {
                        Encoding::Array(_) | Encoding::Document => Encoding::Document,
                        element => Encoding::Array(Box::new(element)),
                    },
                    ("struct" | "map", _) => Encoding::Document,
                    _ => return Err(Error::bad_record(format!("unknown type {}", excerpt(wire)), remedy)),
                }
            }
        })
    }
}

//! What a message's schema says of its columns. Connect's JSON schemas and Avro's are both compiled to this.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;

use super::limits::excerpt;
use crate::model::{ColumnType, Encoding, Error, Nature, Result, Unit};

const REMEDY: &str = "Send the schema as Kafka Connect's converters write it";

pub struct Schema {
    pub name: Option<String>,
    pub columns: Vec<SchemaColumn>,
    /// The schema has a struct named `before` or `after`, but no `op`. Those are then taken for columns, since a
    /// plain row may have columns of these names.
    pub lacks_op: bool,
}

pub struct SchemaColumn {
    pub name: String,
    pub encoding: Encoding,
    /// The schema gives only a wire type, which `table.column.NAME.type` may refine.
    pub is_bare: bool,
    /// PostgreSQL's connector has no placeholder for this type, and sends NULL for an unchanged large value.
    pub lacks_placeholder: bool,
    /// The schema says that it is never NULL.
    pub is_required: bool,
    /// The column's default value, as JSON.
    pub default: Option<String>,
    pub nature: Option<Nature>,
}

/// A type as Kafka Connect describes it. A named Avro type is used many times, so copies are cheap.
#[derive(Clone, Default, Deserialize)]
pub struct ConnectType {
    #[serde(rename = "type")]
    pub ty: String,
    pub name: Option<String>,
    pub field: Option<String>,
    pub optional: Option<bool>,
    pub default: Option<serde_json::Value>,
    pub fields: Option<Arc<[ConnectType]>>,
    pub items: Option<Arc<ConnectType>>,
    pub parameters: Option<Arc<serde_json::Map<String, serde_json::Value>>>,
}

impl Schema {
    /// An envelope's columns are those of `after`; any other struct's are its own fields.
    pub fn of(root: &ConnectType) -> Result<Self> {
        let connector = root.child("source").and_then(|source| source.name.as_deref()).unwrap_or_default();
        let is_mysql = connector.contains(".mysql.") || connector.contains(".mariadb.");
        let image = root.child("after").or(root.child("before")).filter(|image| image.fields.is_some());
        let row = match image {
            Some(image) if root.child("op").is_some() => image,
            _ => root,
        };
        let columns = row.fields.as_deref().unwrap_or_default().iter().map(|node| {
            let name = node.field.clone().unwrap_or_default();
            let encoding = node.encoding(is_mysql).map_err(|error| error.at(format!("column {name}")))?;
            Ok(SchemaColumn {
                name,
                is_bare: node.items.as_deref().unwrap_or(node).logical(is_mysql).is_none(),
                lacks_placeholder: node.lacks_placeholder(),
                is_required: node.optional == Some(false),
                default: node.default.as_ref().map(ToString::to_string),
                nature: node.nature(is_mysql).filter(|nature| encoding.column_type().may_have(nature)),
                encoding,
            })
        });
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            name: root.name.clone(),
            lacks_op: image.is_some() && root.child("op").is_none(),
        })
    }

    pub fn column(&self, name: &str) -> Option<&SchemaColumn> {
        self.columns.iter().find(|column| column.name == name)
    }
}

impl ConnectType {
    pub fn of_type(ty: &str) -> Self {
        Self { ty: ty.to_owned(), ..Self::default() }
    }

    fn child(&self, name: &str) -> Option<&Self> {
        self.fields.as_ref()?.iter().find(|node| node.field.as_deref() == Some(name))
    }

    fn parameter(&self, name: &str) -> Option<String> {
        let value = self.parameters.as_ref()?.get(name)?;
        Some(value.as_str().map_or_else(|| value.to_string(), String::from))
    }

    /// The logical type's name without its package.
    fn short_name(&self) -> &str {
        let name = self.name.as_deref().unwrap_or_default();
        let prefixes = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
        prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name)
    }

    /// See [`SchemaColumn::lacks_placeholder`]. The connector picks a placeholder by the name of the source's
    /// type, from a fixed list. An array of a domain or of `inet` is not on it, but cannot be told here from one
    /// that is.
    fn lacks_placeholder(&self) -> bool {
        match (self.ty.as_str(), &self.items) {
            ("array", Some(items)) => !matches!(
                (items.ty.as_str(), items.short_name()),
                ("string", "" | "Json" | "Uuid") | ("int32", "" | "Date") | ("int64" | "bytes", "")
            ),
            ("struct", _) => {
                matches!(self.short_name(), "geometry.Geometry" | "geometry.Geography" | "SparseVector")
            }
            _ => false,
        }
    }

    /// Whether the column is an enum or a padded `CHAR`. MySQL's have no nature: it sends a `CHAR` without its padding.
    fn nature(&self, is_mysql: bool) -> Option<Nature> {
        if is_mysql {
            return None;
        }
        if self.short_name() == "Enum" {
            return Some(Nature::of_labels(
                self.parameter("allowed")?.split(',').map(String::from).collect(),
            ));
        }
        let source_type = self.parameter("__debezium.source.column.type")?.to_uppercase();
        ["BPCHAR", "CHAR", "NCHAR"].contains(&source_type.as_str()).then_some(Nature::Padded)
    }

    fn encoding(&self, is_mysql: bool) -> Result<Encoding> {
        use ColumnType::*;
        if let Some(logical) = self.logical(is_mysql) {
            return Ok(logical);
        }
        match self.short_name() {
            "Decimal" => return Err(Error::bad_record("a decimal has no scale", REMEDY)),
            "" | "Enum" | "EnumSet" | "Xml" | "Year" | "Ltree" | "Tsvector" | "TsVector" => {}
            _ if self.ty == "struct" => {}
            _ => warn_once(self.name.as_deref().unwrap_or_default()),
        }
        let source_type = self.parameter("__debezium.source.column.type").unwrap_or_default();
        Ok(Encoding::Plain(match (self.ty.as_str(), &self.items) {
            ("null", _) => Unknown,
            ("boolean", _) => Boolean,
            ("int8" | "int16", _) => Int16,
            ("int32", _) => Int32,
            ("int64", _)
                if source_type.starts_with("BIGINT UNSIGNED") || (is_mysql && source_type == "SERIAL") =>
            {
                return Ok(Encoding::Unsigned);
            }
            ("int64", _) => Int64,
            ("float" | "float32", _) => Float32,
            ("double" | "float64", _) => Float64,
            ("string", _) => Text,
            ("bytes", _) => Bytes,
            ("array", Some(items)) if items.ty != "array" => {
                return Ok(match items.encoding(is_mysql)? {
                    Encoding::Document => Encoding::Document,
                    element => Encoding::Array(Box::new(element)),
                });
            }
            ("array" | "struct" | "map" | "union", _) => return Ok(Encoding::Document),
            (other, _) => return Err(Error::bad_record(format!("unknown type {}", excerpt(other)), REMEDY)),
        }))
    }

    /// The encoding of a logical type that Freshet knows. Debezium's and Connect's names begin in upper case,
    /// and Avro's own in lower.
    fn logical(&self, is_mysql: bool) -> Option<Encoding> {
        use ColumnType::*;
        use Encoding::Plain;
        // MySQL's TIME runs from -838 to 838 hours, which PostgreSQL's `time` cannot hold.
        let time = if is_mysql { Encoding::Duration } else { Encoding::Time };
        Some(match self.short_name() {
            "Decimal" | "decimal" => Encoding::Scaled { scale: self.parameter("scale")?.parse().ok()? },
            "VariableScaleDecimal" => Plain(Decimal),
            "Date" | "IsoDate" | "StructuredDate" | "date" => Plain(Date),
            "Time" | "IsoTime" | "time-millis" => time(Unit::Millis),
            "MicroTime" | "time-micros" => time(Unit::Micros),
            "NanoTime" | "StructuredTime" => time(Unit::Nanos),
            "Timestamp" | "local-timestamp-millis" => Encoding::Timestamp(Unit::Millis),
            "MicroTimestamp" | "local-timestamp-micros" => Encoding::Timestamp(Unit::Micros),
            "NanoTimestamp"
            | "IsoTimestamp"
            | "StructuredTimestamp"
            | "local-timestamp-nanos"
            | "timestamp-nanos" => Encoding::Timestamp(Unit::Nanos),
            "timestamp-millis" => Encoding::Instant(Unit::Millis),
            "timestamp-micros" => Encoding::Instant(Unit::Micros),
            "ZonedTimestamp" | "StructuredZonedTimestamp" => Plain(TimestampTz),
            "ZonedTime" | "StructuredZonedTime" => Plain(TimeTz),
            "MicroDuration" | "Interval" | "StructuredDuration" => Encoding::Duration(Unit::Micros),
            "NanoDuration" => Encoding::Duration(Unit::Nanos),
            // A `varbit` with no limit reports the largest int as its length.
            "Bits" => Encoding::Bits {
                length: self.parameter("length").and_then(|bits| bits.parse::<u16>().ok()).map(usize::from),
            },
            "Uuid" | "uuid" => Plain(Uuid),
            "Json" => Plain(Json),
            _ => return None,
        })
    }
}

/// Warns of an unknown type once in the process, however many schemas and lanes meet it.
pub fn warn_once(logical_type: &str) {
    const MAX_WARNINGS: usize = 1000;
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let logical_type = excerpt(logical_type);
    let mut warned = WARNED.lock();
    if warned.len() < MAX_WARNINGS && warned.insert(logical_type.clone()) {
        tracing::warn!(
            logical_type,
            "unknown type; its columns keep their wire values unless table.column.NAME.type is set"
        );
    }
}

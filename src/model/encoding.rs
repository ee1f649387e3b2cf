//! How a column's values are written on the wire, which a schema or a property declares.

use std::str::FromStr;
use std::sync::Arc;

use super::column_type::{ColumnType, Unit};
use super::schema::Column;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// The type's plain form: a number, a string, base64 for bytes, days or ISO text for a date.
    Plain(ColumnType),
    /// A decimal as base64 of its unscaled big-endian bytes.
    Scaled {
        scale: i32,
    },
    /// Base64 of little-endian bits.
    Bits {
        length: Option<usize>,
    },
    /// Bits as an unsigned number.
    BitNumber {
        length: Option<usize>,
    },
    /// An unsigned 64-bit integer, which may have wrapped to a negative one.
    Unsigned,
    /// Bytes as text that is not plain base64.
    Binary(BinaryText),
    /// MySQL's `BINARY(N)` with one character for each byte, and without the zeros at its end.
    Padded {
        length: usize,
    },
    /// One of these labels, counted from 1.
    Ordinal(Arc<[String]>),
    /// Some of these labels, a bit for each.
    Bitmask(Arc<[String]>),
    /// Any JSON value, kept as it stands. `Plain(Json)` is JSON inside a string.
    Document,
    /// A count since 1970, or ISO text.
    Timestamp(Unit),
    /// Like `Timestamp`, but in UTC.
    Instant(Unit),
    /// A count since midnight, or ISO text.
    Time(Unit),
    /// A count that may be negative or pass a day.
    Duration(Unit),
    Array(Box<Encoding>),
    /// A value of this encoding, kept as its text.
    AsText(Box<Encoding>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryText {
    Hex,
    Base64Url,
    /// One character for each byte.
    Latin1,
}

impl Encoding {
    /// The column that values of this encoding make.
    pub fn column(&self, name: &str) -> Column {
        let unit = match self {
            Self::Timestamp(unit) | Self::Instant(unit) | Self::Time(unit) | Self::Duration(unit) => {
                Some(*unit)
            }
            _ => None,
        };
        let fixed_length = if let Self::Padded { length } = self { Some(*length) } else { None };
        Column { unit, fixed_length, ..Column::new(name, self.column_type()) }
    }

    pub fn column_type(&self) -> ColumnType {
        match self {
            Self::Plain(ty) => ty.clone(),
            Self::Scaled { .. } | Self::Unsigned => ColumnType::Decimal,
            Self::Bits { .. } | Self::BitNumber { .. } => ColumnType::Bits,
            Self::Binary(_) | Self::Padded { .. } => ColumnType::Bytes,
            Self::Ordinal(_) | Self::Bitmask(_) | Self::AsText(_) => ColumnType::Text,
            Self::Document => ColumnType::Json,
            Self::Timestamp(Unit::Nanos) | Self::Instant(Unit::Nanos) => ColumnType::TimestampNanos,
            Self::Instant(_) => ColumnType::TimestampTz,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::Time(_) => ColumnType::Time,
            Self::Duration(_) => ColumnType::Interval,
            Self::Array(element) => ColumnType::Array(Box::new(element.column_type())),
        }
    }
}

/// The values of `table.column.NAME.type`.
impl FromStr for Encoding {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "boolean, int16, int32, int64, uint64, float32, float64, decimal, decimal(P,S), text, char, \
            bytes, bytes(hex), bytes(base64url), bytes(latin1), bits(N), bitmask(N), uuid, json, document, date, \
            timestamptz, timetz, or timestamp, timestamptz, time or interval with a unit such as timestamp(us); \
            add [] for an array";
        let text = text.to_ascii_lowercase().replace(' ', "");
        if let Some(element) = text.strip_suffix("[]").filter(|element| !element.ends_with(']')) {
            return Ok(Self::Array(Box::new(element.parse()?)));
        }
        let (name, argument) =
            text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((&text, ""));
        let unit = match argument {
            "ms" => Ok(Unit::Millis),
            "us" => Ok(Unit::Micros),
            "ns" => Ok(Unit::Nanos),
            _ => Err(EXPECTED),
        };
        Ok(match (name, argument) {
            ("boolean" | "bool", "") => Self::Plain(ColumnType::Boolean),
            ("int16" | "smallint", "") => Self::Plain(ColumnType::Int16),
            ("int32" | "int" | "integer", "") => Self::Plain(ColumnType::Int32),
            ("int64" | "bigint", "") => Self::Plain(ColumnType::Int64),
            ("float32" | "real", "") => Self::Plain(ColumnType::Float32),
            ("float64" | "double", "") => Self::Plain(ColumnType::Float64),
            ("decimal" | "numeric", "") => Self::Plain(ColumnType::Decimal),
            ("text" | "string", "") | ("char", _) => Self::Plain(ColumnType::Text),
            ("bytes" | "bytea" | "blob", "") => Self::Plain(ColumnType::Bytes),
            ("uuid", "") => Self::Plain(ColumnType::Uuid),
            ("json" | "jsonb", "") => Self::Plain(ColumnType::Json),
            ("date", "") => Self::Plain(ColumnType::Date),
            ("timestamptz", "") => Self::Plain(ColumnType::TimestampTz),
            ("timetz", "") => Self::Plain(ColumnType::TimeTz),
            ("decimal" | "numeric", _) => {
                let (precision, scale) = argument.split_once(',').ok_or(EXPECTED)?;
                precision.parse::<u16>().or(Err(EXPECTED))?;
                let scale = scale.parse::<i16>().or(Err(EXPECTED))?;
                Self::Scaled { scale: scale.into() }
            }
            ("bits", _) => Self::Bits { length: Some(argument.parse::<u16>().or(Err(EXPECTED))?.into()) },
            ("bitmask", _) => {
                Self::BitNumber { length: Some(argument.parse::<u8>().or(Err(EXPECTED))?.into()) }
            }
            ("uint64", "") => Self::Unsigned,
            ("document", "") => Self::Document,
            ("bytes", "hex") => Self::Binary(BinaryText::Hex),
            ("bytes", "base64url") => Self::Binary(BinaryText::Base64Url),
            ("bytes", "latin1") => Self::Binary(BinaryText::Latin1),
            ("timestamptz", _) => Self::Instant(unit?),
            ("timestamp", _) => Self::Timestamp(unit?),
            ("time", _) => Self::Time(unit?),
            ("interval", _) => Self::Duration(unit?),
            _ => return Err(EXPECTED),
        })
    }
}

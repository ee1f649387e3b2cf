//! Column types, how they widen, and how their values do.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::temporal;
use super::value::Value;

/// A column's type, whichever database holds it. The variants' names are stored in the ledger.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    /// Only NULLs have been seen, in messages without a schema.
    Unknown,
    Boolean,
    Int16,
    Int32,
    /// An integer that a double holds exactly, in messages without a schema.
    Int53,
    Int64,
    Float32,
    Float64,
    /// Exact text of any precision, or `NaN` or `[-]Infinity`.
    Decimal,
    Text,
    Bytes,
    /// Text of ones and zeros.
    Bits,
    Uuid,
    Json,
    /// Days since 1970. For this and the timestamps, `i64::MIN` and `i64::MAX` are the infinities.
    Date,
    /// Microseconds since 1970, with no zone.
    Timestamp,
    /// ISO 8601 text, since 64 bits of nanoseconds cannot hold every `Timestamp`.
    TimestampNanos,
    /// Microseconds since 1970 in UTC.
    TimestampTz,
    /// ISO 8601 text.
    Time,
    /// ISO 8601 text with an offset.
    TimeTz,
    /// `[-]H:MM:SS[.f]` with any number of hours, or an ISO 8601 period.
    Interval,
    /// A JSON array, whose elements are in [`ColumnType::readable`] form.
    Array(Box<ColumnType>),
}

/// The unit of a time that is sent as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    pub fn nanos(self) -> i128 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }
}

/// Which [`Value`] holds a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Physical {
    Bool,
    Int,
    Float,
    Text,
    Bytes,
}

impl ColumnType {
    pub fn physical(&self) -> Physical {
        use ColumnType::*;
        match self {
            Boolean => Physical::Bool,
            Int16 | Int32 | Int53 | Int64 | Date | Timestamp | TimestampTz => Physical::Int,
            Float32 | Float64 => Physical::Float,
            Bytes => Physical::Bytes,
            Unknown | Decimal | Text | Bits | Uuid | Json | TimestampNanos | Time | TimeTz | Interval
            | Array(_) => Physical::Text,
        }
    }

    /// The narrowest type that holds the values of both, or `None` if there is none. The result does not depend
    /// on the order in which types arrive.
    pub fn widen(&self, other: &Self) -> Option<Self> {
        use ColumnType::*;
        Some(match (self, other) {
            (a, b) if a == b => a.clone(),
            (Unknown, known) | (known, Unknown) => known.clone(),
            (Int16 | Int32, Int16 | Int32) => Int32,
            (Int16 | Int32 | Int53, Int16 | Int32 | Int53) => Int53,
            (Int16 | Int32 | Int53 | Int64, Int16 | Int32 | Int53 | Int64) => Int64,
            (Int16 | Int32 | Int53 | Float32 | Float64, Int16 | Int32 | Int53 | Float32 | Float64) => Float64,
            (a, b) if a.is_number() && b.is_number() => Decimal,
            (Timestamp | TimestampNanos, Timestamp | TimestampNanos) => TimestampNanos,
            (Time | Interval, Time | Interval) => Interval,
            (Text | Uuid, Text | Uuid) => Text,
            (Array(a), Array(b)) => Array(Box::new(a.widen(b)?)),
            _ => return None,
        })
    }

    /// Like [`Self::widen`], for a column of the key. Notes are filed under a key's bytes, which another physical type
    /// would change.
    pub fn widen_key(&self, other: &Self) -> Option<Self> {
        self.widen(other).filter(|wider| [self, other].iter().all(|ty| ty.physical() == wider.physical()))
    }

    /// Like [`Self::widen`], but for a column whose type the source has changed: a boolean also joins a number, and
    /// anything joins text. Values must then be [`Self::converted`].
    pub fn join(&self, other: &Self) -> Option<Self> {
        use ColumnType::*;
        self.widen(other).or_else(|| match (self, other) {
            (Text, _) | (_, Text) => Some(Text),
            (Boolean, number) | (number, Boolean) if number.is_number() => number.widen(&Int16),
            _ => None,
        })
    }

    /// Whether a column of this type can take the other's values without being altered.
    pub fn holds(&self, other: &Self) -> bool {
        self == other || self.join(other).as_ref() == Some(self)
    }

    /// Turns a value of the type `from`, which this one holds, into a value of this one.
    pub fn converted<'a>(&self, from: &Self, value: Value<'a>) -> Value<'a> {
        if *self != Self::Text {
            return self.widened(if let Value::Bool(flag) = value { Value::Int(flag.into()) } else { value });
        }
        match (from, from.readable(value)) {
            // SQLite reads a boolean back as a number.
            (Self::Boolean, Value::Int(flag)) => (flag != 0).to_string().into(),
            (_, Value::Bool(flag)) => flag.to_string().into(),
            (_, Value::Bytes(bytes)) => format!(r"\x{}", hex::encode(bytes)).into(),
            (_, number_or_text) => Self::Decimal.widened(number_or_text),
        }
    }

    /// Whether every database spells this type's values as [`Self::converted`] does, when it makes text of them.
    pub fn has_one_spelling(&self) -> bool {
        use ColumnType::*;
        matches!(self, Unknown | Int16 | Int32 | Int53 | Int64 | Decimal | Text | Uuid | Date)
    }

    pub fn may_have(&self, nature: &Nature) -> bool {
        match nature {
            Nature::Number => *self == Self::Decimal,
            Nature::Padded | Nature::Enum { .. } => *self == Self::Text,
        }
    }

    pub fn is_time(&self) -> bool {
        use ColumnType::*;
        matches!(self, Date | Timestamp | TimestampNanos | TimestampTz | Time | Interval)
    }

    pub fn is_number(&self) -> bool {
        use ColumnType::*;
        matches!(self, Int16 | Int32 | Int53 | Int64 | Float32 | Float64 | Decimal)
    }

    /// Turns a value of a type that widens to this one into a value of this one.
    #[inline]
    pub fn widened<'a>(&self, value: Value<'a>) -> Value<'a> {
        match (self, value) {
            (Self::Float32 | Self::Float64, Value::Int(int)) => Value::Float(int as f64),
            (Self::Decimal, Value::Int(int)) => int.to_string().into(),
            (Self::Decimal, Value::Float(float)) => float_text(float).into(),
            (Self::TimestampNanos, Value::Int(micros)) => temporal::timestamp_text(micros).into(),
            (_, value) => value,
        }
    }

    /// A value as a message quotes it. A long one is cut short.
    pub fn show(&self, value: &Value<'_>) -> String {
        const MAX_CHARS: usize = 80;
        let text = match self.readable(value.borrowed()) {
            Value::Null => "NULL".into(),
            Value::Bool(value) => value.to_string(),
            Value::Int(value) => value.to_string(),
            Value::Float(value) => value.to_string(),
            Value::Text(text) => format!("'{text}'"),
            Value::Bytes(bytes) => {
                format!("X'{}'", hex::encode_upper(&bytes[..bytes.len().min(MAX_CHARS / 2)]))
            }
        };
        text.chars().take(MAX_CHARS).collect()
    }

    /// The value as SQLite and JSON hold it: dates, times and non-numbers become text.
    #[inline]
    pub fn readable<'a>(&self, value: Value<'a>) -> Value<'a> {
        match (self, self.widened(value)) {
            (Self::Date, Value::Int(days)) => temporal::date_text(days).into(),
            (Self::Timestamp, Value::Int(micros)) => temporal::timestamp_text(micros).into(),
            (Self::TimestampTz, Value::Int(micros)) => temporal::instant_text(micros).into(),
            (_, Value::Float(float)) if float.is_nan() => "NaN".into(),
            (_, value) => value,
        }
    }
}

fn float_text(float: f64) -> String {
    match float {
        f64::INFINITY => "Infinity".into(),
        f64::NEG_INFINITY => "-Infinity".into(),
        _ => float.to_string(),
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(element) => write!(f, "{element}[]"),
            Self::Int53 => f.write_str("int64"),
            scalar => f.write_str(&format!("{scalar:?}").to_lowercase()),
        }
    }
}

/// What sets a column apart from others of its type, when a query compares or sorts it. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nature {
    /// Text whose spaces at the end do not count.
    Padded,
    /// Text that sorts in the order of these labels. `name` is that of its type in the index.
    Enum { name: String, labels: Vec<String> },
    /// A decimal that SQLite holds as a number.
    Number,
}

impl Nature {
    /// Columns that begin with the same labels share a type, and so can be compared with each other.
    pub fn of_labels(labels: Vec<String>) -> Self {
        let hash = twox_hash::XxHash64::oneshot(0, labels.join("\0").as_bytes());
        Self::Enum { name: format!("_freshet_enum_{hash:016x}"), labels }
    }
}

#[cfg(test)]
mod tests {
    use super::ColumnType::{self, *};

    #[test]
    fn widening_ends_at_the_same_type_in_any_order() {
        let types = [
            Unknown,
            Int16,
            Int32,
            Int53,
            Int64,
            Float32,
            Float64,
            Decimal,
            Text,
            Uuid,
            Timestamp,
            TimestampNanos,
        ];
        let widen = |a: Option<ColumnType>, b: &ColumnType| a?.widen(b);
        for a in &types {
            for b in &types {
                assert_eq!(a.widen(b), b.widen(a));
                for c in &types {
                    assert_eq!(widen(a.widen(b), c), widen(b.widen(c), a), "{a} {b} {c}");
                }
            }
        }
        assert_eq!(Int32.widen(&Text), None);
    }

    #[test]
    fn booleans_numbers_and_text_join_alike_in_any_order() {
        let types = [Unknown, Boolean, Int16, Int64, Float32, Decimal, Text];
        for (a, b, c) in itertools::iproduct!(&types, &types, &types) {
            assert_eq!(a.join(b).unwrap().join(c), c.join(b).unwrap().join(a), "{a} {b} {c}");
        }
        assert_eq!(Timestamp.join(&TimestampTz), None);
    }
}

//! Turns a value into one of a type that does not simply hold it: for `freshet table retype`, and for what is read
//! from a source database.

use std::str::FromStr;

use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::column_type::{ColumnType, Physical};
use super::encoding::Encoding;
use super::temporal::{self, INFINITY, MICROS_PER_DAY, NEG_INFINITY};
use super::value::Value;

impl ColumnType {
    /// `None` if the value means nothing as this type, or would be rounded to a whole number. A time with no zone
    /// is taken to be in UTC.
    pub fn cast<'a>(&self, from: &Self, value: Value<'a>) -> Option<Value<'a>> {
        use ColumnType::*;
        Some(match (from, self, value) {
            (_, _, value) if from == self || value == Value::Null => value,
            (_, _, value) if self.holds(from) && !matches!(self, Array(_)) => self.converted(from, value),
            (Timestamp | TimestampTz, Timestamp | TimestampTz, time) => time,
            (
                Date | Timestamp | TimestampTz,
                Date | Timestamp | TimestampTz,
                end @ Value::Int(INFINITY | NEG_INFINITY),
            ) => end,
            (Date, Timestamp | TimestampTz, Value::Int(days)) => days.checked_mul(MICROS_PER_DAY)?.into(),
            (Timestamp | TimestampTz, Date, Value::Int(micros)) => micros.div_euclid(MICROS_PER_DAY).into(),
            (_, _, value) => self.parse(Text.converted(from, value).as_text()?)?,
        })
    }

    /// Undoes [`Self::readable`]. `None` for a value that is not of the type, which SQLite lets any column hold.
    pub fn of_stored(&self, value: Value<'static>) -> Option<Value<'static>> {
        Some(match (self, self.physical(), self.widened(value)) {
            (_, _, Value::Null) => Value::Null,
            (Self::Date | Self::Timestamp | Self::TimestampTz | Self::Unknown, _, Value::Text(text)) => {
                self.parse(&text)?
            }
            (_, Physical::Bool, Value::Int(flag @ (0 | 1))) => Value::Bool(flag == 1),
            (_, Physical::Float, Value::Text(text)) => Value::Float(text.parse().ok()?),
            (_, Physical::Bool, value @ Value::Bool(_))
            | (_, Physical::Int, value @ Value::Int(_))
            | (_, Physical::Float, value @ Value::Float(_))
            | (_, Physical::Text, value @ Value::Text(_))
            | (_, Physical::Bytes, value @ Value::Bytes(_)) => value,
            _ => return None,
        })
    }

    /// Reads a value as databases print it. An array is JSON, whose elements may be such text.
    pub fn parse(&self, text: &str) -> Option<Value<'static>> {
        use ColumnType::*;
        Some(match self {
            Boolean => Value::Bool(match text {
                "true" | "t" | "1" => true,
                "false" | "f" | "0" => false,
                _ => return None,
            }),
            Int16 => Value::Int(without_zero_fraction(text).parse::<i16>().ok()?.into()),
            Int32 => Value::Int(without_zero_fraction(text).parse::<i32>().ok()?.into()),
            Int53 | Int64 => Value::Int(without_zero_fraction(text).parse().ok()?),
            // Producers send a 32-bit float as the shortest digits that identify it, so this does the same.
            Float32 => Value::Float(text.parse::<f32>().ok()?.to_string().parse().ok()?),
            Float64 => Value::Float(text.parse().ok()?),
            Decimal if is_decimal(text) => text.to_owned().into(),
            Text => text.to_owned().into(),
            Bytes => Value::Bytes(hex::decode(text.strip_prefix(r"\x")?).ok()?.into()),
            Bits if is_all(text, b"01") => text.to_owned().into(),
            Uuid => text.parse::<uuid::Uuid>().ok()?.to_string().into(),
            Json if serde_json::from_str::<IgnoredAny>(text).is_ok() => text.to_owned().into(),
            Date => temporal::parse_date(text)?.into(),
            Timestamp | TimestampTz => parse_timestamp(text)?.into(),
            TimestampNanos => temporal::timestamp_text(parse_timestamp(text)?).into(),
            Time => temporal::time_text(temporal::parse_time(text)?).into(),
            TimeTz => temporal::time_in_utc(text)?.into(),
            Interval => temporal::Period::parse(text)?.text().into(),
            Array(element) => element.parse_elements(serde_json::from_str(text).ok()?)?.to_string().into(),
            Unknown | Decimal | Bits | Json => return None,
        })
    }

    fn parse_elements(&self, json: Json) -> Option<Json> {
        let value = match json {
            Json::Array(items) => return items.into_iter().map(|item| self.parse_elements(item)).collect(),
            Json::Null => Value::Null,
            Json::String(text) => self.parse(&text)?,
            scalar => self.parse(&scalar.to_string())?,
        };
        Some(self.element(value))
    }

    /// A value of this type as an array holds it. Bytes and non-finite numbers are spelled as PostgreSQL reads them.
    pub fn element(&self, value: Value<'_>) -> Json {
        match self.readable(value) {
            Value::Null => Json::Null,
            Value::Bool(value) => value.into(),
            Value::Int(value) => value.into(),
            Value::Float(value) if value.is_finite() => value.into(),
            other => Self::Text.converted(&Self::Unknown, other).as_text().into(),
        }
    }
}

fn is_all(text: &str, allowed: &[u8]) -> bool {
    text.bytes().all(|byte| allowed.contains(&byte))
}

/// Makes `42` of `42.00`.
fn without_zero_fraction(number: &str) -> &str {
    match number.split_once('.') {
        Some((whole, fraction)) if is_all(fraction, b"0") => whole,
        _ => number,
    }
}

fn is_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
    let is_digits = |part: &str| !part.is_empty() && is_all(part, b"0123456789");
    (is_digits(whole) && is_digits(fraction)) || text == "NaN" || unsigned == "Infinity"
}

/// PostgreSQL gives an offset of whole hours without its minutes.
fn parse_timestamp(text: &str) -> Option<i64> {
    temporal::parse_timestamp(text).or_else(|| temporal::parse_timestamp(&format!("{text}:00")))
}

/// What `Display` gives, and the values of `table.column.NAME.type`.
impl FromStr for ColumnType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        use ColumnType::*;
        if let Some(element) = text.strip_suffix("[]").filter(|element| !element.ends_with(']')) {
            return Ok(Array(Box::new(element.parse()?)));
        }
        let without_unit = [Timestamp, TimestampNanos, Time, Interval, Bits];
        match without_unit.into_iter().find(|ty| ty.to_string().eq_ignore_ascii_case(text)) {
            Some(ty) => Ok(ty),
            None => text.parse::<Encoding>().map(|encoding| encoding.column_type()).or(Err(
                "give boolean, int16, int32, int64, float32, float64, decimal, text, bytes, bits, uuid, json, date, \
                 timestamp, timestamptz, time, timetz or interval; add [] for an array",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ColumnType::*;
    use super::*;

    #[test]
    fn a_cast_keeps_the_meaning_or_refuses() {
        let ints = || Array(Box::new(Int32));
        for (from, value, to, expected) in [
            (Text, "42".into(), Int32, Some(Value::Int(42))),
            (Decimal, "42.00".into(), Int16, Some(Value::Int(42))),
            (Decimal, "42.5".into(), Int64, None),
            (Int64, Value::Int(1 << 40), Int32, None),
            (Int16, Value::Int(1), Boolean, Some(Value::Bool(true))),
            (Int16, Value::Int(2), Boolean, None),
            (Float64, Value::Float(5.099_999_904_632_568), Float32, Some(Value::Float(5.1))),
            (Timestamp, Value::Int(-1), TimestampTz, Some(Value::Int(-1))),
            (TimestampTz, Value::Int(-1), Date, Some(Value::Int(-1))),
            (Date, Value::Int(INFINITY), Timestamp, Some(Value::Int(INFINITY))),
            (Int64, Value::Int(5), Timestamp, None),
            (Text, "1970-01-01 02:00:01+02".into(), TimestampTz, Some(Value::Int(1_000_000))),
            (Text, "{oops".into(), Json, None),
            (Text, r#"["1",null]"#.into(), ints(), Some("[1,null]".into())),
            (ints(), "[1]".into(), Array(Box::new(Decimal)), Some(r#"["1"]"#.into())),
            (Text, "1 day 01:00:00".into(), Interval, Some("25:00:00".into())),
            (Text, "01:00:00+02".into(), TimeTz, Some("23:00:00Z".into())),
        ] {
            assert_eq!(to.cast(&from, value), expected, "{from} to {to}");
        }
    }

    #[test]
    fn the_name_that_an_error_prints_is_read_back() {
        let types = [Boolean, Int16, Int64, Float32, Decimal, Text, Bytes, Bits, Uuid, Json, Date, Timestamp];
        for ty in types.into_iter().chain([TimestampNanos, TimestampTz, Time, TimeTz, Interval]) {
            assert_eq!(format!("{ty}[]").parse(), Ok(Array(Box::new(ty))));
        }
    }
}

//! One JSON token into one value, exactly.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::decimal;
use super::json::{self, Str};
use crate::model::temporal::{self, INFINITY, NEG_INFINITY};
use crate::model::{ColumnType, Encoding, Unit, Value};

/// What Debezium sends for PostgreSQL's infinities, in any unit but nanoseconds.
const PG_INFINITY: i64 = 9_223_372_036_825_200_000;
const PG_NEG_INFINITY: i64 = -9_223_372_036_832_400_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VariableScale<'a> {
    scale: i32,
    #[serde(borrow)]
    value: Str<'a>,
}

/// `None` if the token is no value of this encoding.
#[inline]
pub fn read<'a>(token: &'a str, encoding: &Encoding) -> Option<Value<'a>> {
    if token == "null" {
        return Some(Value::Null);
    }
    Some(match encoding {
        Encoding::Plain(ty) => plain(token, ty)?,
        Encoding::Scaled { scale } => match json::string(token) {
            // Base64 has no '.', so this is `decimal.handling.mode=string`.
            Some(text) if text.contains('.') => decimal::from_text(&text, *scale)?.into(),
            Some(text) => decimal::from_unscaled(&base64(&text)?, *scale)?.into(),
            None if token.starts_with('{') => plain(token, &ColumnType::Decimal)?,
            None => decimal::from_text(token, *scale)?.into(),
        },
        Encoding::Bits { length } => bits(&base64(&json::string(token)?)?, *length).into(),
        Encoding::Document => token.into(),
        Encoding::Timestamp(unit) => timestamp(token, *unit)?,
        Encoding::Time(unit) | Encoding::Duration(unit) => match json::string(token) {
            Some(text) => text.trim_end_matches('Z').to_owned().into(),
            None => temporal::time_text(i128::from(token.parse::<i64>().ok()?) * unit.nanos()).into(),
        },
        Encoding::Array(element) => array(token, element)?.to_string().into(),
    })
}

#[inline]
fn plain<'a>(token: &'a str, ty: &ColumnType) -> Option<Value<'a>> {
    use ColumnType::*;
    Some(match ty {
        Boolean => Value::Bool(match token {
            "true" | "1" => true,
            "false" | "0" => false,
            _ => return None,
        }),
        Int16 => Value::Int(token.parse::<i16>().ok()?.into()),
        Int32 => Value::Int(token.parse::<i32>().ok()?.into()),
        Int53 => Value::Int(token.parse::<i64>().ok().filter(|int| int.unsigned_abs() <= 1 << 53)?),
        Int64 => Value::Int(token.parse().ok()?),
        // NaN and the infinities come in quotes.
        Float32 | Float64 => Value::Float(token.trim_matches('"').parse().ok()?),
        Decimal if token.starts_with('{') => {
            let number: VariableScale<'_> = serde_json::from_str(token).ok()?;
            decimal::from_unscaled(&base64(&number.value)?, number.scale)?.into()
        }
        Decimal => decimal::from_text(token.trim_matches('"'), 0)?.into(),
        Bytes => Value::Bytes(base64(&json::string(token)?)?.into()),
        Uuid => {
            let text = json::string(token)?;
            let hex = text.bytes().filter(u8::is_ascii_hexdigit).count();
            (hex == 32 && text.len() <= 36).then(|| text.to_ascii_lowercase())?.into()
        }
        Json => match json::string(token) {
            Some(text) => serde_json::from_str::<IgnoredAny>(&text).is_ok().then_some(Value::Text(text))?,
            None => token.into(),
        },
        Date => Value::Int(match json::string(token) {
            Some(text) => temporal::parse_date(&text)?,
            None => days(token.parse().ok()?),
        }),
        TimestampTz => Value::Int(temporal::parse_timestamp(&json::string(token)?)?),
        Text | TimeTz => Value::Text(json::string(token)?),
        // A count means nothing without a unit, so these have encodings of their own.
        Unknown | Bits | Timestamp | TimestampNanos | Time | Interval | Array(_) => return None,
    })
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// Debezium's infinite dates are overflows, which land outside PostgreSQL's range of dates.
fn days(days: i32) -> i64 {
    match days {
        -2_147_472_692 | 2_145_042_906.. => INFINITY,
        -2_147_472_691 | i32::MIN => NEG_INFINITY,
        finite => finite.into(),
    }
}

fn timestamp(token: &str, unit: Unit) -> Option<Value<'static>> {
    let text = json::string(token);
    let count = match &text {
        Some(text) => temporal::parse_timestamp(text)?,
        None => token.parse().ok()?,
    };
    Some(match (unit, count, text) {
        (Unit::Nanos, _, Some(text)) => text.trim_end_matches('Z').replace(' ', "T").into(),
        (Unit::Nanos, nanos, None) => temporal::timestamp_nanos_text(nanos).into(),
        (_, PG_INFINITY | INFINITY, _) => INFINITY.into(),
        (_, PG_NEG_INFINITY | NEG_INFINITY, _) => NEG_INFINITY.into(),
        (Unit::Millis, millis, None) => millis.checked_mul(1000)?.into(),
        (_, micros, _) => micros.into(),
    })
}

/// The wire drops leading zeros. They are restored where the schema gives a length.
fn bits(little_endian: &[u8], length: Option<usize>) -> String {
    let all: String = little_endian.iter().rev().map(|byte| format!("{byte:08b}")).collect();
    format!("{:0>width$}", all.trim_start_matches('0'), width = length.unwrap_or(1))
}

fn array(token: &str, element: &Encoding) -> Option<serde_json::Value> {
    let ty = element.column_type();
    let tokens: Vec<&RawValue> = serde_json::from_str(token).ok()?;
    let elements = tokens.into_iter().map(|token| {
        Some(match ty.readable(read(token.get(), element)?) {
            Value::Null => serde_json::Value::Null,
            Value::Bool(value) => value.into(),
            Value::Int(value) => value.into(),
            Value::Float(value) if value.is_finite() => value.into(),
            infinite @ Value::Float(_) => ColumnType::Decimal.admit(infinite).as_text()?.into(),
            Value::Text(text) => text.into(),
            Value::Bytes(bytes) => {
                bytes.iter().fold(r"\x".to_owned(), |hex, byte| hex + &format!("{byte:02x}")).into()
            }
        })
    });
    elements.collect()
}

/// The narrowest encoding that keeps the token exactly, for messages without a schema.
pub fn infer(token: &str) -> Encoding {
    Encoding::Plain(match token.as_bytes().first() {
        None | Some(b'n') => ColumnType::Unknown,
        Some(b't' | b'f') => ColumnType::Boolean,
        Some(b'"') => ColumnType::Text,
        Some(b'{') if serde_json::from_str::<VariableScale<'_>>(token).is_ok() => ColumnType::Decimal,
        Some(b'{' | b'[') => return Encoding::Document,
        _ if plain(token, &ColumnType::Int53).is_some() => ColumnType::Int53,
        _ if token.parse::<i64>().is_ok() => ColumnType::Int64,
        _ if token.contains(['.', 'e', 'E']) && decimal::fits_a_double(token) => ColumnType::Float64,
        _ => ColumnType::Decimal,
    })
}

/// [`read`] for an encoding that was only inferred, and so may not bend a token to fit.
#[inline]
pub fn read_inferred<'a>(token: &'a str, encoding: &Encoding) -> Option<Value<'a>> {
    let fits = match encoding {
        _ if token == "null" => true,
        Encoding::Plain(ColumnType::Boolean) => token.len() > 1,
        Encoding::Plain(ColumnType::Float64) => is_non_number(token) || decimal::fits_a_double(token),
        Encoding::Plain(ColumnType::Decimal) => is_non_number(token) || !token.starts_with('"'),
        _ => true,
    };
    if fits { read(token, encoding) } else { None }
}

fn is_non_number(token: &str) -> bool {
    matches!(token, "\"NaN\"" | "\"Infinity\"" | "\"-Infinity\"")
}

/// An inferred encoding that keeps both what `known` did and this token.
pub fn widen(known: &Encoding, token: &str) -> Option<Encoding> {
    let own = infer(token);
    let joined = known.column_type().widen(&own.column_type())?;
    let wider = if joined == own.column_type() { own } else { Encoding::Plain(joined) };
    read_inferred(token, &wider).and(Some(wider))
}

//! Values in PostgreSQL's binary format.
//!
//! Numbers, dates, timestamps and bytes travel as themselves. Everything else travels as text, and the
//! statement casts it to the column's own type.

use std::borrow::Cow;
use std::error::Error;

use bytes::{BufMut, BytesMut};
use itertools::Itertools;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::index::sql::connection::{Bulk, Parameter};
use crate::model::temporal::{INFINITY, NEG_INFINITY};
use crate::model::{ColumnType, Physical, Value};
use crate::telemetry::metrics::NULS_REPLACED;

pub const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const COPY_TRAILER: &[u8] = b"\xff\xff";
/// PostgreSQL counts from the year 2000.
const EPOCH_DAYS: i64 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS * 86_400_000_000;

pub fn wire_type(ty: &ColumnType) -> Type {
    wire_types(ty).0
}

/// A type, and the array of it.
fn wire_types(ty: &ColumnType) -> (Type, Type) {
    match (ty, ty.physical()) {
        (ColumnType::Date, _) => (Type::DATE, Type::DATE_ARRAY),
        (ColumnType::Timestamp, _) => (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
        (ColumnType::TimestampTz, _) => (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY),
        (_, Physical::Bool) => (Type::BOOL, Type::BOOL_ARRAY),
        (_, Physical::Int) => (Type::INT8, Type::INT8_ARRAY),
        (_, Physical::Float) => (Type::FLOAT8, Type::FLOAT8_ARRAY),
        (_, Physical::Text) => (Type::TEXT, Type::TEXT_ARRAY),
        (_, Physical::Bytes) => (Type::BYTEA, Type::BYTEA_ARRAY),
    }
}

pub fn put_copy_row(out: &mut BytesMut, parameters: &[Parameter], cells: &[Value<'_>]) {
    out.put_i16(parameters.len() as i16);
    for (parameter, cell) in parameters.iter().zip(cells) {
        put(out, parameter, cell.borrowed());
    }
}

/// A length and a value, as both COPY and arrays hold them.
#[inline]
pub fn put(out: &mut BytesMut, parameter: &Parameter, value: Value<'_>) {
    match (&parameter.ty, parameter.ty.widened(value)) {
        (_, Value::Null) => out.put_i32(-1),
        (_, Value::Bool(value)) => put_sized(out, &[value.into()]),
        (ColumnType::Date, Value::Int(days)) => {
            let days = shift(days, -EPOCH_DAYS).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
            put_sized(out, &days.to_be_bytes());
        }
        (ColumnType::Timestamp | ColumnType::TimestampTz, Value::Int(micros)) => {
            put_sized(out, &shift(micros, -EPOCH_MICROS).to_be_bytes());
        }
        (_, Value::Int(value)) => put_sized(out, &value.to_be_bytes()),
        (_, Value::Float(value)) => put_sized(out, &value.to_be_bytes()),
        (_, Value::Bytes(bytes)) => put_sized(out, &bytes),
        (ty, Value::Text(text)) => put_sized(out, literal(ty, &text, parameter.is_key).as_bytes()),
    }
}

#[inline]
pub fn put_sized(out: &mut BytesMut, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
    out.extend_from_slice(bytes);
}

fn shift(time: i64, by: i64) -> i64 {
    if time == INFINITY || time == NEG_INFINITY { time } else { time.saturating_add(by) }
}

/// Text that PostgreSQL reads as a value of the type.
#[inline]
pub fn literal<'a>(ty: &ColumnType, text: &'a str, is_key: bool) -> Cow<'a, str> {
    match ty {
        ColumnType::Text if text.contains('\0') || (is_key && text.contains(KEY_ESCAPE)) => {
            without_nul(text, is_key).into()
        }
        ColumnType::Json if text.contains(r"\u0000") => json_without_nul(text).into(),
        ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampNanos | ColumnType::TimestampTz => {
            with_era(text)
        }
        ColumnType::Array(element) => match serde_json::from_str(text) {
            Ok(json) => array_literal(element, &json, is_key).into(),
            Err(_) => text.into(),
        },
        _ => text.into(),
    }
}

/// A noncharacter, which Unicode keeps for such private uses.
pub const KEY_ESCAPE: char = '\u{ffff}';

/// PostgreSQL's text cannot hold U+0000. It becomes U+FFFD, except in a key, where two different
/// keys could then become one: there it is escaped.
fn without_nul(text: &str, is_key: bool) -> String {
    NULS_REPLACED.add([], text.matches('\0').count() as u64);
    if is_key {
        text.replace(KEY_ESCAPE, "\u{ffff}\u{ffff}").replace('\0', "\u{ffff}0")
    } else {
        text.replace('\0', "\u{fffd}")
    }
}

/// Undoes [`without_nul`] for a key.
pub fn unescaped_key(text: &str) -> String {
    text.split("\u{ffff}\u{ffff}").map(|piece| piece.replace("\u{ffff}0", "\0")).join("\u{ffff}")
}

/// Splitting at escaped backslashes keeps `\\u0000`, which is no NUL, as it is.
fn json_without_nul(json: &str) -> String {
    let mut pieces = json.split(r"\\").map(|piece| {
        NULS_REPLACED.add([], piece.matches(r"\u0000").count() as u64);
        piece.replace(r"\u0000", "\u{fffd}")
    });
    pieces.join(r"\\")
}

/// PostgreSQL takes no sign on a year, and has no year 0.
fn with_era(iso: &str) -> Cow<'_, str> {
    let year_end = iso.get(1..).and_then(|rest| rest.find('-')).map_or(0, |at| at + 1);
    match iso[..year_end].parse::<i64>() {
        Ok(year) if year <= 0 => format!("{:04}{} BC", 1 - year, &iso[year_end..]).into(),
        _ => iso.trim_start_matches('+').into(),
    }
}

fn array_literal(element: &ColumnType, json: &serde_json::Value, is_key: bool) -> String {
    match json {
        serde_json::Value::Array(items) => {
            let mut items = items.iter().map(|item| array_literal(element, item, is_key));
            format!("{{{}}}", items.join(","))
        }
        serde_json::Value::String(text) => {
            format!("\"{}\"", literal(element, text, is_key).replace('\\', r"\\").replace('"', "\\\""))
        }
        scalar => scalar.to_string(),
    }
}

/// A statement's parameter, ready to send.
#[derive(Debug)]
pub struct Encoded {
    pub ty: Type,
    bytes: Option<BytesMut>,
}

impl Encoded {
    /// NULL is sent as text.
    pub fn scalar(value: &Value<'_>) -> Self {
        let ty = match value {
            Value::Bool(_) => ColumnType::Boolean,
            Value::Int(_) => ColumnType::Int64,
            Value::Float(_) => ColumnType::Float64,
            Value::Null | Value::Text(_) => ColumnType::Text,
            Value::Bytes(_) => ColumnType::Bytes,
        };
        let mut bytes = BytesMut::new();
        put(&mut bytes, &ty.clone().into(), value.borrowed());
        Self { ty: wire_type(&ty), bytes: (*value != Value::Null).then(|| bytes.split_off(4)) }
    }

    /// One parameter of all the rows.
    pub fn array(bulk: &Bulk<'_>, at: usize) -> Self {
        let (element, ty) = wire_types(&bulk.parameters[at].ty);
        let mut bytes = BytesMut::with_capacity(20 + 12 * bulk.rows);
        let dimensions = 1;
        let may_hold_nulls = 1;
        let lower_bound = 1;
        for word in [dimensions, may_hold_nulls, element.oid(), bulk.rows as u32, lower_bound] {
            bytes.put_u32(word);
        }
        for row in 0..bulk.rows {
            put(&mut bytes, &bulk.parameters[at], bulk.sent(row, at));
        }
        Self { ty, bytes: Some(bytes) }
    }
}

impl ToSql for Encoded {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let Some(bytes) = &self.bytes else { return Ok(IsNull::Yes) };
        out.put_slice(bytes);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A result's cell.
pub struct Decoded(pub Value<'static>);

impl FromSql<'_> for Decoded {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(match *ty {
            Type::BOOL => Value::Bool(bool::from_sql(ty, raw)?),
            Type::INT4 => Value::Int(i32::from_sql(ty, raw)?.into()),
            Type::INT8 => Value::Int(i64::from_sql(ty, raw)?),
            Type::FLOAT8 => Value::Float(f64::from_sql(ty, raw)?),
            Type::DATE => Value::Int(match i32::from_sql(ty, raw)? {
                i32::MAX => INFINITY,
                i32::MIN => NEG_INFINITY,
                days => i64::from(days) + EPOCH_DAYS,
            }),
            Type::TIMESTAMP | Type::TIMESTAMPTZ => Value::Int(shift(i64::from_sql(ty, raw)?, EPOCH_MICROS)),
            Type::BYTEA => Value::Bytes(raw.to_vec().into()),
            _ => String::from_sql(ty, raw)?.into(),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

//! Rows as a binary COPY straight into a table wants them: each value in the form of its column's own type.

use bytes::{BufMut, BytesMut};
use tokio_postgres::types::Type;

use super::wire::{literal, put, put_sized, wire_type};
use crate::index::sql::connection::Parameter;
use crate::model::{ColumnType, Value};

#[derive(Clone, Copy)]
pub enum Form {
    /// The form that [`put`] gives the value for any other statement too.
    Usual,
    Int2,
    Int4,
    Float4,
    Numeric,
    Uuid,
    Jsonb,
}

impl Form {
    /// `actual` is the type that the server says the column has. Bytes of one type could pass for another's, so this
    /// is `None` unless `actual` is the type that Freshet would give the column. It is also `None` for a type that
    /// Freshet can only send as text.
    pub fn of(ty: &ColumnType, actual: &Type) -> Option<Self> {
        use ColumnType::*;
        let (expected, form) = match ty {
            Int16 => (Type::INT2, Self::Int2),
            Int32 => (Type::INT4, Self::Int4),
            Float32 => (Type::FLOAT4, Self::Float4),
            Decimal => (Type::NUMERIC, Self::Numeric),
            Uuid => (Type::UUID, Self::Uuid),
            Json => (Type::JSONB, Self::Jsonb),
            Unknown | Text | Boolean | Int53 | Int64 | Float64 | Bytes | Date | Timestamp | TimestampTz => {
                (wire_type(ty), Self::Usual)
            }
            Bits | TimestampNanos | Time | TimeTz | Interval | Array(_) => return None,
        };
        (*actual == expected).then_some(form)
    }

    /// `None` if the value is one that only the server should judge.
    #[inline]
    pub fn put(self, out: &mut BytesMut, parameter: &Parameter, value: Value<'_>) -> Option<()> {
        match (self, parameter.ty.widened(value)) {
            (Self::Usual, value) | (_, value @ Value::Null) => put(out, parameter, value),
            (Self::Int2, Value::Int(int)) => put_sized(out, &i16::try_from(int).ok()?.to_be_bytes()),
            (Self::Int4, Value::Int(int)) => put_sized(out, &i32::try_from(int).ok()?.to_be_bytes()),
            (Self::Float4, Value::Float(double)) => put_sized(out, &narrowed(double)?.to_be_bytes()),
            (Self::Numeric, Value::Text(text)) => put_numeric(out, &text)?,
            (Self::Uuid, Value::Text(text)) => put_sized(out, uuid::Uuid::try_parse(&text).ok()?.as_bytes()),
            (Self::Jsonb, Value::Text(text)) => {
                const JSONB_VERSION: u8 = 1;
                let json = literal(&parameter.ty, &text, parameter.is_key);
                out.put_i32(1 + json.len() as i32);
                out.put_u8(JSONB_VERSION);
                out.put_slice(json.as_bytes());
            }
            _ => return None,
        }
        Some(())
    }
}

/// `None` if it overflows or underflows, which the server's own cast refuses.
fn narrowed(double: f64) -> Option<f32> {
    let single = double as f32;
    (single.is_finite() == double.is_finite() && (single == 0.0) == (double == 0.0)).then_some(single)
}

/// A `numeric` is four words and then its digits, of base 10,000. The words are the number of digits, the power of the
/// first, the sign, and the number of decimal places. The server drops zeros at either end.
fn put_numeric(out: &mut BytesMut, text: &str) -> Option<()> {
    const NEGATIVE: i16 = 0x4000;
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let whole_digits = whole.as_bytes().rchunks(4).rev();
    let fraction_digits = fraction.as_bytes().chunks(4);
    let count = i16::try_from(whole_digits.len() + fraction_digits.len()).ok()?;
    let sign = if unsigned.len() < text.len() { NEGATIVE } else { 0 };
    let places = i16::try_from(fraction.len()).ok()?;

    out.put_i32(8 + 2 * i32::from(count));
    for word in [count, whole_digits.len() as i16 - 1, sign, places] {
        out.put_i16(word);
    }
    let number = |digits: &[u8]| digits.iter().fold(0, |number, digit| 10 * number + i16::from(digit - b'0'));
    for digits in whole_digits {
        out.put_i16(number(digits));
    }
    for digits in fraction_digits {
        out.put_i16(number(digits) * 10i16.pow(4 - digits.len() as u32));
    }
    Some(())
}

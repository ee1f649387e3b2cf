//! Types for messages that carry no schema: the narrowest that keeps every value so far exactly.

use super::{cell, decimal};
use crate::decode::wire::token::Token;
use crate::model::{ColumnType, Encoding, Value};

/// The narrowest encoding that holds this one token.
fn infer(token: Token<'_>) -> Encoding {
    use ColumnType::*;
    Encoding::Plain(match token {
        Token::Null => Unknown,
        Token::Bool(_) | Token::Json("true" | "false") => Boolean,
        Token::Float(_) => Float64,
        Token::Bytes(_) => Bytes,
        _ if is_string(token) => Text,
        _ if token.is_object() && cell::variable_scale(token).is_some() => Decimal,
        _ if token.scalar().is_none() => return Encoding::Document,
        _ if is_int53(token) => Int53,
        _ if token.int().is_some() => Int64,
        Token::Json(json) if json.contains(['.', 'e', 'E']) && decimal::fits_a_double(json) => Float64,
        _ => Decimal,
    })
}

/// Like [`cell::read`], but stricter, for an encoding that was only inferred. A string is not read as a number,
/// nor a number as text or as a double that would round it: `None` tells the caller to widen the column.
#[inline]
pub fn read<'a>(token: Token<'a>, encoding: &Encoding) -> Option<Value<'a>> {
    use ColumnType::*;
    let is_non_number = || matches!(token, Token::Json("\"NaN\"" | "\"Infinity\"" | "\"-Infinity\""));
    let fits = match (encoding, token) {
        (_, Token::Null) => true,
        (Encoding::Plain(Int53), Token::Json(flag @ ("true" | "false"))) => {
            return Some(Value::Int((flag == "true").into()));
        }
        (Encoding::Plain(Boolean), _) => matches!(token, Token::Bool(_) | Token::Json("true" | "false")),
        (Encoding::Plain(Int53), _) => !is_string(token) && is_int53(token),
        (Encoding::Plain(Int64), _) => !is_string(token),
        (Encoding::Plain(Float64), Token::Json(json)) => {
            is_non_number()
                || is_int53(token)
                || (json.contains(['.', 'e', 'E']) && decimal::fits_a_double(json))
        }
        (Encoding::Plain(Float64 | Decimal), _) => is_non_number() || !is_string(token),
        (Encoding::Plain(Text), _) => is_string(token),
        _ => true,
    };
    if fits { cell::read(token, encoding) } else { None }
}

/// An encoding that holds both the values of `known` and this token. `None` if there is none.
pub fn widen(known: &Encoding, token: Token<'_>) -> Option<Encoding> {
    let own = infer(token);
    // MySQL's BOOLEAN is a number in a snapshot, and true or false after that.
    let joined = known.column_type().join(&own.column_type()).filter(|joined| *joined != ColumnType::Text);
    let joined = joined.or_else(|| known.column_type().widen(&own.column_type()))?;
    let wider = if joined == own.column_type() { own } else { Encoding::Plain(joined) };
    if read(token, &wider).is_some() { Some(wider) } else { None }
}

#[inline]
fn is_string(token: Token<'_>) -> bool {
    matches!(token, Token::Text(_)) || matches!(token, Token::Json(json) if json.starts_with('"'))
}

#[inline]
fn is_int53(token: Token<'_>) -> bool {
    token.int().is_some_and(|int| int.unsigned_abs() <= 1 << 53)
}

//! Reads a token as a value of a known encoding, and loses nothing of it.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::{decimal, time};
use crate::decode::wire::limits::nests_too_deep;
use crate::decode::wire::surrogates;
use crate::decode::wire::token::Token;
use crate::model::{BinaryText, ColumnType, Encoding, Value};

/// `None` if the token is no value of this encoding.
#[inline]
pub fn read<'a>(token: Token<'a>, encoding: &Encoding) -> Option<Value<'a>> {
    if token.is_null() {
        return Some(Value::Null);
    }
    Some(match encoding {
        Encoding::Plain(ty) => plain(token, ty)?,
        Encoding::Scaled { scale } => scaled(token, *scale)?.into(),
        Encoding::Unsigned => match token.int() {
            Some(wrapped) => (wrapped as u64).to_string().into(),
            None => token.scalar()?.parse::<u64>().ok()?.to_string().into(),
        },
        Encoding::Bits { length } => bits(&token.bytes()?, *length).into(),
        Encoding::BitNumber { length } => {
            bits(&token.scalar()?.parse::<u64>().ok()?.to_le_bytes(), *length).into()
        }
        Encoding::Binary(form) => Value::Bytes(binary(token, *form)?),
        Encoding::Padded { length } => {
            let mut bytes = binary(token, BinaryText::Latin1)?.into_owned();
            bytes.resize(bytes.len().max(*length), 0);
            Value::Bytes(bytes.into())
        }
        Encoding::Ordinal(labels) => match token.int() {
            // MySQL's mark for a value that was not in the list.
            Some(0) => "".into(),
            Some(ordinal) => labels.get(usize::try_from(ordinal).ok()? - 1)?.clone().into(),
            None => Value::Text(token.text()?),
        },
        Encoding::Bitmask(labels) => match token.scalar()?.parse::<i128>() {
            Ok(mask) => {
                let chosen =
                    (0..64).filter(|bit| mask >> bit & 1 == 1).map(|bit| labels.get(bit).map(String::as_str));
                chosen.collect::<Option<Vec<_>>>()?.join(",").into()
            }
            Err(_) => Value::Text(token.text()?),
        },
        Encoding::Document => document(token.json()?)?,
        Encoding::Timestamp(unit) | Encoding::Instant(unit) => time::timestamp(token, *unit)?,
        Encoding::Time(unit) | Encoding::Duration(unit) => time::time(token, *unit)?.into(),
        Encoding::Array(element) => array(token, element)?.to_string().into(),
        Encoding::AsText(own) => as_text(own.column_type().readable(read(token, own)?))?,
    })
}

#[inline]
fn plain<'a>(token: Token<'a>, ty: &ColumnType) -> Option<Value<'a>> {
    use ColumnType::*;
    Some(match (ty, token) {
        (Boolean, Token::Bool(value)) => Value::Bool(value),
        (Boolean, _) => Value::Bool(match &*token.scalar()? {
            "true" | "1" => true,
            "false" | "0" => false,
            _ => return None,
        }),
        (Int16, _) => Value::Int(i16::try_from(token.int()?).ok()?.into()),
        (Int32, _) => Value::Int(i32::try_from(token.int()?).ok()?.into()),
        (Int53 | Int64, _) => Value::Int(token.int()?),
        (Float32 | Float64, Token::Float(value)) => Value::Float(value),
        (Float32 | Float64, _) => Value::Float(token.scalar()?.parse().ok()?),
        (Decimal, _) if token.is_object() => variable_scale(token)?.into(),
        (Decimal, _) => decimal::from_text(&token.scalar()?, 0)?.into(),
        (Bytes, _) => Value::Bytes(token.bytes()?),
        (Uuid, _) => Value::Text(uuid(token)?),
        (Json, _) => match token.text() {
            // MySQL can hold a JSON value of no length, which it reads as JSON's null.
            Some(text) if text.is_empty() => "null".into(),
            Some(text) if serde_json::from_str::<IgnoredAny>(&text).is_err() => return None,
            Some(text) => document(text)?,
            None => document(token.json()?)?,
        },
        (Date, _) => time::date(token)?,
        (TimestampTz, _) => time::instant(token)?,
        (TimeTz, _) => time::zoned_time(token)?.into(),
        (Text, _) => Value::Text(token.scalar()?),
        // A count means nothing without a unit, so these have encodings of their own.
        (Unknown | Bits | Timestamp | TimestampNanos | Time | Interval | Array(_), _) => return None,
    })
}

fn document(json: Cow<'_, str>) -> Option<Value<'_>> {
    if nests_too_deep(&json) { None } else { Some(Value::Text(surrogates::replaced(json))) }
}

fn as_text(value: Value<'_>) -> Option<Value<'_>> {
    Some(match value {
        Value::Bool(value) => value.to_string().into(),
        Value::Bytes(_) => return None,
        number_or_text => ColumnType::Decimal.widened(number_or_text),
    })
}

/// A decimal of a known scale, in whichever form Debezium's `decimal.handling.mode` gives it.
fn scaled(token: Token<'_>, scale: i32) -> Option<String> {
    match (token, token.text()) {
        (Token::Bytes(bytes), _) => decimal::from_unscaled(bytes, scale),
        // Base64 has no '.' or '-', so this is `decimal.handling.mode=string`.
        (_, Some(text)) if text.contains(['.', '-']) => decimal::from_text(&text, scale),
        (_, Some(text)) => {
            let mut bytes = SmallVec::<[u8; 24]>::from_elem(0, base64::decoded_len_estimate(text.len()));
            match BASE64_STANDARD.decode_slice(&*text, &mut bytes) {
                Ok(length) => decimal::from_unscaled(&bytes[..length], scale),
                Err(_) => decimal::from_text(&text, scale),
            }
        }
        _ if token.is_object() => variable_scale(token),
        _ => decimal::from_text(&token.scalar()?, scale),
    }
}

/// Reads Debezium's `VariableScaleDecimal`, such as `{"scale": 2, "value": "AJw="}`.
pub fn variable_scale(token: Token<'_>) -> Option<String> {
    let fields = token.fields().filter(|fields| fields.0.len() == 2)?;
    decimal::from_unscaled(&fields.token("value").bytes()?, fields.token("scale").int()?.try_into().ok()?)
}

fn binary(token: Token<'_>, form: BinaryText) -> Option<Cow<'_, [u8]>> {
    let Some(text) = token.text() else { return token.bytes() };
    Some(Cow::Owned(match form {
        BinaryText::Hex => hex::decode(&*text).ok()?,
        BinaryText::Base64Url => BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?,
        BinaryText::Latin1 => text.chars().map(|char| u8::try_from(char).ok()).collect::<Option<_>>()?,
    }))
}

/// A UUID in lower case with hyphens, from 16 bytes, or from 32 hex digits with hyphens anywhere among them.
fn uuid(token: Token<'_>) -> Option<Cow<'_, str>> {
    let uuid = match token {
        Token::Bytes(bytes) => uuid::Uuid::from_slice(bytes).ok()?,
        _ => {
            let text = token.text()?;
            if text.parse::<uuid::fmt::Hyphenated>().is_ok()
                && !text.bytes().any(|byte| byte.is_ascii_uppercase())
            {
                return Some(text);
            }
            text.replace('-', "").parse::<uuid::fmt::Simple>().ok()?.into_uuid()
        }
    };
    Some(uuid.to_string().into())
}

/// Bits as ones and zeros. The wire drops leading zeros, which are restored if the schema gives a length.
fn bits(little_endian: &[u8], length: Option<usize>) -> String {
    let all: String = little_endian.iter().rev().map(|byte| format!("{byte:08b}")).collect();
    format!("{:0>width$}", all.trim_start_matches('0'), width = length.unwrap_or(1))
}

fn array(token: Token<'_>, element: &Encoding) -> Option<serde_json::Value> {
    let ty = element.column_type();
    token.items()?.into_iter().map(|token| Some(ty.element(read(token, element)?))).collect()
}

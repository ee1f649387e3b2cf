//! Keys that are neither JSON nor Avro. Nothing in their bytes says what wrote them, so that must be declared.

use super::token::Token;
use crate::config::Serializer;
use crate::model::{Error, Result};

const STRUCT_START: &str = "Struct{";

/// The key's values: one for each of `columns` from a struct, and otherwise just one.
pub fn read<'a>(bytes: &'a [u8], by: Serializer, columns: &[String]) -> Result<Vec<Token<'a>>> {
    let text = || str::from_utf8(bytes).ok();
    let values = match by {
        Serializer::String => text().map(|text| vec![Token::Text(text)]),
        Serializer::Integer => {
            bytes.try_into().ok().map(|int| vec![Token::Int(i32::from_be_bytes(int).into())])
        }
        Serializer::Long => bytes.try_into().ok().map(|long| vec![Token::Int(i64::from_be_bytes(long))]),
        Serializer::Struct => text().and_then(|text| struct_values(text, columns)),
    };
    values.ok_or_else(|| {
        let cause = format!("its {} bytes are not what decode.key.format says", bytes.len());
        Error::bad_record(cause, "Correct decode.key.format")
    })
}

pub fn is_struct(token: &Token<'_>) -> bool {
    matches!(token, Token::Text(text) if text.starts_with(STRUCT_START))
}

/// Reads `Struct{a=1,b=x}`. Nothing in it is escaped, so the values are found by the names between them. `None` if
/// it has other names, or if a value holds the next name and so could end in two places.
fn struct_values<'a>(text: &'a str, columns: &[String]) -> Option<Vec<Token<'a>>> {
    let (first, others) = columns.split_first()?;
    let members = text.strip_prefix(STRUCT_START)?.strip_suffix('}')?;
    let mut rest = members.strip_prefix(first.as_str())?.strip_prefix('=')?;
    let mut values = Vec::new();
    for name in others {
        let separator = format!(",{name}=");
        let (value, after) = rest.split_once(&separator).filter(|(_, after)| !after.contains(&separator))?;
        values.push(Token::Text(value));
        rest = after;
    }
    values.push(Token::Text(rest));
    Some(values)
}

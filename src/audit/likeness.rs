//! When a value in the index is the same as one at the source, although a connector or a database has respelled it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::Hasher;

use serde_json::value::RawValue;

use crate::model::temporal::Period;
use crate::model::{ColumnType, Value};

/// JSON that nests deeper is compared as text from there.
const MAX_DEPTH: usize = 64;

/// How one column's values are compared.
#[derive(Clone)]
pub struct Likeness {
    /// The type that the source has.
    pub theirs: ColumnType,
    /// The type that the index has. Values from both sides are of this type by the time they are compared.
    pub ours: ColumnType,
    pub ignored_endings: &'static [&'static str],
    pub has_epoch_for_null: bool,
}

impl Likeness {
    /// A value's plain form, which is equal for all of its spellings. A value that cannot be parsed stays as it is.
    pub fn plain<'a>(&self, value: &'a Value<'_>) -> Value<'a> {
        // Text says less about what it means than the source's own type does.
        let meaning = if self.ours == ColumnType::Text { &self.theirs } else { &self.ours };
        let is_single = [&self.theirs, &self.ours].iter().any(|ty| element_of(ty) == &ColumnType::Float32);
        match value {
            Value::Int(0) if self.has_epoch_for_null => Value::Null,
            Value::Text(text) if *meaning == ColumnType::Text => {
                let trimmed =
                    self.ignored_endings.iter().fold(&**text, |text, end| text.trim_end_matches(end));
                plain(meaning, trimmed.into(), is_single)
            }
            _ => plain(meaning, value.borrowed(), is_single),
        }
    }
}

fn element_of(ty: &ColumnType) -> &ColumnType {
    if let ColumnType::Array(element) = ty { element } else { ty }
}

fn plain<'a>(ty: &ColumnType, value: Value<'a>, is_single: bool) -> Value<'a> {
    use ColumnType::*;
    match (ty, value) {
        (_, Value::Float(float)) if float.is_nan() => "NaN".into(),
        (_, Value::Float(float)) if is_single => Value::Float((float as f32).into()),
        // PostgreSQL cannot store a NUL.
        (Text, Value::Text(text)) if text.contains('\0') => text.replace('\0', "\u{fffd}").into(),
        (Text | Unknown, value) => value,
        (Decimal, Value::Text(Cow::Borrowed(text))) => without_zeros(text).into(),
        (Decimal, Value::Text(text)) => without_zeros(&text).to_owned().into(),
        (Bits, Value::Text(text)) => text.trim_start_matches('0').to_owned().into(),
        (Json, Value::Text(text)) => json(&text, MAX_DEPTH).map_or(Value::Text(text), Value::from),
        (Time | Interval, Value::Text(text)) => {
            Period::parse(&text).map_or(Value::Text(text), |period| period.nominal_nanos().to_string().into())
        }
        (Array(element), Value::Text(text)) => match serde_json::from_str(&text) {
            Ok(items) => elements(element, items, is_single).to_string().into(),
            Err(_) => Value::Text(text),
        },
        (_, Value::Text(text)) => match ty.parse(&text) {
            Some(Value::Float(float)) => plain(ty, Value::Float(float), is_single),
            parsed => parsed.unwrap_or(Value::Text(text)),
        },
        (_, value) => value,
    }
}

fn without_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

fn elements(ty: &ColumnType, items: serde_json::Value, is_single: bool) -> serde_json::Value {
    let text = match items {
        serde_json::Value::Array(items) => {
            return items.into_iter().map(|item| elements(ty, item, is_single)).collect();
        }
        serde_json::Value::Null => return items,
        serde_json::Value::String(text) => text,
        scalar => scalar.to_string(),
    };
    ColumnType::Unknown.element(plain(ty, text.into(), is_single))
}

/// The plain form of JSON: no spaces, keys in order, and numbers in one spelling. It works on the text, since parsing
/// into a `serde_json::Value` would round long numbers.
fn json(text: &str, depth: usize) -> Option<String> {
    let text = text.trim();
    let inner = |raw: &RawValue| json(raw.get(), depth - 1);
    let string = |text: &str| serde_json::Value::from(text.replace('\0', "\u{fffd}")).to_string();
    Some(match text.bytes().next()? {
        _ if depth == 0 => text.to_owned(),
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let members = members.iter().map(|(key, raw)| Some(format!("{}:{}", string(key), inner(raw)?)));
            format!("{{{}}}", members.collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            format!("[{}]", items.into_iter().map(inner).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'"' => string(&serde_json::from_str::<String>(text).ok()?),
        b'-' | b'0'..=b'9' if text.contains(['e', 'E']) => text.parse::<f64>().ok()?.to_string(),
        _ => without_zeros(text).to_owned(),
    })
}

/// Adds a plain value to the digest of its row.
pub fn digest(hasher: &mut impl Hasher, value: &Value<'_>) {
    let mut add = |tag: u8, word: u64| hasher.write_u128(u128::from(tag) << 64 | u128::from(word));
    match value {
        Value::Null => add(0, 0),
        Value::Bool(flag) => add(1, (*flag).into()),
        Value::Int(int) => add(2, *int as u64),
        Value::Float(float) => add(3, (float + 0.0).to_bits()),
        Value::Text(text) => add(4, twox_hash::XxHash64::oneshot(0, text.as_bytes())),
        Value::Bytes(bytes) => add(5, twox_hash::XxHash64::oneshot(0, bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::ColumnType::*;
    use super::*;

    #[test]
    fn spellings_of_one_value_are_alike_and_those_of_two_are_not() {
        let array = |ty| Array(Box::new(ty));
        for (theirs, ours, a, b, other) in [
            (Decimal, Decimal, "10.50", "10.5", "105"),
            (Decimal, Decimal, "100", "100.00", "1"),
            (
                Json,
                Json,
                r#"{"b": [1.0, 1e2], "a": "\u00e9"}"#,
                r#"{"a":"é","b":[1,100]}"#,
                r#"{"a":"é","b":[100,1]}"#,
            ),
            (
                Json,
                Text,
                "[12345678901234567890123]",
                "[ 12345678901234567890123 ]",
                "[12345678901234567890124]",
            ),
            (Interval, Interval, "1 mon", "730:30:00", "720:00:00"),
            (TimeTz, TimeTz, "01:00:00+02", "23:00:00Z", "01:00:00Z"),
            (
                TimestampTz,
                Text,
                "2024-01-01T10:00:00.500000Z",
                "2024-01-01 12:00:00.5+02",
                "2024-01-01T10:00:00Z",
            ),
            (array(Float32), array(Float32), r#"["5.1",null]"#, "[5.099999904632568,null]", "[5.1,0]"),
            (array(Decimal), array(Decimal), r#"["1.50"]"#, r#"["1.5"]"#, r#"["15"]"#),
            (Text, Text, "a  ", "a", " a"),
        ] {
            let likeness = Likeness { theirs, ours, ignored_endings: &[" "], has_epoch_for_null: false };
            let [a, b, other] = [a, b, other].map(Value::from);
            assert_eq!(likeness.plain(&a), likeness.plain(&b));
            assert_ne!(likeness.plain(&a), likeness.plain(&other));
        }
    }
}

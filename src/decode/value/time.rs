//! Dates and times, as counts, as text, or as Debezium's structs of components.

use std::borrow::Cow;

use crate::decode::wire::token::{Fields, Token};
use crate::model::temporal::{self, INFINITY, NEG_INFINITY};
use crate::model::{Unit, Value};

/// What Debezium sends for PostgreSQL's infinities, in any unit but nanoseconds.
const PG_INFINITY: i64 = 9_223_372_036_825_200_000;
const PG_NEG_INFINITY: i64 = -9_223_372_036_832_400_000;

/// Days since 1970, or NULL for [`no_such_day`].
pub fn date(token: Token<'_>) -> Option<Value<'static>> {
    if let Some(text) = calendar_text(token) {
        return temporal::parse_date(&text).map(Value::Int).or_else(|| no_such_day(&text));
    }
    // Debezium's infinite dates are overflows, which land outside PostgreSQL's range of dates.
    Some(Value::Int(match i32::try_from(token.int()?).ok()? {
        -2_147_472_692 | 2_145_042_906.. => INFINITY,
        -2_147_472_691 | i32::MIN => NEG_INFINITY,
        finite => finite.into(),
    }))
}

/// A timestamp that comes only as text or components, never as a count.
pub fn instant(token: Token<'_>) -> Option<Value<'static>> {
    calendar_text(token)?;
    timestamp(token, Unit::Micros)
}

/// Microseconds since 1970, or text if the unit is nanoseconds, or NULL for [`no_such_day`]. `unit`
/// is that of a count.
#[inline]
pub fn timestamp(token: Token<'_>, unit: Unit) -> Option<Value<'static>> {
    let text = calendar_text(token);
    let count = match &text {
        Some(text) => match temporal::parse_timestamp(text) {
            Some(micros) => micros,
            None => return no_such_day(text),
        },
        None => token.int()?,
    };
    Some(match (unit, count, text) {
        (Unit::Nanos, micros, Some(text)) => with_nanos(micros, &text).into(),
        (Unit::Nanos, nanos, None) => temporal::timestamp_nanos_text(nanos).into(),
        (_, PG_INFINITY | INFINITY, _) => INFINITY.into(),
        (_, PG_NEG_INFINITY | NEG_INFINITY, _) => NEG_INFINITY.into(),
        (Unit::Millis, millis, None) => millis.checked_mul(1000)?.into(),
        (_, micros, _) => micros.into(),
    })
}

/// The text of `micros`, followed by the three digits of nanoseconds that `text` may have beyond them.
fn with_nanos(micros: i64, text: &str) -> String {
    let beyond: String = temporal::fraction_digits(text).chars().skip(6).take(3).collect();
    match beyond.trim_end_matches('0') {
        "" => temporal::timestamp_text(micros),
        digits => temporal::instant_text(micros).replace('Z', digits),
    }
}

/// Whether a timestamp came as text or components with digits that microseconds cannot hold.
pub fn is_finer_than_micros(token: Token<'_>) -> bool {
    calendar_text(token).is_some_and(|text| temporal::fraction_digits(&text).len() > 6)
}

/// A time of day or a duration.
pub fn time(token: Token<'_>, unit: Unit) -> Option<String> {
    if token.is_object() {
        let parts = token.fields()?;
        return if parts.has("hours") { period(&parts) } else { clock(&parts) };
    }
    let Some(text) = token.text() else {
        return Some(temporal::time_text(i128::from(token.int()?) * unit.nanos()));
    };
    let text = text.trim_end_matches('Z');
    // Producers pad the fraction to the column's precision. The zeros go, so that text and counts agree.
    let is_padded =
        text.split_once('.').is_some_and(|(_, fraction)| fraction.bytes().all(|byte| byte.is_ascii_digit()));
    Some(if is_padded { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned())
}

pub fn zoned_time(token: Token<'_>) -> Option<String> {
    match token.text() {
        Some(text) => Some(text.into_owned()),
        None => token.fields().and_then(|parts| Some(clock(&parts)? + &zone(&parts))),
    }
}

/// NULL for a date that MySQL can store and no calendar has: its month or day is zero, or its month is too short.
fn no_such_day(text: &str) -> Option<Value<'static>> {
    let is_zero =
        text.get(4..8) == Some("-00-") || (text.get(4..5) == Some("-") && text.get(7..10) == Some("-00"));
    let is_past_its_month = || {
        matches!(text.get(8..10), Some("29" | "30" | "31"))
            && temporal::parse_date(&text[..10]).is_none()
            && temporal::parse_date(&format!("{}01", &text[..8])).is_some()
    };
    (is_zero || is_past_its_month()).then_some(Value::Null)
}

/// A date or a timestamp as ISO text, if it came as text or as components. `None` for a count.
#[inline]
fn calendar_text(token: Token<'_>) -> Option<Cow<'_, str>> {
    if !token.is_object() {
        return token.text();
    }
    let parts = token.fields()?;
    let part = |name: &str| parts.token(name).int();
    Some(match &*parts.text("specialValue") {
        "POSITIVE_INFINITY" => "infinity".into(),
        "NEGATIVE_INFINITY" => "-infinity".into(),
        _ => {
            let date = format!("{:04}-{:02}-{:02}", part("year")?, part("month")?, part("day")?);
            if parts.has("hour") { format!("{date}T{}{}", clock(&parts)?, zone(&parts)) } else { date }.into()
        }
    })
}

/// Adds up the components that have these names, and `nanos`.
fn nanos(parts: &Fields<'_>, [hours, minutes, seconds]: [&str; 3]) -> Option<i128> {
    let part = |name: &str| parts.token(name).int().map(i128::from);
    Some(
        ((part(hours)? * 60 + part(minutes)?) * 60 + part(seconds)?) * 1_000_000_000
            + part("nanos").unwrap_or(0),
    )
}

fn clock(parts: &Fields<'_>) -> Option<String> {
    nanos(parts, ["hour", "minute", "second"]).map(temporal::time_text)
}

/// An offset such as `+02:00`, or nothing if the components have none.
fn zone(parts: &Fields<'_>) -> String {
    let Some(offset) = parts.token("offsetSeconds").int() else { return String::new() };
    let sign = if offset < 0 { '-' } else { '+' };
    let seconds = offset.unsigned_abs();
    let rest = if seconds % 60 == 0 { String::new() } else { format!(":{:02}", seconds % 60) };
    format!("{sign}{:02}:{:02}{rest}", seconds / 3600, seconds / 60 % 60)
}

/// Months and days have no fixed length, so an interval that has any becomes an ISO 8601 period.
fn period(parts: &Fields<'_>) -> Option<String> {
    let nanos = nanos(parts, ["hours", "minutes", "seconds"])?;
    let [years, months, days] = ["years", "months", "days"].map(|name| parts.token(name).int().unwrap_or(0));
    if [years, months, days] == [0; 3] {
        return Some(temporal::time_text(nanos));
    }
    let sign = if nanos < 0 { "-" } else { "" };
    let nanos = nanos.unsigned_abs();
    let seconds = format!("{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000);
    Some(format!("P{years}Y{months}M{days}DT{sign}{}S", seconds.trim_end_matches('0').trim_end_matches('.')))
}

//! Dates and times as ISO 8601 text, over the whole range that a source can send.

use std::fmt::Write;

use chrono::{DateTime, Datelike, NaiveDate};

/// Wall-clock milliseconds since 1970. Zero means "not known".
pub type Millis = i64;

/// PostgreSQL's `infinity` and `-infinity`, as a count of days or of microseconds.
pub const INFINITY: i64 = i64::MAX;
pub const NEG_INFINITY: i64 = i64::MIN;
pub const MICROS_PER_DAY: i64 = 86_400_000_000;
const NANOS_PER_DAY: i128 = MICROS_PER_DAY as i128 * 1000;
const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// The Gregorian calendar repeats every 400 years.
/// Working within one such era reaches dates beyond chrono's range.
const DAYS_PER_ERA: i64 = 146_097;

fn infinity_text(value: i64) -> Option<String> {
    match value {
        INFINITY => Some("infinity".into()),
        NEG_INFINITY => Some("-infinity".into()),
        _ => None,
    }
}

/// `2024-12-16`. Years outside 0000 to 9999 carry a sign; year 0 is 1 BC.
pub fn date_text(days: i64) -> String {
    infinity_text(days).unwrap_or_else(|| {
        let date = NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_ERA) as i32).unwrap_or_default();
        let year = i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_ERA);
        let mut text = String::with_capacity(32);
        if (0..=9999).contains(&year) {
            push_digits(&mut text, year as u64, 4);
        } else {
            let _ = write!(text, "{year:+05}");
        }
        for part in [date.month(), date.day()] {
            text.push('-');
            push_digits(&mut text, part.into(), 2);
        }
        text
    })
}

/// `2022-08-28T19:49:47.7499`, with no trailing zeros.
pub fn timestamp_text(micros: i64) -> String {
    infinity_text(micros).unwrap_or_else(|| {
        date_and_time(micros.div_euclid(MICROS_PER_DAY), micros.rem_euclid(MICROS_PER_DAY) * 1000, 0)
    })
}

pub fn timestamp_nanos_text(nanos: i64) -> String {
    let per_day = MICROS_PER_DAY * 1000;
    infinity_text(nanos)
        .unwrap_or_else(|| date_and_time(nanos.div_euclid(per_day), nanos.rem_euclid(per_day), 0))
}

/// `2022-08-28T19:49:47.749900Z`. The width is fixed, or the `Z` would spoil the sort order.
pub fn instant_text(micros: i64) -> String {
    infinity_text(micros).unwrap_or_else(|| {
        date_and_time(micros.div_euclid(MICROS_PER_DAY), micros.rem_euclid(MICROS_PER_DAY) * 1000, 6) + "Z"
    })
}

/// `2022-08-28T19:49:47Z`, for people.
pub fn second_text(ms: Millis) -> String {
    timestamp_text((ms / 1000).saturating_mul(1_000_000)) + "Z"
}

/// `04:05:06.1`, `-12:34:56.123456` or `838:59:59`.
pub fn time_text(nanos: i128) -> String {
    let mut text = String::from(if nanos < 0 { "-" } else { "" });
    let nanos = nanos.unsigned_abs();
    push_time(&mut text, (nanos / NANOS_PER_SECOND) as u64, (nanos % NANOS_PER_SECOND) as u64, 0);
    text
}

fn date_and_time(days: i64, nanos: i64, min_fraction_digits: u32) -> String {
    let mut text = date_text(days);
    text.push('T');
    let nanos = nanos as u64;
    let per_second = NANOS_PER_SECOND as u64;
    push_time(&mut text, nanos / per_second, nanos % per_second, min_fraction_digits);
    text
}

/// `fraction` is in nanoseconds.
fn push_time(text: &mut String, seconds: u64, mut fraction: u64, min_fraction_digits: u32) {
    push_digits(text, seconds / 3600, 2);
    for part in [seconds / 60 % 60, seconds % 60] {
        text.push(':');
        push_digits(text, part, 2);
    }
    let mut width = 9;
    while width > min_fraction_digits && fraction.is_multiple_of(10) {
        fraction /= 10;
        width -= 1;
    }
    if width > 0 {
        text.push('.');
        push_digits(text, fraction, width);
    }
}

/// Does what `{:0width$}` does, several times faster. Every timestamp that goes to SQLite passes through here.
fn push_digits(text: &mut String, number: u64, width: u32) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    text.extend(std::iter::repeat_n('0', (width as usize).saturating_sub(digits.len())));
    text.push_str(digits);
}

/// The digits after the point in a time's or a number's text, without trailing zeros.
pub fn fraction_digits(text: &str) -> &str {
    let after_point = text.split_once('.').map_or("", |(_, rest)| rest);
    let end = after_point.find(|char: char| !char.is_ascii_digit()).unwrap_or(after_point.len());
    after_point[..end].trim_end_matches('0')
}

fn fraction_nanos(seconds: &str) -> Option<i128> {
    format!("{:0<9.9}", fraction_digits(seconds)).parse().ok()
}

fn parse_infinity(text: &str) -> Option<i64> {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    if is("infinity") || is("+infinity") {
        Some(INFINITY)
    } else if is("-infinity") {
        Some(NEG_INFINITY)
    } else {
        None
    }
}

/// Days since 1970. A `Z` after the date is ignored, as Debezium's `IsoDate` needs.
pub fn parse_date(text: &str) -> Option<i64> {
    parse_infinity(text).or_else(|| match split_date(text)? {
        (days, "" | "Z") => Some(days),
        _ => None,
    })
}

/// The days since 1970 of the date that `text` begins with, and the text after it.
fn split_date(text: &str) -> Option<(i64, &str)> {
    let (year, rest) = text.split_at(text.get(1..)?.find('-')? + 1);
    let year = i64::from(year.parse::<i32>().ok()?);
    let (month, day) = rest.get(1..6)?.split_once('-')?;
    let date = NaiveDate::from_ymd_opt(year.rem_euclid(400) as i32, month.parse().ok()?, day.parse().ok()?)?;
    Some((i64::from(date.to_epoch_days()) + year.div_euclid(400) * DAYS_PER_ERA, &rest[6..]))
}

/// Microseconds since 1970 in UTC. Text with no zone is taken as it stands.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    parse_infinity(text).or_else(|| {
        let (days, rest) = split_date(text)?;
        let time = rest.strip_prefix(['T', ' '])?;
        let zone = if time.contains(['Z', '+', '-']) { "" } else { "Z" };
        let within_day = DateTime::parse_from_rfc3339(&format!("1970-01-01T{time}{zone}")).ok()?;
        days.checked_mul(MICROS_PER_DAY)?.checked_add(within_day.timestamp_micros())
    })
}

/// Nanoseconds since 1970, from what [`timestamp_nanos_text`] gives for a finite time.
pub fn parse_timestamp_nanos(text: &str) -> Option<i128> {
    let (days, rest) = split_date(text)?;
    Some(i128::from(days) * NANOS_PER_DAY + parse_time(rest.strip_prefix('T')?)?)
}

/// Nanoseconds, from what [`time_text`] gives.
pub fn parse_time(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix('-');
    let whole = unsigned.unwrap_or(text).split('.').next()?;
    let parts: Vec<u32> = whole.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = <[u32; 3]>::try_from(parts).ok()?.map(i128::from);
    let nanos = ((hours * 60 + minutes) * 60 + seconds) * NANOS_PER_SECOND as i128 + fraction_nanos(text)?;
    Some(if unsigned.is_some() { -nanos } else { nanos })
}

/// A time of day with an offset, such as `01:00:00+02`, as Debezium sends it: `23:00:00Z`.
pub fn time_in_utc(text: &str) -> Option<String> {
    let (time, zone) = text.split_at(text.find(['Z', '+', '-'])?);
    let offset = match zone.trim_start_matches('+') {
        "Z" => 0,
        offset => {
            let missing_parts = 3usize.checked_sub(offset.split(':').count())?;
            parse_time(&(offset.to_owned() + &":00".repeat(missing_parts)))?
        }
    };
    Some(time_text((parse_time(time)? - offset).rem_euclid(NANOS_PER_DAY)) + "Z")
}

/// An interval. Its days are counted as 24 hours, as Debezium counts them.
#[derive(Clone, Copy, Default)]
pub struct Period {
    months: i64,
    nanos: i128,
}

impl Period {
    /// Reads `[-]H:MM:SS`, PostgreSQL's `1 year 2 mons 3 days 04:05:06`, and ISO 8601's `P1Y2M3DT4H5M6.5S`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut period = Self::default();
        if let Some(iso) = text.strip_prefix('P') {
            let (date, time) = iso.split_once('T').unwrap_or((iso, ""));
            for (part, units) in [(date, ["year", "mon", "day"]), (time, ["hour", "minute", "second"])] {
                for piece in part.split_inclusive(char::is_alphabetic) {
                    let (count, letter) = piece.split_at_checked(piece.len() - 1)?;
                    period.add(count, units.iter().find(|unit| unit[..1].eq_ignore_ascii_case(letter))?)?;
                }
            }
            return Some(period);
        }
        let mut words = text.split(' ');
        while let Some(word) = words.next() {
            match words.next() {
                Some(unit) => period.add(word, unit.trim_end_matches('s'))?,
                None => period.nanos += parse_time(word.trim_start_matches('+'))?,
            }
        }
        Some(period)
    }

    fn add(&mut self, count: &str, unit: &str) -> Option<()> {
        let whole = count.split('.').next()?.parse::<i64>().ok()?;
        let seconds = |each: i128| i128::from(whole) * each * NANOS_PER_SECOND as i128;
        match unit {
            "year" => self.months = self.months.checked_add(whole.checked_mul(12)?)?,
            "mon" => self.months = self.months.checked_add(whole)?,
            "day" => self.nanos += seconds(86_400),
            "hour" => self.nanos += seconds(3600),
            "minute" => self.nanos += seconds(60),
            "second" => {
                let fraction = fraction_nanos(count)?;
                self.nanos += seconds(1) + if count.starts_with('-') { -fraction } else { fraction };
            }
            _ => return None,
        }
        Some(())
    }

    /// As a column of intervals holds it.
    pub fn text(self) -> String {
        if self.months == 0 {
            return time_text(self.nanos);
        }
        let sign = if self.nanos < 0 { "-" } else { "" };
        let nanos = self.nanos.unsigned_abs();
        format!("P{}MT{sign}{}.{:09}S", self.months, nanos / NANOS_PER_SECOND, nanos % NANOS_PER_SECOND)
    }

    /// With months of 30.4375 days, which is how Debezium makes a count of an interval.
    pub fn nominal_nanos(self) -> i128 {
        self.nanos + i128::from(self.months) * NANOS_PER_DAY * 487 / 16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_values() {
        assert_eq!(date_text(20073), "2024-12-16");
        assert_eq!(date_text(-719_163), "0000-12-31");
        assert_eq!(date_text(2_145_042_905), "+5874897-12-31");
        assert_eq!(timestamp_text(1_661_716_187_749_900), "2022-08-28T19:49:47.7499");
        assert_eq!(timestamp_text(-1), "1969-12-31T23:59:59.999999");
        assert_eq!(timestamp_nanos_text(1_734_382_927_000_000_100), "2024-12-16T21:02:07.0000001");
        assert_eq!(instant_text(0), "1970-01-01T00:00:00.000000Z");
        assert_eq!(time_text(-45_296_123_456_000), "-12:34:56.123456");
        assert_eq!(time_text(3_020_399_000_000_000), "838:59:59");
        assert_eq!(parse_timestamp("1970-01-01T02:00:00.5+02:00"), Some(500_000));
        assert_eq!(parse_timestamp("2024-02-30T00:00:00Z"), None);
    }

    #[test]
    fn an_interval_is_as_long_in_any_spelling() {
        let spellings = ["1 year 2 mons -3 days +04:05:06.5", "P1Y2M-3DT4H5M6.5S", "10159:05:06.5"];
        for text in spellings {
            let again = Period::parse(&Period::parse(text).unwrap().text()).unwrap();
            assert_eq!(time_text(again.nominal_nanos()), spellings[2], "{text}");
        }
        assert!(["", "soon", "P1X", "Pé", "3 weeks"].iter().all(|text| Period::parse(text).is_none()));
    }

    #[test]
    fn text_parses_back_over_the_whole_range() {
        let mut random = fastrand::Rng::with_seed(1);
        for micros in (0..2000).map(|_| random.i64(..) >> random.u32(1..20)).chain([INFINITY, NEG_INFINITY]) {
            assert_eq!(parse_timestamp(&timestamp_text(micros)), Some(micros));
            assert_eq!(parse_timestamp(&instant_text(micros)), Some(micros));
            assert_eq!(parse_date(&date_text(micros >> 32)), Some(micros >> 32));
        }
    }
}

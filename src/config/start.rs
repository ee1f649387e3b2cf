//! Where a topic that is not in the ledger starts.

use std::str::FromStr;

use chrono::{DateTime, NaiveDate, NaiveTime};

use crate::model::Millis;

#[derive(Clone, Debug, PartialEq)]
pub enum StartFrom {
    Earliest,
    Latest,
    /// Another consumer group's committed offsets.
    Group(String),
    /// The first record at or after this time.
    Time(Millis),
}

impl FromStr for StartFrom {
    /// What was expected.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (word, rest) = text.split_once(':').unwrap_or((text, ""));
        let start = match (word.trim().to_lowercase().as_str(), rest.trim()) {
            ("earliest" | "smallest", "") => Some(Self::Earliest),
            ("latest" | "largest", "") => Some(Self::Latest),
            ("group", name) if !name.is_empty() && !name.contains('\0') => Some(Self::Group(name.into())),
            ("timestamp", time) => time_ms(time).map(Self::Time),
            _ => None,
        };
        start.ok_or_else(|| {
            "earliest, latest, group:NAME or timestamp:TIME, with a time such as 2026-05-01T12:00:00Z or in milliseconds".into()
        })
    }
}

/// A count of milliseconds, an RFC 3339 time or a date. Times before 1980 are refused: a count of seconds
/// would be one, and the whole topic would then be read without a warning.
fn time_ms(text: &str) -> Option<Millis> {
    const YEAR_1980: Millis = 315_532_800_000;
    let midnight =
        || Some(text.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN).and_utc().timestamp_millis());
    let exact = || Some(DateTime::parse_from_rfc3339(text).ok()?.timestamp_millis());
    text.parse().ok().or_else(exact).or_else(midnight).filter(|ms| (YEAR_1980..100 * YEAR_1980).contains(ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_a_zone_and_a_count_must_be_of_milliseconds() {
        for time in ["2026-05-01", "2026-05-01T02:00:00+02:00", "1777593600000"] {
            assert_eq!(format!("timestamp:{time}").parse(), Ok(StartFrom::Time(1_777_593_600_000)));
        }
        assert_eq!("Group: a:B".parse(), Ok(StartFrom::Group("a:B".into())));
        for text in ["timestamp:1777593600", "timestamp:2026-05-01T02:00:00", "group:", "latest:1", "none"] {
            assert!(text.parse::<StartFrom>().is_err(), "{text}");
        }
    }
}

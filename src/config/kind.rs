//! The kinds of value that a property can take.

use std::net::ToSocketAddrs;

use itertools::Itertools;

use super::filter;
use super::start::StartFrom;
use super::syntax::{integer, is_topic_name, list, unquote, whole_match};
use super::url::{IndexUrl, StoreUrl};
use crate::model::{Encoding, RESERVED_PREFIX};
use crate::policy::shaping::{Filter, Masker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Flag,
    Number {
        min: i64,
    },
    /// Bytes, with or without a unit.
    Size {
        min: i64,
    },
    /// A time with a unit, or a bare number of `unit_ms`.
    Time {
        unit_ms: i64,
        min: i64,
    },
    OneOf(&'static [&'static str]),
    Text,
    /// Passed on untouched, and never shown.
    Secret,
    Url,
    Store,
    Address,
    /// An AWS region.
    Region,
    Topic,
    Topics,
    Pattern,
    Patterns,
    Columns,
    Index,
    Filter,
    Mask,
    /// A [`Self::Secret`] that is long enough.
    MaskSecret,
    ColumnName,
    TableName,
    ColumnType,
    Start,
}

impl Kind {
    /// Whether a value may hold a secret, and so is never quoted in an error.
    pub fn is_secret(self) -> bool {
        matches!(self, Self::Secret | Self::MaskSecret | Self::Url | Self::Store)
    }

    /// Validates a value, and returns it as it is to be kept: without quotes, and in lower case if it is one of a few
    /// words. The error says what was expected, to follow the word "Give".
    pub fn parse(self, text: &str) -> Result<String, String> {
        let text = if matches!(self, Self::Secret | Self::MaskSecret) { text } else { unquote(text) };
        let text = if matches!(self, Self::OneOf(_)) { text.to_lowercase() } else { text.to_owned() };
        self.check(&text)?;
        Ok(text)
    }

    /// A value as a number: 0 or 1 for a flag, bytes for a size, and milliseconds for a time. `None` if the value is not
    /// valid, or if this kind has no numbers.
    pub fn number(self, text: &str) -> Option<i64> {
        let (number, min) = match self {
            Self::Flag => match text.to_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => return Some(1),
                "false" | "no" | "off" | "0" => return Some(0),
                _ => return None,
            },
            Self::Number { min } => (integer(text)?, min),
            Self::Size { min } => (parse_size::parse_size(text).ok()?.try_into().ok()?, min),
            Self::Time { unit_ms, min } => (milliseconds(text, unit_ms)?, min),
            _ => return None,
        };
        (number >= min).then_some(number)
    }

    fn check(self, text: &str) -> Result<(), String> {
        let require =
            |is_valid: bool, expected: &str| if is_valid { Ok(()) } else { Err(expected.to_owned()) };
        let is_number = self.number(text).is_some();
        let is_text = !text.is_empty() && !text.contains('\0');
        match self {
            Self::Flag => require(is_number, "true or false"),
            Self::Number { min: i64::MIN } => require(is_number, "a whole number"),
            Self::Number { min } => require(is_number, &format!("a whole number of {min} or more")),
            Self::Size { min } => {
                require(is_number, &format!("a size such as 64MiB, of {min} bytes or more"))
            }
            Self::Time { .. } => require(is_number, "a time such as 500ms, 30s or 15m"),
            Self::OneOf(words) => require(words.contains(&text), &words.join(" or ")),
            Self::Secret => Ok(()),
            Self::Text => require(is_text, "some text"),
            Self::Url => IndexUrl::parse(text).map(drop),
            Self::Store => StoreUrl::parse(text).map(drop),
            Self::Address => require(
                text.eq_ignore_ascii_case("none") || text.to_socket_addrs().is_ok(),
                "HOST:PORT or none",
            ),
            Self::Region => require(
                !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')),
                "a region such as eu-west-1",
            ),
            Self::Topic => {
                require(is_topic_name(text), "a topic's name, of letters, digits, '.', '_' and '-'")
            }
            Self::Topics => {
                let names = list(text);
                let expected = "topic names made of letters, digits, '.', '_' and '-', separated by commas";
                require(!names.is_empty() && names.iter().all(|name| is_topic_name(name)), expected)
            }
            Self::Pattern => whole_match(text).map(drop),
            Self::Patterns => filter::compile(text).map(drop),
            Self::Columns => {
                let names = list(text);
                let distinct = names.iter().all_unique();
                require(!names.is_empty() && distinct, "column names, each once, separated by commas")
            }
            // Any text may be the name of a column, so a definition is judged only once its table is known.
            Self::Index if text.contains('(') => Ok(()),
            Self::Index => Self::Columns.parse(text).map(drop),
            Self::Filter => {
                text.parse::<Filter>().map(drop).map_err(|why| format!("a SQL condition ({why})"))
            }
            Self::Mask => Masker::default().parse(text).map(drop).map_err(String::from),
            Self::MaskSecret => {
                let min = Masker::MIN_SECRET_BYTES;
                let expected = format!("{min} characters or more, such as `openssl rand -hex 16` prints");
                require(text.len() >= min, &expected)
            }
            Self::ColumnName => require(
                is_text && !text.to_lowercase().starts_with(RESERVED_PREFIX),
                &format!("a name that does not begin with {RESERVED_PREFIX}"),
            ),
            Self::TableName => {
                let rest = ["{table}", "{schema}", "{database}", "{topic}", "{topic_}"]
                    .iter()
                    .fold(text.to_owned(), |rest, word| rest.replace(word, "x"));
                let expected = "a name, in which {table}, {schema}, {database} and {topic} are filled in";
                require(!rest.is_empty() && !rest.contains(['{', '}']), expected)
            }
            Self::Start => text.parse::<StartFrom>().map(drop),
            Self::ColumnType => text.parse::<Encoding>().map(drop).map_err(String::from),
        }
    }
}

fn milliseconds(text: &str, unit_ms: i64) -> Option<i64> {
    match integer(text) {
        Some(count) => count.checked_mul(unit_ms),
        None => humantime::parse_duration(&text.to_lowercase()).ok()?.as_millis().try_into().ok(),
    }
}

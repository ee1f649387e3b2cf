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
    /// One of AWS's.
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

/// A validated value. Flags, sizes and times have a `number`: 0 or 1, bytes, milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Validated {
    pub text: String,
    pub number: i64,
}

impl Kind {
    /// Whether a value may hold a secret, and so is never quoted in an error.
    pub fn is_secret(self) -> bool {
        matches!(self, Self::Secret | Self::MaskSecret | Self::Url | Self::Store)
    }

    /// Validates a value. The error says what was expected, to follow the word "Give".
    pub fn parse(self, text: &str) -> Result<Validated, String> {
        let text = if matches!(self, Self::Secret | Self::MaskSecret) { text } else { unquote(text) };
        let lower = text.to_lowercase();
        let at_least = |number: Option<i64>, min: i64, what: &str| {
            number.filter(|number| *number >= min).ok_or_else(|| what.to_owned())
        };
        let valid = |is_valid: bool, what: &str| if is_valid { Ok(0) } else { Err(what.to_owned()) };
        let number = match self {
            Self::Flag => match lower.as_str() {
                "true" | "yes" | "on" | "1" => 1,
                "false" | "no" | "off" | "0" => 0,
                _ => return Err("true or false".into()),
            },
            Self::Number { min: i64::MIN } => integer(text).ok_or("a whole number")?,
            Self::Number { min } => {
                at_least(integer(text), min, &format!("a whole number of {min} or more"))?
            }
            Self::Size { min } => {
                let bytes = parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
                at_least(bytes, min, &format!("a size such as 64MiB, of {min} bytes or more"))?
            }
            Self::Time { unit_ms, min } => {
                let ms = match integer(text) {
                    Some(count) => count.checked_mul(unit_ms),
                    None => humantime::parse_duration(&lower)
                        .ok()
                        .and_then(|time| time.as_millis().try_into().ok()),
                };
                at_least(ms, min, "a time such as 500ms, 30s or 15m")?
            }
            Self::OneOf(words) => {
                valid(words.contains(&lower.as_str()), &words.join(" or "))?;
                return Ok(Validated { text: lower, number: 0 });
            }
            Self::Secret => 0,
            Self::Text => valid(!text.is_empty() && !text.contains('\0'), "some text")?,
            Self::Url => IndexUrl::parse(text).map(|_| 0)?,
            Self::Store => StoreUrl::parse(text).map(|_| 0)?,
            Self::Address => valid(lower == "none" || text.to_socket_addrs().is_ok(), "HOST:PORT or none")?,
            Self::Region => valid(
                !text.is_empty() && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-')),
                "a region such as eu-west-1",
            )?,
            Self::Topic => {
                valid(is_topic_name(text), "a topic's name, of letters, digits, '.', '_' and '-'")?
            }
            Self::Topics => {
                let names = list(text);
                let expected = "topic names made of letters, digits, '.', '_' and '-', separated by commas";
                valid(!names.is_empty() && names.iter().all(|name| is_topic_name(name)), expected)?
            }
            Self::Pattern => whole_match(text).map(|_| 0)?,
            Self::Patterns => filter::compile(text).map(|_| 0)?,
            Self::Columns => {
                let names = list(text);
                let distinct = names.iter().all_unique();
                valid(!names.is_empty() && distinct, "column names, each once, separated by commas")?
            }
            // Any text may be the name of a column, so a definition is judged only once its table is known.
            Self::Index if text.contains('(') => 0,
            Self::Index => Self::Columns.parse(text).map(|_| 0)?,
            Self::Filter => {
                text.parse::<Filter>().map(|_| 0).map_err(|why| format!("a SQL condition ({why})"))?
            }
            Self::Mask => Masker::default().parse(text).map(|_| 0)?,
            Self::MaskSecret => valid(
                text.len() >= Masker::MIN_SECRET_BYTES,
                &format!(
                    "{} characters or more, such as `openssl rand -hex 16` prints",
                    Masker::MIN_SECRET_BYTES
                ),
            )?,
            Self::ColumnName => valid(
                !text.is_empty() && !text.contains('\0') && !lower.starts_with(RESERVED_PREFIX),
                &format!("a name that does not begin with {RESERVED_PREFIX}"),
            )?,
            Self::TableName => {
                let rest = ["{table}", "{schema}", "{database}", "{topic}", "{topic_}"]
                    .iter()
                    .fold(text.to_owned(), |rest, word| rest.replace(word, "x"));
                let expected = "a name, in which {table}, {schema}, {database} and {topic} are filled in";
                valid(!rest.is_empty() && !rest.contains(['{', '}']), expected)?
            }
            Self::Start => text.parse::<StartFrom>().map(|_| 0)?,
            Self::ColumnType => text.parse::<Encoding>().map(|_| 0)?,
        };
        Ok(Validated { text: text.to_owned(), number })
    }
}

//! What to wait for, as a command's flags or a URL's parameters give it.

use std::time::Duration;

use crate::model::{Error, Offset, Result, SourcePosition};

pub struct Request {
    /// Empty for all topics.
    pub topics: Vec<String>,
    pub target: Target,
    pub timeout: Duration,
    /// Whether the write must also be searchable, in the search indexes that follow those topics' tables.
    pub covers_search: bool,
}

pub enum Target {
    /// Everything that Kafka has now.
    Now,
    /// Records of the one topic, by partition and offset.
    Offsets(Vec<(i32, Offset)>),
    Source(Vec<GivenPosition>),
}

#[derive(Clone)]
pub struct GivenPosition {
    pub position: SourcePosition,
    /// As the user wrote it, for messages.
    pub text: String,
}

impl Request {
    pub fn new(
        topics: Vec<String>,
        offsets: Vec<(i32, Offset)>,
        source_position: Option<&str>,
        timeout: Duration,
    ) -> Result<Self> {
        let target = match (source_position, offsets.is_empty()) {
            (None, true) => Target::Now,
            (None, false) if topics.len() == 1 => Target::Offsets(offsets),
            (None, false) => return Err(Error::usage("an offset is of one topic", "Name exactly one")),
            (Some(_), false) => {
                return Err(Error::usage("an offset and a source position are given", "Give only one"));
            }
            // MySQL lists its servers with commas.
            (Some(text), true) => Target::Source(text.split(',').map(parse_position).collect::<Result<_>>()?),
        };
        Ok(Self { topics, target, timeout, covers_search: false })
    }
}

fn parse_position(text: &str) -> Result<GivenPosition> {
    let text = text.trim();
    let position =
        text.parse().map_err(|remedy| Error::usage(format!("{text:?} is no source position"), remedy))?;
    Ok(GivenPosition { position, text: text.to_owned() })
}

pub fn parse_offset(text: &str) -> Result<(i32, Offset), &'static str> {
    const FORM: &str = "write PARTITION:OFFSET, such as 0:1234";
    let (partition, offset) = text.split_once(':').ok_or(FORM)?;
    match (partition.parse(), offset.parse()) {
        (Ok(partition), Ok(offset)) if partition >= 0 && (0..i64::MAX).contains(&offset) => {
            Ok((partition, Offset(offset)))
        }
        _ => Err(FORM),
    }
}

/// A bare number is of seconds.
pub fn parse_timeout(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}

//! One error type, and the one place that decides what is done about each kind.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Kafka or the index is away, full or busy.
    Outage,
    /// Another controller has claimed the partition.
    Fenced,
    /// One record cannot be decoded, or the index refuses its row.
    BadRecord,
    /// The same, where it is the record's key that cannot be decoded.
    BadKey,
    /// The topic, its tables and the ledger do not fit together.
    Conflict,
    /// The ledger's own tables contradict each other, so nothing may be done on their word.
    Damaged,
    /// Bad arguments or properties.
    Usage,
}

/// What a controller does about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// Try again, for ever, with backoff.
    Retry,
    /// Single out the record; the records before it are good.
    DeadLetter,
    /// This topic needs a person. Other topics go on.
    Stop,
}

/// What went wrong and where, and what the reader can do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: String,
    /// Empty if the cause is not understood.
    pub remedy: String,
}

impl Error {
    fn new(kind: ErrorKind, cause: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self { kind, cause: cause.to_string(), remedy: remedy.into() }
    }

    pub fn outage(cause: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Outage, cause, remedy)
    }

    pub fn fenced(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Fenced, cause, "Nothing is lost; this controller rejoins its group")
    }

    pub fn bad_record(cause: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadRecord, cause, remedy)
    }

    pub fn bad_key(cause: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadKey, cause, remedy).at("the key")
    }

    /// For a key whose time would be cut to microseconds, so that two rows could become one.
    pub fn finer_key(column: &str) -> Self {
        Self::bad_record(
            format!("key column {column} has a time finer than a microsecond, which the table cannot hold"),
            format!(
                "Set table.column.{column}.type=text. If the table has rows, also write to a new one with table.name, \
                 and run `freshet topic reset`"
            ),
        )
    }

    pub fn conflict(cause: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Conflict, cause, remedy)
    }

    /// For a refusal that Freshet does not understand. It passes on what it was told, and gives no advice.
    pub fn unexplained(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Conflict, cause, "")
    }

    pub fn is_unexplained(&self) -> bool {
        self.kind == ErrorKind::Conflict && self.remedy.is_empty()
    }

    pub fn damaged(what: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Damaged, format!("the ledger is damaged: {what}"), remedy)
    }

    pub fn usage(cause: impl fmt::Display, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, cause, remedy)
    }

    /// Names the place, outermost last: `error.at("column price").at("line 3")`.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.cause = format!("{place}: {}", self.cause);
        self
    }

    pub fn response(&self) -> Response {
        match self.kind {
            ErrorKind::Outage | ErrorKind::Fenced => Response::Retry,
            ErrorKind::BadRecord | ErrorKind::BadKey => Response::DeadLetter,
            ErrorKind::Conflict | ErrorKind::Damaged | ErrorKind::Usage => Response::Stop,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&explain(&self.cause, &self.remedy))
    }
}

/// A cause and its remedy, which may be empty, as whole sentences.
pub fn explain(cause: &str, remedy: &str) -> String {
    let cause = cause.trim_end_matches('.');
    match remedy {
        "" => format!("{cause}."),
        question if question.ends_with('?') => format!("{cause}. {question}"),
        remedy => format!("{cause}. {remedy}."),
    }
}

/// The innermost cause of a library's error. It says most, and does not quote a URL that may hold a password.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

impl std::error::Error for Error {}

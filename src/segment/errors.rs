//! The errors of local files.

use std::fmt::Display;

use crate::model::Error;

/// A temporary file could not be made, written or read. It is an outage, since room may come free.
pub fn no_scratch(error: impl Display) -> Error {
    Error::outage(format!("a temporary file: {error}"), "Make room in TMPDIR, or point it at another folder")
}

/// A segment file is not as Freshet wrote it. Trying again will not help.
pub fn unreadable(error: impl Display) -> Error {
    Error::conflict(
        format!("the segment file is damaged: {error}"),
        "Restore it from a backup, or run `freshet compact --start-over`",
    )
}

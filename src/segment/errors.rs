//! The errors of temporary files, and of stored files that cannot be read.

use std::fmt::Display;

use crate::model::{Error, Result};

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

/// Refuses stored JSON whose `format` is above the `newest` that this release reads. Call it before deserialising,
/// since a newer format may have other fields.
pub fn check_format(json: &serde_json::Value, what: &str, newest: u32) -> Result<()> {
    match json["format"].as_u64() {
        Some(format) if format > newest.into() => Err(Error::conflict(
            format!("{what} has format {format}, and this release reads up to {newest}"),
            "Run the newer release of Freshet that wrote it",
        )),
        _ => Ok(()),
    }
}

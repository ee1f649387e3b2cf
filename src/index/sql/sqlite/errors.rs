//! Sorts SQLite's errors into their kinds.

use std::fmt::Display;

use rusqlite::ErrorCode;
use rusqlite::ffi::SQLITE_CONSTRAINT_FOREIGNKEY;

use crate::index::sql::remedies::{DEPENDENT_REMEDY, FOREIGN_KEY_REMEDY, REFUSED_REMEDY};
use crate::model::Error;

pub const PATH_REMEDY: &str = "Check the path in index.url, its permissions and the free space on its disk";

pub fn bad_path(error: impl Display) -> Error {
    Error::conflict(error, PATH_REMEDY)
}

pub fn classify(error: rusqlite::Error) -> Error {
    use ErrorCode::*;
    let cause = match &error {
        // This error's own text would quote the whole statement.
        rusqlite::Error::SqlInputError { msg, .. } => format!("SQLite: {msg}"),
        error => format!("SQLite: {error}"),
    };
    match error.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed | SchemaChanged) => {
            Error::outage(cause, "Another program is writing to the index; Freshet goes on once it commits")
        }
        Some(DiskFull | SystemIoFailure | CannotOpen | OutOfMemory) => Error::outage(cause, PATH_REMEDY),
        Some(ReadOnly | PermissionDenied | NotADatabase) => bad_path(cause),
        Some(DatabaseCorrupt) => Error::conflict(
            cause,
            "Restore the file from a backup, or make a new one from the archive with `freshet rebuild --into`",
        ),
        _ if error
            .sqlite_error()
            .is_some_and(|error| error.extended_code.get() == SQLITE_CONSTRAINT_FOREIGNKEY) =>
        {
            Error::bad_record(cause, FOREIGN_KEY_REMEDY)
        }
        Some(ConstraintViolation | TooBig | TypeMismatch) => Error::bad_record(cause, REFUSED_REMEDY),
        // SQLite has no code of its own for a view, a trigger or an index that uses a dropped column.
        _ if cause.contains("after drop column") => Error::conflict(cause, DEPENDENT_REMEDY),
        _ => Error::unexplained(cause),
    }
}

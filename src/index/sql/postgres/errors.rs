//! Sorts PostgreSQL's errors into their kinds, and gives a remedy only where the code tells the cause.

use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::index::sql::remedies::{DEPENDENT_REMEDY, FOREIGN_KEY_REMEDY, REFUSED_REMEDY};
use crate::model::{Error, ErrorKind};

pub const REACH_REMEDY: &str = "Check that PostgreSQL is up and that index.url reaches it";
pub const POOLER_REMEDY: &str = "Point index.url at PostgreSQL itself, or at a pooler in session mode";

pub fn classify(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(refusal) => from_server(refusal),
        None => from_client(&error),
    }
}

/// The client library tells these apart only by their text.
fn from_client(error: &tokio_postgres::Error) -> Error {
    let cause = match std::error::Error::source(error) {
        Some(source) => format!("PostgreSQL: {error}: {source}"),
        None => format!("PostgreSQL: {error}"),
    };
    if cause.contains("invalid configuration") {
        Error::conflict(cause, "Give index.url a host, a user and any password")
    } else if cause.contains("certificate") || cause.contains("does not support TLS") {
        Error::conflict(
            cause,
            "Check sslmode and sslrootcert, in index.url or the PG* variables, and that its host is in the server's certificate",
        )
    } else {
        Error::outage(cause, REACH_REMEDY)
    }
}

fn from_server(refusal: &DbError) -> Error {
    let cause = format!("PostgreSQL: {}", refusal.message());
    match *refusal.code() {
        SqlState::LOCK_NOT_AVAILABLE | SqlState::OBJECT_IN_USE => locked(cause),
        SqlState::INSUFFICIENT_PRIVILEGE => {
            Error::conflict(cause, "Grant Freshet's user rights to it, or connect as the user that made it")
        }
        // Freshet prepares each statement once, so only another session can lack it, or have it already.
        SqlState::INVALID_SQL_STATEMENT_NAME | SqlState::DUPLICATE_PSTATEMENT => {
            Error::conflict(format!("{cause}, as happens behind a pooler in transaction mode"), POOLER_REMEDY)
        }
        SqlState::FEATURE_NOT_SUPPORTED if is_raised_by(refusal, &ALTER_TYPE_ROUTINES) => {
            Error::conflict(in_full(refusal), DEPENDENT_REMEDY)
        }
        SqlState::DEPENDENT_OBJECTS_STILL_EXIST => {
            let cause = format!("{cause}: {}", refusal.detail().unwrap_or_default().replace('\n', "; "));
            Error::conflict(cause, DEPENDENT_REMEDY)
        }
        // The server has stopped for want of a vacuum, under the same code as a row that is too large.
        SqlState::PROGRAM_LIMIT_EXCEEDED if is_raised_by(refusal, &NEW_ID_ROUTINES) => unwell(cause),
        SqlState::PROGRAM_LIMIT_EXCEEDED if is_raised_by(refusal, &INDEX_ROW_ROUTINES) => Error::bad_record(
            cause,
            "Drop that index, with its table.index property if it has one, and start the topic again. A hash \
                 index takes values of any length: CREATE INDEX ON ... USING hash (...)",
        ),
        // Writes keep within the default, but a rebuild locks all of its tables at once.
        SqlState::OUT_OF_MEMORY
            if refusal.hint().is_some_and(|hint| hint.contains("max_locks_per_transaction")) =>
        {
            Error::outage(cause, "Raise PostgreSQL's max_locks_per_transaction, if this repeats")
        }
        SqlState::CHECK_VIOLATION if is_raised_by(refusal, &["ExecFindPartition"]) => {
            Error::bad_record(cause, "Add a partition for the row, then start the topic again")
        }
        SqlState::FOREIGN_KEY_VIOLATION => Error::bad_record(cause, FOREIGN_KEY_REMEDY),
        SqlState::CANNOT_COERCE => Error::conflict(
            cause,
            "Give the table's column the type that the changes have, or declare theirs with \
                 table.column.NAME.type. Then start the topic again",
        ),
        // Extensions refuse bad values under this code, and no wait mends those. A proxy uses it to say that the
        // server is away, and names no routine.
        SqlState::INTERNAL_ERROR
            if refusal.parsed_severity() == Some(Severity::Error) && refusal.routine().is_some() =>
        {
            Error::unexplained(in_full(refusal))
        }
        _ => by_class(refusal, cause),
    }
}

/// The first two characters of a code are its class.
fn by_class(refusal: &DbError, cause: String) -> Error {
    match &refusal.code().code()[..2] {
        // The detail is left out here, since it quotes the row's values.
        "22" | "23" => Error::bad_record(cause, REFUSED_REMEDY),
        "P0" => Error::bad_record(
            cause,
            "Change or drop the trigger that raises this, then start the topic again",
        ),
        "21" | "54" => Error { kind: ErrorKind::BadRecord, ..Error::unexplained(in_full(refusal)) },
        "40" => locked(cause),
        "08" | "25" | "53" | "57" | "58" | "XX" => unwell(cause),
        "28" | "3D" | "3F" => Error::conflict(cause, "Check the user, password and database in index.url"),
        _ => Error::unexplained(in_full(refusal)),
    }
}

/// Where PostgreSQL finds that a view, a trigger or a policy depends on a column, before version 16 and since.
const ALTER_TYPE_ROUTINES: [&str; 2] = ["ATExecAlterColumnType", "RememberAllDependentForRebuilding"];
/// Where it finds that a value is too long for a B-tree.
const INDEX_ROW_ROUTINES: [&str; 3] =
    ["_bt_check_third_page", "index_form_tuple", "index_form_tuple_context"];
const NEW_ID_ROUTINES: [&str; 2] = ["GetNewTransactionId", "GetNewMultiXactId"];

fn is_raised_by(refusal: &DbError, routines: &[&str]) -> bool {
    refusal.routine().is_some_and(|routine| routines.contains(&routine))
}

/// The message, with the server's detail and hint.
fn in_full(refusal: &DbError) -> String {
    let mut text = format!("PostgreSQL: {} (SQLSTATE {})", refusal.message(), refusal.code().code());
    for (label, more) in [("Detail", refusal.detail()), ("Hint", refusal.hint())] {
        if let Some(more) = more {
            text += &format!(". {label}: {}", more.trim_end_matches('.'));
        }
    }
    text
}

fn locked(cause: String) -> Error {
    Error::outage(cause, "Another session holds a lock that Freshet needs; it goes on once that ends")
}

fn unwell(cause: String) -> Error {
    Error::outage(cause, "See PostgreSQL's log; Freshet goes on once it is well")
}

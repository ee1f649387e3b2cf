//! Sorts PostgreSQL's errors into their kinds.

use tokio_postgres::error::SqlState;

use crate::index::rows::stored::{MISFIT_REMEDY, REFUSED_REMEDY};
use crate::model::Error;

pub const REACH_REMEDY: &str = "Check that PostgreSQL is up and that index.url reaches it";

pub fn classify(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let detail =
            std::error::Error::source(&error).map(|source| format!(": {source}")).unwrap_or_default();
        let cause = format!("PostgreSQL: {error}{detail}");
        return if cause.contains("invalid configuration") {
            Error::conflict(cause, "Give index.url a host, a user and any password")
        } else if ["certificate", "does not support TLS"].iter().any(|sign| cause.contains(sign)) {
            Error::conflict(
                cause,
                "Check sslmode and sslrootcert in index.url, and that its host is in the server's certificate",
            )
        } else {
            Error::outage(cause, REACH_REMEDY)
        };
    };
    let cause = format!("PostgreSQL: {}", refusal.message());
    match &refusal.code().code()[..2] {
        // The server has stopped for want of a vacuum, under the same code as a row that is too large.
        "54" if matches!(refusal.routine(), Some("GetNewTransactionId" | "GetNewMultiXactId")) => {
            unwell(cause)
        }
        "21" | "22" | "23" | "54" | "P0" => Error::bad_record(cause, REFUSED_REMEDY),
        "40" | "55" => {
            Error::outage(cause, "Another session holds a lock that Freshet needs; it goes on once that ends")
        }
        "08" | "25" | "53" | "57" | "58" | "XX" => unwell(cause),
        "28" | "3D" | "3F" => Error::conflict(cause, "Check the user, password and database in index.url"),
        "42" if refusal.code() == &SqlState::INSUFFICIENT_PRIVILEGE => {
            Error::conflict(cause, "Grant Freshet's user rights to it, or connect as the user that made it")
        }
        _ => Error::conflict(cause, MISFIT_REMEDY),
    }
}

fn unwell(cause: String) -> Error {
    Error::outage(cause, "See PostgreSQL's log; Freshet goes on once it is well")
}

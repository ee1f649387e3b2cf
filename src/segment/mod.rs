//! Segment files: plain Parquet, one for each table in a segment, in a folder or on S3.

mod columns;
mod merge;
mod prune;
mod reader;
mod scan;
mod spool;
mod store;
mod writer;

pub use self::merge::{Input, merge};
pub use self::prune::Pruning;
pub use self::reader::SegmentReader;
pub use self::scan::{ScanLimits, scan};
pub use self::spool::{Spool, SpoolFolder};
pub use self::store::Store;
pub use self::writer::{WriteLimits, Written};
use crate::model::Error;

pub fn no_scratch(error: impl std::fmt::Display) -> Error {
    Error::outage(format!("a temporary file: {error}"), "Make room in TMPDIR, or point it at another folder")
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::conflict(
        format!("the segment file is damaged: {error}"),
        "Restore it from a backup, or run `freshet compact --start-over`",
    )
}

/// A database in a temporary file, for sorting more than fits in memory.
pub fn scratch_database(cache_bytes: usize) -> crate::model::Result<rusqlite::Connection> {
    let db = rusqlite::Connection::open("").map_err(no_scratch)?;
    let pragmas = format!(
        "PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -{}; BEGIN",
        cache_bytes / 1024
    );
    db.execute_batch(&pragmas).map_err(no_scratch)?;
    Ok(db)
}

#[cfg(test)]
mod tests;

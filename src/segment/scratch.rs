//! A place to sort more than fits in memory.

use rusqlite::Connection;

use super::errors::no_scratch;
use crate::model::Result;

/// A SQLite database in a temporary file, which goes when it is dropped. It has an open transaction that is
/// never committed.
pub fn scratch_database(cache_bytes: usize) -> Result<Connection> {
    let db = Connection::open("").map_err(no_scratch)?;
    let pragmas = format!(
        "PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -{}; BEGIN",
        cache_bytes / 1024
    );
    db.execute_batch(&pragmas).map_err(no_scratch)?;
    Ok(db)
}

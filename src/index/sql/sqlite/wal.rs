//! SQLite's write-ahead log, and the checkpoints that copy it into the database.
//!
//! The log can begin anew only once all of it is copied and both files are synced. Under a steady stream of writes,
//! only the checkpoint that a commit makes can achieve that, since no other write can come in between. A controller has
//! a thread that makes checkpoints meanwhile, so that this commit has little left to copy.

use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, Result, ffi};

use crate::index::sql::connection::NextCheckpoint;

/// The commit that makes the log this long also makes a checkpoint.
const MAX_PAGES: i64 = 32_768;
/// From here on the database is synced after each checkpoint. Doing so all along would write its pages many times.
const NEARLY_FULL_PAGES: i64 = MAX_PAGES / 8 * 7;

/// Puts the database in WAL mode. In a new file that turns a read lock into a write lock, which SQLite does not wait
/// for. So this tries again, or else a controller and `status` could not open a new file at the same moment.
pub fn switch_on(connection: &Connection, patience: Duration) -> Result<()> {
    let deadline = Instant::now() + patience;
    while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() >= deadline {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    // After a power cut, NORMAL may lose the last commits, but rows and ledger lose them together.
    connection.execute_batch(&format!(
        "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {MAX_PAGES}; PRAGMA journal_size_limit = 268435456"
    ))
}

/// Copies as much as it can without waiting for a reader or a writer.
pub fn checkpoint(connection: &Connection) -> Result<NextCheckpoint> {
    // Each gives the log's length, and how much of that has been copied.
    let run =
        |pragma| connection.query_row(pragma, [], |row| Ok((row.get::<_, i64>(1)?, row.get::<_, i64>(2)?)));
    let (_, copied_before) = run("PRAGMA wal_checkpoint(NOOP)")?;
    let (pages, copied) = run("PRAGMA wal_checkpoint(PASSIVE)")?;
    if copied == copied_before || !(NEARLY_FULL_PAGES..MAX_PAGES).contains(&pages) {
        return Ok(NextCheckpoint::Later);
    }
    sync_database(connection)?;
    Ok(NextCheckpoint::Soon)
}

/// SQLite syncs after a checkpoint only if no commit has come meanwhile. This must use SQLite's own descriptor, since
/// closing any other would drop all of this process's locks on the file.
#[expect(unsafe_code)]
fn sync_database(connection: &Connection) -> Result<()> {
    let mut file: *mut ffi::sqlite3_file = std::ptr::null_mut();
    // SAFETY: the connection is open and is this thread's alone. The file and its methods live as long as it does, and
    // each pointer is checked before it is followed.
    let code = unsafe {
        let place = (&raw mut file).cast();
        ffi::sqlite3_file_control(
            connection.handle(),
            c"main".as_ptr(),
            ffi::SQLITE_FCNTL_FILE_POINTER,
            place,
        );
        let sync = file.as_ref().and_then(|file| file.pMethods.as_ref()?.xSync);
        sync.map_or(ffi::SQLITE_MISUSE, |sync| sync(file, ffi::SQLITE_SYNC_NORMAL))
    };
    if code == ffi::SQLITE_OK {
        Ok(())
    } else {
        Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checkpoints_hurry_only_while_a_log_that_is_nearly_full_grows() {
        let folder = tempfile::tempdir().unwrap();
        let db = Connection::open(folder.path().join("index.db")).unwrap();
        db.execute_batch("PRAGMA page_size = 512; CREATE TABLE t (a)").unwrap();
        switch_on(&db, Duration::ZERO).unwrap();
        let after_writing = |pages: i64| {
            db.execute("INSERT INTO t SELECT zeroblob($1 * 512) WHERE $1 > 0", [pages]).unwrap();
            checkpoint(&db).unwrap()
        };
        use NextCheckpoint::{Later, Soon};
        assert_eq!([100, NEARLY_FULL_PAGES, 0, 100].map(after_writing), [Later, Soon, Later, Later]);

        let reader = Connection::open(folder.path().join("index.db")).unwrap();
        reader.execute_batch("BEGIN; SELECT 1 FROM t").unwrap();
        assert_eq!(
            [NEARLY_FULL_PAGES, 0].map(after_writing),
            [Later, Later],
            "a reader keeps it from being copied"
        );
    }

    #[test]
    fn switching_waits_for_another_program_that_is_writing_the_new_file() {
        let folder = tempfile::tempdir().unwrap();
        let [other, own] = [(); 2].map(|()| Connection::open(folder.path().join("index.db")).unwrap());
        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        let began = Instant::now();
        let patience = Duration::from_millis(50);
        assert!(switch_on(&own, patience).is_err() && began.elapsed() >= patience);
        let switching = std::thread::spawn(move || switch_on(&own, Duration::from_secs(60)));
        drop(other);
        switching.join().unwrap().unwrap();
    }
}

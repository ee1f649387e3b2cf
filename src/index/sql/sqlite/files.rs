//! The files and the folder around a SQLite database.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::path::Path;

use super::errors::{PATH_REMEDY, bad_path};
use crate::config::IndexUrl;
use crate::model::{Error, Result};

pub fn create_folder(database: &Path) -> Result<()> {
    let Some(folder) = database.parent() else { return Ok(()) };
    std::fs::create_dir_all(folder).map_err(bad_path)
}

/// Whether the database's folder is writable, or could be created.
pub fn is_folder_writable(database: &Path) -> bool {
    let nearest = database.ancestors().skip(1).find(|folder| folder.exists());
    tempfile::tempfile_in(nearest.unwrap_or(".".as_ref())).is_ok()
}

/// Makes every commit so far outlast a power cut. SQLite takes no lock on its write-ahead log, so opening
/// and closing that file disturbs none.
pub fn sync_wal(database: &Path) -> Result<()> {
    match File::open(beside(database, "-wal")) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        wal => wal.and_then(|wal| wal.sync_data()).map_err(|error| Error::outage(error, PATH_REMEDY)),
    }
}

/// Keeps a second controller off a SQLite file for as long as the result lives.
pub fn lock_for_controller(url: &IndexUrl) -> Result<Option<File>> {
    match url {
        IndexUrl::Sqlite(path) => lock(path).map(Some).map_err(|error| error.at(path.display())),
        IndexUrl::Postgres(_) => Ok(None),
    }
}

fn lock(database: &Path) -> Result<File> {
    create_folder(database)?;
    let file = File::create(beside(database, ".lock")).map_err(bad_path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::usage(
            "another controller is using this SQLite file, which takes one writer",
            "Stop that one, or move to PostgreSQL to run several",
        )),
        Err(TryLockError::Error(error)) => Err(bad_path(error)),
    }
}

fn beside(database: &Path, suffix: &str) -> OsString {
    let mut name = database.canonicalize().unwrap_or_else(|_| database.to_owned()).into_os_string();
    name.push(suffix);
    name
}

//! SQLite, in WAL mode so that readers query while Freshet writes.

mod connection;
mod dialect;
mod errors;
mod files;
mod system_catalog;
mod unindexed;
mod wal;

pub use self::connection::Sqlite;
pub use self::dialect::SqliteDialect;
pub use self::files::{is_folder_writable, lock_for_controller, sync_wal};

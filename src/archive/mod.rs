//! The archive: sealed segments as files in a store, and what is done with them.
//!
//! A file is durable before the ledger names it, and the ledger is durable before a manifest speaks of it.
//! Each index has a folder of its own in the store, so that none ever sweeps another's files. While the ledger
//! is damaged, no manifest is written and no file or row is deleted.

mod baseline;
mod compact;
mod files;
mod folder;
mod manifest;
mod publish;
mod rebuild;
mod reread;
mod seal;
mod sweep;
mod verify;

pub use self::baseline::Baseline;
pub use self::compact::Compaction;
pub use self::folder::Archive;
pub use self::rebuild::{Copied, Rebuild, rebuild};
pub use self::reread::{KnownTopic, Rereader};
pub use self::verify::{ColumnDifference, Difference, verify};

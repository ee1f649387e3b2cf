//! The archive: sealed segments as files in a store, and what is done with them.
//!
//! A file is durable before the ledger names it, and the ledger is durable before a manifest repeats it.
//! Each index has a folder of its own in the store, so that none ever sweeps another's files. While the ledger
//! is damaged, no manifest is written and no file or row is deleted.

mod baseline;
mod compact;
mod files;
mod folder;
mod key_changes;
mod loads;
mod manifest;
mod publish;
mod rebuild;
mod refresh;
mod reread;
mod rewrite;
mod seal;
mod sweep;
mod unapplied;
mod verify;

pub use self::baseline::Baseline;
pub use self::compact::Compaction;
pub use self::folder::{Archive, no_store, open_ledger};
pub use self::key_changes::{KeyChange, KeyChanges};
pub use self::loads::{Restatement, begin_load, load_segment};
pub use self::rebuild::{Copied, Rebuild, plan_refill, rebuild, refill};
pub use self::reread::{KnownTopic, Rereader};
pub use self::unapplied::Unapplied;
pub use self::verify::{ColumnDifference, Difference, Verdict, verify};

//! Segment files: plain Parquet, one for each table in a segment, in a folder or on S3.
//!
//! An open segment's changes collect in a `spool`, from which the `writer` makes the files. `scan` turns a file
//! back into tablets. Compaction uses `prune` to choose the rows to keep, and `merge` to join files.

mod columns;
mod errors;
mod merge;
mod prune;
mod reader;
mod scan;
mod scratch;
mod spool;
mod spool_row;
mod store;
mod writer;

pub use self::errors::check_format;
pub use self::merge::{Input, merge, merge_groups};
pub use self::prune::Pruning;
pub use self::reader::SegmentReader;
pub use self::scan::{ScanLimits, scan};
pub use self::scratch::ScratchDatabase;
pub use self::spool::{Spool, SpoolFolder};
pub use self::store::Store;
pub use self::writer::{WriteLimits, Written};

#[cfg(test)]
mod tests;

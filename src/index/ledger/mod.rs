//! The ledger part.

pub mod archive;
pub mod catalog;
pub mod dead_letters;
pub mod migrate;
pub mod partitions;

//! Operators' commands: what each does to the ledger, and the order in which they run.

pub mod command;
pub mod shard;

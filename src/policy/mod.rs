//! The rules. Time and facts go in and decisions come out: no I/O, no clock, no async.

pub mod archive;
pub mod backoff;
pub mod budget;
pub mod command;
pub mod dead_letter;
pub mod fairness;
pub mod history;
pub mod jump;
pub mod ledger;
pub mod prune;
pub mod shard;
pub mod snapshot;
pub mod topic;
pub mod watermark;
pub mod window;

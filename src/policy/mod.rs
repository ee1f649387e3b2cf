//! The rules. Time and facts go in and decisions come out: no I/O, no clock, no async.

pub mod archive;
pub mod breaker;
pub mod control;
pub mod cut;
pub mod follow;
pub mod history;
pub mod jump;
pub mod ledger;
pub mod memory;
pub mod note;
pub mod retry;
pub mod shaping;
pub mod unknown;

//! The scheduling rules, one scenario each. A [`Rig`] plays the threads, with ledgers in memory for an index.

mod indexes;
mod jumps;
mod memory;
mod order;
mod outages;
mod rig;
pub mod stand_ins;
mod stops;

//! The cluster part.

pub mod discovery;
pub mod group_guard;
pub mod membership;

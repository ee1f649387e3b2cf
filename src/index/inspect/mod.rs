//! The inspect part.

pub mod baseline;
pub mod compare;

//! The read part.

pub mod lanes;
pub mod reader;
pub mod steering;

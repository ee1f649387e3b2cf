//! The rows part.

pub mod bisect;
pub mod fold;
pub mod notes;
pub mod resolve;
pub mod stored;
pub mod write;

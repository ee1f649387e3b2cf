//! What the archive holds, and which old changes it may drop.

pub mod manifest;
pub mod prune;

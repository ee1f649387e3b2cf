//! What the archive holds, which of its segments to merge, and which old changes it may drop.

pub mod loss;
pub mod manifest;
pub mod merge;
pub mod prune;

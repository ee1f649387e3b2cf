//! What the ledger records about topics, partitions and controllers, and the rules by which that changes.

pub mod cursor;
pub mod dead_letter;
pub mod group;
pub mod partition;
pub mod rates;
pub mod sweep;
pub mod topic;
pub mod view;
pub mod watermark;

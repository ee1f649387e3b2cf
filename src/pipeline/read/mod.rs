//! The reader threads: records in from Kafka, decoded chunks out to the scheduler.

mod fetch_troubles;
mod lane;
pub mod reader;
pub mod topic_lanes;

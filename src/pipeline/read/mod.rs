//! The reader threads: records in from Kafka, decoded chunks out to the scheduler.

mod fetch_troubles;
mod lane;
pub mod reader;
mod topic_lanes;

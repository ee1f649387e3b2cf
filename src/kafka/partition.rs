//! How partitions are named.

/// A topic's name and a partition's number. It is a pair so that it can key a map, and sort by topic.
pub type Partition = (String, i32);

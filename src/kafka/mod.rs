//! Kafka clients, each with one job and its librdkafka settings spelled out.
//!
//! [`Clients`] holds the user's settings. Each file here adds to it the method that makes its own client.

mod admin;
mod clients;
mod cluster;
mod dead_letters;
mod demo;
mod fetch_client;
mod fetch_size;
mod fetched;
mod fetcher;
mod fetcher_pool;
#[allow(unsafe_code)]
mod ffi;
mod known_brokers;
mod member;
mod oauth;
mod partition;
mod positions;
mod send;
mod start;
mod topic_ids;

pub use self::clients::Clients;
pub use self::cluster::{Bound, Cluster};
pub use self::dead_letters::DeadLetterTopic;
pub use self::demo::{Feeder, InProcessCluster};
pub use self::fetched::Fetched;
pub use self::fetcher::Fetcher;
pub use self::fetcher_pool::FetcherPool;
pub use self::member::{GroupEvents, Member, Rebalanced};
pub use self::partition::Partition;
pub use self::positions::Start;

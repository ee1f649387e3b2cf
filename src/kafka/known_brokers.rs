//! The brokers that the cluster named last, shared by all clients.
//!
//! Clients are made at any time: a fetcher, for one, replaces its consumer while it reads. A new client that
//! knew only the brokers in `stream.kafka.broker.list` would stall while those are down, though the others
//! are serving.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::metadata::Metadata;

/// Each broker as `host:port`. Clones share one list.
#[derive(Clone, Default)]
pub(super) struct KnownBrokers(Arc<Mutex<Vec<String>>>);

impl KnownBrokers {
    pub fn learn(&self, metadata: &Metadata) {
        let addresses = metadata.brokers().iter().map(|broker| address(broker.host(), broker.port()));
        *self.0.lock() = addresses.collect();
    }

    /// `None` until some client has had an answer.
    pub fn count(&self) -> Option<usize> {
        Some(self.0.lock().len()).filter(|&count| count > 0)
    }

    /// A value for `bootstrap.servers`: the user's list, and then every known broker.
    pub fn added_to(&self, listed: &str) -> String {
        [&[listed.to_owned()], self.0.lock().as_slice()].concat().join(",")
    }
}

fn address(host: &str, port: i32) -> String {
    let is_ipv6 = host.contains(':');
    if is_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

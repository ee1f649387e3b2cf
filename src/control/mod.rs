//! Live control: commands travel through a Kafka topic and change only the ledger.
//!
//! Every controller reads every control partition into a shard of its own. Whichever runs a command
//! first moves the topic's cursor past it in the same transaction, so it takes effect once.

mod handler;
mod inbox;
mod message;
mod sender;
mod shards;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

pub use self::sender::Sender;
use self::shards::{Item, Shards};
use crate::config::Config;
use crate::index::Identity;
use crate::kafka::Clients;
use crate::model::{Error, Result};
use crate::policy::ledger::topic::{TopicLedger, TopicMetadata};

/// Who is told what control has done.
pub trait Listener: Send + Sync {
    /// A topic's ledger, as a command left or found it.
    fn changed(&self, topic: &str, ledger: TopicLedger);
    fn bootstrapped(&self, topic: &str, ledger: TopicLedger);
    /// Why commands cannot be read, or `None` once they can.
    fn trouble(&self, error: Option<&Error>);
}

pub struct Control {
    shards: Arc<Shards>,
    has_read_backlog: Arc<AtomicBool>,
}

impl Control {
    pub fn start(
        config: &Arc<Config>,
        controller: &str,
        identity: &Identity,
        clients: &Clients,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let (shared, controller, told) = (config.clone(), controller.to_owned(), listener.clone());
        let shards =
            Shards::new(move || Box::new(handler::Handler::new(shared.clone(), &controller, told.clone())));
        let control = Self { shards, has_read_backlog: Arc::default() };
        inbox::Inbox::new(config, identity, clients, &control, listener)?.spawn()?;
        Ok(control)
    }

    /// Whether the commands that were sent while no controller ran have been dealt with, or cannot be read.
    pub fn has_read_backlog(&self) -> bool {
        self.has_read_backlog.load(Ordering::Acquire)
    }

    /// Queues a topic's entry into the ledger on the shard that its commands go to. False if that is full.
    pub fn bootstrap(&self, topic: &str, sighted: TopicMetadata) -> bool {
        self.shards.push(self.shards.shard_of(topic), topic, Item::Bootstrap(sighted)).is_ok()
    }

    pub fn close(&self, deadline: Instant) {
        self.shards.close(deadline);
    }
}

//! Live control: commands travel through a Kafka topic and change only the ledger.
//!
//! Every controller reads every control partition into a shard of its own. Whichever runs a command
//! first moves the topic's cursor past it in the same transaction, so it takes effect once.

mod handler;
mod inbox;
mod listener;
mod message;
mod sender;
mod shards;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use self::handler::Handler;
use self::inbox::Inbox;
pub use self::listener::Listener;
pub use self::sender::Sender;
use self::shards::{Handle, Shards};
use crate::config::Config;
use crate::index::Identity;
use crate::kafka::Clients;
use crate::model::Result;
use crate::threads;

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
        let new_handler = {
            let config = config.clone();
            let controller = controller.to_owned();
            let listener = listener.clone();
            move |shard| -> Box<dyn Handle> {
                Box::new(Handler::new(config.clone(), &controller, shard, listener.clone()))
            }
        };
        let shards = Shards::new(new_handler);
        let has_read_backlog = Arc::new(AtomicBool::new(false));
        let inbox = Inbox {
            config: config.clone(),
            identity: identity.clone(),
            clients: clients.clone(),
            cluster: clients.cluster()?,
            shards: shards.clone(),
            has_read_backlog: has_read_backlog.clone(),
            listener,
        };
        threads::spawn("control", move || inbox.run())?;
        Ok(Self { shards, has_read_backlog })
    }

    /// Whether the commands that were sent while no controller ran have been dealt with, or cannot be read.
    pub fn has_read_backlog(&self) -> bool {
        self.has_read_backlog.load(Ordering::Acquire)
    }

    pub fn close(&self, deadline: Instant) {
        self.shards.close(deadline);
    }
}

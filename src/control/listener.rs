//! Who is told what control has done.

use std::time::Instant;

use crate::model::Result;
use crate::policy::ledger::topic::TopicLedger;
use crate::scheduler::Activity;

pub trait Listener: Send + Sync {
    /// A topic's ledger, as a command left or found it.
    fn changed(&self, topic: &str, ledger: TopicLedger);

    /// How reading or running commands went. After a failure, returns when to try again.
    fn tried(&self, activity: Activity, result: Result<()>) -> Option<Instant>;
}

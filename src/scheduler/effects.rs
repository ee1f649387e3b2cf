//! What the scheduler wants done once its lock has been released.

use std::collections::BTreeSet;

use super::activity::{Activity, JobKind, Worker};
use super::lanes::ReaderId;
use super::now::Now;
use crate::model::{Error, Result};
use crate::policy::memory::window::Reaction;
use crate::policy::retry::Outages;

#[derive(Debug, Default)]
pub struct Effects {
    /// The threads for which the scheduler has something new. Of a pool of workers, waking one is enough.
    pub wake: BTreeSet<Thread>,
    pub reports: Vec<Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thread {
    Worker(Worker),
    Reader(ReaderId),
    Discovery,
    Membership,
}

/// Something to log or count.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// An outage has begun, or is still going on. It is the whole controller's if it has no topic.
    Failing {
        topic: Option<String>,
        activity: Activity,
        error: Error,
    },
    Recovered {
        topic: Option<String>,
        activity: Activity,
    },
    JobFailed {
        topic: String,
        kind: JobKind,
        will_retry: bool,
    },
    Fenced {
        topic: String,
        error: Error,
    },
    /// The ledger is older than it once was, so the topic starts over from it.
    WentBack {
        topic: String,
    },
    /// A stalled topic has dropped a queue, to give its memory to others.
    MemoryReleased {
        topic: String,
    },
    WindowReacted {
        topic: String,
        reaction: Reaction,
    },
    /// The last job of a removed topic has ended, and may have brought the topic's metrics back.
    Departed {
        topic: String,
    },
}

impl Effects {
    /// Records how one try at an activity went: a failure begins or prolongs its outage, and a success ends it.
    pub fn record_try(
        &mut self,
        outages: &mut Outages<Activity>,
        topic: Option<&str>,
        activity: Activity,
        result: Result<()>,
        now: Now,
    ) {
        let topic = || topic.map(str::to_owned);
        match result {
            Ok(()) => {
                if outages.end(activity) {
                    self.reports.push(Report::Recovered { topic: topic(), activity });
                }
            }
            Err(error) => {
                if outages.record(activity, &error, now.at) {
                    self.reports.push(Report::Failing { topic: topic(), activity, error });
                }
            }
        }
    }
}

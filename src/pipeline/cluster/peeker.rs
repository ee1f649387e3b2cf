//! A thread that asks Kafka for the facts of a jump decision, so that no writer waits for them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::kafka::{Clients, Fetcher};
use crate::model::{Offset, Result};
use crate::pipeline::shared::{Shared, Waited};
use crate::policy::jump::Retention;
use crate::scheduler::{Detail, Job, Outcome, Peeked, Task, Worker};

/// How long a peek waits, during which none of the topic is written. A partition that has not answered by then is
/// read in order until the next check.
const PEEK_TIMEOUT: Duration = Duration::from_secs(2);
/// A new consumer must first connect and look the topic up.
const FIRST_PEEK_TIMEOUT: Duration = Duration::from_secs(5);
const RETENTION_KEPT: Duration = Duration::from_secs(10);
/// A consumer has threads and connections of its own, so one that is not used for this long is closed.
const IDLE: Duration = Duration::from_secs(30);

struct Peeker<'a> {
    clients: &'a Clients,
    fetcher: Option<Fetcher>,
    retentions: HashMap<String, KnownRetention>,
}

struct KnownRetention {
    asked_at: Instant,
    /// `None` if the broker would not say.
    retention: Option<Retention>,
}

pub fn run(shared: &Shared, clients: &Clients) {
    let mut peeker = Peeker { clients, fetcher: None, retentions: HashMap::new() };
    loop {
        match shared.work_once(Worker::Peeker, IDLE, |job| peeker.peek(job)) {
            Waited::Worked => {}
            Waited::Idle => peeker.fetcher = None,
            Waited::Done => return,
        }
    }
}

impl Peeker<'_> {
    fn peek(&mut self, job: &Job) -> Result<Outcome> {
        let Task::Peek(stable_ends) = &job.task else { return Ok(Outcome::default()) };
        let heads = job.owned.iter().map(|(partition, owned)| (*partition, owned.ledger.head));
        let behind: Vec<(i32, Offset)> =
            heads.filter(|(partition, head)| stable_ends[partition] > *head).collect();
        let mut peeked = Peeked { stable_ends: stable_ends.clone(), ..Peeked::default() };
        if !behind.is_empty() {
            let timeout = if self.fetcher.is_some() { PEEK_TIMEOUT } else { FIRST_PEEK_TIMEOUT };
            // After an error the consumer may still have the partitions, so it is kept only on success.
            let mut fetcher = self.fetcher.take().map_or_else(|| self.clients.small_fetcher(), Ok)?;
            peeked.oldest.extend(fetcher.peek(&job.topic, &behind, timeout)?);
            self.fetcher = Some(fetcher);
            if job.settings.jump.headroom_ms.is_some() {
                peeked.retention = self.retention(&job.topic);
            }
        }
        Ok(Detail::Peeked(peeked).into())
    }

    fn retention(&mut self, topic: &str) -> Option<Retention> {
        self.retentions.retain(|_, known| known.asked_at.elapsed() < RETENTION_KEPT);
        let ask = || {
            let answer = self.clients.retention(topic);
            let answer = answer.inspect_err(|error| tracing::debug!(topic, "retention is unknown: {error}"));
            KnownRetention { asked_at: Instant::now(), retention: answer.ok() }
        };
        self.retentions.entry(topic.to_owned()).or_insert_with(ask).retention
    }
}

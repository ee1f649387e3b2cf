//! Sends commands, and waits for their answer in the ledger.

use std::time::{Duration, Instant};

use super::{inbox, message};
use crate::config::Config;
use crate::index::{Index, Transaction, new_id};
use crate::kafka::Clients;
use crate::model::{Error, Result};
use crate::policy::control::command::{Action, Command};
use crate::policy::ledger::topic::{Partitions, Stamp, TopicLedger};
use crate::telemetry::now_ms;

const POLL: Duration = Duration::from_millis(15);
const WARN_AFTER: Duration = Duration::from_secs(3);

pub struct Sender<'a> {
    config: &'a Config,
    index: Index,
    timeout: Duration,
}

impl<'a> Sender<'a> {
    pub fn new(config: &'a Config, timeout: Duration) -> Self {
        Self { config, index: Index::for_command(config), timeout }
    }

    /// Returns the topic's ledger once a controller has applied the command.
    pub fn send(&mut self, topic: &str, action: Action) -> Result<TopicLedger> {
        let stamp = Stamp { by: user_at_host(), at_ms: now_ms() };
        let command = message::validate(&Command { id: new_id(), topic: topic.to_owned(), action, stamp })?;
        let settings = &self.config.settings;
        let clients = Clients::new(&settings.kafka)?.patient_within(self.timeout);
        if !self.index.has_ledger()?
            && !matches!(command.action, Action::Add(_))
            && !self.config.selects(topic)
        {
            let cause = format!("{} has no ledger, so no controller has run on it", settings.index_url);
            return Err(Error::conflict(
                cause,
                "Give this command the controllers' --config or -X properties",
            ));
        }
        let identity = self.index.initialise(now_ms())?;
        let cluster = clients.cluster()?;
        if matches!(command.action, Action::Add(_)) && cluster.partitions(topic)?.is_none() {
            tracing::warn!(topic, "Kafka has no such topic yet; it is read once it exists");
        }
        inbox::find_topic(settings, &clients, &cluster)?;
        clients.send(
            &settings.control_topic,
            topic,
            &message::encode(&command, &identity.id)?,
            self.timeout,
        )?;

        let ledger = self.wait("no controller has applied the command", |tx| {
            let ledger = tx.ledger().topics().get(topic)?;
            Ok(ledger.filter(|ledger| ledger.cursor.answer(&command.id).is_some()))
        })?;
        match ledger.cursor.answer(&command.id).and_then(|answer| answer.refusal.as_ref()) {
            Some((cause, remedy)) => Err(Error::conflict(cause, remedy)),
            None => Ok(ledger),
        }
    }

    /// Returns the partitions' ledgers from before a jump, and from when their owners had served it.
    pub fn jump(&mut self, topic: &str, force: bool) -> Result<(Partitions, Partitions)> {
        let partitions = |tx: &mut Transaction<'_>| {
            let number = tx.ledger().topics().get(topic)?.unwrap_or_default().log;
            tx.ledger().partitions().of(number)
        };
        let before = if self.index.has_ledger()? { self.index.read(partitions)? } else { Partitions::new() };
        if !before.is_empty() && self.index.read(|tx| tx.ledger().cuts().of_member(topic))?.is_some() {
            return Err(Error::conflict(
                format!("topic {topic} is applied in whole transactions, so it cannot jump"),
                "Unset stream.kafka.transaction.topic first",
            ));
        }
        let request = self.send(topic, Action::Jump { force })?.jump_requests.count;
        let after = self.wait("not every partition's owner has acted on the jump", |tx| {
            let after = partitions(tx)?;
            let is_served = after.values().all(|ledger| ledger.jump_request >= request);
            Ok(is_served.then_some(after))
        })?;
        Ok((before, after))
    }

    /// Polls the ledger until `look` finds something. `what` begins the error's text if the time runs out.
    fn wait<T>(&mut self, what: &str, look: impl Fn(&mut Transaction<'_>) -> Result<Option<T>>) -> Result<T> {
        let began = Instant::now();
        let mut has_warned = false;
        while began.elapsed() < self.timeout {
            if !has_warned && began.elapsed() > WARN_AFTER {
                has_warned = true;
                tracing::warn!("still waiting for a controller; is one running with these properties?");
            }
            if let Some(found) = self.index.read(&look)? {
                return Ok(found);
            }
            std::thread::sleep(POLL);
        }
        Err(Error::outage(
            format!("{what} within {}", humantime::format_duration(self.timeout)),
            "It has been sent, and takes effect once a controller can run it; see `freshet status`",
        ))
    }
}

fn user_at_host() -> String {
    let user =
        std::env::var("USER").or_else(|_| std::env::var("LOGNAME")).unwrap_or_else(|_| "someone".into());
    format!("{user}@{}", gethostname::gethostname().to_string_lossy())
}

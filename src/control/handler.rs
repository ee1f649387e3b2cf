//! Runs a shard's items against the ledger.

use std::sync::Arc;
use std::time::Duration;

use super::Listener;
use super::message::validate;
use super::shards::{Handle, Item};
use crate::config::Config;
use crate::config::properties::JUMP_PAUSE;
use crate::index::{Index, Transaction};
use crate::model::{Error, Response, Result};
use crate::policy::control::command::{Action, Command, Delivery};
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::{Listing, Notice, Partitions, TopicLedger, TopicMetadata};
use crate::policy::ledger::watermark;
use crate::telemetry::metrics::COMMANDS;
use crate::telemetry::now_ms;

/// A handler that waits for a lock this long steps aside for the shard's other topics.
const DEADLINE: Duration = Duration::from_millis(500);

pub struct Handler {
    config: Arc<Config>,
    index: Index,
    listener: Arc<dyn Listener>,
}

impl Handler {
    pub fn new(config: Arc<Config>, controller: &str, listener: Arc<dyn Listener>) -> Self {
        Self {
            index: Index::new(&config.settings.index_url, Some(controller)).with_lock_timeout(DEADLINE),
            config,
            listener,
        }
    }

    /// Runs merged commands in one transaction. With `refusal`, it records that in place of running them.
    fn run(&mut self, name: &str, commands: &[(&Delivery, &Command)], refusal: Option<&Error>) -> Result<()> {
        let config = &self.config;
        let (ledger, outcomes) = self.index.transact(|tx| {
            tx.update_topic(name, |tx, topic| {
                let mut outcomes = Vec::new();
                for &(delivery, command) in commands {
                    if !topic.cursor.has_passed(delivery, &command.id) {
                        let refusal = refusal
                            .cloned()
                            .map_or_else(|| execute(tx, config, topic, command), |error| Ok(Some(error)))?;
                        topic.cursor.pass(delivery, &command.id, refusal.as_ref());
                        outcomes.push((command, refusal));
                    }
                }
                Ok(outcomes)
            })
        })?;
        self.listener.changed(name, ledger);
        for (command, refusal) in outcomes {
            COMMANDS.add([if refusal.is_some() { "refused" } else { "applied" }], 1);
            match refusal {
                Some(error) => tracing::warn!(
                    topic = name,
                    command = command.action.name(),
                    by = command.stamp.by,
                    "refused: {error}"
                ),
                None => tracing::info!(
                    topic = name,
                    command = command.action.name(),
                    by = command.stamp.by,
                    "applied"
                ),
            }
        }
        Ok(())
    }

    /// If the index refuses one of several merged commands, the others must still hold.
    fn run_or_refuse(&mut self, name: &str, commands: &[(&Delivery, &Command)]) -> Result<()> {
        match self.run(name, commands, None) {
            Err(error) if error.response() != Response::Retry && commands.len() == 1 => {
                self.run(name, commands, Some(&error))
            }
            Err(error) if error.response() != Response::Retry => {
                commands.chunks(1).try_for_each(|one| self.run_or_refuse(name, one))
            }
            result => result,
        }
    }
}

impl Handle for Handler {
    fn handle(&mut self, name: &str, items: &[Item]) -> Result<()> {
        let (mut commands, mut sightings) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                Item::Command(delivery, command) => commands.push((delivery, command)),
                Item::Bootstrap(sighted) => sightings.push(sighted),
            }
        }
        if sightings.is_empty() {
            return self.run_or_refuse(name, &commands);
        }
        let (ledger, ()) = self.index.transact(|tx| {
            tx.update_topic(name, |tx, topic| {
                sightings.iter().try_for_each(|sighted| bootstrap(tx, name, topic, sighted))
            })
        })?;
        if let Some(failure) = &ledger.failure {
            tracing::error!(topic = name, "the topic has stopped: {}. {}.", failure.cause, failure.remedy);
        }
        self.listener.bootstrapped(name, ledger);
        Ok(())
    }

    fn rest(&mut self) {
        self.index.disconnect();
    }
}

/// Returns why the command was refused, if it was.
fn execute(
    tx: &mut Transaction<'_>,
    config: &Config,
    topic: &mut TopicLedger,
    command: &Command,
) -> Result<Option<Error>> {
    let name = &command.topic;
    let is_paused = |topic: &TopicLedger| config.topic(name, &topic.overrides).jump.paused;
    let was_paused = is_paused(topic);
    let applied = validate(command).and_then(|command| {
        if config.settings.is_own_topic(name) {
            return Err(Error::usage(
                "that is the control topic or the dead-letter topic",
                "Name a topic of changes",
            ));
        }
        Ok((command.apply(topic, config.selects(name))?, command))
    });
    let (effects, command) = match applied {
        Ok(applied) => applied,
        Err(refusal) => return Ok(Some(refusal)),
    };
    if let Some(log) = effects.forget_log {
        tx.abandon_unarchived(name, log)?;
        tx.forget_log(log)?;
    }
    if effects.drop_tables {
        tx.drop_tables_of(name)?;
    }
    if matches!(command.action, Action::Remove { .. }) {
        change_partitions(tx, topic, |ledger| ledger.owner = None)?;
    }
    if command.action == Action::Acknowledge {
        change_partitions(tx, topic, |ledger| ledger.acknowledged.clone_from(&ledger.lost))?;
    }
    // To an operator there is one pause flag, so switching it off also lifts an auto-pause.
    let lifts_pause =
        matches!(&command.action, Action::Set(set) if set.contains_key(JUMP_PAUSE.name)) || was_paused;
    if command.action == Action::Rearm || (lifts_pause && !is_paused(topic)) {
        topic.auto_pause = None;
        change_partitions(tx, topic, |ledger| (ledger.collisions, ledger.refused) = (0, None))?;
    }
    Ok(None)
}

fn change_partitions(
    tx: &mut Transaction<'_>,
    topic: &TopicLedger,
    change: impl Fn(&mut PartitionLedger),
) -> Result<()> {
    let mut ledgers = tx.lock_partitions(topic.log, &Vec::from_iter(0..topic.partitions), false)?;
    ledgers.values_mut().for_each(change);
    tx.put_partitions(topic.log, &ledgers)
}

/// Enters a topic in the ledger, or its new partitions. It is harmless to repeat.
fn bootstrap(
    tx: &mut Transaction<'_>,
    name: &str,
    topic: &mut TopicLedger,
    sighted: &TopicMetadata,
) -> Result<()> {
    if topic.listing == Listing::Removed {
        return Ok(());
    }
    if let Err(error) = topic.check_identity(name, sighted.kafka_id.as_deref(), sighted.partitions) {
        topic.failure = Some(Notice::of(&error, now_ms()));
        return Ok(());
    }
    if sighted.is_first {
        topic.failure = None;
    }
    let Some((starts, ends)) = sighted.offsets.as_ref().filter(|_| sighted.partitions > topic.partitions)
    else {
        return Ok(());
    };
    let is_new = topic.log == 0;
    if let Some(refusal) = sighted.refusal.as_ref().filter(|_| is_new) {
        topic.failure = Some(Notice::of(refusal, now_ms()));
        return Ok(());
    }
    if is_new {
        topic.log = tx.next_number("log")? as u32;
        topic.kafka_id.clone_from(&sighted.kafka_id);
    }
    let parents = tx.partitions(topic.log)?;
    let watermark_ms = watermark::inherited(parents.values().map(|parent| parent.watermark_ms));
    // An added partition is owed from its very first offset, even if that has expired since.
    let added = Partitions::from_iter((topic.partitions..sighted.partitions).map(|partition| {
        let start = if is_new { starts[partition as usize] } else { 0 };
        (
            partition,
            PartitionLedger {
                jump_request: topic.jump_requests.count,
                watermark_ms,
                ..PartitionLedger::starting_at(start)
            },
        )
    }));
    topic.grow(ends, &parents);
    tx.put_partitions(topic.log, &added)
}

//! Runs a shard's items against the ledger.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::listener::Listener;
use super::message::validate;
use super::shards::{Handle, Item};
use crate::config::Config;
use crate::config::properties::JUMP_PAUSE;
use crate::index::{Index, Transaction};
use crate::model::{Error, Response, Result, TopicNumber};
use crate::policy::control::command::{Action, Command};
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::topic::TopicLedger;
use crate::scheduler::Activity;
use crate::telemetry::metrics::COMMANDS;
use crate::telemetry::now_ms;

/// A command that has waited this long for a lock is parked, so that the shard's other topics get their turn.
const DEADLINE: Duration = Duration::from_millis(500);

pub struct Handler {
    config: Arc<Config>,
    index: Index,
    listener: Arc<dyn Listener>,
    shard: i32,
    /// The topics whose commands wait to be tried again.
    parked: BTreeSet<String>,
}

impl Handler {
    pub fn new(config: Arc<Config>, controller: &str, shard: i32, listener: Arc<dyn Listener>) -> Self {
        Self {
            index: Index::new(&config.settings.index_url, Some(controller)).with_lock_timeout(DEADLINE),
            config,
            listener,
            shard,
            parked: BTreeSet::new(),
        }
    }

    /// Runs merged commands in one transaction. With `refusal`, it records that in place of running them.
    fn run(&mut self, name: &str, commands: &[Item], refusal: Option<&Error>) -> Result<()> {
        let mut answers = Vec::new();
        let ledger = self.index.transact(|tx| {
            let mut locked = tx.ledger().topics().lock(name, now_ms())?;
            for Item { delivery, command } in commands {
                if locked.ledger.cursor.has_passed(delivery, &command.id) {
                    continue;
                }
                let refusal = match refusal {
                    Some(error) => Some(error.clone()),
                    None => execute(tx, &self.config, &mut locked.ledger, command)?,
                };
                locked.ledger.cursor.pass(delivery, &command.id, refusal.as_ref());
                answers.push((command, refusal));
            }
            tx.ledger().topics().store(locked)
        })?;
        self.listener.changed(name, ledger);
        for (command, refusal) in answers {
            COMMANDS.add([if refusal.is_some() { "refused" } else { "applied" }], 1);
            let action = command.action.name();
            let by = &command.stamp.by;
            match refusal {
                Some(error) => tracing::warn!(topic = name, command = action, by, "refused: {error}"),
                None => tracing::info!(topic = name, command = action, by, "applied"),
            }
        }
        Ok(())
    }

    /// If the index refuses one of several merged commands, the others must still hold.
    fn run_or_refuse(&mut self, name: &str, commands: &[Item]) -> Result<()> {
        match self.run(name, commands, None) {
            Err(error) if error.response() != Response::Retry => match commands {
                [_] => self.run(name, commands, Some(&error)),
                _ => commands.chunks(1).try_for_each(|one| self.run_or_refuse(name, one)),
            },
            result => result,
        }
    }
}

impl Handle for Handler {
    fn handle(&mut self, name: &str, items: &[Item]) -> Result<()> {
        let result = self.run_or_refuse(name, items);
        if result.is_ok() {
            self.parked.remove(name);
        } else {
            self.parked.insert(name.to_owned());
        }
        // One topic's commands may run while another's are still parked.
        if result.is_err() || self.parked.is_empty() {
            let reported = result.clone().map_err(|error| error.at(format!("topic {name}")));
            self.listener.tried(Activity::RunCommands(self.shard), reported);
        }
        result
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
    let lost_ms = tx.ledger().lost_topics().found_ms(name)?;
    let applied = validate(command).and_then(|command| {
        if config.settings.is_own_topic(name) {
            return Err(Error::usage(
                "that is the control topic or the dead-letter topic",
                "Name a topic of changes",
            ));
        }
        Ok((command.apply(topic, config.selects(name) || lost_ms.is_some())?, command))
    });
    let (cleanup, command) = match applied {
        Ok(applied) => applied,
        Err(refusal) => return Ok(Some(refusal)),
    };
    // A topic whose damaged ledger has lost its number still has something to forget.
    if command.action == Action::Reset || cleanup.drop_tables {
        // The cursor was lost with the topic's entry, so every command that Kafka still has runs again. That
        // brings the entry's overrides back, but nothing may be destroyed a second time.
        if cleanup.forget_log.is_none() && lost_ms.is_some_and(|found_ms| command.stamp.at_ms < found_ms) {
            return Ok(Some(Error::conflict(
                "it was sent before the ledger's damage was found, and may have run already, so the topic's \
                 tables and offsets are kept",
                "Send it again if it is still meant",
            )));
        }
        tx.ledger().reset(name, cleanup.forget_log.unwrap_or(TopicNumber::NONE))?;
    }
    if cleanup.drop_tables {
        tx.schema().drop_tables_of(name, now_ms())?;
    }
    if matches!(command.action, Action::Reset | Action::Start) {
        tx.schema().create_dropped_tables_of(name, command.action == Action::Reset)?;
    }
    if matches!(command.action, Action::Remove { .. }) {
        change_partitions(tx, topic, |ledger| ledger.owner = None)?;
    }
    if command.action == Action::Acknowledge {
        change_partitions(tx, topic, |ledger| ledger.acknowledged.clone_from(&ledger.lost))?;
        tx.ledger().clear_suspicions(name)?;
    }
    // To an operator there is only one pause flag, so switching the property off also lifts an auto-pause.
    let lifts_pause =
        matches!(&command.action, Action::Set(set) if set.contains_key(JUMP_PAUSE.name)) || was_paused;
    if command.action == Action::Rearm || (lifts_pause && !is_paused(topic)) {
        topic.auto_pause = None;
        change_partitions(tx, topic, |ledger| {
            ledger.collisions = 0;
            ledger.refused = None;
        })?;
    }
    Ok(None)
}

fn change_partitions(
    tx: &mut Transaction<'_>,
    topic: &TopicLedger,
    change: impl Fn(&mut PartitionLedger),
) -> Result<()> {
    let mut ledgers = tx.ledger().partitions().lock_all(topic.log)?;
    for ledger in ledgers.values_mut() {
        change(ledger);
    }
    tx.ledger().partitions().store(topic.log, &ledgers)
}

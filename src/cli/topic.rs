//! `freshet topic`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::args::TopicCommand;
use super::output::{say, say_printable};
use super::status;
use crate::config::{Config, Entry};
use crate::control::Sender;
use crate::edit;
use crate::index::Index;
use crate::model::{Error, REPAIR_COMMAND, Result};
use crate::policy::control::command::Action;
use crate::policy::ledger::topic::unknown;
use crate::wait::{Request, Waiter};

/// A group that applies all that Kafka has within this time is not blocked.
const UNBLOCK_GRACE: Duration = Duration::from_secs(2);

pub fn topic(config: &Arc<Config>, command: TopicCommand, timeout: Duration) -> Result<()> {
    let mut sender = Sender::new(config, timeout);
    let (topic, action) = match command {
        TopicCommand::Show { topic } => return show(config, &topic),
        TopicCommand::Jump { topic, force } => return jump(&mut sender, &topic, force),
        TopicCommand::Unblock { topic } => return unblock(config, &topic),
        TopicCommand::Add { topic, settings } => (topic, Action::Add(pairs(&settings)?)),
        TopicCommand::Remove { topic, drop_tables } => (topic, Action::Remove { drop_tables }),
        TopicCommand::Start { topic } => (topic, Action::Start),
        TopicCommand::Stop { topic } => (topic, Action::Stop),
        TopicCommand::Set { topic, settings } => (topic, Action::Set(pairs(&settings)?)),
        TopicCommand::Unset { topic, keys } => (topic, Action::Unset(keys)),
        TopicCommand::Acknowledge { topic } => (topic, Action::Acknowledge),
        TopicCommand::Reset { topic } => (topic, Action::Reset),
        TopicCommand::Rearm { topic: Some(topic), .. } => (topic, Action::Rearm),
        TopicCommand::Rearm { topic: None, .. } => return rearm_all(config, &mut sender),
    };
    send(config, &mut sender, &topic, action)
}

fn send(config: &Config, sender: &mut Sender<'_>, topic: &str, action: Action) -> Result<()> {
    let ledger = sender.send(topic, action.clone())?;
    say(&format!("{topic}: {} applied", action.name()));
    if action == Action::Rearm && config.topic(topic, &ledger.overrides).jump.paused {
        say(&format!("{topic}: realtime.segment.offsetAutoReset.pause is true, so jumps are still refused"));
    }
    Ok(())
}

fn rearm_all(config: &Config, sender: &mut Sender<'_>) -> Result<()> {
    let mut topics = status::read(config)?.unwrap_or_default().topics;
    topics.retain(|topic| topic.auto_pause.is_some());
    if topics.is_empty() {
        say("no topic is auto-paused");
    }
    topics.iter().try_for_each(|topic| send(config, sender, &topic.name, Action::Rearm))
}

/// Fails if the topic's group is not blocked, since unblocking it would make every table suspect for nothing.
fn check_blocked(config: &Arc<Config>, topic: &str) -> Result<()> {
    let groups = status::read(config)?.unwrap_or_default().groups;
    let Some(group) = groups.into_iter().find(|group| group.topics.iter().any(|name| name == topic)) else {
        return Ok(());
    };
    let request = Request::new(group.topics, Vec::new(), None, UNBLOCK_GRACE)?;
    if group.held_by.is_empty() && Waiter::new(config).wait_by_deadline(request).is_ok() {
        let cause = format!(
            "the group of {} is not blocked: it has applied all that Kafka has",
            group.transaction_topic
        );
        return Err(Error::conflict(cause, "See `freshet status`"));
    }
    Ok(())
}

fn unblock(config: &Arc<Config>, topic: &str) -> Result<()> {
    check_blocked(config, topic)?;
    let (leader, tables) = edit::unblock(config, topic)?;
    say(&format!("{leader}: what Kafka has now is applied as it comes, and later transactions whole"));
    if !tables.is_empty() {
        say_printable(&format!(
            "These tables may lack changes: {}. Run {REPAIR_COMMAND}.",
            tables.join(", ")
        ));
    }
    Ok(())
}

fn pairs(words: &[String]) -> Result<BTreeMap<String, String>> {
    let pair = |word: &String| {
        let (key, value) = word
            .split_once('=')
            .ok_or_else(|| Error::usage(format!("{word:?} has no '='"), "Write KEY=VALUE"))?;
        Ok((key.trim().to_owned(), value.trim().to_owned()))
    };
    words.iter().map(pair).collect()
}

fn jump(sender: &mut Sender<'_>, topic: &str, force: bool) -> Result<()> {
    let (before, after) = sender.jump(topic, force)?;
    for (partition, ledger) in &after {
        let has_jumped = ledger.jumps > before.get(partition).map_or(0, |before| before.jumps);
        let outcome = if has_jumped {
            format!("jumped; {} offsets are left to backfill", ledger.gap_offsets())
        } else if let Some(breaker) = ledger.refused {
            format!("refused ({})", breaker.name())
        } else {
            "not behind".to_owned()
        };
        say(&format!("partition {partition}: {outcome}"));
    }
    match after.values().find_map(|ledger| ledger.refused) {
        Some(breaker) => Err(Error::conflict(
            format!("the jump was refused ({})", breaker.name()),
            format!("{}; or use --force", breaker.remedy()),
        )),
        None => Ok(()),
    }
}

/// A property's value for a topic, and the controllers that have that value.
struct Setting<'a> {
    /// `KEY=VALUE`.
    text: String,
    /// Where the first of those controllers has it from.
    place: String,
    controllers: Vec<&'a str>,
}

/// Prints the properties that the running controllers report. If none does, it prints this command's own.
fn show(config: &Config, topic: &str) -> Result<()> {
    let mut index = Index::for_command(config);
    let (ledger, mut running) = match index.has_ledger()? {
        true => index
            .read(|tx| Ok((tx.ledger().topics().get(topic)?.unwrap_or_default(), status::reported(tx)?)))?,
        false => Default::default(),
    };
    let is_internal = config.settings.is_internal_topic(topic);
    let is_selected = config.selects(topic) || running.values().any(|own| own.selects(topic, is_internal));
    if !ledger.is_wanted(is_selected || !ledger.log.is_none()) {
        return Err(unknown(topic));
    }
    if running.is_empty() {
        tracing::info!("no running controller reports its properties, so these are this command's own");
        running.insert(String::new(), config.topic_properties());
    }
    let mut settings: Vec<Setting<'_>> = Vec::new();
    for (id, properties) in &running {
        for Entry { key, value, place } in properties.layer(topic, &ledger.overrides).effective() {
            let text = format!("{key}={value}");
            match settings.iter_mut().find(|known| known.text == text) {
                Some(known) => known.controllers.push(id),
                None => settings.push(Setting { text, place, controllers: vec![id] }),
            }
        }
    }
    for Setting { text, place, controllers } in settings {
        let is_on_all = controllers.len() >= running.len();
        let only = if is_on_all { String::new() } else { format!(", only on {}", controllers.join(", ")) };
        say_printable(&format!("{text:<72} # {place}{only}"));
    }
    Ok(())
}

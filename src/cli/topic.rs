//! `freshet topic`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::args::TopicCommand;
use super::output::{printable, say};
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
    let (topics, action) = match command {
        TopicCommand::Show { topic } => return show(config, &topic),
        TopicCommand::Jump { topic, force } => return jump(&mut sender, &topic, force),
        TopicCommand::Unblock { topic } => return unblock(config, &topic),
        TopicCommand::Add { topic, settings } => (vec![topic], Action::Add(pairs(&settings)?)),
        TopicCommand::Remove { topic, drop_tables } => (vec![topic], Action::Remove { drop_tables }),
        TopicCommand::Start { topic } => (vec![topic], Action::Start),
        TopicCommand::Stop { topic } => (vec![topic], Action::Stop),
        TopicCommand::Set { topic, settings } => (vec![topic], Action::Set(pairs(&settings)?)),
        TopicCommand::Unset { topic, keys } => (vec![topic], Action::Unset(keys)),
        TopicCommand::Acknowledge { topic } => (vec![topic], Action::Acknowledge),
        TopicCommand::Reset { topic } => (vec![topic], Action::Reset),
        TopicCommand::Rearm { topic: Some(topic), .. } => (vec![topic], Action::Rearm),
        TopicCommand::Rearm { topic: None, .. } => (auto_paused(config)?, Action::Rearm),
    };
    if topics.is_empty() {
        say("no topic is auto-paused");
    }
    for topic in &topics {
        let ledger = sender.send(topic, action.clone())?;
        say(&format!("{topic}: {} applied", action.name()));
        if action == Action::Rearm && config.topic(topic, &ledger.overrides).jump.paused {
            say(&format!(
                "{topic}: realtime.segment.offsetAutoReset.pause is true, so jumps are still refused"
            ));
        }
    }
    Ok(())
}

/// Unblocking makes every table suspect, so a group that needs none is spared it.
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
        say(&printable(&format!(
            "These tables may lack changes: {}. Run {REPAIR_COMMAND}.",
            tables.join(", ")
        )));
    }
    Ok(())
}

fn auto_paused(config: &Config) -> Result<Vec<String>> {
    let topics = status::read(config)?.unwrap_or_default().topics;
    Ok(topics.into_iter().filter(|topic| topic.auto_pause.is_some()).map(|topic| topic.name).collect())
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

/// What the running controllers report. With none, what this command's own files and `-X` say.
fn show(config: &Config, topic: &str) -> Result<()> {
    let mut index = Index::new(&config.settings.index_url, None);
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
    // Each setting, with where the first controller has it from, and all that have it.
    let mut settings: Vec<(String, String, Vec<&str>)> = Vec::new();
    for (id, properties) in &running {
        for Entry { key, value, place } in properties.layer(topic, &ledger.overrides).effective() {
            let setting = format!("{key}={value}");
            match settings.iter_mut().find(|(known, ..)| *known == setting) {
                Some((.., ids)) => ids.push(id),
                None => settings.push((setting, place.to_string(), vec![id])),
            }
        }
    }
    for (setting, place, ids) in settings {
        let only =
            if ids.len() < running.len() { format!(", only on {}", ids.join(", ")) } else { String::new() };
        say(&printable(&format!("{setting:<72} # {place}{only}")));
    }
    Ok(())
}

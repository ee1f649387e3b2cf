//! `freshet dead-letters`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::args::DeadLetterCommand;
use super::output::{say, say_printable};
use super::status;
use crate::config::Config;
use crate::model::temporal::second_text;
use crate::model::{Error, Result};
use crate::policy::ledger::dead_letter::LetterEntry;
use crate::supplement::DeadLetters;

pub fn dead_letters(config: &Arc<Config>, command: DeadLetterCommand) -> Result<()> {
    match command {
        DeadLetterCommand::List { topic, json } => list(config, topic, json),
        DeadLetterCommand::Discard { topic, places, .. } => {
            let mut letters = DeadLetters::of(config, &topic, &places)?;
            letters.discard()?;
            say(&format!("discarded {}", letters.pending.len()));
            Ok(())
        }
        DeadLetterCommand::Replay { topic, places } => {
            let mut letters = DeadLetters::of(config, &topic, &places)?;
            let failed = letters.replay()?;
            for (letter, error) in &failed {
                say_printable(&format!("{}:{}  {error}", letter.partition, letter.offset));
            }
            say(&format!("replayed {}", letters.pending.len() - failed.len()));
            if failed.is_empty() {
                return Ok(());
            }
            Err(Error::conflict(
                format!("{} are still bad", failed.len()),
                "Fix the cause and replay again, or drop them with `freshet dead-letters discard`",
            ))
        }
    }
}

fn list(config: &Arc<Config>, topic: Option<String>, json: bool) -> Result<()> {
    let topics = match topic {
        Some(topic) => vec![topic],
        None => {
            let all = status::read(config)?.unwrap_or_default().topics;
            all.into_iter().filter(|topic| topic.dead_letters > 0).map(|topic| topic.name).collect()
        }
    };
    let mut lists = BTreeMap::new();
    for topic in topics {
        let pending = DeadLetters::of(config, &topic, &[])?.pending;
        lists.insert(topic, pending);
    }
    if json {
        say(&serde_json::to_string_pretty(&lists).unwrap_or_default());
    } else if lists.values().all(Vec::is_empty) {
        say("no dead letter is pending");
    } else {
        for (topic, letters) in &lists {
            for letter @ LetterEntry { partition, offset, timestamp_ms, .. } in letters {
                let time = second_text(*timestamp_ms);
                say_printable(&format!("{topic}  {partition}:{offset}  {time}  {}", letter.reason()));
            }
        }
    }
    Ok(())
}

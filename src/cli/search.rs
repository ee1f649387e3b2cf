//! `freshet search`.

use std::time::{Duration, Instant};

use serde_json::json;

use super::args::SearchCommand;
use super::output::{Progress, counted, say, say_printable};
use super::status::{self, describe_search};
use crate::config::{Config, SearchSettings};
use crate::follow::{Goal, Owner};
use crate::index::Index;
use crate::model::{Error, Response, Result};
use crate::search;
use crate::telemetry::now_ms;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub fn search(config: &Config, command: SearchCommand) -> Result<()> {
    let mut index = Index::for_command(config);
    match command {
        SearchCommand::List { json } => list(config, &mut index, json),
        SearchCommand::Rebuild { name, force } => rebuild(config, &mut index, &name, force),
        SearchCommand::Drop { name } => drop_search_index(config, &mut index, &name),
    }
}

fn list(config: &Config, index: &mut Index, is_json: bool) -> Result<()> {
    let known = status::read(config)?.unwrap_or_default().search;
    let mut lines = Vec::new();
    let mut objects = Vec::new();
    for search in &known {
        let set_aside = index.read(|tx| tx.ledger().followers().set_aside(&search.name))?;
        lines.push(describe_search(search));
        lines.extend(search.error.iter().map(|error| format!("  error: {error}")));
        lines.extend(set_aside.iter().map(|it| format!("  set aside {}: {}", it.label, it.cause)));
        let mut object = json!(search);
        object["set_aside_documents"] =
            set_aside.iter().map(|it| json!({"id": it.label, "cause": it.cause})).collect();
        objects.push(object);
    }
    for name in config.search_indexes().keys().filter(|name| known.iter().all(|search| search.name != **name))
    {
        lines.push(format!("search index {name}: no controller has followed it yet"));
        objects.push(json!({"name": name, "state": "starting", "owner": null}));
    }
    if lines.is_empty() {
        lines.push(
            "there is no search index; describe one in search/NAME.properties, in the folder of --config"
                .into(),
        );
    }
    if is_json {
        say(&json!({"search": objects}).to_string());
    } else {
        for line in &lines {
            say_printable(line);
        }
    }
    Ok(())
}

/// Asks for a rebuild and waits for it. A running controller does the work, or else this command does.
fn rebuild(config: &Config, index: &mut Index, name: &str, is_forced: bool) -> Result<()> {
    let described = config.search_indexes();
    let settings = described.get(name).ok_or_else(|| {
        Error::usage(
            format!("there is no search index {name}"),
            format!("Give --config a folder that has search/{name}.properties"),
        )
    })?;
    require_ledger(config, index)?;
    let identity = index.initialise(now_ms())?;
    let mut goal = index.transact(|tx| {
        // Only a controller makes the tables and secondary indexes that documents may still lack.
        if !tx.ledger().controllers().all()?.values().any(|presence| presence.is_live(now_ms())) {
            tx.documents().join(name, &settings.follower.documents).map_err(|error| {
                match error.response() {
                    Response::Retry => Error::conflict(error.cause, "Start `freshet run`, which builds it"),
                    _ => error,
                }
            })?;
        }
        tx.ledger().followers().ask_for_rebuild(name, is_forced)?;
        Goal::set(tx, name, Some(&settings.follower.definition))
    })?;
    goal.allows_set_aside = is_forced;
    let owner = Owner { id: format!("command-{:08x}", fastrand::u32(..)), is_alone: false };
    let mut follower = search::follower(settings, &identity, owner, index.another())?;
    let progress = Progress::of("rows");
    let outcome = loop {
        let began = Instant::now();
        while began.elapsed() < LOOK_INTERVAL {
            std::thread::sleep(follower.step());
        }
        match look_at_rebuild(index, &goal, settings, &progress) {
            Ok(true) => break Ok(()),
            Err(error) if error.response() != Response::Retry => {
                break Err(error.at(format!("search index {name}")));
            }
            Ok(false) | Err(_) => {}
        }
    };
    follower.stop();
    outcome?;
    progress.say(&format!("search index {name} is rebuilt, and readers have it"));
    let lacking = index.read(|tx| tx.ledger().followers().set_aside(name))?.len();
    if lacking > 0 {
        say(&format!("it lacks {}, which `freshet search list` shows", counted(lacking, "document")));
    }
    Ok(())
}

/// Moves the progress bar, and returns whether the rebuild has ended.
fn look_at_rebuild(
    index: &mut Index,
    goal: &Goal,
    settings: &SearchSettings,
    progress: &Progress,
) -> Result<bool> {
    index.read(|tx| {
        let state = tx.ledger().followers().get(&goal.follower)?.unwrap_or_default().state;
        let rows_before = state.live.as_ref().map_or(0, |edition| edition.filled_rows);
        let rows_now = state.next.as_ref().map_or(0, |edition| edition.filled_rows);
        progress.show(rows_now, rows_before);
        let is_settled = state.next.is_none() && !state.checked.is_empty();
        if is_settled && state.checked != settings.follower.definition && goal.is_recent(&state) {
            return Err(Error::conflict(
                "its controller has other properties for it than this command",
                "Give this command the controllers' --config",
            ));
        }
        Ok(goal.awaited(tx)?.is_none())
    })
}

fn drop_search_index(config: &Config, index: &mut Index, name: &str) -> Result<()> {
    require_ledger(config, index)?;
    index.transact(|tx| {
        let known = tx.ledger().followers().all()?.contains_key(name);
        let entry = if known { tx.ledger().followers().lock(name, false)? } else { None };
        let entry = entry.ok_or_else(|| {
            Error::usage(format!("there is no search index {name}"), "See `freshet search list`")
        })?;
        let controllers = tx.ledger().controllers().all()?;
        let is_followed = entry
            .state
            .owner
            .and_then(|owner| controllers.get(&owner))
            .is_some_and(|it| it.is_live(now_ms()));
        if is_followed || config.search_indexes().contains_key(name) {
            return Err(Error::conflict(
                format!("search index {name} is still in the properties"),
                format!("Delete search/{name}.properties for every controller first"),
            ));
        }
        tx.documents().watch_afresh(name, None)?;
        tx.ledger().followers().delete(name)
    })?;
    let pattern = search::index_pattern(name, &index.initialise(now_ms())?);
    say(&format!(
        "the tables no longer feed {name}; on the search server, delete the indexes {pattern} when you like"
    ));
    Ok(())
}

fn require_ledger(config: &Config, index: &mut Index) -> Result<()> {
    if index.has_ledger()? {
        return Ok(());
    }
    let cause = format!("{} has no ledger yet", config.settings.index_url);
    Err(Error::conflict(cause, "Start `freshet run`, which fills a new search index by itself"))
}

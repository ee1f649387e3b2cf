//! `freshet check`. It changes nothing.

mod groups;
mod preview;

use std::collections::{BTreeMap, BTreeSet};

use self::groups::check_member;
use self::preview::preview;
use super::output::{counted, say_printable};
use crate::config::{Config, NO_MATCH, SearchSettings, Settings};
use crate::decode::Registry;
use crate::index::Index;
use crate::kafka::{Clients, DeadLetterTopic};
use crate::model::{Error, Response, Result};
use crate::policy::follow::FollowerSettings;
use crate::policy::jump::JumpRules;
use crate::search;
use crate::segment::Store;

/// Prints a line for each check.
#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    fn add(&mut self, what: &str, result: Result<String>) {
        match result {
            Ok(found) => say_printable(&format!("ok      {what}: {found}")),
            Err(error) => self.fail(&error.at(what)),
        }
    }

    fn fail(&mut self, error: &Error) {
        self.failures += 1;
        say_printable(&format!("FAILED  {error}"));
    }
}

pub fn check(config: &Config) -> Result<()> {
    let clients = Clients::new(&config.settings.kafka)?;
    say_printable("ok      properties");
    let mut report = Report::default();
    let mut index = Index::for_command(config);
    let has_ledger = check_index(&mut index);
    let describe = |has_ledger| {
        format!(
            "{}, {}",
            config.settings.index_url,
            if has_ledger { "with a ledger" } else { "no ledger yet" }
        )
    };
    report.add("index", has_ledger.clone().map(describe));
    if let Some(store) = &config.settings.store {
        let checked = Store::open(store).and_then(|store| store.check());
        report.add("segment store", checked.map(|()| store.url.to_string()));
    }
    if let Some(registry) = &config.settings.registry {
        report.add("schema registry", Registry::check(registry).map(|()| "it answers".into()));
    }
    // Without the index, it cannot be told whether an alias on the search server is Freshet's own.
    if let Ok(has_ledger) = has_ledger {
        for (name, settings) in config.search_indexes().iter() {
            report.add(&format!("search index {name}"), check_search(settings, &mut index, has_ledger));
        }
    }
    check_kafka(config, &clients, &mut index, has_ledger.ok(), &mut report)?;
    if report.failures > 0 {
        return Err(Error::outage(
            format!("{} of the checks failed", report.failures),
            "Each says what to do",
        ));
    }
    Ok(())
}

/// Returns whether the index has a ledger.
fn check_index(index: &mut Index) -> Result<bool> {
    let has_ledger = index.has_ledger()?;
    index.check_writable()?;
    Ok(has_ledger)
}

/// Checks the selected topics, their transaction topics and Freshet's own. `has_ledger` is `None` if the index has
/// failed its check.
fn check_kafka(
    config: &Config,
    clients: &Clients,
    index: &mut Index,
    has_ledger: Option<bool>,
    report: &mut Report,
) -> Result<()> {
    let topics = match clients.cluster()?.topics() {
        Ok(topics) => topics,
        Err(error) => {
            // The cause names Kafka already.
            report.fail(&error);
            return Ok(());
        }
    };
    report.add("Kafka", Ok(config.settings.kafka.brokers.clone()));
    let selected: Vec<_> = topics.iter().filter(|(name, _)| config.selects(name)).collect();
    let mut has_dead_letters = false;
    let mut leaders = BTreeSet::new();
    for (name, info) in &selected {
        let what = format!("topic {name}");
        let known = match has_ledger {
            Some(true) => index.read(|tx| {
                let ledger = tx.ledger().topics().get(name)?.unwrap_or_default();
                Ok((ledger, tx.ledger().catalog().shapes_of(name)?))
            }),
            _ => Ok(Default::default()),
        };
        let checked = known.and_then(|(ledger, shapes)| {
            let settings = config.topic(name, &ledger.overrides);
            has_dead_letters |= settings.max_dead_letters.is_some();
            leaders.extend(settings.transaction_topic.clone());
            let way = match &settings.transaction_topic {
                Some(leader) => check_member(config, clients, name, info.partitions, &settings, leader),
                None => jumping(clients, name, &settings.jump).map(String::from),
            };
            report.add(&what, way.map(|way| format!("{}, {way}", counted(info.partitions, "partition"))));
            if has_ledger.is_none() {
                return Ok(());
            }
            preview(config, clients, index, name, &ledger, shapes, &info.led)
        });
        if let Err(error) = checked {
            report.fail(&error.at(what));
        }
    }
    for leader in &leaders {
        let settings = config.topic(leader, &BTreeMap::new());
        let checked = match topics.get(leader) {
            // It has been checked with the other topics.
            Some(_) if config.selects(leader) && settings.transaction_topic.is_some() => continue,
            Some(info) => check_member(config, clients, leader, info.partitions, &settings, leader),
            None => Err(Error::conflict(
                "Kafka has no such topic",
                "Create it with one partition, and set provide.transaction.metadata=true on the connector",
            )),
        };
        report.add(&format!("transaction topic {leader}"), checked);
    }
    let named = config.named_topics();
    for name in named.iter().filter(|name| !topics.contains_key(*name)) {
        let remedy = "Check its name, and that this user may describe it";
        report.fail(&Error::conflict("Kafka has no such topic", remedy).at(format!("topic {name}")));
    }
    let Settings { control_topic, control_shards, dead_letter_topic, .. } = &config.settings;
    // This is only a warning, since changes are applied without the control topic.
    if !topics.contains_key(control_topic)
        && let Err(error) = clients.try_creating_topic(control_topic, *control_shards)
    {
        say_printable(&format!("warning live control will not work: {error}"));
    }
    if has_dead_letters && !topics.contains_key(dead_letter_topic) {
        let shortfall = DeadLetterTopic::new(clients, dead_letter_topic).try_creating();
        let describe = |shortfall: Option<&str>| match shortfall {
            Some(shortfall) => format!("it can be created, but {shortfall}"),
            None => "it can be created".to_owned(),
        };
        report.add(&format!("dead-letter topic {dead_letter_topic}"), shortfall.map(describe));
    }
    if selected.is_empty() && named.is_empty() && config.has_topics() {
        say_printable(&format!("warning {NO_MATCH}"));
    } else if !config.has_topics() {
        say_printable(
            "note    no topic is selected yet; set stream.kafka.topic.name or .pattern, or use `freshet topic add`",
        );
    }
    Ok(())
}

/// The documents can be checked only once their tables are there, and have their secondary indexes.
fn check_search(settings: &SearchSettings, index: &mut Index, has_ledger: bool) -> Result<String> {
    if !has_ledger {
        return search::check(settings, None, None);
    }
    let FollowerSettings { name, documents, .. } = &settings.follower;
    let identity = index.read(|tx| tx.ledger().identity())?;
    let has_table = index.read(|tx| tx.ledger().catalog().get(&documents.root.table))?.is_some();
    let join = match index.read(|tx| tx.documents().join(name, documents)) {
        Ok(join) => {
            for absent in &join.absent {
                say_printable(&format!("warning search index {name}: there is no {absent}"));
            }
            Some(join)
        }
        Err(error) if !has_table || error.response() == Response::Retry => {
            say_printable(&format!("warning search index {name}: {}", error.cause));
            None
        }
        Err(error) => return Err(error),
    };
    search::check(settings, identity.as_ref(), join.as_ref())
}

/// Describes whether the topic jumps. Fails if jumps depend on the topic's retention and Kafka does not show it.
fn jumping(clients: &Clients, topic: &str, jump: &JumpRules) -> Result<&'static str> {
    if !jump.enabled {
        return Ok("read in order");
    }
    if jump.headroom_ms.is_some() {
        clients.retention(topic)?;
    }
    Ok(match jump.offset_threshold.or(jump.time_threshold_ms) {
        None => "jumping is on but has no threshold, so it never triggers",
        Some(_) => "jumps when behind",
    })
}

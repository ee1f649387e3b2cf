//! `freshet check`. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use super::check_groups::check_member;
use super::output::{counted, say};
use super::preview::preview;
use crate::config::{Config, SearchSettings, Settings};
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
            Ok(found) => say(&format!("ok      {what}: {found}")),
            Err(error) => self.fail(&error.at(what)),
        }
    }

    fn fail(&mut self, error: &Error) {
        self.failures += 1;
        say(&format!("FAILED  {error}"));
    }
}

pub fn check(config: &Config) -> Result<()> {
    let clients = Clients::new(&config.settings.kafka)?;
    say("ok      properties");
    let mut report = Report::default();
    let mut index = Index::new(&config.settings.index_url, None);
    let has_ledger = index.has_ledger().and_then(|has_ledger| index.check_writable().and(Ok(has_ledger)));
    report.add(
        "index",
        has_ledger.clone().map(|has| {
            format!("{}, {}", config.settings.index_url, if has { "with a ledger" } else { "no ledger yet" })
        }),
    );

    if let Some(store) = &config.settings.store {
        report.add(
            "segment store",
            Store::open(store).and_then(|store| store.check()).map(|()| store.url.to_string()),
        );
    }
    if let Some(registry) = &config.settings.registry {
        report.add("schema registry", Registry::check(registry).map(|()| "it answers".into()));
    }
    for (name, settings) in config.search_indexes().iter() {
        report
            .add(&format!("search index {name}"), check_search(settings, &mut index, has_ledger == Ok(true)));
    }
    let topics = clients.cluster()?.topics();
    match &topics {
        Ok(_) => report.add("Kafka", Ok(config.settings.kafka.brokers.clone())),
        // The cause names Kafka already.
        Err(error) => report.fail(error),
    }
    if let Ok(topics) = topics {
        let selected: Vec<_> = topics.iter().filter(|(name, _)| config.selects(name)).collect();
        let mut has_dead_letters = false;
        let mut leaders = BTreeSet::new();
        for (name, info) in &selected {
            let what = format!("topic {name}");
            let known = match has_ledger {
                Ok(true) => index.read(|tx| {
                    Ok((
                        tx.ledger().topics().get(name)?.unwrap_or_default(),
                        tx.ledger().catalog().shapes_of(name)?,
                    ))
                }),
                _ => Ok(Default::default()),
            };
            let checked = known.and_then(|(ledger, shapes)| {
                let settings = config.topic(name, &ledger.overrides);
                has_dead_letters |= settings.max_dead_letters.is_some();
                leaders.extend(settings.transaction_topic.clone());
                let way = match &settings.transaction_topic {
                    Some(leader) => {
                        check_member(config, &clients, (name, info.partitions), &settings, leader)
                    }
                    None => jumping(&clients, name, &settings.jump).map(String::from),
                };
                let partitions = counted(info.partitions.into(), "partition");
                report.add(&what, way.map(|way| format!("{partitions}, {way}")));
                if has_ledger.is_err() {
                    return Ok(());
                }
                preview(config, &clients, &mut index, name, &ledger, shapes, &info.led)
            });
            if let Err(error) = checked {
                report.add(&what, Err(error));
            }
        }
        for leader in &leaders {
            let settings = config.topic(leader, &BTreeMap::new());
            let checked = match topics.get(leader) {
                // It has been checked with the other topics.
                Some(_) if config.selects(leader) && settings.transaction_topic.is_some() => continue,
                Some(info) => check_member(config, &clients, (leader, info.partitions), &settings, leader),
                None => Err(Error::conflict(
                    "Kafka has no such topic",
                    "Create it with one partition, and set provide.transaction.metadata=true on the connector",
                )),
            };
            report.add(&format!("transaction topic {leader}"), checked);
        }
        for name in config.named_topics().into_iter().filter(|name| !topics.contains_key(name)) {
            report.add(
                &format!("topic {name}"),
                Err(Error::conflict(
                    "Kafka has no such topic",
                    "Check its name, and that this user may describe it",
                )),
            );
        }
        let Settings { control_topic, control_shards, dead_letter_topic, .. } = &config.settings;
        // Data flows without it.
        if !topics.contains_key(control_topic)
            && let Err(error) = clients.try_creating_topic(control_topic, *control_shards)
        {
            say(&format!("warning live control will not work: {error}"));
        }
        if has_dead_letters && !topics.contains_key(dead_letter_topic) {
            let shortfall = DeadLetterTopic::new(&clients, dead_letter_topic).try_creating();
            let describe = |shortfall: Option<&str>| match shortfall {
                Some(shortfall) => format!("it can be created, but {shortfall}"),
                None => "it can be created".to_owned(),
            };
            report.add(&format!("dead-letter topic {dead_letter_topic}"), shortfall.map(describe));
        }
        if selected.is_empty() && config.named_topics().is_empty() {
            say(
                "note    no topic is selected yet; set stream.kafka.topic.name or .pattern, or use `freshet topic add`",
            );
        }
    }
    if report.failures == 0 {
        Ok(())
    } else {
        Err(Error::outage(format!("{} of the checks failed", report.failures), "Each says what to do"))
    }
}

/// The documents can be checked only once their tables are there, and have their secondary indexes.
fn check_search(settings: &SearchSettings, index: &mut Index, has_ledger: bool) -> Result<String> {
    if !has_ledger {
        return search::check(settings, None, None);
    }
    let FollowerSettings { name, documents, .. } = &settings.follower;
    let identity = index.read(|tx| tx.ledger().identity())?;
    let has_table = index.read(|tx| tx.ledger().catalog().get(&documents.root.table))?.is_some();
    let (join, doubts) = match index.read(|tx| tx.documents().join(name, documents)) {
        Ok(join) => {
            (Some(join.clone()), join.absent.iter().map(|absent| format!("there is no {absent}")).collect())
        }
        Err(error) if !has_table || error.response() == Response::Retry => (None, vec![error.cause]),
        Err(error) => return Err(error),
    };
    for doubt in doubts {
        say(&format!("warning search index {name}: {doubt}"));
    }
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

//! `freshet check`. It changes nothing.

use super::preview::preview;
use super::say;
use crate::config::Config;
use crate::decode::Registry;
use crate::index::Index;
use crate::kafka::Clients;
use crate::model::{Error, Result};
use crate::segment::Store;

pub fn check(config: &Config) -> Result<()> {
    let clients = Clients::new(&config.settings.kafka)?;
    say("ok      properties");
    let mut failures = 0;
    let mut report = |what: &str, result: Result<String>| match result {
        Ok(found) => say(&format!("ok      {what}: {found}")),
        Err(error) => {
            failures += 1;
            say(&format!("FAILED  {what}: {error}"));
        }
    };
    let mut index = Index::new(&config.settings.index_url, None);
    let has_ledger = index.has_ledger().and_then(|has_ledger| index.check_writable().and(Ok(has_ledger)));
    report(
        "index",
        has_ledger.clone().map(|has| {
            format!("{}, {}", config.settings.index_url, if has { "with a ledger" } else { "no ledger yet" })
        }),
    );

    if let Some(store) = &config.settings.store {
        report(
            "segment store",
            Store::open(store).and_then(|store| store.check()).map(|()| store.url.to_string()),
        );
    }
    if let Some(registry) = &config.settings.registry {
        report("schema registry", Registry::check(registry).map(|()| "it answers".into()));
    }
    let topics = clients.cluster()?.topics();
    report("Kafka", topics.as_ref().map(|_| config.settings.kafka.brokers.clone()).map_err(Error::clone));
    if let Ok(topics) = topics {
        let selected = Vec::from_iter(topics.iter().filter(|(name, _)| config.selects(name)));
        for (name, info) in &selected {
            let ledger = if has_ledger == Ok(true) { index.read(|tx| tx.topic(name))? } else { None };
            let jump = config.topic(name, &ledger.unwrap_or_default().overrides).jump;
            let retention =
                jump.headroom_ms.filter(|_| jump.enabled).map(|_| clients.retention(name)).transpose();
            let jumping = match (jump.enabled, jump.offset_threshold.or(jump.time_threshold_ms)) {
                (false, _) => "read in order",
                (true, None) => "jumping is on but has no threshold, so it never triggers",
                (true, Some(_)) => "jumps when behind",
            };
            report(
                &format!("topic {name}"),
                retention.map(|_| format!("{} partitions, {jumping}", info.partitions)),
            );
            if let Err(error) = has_ledger
                .as_ref()
                .map_or(Ok(()), |has| preview(config, &clients, &mut index, *has, name, &info.led))
            {
                report(&format!("topic {name}"), Err(error));
            }
        }
        for name in config.named_topics().into_iter().filter(|name| !topics.contains_key(*name)) {
            report(
                &format!("topic {name}"),
                Err(Error::conflict(
                    "Kafka has no such topic",
                    "Check its name, and that this user may describe it",
                )),
            );
        }
        if selected.is_empty() && config.named_topics().is_empty() {
            say(
                "note    no topic is selected yet; set stream.kafka.topic.name or .pattern, or use `freshet topic add`",
            );
        }
    }
    if failures == 0 {
        Ok(())
    } else {
        Err(Error::outage(format!("{failures} of the checks failed"), "Each says what to do"))
    }
}

//! The part of `freshet check` that shows what a topic's first changes would do to the index.

use super::{printable, say};
use crate::config::{Config, StartFrom};
use crate::decode::{Decoder, Registry};
use crate::index::Index;
use crate::kafka::Clients;
use crate::model::{OffsetRange, Response, Result, Shape};
use crate::policy::ledger::topic::TopicLedger;

/// The newest records have the newest schema. A table that is in none of them is not seen.
const SAMPLED_RECORDS: i64 = 200;
const SAMPLED_PARTITIONS: usize = 4;

pub fn preview(
    config: &Config,
    clients: &Clients,
    index: &mut Index,
    topic: &str,
    ledger: &TopicLedger,
    remembered: Vec<Shape>,
    partitions: &[i32],
) -> Result<()> {
    if !ledger.is_wanted(true) {
        return Ok(());
    }
    let note = |text: String| say(&printable(&format!("note    topic {topic}: {text}")));
    let settings = config.topic(topic, &ledger.overrides);
    let mut fetcher = clients.small_fetcher()?;
    let registry = Registry::for_command(config.settings.registry.as_ref())?;
    let mut decoder = Decoder::new(topic, ledger.log, &settings.table, remembered, &registry);
    let (mut held, mut unreadable, mut sampled) = (Vec::new(), None, 0);
    for &partition in partitions {
        let Ok(extent) = fetcher.extent(topic, partition) else {
            note(format!("partition {partition} gave no answer, so no table was checked"));
            return Ok(());
        };
        held.push(extent.from..extent.to);
        if !extent.is_empty() && sampled < SAMPLED_PARTITIONS {
            sampled += 1;
            let newest = OffsetRange::new(extent.from.max(extent.to - SAMPLED_RECORDS), extent.to);
            let read = fetcher.read(topic, partition, newest, |record| {
                let result = decoder.decode(record);
                unreadable = unreadable.take().or(result.err());
                Ok(decoder.bytes() < config.settings.budget.batch)
            });
            unreadable = unreadable.or(read.err());
        }
    }
    match unreadable {
        // The head would stop at it, unless it has been passed or lies before the start.
        Some(error)
            if error.response() == Response::DeadLetter
                && settings.max_dead_letters.is_none()
                && ledger.log == 0
                && settings.start_from == StartFrom::Earliest =>
        {
            return Err(error.at("a record cannot be read"));
        }
        Some(error) => note(format!("a record cannot be read: {error}")),
        None => {}
    }
    if ledger.log == 0 && matches!(settings.start_from, StartFrom::Group(_) | StartFrom::Time(_)) {
        match clients.starts(&clients.cluster()?, topic, &held, &settings.start_from) {
            Ok(starts) => {
                let behind: i64 = starts.iter().zip(&held).map(|(start, held)| held.end - start).sum();
                note(format!("it would start {behind} offsets from the end"));
            }
            Err(error) => note(format!("it cannot start yet: {error}")),
        }
    }
    if decoder.rows() == 0 {
        note("no change was found, so no table was checked".into());
    }
    for plan in index.plan(&decoder.take(), &settings.table)? {
        plan.statements.iter().for_each(|sql| say(&printable(&format!("ddl     {sql};"))));
        for conflict in plan.conflicts {
            say(&printable(&format!("warning table {}: {conflict}", plan.table)));
        }
    }
    Ok(())
}

//! The part of `freshet check` that shows what a topic's first changes would do to the index.

use super::output::{printable, say};
use crate::config::{Config, StartFrom};
use crate::decode::{Decoder, Registry};
use crate::index::Index;
use crate::kafka::Clients;
use crate::model::{OffsetRange, Response, Result, Shape};
use crate::policy::ledger::topic::TopicLedger;

/// This many of a partition's last offsets are read, since they have the newest schema. A table that has no
/// change among them is not checked.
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
    let mut extents = Vec::new();
    let mut first_error = None;
    let mut sampled = 0;
    for &partition in partitions {
        let Ok(extent) = fetcher.extent(topic, partition) else {
            note(format!("partition {partition} gave no answer, so no table was checked"));
            return Ok(());
        };
        extents.push(extent);
        if !extent.is_empty() && sampled < SAMPLED_PARTITIONS {
            sampled += 1;
            let newest = OffsetRange::new(extent.from.max(extent.to - SAMPLED_RECORDS), extent.to);
            let read = fetcher.read(topic, partition, newest, |record| {
                if let Err(error) = decoder.decode(record) {
                    first_error.get_or_insert(error);
                }
                Ok(decoder.bytes() < config.settings.budget.batch)
            });
            if let Err(error) = read {
                first_error.get_or_insert(error);
            }
        }
    }
    match first_error {
        // The check fails only if a run is sure to stop at this record: the topic is new, it is read from its
        // beginning, and bad records are not tolerated.
        Some(error)
            if error.response() == Response::DeadLetter
                && settings.max_dead_letters.is_none()
                && ledger.log.is_none()
                && settings.start_from == StartFrom::Earliest =>
        {
            return Err(error.at("a record cannot be read"));
        }
        Some(error) => note(format!("a record cannot be read: {error}")),
        None => {}
    }
    if ledger.log.is_none() && matches!(settings.start_from, StartFrom::Group(_) | StartFrom::Time(_)) {
        match clients.starts(&clients.cluster()?, topic, &extents, &settings.start_from) {
            Ok(starts) => {
                let behind: i64 = starts.iter().zip(&extents).map(|(&start, extent)| extent.to - start).sum();
                note(format!("it would start {behind} offsets from the end"));
            }
            Err(error) => note(format!("it cannot start yet: {error}")),
        }
    }
    if decoder.rows() == 0 {
        note("no change was found, so no table was checked".into());
    }
    for plan in index.plan(&decoder.take(), &settings.table)? {
        for sql in &plan.statements {
            say(&printable(&format!("ddl     {sql};")));
        }
        for conflict in plan.conflicts {
            say(&printable(&format!("warning table {}: {conflict}", plan.table)));
        }
    }
    Ok(())
}

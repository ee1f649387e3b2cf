//! The part of `freshet check` that shows what a topic's first changes would do to the index.

use itertools::Itertools;

use crate::cli::output::say_printable;
use crate::config::{Config, StartFrom};
use crate::decode::{Decoder, Registry};
use crate::index::Index;
use crate::kafka::Clients;
use crate::model::{Error, OffsetRange, Response, Result, Shape};
use crate::policy::ledger::topic::TopicLedger;
use crate::status::SuspectColumn;

/// This many of a partition's last offsets are read, since they have the newest schema. A table that has no
/// change among them is not checked.
const SAMPLED_RECORDS: i64 = 200;
const SAMPLED_PARTITIONS: usize = 4;

/// `remembered` are the shapes that the catalog has for the topic, and `partitions` are those that have a leader.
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
    let note = |text: String| say_printable(&format!("note    topic {topic}: {text}"));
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
    // A topic that is in the ledger may already be past a bad record, which then stops nothing.
    let stops_at_bad_record = settings.max_dead_letters.is_none() && ledger.log.is_none();
    let judge = |error: Error, would_stop: bool| match error.response() {
        Response::Stop => Err(error),
        Response::DeadLetter if would_stop => Err(error),
        Response::DeadLetter | Response::Retry => {
            note(error.to_string());
            Ok(())
        }
    };
    if let Some(error) = first_error {
        let is_read = settings.start_from == StartFrom::Earliest;
        judge(error.at("a record cannot be read"), stops_at_bad_record && is_read)?;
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
    let tablets = decoder.take();
    let plans = index.plan(&tablets, &settings.table)?;
    for plan in &plans {
        for sql in &plan.statements {
            say_printable(&format!("ddl     {sql};"));
        }
        for conflict in &plan.conflicts {
            say_printable(&format!("warning table {}: {conflict}", plan.table));
        }
    }
    let suspicions = tablets.iter().flat_map(|tablet| {
        let table = &tablet.shape().table;
        tablet.suspicions().iter().map(|suspicion| SuspectColumn::of(suspicion, table).describe(table))
    });
    for suspicion in suspicions.unique() {
        say_printable(&format!("warning {suspicion}"));
    }
    // Wherever the topic starts, a table that refuses its newest rows will refuse those to come.
    let tried = index.try_rows(&plans, &tablets);
    tried.or_else(|error| judge(error.at("a row cannot be written"), stops_at_bad_record))
}

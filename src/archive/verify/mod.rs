//! Compares the tables with the changes that should have made them.
//!
//! The ledger and the rows are read in one snapshot, and the changes are replayed exactly as far as that ledger
//! says, so a topic that is being written raises no false alarm.

mod compare;
mod coverage;
mod fold;
mod gather;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use self::compare::{ColumnDifference, Difference, Verdict};
use self::compare::{Comparison, Relatives};
use self::fold::Fold;
use super::folder::{Archive, open_ledger};
use crate::config::{Config, TableSettings};
use crate::index::{Index, Transaction};
use crate::model::{Origin, Result, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest, TopicRecord};
use crate::telemetry::now_ms;

/// `report` is given the table, the key and the difference.
pub fn verify(
    config: &Arc<Config>,
    topic: Option<&str>,
    report: &mut dyn FnMut(&str, &str, Difference),
) -> Result<Vec<Verdict>> {
    let budget = config.settings.budget;
    let mut index = Index::for_command(config);
    let archive = Archive::of(config, &open_ledger(config, &mut index)?)?;
    index.read(|tx| {
        let mut manifest = tx.ledger().manifest(now_ms())?;
        manifest.narrow_to(topic)?;
        let relatives: HashMap<String, Relatives> = manifest
            .tables
            .iter()
            .map(|table| (table.name.clone(), relatives_of(table, &manifest)))
            .collect();
        manifest.tables.retain(|table| !table.key.is_empty());
        let mut passed_over = Vec::new();
        for table in &mut manifest.tables {
            let settings = table.origins.iter().find_map(|origin| settings(config, &manifest.topics, origin));
            if let Some(settings) = settings {
                table.history.excluded = tx.schema().excluded(&table.name, &settings)?;
            }
            passed_over.push(pass_over(tx, config, &manifest.topics, table)?);
        }
        let mut fold = Fold::new(&manifest.tables, budget.batch)?;
        let coverage = gather::gather(config, archive.as_ref(), &manifest, &mut fold)?;
        fold.replay(&coverage)?;
        let mut verdicts = Vec::new();
        for (at, (table, passed_over)) in manifest.tables.iter().zip(passed_over).enumerate() {
            if let Some(verdict) = passed_over {
                verdicts.push(verdict);
                continue;
            }
            let comparison = Comparison {
                fold: &fold,
                at,
                table,
                coverage: &coverage,
                relatives: &relatives[&table.name],
                report,
                verdict: Verdict::of(table),
            };
            verdicts.push(comparison.run(tx, budget.row_group)?);
        }
        Ok(verdicts)
    })
}

/// `None` for an origin that is no known topic, such as a dump.
fn settings(
    config: &Config,
    topics: &BTreeMap<String, TopicRecord>,
    origin: &Origin,
) -> Option<TableSettings> {
    Some(config.topic(&origin.topic, &topics.get(&origin.topic)?.ledger.overrides).table)
}

/// The verdict on a table that cannot be compared. `None` if it can.
fn pass_over(
    tx: &mut Transaction<'_>,
    config: &Config,
    topics: &BTreeMap<String, TopicRecord>,
    table: &TableManifest,
) -> Result<Option<Verdict>> {
    let mut fault = tx.schema().fault(&table.name)?;
    for origin in &table.origins {
        let Some(settings) = settings(config, topics, origin) else { continue };
        let is_ended_journal = origin.is_journal && !table.rules(&settings.rules).applied.shaping.has_journal;
        if origin.has_rows() && (!settings.keeps_table(origin) || is_ended_journal) {
            return Ok(Some(Verdict { is_excluded: true, ..Verdict::of(table) }));
        }
        if let Err(error) = table.check_rules(&origin.topic, &settings.rules) {
            fault.get_or_insert(error.at(format!("table {}", table.name)));
        }
    }
    Ok(fault.map(|fault| Verdict { fault: Some(fault), ..Verdict::of(table) }))
}

fn relatives_of(table: &TableManifest, manifest: &Manifest) -> Relatives {
    let tables =
        table.relatives.iter().filter_map(|name| manifest.tables.iter().find(|other| other.name == *name));
    let number = |origin: &Origin| match origin.topic.as_str() {
        "" => Some(Version::LOAD_LOG),
        topic => Some(manifest.topics.get(topic)?.ledger.log),
    };
    Relatives {
        topics: tables.clone().flat_map(|other| &other.origins).filter_map(number).collect(),
        floors: tables.filter_map(|other| other.floor).collect(),
    }
}

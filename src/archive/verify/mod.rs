//! Compares the tables with the changes that should have made them.
//!
//! The ledger and the rows are read in one snapshot, and the changes are replayed exactly as far as that ledger
//! says, so a topic that is being written raises no false alarm.

mod compare;
mod coverage;
mod fold;
mod gather;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::compare::{ColumnDifference, Difference, Verdict};
use self::compare::{Comparison, Relatives};
use self::fold::Fold;
use super::folder::{Archive, open_ledger};
use crate::config::{Config, TableSettings};
use crate::index::Index;
use crate::model::{Origin, Result, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::telemetry::now_ms;

/// `report` is given the table, the key and the difference.
pub fn verify(
    config: &Arc<Config>,
    topic: Option<&str>,
    report: &mut dyn FnMut(&str, &str, Difference),
) -> Result<Vec<Verdict>> {
    let budget = config.settings.budget;
    let mut index = Index::new(&config.settings.index_url, None);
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
        let overrides: HashMap<_, _> =
            manifest.topics.iter().map(|(name, it)| (name, &it.ledger.overrides)).collect();
        for table in &mut manifest.tables {
            let settings =
                |origin: &Origin| Some(config.topic(&origin.topic, overrides.get(&origin.topic)?).table);
            if let Some(settings) = table.origins.iter().find_map(settings) {
                table.history.excluded = tx.schema().excluded(&table.name, &settings)?;
            }
            let mut origins = table.origins.iter().filter(|origin| origin.has_rows());
            let is_excluded = origins.any(|origin| {
                let is_ended = |it: &TableSettings| {
                    origin.is_journal && !table.rules(&it.rules).applied.shaping.has_journal
                };
                settings(origin).is_some_and(|it| !it.keeps_table(origin) || is_ended(&it))
            });
            let other_rules =
                |origin: &Origin| table.check_rules(&origin.topic, &settings(origin)?.rules).err();
            let other_rules = table
                .origins
                .iter()
                .find_map(other_rules)
                .map(|error| error.at(format!("table {}", table.name)));
            let fault = tx.schema().fault(&table.name)?.or(other_rules).filter(|_| !is_excluded);
            passed_over.push((is_excluded || fault.is_some()).then(|| Verdict {
                fault,
                is_excluded,
                ..Verdict::of(table)
            }));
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
            };
            verdicts.push(comparison.run(tx, budget.row_group)?);
        }
        Ok(verdicts)
    })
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

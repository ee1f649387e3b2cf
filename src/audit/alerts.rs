//! Clears the suspect columns and the lost ranges that a repair has made good.

use itertools::Itertools;

use super::pairing::Pairing;
use super::report::Report;
use super::transit::has_gap;
use crate::index::Index;
use crate::model::{Result, Suspicion, SuspicionKind};
use crate::policy::archive::manifest::Manifest;

/// Only those from `at_start` are cleared, since that is from before the first row was read. `has_every_table` says
/// whether the index has each of the source's tables.
pub fn clear(
    index: &mut Index,
    [at_start, before_confirming]: [&Manifest; 2],
    pairings: &[Pairing],
    has_every_table: bool,
    report: &mut Report,
) -> Result<()> {
    // A row that a gap will bring was not judged, and may be wrong when it comes.
    let is_covered = |pairing: &&Pairing| {
        report.tables[pairing.number].problem.is_none()
            && !has_gap(at_start, pairing)
            && !has_gap(before_confirming, pairing)
    };
    let covered: Vec<&Pairing> = pairings.iter().filter(is_covered).collect();
    let is_whole = |pairing: &Pairing| pairing.unread.is_empty() && pairing.has_every_source;
    for pairing in &covered {
        let is_mended = |it: &Suspicion| match it.column == Suspicion::EVERY_COLUMN {
            true => is_whole(pairing),
            // Another value may have been wiped since its row was read.
            false
                if it.kind == SuspicionKind::NullForLargeValue && pairing.loses_large_values(&it.column) =>
            {
                false
            }
            false => {
                pairing.has_every_source && pairing.columns.iter().any(|column| column.name == it.column)
            }
        };
        let suspicions = pairing.table.suspicions();
        let mended: Vec<Suspicion> =
            suspicions.filter(|it| it.kind.is_mended_by_repair() && is_mended(it)).collect();
        if !mended.is_empty() {
            index
                .transact(|tx| tx.ledger().catalog().trust(&pairing.table.name, |it| mended.contains(it)))?;
            report.tables[pairing.number].cleared = mended.into_iter().map(|it| it.column).unique().collect();
        }
    }
    for (name, topic) in &at_start.topics {
        let has_losses = topic
            .partitions
            .values()
            .any(|it| it.lost.iter().any(|lost| !lost.without(&it.acknowledged).is_empty()));
        let tables: Vec<_> =
            at_start.tables.iter().filter(|table| table.topics().any(|own| own == name)).collect();
        // In a topic of several tables, a lost range may have held all the changes of yet another.
        let may_hide_table = tables.len() > 1 && !has_every_table;
        let is_repaired =
            |name: &str| covered.iter().any(|pairing| pairing.table.name == name && is_whole(pairing));
        if !has_losses
            || tables.is_empty()
            || may_hide_table
            || !tables.iter().all(|table| is_repaired(&table.name))
        {
            continue;
        }
        index.transact(|tx| {
            let mut ledgers = tx.ledger().partitions().lock_all(topic.ledger.log)?;
            for (partition, ledger) in &mut ledgers {
                for lost in topic.partitions.get(partition).iter().flat_map(|was| &was.lost) {
                    let new = lost.without(&ledger.acknowledged);
                    ledger.acknowledged.extend(new);
                }
                ledger.acknowledged.sort_by_key(|range| range.from);
            }
            tx.ledger().partitions().store(topic.ledger.log, &ledgers)
        })?;
        report.acknowledged_topics.push(name.clone());
    }
    Ok(())
}

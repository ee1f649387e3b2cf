//! Clears the suspect columns and the lost ranges that a repair has made good.
//!
//! Only those that the ledger had before the first row was read are cleared. `repaired` are the tables in which every
//! row was compared and put right.

use itertools::Itertools;

use super::pairing::Pairing;
use super::report::Report;
use crate::index::Index;
use crate::model::{Result, Suspicion, SuspicionKind};
use crate::policy::archive::manifest::Manifest;

pub fn clear_suspicions(index: &mut Index, repaired: &[Pairing], report: &mut Report) -> Result<()> {
    for pairing in repaired {
        let mended: Vec<Suspicion> = pairing.table.suspicions().filter(|it| is_mended(pairing, it)).collect();
        if !mended.is_empty() {
            index
                .transact(|tx| tx.ledger().catalog().trust(&pairing.table.name, |it| mended.contains(it)))?;
            report.tables[pairing.number].cleared = mended.into_iter().map(|it| it.column).unique().collect();
        }
    }
    Ok(())
}

fn is_mended(pairing: &Pairing, suspicion: &Suspicion) -> bool {
    let Suspicion { kind, column, .. } = suspicion;
    if !kind.is_mended_by_repair() {
        return false;
    }
    if column == Suspicion::EVERY_COLUMN {
        return is_whole(pairing);
    }
    // While the source still sends NULL for large values, another may have been wiped since its row was read.
    let may_recur = *kind == SuspicionKind::NullForLargeValue && pairing.loses_large_values(column);
    !may_recur && pairing.has_every_source && pairing.columns.iter().any(|own| own.name == *column)
}

/// Whether all of the table's columns and all of its sources were compared.
fn is_whole(pairing: &Pairing) -> bool {
    pairing.unread.is_empty() && pairing.has_every_source
}

/// Returns the topics whose lost ranges it acknowledged. `has_every_table` says whether the index has each of the
/// source's tables.
pub fn acknowledge_losses(
    index: &mut Index,
    at_start: &Manifest,
    repaired: &[Pairing],
    has_every_table: bool,
) -> Result<Vec<String>> {
    let mut topics = Vec::new();
    for (name, topic) in &at_start.topics {
        let has_losses = topic.partitions.values().any(|it| it.unrepaired().next().is_some());
        let tables: Vec<_> =
            at_start.tables.iter().filter(|table| table.topics().any(|own| own == name)).collect();
        // In a topic of several tables, a lost range may have held all the changes of yet another.
        let may_hide_table = tables.len() > 1 && !has_every_table;
        let is_repaired =
            |name: &str| repaired.iter().any(|pairing| pairing.table.name == name && is_whole(pairing));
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
        topics.push(name.clone());
    }
    Ok(topics)
}

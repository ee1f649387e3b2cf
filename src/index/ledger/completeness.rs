//! How far a table is complete, which decides when its delete markers may go.

use std::collections::BTreeSet;

use super::dead_letters::DeadLetters;
use super::partitions::PartitionLedgers;
use super::topics::Topics;
use crate::index::sql::Connection;
use crate::model::{Millis, Origin, Result};
use crate::policy::ledger::topic::Listing;

/// The time up to which every partition that feeds a table is complete.
///
/// There is none while any has a gap, whose records are older by offset whatever their timestamps say. A dead
/// letter may yet be replayed, so it too holds the time back.
pub fn complete_ms(db: &mut dyn Connection, origins: &[Origin]) -> Result<Option<Millis>> {
    let names: BTreeSet<&str> = origins.iter().map(|origin| origin.topic.as_str()).collect();
    let mut times = Vec::new();
    for name in names.into_iter().filter(|name| !name.is_empty()) {
        let Some(topic) = Topics::new(db).get(name)? else { return Ok(None) };
        // A removed topic may be added again and go on from its offsets, so it counts until those are reset.
        if topic.listing == Listing::Removed && topic.log.is_none() {
            continue;
        }
        let partitions = PartitionLedgers::new(db).of(topic.log)?;
        // The damage is not reported from here, or it would stop every topic that shares the table.
        let is_unknown = topic.log.is_none() || topic.check_partitions(name, &partitions).is_err();
        if is_unknown || partitions.values().any(|ledger| !ledger.gaps.is_empty()) {
            return Ok(None);
        }
        times.extend(partitions.values().map(|ledger| ledger.watermark_ms));
        times.extend(DeadLetters::new(db).oldest_pending_ms(topic.log)?);
    }
    Ok(times.into_iter().min())
}

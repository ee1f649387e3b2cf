//! Which of the applied offsets `verify` could replay, and so which rows it can vouch for.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Millis, Offset, OffsetRange, TopicNumber, Version};
use crate::policy::archive::manifest::{TableManifest, TopicRecord};

/// A topic and a partition.
type Place = (TopicNumber, i32);

#[derive(Default)]
pub struct Coverage {
    pub replayed: BTreeMap<Place, Vec<OffsetRange>>,
    /// One of the first changes that Kafka still has.
    pub first_in_kafka: BTreeMap<Place, Version>,
    /// The topics that have lost ranges.
    pub lossy: BTreeSet<TopicNumber>,
    unread: BTreeMap<Place, Unread>,
}

/// How far the offsets of a partition go that were applied but could not be replayed.
struct Unread {
    topic: String,
    to_offset: Offset,
    /// None of those records was produced after this.
    until_ms: Millis,
    /// The topic has gained partitions, and so moved keys.
    has_grown: bool,
}

impl Coverage {
    /// Call it once everything has been replayed.
    pub fn find_unread(&mut self, topic: &str, record: &TopicRecord) {
        for (&partition, ledger) in &record.partitions {
            let place = (record.ledger.log, partition);
            if !ledger.lost.is_empty() {
                self.lossy.insert(record.ledger.log);
            }
            let replayed = self.replayed.get(&place).map_or(&[][..], Vec::as_slice);
            let unread = ledger.applied().into_iter().flat_map(|range| range.without(replayed));
            let Some(to_offset) = unread.map(|range| range.to).max() else { continue };
            let next = self.first_in_kafka.get(&place).filter(|first| first.place().1 >= to_offset);
            let known_ms = next.map_or(ledger.record_ms, |next| next.timestamp_ms);
            // After a jump, the time of the head's last record is no bound, since a backfill may have read later ones.
            let is_known = known_ms > 0 && (next.is_some() || ledger.jumps == 0);
            let until_ms = if is_known { known_ms } else { Millis::MAX };
            let has_grown = record.ledger.split.is_some();
            self.unread.insert(place, Unread { topic: topic.into(), to_offset, until_ms, has_grown });
        }
    }

    pub fn has_replayed(&self, version: Version) -> bool {
        let (_, offset) = version.place();
        let ranges = self.replayed.get(&version.archived_under());
        ranges.is_some_and(|ranges| ranges.iter().any(|range| range.contains(offset)))
    }

    /// Whether a later change to the same key could have gone unread.
    pub fn is_blind_after(&self, version: Version, table: &TableManifest) -> bool {
        let (own_partition, own_offset) = version.place();
        self.unread.iter().any(|(&(log, partition), unread)| {
            if (log, partition) == (version.log, own_partition) {
                return unread.to_offset > own_offset;
            }
            let may_hold_key = match version.log {
                // A baseline or a dump does not say which partition its key is in.
                Version::LOAD_LOG => table.topics().any(|topic| topic == unread.topic),
                own => own == log && unread.has_grown,
            };
            may_hold_key && version.timestamp_ms <= unread.until_ms
        })
    }
}

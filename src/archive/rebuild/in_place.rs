//! A rebuild that keeps the ledger. What the archive still lacks comes from Kafka, so no row goes back to
//! an older version.

use std::collections::HashMap;

use super::fill::{Filler, Tail};
use super::request::Rebuild;
use crate::archive::reread::KnownTopic;
use crate::config::Config;
use crate::index::Transaction;
use crate::model::{OffsetRange, Result, TopicNumber, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::telemetry::now_ms;

/// Locks the topics and tables of `planned`, and then reads the manifest again. Returns how many changes were written.
pub fn rebuild(tx: &mut Transaction<'_>, filler: &Filler<'_>, planned: &Manifest) -> Result<u64> {
    for record in planned.topics.values() {
        // An owner may be partway through a batch whose first rows are about to go, so it must start that again.
        tx.ledger().fence_owners(record.ledger.log)?;
    }
    for table in &planned.tables {
        tx.schema().lock(&table.name)?;
    }
    let (manifest, tails) = check(tx, filler.config, filler.request)?;
    filler.fill(tx, &manifest, &tails, true)
}

/// Returns what is to be rebuilt, and what of that must come from Kafka. It fails, unless the request is forced, if
/// data would be lost.
pub fn check(
    tx: &mut Transaction<'_>,
    config: &Config,
    request: &Rebuild<'_>,
) -> Result<(Manifest, Vec<Tail>)> {
    let whole = tx.ledger().manifest(now_ms())?;
    let mut manifest = whole.clone();
    request.narrow(&mut manifest)?;
    for segment in &manifest.segments {
        if let Some(missed) = manifest.applied_but_missed(segment).first() {
            let place = format!("{} partition {}", segment.topic, segment.partition);
            request.risk(&format!("the archive lacks offsets {missed} of {place}"))?;
        }
    }
    let accounted = Accounted::of(&whole);
    // A table with unarchived changes is known to have such rows, and `check_archived` reports it.
    for table in manifest.tables.iter().filter(|table| !table.has_unarchived) {
        check_accounted(tx, table, &accounted, request)?;
    }
    // The decoder needs all of a topic's tables to tell which one a tombstone is for, so this takes the whole manifest.
    let mut tails = tails(&whole);
    tails.retain(|tail| manifest.topics.contains_key(&tail.topic.name));
    // A refill need not check the rules, since it records today's before it reads anything.
    if request.table.is_none() {
        for Tail { topic, .. } in &tails {
            let book = topic.settings(config).table.rules;
            for table in manifest.tables.iter().filter(|table| table.topics().any(|own| own == topic.name)) {
                table
                    .check_rules(&topic.name, &book)
                    .map_err(|error| error.at(format!("table {}", table.name)))?;
            }
        }
    }
    for name in tails.iter().flat_map(|tail| tail.topic.excluded_tables(config)) {
        if manifest.tables.iter().any(|table| table.name == name) {
            request.risk_in(name, "the lists now leave it out, so its last changes cannot be read again")?;
        }
    }
    Ok((manifest, tails))
}

fn tails(manifest: &Manifest) -> Vec<Tail> {
    let mut tails = Vec::new();
    for (name, record) in &manifest.topics {
        let mut ranges = Vec::new();
        for (&partition, ledger) in &record.partitions {
            let segments = manifest.ranges_of(record.ledger.log, partition);
            let archived: Vec<OffsetRange> = segments.iter().map(|segment| segment.range).collect();
            for applied in ledger.applied() {
                ranges.extend(applied.without(&archived).into_iter().map(|range| (partition, range)));
            }
        }
        if !ranges.is_empty() {
            tails.push(Tail { topic: KnownTopic::of(manifest, name, false), ranges });
        }
    }
    tails
}

/// A ledger can be wrong without contradicting itself, as when an old copy of it is put back beside newer rows.
/// But each row's version says which record wrote it, and a rebuild brings back only the records that the
/// ledger knows of.
fn check_accounted(
    tx: &mut Transaction<'_>,
    table: &TableManifest,
    accounted: &Accounted,
    request: &Rebuild<'_>,
) -> Result<()> {
    let mut rows = 0;
    tx.inspect().each_version(&table.name, |version| rows += u64::from(!accounted.contains(version)))?;
    if rows == 0 {
        return Ok(());
    }
    let cause = format!(
        "{rows} of its rows came from changes that neither the ledger nor the archive accounts for, so the ledger \
         may be damaged"
    );
    request.risk_in(&table.name, &cause)
}

/// The offsets that the archive holds or the ledger has passed, by topic and partition. Gaps count, since a
/// backfill writes rows ahead of its ledger and will write them again. The ranges are sorted and lie apart.
struct Accounted(HashMap<(TopicNumber, i32), Vec<OffsetRange>>);

impl Accounted {
    fn of(manifest: &Manifest) -> Self {
        let mut places: HashMap<_, Vec<OffsetRange>> = HashMap::new();
        for segment in &manifest.segments {
            places.entry((segment.log, segment.partition)).or_default().push(segment.range);
        }
        for record in manifest.topics.values() {
            for (&partition, ledger) in &record.partitions {
                let passed = OffsetRange::new(ledger.start, ledger.head);
                places.entry((record.ledger.log, partition)).or_default().push(passed);
            }
        }
        Self(places.into_iter().map(|(place, ranges)| (place, OffsetRange::joined(ranges))).collect())
    }

    fn contains(&self, version: Version) -> bool {
        let (_, offset) = version.place();
        let Some(ranges) = self.0.get(&version.archived_under()) else { return false };
        ranges
            .get(ranges.partition_point(|range| range.to <= offset))
            .is_some_and(|range| range.contains(offset))
    }
}

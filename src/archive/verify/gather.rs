//! Finds each applied change: in Kafka if it is still there, since that is the truth, and otherwise in the archive.

use std::collections::HashMap;
use std::sync::Arc;

use super::coverage::Coverage;
use super::fold::Fold;
use crate::archive::files::read_file;
use crate::archive::folder::Archive;
use crate::archive::reread::{KnownTopic, Rereader};
use crate::config::Config;
use crate::model::{OffsetRange, Result, Shape, Version};
use crate::policy::archive::manifest::Manifest;
use crate::segment::{ScanLimits, scan};

/// Adds the changes to `fold`, and returns which were found.
pub fn gather(
    config: &Arc<Config>,
    archive: Option<&Archive>,
    manifest: &Manifest,
    fold: &mut Fold<'_>,
) -> Result<Coverage> {
    let mut coverage = Coverage::default();
    if !manifest.topics.is_empty() {
        let mut kafka = Rereader::connect(config)?;
        for name in manifest.topics.keys() {
            read_topic(&mut kafka, manifest, name, fold, &mut coverage)?;
        }
    }
    if let Some(archive) = archive {
        read_archive(archive, manifest, fold, &mut coverage)?;
    }
    for (name, record) in &manifest.topics {
        coverage.find_unread(name, record);
    }
    Ok(coverage)
}

fn read_topic(
    kafka: &mut Rereader,
    manifest: &Manifest,
    name: &str,
    fold: &mut Fold<'_>,
    coverage: &mut Coverage,
) -> Result<()> {
    let topic = KnownTopic::of(manifest, name, true);
    let in_kafka = kafka.find(&topic)?;
    for (&partition, ledger) in &manifest.topics[name].partitions {
        let extent = kafka.extent(&topic, in_kafka, partition)?;
        let place = (topic.ledger.log, partition);
        for applied in ledger.applied() {
            let readable = applied.within(extent);
            let reread = kafka.read(&topic, partition, readable, u64::MAX, &mut |tablet| {
                coverage.first_in_kafka.entry(place).or_insert(tablet.version(0));
                fold.add(&tablet, |_| true)
            })?;
            let bad: Vec<_> = reread.bad.iter().map(|&offset| OffsetRange::new(offset, offset + 1)).collect();
            coverage.replayed.entry(place).or_default().extend(readable.without(&bad));
        }
        // A backfill writes rows ahead of its ledger, so any change in a gap may have been written already.
        for gap in &ledger.gaps {
            let readable = gap.remaining().within(extent);
            kafka.read(&topic, partition, readable, u64::MAX, &mut |tablet| fold.doubt(&tablet))?;
        }
    }
    Ok(())
}

/// Reads only what Kafka did not have.
fn read_archive(
    archive: &Archive,
    manifest: &Manifest,
    fold: &mut Fold<'_>,
    coverage: &mut Coverage,
) -> Result<()> {
    let shapes: HashMap<&str, Shape> = manifest
        .tables
        .iter()
        .filter_map(|table| Some((table.name.as_str(), table.shapes().next()?)))
        .collect();
    let limits = ScanLimits { rows: usize::MAX, bytes: 2 * archive.config.settings.budget.row_group };
    let from_kafka = coverage.replayed.clone();
    for segment in &manifest.segments {
        let place = (segment.log, segment.partition);
        let already_read = from_kafka.get(&place).map_or(&[][..], Vec::as_slice);
        let wanted = segment.range.without(&[already_read, &segment.missed].concat());
        if wanted.is_empty() {
            continue;
        }
        let is_wanted = |version: Version| wanted.iter().any(|range| range.contains(version.place().1));
        for file in &segment.files {
            if let Some(shape) = shapes.get(file.table.as_str()) {
                scan(&read_file(&archive.store, file)?, shape, limits, &mut |tablet| {
                    fold.add(&tablet, is_wanted)
                })?;
            }
        }
        coverage.replayed.entry(place).or_default().extend(wanted);
    }
    Ok(())
}

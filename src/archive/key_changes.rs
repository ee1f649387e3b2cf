//! Finds the changes to one key: in the archive as far as that goes, and in Kafka for the rest.

use std::sync::Arc;

use super::files::read_file;
use super::folder::Archive;
use super::reread::{KnownTopic, Rereader};
use crate::config::Config;
use crate::model::{Column, Key, OffsetRange, Op, Result, Tablet, TopicNumber, Value, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::segment::{ScanLimits, scan};

/// One change, in the table's present shape.
pub struct KeyChange {
    pub op: Op,
    pub version: Version,
    /// The other key, if this is half of a key change.
    pub link: Option<Key>,
    /// The columns that it carries.
    pub values: Vec<(Column, Value<'static>)>,
    pub is_archived: bool,
}

pub struct KeyChanges<'a> {
    pub manifest: &'a Manifest,
    pub table: &'a TableManifest,
    pub key: &'a Key,
    /// Set if the key is known to be in only this partition of this topic.
    pub only: Option<(TopicNumber, i32)>,
    /// How many of the newest to keep.
    pub limit: usize,
    /// Oldest first.
    pub newest: Vec<KeyChange>,
    /// How many there are in all.
    pub count: usize,
}

impl KeyChanges<'_> {
    pub fn read_archive(&mut self, archive: &Archive) -> Result<()> {
        let Some(shape) = self.table.shapes().next() else { return Ok(()) };
        let limits = ScanLimits { rows: usize::MAX, bytes: archive.config.settings.budget.row_group };
        for segment in &self.manifest.segments {
            if segment.log == Version::LOAD_LOG || self.may_be_in(segment.log, segment.partition) {
                for file in segment.files.iter().filter(|file| file.table == shape.table) {
                    scan(&read_file(&archive.store, file)?, &shape, limits, &mut |tablet| {
                        self.add(&tablet, true)
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Reads each partition from its start to its end, so it also finds changes that are not applied.
    pub fn read_kafka(&mut self, config: &Arc<Config>, has_read_archive: bool) -> Result<()> {
        let manifest = self.manifest;
        let is_source = |name: &&String| self.table.topics().any(|topic| topic == *name);
        let names: Vec<&String> = manifest.topics.keys().filter(is_source).collect();
        if names.is_empty() {
            return Ok(());
        }
        let mut kafka = Rereader::connect(config)?;
        for name in names {
            // Without the table's masks, Kafka's values would be shown in the clear.
            self.table.check_rules(name, &config.topic_in(manifest, name).table.rules)?;
            let topic = KnownTopic::of(manifest, name, !has_read_archive);
            let in_kafka = kafka.find(&topic)?;
            let log = topic.ledger.log;
            for &partition in manifest.topics[name].partitions.keys() {
                if !self.may_be_in(log, partition) {
                    continue;
                }
                let archived = if has_read_archive { manifest.ranges_of(log, partition) } else { Vec::new() };
                let skipped: Vec<OffsetRange> = archived.iter().map(|segment| segment.range).collect();
                let extent = kafka.extent(&topic, in_kafka, partition)?;
                for range in extent.without(&skipped) {
                    kafka.read(&topic, partition, range, u64::MAX, &mut |tablet| self.add(&tablet, false))?;
                }
            }
        }
        Ok(())
    }

    fn may_be_in(&self, log: TopicNumber, partition: i32) -> bool {
        self.only.is_none_or(|only| only == (log, partition))
    }

    fn add(&mut self, tablet: &Tablet, is_archived: bool) -> Result<()> {
        if tablet.shape().table != self.table.name || tablet.is_statement() {
            return Ok(());
        }
        for tablet in &self.table.conformer().conform_all(tablet) {
            for row in 0..tablet.rows() {
                if tablet.op(row) == Op::Truncate || tablet.key(row) == *self.key {
                    self.keep(change(tablet, row, is_archived));
                }
            }
        }
        Ok(())
    }

    fn keep(&mut self, change: KeyChange) {
        // Under an old shape, one change may come as several, each with some of its columns.
        if let Some(known) = self.newest.iter_mut().find(|known| known.version == change.version) {
            let is_new =
                |(column, _): &(Column, _)| known.values.iter().all(|(own, _)| own.name != column.name);
            let more: Vec<_> = change.values.into_iter().filter(is_new).collect();
            known.values.extend(more);
            return;
        }
        let after = self.newest.iter().rposition(|known| change.version.supersedes(&known.version));
        // A tombstone only repeats the delete before it.
        if change.op == Op::Delete && after.is_some_and(|at| self.newest[at].op == Op::Delete) {
            return;
        }
        self.count += 1;
        self.newest.insert(after.map_or(0, |at| at + 1), change);
        if self.newest.len() > self.limit {
            self.newest.remove(0);
        }
    }
}

fn change(tablet: &Tablet, row: usize, is_archived: bool) -> KeyChange {
    let op = tablet.op(row);
    let has_values = !op.is_removal() && op != Op::Truncate;
    let columns = tablet.shape().columns.iter().enumerate();
    let carried = columns.filter(|(at, _)| has_values && !tablet.is_missing(*at, row));
    let values = carried.map(|(at, column)| (column.clone(), tablet.value(at, row).into_owned())).collect();
    KeyChange { op, version: tablet.version(row), link: tablet.link(row), values, is_archived }
}

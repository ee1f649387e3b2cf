//! The archive's table of contents: which files hold which offsets of which topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    Column, Correction, Error, Millis, OffsetRange, Origin, ROW_ID, Result, Shape, Suspicion, TopicNumber,
    Version, table_command,
};
use crate::policy::history::{Conformer, History};
use crate::policy::ledger::dead_letter::LetterEntry;
use crate::policy::ledger::partition::{Gap, PartitionLedger};
use crate::policy::ledger::topic::{Override, Partitions, TopicLedger, unknown};
use crate::policy::shaping::{RuleBook, Rules, journal};
use crate::policy::unknown::UnknownFields;

/// The newest format of a manifest that this release reads. A manifest has the format of its ledger.
pub const MANIFEST_FORMAT: u32 = 2;
/// The newest format of a segment's file. A file that no rule has shaped is still written in format 1.
pub const FILE_FORMAT: u32 = 2;

/// A segment whose files are durable. Stored as JSON, in the ledger and in the manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Archived {
    /// A segment gets a new id whenever any other field changes.
    pub id: String,
    /// Empty if the changes came from `freshet load`.
    pub topic: String,
    pub log: TopicNumber,
    pub partition: i32,
    pub range: OffsetRange,
    /// A supplement holds a load, a baseline or a replayed dead letter. Its `range` does not count as archived.
    pub is_supplement: bool,
    /// The segment is a supplement, or a supplement has been merged into it.
    pub has_supplement: bool,
    /// Offsets that Kafka deleted before they could be archived.
    pub missed: Vec<OffsetRange>,
    /// Those of `missed` that were never applied either. The partition's ledger has them too, until the topic is reset.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<OffsetRange>,
    /// One for each table that has changes here, or several if its key or its types changed too much for one file.
    pub files: Vec<SegmentFile>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SegmentFile {
    /// Relative to the archive's folder.
    pub path: String,
    pub table: String,
    pub columns: usize,
    pub rows: u64,
    /// The size of the changes once decoded, not that of the file.
    pub bytes: u64,
    pub oldest_ms: Millis,
    pub newest_ms: Millis,
    /// History from before this time has been thinned to what a rebuild needs.
    pub pruned_ms: Millis,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// A segment whose files are in the store, but not yet in the ledger.
pub struct Uploaded {
    pub segment: Archived,
    /// When the upload began. None of its files is older.
    pub began_ms: Millis,
    /// The [`EditedTables::revision`] that its files follow.
    pub edits: i64,
}

/// The tables that an operator has edited. Changes that were decoded before an edit must not bring the archive
/// a table's old name, or a dropped column's values.
#[derive(Default)]
pub struct EditedTables {
    /// Rises with each edit.
    pub revision: i64,
    pub tables: Vec<TableManifest>,
}

impl EditedTables {
    /// The table that a topic's changes mean by this name, if it has been edited.
    pub fn find(&self, topic: &str, name: &str) -> Option<&TableManifest> {
        let was_called_so = |table: &&TableManifest| {
            table.history.former_table_names().any(|former| former == name)
                && table.origins.iter().any(|origin| origin.topic == topic)
        };
        self.tables.iter().find(was_called_so).or(self.tables.iter().find(|table| table.name == name))
    }
}

/// All that a rebuild needs besides the files. Stored as JSON in the store.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format: u32,
    /// The index's id, which names the archive's folder.
    pub index: String,
    /// The id of the original index. An index that is rebuilt from an archive inherits it.
    pub lineage: String,
    pub revision: i64,
    pub written_ms: Millis,
    pub topics: BTreeMap<String, TopicRecord>,
    pub tables: Vec<TableManifest>,
    pub segments: Vec<Archived>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TopicRecord {
    pub ledger: TopicLedger,
    /// Each partition's ledger, which has its gaps and lost ranges.
    pub partitions: Partitions,
    /// This includes those that have been replayed or discarded.
    pub dead_letters: Vec<LetterEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub corrections: Vec<Correction>,
}

/// A description of a table that does not depend on the kind of database.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableManifest {
    pub name: String,
    pub columns: Vec<Column>,
    /// Positions in `columns`.
    pub key: Vec<usize>,
    pub origins: Vec<Origin>,
    /// Deletes from before this time may have been forgotten.
    pub horizon_ms: Millis,
    /// The table held rows before Freshet first wrote to it, and the archive has no baseline of them.
    pub had_rows: bool,
    /// The table has had changes that the archive does not and cannot hold.
    pub has_unarchived: bool,
    #[serde(skip_serializing_if = "History::is_empty")]
    pub history: History,
    /// The newest truncate that emptied the whole table.
    pub floor: Option<Version>,
    /// The tables that are partitions of this one in the index, or of which it is one.
    pub relatives: Vec<String>,
    /// Each suspect column, with what [`Suspicion::stored`] gives.
    pub suspicions: Vec<(String, String)>,
}

impl Archived {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }

    #[must_use]
    pub fn as_supplement(&self) -> Self {
        Self { is_supplement: true, has_supplement: true, ..self.clone() }
    }

    pub fn is_of(&self, log: TopicNumber, partition: i32) -> bool {
        self.log == log && self.partition == partition
    }
}

impl SegmentFile {
    /// About how many of its rows have passed the cutoff since it was last thinned.
    pub fn rows_due(&self, cutoff_ms: Millis) -> f64 {
        // The rows are taken to be spread evenly over the file's time.
        let end_ms = self.newest_ms.saturating_add(1);
        let whole_ms = end_ms.saturating_sub(self.oldest_ms).max(1);
        let due_ms = end_ms.min(cutoff_ms).saturating_sub(self.oldest_ms.max(self.pruned_ms)).max(0);
        self.rows as f64 * due_ms as f64 / whole_ms as f64
    }
}

impl TableManifest {
    /// The table's shape, once for each source table that fills it.
    pub fn shapes(&self) -> impl Iterator<Item = Shape> {
        self.origins.iter().map(|origin| Shape {
            table: self.name.clone(),
            origin: origin.clone(),
            columns: self.columns.clone(),
            key: self.key.clone(),
            former_names: self.history.former_table_names().map(String::from).collect(),
            former_columns: self.history.former_columns(&self.columns),
            shaping: self.history.rules_of(&origin.topic).shaping,
            ..Shape::default()
        })
    }

    /// Whether this is the named table, one of its relatives, or its journal.
    pub fn is_in_family_of(&self, name: &str) -> bool {
        self.name == name
            || self.relatives.iter().any(|other| other == name)
            || (self.is_journal() && journal::subject_of(&self.name) == Some(name))
    }

    pub fn is_journal(&self) -> bool {
        self.origins.iter().any(|origin| origin.is_journal)
    }

    /// Whether its source has no key.
    pub fn is_keyless(&self) -> bool {
        self.key_names().eq([ROW_ID]) && !self.is_journal()
    }

    pub fn rules(&self, book: &RuleBook) -> Arc<Rules> {
        book.of_table(&self.name, self.history.former_table_names(), self.is_journal())
    }

    /// Fails unless a command has been given the rules under which this topic fills the table.
    pub fn check_rules(&self, topic: &str, book: &RuleBook) -> Result<()> {
        if self.rules(book).applied.shaping == self.history.rules_of(topic).shaping {
            return Ok(());
        }
        Err(Error::conflict(
            "its filter, masks, secret or history are not those of these properties",
            format!(
                "Give this command the controllers' --config or -X properties. To change them, run {}",
                table_command("refill", &[&self.name])
            ),
        ))
    }

    pub fn suspicions(&self) -> impl Iterator<Item = Suspicion> {
        self.suspicions.iter().filter_map(|(column, stored)| Suspicion::from_stored(column, stored))
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|&at| self.columns[at].name.as_str())
    }

    pub fn conformer(&self) -> Conformer<'_> {
        Conformer::new(&self.history, self.columns.clone(), &self.key)
    }

    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.origins.iter().map(|origin| origin.topic.as_str()).filter(|topic| !topic.is_empty())
    }
}

impl Manifest {
    /// Removes everything but a topic and its tables. Other topics that fill those tables, or their relatives, stay
    /// too, with their own tables, since a table is complete only with all of its sources. `None` keeps everything.
    pub fn narrow_to(&mut self, topic: Option<&str>) -> Result<()> {
        self.check_topic(topic)?;
        let Some(topic) = topic else { return Ok(()) };
        let mut topics = BTreeSet::from([topic.to_owned()]);
        let is_wanted = |table: &TableManifest, topics: &BTreeSet<String>| {
            table.topics().any(|topic| topics.contains(topic))
        };
        loop {
            let wanted = self.tables.iter().filter(|table| is_wanted(table, &topics));
            let relatives: BTreeSet<&String> = wanted.clone().flat_map(|table| &table.relatives).collect();
            let wanted = wanted.chain(self.tables.iter().filter(|table| relatives.contains(&table.name)));
            let sources: BTreeSet<String> =
                wanted.flat_map(TableManifest::topics).map(String::from).collect();
            if sources.is_subset(&topics) {
                break;
            }
            topics.extend(sources);
        }
        self.tables.retain(|table| is_wanted(table, &topics));
        self.keep_topics(&topics);
        Ok(())
    }

    /// Removes everything but a table, its relatives, its journal and the topics that fill them.
    pub fn narrow_to_table(&mut self, name: &str) {
        self.tables.retain(|table| table.is_in_family_of(name));
        let topics = self.tables.iter().flat_map(TableManifest::topics).map(String::from).collect();
        self.keep_topics(&topics);
    }

    /// Removes the other topics, and the files of the tables that have been removed.
    fn keep_topics(&mut self, topics: &BTreeSet<String>) {
        self.topics.retain(|name, _| topics.contains(name));
        for segment in &mut self.segments {
            segment.files.retain(|file| self.tables.iter().any(|table| table.name == file.table));
        }
        self.segments.retain(|segment| topics.contains(&segment.topic) || !segment.files.is_empty());
    }

    pub fn overrides(&self, topic: &str) -> BTreeMap<String, Override> {
        self.topics.get(topic).map(|record| record.ledger.overrides.clone()).unwrap_or_default()
    }

    pub fn check_topic(&self, topic: Option<&str>) -> Result<()> {
        match topic {
            Some(topic) if !self.topics.contains_key(topic) => Err(unknown(topic)),
            _ => Ok(()),
        }
    }

    /// The lost offsets of a segment's partition.
    pub fn lost_beside(&self, segment: &Archived) -> &[OffsetRange] {
        let record = self.topics.get(&segment.topic).filter(|record| record.ledger.log == segment.log);
        let ledger = record.and_then(|record| record.partitions.get(&segment.partition));
        ledger.map_or(&[], |ledger| &ledger.lost)
    }

    /// The offsets of a segment that are in the index, and that a rebuild would lack.
    pub fn applied_but_missed(&self, segment: &Archived) -> Vec<OffsetRange> {
        let lost = [&segment.lost, self.lost_beside(segment)].concat();
        segment.missed.iter().flat_map(|missed| missed.without(&lost)).collect()
    }

    /// The segments that account for a partition's offsets, in order.
    pub fn ranges_of(&self, log: TopicNumber, partition: i32) -> Vec<&Archived> {
        let mut own: Vec<_> = self
            .segments
            .iter()
            .filter(|segment| segment.is_of(log, partition) && !segment.is_supplement)
            .collect();
        own.sort_by_key(|segment| segment.range.from);
        own
    }
}

/// The ledger of a partition that has had exactly these segments applied, which must be in order. Offsets
/// between them become gaps, except for those that `was` records as lost.
pub fn restored(was: &PartitionLedger, segments: &[&Archived], now: Millis) -> PartitionLedger {
    let mut ledger = PartitionLedger {
        jumps: was.jumps,
        jump_request: was.jump_request,
        acknowledged: was.acknowledged.clone(),
        ..PartitionLedger::starting_at(was.start)
    };
    for segment in segments {
        let between = OffsetRange::new(ledger.head, segment.range.from);
        ledger.gaps.extend(between.without(&was.lost).into_iter().map(|skipped| Gap {
            skipped,
            next: skipped.from,
            opened_ms: now,
            advanced_ms: now,
            complete_ms: ledger.watermark_ms,
            ..Gap::default()
        }));
        let newest_ms = segment.files.iter().map(|file| file.newest_ms.min(was.watermark_ms));
        ledger.watermark_ms = newest_ms.fold(ledger.watermark_ms, Millis::max);
        ledger.head = segment.range.to;
        ledger.end = segment.range.to;
    }
    let lost = was.lost.iter().map(|lost| lost.within(OffsetRange::new(ledger.start, ledger.head)));
    ledger.lost = OffsetRange::joined(lost.chain(segments.iter().flat_map(|segment| segment.missed.clone())));
    ledger.segments = segments.len() as i64;
    ledger.archived = segments.len() as i64;
    ledger
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Offset;

    fn segment(from: i64, to: i64) -> Archived {
        Archived { range: OffsetRange::of(from, to), ..Archived::default() }
    }

    #[test]
    fn what_is_neither_archived_nor_lost_is_read_again() {
        let was = PartitionLedger {
            head: Offset(100),
            lost: vec![OffsetRange::of(20, 25), OffsetRange::of(90, 95)],
            ..PartitionLedger::starting_at(Offset(5))
        };
        let last = Archived { missed: vec![OffsetRange::of(30, 33)], ..segment(30, 80) };
        let ledger = restored(&was, &[&segment(10, 15), &last], 0);
        let gaps: Vec<_> = ledger.gaps.iter().map(|gap| gap.remaining()).collect();
        assert_eq!(ledger.head, Offset(80));
        assert_eq!(gaps, [OffsetRange::of(5, 10), OffsetRange::of(15, 20), OffsetRange::of(25, 30)]);
        assert_eq!(ledger.lost, [OffsetRange::of(20, 25), OffsetRange::of(30, 33)]);
    }

    /// The segments of a rebuilt index list nothing as missed, so only its ledger knows what they lack.
    #[test]
    fn a_loss_inside_a_segment_is_still_known_after_a_second_rebuild() {
        let expired = Archived { missed: vec![OffsetRange::of(0, 4)], ..segment(0, 10) };
        let first = restored(&PartitionLedger::default(), &[&expired], 0);
        assert_eq!(restored(&first, &[&segment(0, 10)], 0).lost, [OffsetRange::of(0, 4)]);
    }
}

//! Whether the ledger still knows all that the store's manifest does.
//!
//! A file leaves the ledger only by being retired, and stays retired until the store has a manifest without it.
//! So a file of the store's manifest that the ledger neither names nor has retired was deleted from the ledger
//! by hand, or taken back by a failover. To write the next manifest would then give that file up for good.

use std::collections::{BTreeMap, HashSet};

use super::manifest::{Archived, Manifest};
use crate::model::{Millis, OffsetRange};

/// Something that the store's manifest has, and the ledger lacks.
#[derive(Debug, PartialEq)]
pub enum Loss<'a> {
    /// By its path.
    File(&'a str),
    /// The catalog's entry for a table that has files.
    Table(&'a str),
}

/// `ledger` and `retired` are from one snapshot, taken after `stored` was read.
pub fn first_loss<'a>(
    stored: &'a Manifest,
    ledger: &Manifest,
    retired: &BTreeMap<String, Millis>,
) -> Option<Loss<'a>> {
    let named: HashSet<&str> =
        ledger.segments.iter().flat_map(|segment| &segment.files).map(|file| file.path.as_str()).collect();
    let mut lost_tables: HashSet<&str> = stored.tables.iter().map(|table| table.name.as_str()).collect();
    for table in &ledger.tables {
        for name in table.history.former_table_names().chain([table.name.as_str()]) {
            lost_tables.remove(name);
        }
    }
    for segment in &stored.segments {
        for file in &segment.files {
            if named.contains(file.path.as_str()) {
                if lost_tables.contains(file.table.as_str()) {
                    return Some(Loss::Table(&file.table));
                }
            } else if !retired.contains_key(&file.path) && !is_archived_again(segment, ledger) {
                return Some(Loss::File(&file.path));
            }
        }
    }
    None
}

/// After a failover, what was taken back is read from Kafka and archived again, in other files.
fn is_archived_again(segment: &Archived, ledger: &Manifest) -> bool {
    let others = ledger.ranges_of(segment.log, segment.partition);
    let mut held: Vec<OffsetRange> =
        others.iter().flat_map(|other| other.range.without(&other.missed)).collect();
    held.extend(&segment.missed);
    !segment.has_supplement && segment.range.without(&held).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::archive::manifest::{SegmentFile, TableManifest};

    fn segment(path: &str, from: i64, to: i64) -> Archived {
        let file = SegmentFile { path: path.into(), table: "t".into(), ..SegmentFile::default() };
        Archived { range: OffsetRange::of(from, to), files: vec![file], ..Archived::default() }
    }

    fn manifest(segments: &[Archived]) -> Manifest {
        let table = TableManifest { name: "t".into(), ..TableManifest::default() };
        Manifest { tables: vec![table], segments: segments.to_vec(), ..Manifest::default() }
    }

    #[test]
    fn a_file_may_go_once_it_is_retired_or_its_offsets_are_archived_again() {
        let stored = manifest(&[segment("a", 0, 10)]);
        let loss = |segments: &[Archived]| first_loss(&stored, &manifest(segments), &BTreeMap::new());
        assert_eq!(loss(&[segment("a", 0, 10)]), None);
        assert_eq!(loss(&[segment("b", 0, 4), segment("c", 4, 12)]), None);
        assert_eq!(loss(&[segment("b", 0, 4)]), Some(Loss::File("a")));
        let expired = Archived { missed: vec![OffsetRange::of(0, 1)], ..segment("b", 0, 10) };
        assert_eq!(loss(&[expired]), Some(Loss::File("a")));
        assert_eq!(first_loss(&stored, &manifest(&[]), &[("a".into(), 1)].into()), None);
    }

    #[test]
    fn kafka_cannot_bring_back_a_supplement_or_a_table() {
        let stored = manifest(&[Archived { has_supplement: true, ..segment("a", 0, 10) }]);
        let ledger = manifest(&[segment("b", 0, 10)]);
        assert_eq!(first_loss(&stored, &ledger, &BTreeMap::new()), Some(Loss::File("a")));
        let ledger = Manifest { tables: Vec::new(), ..stored.clone() };
        assert_eq!(first_loss(&stored, &ledger, &BTreeMap::new()), Some(Loss::Table("t")));
    }
}

//! Every committed change is in the manifest's files once, unless it is reported as lost or not archived, or it has
//! expired and a rebuild does not need it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use super::History;
use crate::orders::log::Change;
use crate::orders::observe::holds;
use crate::verdict::Verdict;

pub fn check(history: &History, verdict: &mut Verdict) {
    let mut copies = count_copies(&history.store);
    let in_table = changes_in_table(history);
    let mut archived = Vec::new();
    let mut expired = Vec::new();
    for (partition, ledger) in history.last() {
        for change in &history.log[partition] {
            let offset = change.offset;
            let is_excused = holds(&ledger.lost, offset) || holds(&ledger.not_archived, offset);
            let is_old = history.expired_ms.is_some_and(|expired_ms| change.timestamp_ms < expired_ms);
            match copies.remove(&(*partition, offset)).unwrap_or(0) {
                0 if is_excused => {}
                0 if is_old && !in_table.contains(&change.seq) => expired.push(change),
                1 if !is_excused => archived.push(change),
                count => verdict.violations.push(format!("archive: {change:?} is there {count} times")),
            }
        }
    }
    verdict.require(copies.is_empty(), || {
        format!("archive: {:?} was never committed", copies.first_key_value())
    });
    verdict.count("changes archived", archived.len() as u64);
    if history.expired_ms.is_some() {
        verdict.require(!expired.is_empty(), || "archive: no change has expired".into());
        verdict.count("changes expired", expired.len() as u64);
        check_no_row_returns(&archived, &expired, verdict);
    }
}

/// The `seq` of each change that gave a row one of its final values.
fn changes_in_table(history: &History) -> HashSet<i64> {
    let values = history.table.iter().flat_map(|row| row.split('|').skip(1));
    values.filter(|value| *value != "NULL").map(|value| value.parse().unwrap()).collect()
}

/// A delete may expire only together with what it hides, or a rebuild would bring the row back.
fn check_no_row_returns(archived: &[&Change], expired: &[&Change], verdict: &mut Verdict) {
    // The key `None` stands for truncates.
    let mut last_expired_delete = HashMap::<Option<i64>, i64>::new();
    for delete in expired.iter().filter(|change| change.is_delete) {
        let last = last_expired_delete.entry(delete.id).or_default();
        *last = delete.seq.max(*last);
    }
    for change in archived.iter().filter(|change| !change.is_delete) {
        let deleted = last_expired_delete.get(&change.id).max(last_expired_delete.get(&None));
        verdict.require(deleted.is_none_or(|deleted| *deleted < change.seq), || {
            format!("archive: {change:?} is there, but change {deleted:?}, which deleted its row, is not")
        });
    }
}

/// How often each partition and offset is in the files of the newest manifest.
fn count_copies(store: &Path) -> BTreeMap<(i32, i64), u32> {
    let folder = last_in(store);
    let manifest = std::fs::read(last_in(&folder.join("manifests"))).unwrap();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap();
    let segments = manifest["segments"].as_array().unwrap();
    let mut copies = BTreeMap::new();
    for file in segments.iter().flat_map(|segment| segment["files"].as_array().unwrap()) {
        let file = File::open(folder.join(file["path"].as_str().unwrap())).unwrap();
        let reader = SerializedFileReader::new(file).unwrap();
        for row in reader.get_row_iter(None).unwrap().map(Result::unwrap) {
            let number = |wanted: &str| {
                let (_, value) = row.get_column_iter().find(|(name, _)| *name == wanted).unwrap();
                value.to_string().parse::<i64>().unwrap()
            };
            *copies.entry((number("_freshet_partition") as i32, number("_freshet_offset"))).or_default() += 1;
        }
    }
    copies
}

/// The folder or JSON file whose name sorts last.
fn last_in(folder: &Path) -> PathBuf {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_json = |path: &Path| path.extension().is_some_and(|ending| ending == "json");
    paths.filter(|path| path.is_dir() || is_json(path)).max().unwrap()
}

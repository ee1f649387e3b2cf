//! Every committed change is in the manifest's files once, unless it is reported as lost or not archived.

use std::collections::BTreeMap;
use std::fs::File;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use super::History;
use crate::orders::observe::holds;
use crate::verdict::Verdict;

pub fn check(history: &History, verdict: &mut Verdict) {
    let last_in = |folder: &std::path::Path| {
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.is_dir() || path.extension().is_some_and(|ending| ending == "json"))
            .max()
            .unwrap()
    };
    let folder = last_in(&history.store);
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(last_in(&folder.join("manifests"))).unwrap()).unwrap();
    let mut copies: BTreeMap<(i32, i64), u32> = BTreeMap::new();
    for file in manifest["segments"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|segment| segment["files"].as_array().unwrap())
    {
        let reader =
            SerializedFileReader::new(File::open(folder.join(file["path"].as_str().unwrap())).unwrap())
                .unwrap();
        for row in reader.get_row_iter(None).unwrap().map(Result::unwrap) {
            let [partition, offset] = ["_freshet_partition", "_freshet_offset"].map(|wanted| {
                row.get_column_iter()
                    .find(|(name, _)| *name == wanted)
                    .unwrap()
                    .1
                    .to_string()
                    .parse::<i64>()
                    .unwrap()
            });
            *copies.entry((partition as i32, offset)).or_default() += 1;
        }
    }
    for (partition, ledger) in history.last() {
        for offset in history.log[partition].iter().map(|change| change.offset) {
            let is_excused = holds(&ledger.lost, offset) || holds(&ledger.not_archived, offset);
            let count = copies.remove(&(*partition, offset)).unwrap_or(0);
            verdict.require(count == u32::from(!is_excused), || {
                format!("archive: {partition}:{offset} is there {count} times")
            });
            verdict.count("changes archived", count.into());
        }
    }
    verdict.require(copies.is_empty(), || {
        format!("archive: {:?} was never committed", copies.first_key_value())
    });
}

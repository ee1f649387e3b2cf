//! Manifests. Each has its revision in its name, so a slow writer cannot undo a newer one.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::Archive;
use crate::index::{Counter, Index};
use crate::model::{Error, Result, Version};
use crate::policy::archive::manifest::{Archived, FORMAT, Manifest};
use crate::segment::Store;
use crate::telemetry::now_ms;

const FOLDER: &str = "manifests";
/// The one before the newest stays, for a reader that listed the folder a moment ago.
const KEPT: usize = 2;

impl Archive {
    /// Brings the store's manifest up to the ledger.
    pub fn publish(&self, index: &mut Index) -> Result<()> {
        let (mut known, revision) =
            (self.store.list(FOLDER)?, index.read(|tx| tx.ledger().counters().get(Counter::Archive))?);
        match known.last().and_then(|path| revision_in(path)).unwrap_or(0).cmp(&revision) {
            Ordering::Less => {}
            Ordering::Equal => return Ok(()),
            Ordering::Greater => {
                return Err(Error::usage(
                    format!(
                        "{} is ahead of the ledger, as it is for a copy or an older backup of the index",
                        self.store.name()
                    ),
                    "For a backup that replaces the index, run `freshet rebuild`. Give a copy a segment.store of its own, and run `freshet compact --start-over`",
                ));
            }
        }
        let manifest = index.read(|tx| tx.ledger().manifest(now_ms()))?;
        index.make_durable()?;
        self.store
            .put(&path(manifest.revision), serde_json::to_vec(&manifest).expect("it has only string keys"))?;
        known.truncate(known.len().saturating_sub(KEPT - 1));
        known.iter().try_for_each(|old| self.store.delete(old))
    }
}

fn path(revision: i64) -> String {
    format!("{FOLDER}/{revision:012}.json")
}

fn revision_in(path: &str) -> Option<i64> {
    path.strip_suffix(".json")?.rsplit('/').next()?.parse().ok()
}

pub fn newest_revision(store: &Store) -> Result<Option<i64>> {
    Ok(store.list(FOLDER)?.last().and_then(|path| revision_in(path)))
}

/// The newest manifest in an index's folder.
pub fn newest(store: &Store) -> Result<Option<Manifest>> {
    let Some(path) = store.list(FOLDER)?.pop() else { return Ok(None) };
    let damaged = |error| {
        Error::conflict(error, "Delete it, and the one before it is used")
            .at(format!("{}/{path}", store.name()))
    };
    let json: serde_json::Value =
        serde_json::from_reader(std::io::BufReader::new(store.fetch(&path)?)).map_err(damaged)?;
    if let Some(format) = json["format"].as_u64().filter(|format| *format > FORMAT.into()) {
        let cause = format!("the archive has format {format}, and this release reads up to {FORMAT}");
        return Err(Error::conflict(cause, "Run the newer release of Freshet that wrote it").at(store.name()));
    }
    serde_json::from_value(json).map_err(damaged)
}

/// With no index to say which folder is meant: the one that has all that the others have.
pub fn find(store: &Store, topic: Option<&str>) -> Result<Manifest> {
    let mut all = Vec::new();
    for folder in store.folders()? {
        let has_topic = |manifest: &Manifest| {
            manifest.segments.iter().any(|segment| topic.is_none_or(|topic| segment.topic == topic))
        };
        all.extend(
            newest(&store.within(&folder))?
                .filter(has_topic)
                .map(|manifest| Manifest { index: folder, ..manifest }),
        );
    }
    all.sort_by_key(|manifest| manifest.written_ms);
    if let Some(best) = all.iter().rposition(|best| all.iter().all(|other| includes(best, other, topic))) {
        return Ok(all.swap_remove(best));
    }
    if !all.is_empty() {
        let ids = Vec::from_iter(all.iter().map(|manifest| manifest.index.as_str())).join(", ");
        return Err(Error::usage(
            format!("it holds the archives of several indexes, from the oldest: {ids}"),
            "Choose one with --archive",
        )
        .at(store.name()));
    }
    let nothing =
        format!("it holds no archive{}", topic.map_or(String::new(), |topic| format!(" of {topic}")));
    Err(Error::conflict(nothing, "Set segment.store to the one that the controllers used").at(store.name()))
}

fn includes(one: &Manifest, other: &Manifest, topic: Option<&str>) -> bool {
    let reach = |manifest: &Manifest| {
        let mut ends = BTreeMap::new();
        let is_load = |segment: &Archived| segment.log == Version::LOAD_LOG;
        for segment in &manifest.segments {
            if is_load(segment) || topic.is_none_or(|topic| segment.topic == topic) {
                // Two indexes may give different loads the same number, and only their times tell them apart.
                let times = segment.files.iter().filter(|_| is_load(segment)).map(|file| file.newest_ms);
                let end = ends.entry((segment.log, segment.partition)).or_default();
                *end = (segment.range.to, times.max()).max(*end);
            }
        }
        ends
    };
    let ours = reach(one);
    one.lineage == other.lineage
        && reach(other).iter().all(|(place, theirs)| {
            ours.get(place).is_some_and(|ours| {
                if place.0 == Version::LOAD_LOG { ours == theirs } else { ours >= theirs }
            })
        })
}

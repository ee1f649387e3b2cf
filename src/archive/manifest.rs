//! Manifests in the store. Each has its revision in its name, so a slow writer cannot undo a newer one.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::model::{Error, Millis, Offset, Result, TopicNumber, Version};
use crate::policy::archive::manifest::{MANIFEST_FORMAT, Manifest};
use crate::segment::{Store, check_format};

pub const FOLDER: &str = "manifests";

/// Adds a manifest to an index's folder. The one before it stays, for a reader that listed the folder a moment
/// ago, and older ones are deleted.
pub fn put(store: &Store, manifest: &Manifest) -> Result<()> {
    let path = format!("{FOLDER}/{:012}.json", manifest.revision);
    let mut older = store.list(FOLDER)?;
    older.retain(|other| *other < path);
    older.pop();
    store
        .put(&path, serde_json::to_vec(manifest).expect("its maps have only strings and numbers for keys"))?;
    for old in &older {
        store.delete(old)?;
    }
    Ok(())
}

pub fn newest_revision(store: &Store) -> Result<Option<i64>> {
    let revision_in = |path: &String| path.strip_suffix(".json")?.rsplit('/').next()?.parse().ok();
    Ok(store.list(FOLDER)?.last().and_then(revision_in))
}

/// The newest manifest in the folder of the index with this id.
pub fn newest(store: &Store, index: &str) -> Result<Option<Manifest>> {
    let manifest = newest_in(&store.within(index))?;
    // Files are found by the folder's name, which a person may have changed.
    Ok(manifest.map(|manifest| Manifest { index: index.to_owned(), ..manifest }))
}

/// `store` is one index's folder.
pub fn newest_in(store: &Store) -> Result<Option<Manifest>> {
    let Some(path) = store.list(FOLDER)?.pop() else { return Ok(None) };
    let unreadable = |error| {
        Error::conflict(error, "Delete it, and the one before it is used")
            .at(format!("{}/{path}", store.name()))
    };
    let json: serde_json::Value =
        serde_json::from_reader(std::io::BufReader::new(store.fetch(&path)?)).map_err(unreadable)?;
    check_format(&json, "the archive", MANIFEST_FORMAT).map_err(|error| error.at(store.name()))?;
    serde_json::from_value(json).map(Some).map_err(unreadable)
}

/// Chooses a folder when no index says which is meant, and returns its manifest. That is the folder whose archive
/// includes all the others.
pub fn find(store: &Store, topic: Option<&str>) -> Result<Manifest> {
    let mut all = Vec::new();
    for folder in store.folders()? {
        if let Some(manifest) = newest(store, &folder)?
            && manifest.segments.iter().any(|segment| topic.is_none_or(|topic| segment.topic == topic))
        {
            all.push(manifest);
        }
    }
    if all.is_empty() {
        let cause =
            format!("it holds no archive{}", topic.map_or(String::new(), |topic| format!(" of {topic}")));
        return Err(
            Error::conflict(cause, "Set segment.store to the one that the controllers used").at(store.name())
        );
    }
    all.sort_by_key(|manifest| manifest.written_ms);
    if let Some(best) = all.iter().rposition(|best| all.iter().all(|other| includes(best, other, topic))) {
        return Ok(all.swap_remove(best));
    }
    let ids = all.iter().map(|manifest| &manifest.index).join(", ");
    let cause = format!("it holds the archives of several indexes, from the oldest: {ids}");
    Err(Error::usage(cause, "Choose one with --archive").at(store.name()))
}

/// How far an archive goes in one partition.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Reach {
    end: Offset,
    /// The time of the newest change, for loads only. Two indexes may give different loads the same number, and only
    /// this tells them apart.
    newest_ms: Option<Millis>,
}

fn includes(one: &Manifest, other: &Manifest, topic: Option<&str>) -> bool {
    let ours = reaches(one, topic);
    let is_included = |(&(number, partition), theirs): (&(TopicNumber, i32), &Reach)| {
        let Some(ours) = ours.get(&(number, partition)) else { return false };
        if number == Version::LOAD_LOG { ours == theirs } else { ours >= theirs }
    };
    one.lineage == other.lineage && reaches(other, topic).iter().all(is_included)
}

fn reaches(manifest: &Manifest, topic: Option<&str>) -> BTreeMap<(TopicNumber, i32), Reach> {
    let mut reaches: BTreeMap<_, Reach> = BTreeMap::new();
    for segment in &manifest.segments {
        let mut reach = Reach { end: segment.range.to, newest_ms: None };
        if segment.log == Version::LOAD_LOG {
            reach.newest_ms = segment.files.iter().map(|file| file.newest_ms).max();
        } else if topic.is_some_and(|topic| segment.topic != topic) {
            continue;
        }
        let furthest = reaches.entry((segment.log, segment.partition)).or_default();
        *furthest = reach.max(*furthest);
    }
    reaches
}

//! Brings the store's manifest up to the ledger, unless that would lose what only the store still knows.

use super::manifest;
use crate::index::Index;
use crate::model::{Error, ErrorKind, Result};
use crate::policy::archive::loss::{Loss, first_loss};
use crate::policy::archive::manifest::Manifest;
use crate::segment::Store;
use crate::telemetry::now_ms;

/// The ledger as a manifest, which has been checked against the store's.
pub struct Checked {
    pub manifest: Manifest,
    is_published: bool,
}

/// Here and below, `store` is the index's own folder.
pub fn publish(store: &Store, index: &mut Index) -> Result<()> {
    let checked = check(store, index)?;
    if checked.is_published { Ok(()) } else { put(store, index, &checked.manifest) }
}

/// For a command that has just given up the files of the store's manifest on purpose, or copied them.
pub fn replace(store: &Store, index: &mut Index) -> Result<()> {
    let manifest = index.read(|tx| tx.ledger().manifest(now_ms()))?;
    put(store, index, &manifest)
}

fn put(store: &Store, index: &Index, manifest: &Manifest) -> Result<()> {
    index.make_durable()?;
    manifest::put(store, manifest)
}

/// Fails if the ledger is damaged, is behind the store, or lacks something that the store's manifest has.
pub fn check(store: &Store, index: &mut Index) -> Result<Checked> {
    loop {
        let stored = manifest::newest_in(store)?.unwrap_or_default();
        let (manifest, retired) =
            index.read(|tx| Ok((tx.ledger().manifest(now_ms())?, tx.ledger().archive().retired()?)))?;
        if stored.revision > manifest.revision {
            return Err(ahead_of_ledger(store));
        }
        let Some(loss) = first_loss(&stored, &manifest, &retired) else {
            return Ok(Checked { is_published: stored.revision == manifest.revision, manifest });
        };
        // Otherwise someone has published since, and may then have swept the file.
        if manifest::newest_revision(store)? <= Some(stored.revision) {
            return Err(lost(store, &loss));
        }
    }
}

/// Turns the errors that a person must see to, and that only hold the manifest back, into a warning.
pub fn warn_of_damage(published: Result<()>) -> Result<()> {
    match published {
        Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Conflict) => {
            tracing::warn!("no manifest is written: {error}");
            Ok(())
        }
        published => published,
    }
}

fn ahead_of_ledger(store: &Store) -> Error {
    Error::usage(
        format!(
            "{} is ahead of the ledger, as it is for a copy or an older backup of the index",
            store.name()
        ),
        "For a backup that replaces the index, run `freshet rebuild`. Give a copy a segment.store of its own, and \
         run `freshet compact --start-over`",
    )
}

fn lost(store: &Store, loss: &Loss<'_>) -> Error {
    let what = match loss {
        Loss::File(path) => format!("_freshet_archive lacks the file {path}"),
        Loss::Table(name) => format!("_freshet_tables lacks table {name}"),
    };
    Error::damaged(
        format!("{what}, which the store's manifest has"),
        format!(
            "Make a new index from the store with `freshet rebuild --into URL`. To do without what the ledger \
             lacks, delete the folder {}/{}",
            store.name(),
            manifest::FOLDER
        ),
    )
}

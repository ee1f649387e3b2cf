//! Makes tables from the archive.
//!
//! It is all one transaction, through the same write path as the lanes, so readers see the old rows until
//! they see all the new ones. If the index's own ledger knows all that the store's manifest does, that ledger stays and
//! the tables are made *in place*. Otherwise the ledger is *restored* too, from a manifest in the store.

mod fill;
mod in_place;
mod request;
mod restore;

use std::sync::Arc;
use std::time::Duration;

use self::fill::Filler;
pub use self::request::Rebuild;
use super::folder::{Archive, no_store};
use super::manifest;
use super::publish::{self, warn_of_damage};
use crate::config::Config;
use crate::index::{Counter, Index, Transaction, lock_for_controller};
use crate::model::{Error, ErrorKind, Result};
use crate::policy::archive::manifest::Manifest;
use crate::segment::Store;
use crate::telemetry::now_ms;

/// Long enough for the writers' transactions to end.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Rebuilt {
    pub tables: Vec<String>,
    pub changes: u64,
    /// Some topics are applied in whole transactions, and the restored offsets may lie in the middle of one.
    pub has_left_cut: bool,
    /// Set if the tables are in another index than the archive's own.
    pub copied: Option<Copied>,
}

/// The folders in the store that the files were copied between.
pub struct Copied {
    pub from: String,
    pub to: String,
}

/// The manifest to rebuild from, which is either made from the ledger or read from the store.
struct Source {
    manifest: Manifest,
    is_from_ledger: bool,
}

pub fn rebuild(config: &Arc<Config>, request: &Rebuild<'_>) -> Result<Rebuilt> {
    let store = Store::open(config.settings.store.as_ref().ok_or_else(no_store)?)?;
    let Source { mut manifest, is_from_ledger } = choose_source(config, request, &store)?;
    manifest.narrow_to(request.topic)?;

    let target = request.into.as_ref().unwrap_or(&config.settings.index_url);
    let _sole_writer = lock_for_controller(target)?;
    let mut index =
        Index::new(target, None).with_cache(config.settings.budget).with_lock_timeout(LOCK_TIMEOUT);
    let identity = index.initialise(now_ms())?;
    let archive = Archive::of(config, &identity)?.ok_or_else(no_store)?;
    archive.check_mark(&mut index, "")?;

    let is_own_archive = identity.id == manifest.index;
    let is_in_place = is_from_ledger && is_own_archive;
    let folder = store.within(&manifest.index);
    let copied = Copied { from: folder.name().to_owned(), to: archive.store.name().to_owned() };
    let filler = Filler { config, store: Some(folder), request };
    let changes = index.transact(|tx| {
        if is_in_place {
            in_place::rebuild(tx, &filler, &manifest)
        } else {
            restore::restore(tx, &filler, &manifest, &archive.store)
        }
    })?;
    if is_own_archive && !is_from_ledger {
        warn_of_damage(publish::replace(&archive.store, &mut index))?;
    } else {
        archive.publish_or_warn(&mut index)?;
    }
    let is_grouped = |name: &String| config.topic_in(&manifest, name).transaction_topic.is_some();
    let has_left_cut = !is_in_place && manifest.topics.keys().any(is_grouped);
    let filled = manifest.tables.into_iter().filter(|table| !table.origins.is_empty());
    Ok(Rebuilt {
        tables: filled.map(|table| table.name).collect(),
        has_left_cut,
        changes,
        copied: if is_own_archive { None } else { Some(copied) },
    })
}

/// Makes the request's table again in place, within a transaction of the caller's. With no archive, all of it comes
/// from Kafka. Returns how many changes were written.
pub fn refill(
    tx: &mut Transaction<'_>,
    config: &Arc<Config>,
    archive: Option<&Archive>,
    request: &Rebuild<'_>,
) -> Result<u64> {
    let mut planned = tx.ledger().manifest(now_ms())?;
    request.narrow(&mut planned)?;
    let filler = Filler { config, store: archive.map(|archive| archive.store.clone()), request };
    in_place::rebuild(tx, &filler, &planned)
}

/// Fails as [`refill`] would for what the ledger knows to be missing. Nothing is changed.
pub fn plan_refill(tx: &mut Transaction<'_>, config: &Config, request: &Rebuild<'_>) -> Result<()> {
    let (manifest, _) = in_place::check(tx, config, request)?;
    manifest.tables.iter().try_for_each(|table| fill::check_archived(table, request))
}

fn choose_source(config: &Config, request: &Rebuild<'_>, store: &Store) -> Result<Source> {
    if let Some(own) = own_source(config, request, store)? {
        return Ok(own);
    }
    match request.archive {
        Some(id) => source_in_folder(store, id),
        None => Ok(Source { manifest: manifest::find(store, request.topic)?, is_from_ledger: false }),
    }
}

fn source_in_folder(store: &Store, id: &str) -> Result<Source> {
    let absent = || Error::usage(format!("{} has no archive {id}", store.name()), "Name one of its folders");
    Ok(Source { manifest: manifest::newest(store, id)?.ok_or_else(absent)?, is_from_ledger: false })
}

/// The best manifest for the index at `index.url`. `None` if there is no such index, or its archive is not the one
/// that is meant.
fn own_source(config: &Config, request: &Rebuild<'_>, store: &Store) -> Result<Option<Source>> {
    let url = &config.settings.index_url;
    // A rebuild into another database can do without this ledger, if it is unreachable or damaged.
    let do_without = |error: Error| {
        if request.into.as_ref().is_none_or(|target| target == url) {
            return Err(error);
        }
        tracing::warn!("going by the store alone: {error}");
        Ok(())
    };
    let mut index = Index::new(url, None);
    let id = match index.has_ledger() {
        Ok(true) => index.initialise(now_ms())?.id,
        Ok(false) => return Ok(None),
        Err(error) => return do_without(error).map(|()| None),
    };
    let folder = store.within(&id);
    let stored = manifest::newest_revision(&folder)?;
    let (revision, tables) =
        index.read(|tx| Ok((tx.ledger().counters().get(Counter::Archive)?, tx.ledger().catalog().all()?)))?;
    let has_archive =
        !tables.is_empty() || manifest::newest_in(&folder)?.is_some_and(|own| !own.tables.is_empty());
    if !request.archive.map_or(has_archive, |chosen| chosen == id) {
        return Ok(None);
    }
    // An index that was restored from a backup knows less of its archive than the store does.
    if stored > Some(revision) {
        return source_in_folder(store, &id).map(Some);
    }
    match publish::check(&folder, &mut index) {
        Ok(checked) => Ok(Some(Source { manifest: checked.manifest, is_from_ledger: true })),
        Err(error) if error.kind == ErrorKind::Damaged => {
            do_without(error)?;
            source_in_folder(store, &id).map(Some)
        }
        Err(error) => Err(error),
    }
}

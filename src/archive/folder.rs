//! One index's folder in the store, and how files and manifests are put in it.

use std::sync::{Arc, OnceLock};

use super::files::new_path;
use super::publish::{self, warn_of_damage};
use crate::config::Config;
use crate::index::{Counter, Identity, Index, Transaction, new_id};
use crate::model::{Error, Millis, Result, Shaping, Tablet};
use crate::policy::archive::manifest::{Archived, EditedTables, SegmentFile, Uploaded};
use crate::policy::shaping::RuleBook;
use crate::segment::{Spool, SpoolFolder, Store, WriteLimits, Written};
use crate::telemetry::now_ms;

/// A file in this folder tells a controller that it sees the same store as the others.
const MARKS: &str = "marks";
/// A controller that marked the store this recently may not have recorded its presence yet.
const MARKING_MS: Millis = 10_000;

pub struct Archive {
    pub(super) config: Arc<Config>,
    /// This index's folder.
    pub(super) store: Store,
    index_id: String,
    spools: OnceLock<SpoolFolder>,
}

impl Archive {
    /// `None` with `segment.store=none`.
    pub fn of(config: &Arc<Config>, identity: &Identity) -> Result<Option<Self>> {
        let Some(settings) = &config.settings.store else { return Ok(None) };
        Ok(Some(Self {
            config: config.clone(),
            store: Store::open(settings)?.within(&identity.id),
            index_id: identity.id.clone(),
            spools: OnceLock::new(),
        }))
    }

    /// For a command that needs an archive. It fails with `segment.store=none`.
    pub fn open(config: &Arc<Config>, index: &mut Index) -> Result<Self> {
        Self::of(config, &open_ledger(config, index)?)?.ok_or_else(no_store)
    }

    /// Call this before adding anything to the archive. `controller` is the caller's id, or empty in a command.
    pub fn attach(&self, index: &mut Index, controller: &str) -> Result<()> {
        self.check_mark(index, controller)?;
        self.publish_or_warn(index)
    }

    /// Brings the store's manifest up to the ledger. It fails as `Damaged` while any part of the ledger is.
    pub fn publish(&self, index: &mut Index) -> Result<()> {
        publish::publish(&self.store, index)
    }

    /// Publishes after work that stays valid even if the ledger is damaged elsewhere. Damage then only causes a
    /// warning, and the store keeps its last manifest.
    pub fn publish_or_warn(&self, index: &mut Index) -> Result<()> {
        warn_of_damage(self.publish(index))
    }

    /// Refuses a store other than the one that holds this index's files, or that its other controllers use.
    pub fn check_mark(&self, index: &mut Index, controller: &str) -> Result<()> {
        if self.is_marked()? {
            return Ok(());
        }
        index.transact(|tx| {
            // Under this lock, the second of two controllers that start at once sees the first one's mark.
            tx.ledger().counters().lock()?;
            let now = now_ms();
            if has_a_store(tx, controller, now)? && !self.is_marked()? {
                return Err(Error::usage(
                    format!(
                        "{} is not where this index's other controllers, or its earlier runs, keep segments",
                        self.store.name()
                    ),
                    "Give them all one segment.store: a shared volume, or S3. If the files are gone for good, run \
                     `freshet compact --start-over`",
                ));
            }
            self.mark()?;
            tx.ledger().counters().raise(Counter::MarkedMs, now)
        })
    }

    fn is_marked(&self) -> Result<bool> {
        Ok(!self.store.list(MARKS)?.is_empty())
    }

    pub(super) fn mark(&self) -> Result<()> {
        self.store.put(&format!("{MARKS}/{}", self.index_id), Vec::new())
    }

    /// A temporary file in which changes wait to become a segment.
    pub fn spool(&self) -> Result<Spool> {
        self.spool_folder()?.spool()
    }

    pub(super) fn spool_folder(&self) -> Result<&SpoolFolder> {
        if let Some(folder) = self.spools.get() {
            return Ok(folder);
        }
        let folder = SpoolFolder::new()?;
        Ok(self.spools.get_or_init(|| folder))
    }

    /// Puts a spool's changes in the store, as the files of `segment`. The ledger does not name them yet.
    pub fn upload(
        &self,
        mut segment: Archived,
        spool: &mut Spool,
        edited: &EditedTables,
    ) -> Result<Uploaded> {
        let began_ms = now_ms();
        let erase = |tablet: Tablet| {
            let table = edited.find(&segment.topic, &tablet.shape().table);
            table.and_then(|table| table.conformer().erased(&tablet)).unwrap_or_else(|| vec![tablet])
        };
        let mut files = Vec::new();
        for mut written in spool.encode(self.write_limits(), self.spool_folder()?, &erase)? {
            if let Some(table) = edited.find(&segment.topic, &written.entry.table) {
                written.entry.table.clone_from(&table.name);
            }
            files.push(self.put(&segment, written)?);
        }
        segment.id = new_id();
        segment.files = files;
        Ok(Uploaded { segment, began_ms, edits: edited.revision })
    }

    /// Uploads changes that reach the index outside any lane, such as those of a dump.
    pub fn upload_supplement(
        &self,
        index: &mut Index,
        segment: Archived,
        tablets: &[Tablet],
    ) -> Result<Uploaded> {
        let mut spool = self.spool()?;
        spool.push_all(tablets)?;
        let edited = index.read(|tx| tx.ledger().catalog().edited())?;
        self.upload(segment.as_supplement(), &mut spool, &edited)
    }

    /// Whether a spool of a topic's changes was decoded under the rules that the topic has now.
    pub fn is_current(spool: &Spool, book: &RuleBook, edited: &EditedTables) -> bool {
        spool.shapes().all(|shape| {
            let rules = match edited.find(&shape.origin.topic, &shape.table) {
                Some(table) => table.rules(book),
                None => book.of_table(&shape.table, [].into_iter(), shape.origin.is_journal),
            };
            // Turning a journal off does not outdate a spool, since the journal has already been given its rows.
            let has_journal = rules.applied.shaping.has_journal || shape.shaping.has_journal;
            shape.shaping == Shaping { has_journal, ..rules.applied.shaping.clone() }
        })
    }

    pub(super) fn put(&self, segment: &Archived, written: Written) -> Result<SegmentFile> {
        let path = new_path(segment, &written.entry.table);
        self.store.upload(&path, written.open()?)?;
        Ok(SegmentFile { path, ..written.entry })
    }

    pub(super) fn write_limits(&self) -> WriteLimits {
        let settings = &self.config.settings;
        WriteLimits { group_bytes: settings.budget.row_group, batch_columns: settings.compaction_columns }
    }
}

/// Whether some store holds this index's files, or is in use by a controller other than this one.
fn has_a_store(tx: &mut Transaction<'_>, controller: &str, now: Millis) -> Result<bool> {
    let has_files = tx.ledger().archive().all()?.iter().any(|segment| !segment.files.is_empty());
    let controllers = tx.ledger().controllers().all()?;
    let has_peers = controllers.iter().any(|(id, presence)| id != controller && presence.is_live(now));
    let marked_ms = tx.ledger().counters().get(Counter::MarkedMs)?;
    Ok(has_files || (marked_ms > 0 && (has_peers || now - marked_ms < MARKING_MS)))
}

/// Fails if there is no ledger, where `Index::initialise` would create one.
pub fn open_ledger(config: &Config, index: &mut Index) -> Result<Identity> {
    if !index.has_ledger()? {
        let cause = format!("{} has no ledger", config.settings.index_url);
        return Err(Error::conflict(cause, "Give this command the controllers' --config or -X properties"));
    }
    index.initialise(now_ms())
}

pub fn no_store() -> Error {
    Error::usage(
        "there is no archive, since segment.store is none",
        "Set segment.store to the folder or bucket that the controllers use",
    )
}

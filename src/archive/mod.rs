//! The archive: sealed segments as files in a store, the ledger's account of them, and what is done
//! with them.
//!
//! A file is durable before the ledger names it, and the ledger before a manifest does. Each index has a
//! folder of its own in the store, so that none ever sweeps another's files.

mod baseline;
mod compact;
mod manifest;
mod rebuild;
mod reread;
mod seal;
mod sweep;
mod verify;

use std::sync::{Arc, OnceLock};

pub use self::compact::Compaction;
pub use self::rebuild::{Rebuild, rebuild};
pub use self::reread::{KnownTopic, Rereader};
pub use self::verify::{Difference, verify};
use crate::config::Config;
use crate::index::{Counter, Identity, Index, new_id};
use crate::model::{Error, ErrorKind, Millis, Result, Tablet};
use crate::policy::archive::manifest::{Archived, SegmentFile, Uploaded};
use crate::segment::{SegmentReader, Spool, SpoolFolder, Store, WriteLimits, Written};
use crate::telemetry::now_ms;

/// A file here tells a controller that it sees the same folder as the others.
const MARKS: &str = "marks";
const TABLES: &str = "tables";
/// A controller that marked the store this recently may not have noted its presence yet.
const MARKING_MS: Millis = 10_000;

pub struct Archive {
    config: Arc<Config>,
    /// This index's folder.
    store: Store,
    index_id: String,
    spools: OnceLock<SpoolFolder>,
}

impl Archive {
    /// `None` with `segment.store=none`.
    pub fn of(config: &Arc<Config>, identity: &Identity) -> Result<Option<Self>> {
        let store = config.settings.store.as_ref().map(Store::open).transpose()?;
        Ok(store.map(|store| Self {
            config: config.clone(),
            store: store.within(&identity.id),
            index_id: identity.id.clone(),
            spools: OnceLock::new(),
        }))
    }

    /// For a command that has nothing to do without one.
    pub fn open(config: &Arc<Config>, index: &mut Index) -> Result<Self> {
        Self::of(config, &open_ledger(config, index)?)?.ok_or_else(no_store)
    }

    /// To be called before anything is added. `controller` is the caller's own id, if it is one.
    pub fn attach(&self, index: &mut Index, controller: &str) -> Result<()> {
        self.check_mark(index, controller)?;
        match self.publish(index) {
            // The store keeps its last sound manifest, and other topics can be archived meanwhile.
            Err(error) if error.kind == ErrorKind::Damaged => Ok(()),
            published => published,
        }
    }

    /// Refuses a store that is not the one in which this index's files are, or its other controllers'.
    fn check_mark(&self, index: &mut Index, controller: &str) -> Result<()> {
        if self.is_marked()? {
            return Ok(());
        }
        // Under the lock, so that of two controllers that start at once the second sees the first's mark.
        index.transact(|tx| {
            tx.ledger().counters().lock()?;
            let (marked_ms, snapshot, now) = (tx.ledger().counters().get(Counter::MarkedMs)?, tx.ledger().view()?, now_ms());
            let has_peers = snapshot.controllers.keys().any(|id| id != controller && snapshot.is_live(id, now));
            let has_files = tx.ledger().archive().all()?.iter().any(|segment| !segment.files.is_empty());
            if !self.is_marked()? && (has_files || (marked_ms > 0 && (has_peers || now - marked_ms < MARKING_MS))) {
                return Err(Error::usage(
                    format!("{} is not where this index's other controllers, or its earlier runs, keep segments", self.store.name()),
                    "Give them all one segment.store: a shared volume, or S3. If the files are gone for good, run `freshet compact --start-over`",
                ));
            }
            self.mark().and_then(|()| tx.ledger().counters().raise(Counter::MarkedMs, now))
        })
    }

    fn is_marked(&self) -> Result<bool> {
        Ok(!self.store.list(MARKS)?.is_empty())
    }

    fn mark(&self) -> Result<()> {
        self.store.put(&format!("{MARKS}/{}", self.index_id), Vec::new())
    }

    pub fn spool(&self) -> Result<Spool> {
        match self.spools.get() {
            Some(folder) => folder.spool(),
            None => SpoolFolder::new().and_then(|folder| self.spools.get_or_init(|| folder).spool()),
        }
    }

    /// Puts a spool's changes in the store, as the files of `segment`.
    pub fn upload(&self, segment: Archived, spool: &mut Spool) -> Result<Uploaded> {
        let began_ms = now_ms();
        let files = spool.encode(self.write_limits())?.into_iter().map(|written| self.put(&segment, written));
        Ok(Uploaded {
            segment: Archived { id: new_id(), files: files.collect::<Result<_>>()?, ..segment.clone() },
            began_ms,
        })
    }

    /// For changes that reach the index outside any lane.
    pub fn upload_supplement(&self, segment: Archived, tablets: &[Tablet]) -> Result<Uploaded> {
        let mut spool = self.spool()?;
        spool.push_all(tablets)?;
        self.upload(Archived { is_supplement: true, has_supplement: true, ..segment }, &mut spool)
    }

    fn put(&self, segment: &Archived, Written { file, entry }: Written) -> Result<SegmentFile> {
        let path = new_path(segment, &entry.table);
        self.store.upload(&path, file).and(Ok(SegmentFile { path, ..entry }))
    }

    fn write_limits(&self) -> WriteLimits {
        let settings = &self.config.settings;
        WriteLimits { group_bytes: settings.budget.row_group, batch_columns: settings.compaction_columns }
    }
}

fn read_file(store: &Store, file: &SegmentFile) -> Result<SegmentReader> {
    store.fetch(&file.path).and_then(SegmentReader::open).map_err(|error| error.at(&file.path))
}

/// The name is for people, except that it ends with when it was given, by which an orphan is aged.
fn new_path(segment: &Archived, table: &str) -> String {
    let tame = |name: &str| {
        String::from_iter(
            name.chars()
                .take(100)
                .map(|char| if char.is_ascii_alphanumeric() || char == '-' { char } else { '_' }),
        )
    };
    let source = if segment.topic.is_empty() {
        "load".into()
    } else {
        format!("{}-{}-{}", tame(&segment.topic), segment.partition, segment.range.from)
    };
    format!("{TABLES}/{}/{source}-{:08x}-{}.parquet", tame(table), fastrand::u32(..), now_ms())
}

fn named_ms(path: &str) -> Option<Millis> {
    path.strip_suffix(".parquet")?.rsplit('-').next()?.parse().ok()
}

fn open_ledger(config: &Config, index: &mut Index) -> Result<Identity> {
    if !index.has_ledger()? {
        let cause = format!("{} has no ledger", config.settings.index_url);
        return Err(Error::conflict(cause, "Give this command the controllers' --config or -X properties"));
    }
    index.initialise(now_ms())
}

fn no_store() -> Error {
    Error::usage(
        "there is no archive, since segment.store is none",
        "Set segment.store to the folder or bucket that the controllers use",
    )
}

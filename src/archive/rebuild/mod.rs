//! Makes tables from the archive.
//!
//! It is all one transaction, through the same write path as the lanes, so readers see the old rows until
//! they see all the new ones.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use super::reread::{KnownTopic, Rereader};
use super::{Archive, manifest, new_path, no_store, read_file};
use crate::config::{Config, IndexUrl, TopicSettings};
use crate::index::{Counter, Index, Transaction, lock_for_controller, new_id};
use crate::model::{Error, OffsetRange, Op, Result, Tablet, Version};
use crate::policy::archive::manifest::{Archived, Manifest, TableManifest, restored};
use crate::policy::ledger::dead_letter::Fate;
use crate::policy::ledger::topic::{Partitions, TopicLedger};
use crate::policy::memory::budget::MAX_BATCH_RECORDS;
use crate::segment::{ScanLimits, Store, scan};
use crate::telemetry::now_ms;

pub struct Rebuild<'a> {
    pub topic: Option<&'a str>,
    pub into: Option<IndexUrl>,
    /// The id of the index whose archive is meant.
    pub archive: Option<&'a str>,
    /// Go on even if rows would be lost.
    pub is_forced: bool,
    /// Told how many changes are written, and of how many.
    pub progress: &'a dyn Fn(u64, u64),
}

pub struct Rebuilt {
    pub tables: Vec<String>,
    pub changes: u64,
    /// For another index than the archive's own: the folder that it was made from, and its own copy.
    pub copied: Option<(String, String)>,
}

/// Ranges that are applied but not archived, by topic.
type Tails = Vec<(KnownTopic, Vec<(i32, OffsetRange)>)>;

pub fn rebuild(config: &Arc<Config>, request: &Rebuild<'_>) -> Result<Rebuilt> {
    let own_url = &config.settings.index_url;
    let store = Store::open(config.settings.store.as_ref().ok_or_else(no_store)?)?;
    let target_url = request.into.as_ref().unwrap_or(own_url);
    let mut own = Index::new(own_url, None);
    let has_ledger = match own.has_ledger() {
        Err(error) if target_url != own_url => {
            tracing::warn!("going by the store alone: {error}");
            false
        }
        found => found?,
    };
    let known = has_ledger
        .then(|| own.initialise(now_ms()).and_then(|_| own.read(|tx| tx.ledger().manifest(now_ms()))))
        .transpose()?;
    let known =
        known.filter(|own| request.archive.map_or(!own.tables.is_empty(), |chosen| chosen == own.index));
    // An index that was restored from a backup knows less of its archive than the store does.
    let stored =
        known.as_ref().map(|own| manifest::newest_revision(&store.within(&own.index))).transpose()?.flatten();
    let behind = known.as_ref().filter(|own| stored > Some(own.revision)).map(|own| own.index.clone());
    let known = known.filter(|_| behind.is_none());
    let is_current = known.is_some();
    let mut manifest = match (known, request.archive.or(behind.as_deref())) {
        (Some(manifest), _) => manifest,
        (None, None) => manifest::find(&store, request.topic)?,
        (None, Some(id)) => {
            let absent =
                || Error::usage(format!("{} has no archive {id}", store.name()), "Name one of its folders");
            Manifest { index: id.to_owned(), ..manifest::newest(&store.within(id))?.ok_or_else(absent)? }
        }
    };
    manifest.narrow_to(request.topic)?;
    let _sole_writer = lock_for_controller(target_url)?;
    let mut index = Index::new(target_url, None)
        .with_cache(config.settings.budget)
        .with_lock_timeout(std::time::Duration::from_secs(60));
    let identity = index.initialise(now_ms())?;
    let archive = Archive::of(config, &identity)?.ok_or_else(no_store)?;
    let filler = Filler { config, source: store.within(&manifest.index), request };
    let is_in_place = is_current && identity.id == manifest.index;
    archive.check_mark(&mut index, "")?;
    let changes = index.transact(|tx| {
        if is_in_place {
            filler.in_place(tx, &manifest)
        } else {
            filler.restore(tx, &manifest, &archive.store)
        }
    })?;
    archive.publish(&mut index)?;
    let copied = (identity.id != manifest.index)
        .then(|| (filler.source.name().to_owned(), archive.store.name().to_owned()));
    Ok(Rebuilt { tables: manifest.tables.into_iter().map(|table| table.name).collect(), changes, copied })
}

struct Filler<'a> {
    config: &'a Arc<Config>,
    source: Store,
    request: &'a Rebuild<'a>,
}

impl Filler<'_> {
    /// The ledger stays as it is, so what the archive still lacks comes from Kafka and no row steps back.
    fn in_place(&self, tx: &mut Transaction<'_>, planned: &Manifest) -> Result<u64> {
        // The owners are fenced: one may be partway through a batch whose first rows are about to go.
        for record in planned.topics.values() {
            let mut ledgers = tx
                .ledger()
                .partitions()
                .lock(record.ledger.log, &Vec::from_iter(record.partitions.keys().copied()))?;
            ledgers
                .values_mut()
                .for_each(|ledger| (ledger.epoch, ledger.owner) = (ledger.epoch.next(), None));
            tx.ledger().partitions().store(record.ledger.log, &ledgers)?;
        }
        planned.tables.iter().try_for_each(|table| tx.schema().lock(&table.name))?;
        let mut manifest = tx.ledger().manifest(now_ms())?;
        manifest.narrow_to(self.request.topic)?;
        if let Some((segment, range)) =
            manifest.segments.iter().find_map(|segment| Some((segment, segment.missed.first()?)))
        {
            self.risk(format!(
                "the archive lacks offsets {range} of {} partition {}",
                segment.topic, segment.partition
            ))?;
        }
        let tails = manifest.topics.iter().map(|(name, record)| {
            let tails = record.partitions.iter().flat_map(|(&partition, ledger)| {
                let archived = Vec::from_iter(
                    manifest.ranges_of(record.ledger.log, partition).iter().map(|segment| segment.range),
                );
                ledger
                    .applied()
                    .into_iter()
                    .flat_map(move |range| range.without(&archived))
                    .map(move |range| (partition, range))
            });
            (KnownTopic::of(&manifest, name, false), Vec::from_iter(tails))
        });
        self.fill(tx, &manifest, &tails.filter(|(_, tails)| !tails.is_empty()).collect(), true)
    }

    /// The new ledger has applied exactly what is archived, and `run` reads the rest.
    fn restore(&self, tx: &mut Transaction<'_>, manifest: &Manifest, own_store: &Store) -> Result<u64> {
        let is_same = tx.ledger().counters().lineage()? == manifest.lineage;
        let others =
            tx.ledger().topics().all()?.into_iter().filter(|(name, _)| !manifest.topics.contains_key(name));
        let logs = Vec::from_iter(
            manifest
                .segments
                .iter()
                .map(|segment| segment.log)
                .chain(manifest.topics.values().map(|record| record.ledger.log)),
        );
        if let Some((name, _)) =
            others.into_iter().find(|(_, topic)| !topic.log.is_none() && logs.contains(&topic.log))
        {
            return Err(Error::conflict(
                format!("the target's own topic {name} has a number that the archive's rows use"),
                "Rebuild into an empty database",
            ));
        }
        for (name, record) in &manifest.topics {
            let log = record.ledger.log;
            let mut locked = tx.ledger().topics().lock(name)?;
            let topic = &mut locked.ledger;
            let replaced = tx.ledger().partitions().of(topic.log)?;
            tx.ledger().delete_offsets(topic.log)?;
            let mut ledgers = Partitions::new();
            for (&partition, was) in &record.partitions {
                let mut ledger = restored(was, &manifest.ranges_of(log, partition), now_ms());
                ledger.epoch =
                    replaced.get(&partition).map_or(Default::default(), |replaced| replaced.epoch.next());
                for letter in record.dead_letters.iter().filter(|letter| letter.partition == partition) {
                    let is_kept =
                        ledger.has_passed(letter.offset) && tx.ledger().dead_letters().add(log, letter)?;
                    ledger.dead_letters += i64::from(is_kept && letter.fate == Fate::Pending);
                }
                ledgers.insert(partition, ledger);
            }
            *topic = TopicLedger {
                revision: topic.revision,
                cursor: topic.cursor.clone(),
                failure: None,
                stopped: None,
                ..record.ledger.clone()
            };
            tx.ledger().partitions().store(log, &ledgers)?;
            tx.ledger().topics().store(locked)?;
        }
        let changes = self.fill(tx, manifest, &Tails::new(), is_same)?;

        let topics = manifest.topics.keys().map(String::as_str).collect();
        let tables = manifest.tables.iter().map(|table| table.name.as_str()).collect();
        tx.ledger().archive().remove(&topics, &tables, now_ms())?;
        let (began_ms, mut copies) = (now_ms(), Vec::new());
        for segment in &manifest.segments {
            let mut copy = Archived { id: new_id(), missed: Vec::new(), ..segment.clone() };
            for file in &mut copy.files {
                let path = new_path(segment, &file.table);
                own_store.copy_from(&self.source, &std::mem::replace(&mut file.path, path.clone()), &path)?;
            }
            copies.push(copy);
        }
        let loads = manifest.segments.iter().filter(|segment| segment.log == Version::LOAD_LOG);
        tx.ledger().counters().raise(
            Counter::Load,
            loads.map(|segment| segment.range.to >> Version::LOAD_RECORD_BITS).max().unwrap_or(0),
        )?;
        tx.ledger().counters().raise(Counter::Topic, logs.into_iter().max().unwrap_or_default().0.into())?;
        tx.ledger().counters().raise(Counter::Archive, manifest.revision)?;
        tx.ledger()
            .counters()
            .raise(Counter::Lineage, i64::from_str_radix(&manifest.lineage, 16).unwrap_or(0))?;
        tx.ledger().archive().add(&copies, began_ms).and(Ok(changes))
    }

    fn risk(&self, cause: String) -> Result<()> {
        if !self.request.is_forced {
            return Err(Error::conflict(
                cause,
                "Rebuilding would lose data, so nothing was changed. Add --force to do it anyway",
            ));
        }
        tracing::warn!("{cause}");
        Ok(())
    }

    fn settings(&self, manifest: &Manifest, table: &TableManifest) -> TopicSettings {
        let topic = table.topics().next().unwrap_or_default();
        self.config.topic(topic, &manifest.overrides(topic))
    }

    fn fill(
        &self,
        tx: &mut Transaction<'_>,
        manifest: &Manifest,
        tails: &Tails,
        is_same: bool,
    ) -> Result<u64> {
        let mut limits = BTreeMap::new();
        for table in &manifest.tables {
            let settings = self.settings(manifest, table);
            let risk = |hazard: &str| self.risk(format!("table {}: {hazard}", table.name));
            if table.had_rows {
                risk("the rows that it was adopted with are not archived, which `freshet baseline` mends")?;
            }
            if table.has_unarchived {
                risk("it has had changes that were never archived")?;
            }
            tx.schema().make_empty(table, &settings.table, is_same, &risk)?;
            let bytes = settings.tablet_bytes.min(self.config.settings.budget.row_group * 2);
            limits.insert(table.name.as_str(), (table, ScanLimits { rows: settings.tablet_rows, bytes }));
        }
        let files = Vec::from_iter(manifest.segments.iter().flat_map(|segment| &segment.files));
        let (total, mut written) = (files.iter().map(|file| file.rows).sum(), 0);
        let (config, store, (batches, full)) = (self.config, &self.source, mpsc::sync_channel(0));
        let lacking = std::thread::scope(|scope| {
            let reading = scope.spawn(|| {
                let mut batcher = Batcher {
                    batches,
                    max_bytes: config.settings.budget.batch,
                    tablets: Vec::new(),
                    rows: 0,
                    bytes: 0,
                };
                for file in files {
                    let Some((shape, limits)) = limits
                        .get(&*file.table)
                        .and_then(|(table, limits)| Some((table.shapes().next()?, *limits)))
                    else {
                        continue;
                    };
                    scan(&read_file(store, file)?, &shape, limits, &mut |tablet| batcher.push(tablet))
                        .map_err(|error| error.at(&file.path))?;
                }
                let lacking = read_tails(config, tails, &mut |tablet| batcher.push(tablet))?;
                batcher.send().and(Ok(lacking))
            });
            for batch in full {
                tx.rows().write(&batch)?;
                written += batch.iter().map(|tablet| tablet.rows() as u64).sum::<u64>();
                (self.request.progress)(written, total);
            }
            reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        lacking.map_or(Ok(()), |cause| self.risk(cause))?;
        for table in &manifest.tables {
            tx.schema().add_indexes(&table.name, &self.settings(manifest, table).table)?;
            tx.ledger().catalog().raise_horizon(&table.name, table.horizon_ms)?;
        }
        Ok(written)
    }
}

/// Returns what could not be read, if anything.
fn read_tails(
    config: &Arc<Config>,
    tails: &Tails,
    emit: &mut dyn FnMut(Tablet) -> Result<()>,
) -> Result<Option<String>> {
    let (log, mut lacking) = ((!tails.is_empty()).then(|| Rereader::connect(config)).transpose()?, None);
    for (log, (source, ranges)) in log.iter().cycle().zip(tails) {
        let is_there = log.has(source)? == Some(true);
        for &(partition, range) in ranges {
            let readable =
                range.within(if is_there { log.held(source, partition)? } else { OffsetRange::default() });
            if !log.read(source, partition, readable, u64::MAX, emit)?.bad.is_empty() || readable != range {
                lacking = Some(format!(
                    "offsets {range} of {} partition {partition} are not archived, and cannot all be read from Kafka",
                    source.topic
                ));
            }
        }
    }
    Ok(lacking)
}

/// Gathers tablets into writes that are large enough to fold well.
struct Batcher {
    batches: mpsc::SyncSender<Vec<Tablet>>,
    max_bytes: usize,
    tablets: Vec<Tablet>,
    rows: usize,
    bytes: usize,
}

impl Batcher {
    fn push(&mut self, tablet: Tablet) -> Result<()> {
        (self.rows, self.bytes) = (self.rows + tablet.rows(), self.bytes + tablet.bytes());
        // In a dump, the halves of a key change are known for that only when they are written together.
        let may_end = tablet.op(tablet.rows() - 1) != Op::Delete || self.bytes >= self.max_bytes / 2 * 3;
        self.tablets.push(tablet);
        if may_end && (self.rows >= MAX_BATCH_RECORDS || self.bytes >= self.max_bytes) {
            self.send()
        } else {
            Ok(())
        }
    }

    fn send(&mut self) -> Result<()> {
        (self.rows, self.bytes) = (0, 0);
        self.batches
            .send(std::mem::take(&mut self.tablets))
            .map_err(|_| Error::conflict("the write has failed", "See its own error"))
    }
}

//! Empties a manifest's tables and writes its changes to them. One thread reads while another writes.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, mpsc};

use super::request::Rebuild;
use crate::archive::files::read_file;
use crate::archive::folder::no_store;
use crate::archive::reread::{KnownTopic, Rereader};
use crate::config::{Config, TopicSettings};
use crate::index::{Gatherer, Transaction};
use crate::model::{Error, OffsetRange, Result, Suspicion, SuspicionKind, Tablet};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::segment::{ScanLimits, Store, scan};
use crate::threads::returned;

pub struct Filler<'a> {
    pub config: &'a Arc<Config>,
    /// The folder that holds the manifest's files. A refill can do without one.
    pub store: Option<Store>,
    pub request: &'a Rebuild<'a>,
}

/// What has been applied of a topic but is not archived.
pub struct Tail {
    pub topic: KnownTopic,
    /// Each range of offsets, after its partition.
    pub ranges: Vec<(i32, OffsetRange)>,
}

impl Filler<'_> {
    /// `is_same` means that the tables' present rows came from this archive's own changes. Returns how many
    /// changes were written.
    pub fn fill(
        &self,
        tx: &mut Transaction<'_>,
        manifest: &Manifest,
        tails: &[Tail],
        is_same: bool,
    ) -> Result<u64> {
        for table in &manifest.tables {
            let risk = |hazard: &str| self.request.risk_in(&table.name, hazard);
            check_archived(table, self.request)?;
            tx.schema().make_empty(table, &settings(self.config, manifest, table).table, is_same, &risk)?;
        }
        let written = self.write_changes(tx, manifest, tails)?;
        for table in &manifest.tables {
            let topic = table.topics().next().unwrap_or_default();
            tx.schema().add_indexes(&table.name, topic, &settings(self.config, manifest, table).table)?;
            tx.ledger().catalog().raise_horizon(&table.name, table.horizon_ms)?;
            // Changes that are read from Kafka again raise suspicions that may have been acknowledged since.
            tx.ledger().catalog().restore_suspicions(table, !tails.is_empty())?;
            self.settle_suspicions(tx, table)?;
        }
        Ok(written)
    }

    /// Clears the suspicions that the rebuild has made good, and raises one if a refill has lost rows.
    fn settle_suspicions(&self, tx: &mut Transaction<'_>, table: &TableManifest) -> Result<()> {
        let name = &table.name;
        let is_refill = self.request.table.is_some();
        if is_refill {
            tx.ledger().catalog().trust(name, |it| it.kind == SuspicionKind::NotReshaped)?;
        }
        if table.is_keyless() && !tx.rows().has_free_removal(name)? {
            tx.ledger().catalog().trust(name, |it| it.kind == SuspicionKind::RemovalMissed)?;
        }
        if !self.request.has_lost.get() {
            tx.ledger().catalog().trust(name, |it| it.kind == SuspicionKind::MadeEmpty)?;
        } else if is_refill {
            tx.ledger().catalog().suspect(name, &Suspicion::of_table(SuspicionKind::MadeIncomplete))?;
        }
        Ok(())
    }

    fn write_changes(&self, tx: &mut Transaction<'_>, manifest: &Manifest, tails: &[Tail]) -> Result<u64> {
        let total = manifest.segments.iter().flat_map(|segment| &segment.files).map(|file| file.rows).sum();
        let mut written = 0;
        let (sender, batches) = mpsc::sync_channel(0);
        let gatherer = Gatherer::new(self.config.settings.budget.batch);
        let reader = Reader { config: self.config, manifest, store: self.store.as_ref(), gatherer, sender };
        let unreadable = std::thread::scope(|scope| {
            let reading = scope.spawn(|| reader.run(tails));
            for batch in batches {
                let names: HashSet<&str> = batch.iter().map(|tablet| &*tablet.shape().table).collect();
                for table in manifest.tables.iter().filter(|table| names.contains(&*table.name)) {
                    let settings = settings(self.config, manifest, table);
                    tx.schema().make_room(&table.name, &batch, &settings.table)?;
                }
                tx.rows().write(&batch)?;
                written += batch.iter().map(|tablet| tablet.rows() as u64).sum::<u64>();
                (self.request.progress)(written, total);
            }
            returned(reading.join())
        })?;
        for cause in unreadable {
            self.request.risk(&cause)?;
        }
        Ok(written)
    }
}

/// Fails, unless the request is forced, if the table has had rows that the archive lacks.
pub fn check_archived(table: &TableManifest, request: &Rebuild<'_>) -> Result<()> {
    let risk = |hazard: &str| request.risk_in(&table.name, hazard);
    if table.had_rows {
        risk("the rows that it was adopted with are not archived, which `freshet baseline` mends")?;
    }
    if table.has_unarchived {
        risk("it has had changes that were never archived")?;
    }
    Ok(())
}

fn settings(config: &Config, manifest: &Manifest, table: &TableManifest) -> TopicSettings {
    let topic = table.topics().next().unwrap_or_default();
    config.topic_in(manifest, topic)
}

struct Reader<'a> {
    config: &'a Arc<Config>,
    manifest: &'a Manifest,
    store: Option<&'a Store>,
    gatherer: Gatherer,
    sender: mpsc::SyncSender<Vec<Tablet>>,
}

impl Reader<'_> {
    /// Returns a description of each range that could not be read.
    fn run(mut self, tails: &[Tail]) -> Result<Vec<String>> {
        self.read_files()?;
        let unreadable = if tails.is_empty() { Vec::new() } else { self.read_tails(tails)? };
        self.send()?;
        Ok(unreadable)
    }

    fn read_files(&mut self) -> Result<()> {
        let manifest = self.manifest;
        let mut tables = HashMap::new();
        for table in &manifest.tables {
            let Some(shape) = table.shapes().next() else { continue };
            let settings = settings(self.config, manifest, table);
            let bytes = settings.tablet_bytes.min(self.config.settings.budget.row_group * 2);
            tables.insert(table.name.as_str(), (shape, ScanLimits { rows: settings.tablet_rows, bytes }));
        }
        for file in manifest.segments.iter().flat_map(|segment| &segment.files) {
            if let Some((shape, limits)) = tables.get(file.table.as_str()) {
                let reader = read_file(self.store.ok_or_else(no_store)?, file)?;
                scan(&reader, shape, *limits, &mut |tablet| self.push(tablet))
                    .map_err(|error| error.at(&file.path))?;
            }
        }
        Ok(())
    }

    fn read_tails(&mut self, tails: &[Tail]) -> Result<Vec<String>> {
        let mut kafka = Rereader::connect(self.config)?;
        let wanted: HashSet<&str> = self.manifest.tables.iter().map(|table| &*table.name).collect();
        let mut unreadable = Vec::new();
        for Tail { topic, ranges } in tails {
            let in_kafka = kafka.find(topic)?;
            for &(partition, range) in ranges {
                let readable = range.within(kafka.extent(topic, in_kafka, partition)?);
                let reread = kafka.read(topic, partition, readable, u64::MAX, &mut |tablet| {
                    if wanted.contains(&*tablet.shape().table) { self.push(tablet) } else { Ok(()) }
                })?;
                if readable != range || !reread.bad.is_empty() {
                    unreadable.push(format!(
                        "offsets {range} of {} partition {partition} are not archived, and cannot all be read from Kafka",
                        topic.name
                    ));
                }
            }
        }
        Ok(unreadable)
    }

    fn push(&mut self, tablet: Tablet) -> Result<()> {
        // The manifest has already given the table every alteration.
        if tablet.is_statement() {
            return Ok(());
        }
        self.gatherer.push(tablet);
        if self.gatherer.is_full() { self.send() } else { Ok(()) }
    }

    /// It fails only if the writer has, and then the writer's error is the one that is reported.
    fn send(&mut self) -> Result<()> {
        self.sender.send(self.gatherer.take()).map_err(|_| Error::unexplained("the write has failed"))
    }
}

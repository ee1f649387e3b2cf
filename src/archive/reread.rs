//! Reads a stretch of a topic from Kafka again, as its lane did.

use std::collections::HashSet;
use std::sync::Arc;

use crate::config::{Config, TopicSettings};
use crate::decode::{Decoded, Decoder, Registry};
use crate::index::Index;
use crate::kafka::{Clients, Cluster, Fetcher};
use crate::model::{
    Corrections, Error, Millis, Offset, OffsetRange, Response, Result, Shape, Tablet, TopicNumber,
};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::ledger::dead_letter::Fate;
use crate::policy::ledger::topic::TopicLedger;

pub struct Rereader {
    config: Arc<Config>,
    cluster: Cluster,
    fetcher: Fetcher,
    registry: Registry,
}

/// What the ledger knows of a topic that is needed to read it again.
pub struct KnownTopic {
    pub(super) name: String,
    pub(super) ledger: TopicLedger,
    shapes: Vec<Shape>,
    /// The partitions and offsets of the dead letters to pass over.
    left_out: HashSet<(i32, Offset)>,
    corrections: Corrections,
    /// Whether records are decoded under their own keys, whatever `table.key` says.
    pub(super) ignores_declared_key: bool,
}

/// What Kafka has under a known topic's name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InKafka {
    Same,
    /// The topic was deleted and made again.
    Replaced,
    Absent,
}

pub(super) struct Reread {
    /// The offset before which reading stopped.
    pub to: Offset,
    /// The records that no longer decode.
    pub bad: Vec<Offset>,
    /// When the source committed the last of its changes, or 0.
    pub source_ms: Millis,
    /// How many records Kafka had.
    pub records: i64,
}

impl KnownTopic {
    /// The result is good for reading the segments that were sealed before this call. It fails as fenced unless the
    /// topic still has that number.
    pub fn read(index: &mut Index, name: &str, number: TopicNumber) -> Result<Self> {
        index.read(|tx| {
            let ledger = tx.ledger().topics().under_number(name, number)?;
            let letters = tx.ledger().dead_letters().of(number)?;
            Ok(Self {
                name: name.to_owned(),
                ledger,
                shapes: tx.ledger().catalog().shapes_of(name)?,
                left_out: letters.iter().map(|letter| (letter.partition, letter.offset)).collect(),
                corrections: Corrections::of(&tx.ledger().corrections().of(number)?),
                ignores_declared_key: false,
            })
        })
    }

    pub(super) fn settings(&self, config: &Config) -> TopicSettings {
        config.topic(&self.name, &self.ledger.overrides)
    }

    /// The tables that the topic has filled, and that today's lists of tables leave out.
    pub fn excluded_tables(&self, config: &Config) -> Vec<&str> {
        let settings = self.settings(config).table;
        let excluded = self
            .shapes
            .iter()
            .filter(|shape| shape.origin.has_rows() && !settings.keeps_table(&shape.origin));
        excluded.map(|shape| shape.table.as_str()).collect()
    }

    /// A dead letter that was replayed has a segment of its own, so it is passed over unless `with_replayed`.
    pub(super) fn of(manifest: &Manifest, name: &str, with_replayed: bool) -> Self {
        let record = &manifest.topics[name];
        let tables = manifest.tables.iter().filter(|table| !table.key.is_empty());
        let shapes =
            tables.filter(|table| table.topics().any(|own| own == name)).flat_map(TableManifest::shapes);
        let left_out =
            record.dead_letters.iter().filter(|letter| !(with_replayed && letter.fate == Fate::Replayed));
        Self {
            name: name.to_owned(),
            ledger: record.ledger.clone(),
            shapes: shapes.filter(|shape| shape.origin.topic == name).collect(),
            left_out: left_out.map(|letter| (letter.partition, letter.offset)).collect(),
            corrections: Corrections::of(&record.corrections),
            ignores_declared_key: false,
        }
    }
}

impl Rereader {
    pub fn connect(config: &Arc<Config>) -> Result<Self> {
        let settings = &config.settings;
        let clients = Clients::new(&settings.kafka)?.patient();
        Ok(Self {
            config: config.clone(),
            cluster: clients.cluster()?,
            fetcher: clients.fetcher(settings.budget.prefetch)?,
            registry: Registry::for_command(settings.registry.as_ref())?,
        })
    }

    pub(super) fn find(&self, topic: &KnownTopic) -> Result<InKafka> {
        let name = &topic.name;
        let Some(partitions) = self.cluster.partitions(name)? else { return Ok(InKafka::Absent) };
        let Some(id) = self.cluster.topic_ids(&[name])?.remove(name) else {
            return Err(Error::outage(format!("Kafka does not describe {name}"), "Try again"));
        };
        let id = if id.is_empty() { None } else { Some(id.as_str()) };
        let is_same = topic.ledger.check_identity(name, id, partitions).is_ok();
        Ok(if is_same { InKafka::Same } else { InKafka::Replaced })
    }

    /// The offsets that Kafka still has of a partition. It has none unless the topic is the same.
    pub(super) fn extent(
        &self,
        topic: &KnownTopic,
        in_kafka: InKafka,
        partition: i32,
    ) -> Result<OffsetRange> {
        match in_kafka {
            InKafka::Same => self.fetcher.extent(&topic.name, partition),
            InKafka::Replaced | InKafka::Absent => Ok(OffsetRange::default()),
        }
    }

    /// Stops early, after a whole record, once it has decoded `max_bytes`.
    pub(super) fn read(
        &mut self,
        topic: &KnownTopic,
        partition: i32,
        range: OffsetRange,
        max_bytes: u64,
        emit: &mut dyn FnMut(Tablet) -> Result<()>,
    ) -> Result<Reread> {
        let mut settings = topic.settings(&self.config);
        if topic.ignores_declared_key {
            settings.table.key.clear();
        }
        let mut decoder = Decoder::for_rereading(
            &topic.name,
            topic.ledger.log,
            &settings.table,
            topic.shapes.clone(),
            &self.registry,
        );
        let tablet_bytes = settings.tablet_bytes.min(self.config.settings.budget.row_group);
        let mut reread = Reread { to: range.to, bad: Vec::new(), source_ms: 0, records: 0 };
        let mut emitted_bytes = 0;
        self.fetcher.read(&topic.name, partition, range, |record| {
            reread.records += 1;
            if !topic.left_out.contains(&(partition, record.offset))
                && let Some(record) = topic.corrections.apply(record)
            {
                match decoder.decode(&record) {
                    Ok(Decoded::Change(source_ms)) => reread.source_ms = reread.source_ms.max(source_ms),
                    Ok(_) => {}
                    Err(error) if error.response() == Response::DeadLetter => reread.bad.push(record.offset),
                    Err(error) => return Err(error),
                }
            }
            if (decoder.rows() >= settings.tablet_rows || decoder.bytes() >= tablet_bytes)
                && decoder.ask_to_take()
            {
                emitted_bytes += decoder.bytes();
                for tablet in decoder.take() {
                    emit(tablet)?;
                }
            }
            let is_full = (emitted_bytes + decoder.bytes()) as u64 >= max_bytes && decoder.ask_to_take();
            if is_full {
                reread.to = record.offset + 1;
            }
            Ok(!is_full)
        })?;
        for tablet in decoder.take() {
            emit(tablet)?;
        }
        Ok(reread)
    }
}

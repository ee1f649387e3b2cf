//! Reads a stretch of a topic from Kafka again, as its lane did.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use crate::config::Config;
use crate::decode::{Decoder, Registry};
use crate::index::Index;
use crate::kafka::{Clients, Cluster, Fetcher};
use crate::model::{Error, OffsetRange, Response, Result, Shape, Tablet, TopicNumber};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::ledger::dead_letter::Fate;
use crate::policy::ledger::topic::TopicLedger;

pub struct Rereader {
    config: Arc<Config>,
    cluster: Cluster,
    fetcher: RefCell<Fetcher>,
    registry: Registry,
}

/// A topic, as the ledger knows it.
pub struct KnownTopic {
    pub topic: String,
    pub ledger: TopicLedger,
    pub remembered: Vec<Shape>,
    /// The partitions and offsets of records that are left out.
    pub dead_letters: HashSet<(i32, i64)>,
}

pub struct Reread {
    /// Where it stopped.
    pub to: i64,
    /// The offsets that no longer decode.
    pub bad: Vec<i64>,
}

impl KnownTopic {
    /// For archiving the segments that were sealed before this call. It fails as fenced unless the topic still
    /// has that number.
    pub fn read(index: &mut Index, topic: &str, number: TopicNumber) -> Result<Self> {
        index.read(|tx| {
            let ledger = tx.ledger().topics().get(topic)?.filter(|ledger| ledger.log == number);
            let letters = tx.ledger().dead_letters().of(number)?;
            Ok(Self {
                topic: topic.to_owned(),
                ledger: ledger.ok_or_else(|| Error::fenced("the topic has been started afresh"))?,
                remembered: tx.ledger().catalog().shapes_of(topic)?,
                dead_letters: letters.iter().map(|letter| (letter.partition, letter.offset)).collect(),
            })
        })
    }

    /// A replayed dead letter is left out unless `with_replayed`, since it has a segment of its own.
    pub fn of(manifest: &Manifest, topic: &str, with_replayed: bool) -> Self {
        let record = &manifest.topics[topic];
        let shapes =
            manifest.tables.iter().filter(|table| !table.key.is_empty()).flat_map(TableManifest::shapes);
        let left_out =
            record.dead_letters.iter().filter(|letter| !(with_replayed && letter.fate == Fate::Replayed));
        Self {
            topic: topic.to_owned(),
            ledger: record.ledger.clone(),
            remembered: shapes.filter(|shape| shape.origin.topic == topic).collect(),
            dead_letters: left_out.map(|letter| (letter.partition, letter.offset)).collect(),
        }
    }
}

impl Rereader {
    pub fn connect(config: &Arc<Config>) -> Result<Self> {
        let (settings, clients) = (&config.settings, Clients::new(&config.settings.kafka)?);
        Ok(Self {
            config: config.clone(),
            cluster: clients.cluster()?,
            fetcher: RefCell::new(clients.fetcher(settings.budget.prefetch)?),
            registry: Registry::for_command(settings.registry.as_ref())?,
        })
    }

    /// Whether Kafka has the topic that was read, and not another of its name. `None` if it has neither.
    pub fn has(&self, source: &KnownTopic) -> Result<Option<bool>> {
        let Some(partitions) = self.cluster.partitions(&source.topic)? else { return Ok(None) };
        let id = self.cluster.topic_ids(&[&source.topic])?.remove(&source.topic);
        let id = id
            .ok_or_else(|| Error::outage(format!("Kafka does not describe {}", source.topic), "Try again"))?;
        Ok(Some(
            source
                .ledger
                .check_identity(&source.topic, Some(&*id).filter(|id| !id.is_empty()), partitions)
                .is_ok(),
        ))
    }

    pub fn held(&self, source: &KnownTopic, partition: i32) -> Result<OffsetRange> {
        self.fetcher.borrow().extent(&source.topic, partition)
    }

    /// Stops early, after a whole record, once it has decoded `max_bytes`.
    pub fn read(
        &self,
        source: &KnownTopic,
        partition: i32,
        range: OffsetRange,
        max_bytes: u64,
        emit: &mut dyn FnMut(Tablet) -> Result<()>,
    ) -> Result<Reread> {
        let settings = self.config.topic(&source.topic, &source.ledger.overrides);
        let mut decoder = Decoder::new(
            &source.topic,
            source.ledger.log,
            &settings.table,
            source.remembered.clone(),
            &self.registry,
        );
        let tablet_bytes = settings.tablet_bytes.min(self.config.settings.budget.row_group);
        let (mut reread, mut emitted) = (Reread { to: range.to, bad: Vec::new() }, 0);
        self.fetcher.borrow_mut().read(&source.topic, partition, range, |record| {
            if !source.dead_letters.contains(&(partition, record.offset)) {
                match decoder.decode(record) {
                    Err(error) if error.response() == Response::DeadLetter => reread.bad.push(record.offset),
                    decoded => _ = decoded?,
                }
            }
            if decoder.rows() >= settings.tablet_rows || decoder.bytes() >= tablet_bytes {
                emitted += decoder.bytes() as u64;
                decoder.take().into_iter().try_for_each(&mut *emit)?;
            }
            let goes_on = emitted + (decoder.bytes() as u64) < max_bytes;
            reread.to = if goes_on { range.to } else { record.offset + 1 };
            Ok(goes_on)
        })?;
        decoder.take().into_iter().try_for_each(emit).and(Ok(reread))
    }
}

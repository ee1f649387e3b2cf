//! Reads the changes that Kafka has and the index has yet to apply: those in gaps, and those past the heads.

use std::collections::HashMap;
use std::sync::Arc;

use super::reread::{InKafka, KnownTopic, Rereader};
use crate::config::Config;
use crate::model::{Millis, Offset, OffsetRange, Result, Tablet};
use crate::policy::archive::manifest::Manifest;
use crate::policy::history::PartitionEnd;

pub struct Unapplied {
    /// `None` if there is no topic.
    kafka: Option<Rereader>,
    topics: Vec<Topic>,
    /// By topic, when the source committed the last change that has been read.
    pub source_ms: HashMap<String, Millis>,
    /// How many records could not be decoded.
    pub bad_records: usize,
}

struct Topic {
    known: KnownTopic,
    in_kafka: InKafka,
    partitions: Vec<Partition>,
}

struct Partition {
    number: i32,
    gaps: Vec<OffsetRange>,
    next: Offset,
}

impl Unapplied {
    /// Starts from the ledgers that the manifest has for `topics`. The manifest must list all of those topics' tables,
    /// or a tombstone could be taken for another table's.
    pub fn of<'a>(
        config: &Arc<Config>,
        manifest: &Manifest,
        topics: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self> {
        let mut unapplied =
            Self { kafka: None, topics: Vec::new(), source_ms: HashMap::new(), bad_records: 0 };
        for name in topics {
            let kafka = match &mut unapplied.kafka {
                Some(kafka) => kafka,
                unconnected => unconnected.insert(Rereader::connect(config)?),
            };
            let known = KnownTopic::of(manifest, name, false);
            let partitions = manifest.topics[name].partitions.iter().map(|(&number, ledger)| Partition {
                number,
                gaps: ledger.gaps.iter().map(|gap| gap.remaining()).collect(),
                next: ledger.head,
            });
            let in_kafka = kafka.find(&known)?;
            unapplied.topics.push(Topic { known, in_kafka, partitions: partitions.collect() });
        }
        Ok(unapplied)
    }

    /// Decodes a topic's records under their own keys, whatever `table.key` says.
    pub fn ignore_declared_key(&mut self, topic: &str) {
        for own in self.topics.iter_mut().filter(|own| own.known.name == topic) {
            own.known.ignores_declared_key = true;
        }
    }

    /// Reads up to the present end of each partition. The next call goes on from there.
    pub fn read(&mut self, emit: &mut dyn FnMut(Tablet) -> Result<()>) -> Result<()> {
        let Some(kafka) = &mut self.kafka else { return Ok(()) };
        for Topic { known, in_kafka, partitions } in &mut self.topics {
            for Partition { number, gaps, next } in partitions {
                let extent = kafka.extent(known, *in_kafka, *number)?;
                let rest = OffsetRange::new(*next, extent.to.max(*next));
                *next = rest.to;
                for range in gaps.drain(..).chain([rest]) {
                    let reread = kafka.read(known, *number, range.within(extent), u64::MAX, emit)?;
                    let newest_ms = self.source_ms.entry(known.name.clone()).or_default();
                    *newest_ms = reread.source_ms.max(*newest_ms);
                    self.bad_records += reread.bad.len();
                }
            }
        }
        Ok(())
    }

    /// How far each partition has been read.
    pub fn ends(&self) -> Vec<PartitionEnd> {
        let mut ends = Vec::new();
        for Topic { known, partitions, .. } in &self.topics {
            let log = known.ledger.log;
            ends.extend(partitions.iter().map(|it| PartitionEnd { log, partition: it.number, end: it.next }));
        }
        ends
    }
}

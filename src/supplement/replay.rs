//! Lists, replays and discards a topic's dead letters. No controller need be running.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::archive::Archive;
use crate::config::{Config, TableSettings};
use crate::decode::{Decoder, Registry};
use crate::index::{Index, Transaction};
use crate::kafka::{Clients, Fetcher};
use crate::model::{
    Corrections, Error, Offset, OffsetRange, OwnedRecord, Response, Result, SuspicionKind, TopicNumber,
};
use crate::policy::archive::manifest::Archived;
use crate::policy::ledger::dead_letter::{Fate, LetterEntry};
use crate::policy::ledger::topic::{TopicLedger, unknown};
use crate::policy::shaping::Indexing;
use crate::telemetry::now_ms;

pub struct DeadLetters<'a> {
    config: &'a Arc<Config>,
    index: Index,
    archive: Option<Archive>,
    topic: String,
    ledger: TopicLedger,
    pub pending: Vec<LetterEntry>,
}

impl<'a> DeadLetters<'a> {
    /// The pending dead letters at these partitions and offsets, or all of them if none is given.
    pub fn of(config: &'a Arc<Config>, topic: &str, places: &[(i32, Offset)]) -> Result<Self> {
        let mut index = Index::for_command(config);
        let ledger =
            if index.has_ledger()? { index.read(|tx| tx.ledger().topics().get(topic))? } else { None };
        let ledger = ledger.ok_or_else(|| unknown(topic))?;
        let archive = Archive::of(config, &index.initialise(now_ms())?)?;
        let mut pending = index.read(|tx| tx.ledger().dead_letters().of(ledger.log))?;
        pending.retain(|letter| letter.fate == Fate::Pending);
        pending.retain(|letter| places.is_empty() || places.contains(&(letter.partition, letter.offset)));
        for &(partition, offset) in places {
            if !pending.iter().any(|letter| letter.partition == partition && letter.offset == offset) {
                return Err(Error::conflict(
                    format!("no dead letter is pending at {partition}:{offset}"),
                    format!("See `freshet dead-letters list {topic}`"),
                ));
            }
        }
        Ok(Self { config, index, archive, topic: topic.to_owned(), ledger, pending })
    }

    pub fn discard(&mut self) -> Result<()> {
        for letter in &self.pending {
            self.index.transact(|tx| {
                close(tx, &self.topic, self.ledger.log, letter, Fate::Discarded)?;
                if tx.ledger().cuts().of_member(&self.topic)?.is_some() {
                    tx.ledger().cuts().suspect([&self.topic], SuspicionKind::TransactionIncomplete)?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Applies each dead letter in a transaction of its own, under today's properties. Returns those that are still
    /// bad, with the reason. They stay pending.
    pub fn replay(&mut self) -> Result<Vec<(LetterEntry, Error)>> {
        let settings = &self.config.settings;
        if let Some(archive) = &self.archive {
            archive.attach(&mut self.index, "")?;
        }
        let mut fetcher = Clients::new(&settings.kafka)?.patient().fetcher(settings.budget.prefetch)?;
        let registry = Registry::for_command(settings.registry.as_ref())?;
        let table = self.config.topic(&self.topic, &self.ledger.overrides).table;
        let remembered = self.index.read(|tx| tx.ledger().catalog().shapes_of(&self.topic))?;
        self.index.read(|tx| tx.ledger().catalog().check_rules(&self.topic, &table.rules))?;
        let mut decoder = Decoder::new(&self.topic, self.ledger.log, &table, remembered, &registry);
        let mut still_bad = Vec::new();
        read_copies(&mut fetcher, &self.topic.clone(), &self.pending.clone(), |letter, record| {
            match record.and_then(|record| self.apply(letter, &record, &mut decoder, &table)) {
                Ok(()) => {}
                Err(error) if error.response() == Response::Retry => return Err(error),
                Err(error) => still_bad.push((letter.clone(), error)),
            }
            Ok(())
        })?;
        if let Some(archive) = &self.archive {
            archive.publish_or_warn(&mut self.index)?;
        }
        Ok(still_bad)
    }

    fn apply(
        &mut self,
        letter: &LetterEntry,
        record: &OwnedRecord,
        decoder: &mut Decoder,
        table: &TableSettings,
    ) -> Result<()> {
        let corrections =
            Corrections::of(&self.index.read(|tx| tx.ledger().corrections().of(self.ledger.log))?);
        // A record that a correction leaves out never becomes a dead letter, so a correction can only change its date.
        let record = record.borrowed();
        decoder.decode(&corrections.apply(&record).unwrap_or(record))?;
        let tablets = decoder.take();
        self.index.prepare(&tablets, table, Indexing::Now)?;
        let segment = Archived {
            topic: self.topic.clone(),
            log: self.ledger.log,
            partition: letter.partition,
            range: OffsetRange::new(letter.offset, letter.offset + 1),
            ..Archived::default()
        };
        let upload = |archive: &Archive| archive.upload_supplement(&mut self.index, segment, &tablets);
        let uploaded = self.archive.as_ref().map(upload).transpose()?;
        self.index.transact(|tx| {
            close(tx, &self.topic, self.ledger.log, letter, Fate::Replayed)?;
            tx.rows().write(&tablets)?;
            tx.ledger().archive().add_supplement(uploaded, &tablets)
        })
    }
}

/// Records that a letter is no longer pending.
fn close(
    tx: &mut Transaction<'_>,
    name: &str,
    topic: TopicNumber,
    letter: &LetterEntry,
    fate: Fate,
) -> Result<()> {
    let mut ledgers = tx.ledger().partitions().lock(topic, &[letter.partition])?;
    tx.ledger().topics().under_number(name, topic)?;
    if !tx.ledger().dead_letters().close(topic, letter, fate)? {
        // Only a pending letter holds back the sweep of the delete markers that it needs, so this one is no longer
        // safe to apply.
        return Err(Error::conflict(
            "someone else has just replayed or discarded it",
            "Nothing more is needed",
        ));
    }
    for ledger in ledgers.values_mut() {
        ledger.dead_letters -= 1;
    }
    tx.ledger().partitions().store(topic, &ledgers)
}

/// Calls `each` once for every letter, with its original record or the reason that there is none.
fn read_copies(
    fetcher: &mut Fetcher,
    topic: &str,
    letters: &[LetterEntry],
    mut each: impl FnMut(&LetterEntry, Result<OwnedRecord>) -> Result<()>,
) -> Result<()> {
    let gone = || {
        Error::conflict(
            "the dead-letter topic no longer has it",
            "Change that row again at the source, then discard this",
        )
    };
    let mut by_partition: BTreeMap<(&str, i32), BTreeMap<Offset, &LetterEntry>> = BTreeMap::new();
    for letter in letters {
        let wanted = by_partition.entry((&letter.copy.topic, letter.copy.partition)).or_default();
        // Two letters have one address only if the dead-letter topic was made again between them.
        if let Some(older) = wanted.insert(letter.copy.offset, letter) {
            each(older, Err(gone()))?;
        }
    }
    for ((queue, partition), mut wanted) in by_partition {
        let extent = fetcher.extent(queue, partition).map_err(|error| error.at(format!("topic {queue}")))?;
        let first = wanted.keys().next().copied().unwrap_or(Offset::ZERO);
        let last = wanted.keys().next_back().copied().unwrap_or(Offset::ZERO);
        fetcher.read(queue, partition, OffsetRange::new(first, last + 1).within(extent), |copy| {
            if let Some(letter) = wanted.remove(&copy.offset) {
                each(letter, letter.original(topic, OwnedRecord::of(copy)).ok_or_else(gone))?;
            }
            Ok(true)
        })?;
        for letter in wanted.into_values() {
            each(letter, Err(gone()))?;
        }
    }
    Ok(())
}

//! Lists, replays and discards a topic's dead letters. No controller need be running.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::archive::Archive;
use crate::config::Config;
use crate::decode::{Decoder, Registry};
use crate::index::{Index, Transaction};
use crate::kafka::{Clients, Fetcher};
use crate::model::{Error, OffsetRange, OwnedRecord, Response, Result, Tablet, TopicNumber};
use crate::policy::archive::manifest::Archived;
use crate::policy::ledger::dead_letter::{Fate, LetterEntry};
use crate::policy::ledger::topic::{TopicLedger, unknown};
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
    /// Those at these partitions and offsets, or all of them if none is given.
    pub fn of(config: &'a Arc<Config>, topic: &str, places: &[(i32, i64)]) -> Result<Self> {
        let mut index = Index::new(&config.settings.index_url, None);
        let ledger =
            if index.has_ledger()? { index.read(|tx| tx.ledger().topics().get(topic))? } else { None };
        let ledger = ledger.ok_or_else(|| unknown(topic))?;
        let archive = Archive::of(config, &index.initialise(now_ms())?)?;
        let mut pending = index.read(|tx| tx.ledger().dead_letters().of(ledger.log))?;
        pending.retain(|letter| letter.fate == Fate::Pending);
        pending.retain(|letter| places.is_empty() || places.contains(&(letter.partition, letter.offset)));
        let is_pending =
            |place: &&(i32, i64)| pending.iter().any(|letter| (letter.partition, letter.offset) == **place);
        if let Some((partition, offset)) = places.iter().find(|place| !is_pending(place)) {
            let remedy = format!("See `freshet dead-letters list {topic}`");
            return Err(Error::conflict(
                format!("no dead letter is pending at {partition}:{offset}"),
                remedy,
            ));
        }
        Ok(Self { config, index, archive, topic: topic.to_owned(), ledger, pending })
    }

    pub fn discard(&mut self) -> Result<()> {
        self.pending.iter().try_for_each(|letter| {
            self.index.transact(|tx| settle(tx, self.ledger.log, letter, Fate::Discarded))
        })
    }

    /// Each goes in a transaction of its own, under the properties as they are now. Returns those that
    /// are still bad, with the reason; they stay pending.
    pub fn replay(&mut self) -> Result<Vec<(LetterEntry, Error)>> {
        let settings = &self.config.settings;
        self.archive.iter().try_for_each(|archive| archive.attach(&mut self.index, ""))?;
        let mut fetcher = Clients::new(&settings.kafka)?.fetcher(settings.budget.prefetch)?;
        let registry = Registry::for_command(settings.registry.as_ref())?;
        let table = self.config.topic(&self.topic, &self.ledger.overrides).table;
        let remembered = self.index.read(|tx| tx.ledger().catalog().shapes_of(&self.topic))?;
        let mut decoder = Decoder::new(&self.topic, self.ledger.log, &table, remembered, &registry);
        let (pending, topic, mut failed) = (self.pending.clone(), self.topic.clone(), Vec::new());
        read_copies(&mut fetcher, &topic, &pending, |letter, record| {
            let replayed = record.and_then(|record| decoder.decode(&record.borrowed())).and_then(|_| {
                let tablets = decoder.take();
                self.index.prepare(&tablets, &table)?;
                self.apply(letter, &tablets)
            });
            match replayed {
                Err(error) if error.response() == Response::Retry => return Err(error),
                Err(error) => failed.push((letter.clone(), error)),
                Ok(()) => {}
            }
            Ok(())
        })?;
        self.archive.iter().try_for_each(|archive| archive.publish(&mut self.index)).and(Ok(failed))
    }

    fn apply(&mut self, letter: &LetterEntry, tablets: &[Tablet]) -> Result<()> {
        let (log, range) = (self.ledger.log, OffsetRange::new(letter.offset, letter.offset + 1));
        let segment = Archived {
            topic: self.topic.clone(),
            log,
            partition: letter.partition,
            range,
            ..Archived::default()
        };
        let uploaded =
            self.archive.as_ref().map(|archive| archive.upload_supplement(segment, tablets)).transpose()?;
        self.index.transact(|tx| {
            settle(tx, log, letter, Fate::Replayed)?;
            tx.rows().write(tablets)?;
            tx.ledger().archive().add_supplement(uploaded, tablets)
        })
    }
}

fn settle(tx: &mut Transaction<'_>, log: TopicNumber, letter: &LetterEntry, fate: Fate) -> Result<()> {
    let mut ledgers = tx.ledger().partitions().lock(log, &[letter.partition])?;
    if !tx.ledger().dead_letters().close(log, letter, fate)? {
        // Nothing has held its delete markers since, so it may no longer be safe to apply.
        return Err(Error::conflict(
            "someone else has just replayed or discarded it",
            "Nothing more is needed",
        ));
    }
    ledgers.values_mut().for_each(|ledger| ledger.dead_letters -= 1);
    tx.ledger().partitions().store(log, &ledgers)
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
    let mut places: BTreeMap<(&str, i32), BTreeMap<i64, &LetterEntry>> = BTreeMap::new();
    for letter in letters {
        if let Some(older) = places
            .entry((&letter.copy.topic, letter.copy.partition))
            .or_default()
            .insert(letter.copy.offset, letter)
        {
            each(older, Err(gone()))?;
        }
    }
    for ((queue, partition), mut wanted) in places {
        let held = fetcher.extent(queue, partition).map_err(|error| error.at(format!("topic {queue}")))?;
        let (first, last) =
            (wanted.keys().next().copied().unwrap_or(0), wanted.keys().last().copied().unwrap_or(0));
        fetcher.read(
            queue,
            partition,
            OffsetRange::new(first.max(held.from), held.to.min(last + 1)),
            |copy| {
                let Some(letter) = wanted.remove(&copy.offset) else { return Ok(true) };
                each(letter, letter.original(topic, OwnedRecord::of(copy)).ok_or_else(gone)).and(Ok(true))
            },
        )?;
        wanted.into_values().try_for_each(|letter| each(letter, Err(gone())))?;
    }
    Ok(())
}

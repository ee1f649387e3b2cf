//! Lists, replays and discards a topic's dead letters. No controller need be running.

use std::collections::BTreeMap;

use crate::config::Config;
use crate::decode::{Decoder, Registry};
use crate::index::{Index, Transaction};
use crate::kafka::{Clients, Fetcher};
use crate::model::{Error, OffsetRange, OwnedRecord, Response, Result, Tablet};
use crate::policy::dead_letter::Pending;
use crate::policy::topic::TopicLedger;
use crate::telemetry::now_ms;

pub struct DeadLetters<'a> {
    config: &'a Config,
    index: Index,
    topic: String,
    ledger: TopicLedger,
    pub pending: Vec<Pending>,
}

impl<'a> DeadLetters<'a> {
    /// Those at these partitions and offsets, or all of them if none is given.
    pub fn of(config: &'a Config, topic: &str, places: &[(i32, i64)]) -> Result<Self> {
        let mut index = Index::new(&config.settings.index_url, None);
        let ledger = if index.has_ledger()? { index.read(|tx| tx.topic(topic))? } else { None };
        let unknown = || {
            Error::conflict(
                format!("topic {topic} is not being read"),
                "Check the name with `freshet status`",
            )
        };
        let ledger = ledger.ok_or_else(unknown)?;
        index.initialise(now_ms())?;
        let mut pending = index.read(|tx| tx.dead_letters(ledger.log))?;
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
        Ok(Self { config, index, topic: topic.to_owned(), ledger, pending })
    }

    pub fn discard(&mut self) -> Result<()> {
        self.pending
            .iter()
            .try_for_each(|letter| self.index.transact(|tx| settle(tx, self.ledger.log, letter)))
    }

    /// Each goes in a transaction of its own, under the properties as they are now. Returns those that
    /// are still bad, with the reason; they stay pending.
    pub fn replay(&mut self) -> Result<Vec<(Pending, Error)>> {
        let settings = &self.config.settings;
        let fetcher = Clients::new(&settings.kafka)?.fetcher(settings.memory_limit)?;
        let registry = Registry::for_command(settings.registry.as_ref())?;
        let table = self.config.topic(&self.topic, &self.ledger.overrides).table;
        let remembered = self.index.read(|tx| tx.shapes_of(&self.topic))?;
        let mut decoder = Decoder::new(&self.topic, self.ledger.log, &table, remembered, &registry);
        let (pending, topic, mut failed) = (self.pending.clone(), self.topic.clone(), Vec::new());
        read_copies(&fetcher, &topic, &pending, |letter, record| {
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
        Ok(failed)
    }

    fn apply(&mut self, letter: &Pending, tablets: &[Tablet]) -> Result<()> {
        self.index.transact(|tx| settle(tx, self.ledger.log, letter).and_then(|()| tx.write(tablets)))
    }
}

/// Takes a dead letter off the ledger.
fn settle(tx: &mut Transaction<'_>, log: u32, letter: &Pending) -> Result<()> {
    let mut ledgers = tx.lock_partitions(log, &[letter.partition], false)?;
    if !tx.remove_dead_letter(log, letter)? {
        // Nothing has held its delete markers since, so it may no longer be safe to apply.
        return Err(Error::conflict(
            "someone else has just replayed or discarded it",
            "Nothing more is needed",
        ));
    }
    ledgers.values_mut().for_each(|ledger| ledger.dead_letters -= 1);
    tx.put_partitions(log, &ledgers)
}

/// Calls `each` once for every letter, with its original record or the reason that there is none.
fn read_copies(
    fetcher: &Fetcher,
    topic: &str,
    letters: &[Pending],
    mut each: impl FnMut(&Pending, Result<OwnedRecord>) -> Result<()>,
) -> Result<()> {
    let gone = || {
        Error::conflict(
            "the dead-letter topic no longer has it",
            "Change that row again at the source, then discard this",
        )
    };
    let mut places: BTreeMap<(&str, i32), BTreeMap<i64, &Pending>> = BTreeMap::new();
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
                wanted.remove(&copy.offset).map_or(Ok(()), |letter| {
                    each(letter, letter.original(topic, OwnedRecord::of(copy)).ok_or_else(gone))
                })
            },
        )?;
        wanted.into_values().try_for_each(|letter| each(letter, Err(gone())))?;
    }
    Ok(())
}

//! Reads again the part of a cut whose tablets were shed, a batch at a time.

use std::collections::BTreeSet;

use crate::config::Settings;
use crate::decode::{Decoder, Registry};
use crate::kafka::{Clients, Fetcher};
use crate::model::{Corrections, Error, Offset, OffsetRange, Record, Response, Result, Tablet};
use crate::policy::memory::budget::FOLD_BYTES_PER_ROW;
use crate::scheduler::CutPart;

/// Where a writer gets records from.
pub trait Log {
    /// Passes each record of a range to `each`, in order.
    fn read(
        &mut self,
        topic: &str,
        partition: i32,
        range: OffsetRange,
        each: &mut dyn FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()>;
}

/// Reads records from Kafka. It connects when it is first read.
pub struct KafkaLog<'a> {
    clients: &'a Clients,
    prefetch: usize,
    fetcher: Option<Fetcher>,
}

impl<'a> KafkaLog<'a> {
    pub fn new(clients: &'a Clients, settings: &Settings) -> Self {
        Self { clients, prefetch: settings.budget.prefetch, fetcher: None }
    }
}

impl Log for KafkaLog<'_> {
    fn read(
        &mut self,
        topic: &str,
        partition: i32,
        range: OffsetRange,
        each: &mut dyn FnMut(&Record<'_>) -> Result<()>,
    ) -> Result<()> {
        let fetcher = match &mut self.fetcher {
            Some(fetcher) => fetcher,
            none => none.insert(self.clients.fetcher(self.prefetch)?),
        };
        fetcher.read(topic, partition, range, |record| each(record).map(|()| true))
    }
}

impl Drop for KafkaLog<'_> {
    /// Closing a consumer has no deadline, so the writer must not wait for it.
    fn drop(&mut self) {
        if let Some(fetcher) = self.fetcher.take() {
            std::thread::spawn(move || drop(fetcher));
        }
    }
}

/// What a part's rereading gives its caller.
pub enum Reread {
    Batch(Vec<Tablet>),
    /// A record that its lane could decode, and this decoder cannot.
    Bad((i32, Offset), Error),
}

pub fn reread(
    part: &CutPart,
    log: &mut dyn Log,
    settings: &Settings,
    take: &mut dyn FnMut(Reread) -> Result<()>,
) -> Result<()> {
    let job = &part.job;
    if part.unread.is_empty() {
        return Ok(());
    }
    let letters: BTreeSet<(i32, Offset)> =
        part.write().batch.dead_letters().map(|letter| letter.place()).collect();
    let corrections = Corrections::of(&part.corrections);
    let registry = Registry::for_command(settings.registry.as_ref())?;
    let mut decoder =
        Decoder::new(&job.topic, job.number, &job.settings.table, part.shapes.to_vec(), &registry);
    for (&partition, &range) in &part.unread {
        log.read(&job.topic, partition, range, &mut |record| {
            let place = (partition, record.offset);
            if letters.contains(&place) {
                return Ok(());
            }
            let Some(record) = corrections.apply(record) else { return Ok(()) };
            match decoder.decode(&record) {
                Err(error) if error.response() == Response::DeadLetter => {
                    return take(Reread::Bad(place, error));
                }
                decoded => decoded?,
            };
            let is_full = decoder.bytes() + FOLD_BYTES_PER_ROW * decoder.rows() >= settings.budget.batch / 2;
            if is_full && decoder.ask_to_take() { take(Reread::Batch(decoder.take())) } else { Ok(()) }
        })?;
    }
    take(Reread::Batch(decoder.take()))
}

//! `freshet load`: a dump's records through the same decoder and write path, with no broker.

use std::io::BufRead;

use super::dump::{Dump, Entry};
use super::queue::MOST_BATCH_RECORDS;
use crate::config::{Settings, TopicSettings};
use crate::decode::{Decoded, Decoder, Registry};
use crate::index::Index;
use crate::model::{Error, Response, Result, Tablet, Version};
use crate::telemetry::now_ms;

/// A change's offset is its file's number among all loads, and then its record's number in the file.
const RECORD_BITS: u32 = 40;

pub struct Loader {
    index: Index,
    settings: TopicSettings,
    decoder: Decoder,
    batch_bytes: usize,
    /// No topic was chosen, so a dump that names its own is believed.
    takes_any_topic: bool,
    waiting: Vec<Tablet>,
    /// The line of each record that is not yet written, by offset.
    lines: Vec<(i64, u64)>,
    pub changes: u64,
    pub passed: u64,
    pub zero_dates: u64,
}

impl Loader {
    /// `topic` is the name that `{topic}` stands for.
    pub fn new(controller: &Settings, topic: &str, settings: TopicSettings) -> Result<Self> {
        let mut index = Index::new(&controller.index_url, None);
        index.initialise(now_ms())?;
        index.build_indexes("", &settings.table)?;
        let remembered = index.read(|tx| tx.shapes_of(""))?;
        let registry = Registry::for_command(controller.registry.as_ref())?;
        let decoder = Decoder::new(topic, Version::LOAD_LOG, &settings.table, remembered, &registry)
            .dating_from(now_ms());
        Ok(Self {
            index,
            settings,
            decoder,
            batch_bytes: controller.memory_limit / 8,
            waiting: Vec::new(),
            changes: 0,
            passed: 0,
            zero_dates: 0,
            lines: Vec::new(),
            takes_any_topic: topic.is_empty(),
        })
    }

    /// At a bad record it stops, with all before it applied; loading the file again once it is mended is safe.
    pub fn load(&mut self, text: impl BufRead) -> Result<()> {
        let first_offset = self.index.transact(|tx| tx.next_number("load"))? << RECORD_BITS;
        let mut dump = Dump::new(text, self.settings.table.message_bytes);
        for offset in first_offset + 1.. {
            match dump
                .next_entry()
                .and_then(|entry| entry.map(|entry| self.decode(entry, offset)).transpose())
            {
                Ok(None) => break,
                Ok(Some(Decoded::Change(_))) => {
                    self.changes += 1;
                    self.lines.push((offset, dump.record_line()));
                }
                Ok(Some(Decoded::Passed(_))) => self.passed += 1,
                Err(error) => return self.write().and(Err(error.at(format!("line {}", dump.record_line())))),
            }
            if self.decoder.rows() >= self.settings.tablet_rows.min(MOST_BATCH_RECORDS)
                || self.decoder.bytes() >= self.settings.tablet_bytes.min(self.batch_bytes)
            {
                self.waiting.extend(self.decoder.take());
                let total = |size: fn(&Tablet) -> usize| self.waiting.iter().map(size).sum::<usize>();
                if total(Tablet::rows) >= MOST_BATCH_RECORDS || total(Tablet::bytes) >= self.batch_bytes {
                    self.write()?;
                }
            }
        }
        self.write()
    }

    fn decode(&mut self, Entry { topic, mut record }: Entry, offset: i64) -> Result<Decoded> {
        if let Some(topic) = topic.filter(|_| self.takes_any_topic) {
            self.decoder.set_topic(&topic);
        }
        record.offset = offset;
        self.decoder.decode(&record.borrowed())
    }

    fn write(&mut self) -> Result<()> {
        let mut tablets = std::mem::take(&mut self.waiting);
        tablets.extend(self.decoder.take());
        self.zero_dates += self.decoder.take_zero_dates();
        let Some((offset, error)) = self.try_write(&mut tablets)? else {
            self.lines.clear();
            return Ok(());
        };
        let line = self.lines.iter().find(|(own, _)| *own as u64 == offset).map_or(0, |(_, line)| *line);
        let before = |tablet: &Tablet| {
            let rows = (0..tablet.rows()).take_while(|&row| tablet.version(row).offset < offset).count();
            (rows > 0).then(|| tablet.slice(0, rows))
        };
        self.waiting = tablets.iter().filter_map(before).collect();
        self.write().and(Err(error.at(format!("line {line}"))))
    }

    /// Writes everything, or else nothing and finds a change that the index cannot take.
    fn try_write(&mut self, tablets: &mut [Tablet]) -> Result<Option<(u64, Error)>> {
        if self.index.prepare(tablets, &self.settings.table).is_err() {
            tablets.sort_by_key(|tablet| tablet.version(0).offset);
            for tablet in tablets.chunks(1) {
                match self.index.prepare(tablet, &self.settings.table) {
                    Err(error) if error.response() == Response::Stop => {
                        return Ok(Some((tablet[0].version(0).offset, error)));
                    }
                    prepared => prepared?,
                };
            }
        }
        match self.index.transact(|tx| tx.write(tablets)) {
            Err(error) if error.response() == Response::DeadLetter => {
                let ((_, offset), error) = self.index.find_refused(tablets, 1)?.pop_first().ok_or(error)?;
                Ok(Some((offset as u64, error)))
            }
            written => written.and(Ok(None)),
        }
    }
}

//! `freshet load`: a dump's records through the same decoder and write path, with no broker.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::Arc;

use super::dump::{Dump, Entry};
use crate::archive::Archive;
use crate::config::{Config, TopicSettings};
use crate::decode::{Decoded, Decoder, Registry};
use crate::index::{Counter, Index};
use crate::model::{Error, OffsetRange, Response, Result, Shape, Tablet, Version};
use crate::policy::archive::manifest::Archived;
use crate::policy::memory::budget::MAX_BATCH_RECORDS;
use crate::telemetry::now_ms;

pub struct Loader {
    index: Index,
    archive: Option<Archive>,
    settings: TopicSettings,
    registry: Registry,
    remembered: Vec<Shape>,
    /// The name that `{topic}` stands for. If it is empty, a dump that names its own topics is believed.
    topic: String,
    decoders: BTreeMap<String, Decoder>,
    batch_bytes: usize,
    waiting: Vec<Tablet>,
    /// The line of each record that is not yet written, by offset.
    lines: Vec<(i64, u64)>,
    pub changes: u64,
    pub passed: u64,
    pub zero_dates: u64,
}

impl Loader {
    pub fn new(config: &Arc<Config>, topic: &str) -> Result<Self> {
        let mut index = Index::new(&config.settings.index_url, None).with_cache(config.settings.budget);
        let archive = Archive::of(config, &index.initialise(now_ms())?)?;
        let settings = config
            .topic(topic, &index.read(|tx| tx.ledger().topics().get(topic))?.unwrap_or_default().overrides);
        archive.iter().try_for_each(|archive| archive.attach(&mut index, ""))?;
        index.build_indexes("", &settings.table)?;
        Ok(Self {
            remembered: index.read(|tx| tx.ledger().catalog().shapes_of(""))?,
            registry: Registry::for_command(config.settings.registry.as_ref())?,
            index,
            archive,
            settings,
            topic: topic.to_owned(),
            decoders: BTreeMap::new(),
            batch_bytes: config.settings.budget.batch,
            waiting: Vec::new(),
            lines: Vec::new(),
            changes: 0,
            passed: 0,
            zero_dates: 0,
        })
    }

    /// At a bad record it stops, with all before it applied; loading the file again once it is mended is safe.
    pub fn load(&mut self, text: impl BufRead) -> Result<()> {
        let result = self.apply(text);
        result.and(self.archive.iter().try_for_each(|archive| archive.publish(&mut self.index)))
    }

    fn apply(&mut self, text: impl BufRead) -> Result<()> {
        let first_offset = self.index.transact(|tx| tx.ledger().counters().increment(Counter::Load))?
            << Version::LOAD_RECORD_BITS;
        let mut dump = Dump::new(text, self.settings.table.message_bytes);
        for offset in first_offset + 1.. {
            match dump
                .next_entry()
                .and_then(|entry| entry.map(|entry| self.decode(entry, offset)).transpose())
            {
                Ok(None) => break,
                Ok(Some(Decoded::Change(_) | Decoded::Truncate)) => {
                    self.lines.push((offset, dump.record_line()))
                }
                Ok(Some(Decoded::Skipped(_))) => self.passed += 1,
                Err(error) => return self.write().and(Err(error.at(format!("line {}", dump.record_line())))),
            }
            let open = |size: fn(&Decoder) -> usize| self.decoders.values().map(size).sum::<usize>();
            if open(Decoder::rows) >= self.settings.tablet_rows.min(MAX_BATCH_RECORDS)
                || open(Decoder::bytes) >= self.settings.tablet_bytes.min(self.batch_bytes)
            {
                self.waiting.extend(self.decoders.values_mut().flat_map(Decoder::take));
                let total = |size: fn(&Tablet) -> usize| self.waiting.iter().map(size).sum::<usize>();
                if total(Tablet::rows) >= MAX_BATCH_RECORDS || total(Tablet::bytes) >= self.batch_bytes {
                    self.write()?;
                }
            }
        }
        self.write()
    }

    fn decode(&mut self, Entry { topic, mut record }: Entry, offset: i64) -> Result<Decoded> {
        let topic = topic.filter(|_| self.topic.is_empty()).unwrap_or_else(|| self.topic.clone());
        let decoder = self.decoders.entry(topic).or_insert_with_key(|topic| {
            Decoder::new(
                topic,
                Version::LOAD_LOG,
                &self.settings.table,
                self.remembered.clone(),
                &self.registry,
            )
            .dating_from(now_ms())
        });
        record.offset = offset;
        let rows = decoder.rows();
        let decoded = decoder.decode(&record.borrowed())?;
        self.changes += (decoder.rows() - rows) as u64;
        self.zero_dates += decoder.take_zero_dates();
        Ok(decoded)
    }

    fn write(&mut self) -> Result<()> {
        let mut tablets = std::mem::take(&mut self.waiting);
        tablets.extend(self.decoders.values_mut().flat_map(Decoder::take));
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
        let offsets = tablets
            .iter()
            .flat_map(|tablet| [0, tablet.rows() - 1].map(|row| tablet.version(row).offset as i64));
        let Some((first, last)) = offsets.clone().min().zip(offsets.max()) else { return Ok(None) };
        let segment = Archived {
            log: Version::LOAD_LOG,
            range: OffsetRange::new(first, last + 1),
            ..Archived::default()
        };
        let uploaded =
            self.archive.as_ref().map(|archive| archive.upload_supplement(segment, tablets)).transpose()?;
        let written = self.index.transact(|tx| {
            tx.rows().write(tablets)?;
            tx.ledger().archive().add_supplement(uploaded, tablets)
        });
        match written {
            Err(error) if error.response() == Response::DeadLetter => {
                let ((_, offset), error) = self.index.find_refused(tablets, 1)?.pop_first().ok_or(error)?;
                Ok(Some((offset as u64, error)))
            }
            written => written.and(Ok(None)),
        }
    }
}

//! `freshet load`: puts a dump's records through the same decoder and write path, with no broker.

use std::collections::BTreeMap;
use std::io::BufRead;
use std::sync::Arc;

use itertools::Itertools;

use super::dump::{Dump, Entry};
use crate::archive::{Archive, begin_load, load_segment};
use crate::config::{Config, TopicSettings};
use crate::decode::{Decoded, Decoder, Registry, Skip};
use crate::index::{Gatherer, Index};
use crate::model::{
    Error, MAX_TABLES_PER_WRITE, Offset, OffsetRange, Response, Result, Shape, Tablet, Version,
};
use crate::policy::memory::budget::MAX_BATCH_RECORDS;
use crate::policy::shaping::Indexing;
use crate::telemetry::now_ms;

pub struct Loader {
    index: Index,
    archive: Option<Archive>,
    settings: TopicSettings,
    registry: Registry,
    /// The tables that earlier loads have filled.
    remembered: Vec<Shape>,
    /// The name that `{topic}` stands for. If it is empty, each record keeps the topic that the dump gives it.
    topic: String,
    decoders: BTreeMap<String, Decoder>,
    batch_bytes: usize,
    /// Changes that have been taken from the decoders and are not yet written.
    waiting: Gatherer,
    /// The line of each record that is not yet written, by the offset that it was given.
    lines: Vec<(Offset, u64)>,
    pub changes: u64,
    /// Messages that change no row.
    pub passed: u64,
    pub zero_dates: u64,
}

/// A record that the index cannot take.
struct Refused {
    offset: Offset,
    error: Error,
}

impl Loader {
    pub fn new(config: &Arc<Config>, topic: &str) -> Result<Self> {
        let mut index = Index::for_command(config).with_cache(config.settings.budget);
        let archive = Archive::of(config, &index.initialise(now_ms())?)?;
        let ledger = index.read(|tx| tx.ledger().topics().get(topic))?.unwrap_or_default();
        let settings = config.topic(topic, &ledger.overrides);
        if let Some(archive) = &archive {
            archive.attach(&mut index, "")?;
        }
        index.build_indexes("", &settings.table, Indexing::Now)?;
        Ok(Self {
            remembered: index.read(|tx| tx.ledger().catalog().shapes_of(""))?,
            registry: Registry::for_command(config.settings.registry.as_ref())?,
            index,
            archive,
            settings,
            topic: topic.to_owned(),
            decoders: BTreeMap::new(),
            batch_bytes: config.settings.budget.batch,
            waiting: Gatherer::new(config.settings.budget.batch),
            lines: Vec::new(),
            changes: 0,
            passed: 0,
            zero_dates: 0,
        })
    }

    /// Stops at a bad record, with all the records before it applied. Loading the file again once it is mended is safe.
    pub fn load(&mut self, text: impl BufRead) -> Result<()> {
        let applied = self.apply(text);
        let published = match &self.archive {
            Some(archive) => archive.publish_or_warn(&mut self.index),
            None => Ok(()),
        };
        applied.and(published)
    }

    fn apply(&mut self, text: impl BufRead) -> Result<()> {
        let first = begin_load(&mut self.index)?;
        let mut dump = Dump::new(text, self.settings.table.message_bytes);
        for offset in (first.0..).map(Offset) {
            match self.decode_next(&mut dump, offset) {
                Ok(None) => break,
                Ok(Some(Decoded::Change(_) | Decoded::Truncate)) => {
                    self.lines.push((offset, dump.record_line()))
                }
                Ok(Some(Decoded::Skipped(skip))) => {
                    self.passed += 1;
                    if skip == Skip::SchemaChange {
                        self.lines.push((offset, dump.record_line()));
                    }
                }
                Err(error) => {
                    self.write_waiting()?;
                    return Err(error.at(format!("line {}", dump.record_line())));
                }
            }
            if self.has_a_full_tablet() && self.decoders.values_mut().all(Decoder::ask_to_take) {
                self.take_tablets();
                if self.waiting.is_full() {
                    self.write_waiting()?;
                }
            }
        }
        self.write_waiting()
    }

    /// `None` at the end of the dump.
    fn decode_next(&mut self, dump: &mut Dump<impl BufRead>, offset: Offset) -> Result<Option<Decoded>> {
        let Some(Entry { topic, mut record }) = dump.next_entry()? else { return Ok(None) };
        let topic = match topic {
            Some(own) if self.topic.is_empty() => own,
            _ => self.topic.clone(),
        };
        let decoder = self.decoders.entry(topic).or_insert_with_key(|topic| {
            let shapes = self.remembered.clone();
            Decoder::new(topic, Version::LOAD_LOG, &self.settings.table, shapes, &self.registry)
                .dating_from(now_ms())
        });
        record.offset = offset;
        let rows_before = decoder.rows();
        let decoded = decoder.decode(&record.borrowed())?;
        if !matches!(decoded, Decoded::Skipped(_)) {
            self.changes += (decoder.rows() - rows_before) as u64;
        }
        self.zero_dates += decoder.take_zero_dates();
        Ok(Some(decoded))
    }

    fn has_a_full_tablet(&self) -> bool {
        let rows: usize = self.decoders.values().map(Decoder::rows).sum();
        let bytes: usize = self.decoders.values().map(Decoder::bytes).sum();
        let tables: usize = self.decoders.values().map(Decoder::tables).sum();
        tables >= MAX_TABLES_PER_WRITE
            || rows >= self.settings.tablet_rows.min(MAX_BATCH_RECORDS)
            || bytes >= self.settings.tablet_bytes.min(self.batch_bytes)
    }

    fn take_tablets(&mut self) {
        for tablet in self.decoders.values_mut().flat_map(Decoder::take) {
            self.waiting.push(tablet);
        }
    }

    /// Writes all that has been decoded. If the index refuses a record, it writes those before it and fails.
    fn write_waiting(&mut self) -> Result<()> {
        self.take_tablets();
        let mut tablets = self.waiting.take();
        let mut result = Ok(());
        while let Some(Refused { offset, error }) = self.try_write(&mut tablets)? {
            let line = self.lines.iter().find(|(own, _)| *own == offset).map_or(0, |(_, line)| *line);
            result = Err(error.at(format!("line {line}")));
            tablets = tablets.iter().filter_map(|tablet| rows_before(tablet, offset)).collect();
        }
        self.lines.clear();
        result
    }

    /// Writes everything, or else writes nothing and finds a record that the index cannot take.
    fn try_write(&mut self, tablets: &mut [Tablet]) -> Result<Option<Refused>> {
        if self.index.prepare(tablets, &self.settings.table, Indexing::Now).is_err()
            && let Some(refused) = self.first_misfit(tablets)?
        {
            return Ok(Some(refused));
        }
        let ends =
            tablets.iter().flat_map(|tablet| [offset_at(tablet, 0), offset_at(tablet, tablet.rows() - 1)]);
        let Some((first, last)) = ends.minmax().into_option() else { return Ok(None) };
        let segment = load_segment(OffsetRange::new(first, last + 1));
        let upload = |archive: &Archive| archive.upload_supplement(&mut self.index, segment, tablets);
        let uploaded = self.archive.as_ref().map(upload).transpose()?;
        let written = self.index.transact(|tx| {
            tx.rows().write(tablets)?;
            tx.ledger().archive().add_supplement(uploaded, tablets)
        });
        match written {
            Ok(()) => Ok(None),
            Err(error) if error.response() == Response::DeadLetter => {
                let ((_, offset), error) =
                    self.index.find_refused(tablets, 1, false)?.pop_first().ok_or(error)?;
                Ok(Some(Refused { offset, error }))
            }
            Err(error) => Err(error),
        }
    }

    /// Prepares the tables for one tablet after another, in the dump's order, until one does not fit.
    fn first_misfit(&mut self, tablets: &mut [Tablet]) -> Result<Option<Refused>> {
        tablets.sort_by_key(|tablet| offset_at(tablet, 0));
        for tablet in tablets {
            match self.index.prepare(std::slice::from_ref(tablet), &self.settings.table, Indexing::Now) {
                Ok(_) => {}
                Err(error) if error.response() == Response::Stop => {
                    return Ok(Some(Refused { offset: offset_at(tablet, 0), error }));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

fn offset_at(tablet: &Tablet, row: usize) -> Offset {
    tablet.version(row).place().1
}

/// The tablet's rows from before this offset, or `None` if there are none.
fn rows_before(tablet: &Tablet, offset: Offset) -> Option<Tablet> {
    let rows = (0..tablet.rows()).take_while(|&row| offset_at(tablet, row) < offset).count();
    if rows == 0 { None } else { Some(tablet.slice(0, rows)) }
}

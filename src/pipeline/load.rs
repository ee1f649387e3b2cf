//! `freshet load`: a dump's lines through the same decoder and write path, with no broker.

use std::io::BufRead;

use super::queue::MOST_BATCH_RECORDS;
use crate::config::{Settings, TopicSettings};
use crate::decode::{Decoded, Decoder};
use crate::index::Index;
use crate::model::{Error, NoHeaders, Record, Response, Result, Tablet, Version};
use crate::telemetry::now_ms;

/// A change's offset is its file's number among all loads, and then its line.
const LINE_BITS: u32 = 40;

pub struct Loader {
    index: Index,
    settings: TopicSettings,
    decoder: Decoder,
    batch_bytes: usize,
    waiting: Vec<Tablet>,
    pub changes: u64,
    pub passed: u64,
}

impl Loader {
    /// `topic` is the name that `{topic}` stands for.
    pub fn new(controller: &Settings, topic: &str, settings: TopicSettings) -> Result<Self> {
        let mut index = Index::new(&controller.index_url, None);
        index.initialise(now_ms())?;
        index.build_indexes("", &settings.table)?;
        let remembered = index.read(|tx| tx.shapes_of(""))?;
        let decoder = Decoder::new(topic, Version::LOAD_LOG, &settings.table, remembered, now_ms());
        Ok(Self {
            index,
            settings,
            decoder,
            batch_bytes: controller.memory_limit / 8,
            waiting: Vec::new(),
            changes: 0,
            passed: 0,
        })
    }

    /// Applies a value on each line, or a key, a TAB and a value. At a bad line it stops, with all the
    /// lines before it applied; loading the file again once it is mended is safe.
    pub fn load(&mut self, mut dump: impl BufRead) -> Result<()> {
        let first_offset = self.index.transact(|tx| tx.next_number("load"))? << LINE_BITS;
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            let read = dump
                .read_until(b'\n', &mut line)
                .map_err(|error| Error::conflict(error, "Check that the file can be read"));
            match read.and_then(|bytes| self.decode(&line, first_offset + number).map(|()| bytes)) {
                Ok(0) => break,
                Ok(_) => {}
                Err(error) => return self.write().and(Err(error.at(format!("line {number}")))),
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

    fn decode(&mut self, line: &[u8], offset: i64) -> Result<()> {
        // Files that were joined with `cat` can have a byte order mark on any line.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let (key, value) = split(line);
        let value = Some(value.trim_ascii()).filter(|value| *value != b"NULL");
        let record = Record {
            partition: 0,
            offset,
            timestamp_ms: None,
            key: key.map(<[u8]>::trim_ascii),
            value,
            headers: &NoHeaders,
        };
        match self.decoder.decode(&record)? {
            Decoded::Change(_) => self.changes += 1,
            Decoded::Passed(_) => self.passed += 1,
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let mut tablets = std::mem::take(&mut self.waiting);
        tablets.extend(self.decoder.take());
        let Some((offset, error)) = self.try_write(&mut tablets)? else { return Ok(()) };
        let before = |tablet: &Tablet| {
            let rows = (0..tablet.rows()).take_while(|&row| tablet.version(row).offset < offset).count();
            (rows > 0).then(|| tablet.slice(0, rows))
        };
        self.waiting = tablets.iter().filter_map(before).collect();
        self.write().and(Err(error.at(format!("line {}", offset & ((1 << LINE_BITS) - 1)))))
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
                let (version, error) = self.index.find_refused(tablets)?.ok_or(error)?;
                Ok(Some((version.offset, error)))
            }
            written => written.and(Ok(None)),
        }
    }
}

/// A line that is one whole message with stray TABs around it has no key.
fn split(line: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let Some(tab) = line.iter().position(|&byte| byte == b'\t') else { return (None, line) };
    let (key, value) = (&line[..tab], &line[tab + 1..]);
    let is_message = || {
        key.windows(5).any(|window| window == b"\"op\":")
            && key.windows(8).any(|window| window == b"\"source\"")
    };
    if value.trim_ascii().is_empty() && is_message() { (None, key) } else { (Some(key), value) }
}

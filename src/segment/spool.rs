//! An open segment's changes, kept on local disk so that they take no memory. Nothing here need be
//! durable: what is lost is read from Kafka again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::sync::Arc;

use tempfile::{TempDir, TempPath};

use super::columns::{Heading, place};
use super::errors::no_scratch;
use super::spool_row::{Builders, TakenRow, put_row, read_row, take_row};
use super::writer::{SegmentWriter, TabletPiece, WriteLimits, Written};
use crate::model::{Result, Shape, Tablet, TabletBuilder};

const PREFIX: &str = "freshet-spool-";
const BUFFER_BYTES: usize = 64 << 10;

/// The temporary folder of one process's spools. A spool's file is open only while it is used, so many spools
/// do not need many file descriptors.
pub struct SpoolFolder {
    dir: TempDir,
    /// Held while the process lives, which tells other processes to leave the folder alone.
    _lock: File,
}

/// One segment's changes, as rows in the order that they came.
pub struct Spool {
    path: TempPath,
    /// Each row names its shape by its position here.
    shapes: Vec<Arc<Shape>>,
    buffer: Vec<u8>,
    /// The size of the rows, on disk and in the buffer.
    pub bytes: u64,
}

impl SpoolFolder {
    /// Makes a new folder, and deletes the folders of processes that were killed.
    pub fn new() -> Result<Self> {
        for entry in std::env::temp_dir().read_dir().map_err(no_scratch)?.flatten() {
            let is_abandoned =
                || File::open(entry.path().join("lock")).is_ok_and(|lock| lock.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_abandoned() {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        let dir = TempDir::with_prefix(PREFIX).map_err(no_scratch)?;
        // The lock file is given its name only once it is locked, or another process could delete the folder.
        let lock = tempfile::NamedTempFile::new_in(&dir).map_err(no_scratch)?;
        lock.as_file().lock().map_err(no_scratch)?;
        Ok(Self { _lock: lock.persist(dir.path().join("lock")).map_err(no_scratch)?, dir })
    }

    pub fn spool(&self) -> Result<Spool> {
        Ok(Spool { path: self.file()?, shapes: Vec::new(), buffer: Vec::new(), bytes: 0 })
    }

    /// A new, empty file.
    pub(super) fn file(&self) -> Result<TempPath> {
        Ok(tempfile::NamedTempFile::new_in(&self.dir).map_err(no_scratch)?.into_temp_path())
    }
}

impl Spool {
    /// Appends some of a tablet's rows. After an error the spool may lack rows, and must be dropped.
    pub fn push(&mut self, tablet: &Tablet, rows: std::ops::Range<usize>) -> Result<()> {
        if tablet.is_statement() {
            return Ok(());
        }
        let known = self
            .shapes
            .iter()
            .rposition(|shape| Arc::ptr_eq(shape, tablet.shape()) || shape == tablet.shape());
        let shape = known.unwrap_or_else(|| {
            self.shapes.push(tablet.shape().clone());
            self.shapes.len() - 1
        });
        for row in rows {
            let start = self.buffer.len();
            put_row(&mut self.buffer, shape, tablet, row);
            self.bytes += (self.buffer.len() - start) as u64;
            if self.buffer.len() >= BUFFER_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.shapes.iter().map(|shape| &**shape)
    }

    pub fn push_all(&mut self, tablets: &[Tablet]) -> Result<()> {
        tablets.iter().try_for_each(|tablet| self.push(tablet, 0..tablet.rows()))
    }

    /// Writes the buffer to the file, and frees it.
    pub fn flush(&mut self) -> Result<()> {
        let mut file = File::options().append(true).open(&self.path).map_err(no_scratch)?;
        file.write_all(&std::mem::take(&mut self.buffer)).map_err(no_scratch)
    }

    /// Hands the rows back, in tablets that take about `max_bytes` together.
    pub fn read(&self, max_bytes: usize, emit: &mut dyn FnMut(Vec<Tablet>) -> Result<()>) -> Result<()> {
        let mut builders: Vec<Option<TabletBuilder>> = self.shapes.iter().map(|_| None).collect();
        let finish = |builders: &mut Builders| {
            builders.iter_mut().filter_map(|builder| builder.take()?.finish()).collect()
        };
        let mut bytes = 0;
        self.each_row(&mut builders, &mut |taken, builders| {
            bytes += taken.bytes;
            if bytes < max_bytes {
                return Ok(());
            }
            bytes = 0;
            emit(finish(builders))
        })?;
        emit(finish(&mut builders))
    }

    /// Adds each row to the builder of its shape, and then calls `added`.
    fn each_row(
        &self,
        builders: &mut Builders,
        added: &mut dyn FnMut(TakenRow, &mut Builders) -> Result<()>,
    ) -> Result<()> {
        let on_disk = File::open(&self.path).map_err(no_scratch)?;
        let mut rows = BufReader::with_capacity(BUFFER_BYTES, on_disk).chain(&self.buffer[..]);
        let mut row = Vec::new();
        while read_row(&mut rows, &mut row).map_err(no_scratch)? {
            let taken = take_row(&row, &self.shapes, builders).ok_or_else(|| no_scratch("it is damaged"))?;
            added(taken, builders)?;
        }
        Ok(())
    }

    /// Writes the segment files, usually one for each table. The spool keeps its rows, so this can be done again.
    ///
    /// Rows collect in memory up to `limits.group_bytes` over all files. Then the file that has most gets a row
    /// group. Each tablet passes through `amend`.
    pub fn encode(
        &mut self,
        limits: WriteLimits,
        folder: &SpoolFolder,
        amend: &Amend<'_>,
    ) -> Result<Vec<Written>> {
        self.flush()?;
        let mut headings: BTreeMap<&str, Vec<Heading>> = BTreeMap::new();
        let mut shapes_of_file: BTreeMap<(&str, usize), Vec<usize>> = BTreeMap::new();
        for (at, shape) in self.shapes.iter().enumerate() {
            let file = place(headings.entry(&shape.table).or_default(), &Heading::of(shape))?;
            shapes_of_file.entry((&shape.table, file)).or_default().push(at);
        }
        let mut outputs = Vec::new();
        let mut output_of_shape = vec![0; self.shapes.len()];
        for ((table, file), shapes) in shapes_of_file {
            for &shape in &shapes {
                output_of_shape[shape] = outputs.len();
            }
            let writer = SegmentWriter::new(&headings[table][file], limits, folder.file()?)?;
            outputs.push(Output { writer, shapes, pending_bytes: 0 });
        }
        let mut builders: Vec<Option<TabletBuilder>> = self.shapes.iter().map(|_| None).collect();
        let mut pending_bytes = 0;
        self.each_row(&mut builders, &mut |taken, builders| {
            outputs[output_of_shape[taken.shape]].pending_bytes += taken.bytes;
            pending_bytes += taken.bytes;
            if pending_bytes >= limits.group_bytes
                && let Some(fullest) = outputs.iter_mut().max_by_key(|output| output.pending_bytes)
            {
                pending_bytes -= fullest.pending_bytes;
                fullest.write_pending(builders, amend)?;
            }
            Ok(())
        })?;
        let mut files = Vec::new();
        for mut output in outputs {
            output.write_pending(&mut builders, amend)?;
            let written = output.writer.finish()?;
            if written.entry.rows > 0 {
                files.push(written);
            }
        }
        Ok(files)
    }
}

/// Returns the tablets to write in the place of one. They must have its shape.
type Amend<'a> = dyn Fn(Tablet) -> Vec<Tablet> + 'a;

/// One of the files while a spool is encoded.
struct Output {
    writer: SegmentWriter,
    /// The positions of the file's shapes, and so of their builders.
    shapes: Vec<usize>,
    /// The size of the rows in those builders.
    pending_bytes: usize,
}

impl Output {
    /// Empties the file's builders into one row group, if they have any rows.
    fn write_pending(&mut self, builders: &mut Builders, amend: &Amend<'_>) -> Result<()> {
        let tablets = self.shapes.iter().filter_map(|&shape| builders[shape].take()?.finish());
        let pieces: Vec<_> = tablets.flat_map(amend).map(TabletPiece::new).collect();
        self.pending_bytes = 0;
        if pieces.is_empty() { Ok(()) } else { self.writer.write_row_group(&pieces) }
    }
}

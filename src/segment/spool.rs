//! An open segment's changes, kept on local disk so that they take no memory. Nothing here need be
//! durable: what is lost is read from Kafka again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use tempfile::{TempDir, TempPath};

use super::columns::{Heading, place};
use super::errors::no_scratch;
use super::writer::{SegmentWriter, TabletPiece, WriteLimits, Written};
use crate::model::{Change, Key, Op, Result, Shape, Tablet, TabletBuilder, Value, Version};

const PREFIX: &str = "freshet-spool-";
const BUFFER_BYTES: usize = 64 << 10;

// The tags of values in a spooled row.
const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const BYTES: u8 = 6;

/// One for each of a spool's shapes, while it has rows.
type Builders = [Option<TabletBuilder>];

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
    /// Rows collect in memory up to `limits.group_bytes` over all tables. Then the table that has most is
    /// written out as a row group. Each tablet passes through `amend`.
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
            let key = shape.key_names().map(String::from).collect();
            let file = place(
                headings.entry(&shape.table).or_default(),
                &shape.table,
                &shape.columns,
                key,
                &shape.shaping,
            )?;
            shapes_of_file.entry((&shape.table, file)).or_default().push(at);
        }
        let mut tables = Vec::new();
        let mut table_of_shape = vec![0; self.shapes.len()];
        for ((table, file), shapes) in shapes_of_file {
            for &shape in &shapes {
                table_of_shape[shape] = tables.len();
            }
            let writer = SegmentWriter::new(&headings[table][file], limits, folder.file()?)?;
            tables.push(TableOutput { writer, shapes, pending_bytes: 0 });
        }
        // A builder exists only while it has rows, since there may be many wide shapes.
        let mut builders: Vec<Option<TabletBuilder>> = self.shapes.iter().map(|_| None).collect();
        let mut pending_bytes = 0;
        self.each_row(&mut builders, &mut |taken, builders| {
            tables[table_of_shape[taken.shape]].pending_bytes += taken.bytes;
            pending_bytes += taken.bytes;
            if pending_bytes >= limits.group_bytes
                && let Some(fullest) = tables.iter_mut().max_by_key(|table| table.pending_bytes)
            {
                pending_bytes -= fullest.pending_bytes;
                fullest.write_pending(builders, amend)?;
            }
            Ok(())
        })?;
        let mut files = Vec::new();
        for mut table in tables {
            if table.pending_bytes > 0 {
                table.write_pending(&mut builders, amend)?;
            }
            files.extend(Some(table.writer.finish()?).filter(|written| written.entry.rows > 0));
        }
        Ok(files)
    }
}

/// Gives what is to be written of a tablet, in the same shape.
type Amend<'a> = dyn Fn(Tablet) -> Vec<Tablet> + 'a;

/// One table's file while a spool is encoded.
struct TableOutput {
    writer: SegmentWriter,
    /// The positions of the table's shapes, and so of their builders.
    shapes: Vec<usize>,
    /// The size of the rows in those builders.
    pending_bytes: usize,
}

impl TableOutput {
    /// Empties the table's builders into one row group.
    fn write_pending(&mut self, builders: &mut Builders, amend: &Amend<'_>) -> Result<()> {
        let tablets = self.shapes.iter().filter_map(|&shape| builders[shape].take()?.finish());
        let pieces: Vec<_> = tablets.flat_map(amend).map(TabletPiece::new).collect();
        self.pending_bytes = 0;
        if pieces.is_empty() { Ok(()) } else { self.writer.write_row_group(&pieces) }
    }
}

/// Reads the next row, less its length, into `row`. Returns false at the end of the file.
fn read_row(file: &mut impl BufRead, row: &mut Vec<u8>) -> std::io::Result<bool> {
    if file.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    row.resize(u32::from_le_bytes(length) as usize, 0);
    file.read_exact(row)?;
    Ok(true)
}

/// Appends a row: its length, its shape's position, its op, version, mask and link, and a tagged value for each
/// column. Only this process reads it, so the format is free to change.
fn put_row(out: &mut Vec<u8>, shape: usize, tablet: &Tablet, row: usize) {
    fn put_sized(out: &mut Vec<u8>, bytes: &[u8]) {
        out.put_u32_le(bytes.len() as u32);
        out.put_slice(bytes);
    }
    let start = out.len();
    out.put_u32_le(0);
    out.put_u32_le(shape as u32);
    out.put_u8(tablet.op(row) as u8);
    out.put_slice(tablet.version_bytes(row));
    put_sized(out, tablet.mask(row));
    put_sized(out, tablet.link(row).as_ref().map_or(&[], Key::as_bytes));
    for column in 0..tablet.shape().columns.len() {
        match tablet.value(column, row) {
            Value::Null => out.put_u8(NULL),
            Value::Bool(value) => out.put_u8(if value { TRUE } else { FALSE }),
            Value::Int(value) => {
                out.put_u8(INT);
                out.put_i64_le(value);
            }
            Value::Float(value) => {
                out.put_u8(FLOAT);
                out.put_f64_le(value);
            }
            Value::Text(text) => {
                out.put_u8(TEXT);
                put_sized(out, text.as_bytes());
            }
            Value::Bytes(bytes) => {
                out.put_u8(BYTES);
                put_sized(out, &bytes);
            }
        }
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// A row that has been added to a tablet.
struct TakenRow {
    shape: usize,
    /// What it takes there.
    bytes: usize,
}

/// Adds a spooled row to the builder of its shape. `None` if the row is damaged.
fn take_row(mut row: &[u8], shapes: &[Arc<Shape>], builders: &mut Builders) -> Option<TakenRow> {
    fn sized<'a>(row: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = row.try_get_u32_le().ok()?;
        row.split_off(..length as usize)
    }
    let shape = row.try_get_u32_le().ok()? as usize;
    let op = *Op::ALL.get(usize::from(row.try_get_u8().ok()?))?;
    let version = Version::from_bytes(row.split_off(..Version::BYTES)?)?;
    let mask = sized(&mut row)?;
    let link = sized(&mut row)?;
    let missing: Vec<_> = (0..8 * mask.len()).filter(|at| mask[at / 8] >> (at % 8) & 1 == 1).collect();
    let builder = builders.get_mut(shape)?;
    // A few columns take too little to end a row group early for.
    let column_bytes = if builder.is_none() {
        Tablet::COLUMN_BYTES * shapes[shape].columns.len().saturating_sub(32)
    } else {
        0
    };
    let builder = builder.get_or_insert_with(|| TabletBuilder::new(shapes[shape].clone()));
    let mut values = Vec::with_capacity(builder.shape().columns.len());
    while let Ok(tag) = row.try_get_u8() {
        values.push(match tag {
            NULL => Value::Null,
            FALSE | TRUE => Value::Bool(tag == TRUE),
            INT => Value::Int(row.try_get_i64_le().ok()?),
            FLOAT => Value::Float(row.try_get_f64_le().ok()?),
            TEXT => str::from_utf8(sized(&mut row)?).ok()?.into(),
            BYTES => sized(&mut row)?.into(),
            _ => return None,
        });
    }
    let link = if link.is_empty() { None } else { Some(Key::from_bytes(link)) };
    let bytes =
        builder.push(&Change { op, version, values: &values, missing: &missing, link: link.as_ref() });
    Some(TakenRow { shape, bytes: bytes + column_bytes })
}

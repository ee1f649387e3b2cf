//! An open segment's changes, kept on local disk so that they take no memory. Nothing here need be
//! durable: what is lost is read from Kafka again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use tempfile::{TempDir, TempPath};

use super::columns::Heading;
use super::no_scratch;
use super::writer::{SegmentWriter, TabletPiece, WriteLimits, Written};
use crate::model::{Change, Key, Op, Result, Shape, Tablet, TabletBuilder, Value, Version};

const PREFIX: &str = "freshet-spool-";
const BUFFER_BYTES: usize = 64 << 10;

/// Its files have names, so that a thousand of them need no thousand descriptors.
pub struct SpoolFolder {
    dir: TempDir,
    _lock: File,
}

pub struct Spool {
    path: TempPath,
    shapes: Vec<Arc<Shape>>,
    buffer: Vec<u8>,
    /// On disk or in the buffer.
    pub bytes: u64,
}

impl SpoolFolder {
    /// It also deletes the folders of processes that were killed.
    pub fn new() -> Result<Self> {
        for entry in std::env::temp_dir().read_dir().map_err(no_scratch)?.flatten() {
            let is_abandoned =
                || File::open(entry.path().join("lock")).is_ok_and(|lock| lock.try_lock().is_ok());
            if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_abandoned() {
                let _ = std::fs::remove_dir_all(entry.path());
            }
        }
        let dir = TempDir::with_prefix(PREFIX).map_err(no_scratch)?;
        // It gets its name only once it is held.
        let lock = tempfile::NamedTempFile::new_in(&dir).map_err(no_scratch)?;
        lock.as_file().lock().map_err(no_scratch)?;
        Ok(Self { _lock: lock.persist(dir.path().join("lock")).map_err(no_scratch)?, dir })
    }

    pub fn spool(&self) -> Result<Spool> {
        let path = tempfile::NamedTempFile::new_in(&self.dir).map_err(no_scratch)?.into_temp_path();
        Ok(Spool { path, shapes: Vec::new(), buffer: Vec::new(), bytes: 0 })
    }
}

impl Spool {
    /// After an error the spool is of no use.
    pub fn push(&mut self, tablet: &Tablet, rows: std::ops::Range<usize>) -> Result<()> {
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

    pub fn push_all(&mut self, tablets: &[Tablet]) -> Result<()> {
        tablets.iter().try_for_each(|tablet| self.push(tablet, 0..tablet.rows()))
    }

    /// Gives up its buffer.
    pub fn flush(&mut self) -> Result<()> {
        let mut file = File::options().append(true).open(&self.path).map_err(no_scratch)?;
        file.write_all(&std::mem::take(&mut self.buffer)).map_err(no_scratch)
    }

    /// A file for each table.
    pub fn encode(&mut self, limits: WriteLimits) -> Result<Vec<Written>> {
        self.flush()?;
        let mut headings: BTreeMap<&str, Heading> = BTreeMap::new();
        for shape in &self.shapes {
            let key = shape.key.iter().map(|&at| shape.columns[at].name.clone()).collect();
            headings
                .entry(&shape.table)
                .or_insert_with(|| Heading::new(&shape.table))
                .absorb(&shape.columns, key)?;
        }
        let mut writers = headings
            .values()
            .map(|heading| SegmentWriter::new(heading, limits))
            .collect::<Result<Vec<_>>>()?;
        let table_of =
            Vec::from_iter(self.shapes.iter().map(|shape| headings.range(..shape.table.as_str()).count()));
        let mut builders = Vec::from_iter(self.shapes.iter().cloned().map(TabletBuilder::new));
        let (mut file, mut row) =
            (BufReader::with_capacity(BUFFER_BYTES, File::open(&self.path).map_err(no_scratch)?), Vec::new());
        let (mut held, mut total) = (vec![0; writers.len()], 0);
        loop {
            let is_over = file.fill_buf().map_err(no_scratch)?.is_empty();
            if !is_over {
                let mut length = [0; 4];
                file.read_exact(&mut length).map_err(no_scratch)?;
                row.resize(u32::from_le_bytes(length) as usize, 0);
                file.read_exact(&mut row).map_err(no_scratch)?;
                let (shape, bytes) =
                    take_row(&row, &mut builders).ok_or_else(|| no_scratch("it is damaged"))?;
                (held[table_of[shape]], total) = (held[table_of[shape]] + bytes, total + bytes);
            } else if total == 0 {
                return writers.into_iter().map(SegmentWriter::finish).collect();
            }
            if is_over || total >= limits.group_bytes {
                let fullest = (0..held.len()).max_by_key(|&table| held[table]).unwrap_or_default();
                let own = builders.iter_mut().zip(&table_of).filter(|(_, table)| **table == fullest);
                writers[fullest].write_row_group(&Vec::from_iter(
                    own.filter_map(|(builder, _)| builder.finish()).map(TabletPiece::new),
                ))?;
                total -= std::mem::take(&mut held[fullest]);
            }
        }
    }
}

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
            Value::Null => out.put_u8(0),
            Value::Bool(value) => out.put_u8(1 + u8::from(value)),
            Value::Int(value) => {
                out.put_u8(3);
                out.put_i64_le(value);
            }
            Value::Float(value) => {
                out.put_u8(4);
                out.put_f64_le(value);
            }
            Value::Text(text) => {
                out.put_u8(5);
                put_sized(out, text.as_bytes());
            }
            Value::Bytes(bytes) => {
                out.put_u8(6);
                put_sized(out, &bytes);
            }
        }
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Returns the row's shape and its bytes.
fn take_row(mut row: &[u8], builders: &mut [TabletBuilder]) -> Option<(usize, usize)> {
    fn sized<'a>(row: &mut &'a [u8]) -> Option<&'a [u8]> {
        let length = row.try_get_u32_le().ok()?;
        row.split_off(..length as usize)
    }
    let (shape, op) =
        (row.try_get_u32_le().ok()? as usize, *Op::ALL.get(usize::from(row.try_get_u8().ok()?))?);
    let version = Version::from_bytes(row.split_off(..Version::BYTES)?)?;
    let (mask, link) = (sized(&mut row)?, sized(&mut row)?);
    let missing = Vec::from_iter((0..8 * mask.len()).filter(|at| mask[at / 8] >> (at % 8) & 1 == 1));
    let builder = builders.get_mut(shape)?;
    let mut values = Vec::with_capacity(builder.shape().columns.len());
    while let Ok(tag) = row.try_get_u8() {
        values.push(match tag {
            0 => Value::Null,
            1 | 2 => Value::Bool(tag == 2),
            3 => Value::Int(row.try_get_i64_le().ok()?),
            4 => Value::Float(row.try_get_f64_le().ok()?),
            5 => str::from_utf8(sized(&mut row)?).ok()?.into(),
            _ => sized(&mut row)?.into(),
        });
    }
    let link = (!link.is_empty()).then(|| Key::from_bytes(link));
    Some((
        shape,
        builder.push(&Change { op, version, values: &values, missing: &missing, link: link.as_ref() }),
    ))
}

//! A row as a spool's file holds it. Only the process that wrote a spool reads it, so the format is free to change.

use std::io::BufRead;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::model::{Change, Key, Op, Shape, Tablet, TabletBuilder, Value, Version};

// The tags of values in a spooled row.
const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const BYTES: u8 = 6;

/// A place for each of a spool's shapes. It holds a builder only while that has rows, since there may be many wide
/// shapes.
pub type Builders = [Option<TabletBuilder>];

/// Reads the next row, less its length, into `row`. Returns false at the end of the file.
pub fn read_row(file: &mut impl BufRead, row: &mut Vec<u8>) -> std::io::Result<bool> {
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
/// column.
pub fn put_row(out: &mut Vec<u8>, shape: usize, tablet: &Tablet, row: usize) {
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
pub struct TakenRow {
    /// The position of its shape among the spool's.
    pub shape: usize,
    /// The memory that it takes in the tablet.
    pub bytes: usize,
}

/// Adds a spooled row to the builder of its shape. `None` if the row is damaged.
pub fn take_row(mut row: &[u8], shapes: &[Arc<Shape>], builders: &mut Builders) -> Option<TakenRow> {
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
    // A new builder's own memory is charged to its first row. The first 32 columns are free, so that many narrow
    // tables do not end row groups early.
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

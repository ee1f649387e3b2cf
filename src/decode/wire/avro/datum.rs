//! Avro's binary encoding, read in place.

use std::io::Write;

use super::schema::{AvroType, WriterSchema};
use crate::decode::wire::limits::MAX_NESTING;

/// One Avro value. It borrows from the record's bytes and from their schema.
#[derive(Clone, Copy)]
pub enum AvroValue<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    Nested(Datum<'a>),
}

/// A record, map or array, and the bytes that hold it.
#[derive(Clone, Copy)]
pub struct Datum<'a> {
    writer: &'a WriterSchema,
    ty: &'a AvroType,
    pub bytes: &'a [u8],
}

pub(super) struct DatumReader<'a> {
    writer: &'a WriterSchema,
    /// What is still to be read.
    pub bytes: &'a [u8],
    /// How many more values may be read. A null takes no bytes, so without a limit a few
    /// bytes could stand for billions.
    pub fuel: usize,
}

/// `None` unless the bytes are exactly one value of the schema.
pub fn read<'a>(writer: &'a WriterSchema, bytes: &'a [u8]) -> Option<AvroValue<'a>> {
    let mut reader = DatumReader::new(writer, bytes);
    let value = reader.value(&writer.root, 0)?;
    if reader.bytes.is_empty() { Some(value) } else { None }
}

impl<'a> Datum<'a> {
    pub fn is_array(self) -> bool {
        matches!(self.ty, AvroType::Array(_))
    }

    /// Calls `each` with every member's name and value. An array's items have empty names.
    pub fn visit(self, mut each: impl FnMut(&'a str, AvroValue<'a>)) -> Option<()> {
        DatumReader::new(self.writer, self.bytes).members(self.ty, 0, &mut each)
    }
}

impl<'a> DatumReader<'a> {
    pub fn new(writer: &'a WriterSchema, bytes: &'a [u8]) -> Self {
        Self { writer, bytes, fuel: 16 * bytes.len() + 4096 }
    }

    /// The type of the next value. If `ty` is a union, this reads which of its branches that is.
    #[inline(always)]
    pub fn branch(&mut self, ty: &'a AvroType) -> Option<&'a AvroType> {
        let ty = match ty {
            AvroType::Union(branches) => branches.get(usize::try_from(self.long()?).ok()?)?,
            ty => ty,
        };
        Some(if let AvroType::Named(at) = ty { &self.writer.named[*at] } else { ty })
    }

    #[inline(always)]
    pub fn value(&mut self, ty: &'a AvroType, depth: usize) -> Option<AvroValue<'a>> {
        self.fuel = self.fuel.checked_sub(1)?;
        Some(match self.branch(ty)? {
            AvroType::Null => AvroValue::Null,
            AvroType::Boolean => AvroValue::Bool(*[false, true].get(usize::from(self.take(1)?[0]))?),
            AvroType::Long => AvroValue::Int(self.long()?),
            AvroType::Float => AvroValue::Float(widened(f32::from_le_bytes(self.take(4)?.try_into().ok()?))?),
            AvroType::Double => AvroValue::Float(f64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            AvroType::Bytes => AvroValue::Bytes(self.sized()?),
            AvroType::Fixed(size) => AvroValue::Bytes(self.take(*size)?),
            AvroType::String => AvroValue::Text(self.string()?),
            AvroType::Enum(symbols) => AvroValue::Text(symbols.get(usize::try_from(self.long()?).ok()?)?),
            ty @ (AvroType::Record(_) | AvroType::Array(_) | AvroType::Map(_)) if depth < MAX_NESTING => {
                AvroValue::Nested(self.nested(ty, depth + 1)?)
            }
            _ => return None,
        })
    }

    #[inline(never)]
    fn nested(&mut self, ty: &'a AvroType, depth: usize) -> Option<Datum<'a>> {
        let start = self.bytes;
        self.members(ty, depth, &mut |_, _| {})?;
        Some(Datum { writer: self.writer, ty, bytes: &start[..start.len() - self.bytes.len()] })
    }

    /// Reads past a record, a map or an array, and hands `each` its members.
    fn members(
        &mut self,
        ty: &'a AvroType,
        depth: usize,
        each: &mut impl FnMut(&'a str, AvroValue<'a>),
    ) -> Option<()> {
        let (member, is_map) = match ty {
            AvroType::Record(fields) => {
                for (name, ty) in fields {
                    each(name, self.value(ty, depth)?);
                }
                return Some(());
            }
            AvroType::Array(item) => (item, false),
            AvroType::Map(value) => (value, true),
            _ => return None,
        };
        loop {
            let count = self.long()?;
            if count == 0 {
                return Some(());
            }
            if count < 0 {
                // A block with a negative count also states its size in bytes, which is not needed.
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let name = if is_map { self.string()? } else { "" };
                each(name, self.value(member, depth)?);
            }
        }
    }

    /// Reads a zigzag varint.
    #[inline]
    fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for (at, &byte) in self.bytes.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7F) << (7 * at);
            if byte < 0x80 {
                self.bytes = &self.bytes[at + 1..];
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    #[inline]
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.bytes.split_off(..count)
    }

    /// Reads a length, and then that many bytes.
    #[inline]
    fn sized(&mut self) -> Option<&'a [u8]> {
        let size = usize::try_from(self.long()?).ok()?;
        self.take(size)
    }

    #[inline]
    fn string(&mut self) -> Option<&'a str> {
        str::from_utf8(self.sized()?).ok()
    }
}

/// Converts a float to a double by way of its shortest decimal digits, so that 5.17 stays 5.17, as it does in JSON.
fn widened(float: f32) -> Option<f64> {
    let mut digits = std::io::Cursor::new([0; 24]);
    write!(digits, "{float:e}").ok()?;
    str::from_utf8(&digits.get_ref()[..digits.position() as usize]).ok()?.parse().ok()
}

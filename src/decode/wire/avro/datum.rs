//! Avro's binary encoding, read in place.

use super::schema::{AvroType, WriterSchema};
use crate::decode::wire::token::{Fields, MAX_NESTING, Token};

/// A record, map or array, and the bytes that hold it.
#[derive(Clone, Copy)]
pub struct Datum<'a> {
    writer: &'a WriterSchema,
    ty: &'a AvroType,
    bytes: &'a [u8],
}

struct DatumReader<'a> {
    writer: &'a WriterSchema,
    bytes: &'a [u8],
    /// Values still allowed. A null takes no bytes, so without this a few bytes could stand for billions.
    fuel: usize,
}

impl WriterSchema {
    /// `None` unless the bytes are exactly one datum.
    pub fn read<'a>(&'a self, bytes: &'a [u8]) -> Option<Token<'a>> {
        let mut reader = DatumReader::new(self, bytes);
        reader.token(&self.root, 0).filter(|_| reader.bytes.is_empty())
    }
}

impl<'a> Datum<'a> {
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn is_array(self) -> bool {
        matches!(self.ty, AvroType::Array(_))
    }

    pub fn fields(self) -> Option<Fields<'a>> {
        let mut fields = Vec::with_capacity(16);
        self.visit(|name, token| fields.push((name.into(), token))).filter(|()| !self.is_array())?;
        Some(Fields(fields))
    }

    pub fn items(self) -> Option<Vec<Token<'a>>> {
        let mut items = Vec::new();
        self.visit(|_, token| items.push(token)).filter(|()| self.is_array())?;
        Some(items)
    }

    fn visit(self, mut each: impl FnMut(&'a str, Token<'a>)) -> Option<()> {
        DatumReader::new(self.writer, self.bytes).members(self.ty, 0, &mut each)
    }
}

impl<'a> DatumReader<'a> {
    fn new(writer: &'a WriterSchema, bytes: &'a [u8]) -> Self {
        Self { writer, bytes, fuel: 16 * bytes.len() + 4096 }
    }

    fn token(&mut self, ty: &'a AvroType, depth: usize) -> Option<Token<'a>> {
        self.fuel = self.fuel.checked_sub(1)?;
        let ty = match ty {
            AvroType::Union(branches) => branches.get(usize::try_from(self.long()?).ok()?)?,
            ty => ty,
        };
        let ty = if let AvroType::Named(at) = ty { &self.writer.named[*at] } else { ty };
        Some(match ty {
            AvroType::Null => Token::Null,
            AvroType::Boolean => Token::Bool(*[false, true].get(usize::from(self.take(1)?[0]))?),
            AvroType::Long => Token::Int(self.long()?),
            // By way of its shortest digits, so that 5.17 stays 5.17, as it does in JSON.
            AvroType::Float => {
                Token::Float(f32::from_le_bytes(self.take(4)?.try_into().ok()?).to_string().parse().ok()?)
            }
            AvroType::Double => Token::Float(f64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            AvroType::Bytes => Token::Bytes(self.sized()?),
            AvroType::Fixed(size) => Token::Bytes(self.take(*size)?),
            AvroType::String => Token::Text(self.string()?),
            AvroType::Enum(symbols) => Token::Text(symbols.get(usize::try_from(self.long()?).ok()?)?),
            AvroType::Record(_) | AvroType::Array(_) | AvroType::Map(_) if depth < MAX_NESTING => {
                let start = self.bytes;
                self.members(ty, depth + 1, &mut ignore)?;
                Token::Nested(Datum {
                    writer: self.writer,
                    ty,
                    bytes: &start[..start.len() - self.bytes.len()],
                })
            }
            _ => return None,
        })
    }

    /// An array's items have no names.
    fn members(
        &mut self,
        ty: &'a AvroType,
        depth: usize,
        each: &mut impl FnMut(&'a str, Token<'a>),
    ) -> Option<()> {
        let (member, is_map) = match ty {
            AvroType::Record(fields) => {
                return fields
                    .iter()
                    .try_for_each(|(name, ty)| self.token(ty, depth).map(|token| each(name, token)));
            }
            AvroType::Array(item) => (item, false),
            AvroType::Map(value) => (value, true),
            _ => return None,
        };
        loop {
            let count = self.long()?;
            match count {
                0 => return Some(()),
                // Such a block also states its size in bytes.
                ..0 => drop(self.long()?),
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                each(if is_map { self.string()? } else { "" }, self.token(member, depth)?);
            }
        }
    }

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

    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.bytes.split_off(..count)
    }

    fn sized(&mut self) -> Option<&'a [u8]> {
        let size = usize::try_from(self.long()?).ok()?;
        self.take(size)
    }

    fn string(&mut self) -> Option<&'a str> {
        str::from_utf8(self.sized()?).ok()
    }
}

fn ignore(_: &str, _: Token<'_>) {}

//! Avro's binary encoding, read in place.

use super::schema::{Type, Writer};
use crate::decode::wire::token::{Fields, MAX_NESTING, Token};

/// A record, map or array, and the bytes that hold it.
#[derive(Clone, Copy)]
pub struct Datum<'a> {
    writer: &'a Writer,
    ty: &'a Type,
    bytes: &'a [u8],
}

struct Reader<'a> {
    writer: &'a Writer,
    bytes: &'a [u8],
    /// Values still allowed. A null takes no bytes, so without this a few bytes could stand for billions.
    fuel: usize,
}

impl Writer {
    /// `None` unless the bytes are exactly one datum.
    pub fn read<'a>(&'a self, bytes: &'a [u8]) -> Option<Token<'a>> {
        let mut reader = Reader::new(self, bytes);
        reader.token(&self.root, 0).filter(|_| reader.bytes.is_empty())
    }
}

impl<'a> Datum<'a> {
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn is_array(self) -> bool {
        matches!(self.ty, Type::Array(_))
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
        Reader::new(self.writer, self.bytes).members(self.ty, 0, &mut each)
    }
}

impl<'a> Reader<'a> {
    fn new(writer: &'a Writer, bytes: &'a [u8]) -> Self {
        Self { writer, bytes, fuel: 16 * bytes.len() + 4096 }
    }

    fn token(&mut self, ty: &'a Type, depth: usize) -> Option<Token<'a>> {
        self.fuel = self.fuel.checked_sub(1)?;
        let ty = match ty {
            Type::Union(branches) => branches.get(usize::try_from(self.long()?).ok()?)?,
            ty => ty,
        };
        let ty = if let Type::Named(at) = ty { &self.writer.named[*at] } else { ty };
        Some(match ty {
            Type::Null => Token::Null,
            Type::Boolean => Token::Bool(*[false, true].get(usize::from(self.take(1)?[0]))?),
            Type::Long => Token::Int(self.long()?),
            // By way of its shortest digits, so that 5.17 stays 5.17, as it does in JSON.
            Type::Float => {
                Token::Float(f32::from_le_bytes(self.take(4)?.try_into().ok()?).to_string().parse().ok()?)
            }
            Type::Double => Token::Float(f64::from_le_bytes(self.take(8)?.try_into().ok()?)),
            Type::Bytes => Token::Bytes(self.sized()?),
            Type::Fixed(size) => Token::Bytes(self.take(*size)?),
            Type::String => Token::Text(self.string()?),
            Type::Enum(symbols) => Token::Text(symbols.get(usize::try_from(self.long()?).ok()?)?),
            Type::Record(_) | Type::Array(_) | Type::Map(_) if depth < MAX_NESTING => {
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
        ty: &'a Type,
        depth: usize,
        each: &mut impl FnMut(&'a str, Token<'a>),
    ) -> Option<()> {
        let (member, is_map) = match ty {
            Type::Record(fields) => {
                return fields
                    .iter()
                    .try_for_each(|(name, ty)| self.token(ty, depth).map(|token| each(name, token)));
            }
            Type::Array(item) => (item, false),
            Type::Map(value) => (value, true),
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

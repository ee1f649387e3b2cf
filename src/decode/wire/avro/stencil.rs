//! A faster way through a datum that is laid out like an earlier one, as `wire::stencil` is for JSON.
//!
//! It walks the datum once, and opens no record by name. It never decides that a datum is bad.

use std::sync::Arc;

use super::datum::{AvroValue, DatumReader};
use super::schema::{AvroType, WriterSchema};

/// No hole lies deeper than a field of one of the datum's own records.
const HOLE_DEPTH: usize = 2;

/// `R` says what the value in a hole is for.
pub struct AvroStencil<R> {
    writer: Arc<WriterSchema>,
    holes: Vec<Hole<R>>,
    /// The bytes after the last hole.
    tail: Box<[u8]>,
}

struct Hole<R> {
    /// The bytes that lead up to it: the branches of the records around it, and the values that have no hole.
    lead: Box<[u8]>,
    ty: AvroType,
    role: R,
}

/// One value of a valid datum, and where it lies. The branch of a union is part of its value.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    writer: &'a Arc<WriterSchema>,
    datum: &'a [u8],
    ty: &'a AvroType,
    start: usize,
    end: usize,
}

impl<'a> Slot<'a> {
    pub fn whole(writer: &'a Arc<WriterSchema>, datum: &'a [u8]) -> Self {
        Self { writer, datum, ty: &writer.root, start: 0, end: datum.len() }
    }

    pub fn is_null(self) -> bool {
        matches!(self.reader().branch(self.ty), Some(AvroType::Null))
    }

    /// `None` unless it is a record.
    pub fn fields(self) -> Option<Vec<(&'a str, Self)>> {
        let mut reader = self.reader();
        let AvroType::Record(fields) = reader.branch(self.ty)? else { return None };
        let slots = fields.iter().map(|(name, ty)| {
            let start = self.end - reader.bytes.len();
            reader.value(ty, 0)?;
            Some((name.as_str(), Self { ty, start, end: self.end - reader.bytes.len(), ..self }))
        });
        slots.collect()
    }

    fn reader(self) -> DatumReader<'a> {
        DatumReader::new(self.writer, &self.datum[self.start..self.end])
    }
}

impl<R> AvroStencil<R> {
    /// Cuts a hole for each of `values`, which must be slots of `whole`, in order.
    pub fn cut<'a>(whole: Slot<'a>, values: impl IntoIterator<Item = (Slot<'a>, R)>) -> Option<Self> {
        let mut holes = Vec::new();
        let mut end = 0;
        for (slot, role) in values {
            holes.push(Hole { lead: whole.datum.get(end..slot.start)?.into(), ty: slot.ty.clone(), role });
            end = slot.end;
        }
        Some(Self { writer: whole.writer.clone(), holes, tail: whole.datum[end..].into() })
    }

    /// Hands `fill` each hole's role and its value. `None` unless all of `datum` matches, and `fill` takes every value.
    #[inline]
    pub fn read<'a>(
        &'a self,
        datum: &'a [u8],
        mut fill: impl FnMut(&R, AvroValue<'a>) -> Option<()>,
    ) -> Option<()> {
        let mut reader = DatumReader::new(&self.writer, datum);
        // The values in the leads use no fuel here. So there is less of it, lest this take a datum that the full
        // reader would refuse.
        reader.fuel /= 2;
        for Hole { lead, ty, role } in &self.holes {
            if !lead.is_empty() {
                reader.bytes = reader.bytes.strip_prefix(&**lead)?;
            }
            fill(role, reader.value(ty, HOLE_DEPTH)?)?;
        }
        (reader.bytes == &*self.tail).then_some(())
    }
}

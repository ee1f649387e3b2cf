//! Several segment files into one, a batch of columns at a time.

use arrow_buffer::BooleanBuffer;

use super::columns::{Heading, fixed_bytes};
use super::reader::{RowsOfGroup, SegmentReader};
use super::writer::{Piece, SegmentWriter, WriteLimits, Written};
use crate::model::{Cells, Column, Result};

pub struct Input {
    pub reader: SegmentReader,
    /// A bit for each row. `None` keeps them all.
    pub kept: Option<BooleanBuffer>,
}

struct FilePiece<'a>(&'a SegmentReader, RowsOfGroup);

impl Piece for FilePiece<'_> {
    fn rows(&self) -> usize {
        self.1.count()
    }

    fn read(&self, columns: &[Column]) -> Result<Vec<Option<Cells>>> {
        self.0.cells(&self.1, columns)
    }
}

/// The inputs are of one table. Their row groups are joined while they fit, and never split.
pub fn merge(table: &str, inputs: &[Input], limits: WriteLimits) -> Result<Written> {
    let mut heading = Heading::new(table);
    inputs.iter().try_for_each(|Input { reader, .. }| {
        heading.absorb(&reader.heading.columns, reader.heading.key.clone())
    })?;
    let mut writer = SegmentWriter::new(&heading, limits)?;
    let (mut slices, mut group_bytes) = (Vec::new(), 0);
    for Input { reader, kept } in inputs {
        let mut first = 0;
        for (group, rows) in reader.groups() {
            let kept =
                kept.as_ref().map_or_else(|| BooleanBuffer::new_set(rows), |kept| kept.slice(first, rows));
            first += rows;
            let marks = reader.marks(&RowsOfGroup::range(group, 0..rows))?;
            let bytes: usize = kept
                .set_indices()
                .map(|row| fixed_bytes(heading.columns.len()) + marks.string_bytes(row))
                .sum();
            if group_bytes + bytes > limits.group_bytes && !slices.is_empty() {
                writer.write_row_group(&std::mem::take(&mut slices))?;
                group_bytes = 0;
            }
            group_bytes += bytes;
            slices.extend((bytes > 0).then(|| FilePiece(reader, RowsOfGroup::chosen(group, kept.into()))));
        }
    }
    if !slices.is_empty() {
        writer.write_row_group(&slices)?;
    }
    writer.finish()
}

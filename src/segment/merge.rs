//! Merges several segment files into one, a batch of columns at a time.

use arrow_buffer::BooleanBuffer;

use super::columns::{Heading, fixed_bytes, place};
use super::reader::{RowsOfGroup, SegmentReader};
use super::spool::SpoolFolder;
use super::writer::{Piece, SegmentWriter, WriteLimits, Written};
use crate::model::{Cells, Column, Result};

/// A file, and which of its rows go into the merged one.
pub struct Input {
    pub reader: SegmentReader,
    /// A bit for each row. `None` keeps them all.
    pub kept: Option<BooleanBuffer>,
}

struct FilePiece<'a> {
    reader: &'a SegmentReader,
    rows: RowsOfGroup,
}

impl Piece for FilePiece<'_> {
    fn rows(&self) -> usize {
        self.rows.count()
    }

    fn read(&self, columns: &[Column]) -> Result<Vec<Option<Cells>>> {
        self.reader.cells(&self.rows, columns)
    }
}

/// For each of one table's files, the number of the file into which it can be merged. Usually all have the same.
pub fn merge_groups(inputs: &[Input]) -> Result<Vec<usize>> {
    let mut headings = Vec::new();
    inputs.iter().map(|input| place(&mut headings, &input.reader.heading)).collect()
}

/// [`merge_groups`] must have given all the inputs the same number. Their row groups are joined while they fit, and
/// never split.
pub fn merge(table: &str, inputs: &[Input], limits: WriteLimits, folder: &SpoolFolder) -> Result<Written> {
    let shaping = inputs.first().map(|input| input.reader.heading.shaping.clone()).unwrap_or_default();
    let mut heading = Heading::new(table, &shaping);
    for Input { reader, .. } in inputs {
        heading.absorb(&reader.heading)?;
    }
    let mut writer = SegmentWriter::new(&heading, limits, folder.file()?)?;
    let mut pieces = Vec::new();
    let mut group_bytes = 0;
    for Input { reader, kept } in inputs {
        let mut first = 0;
        for (group, rows) in reader.group_sizes().enumerate() {
            let kept = match kept {
                Some(kept) => kept.slice(first, rows),
                None => BooleanBuffer::new_set(rows),
            };
            first += rows;
            let own = reader.own_columns(&RowsOfGroup::range(group, 0..rows))?;
            let bytes: usize = kept
                .set_indices()
                .map(|row| fixed_bytes(heading.columns.len()) + own.string_bytes(row))
                .sum();
            if group_bytes + bytes > limits.group_bytes && !pieces.is_empty() {
                writer.write_row_group(&std::mem::take(&mut pieces))?;
                group_bytes = 0;
            }
            group_bytes += bytes;
            if bytes > 0 {
                pieces.push(FilePiece { reader, rows: RowsOfGroup::chosen(group, kept.into()) });
            }
        }
    }
    if !pieces.is_empty() {
        writer.write_row_group(&pieces)?;
    }
    writer.finish()
}

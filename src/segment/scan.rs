//! The scan parser: a segment file back into tablets, as wide as memory allows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;

use super::columns::{OwnColumns, fixed_bytes};
use super::reader::{RowsOfGroup, SegmentReader};
use crate::model::{Cells, CellsBuilder, Column, Op, Result, Shape, Tablet, Value};

/// Fewer rows than this are not worth a pass over every column chunk.
const NARROW_ROWS: usize = 8;
/// Each column that is being read holds a page and a decompressor.
const COLUMNS_AT_ONCE: usize = 16;

#[derive(Clone, Copy)]
pub struct ScanLimits {
    pub rows: usize,
    pub bytes: usize,
}

/// Emits a tablet only at a limit or at the end of a row group. `table` is the target as it now is.
///
/// Where even a narrow slice of whole rows would pass the limit, a tablet holds the key and a group of
/// columns, and marks the rest as left out. The write path keeps a version for each column of such a
/// change, so the groups come together in any order.
pub fn scan(
    reader: &SegmentReader,
    table: &Shape,
    limits: ScanLimits,
    emit: &mut dyn FnMut(Tablet) -> Result<()>,
) -> Result<()> {
    let (own, key) = (&reader.heading.columns, reader.key_columns());
    let mut scanner = Scanner { reader, table, limits, whole: shape(table, own.clone(), &key), key, emit };
    for (group, rows) in reader.groups() {
        let marks = reader.marks(&RowsOfGroup::range(group, 0..rows))?;
        let mut first = 0;
        while first < rows {
            first = scanner.slice(&marks, group, first..rows)?;
        }
    }
    Ok(())
}

struct Scanner<'a> {
    reader: &'a SegmentReader,
    table: &'a Shape,
    limits: ScanLimits,
    whole: Arc<Shape>,
    key: Vec<Column>,
    emit: &'a mut dyn FnMut(Tablet) -> Result<()>,
}

impl Scanner<'_> {
    /// Emits the first of the rows that are left, and returns where the rest begin.
    fn slice(&mut self, marks: &OwnColumns, group: usize, left: Range<usize>) -> Result<usize> {
        let first = left.start;
        if marks.op(first)? == Op::Truncate {
            (self.emit)(marks.tablet(
                first..first + 1,
                shape(self.table, Vec::new(), &[]),
                Vec::new(),
                false,
            )?)?;
            return Ok(first + 1);
        }
        let candidates = left.take(self.limits.rows).take_while(|&row| marks.op(row) != Ok(Op::Truncate));
        let fixed = fixed_bytes(self.whole.columns.len());
        let within = |each: usize| {
            let totals = candidates.clone().scan(0, move |total, row| {
                *total += each + marks.string_bytes(row);
                Some(*total)
            });
            totals.take_while(|total| *total <= self.limits.bytes).count()
        };
        // A row that inherits values from another key cannot be split, and large values gain nothing by it.
        let narrow =
            candidates.clone().take(NARROW_ROWS).take_while(|&row| marks.link(row).is_none()).count();
        let whole = within(fixed);
        let is_split = whole < narrow && within(0) >= narrow;
        let rows = first..first + if is_split { narrow } else { whole.max(1) };
        if is_split {
            self.emit_groups(marks, group, rows.clone())?;
        } else {
            let columns = self.read(&RowsOfGroup::range(group, rows.clone()), &self.whole.columns)?;
            (self.emit)(marks.tablet(rows.clone(), self.whole.clone(), columns, false)?)?;
        }
        Ok(rows.end)
    }

    fn emit_groups(&mut self, marks: &OwnColumns, group: usize, rows: Range<usize>) -> Result<()> {
        let selection = RowsOfGroup::range(group, rows.clone());
        let size = |array: &ArrayRef| {
            let mut lengths = vec![8; array.len()];
            Cells::of(array).into_iter().for_each(|cells| cells.add_lengths(&mut lengths));
            lengths.iter().sum::<usize>()
        };
        let key = (self.key.clone(), self.read(&selection, &self.key)?);
        let key_bytes = fixed_bytes(0) * rows.len() + key.1.iter().map(size).sum::<usize>();
        // Columns that the file lacks are NULL, which some group has to say.
        let absent =
            self.table.columns.iter().filter(|column| self.reader.heading.position(&column.name).is_none());
        let others = Vec::from_iter(
            self.whole.columns.iter().chain(absent).filter(|column| !self.key.contains(column)).cloned(),
        );
        let (mut pending, mut bytes) = (key.clone(), key_bytes);
        for batch in others.chunks(COLUMNS_AT_ONCE) {
            for (column, array) in batch.iter().zip(self.read(&selection, batch)?) {
                if bytes + size(&array) > self.limits.bytes && pending.0.len() > self.key.len() {
                    let (columns, arrays) = std::mem::replace(&mut pending, key.clone());
                    (self.emit)(marks.tablet(
                        rows.clone(),
                        shape(self.table, columns, &self.key),
                        arrays,
                        true,
                    )?)?;
                    bytes = key_bytes;
                }
                bytes += size(&array);
                pending.0.push(column.clone());
                pending.1.push(array);
            }
        }
        (self.emit)(marks.tablet(rows, shape(self.table, pending.0, &self.key), pending.1, true)?)
    }

    fn read(&self, rows: &RowsOfGroup, columns: &[Column]) -> Result<Vec<ArrayRef>> {
        let nulls = |column: &Column| {
            let mut builder = CellsBuilder::new(column.ty.physical());
            (0..rows.count()).for_each(|_| _ = builder.push(&Value::Null));
            builder.finish()
        };
        let mut arrays = Vec::with_capacity(columns.len());
        for batch in columns.chunks(COLUMNS_AT_ONCE) {
            let read = self.reader.read(rows, batch)?;
            arrays
                .extend(batch.iter().zip(read).map(|(column, array)| array.unwrap_or_else(|| nulls(column))));
        }
        Ok(arrays)
    }
}

fn shape(table: &Shape, columns: Vec<Column>, key: &[Column]) -> Arc<Shape> {
    let key = key.iter().filter_map(|key| columns.iter().position(|column| column == key)).collect();
    Arc::new(Shape { table: table.table.clone(), origin: table.origin.clone(), columns, key })
}

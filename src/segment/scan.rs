//! Reads a segment file back into tablets, each with as many rows and columns as memory allows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;

use super::columns::{OwnColumns, fixed_bytes};
use super::reader::{RowsOfGroup, SegmentReader};
use crate::model::{Cells, CellsBuilder, Column, Op, Result, Shape, Tablet, Value};

/// Each tablet costs a pass over every column chunk. If fewer whole rows than this fit in one, it is cheaper to split
/// this many rows into groups of columns.
const NARROW_ROWS: usize = 8;
/// Each column that is being read holds a page and a decompressor.
const COLUMNS_AT_ONCE: usize = 16;

/// The most that one tablet may hold. One row that is larger by itself still gets through.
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
    let key = reader.key_columns();
    let table = &Shape { shaping: reader.heading.shaping.clone(), ..table.clone() };
    let whole = shape(table, reader.heading.columns.clone(), &key);
    // A table with one of Freshet's own columns is not split. If it has no key, each group of columns would count as
    // a row, and if its deletes are soft, a group would revive a deleted row.
    let may_split = !table.columns.iter().chain(&key).any(Column::is_own);
    let mut scanner = Scanner { reader, table, limits, whole, key, may_split, emit };
    for (group, rows) in reader.group_sizes().enumerate() {
        let own = reader.own_columns(&RowsOfGroup::range(group, 0..rows))?;
        let mut first = 0;
        while first < rows {
            first = scanner.slice(&own, group, first..rows)?;
        }
    }
    Ok(())
}

struct Scanner<'a> {
    reader: &'a SegmentReader,
    table: &'a Shape,
    limits: ScanLimits,
    /// The shape of a tablet that has all the file's columns.
    whole: Arc<Shape>,
    key: Vec<Column>,
    may_split: bool,
    emit: &'a mut dyn FnMut(Tablet) -> Result<()>,
}

/// Some columns of a few rows.
#[derive(Clone)]
struct ColumnGroup {
    columns: Vec<Column>,
    arrays: Vec<ArrayRef>,
    bytes: usize,
}

impl Scanner<'_> {
    /// Emits as many of the rows that are `left` as fit, and returns where the rest begin. A truncate goes alone.
    fn slice(&mut self, own: &OwnColumns, group: usize, left: Range<usize>) -> Result<usize> {
        let first = left.start;
        if own.op(first)? == Op::Truncate {
            let no_columns = shape(self.table, Vec::new(), &[]);
            (self.emit)(own.tablet(first..first + 1, no_columns, Vec::new(), false)?)?;
            return Ok(first + 1);
        }
        let candidates = left.take(self.limits.rows).take_while(|&row| own.op(row) != Ok(Op::Truncate));
        let fixed = fixed_bytes(self.whole.columns.len());
        // How many rows fit if each takes its strings and this many bytes more.
        let within = |each: usize| {
            let totals = candidates.clone().scan(0, move |total, row| {
                *total += each + own.string_bytes(row);
                Some(*total)
            });
            totals.take_while(|total| *total <= self.limits.bytes).count()
        };
        // A row that inherits values from another key cannot be split, and large values gain nothing by it.
        let narrow = candidates.clone().take(NARROW_ROWS).take_while(|&row| own.link(row).is_none()).count();
        let whole = within(fixed);
        if self.may_split && whole < narrow && within(0) >= narrow {
            self.emit_groups(own, group, first..first + narrow)?;
            return Ok(first + narrow);
        }
        let end = first + whole.max(1);
        let columns = self.read(&RowsOfGroup::range(group, first..end), &self.whole.columns)?;
        (self.emit)(own.tablet(first..end, self.whole.clone(), columns, false)?)?;
        Ok(end)
    }

    /// Emits these rows several times, each time with the key and as many other columns as fit.
    fn emit_groups(&mut self, own: &OwnColumns, group: usize, rows: Range<usize>) -> Result<()> {
        let selection = RowsOfGroup::range(group, rows.clone());
        let key_arrays = self.read(&selection, &self.key)?;
        let only_key = ColumnGroup {
            columns: self.key.clone(),
            bytes: fixed_bytes(0) * rows.len() + key_arrays.iter().map(array_bytes).sum::<usize>(),
            arrays: key_arrays,
        };
        // The target's columns that the file lacks are NULL, and some group has to say so.
        let absent =
            self.table.columns.iter().filter(|column| self.reader.heading.position(&column.name).is_none());
        let all = self.whole.columns.iter().chain(absent);
        let others: Vec<Column> = all.filter(|column| !self.key.contains(column)).cloned().collect();
        let mut pending = only_key.clone();
        for batch in others.chunks(COLUMNS_AT_ONCE) {
            for (column, array) in batch.iter().zip(self.read(&selection, batch)?) {
                let bytes = array_bytes(&array);
                if pending.bytes + bytes > self.limits.bytes && pending.columns.len() > self.key.len() {
                    let full = std::mem::replace(&mut pending, only_key.clone());
                    self.emit_group(own, rows.clone(), full)?;
                }
                pending.bytes += bytes;
                pending.columns.push(column.clone());
                pending.arrays.push(array);
            }
        }
        self.emit_group(own, rows, pending)
    }

    fn emit_group(&mut self, own: &OwnColumns, rows: Range<usize>, group: ColumnGroup) -> Result<()> {
        let shape = shape(self.table, group.columns, &self.key);
        (self.emit)(own.tablet(rows, shape, group.arrays, true)?)
    }

    /// An array for each column. One that the file lacks is all NULL.
    fn read(&self, rows: &RowsOfGroup, columns: &[Column]) -> Result<Vec<ArrayRef>> {
        let nulls = |column: &Column| {
            let mut builder = CellsBuilder::new(column.ty.physical());
            for _ in 0..rows.count() {
                builder.push(&Value::Null);
            }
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

/// What a column takes in a tablet: eight bytes for each cell, and its strings.
fn array_bytes(array: &ArrayRef) -> usize {
    let mut lengths = vec![8; array.len()];
    if let Some(cells) = Cells::of(array) {
        cells.add_lengths(&mut lengths);
    }
    lengths.iter().sum()
}

/// The shape of the target with these columns.
fn shape(table: &Shape, columns: Vec<Column>, key: &[Column]) -> Arc<Shape> {
    let key = key.iter().filter_map(|key| columns.iter().position(|column| column == key)).collect();
    Arc::new(Shape {
        table: table.table.clone(),
        origin: table.origin.clone(),
        columns,
        key,
        is_archived: true,
        shaping: table.shaping.clone(),
        ..Shape::default()
    })
}

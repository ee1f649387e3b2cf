//! Reads chosen columns of chosen rows from one segment file.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::file::metadata::ParquetStatisticsPolicy;

use super::columns::{HEADING, Heading, OWN, OwnColumns, from_stored};
use super::errors::{check_format, no_scratch, unreadable};
use crate::model::{Cells, Column, Result, Shaping};
use crate::policy::archive::manifest::FILE_FORMAT;

pub struct SegmentReader {
    file: File,
    metadata: ArrowReaderMetadata,
    pub(super) heading: Heading,
    /// Each column's position in the file, by name.
    positions: HashMap<String, usize>,
}

/// Some rows of one row group.
pub struct RowsOfGroup {
    pub group: usize,
    selection: RowSelection,
}

impl RowsOfGroup {
    pub fn range(group: usize, rows: Range<usize>) -> Self {
        let end = rows.end;
        Self { group, selection: RowSelection::from_consecutive_ranges([rows].into_iter(), end) }
    }

    pub fn chosen(group: usize, is_chosen: BooleanArray) -> Self {
        Self { group, selection: RowSelection::from_filters(&[is_chosen]) }
    }

    pub fn count(&self) -> usize {
        self.selection.row_count()
    }
}

impl SegmentReader {
    /// Reads only the metadata. It refuses a file of a newer format.
    pub fn open(file: File) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let metadata = ArrowReaderMetadata::load(&file, options).map_err(unreadable)?;
        let mut pairs = metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let text =
            pairs.find(|pair| pair.key == HEADING).and_then(|pair| pair.value.as_deref()).unwrap_or_default();
        let json: serde_json::Value =
            serde_json::from_str(text).map_err(|_| unreadable("Freshet did not write it"))?;
        check_format(&json, "the segment file", FILE_FORMAT)?;
        let fields = metadata.schema().fields().iter().enumerate();
        let positions = fields.map(|(at, field)| (field.name().clone(), at)).collect();
        Ok(Self { heading: serde_json::from_value(json).map_err(unreadable)?, file, metadata, positions })
    }

    pub fn shaping(&self) -> &Shaping {
        &self.heading.shaping
    }

    /// How many rows each row group has.
    pub(super) fn group_sizes(&self) -> impl Iterator<Item = usize> {
        self.metadata.metadata().row_groups().iter().map(|group| group.num_rows() as usize)
    }

    /// An array for each column, of the type that a tablet holds. `None` for a column that the file lacks.
    pub(super) fn read(&self, rows: &RowsOfGroup, columns: &[Column]) -> Result<Vec<Option<ArrayRef>>> {
        let present: Vec<_> =
            columns.iter().filter_map(|column| self.positions.get(&column.name).copied()).collect();
        if present.is_empty() {
            return Ok(vec![None; columns.len()]);
        }
        let file = self.file.try_clone().map_err(no_scratch)?;
        let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), present))
            .with_row_groups(vec![rows.group])
            .with_row_selection(rows.selection.clone())
            .with_batch_size(rows.count())
            .build()
            .map_err(unreadable)?;
        let batch =
            batches.next().transpose().map_err(unreadable)?.filter(|batch| batch.num_rows() == rows.count());
        let batch = batch.ok_or_else(|| unreadable("it lacks rows"))?;
        Ok(columns.iter().map(|column| batch.column_by_name(&column.name).map(physical)).collect())
    }

    pub(super) fn cells(&self, rows: &RowsOfGroup, columns: &[Column]) -> Result<Vec<Option<Cells>>> {
        let view =
            |array: ArrayRef| Cells::of(&array).ok_or_else(|| unreadable("a column has an unknown type"));
        self.read(rows, columns)?.into_iter().map(|array| array.map(view).transpose()).collect()
    }

    pub(super) fn own_columns(&self, rows: &RowsOfGroup) -> Result<OwnColumns> {
        let mut own = self.cells(rows, &OWN[..])?;
        // Older files lack the last one, `_freshet_source`.
        own.pop_if(|last| last.is_none());
        let own = own.into_iter().collect::<Option<_>>();
        own.map(OwnColumns).ok_or_else(|| unreadable("it lacks Freshet's own columns"))
    }

    pub(super) fn key_columns(&self) -> Vec<Column> {
        self.heading.key_positions().map(|at| self.heading.columns[at].clone()).collect()
    }
}

/// Turns Parquet's dates and timestamps into the plain counts that a tablet holds.
fn physical(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Date32 => Arc::new(
            array
                .as_primitive::<Date32Type>()
                .unary::<_, Int64Type>(|days| from_stored(days.into(), i32::MAX.into())),
        ),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let times = array.as_primitive::<TimestampMicrosecondType>();
            Arc::new(times.unary::<_, Int64Type>(|micros| from_stored(micros, i64::MAX)))
        }
        _ => array.clone(),
    }
}

//! Writes one segment file, a column at a time.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow_array::ArrayRef;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, TimeUnit, Type as Stored};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, Type};
use tempfile::TempPath;

use super::columns::{BYTES, HEADING, Heading, OWN, TIMESTAMP, fixed_bytes, own_columns, to_stored};
use super::errors::no_scratch;
use crate::model::{Cells, Column, ColumnType, Millis, Physical, Result, Tablet, Value};
use crate::policy::archive::manifest::SegmentFile;

#[derive(Clone, Copy)]
pub struct WriteLimits {
    /// A row group ends at about this many bytes of decoded changes.
    pub group_bytes: usize,
    /// How many columns are in memory at once.
    pub batch_columns: usize,
}

/// Some of the rows of a row group. Their columns can be read a few at a time.
pub trait Piece {
    fn rows(&self) -> usize;

    /// `None` for a column that these rows lack.
    fn read(&self, columns: &[Column]) -> Result<Vec<Option<Cells>>>;
}

pub struct SegmentWriter {
    parquet: SerializedFileWriter<Appender>,
    /// The table's columns, and then Freshet's own.
    columns: Vec<Column>,
    batch_columns: usize,
    /// The manifest's entry for the file, counted up as rows are written.
    entry: SegmentFile,
}

/// A file that is open only while it is written to, since a segment may have more tables than a process may have
/// open files.
struct Appender(TempPath);

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        File::options().append(true).open(&self.0)?.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A finished temporary file, and its entry for the manifest, which has no path yet.
pub struct Written {
    pub path: TempPath,
    pub entry: SegmentFile,
}

impl SegmentWriter {
    /// `path` is that of an empty file.
    pub fn new(heading: &Heading, limits: WriteLimits, path: TempPath) -> Result<Self> {
        let columns = [&heading.columns[..], &OWN[..]].concat();
        let fields = columns
            .iter()
            .map(|column| field(column).map(Arc::new))
            .collect::<Result<_, _>>()
            .map_err(no_scratch)?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build().map_err(no_scratch)?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_data_page_size_limit(256 << 10)
            .set_dictionary_page_size_limit(32 << 10)
            .set_key_value_metadata(Some(vec![KeyValue::new(
                HEADING.into(),
                serde_json::to_string(heading).ok(),
            )]));
        // Offsets, times and most keys rise in small steps, which a dictionary would only make larger.
        for column in columns.iter().filter(|column| column.ty.physical() == Physical::Int) {
            let path = ColumnPath::new(vec![column.name.clone()]);
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
        }
        Ok(Self {
            parquet: SerializedFileWriter::new(Appender(path), schema.into(), properties.build().into())
                .map_err(no_scratch)?,
            batch_columns: limits.batch_columns,
            entry: SegmentFile {
                table: heading.table.clone(),
                columns: heading.columns.len(),
                oldest_ms: Millis::MAX,
                ..SegmentFile::default()
            },
            columns,
        })
    }

    /// Writes the pieces' rows, in order, as one row group.
    pub fn write_row_group(&mut self, pieces: &[impl Piece]) -> Result<()> {
        let mut group = self.parquet.next_row_group().map_err(no_scratch)?;
        for batch in self.columns.chunks(self.batch_columns) {
            let read = pieces.iter().map(|piece| piece.read(batch)).collect::<Result<Vec<_>>>()?;
            for (at, column) in batch.iter().enumerate() {
                let mut chunk =
                    group.next_column().map_err(no_scratch)?.ok_or_else(|| no_scratch("too many columns"))?;
                for (piece, cells) in pieces.iter().zip(&read) {
                    let values = (0..piece.rows())
                        .map(|row| cells[at].as_ref().map_or(Value::Null, |cells| cells.value(row)));
                    tally(&mut self.entry, &column.name, values.clone());
                    write_values(chunk.untyped(), &column.ty, values).map_err(no_scratch)?;
                }
                chunk.close().map_err(no_scratch)?;
            }
        }
        group.close().map(drop).map_err(no_scratch)
    }

    pub fn finish(self) -> Result<Written> {
        Ok(Written { path: self.parquet.into_inner().map_err(no_scratch)?.0, entry: self.entry })
    }
}

impl Written {
    pub fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(no_scratch)
    }
}

fn field(column: &Column) -> Result<Type, ParquetError> {
    let timestamp = |is_utc| Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS));
    let (stored, logical) = match (&column.ty, column.ty.physical()) {
        (ColumnType::Date, _) => (Stored::INT32, Some(LogicalType::Date)),
        (ColumnType::Timestamp, _) => (Stored::INT64, timestamp(false)),
        (ColumnType::TimestampTz, _) => (Stored::INT64, timestamp(true)),
        (_, Physical::Bool) => (Stored::BOOLEAN, None),
        (_, Physical::Int) => (Stored::INT64, None),
        (_, Physical::Float) => (Stored::DOUBLE, None),
        (_, Physical::Text) => (Stored::BYTE_ARRAY, Some(LogicalType::String)),
        (_, Physical::Bytes) => (Stored::BYTE_ARRAY, None),
    };
    Type::primitive_type_builder(&column.name, stored)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical)
        .build()
}

/// Updates the entry's times and sizes, if this is one of Freshet's own columns that tell them.
fn tally<'a>(entry: &mut SegmentFile, column: &str, values: impl Iterator<Item = Value<'a>>) {
    let numbers = values.filter_map(|value| value.as_int());
    if column == TIMESTAMP {
        for ms in numbers {
            entry.oldest_ms = entry.oldest_ms.min(ms);
            entry.newest_ms = entry.newest_ms.max(ms);
        }
    } else if column == BYTES {
        let fixed = fixed_bytes(entry.columns) as u64;
        for bytes in numbers {
            entry.rows += 1;
            entry.bytes += fixed + bytes as u64;
        }
    }
}

fn write_values<'a>(
    writer: &mut ColumnWriter<'_>,
    ty: &ColumnType,
    values: impl Iterator<Item = Value<'a>>,
) -> Result<usize, ParquetError> {
    // Parquet takes only the values that are not NULL, and a level for each row that says which those are. The
    // levels are filled in as each arm below collects its values.
    let mut levels = Vec::with_capacity(values.size_hint().0);
    let values = values
        .map(|value| ty.widened(value))
        .inspect(|value| levels.push(i16::from(!matches!(value, Value::Null))));
    match writer {
        ColumnWriter::BoolColumnWriter(writer) => {
            let values: Vec<_> = values
                .filter_map(|value| if let Value::Bool(value) = value { Some(value) } else { None })
                .collect();
            writer.write_batch(&values, Some(&levels), None)
        }
        ColumnWriter::Int32ColumnWriter(writer) => {
            let days: Vec<_> =
                values.filter_map(|value| Some(to_stored(value.as_int()?, i32::MAX.into()) as i32)).collect();
            writer.write_batch(&days, Some(&levels), None)
        }
        ColumnWriter::Int64ColumnWriter(writer) => {
            let is_time = matches!(ty, ColumnType::Timestamp | ColumnType::TimestampTz);
            let values = values.filter_map(|value| value.as_int());
            let values: Vec<_> =
                values.map(|value| if is_time { to_stored(value, i64::MAX) } else { value }).collect();
            writer.write_batch(&values, Some(&levels), None)
        }
        ColumnWriter::DoubleColumnWriter(writer) => {
            let values: Vec<_> = values
                .filter_map(|value| if let Value::Float(value) = value { Some(value) } else { None })
                .collect();
            writer.write_batch(&values, Some(&levels), None)
        }
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            // The strings share one buffer, which saves an allocation for each.
            let mut all = Vec::new();
            let mut lengths = Vec::new();
            for value in values {
                if let Some(bytes) = value.as_text().map(str::as_bytes).or(value.as_bytes()) {
                    all.extend_from_slice(bytes);
                    lengths.push(bytes.len());
                }
            }
            let mut all = Bytes::from(all);
            let strings: Vec<_> =
                lengths.into_iter().map(|length| ByteArray::from(all.split_to(length))).collect();
            writer.write_batch(&strings, Some(&levels), None)
        }
        _ => unreachable!("`field` gives no other type"),
    }
}

/// A tablet, with Freshet's own columns as a file has them.
pub struct TabletPiece {
    tablet: Tablet,
    own: Vec<ArrayRef>,
}

impl TabletPiece {
    pub fn new(tablet: Tablet) -> Self {
        Self { own: own_columns(&tablet), tablet }
    }
}

impl Piece for TabletPiece {
    fn rows(&self) -> usize {
        self.tablet.rows()
    }

    fn read(&self, columns: &[Column]) -> Result<Vec<Option<Cells>>> {
        let find = |wanted: &Column| {
            let position = |among: &[Column]| among.iter().position(|column| column.name == wanted.name);
            let own = position(&OWN[..]).and_then(|at| Cells::of(&self.own[at]));
            own.or_else(|| Some(self.tablet.cells(position(&self.tablet.shape().columns)?).clone()))
        };
        Ok(columns.iter().map(find).collect())
    }
}

//! A batch of changes to one table, held as an Arrow record batch.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, FixedSizeBinaryArray, RecordBatch, UInt8Array,
};
use arrow_schema::{Field, Schema};

use super::alteration::Alteration;
use super::cells::{Cells, CellsBuilder};
use super::key::Key;
use super::offsets::Offset;
use super::schema::Shape;
use super::suspicion::Suspicion;
use super::value::Value;
use super::version::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Create,
    Update,
    Delete,
    Truncate,
    /// The row does not match its table's filter. It is removed outright, even where deletes are soft.
    Evict,
    /// An update that left out a column that the filter reads. It changes its key's row if there is one, and never
    /// inserts one.
    Amend,
    /// It stands for a statement, or other news of a table, and changes no row by itself. The archive does not keep it.
    Alter,
}

impl Op {
    pub const ALL: [Self; 7] =
        [Self::Create, Self::Update, Self::Delete, Self::Truncate, Self::Evict, Self::Amend, Self::Alter];

    /// Whether it takes one row away.
    pub fn is_removal(self) -> bool {
        matches!(self, Self::Delete | Self::Evict)
    }
}

/// Changes of one shape, a row for each. It never changes, and clones and slices share its buffers.
#[derive(Clone)]
pub struct Tablet {
    shape: Arc<Shape>,
    /// The shape's columns, then `_freshet_op`, `_freshet_version`, `_freshet_missing` and `_freshet_link`.
    batch: RecordBatch,
    // The rest are typed views of the batch's arrays, so that reading a cell needs no downcast.
    columns: Vec<Cells>,
    ops: UInt8Array,
    versions: FixedSizeBinaryArray,
    missing: BinaryArray,
    links: BinaryArray,
    /// What these changes gave reason to suspect. The archive does not keep it.
    suspicions: Vec<Suspicion>,
    /// What the statement of an [`Op::Alter`] did. The table's history keeps it.
    alterations: Vec<Alteration>,
}

impl Tablet {
    /// Roughly what a column's array, field and name take, however few rows it has.
    pub const COLUMN_BYTES: usize = 640;

    pub(super) fn new(shape: Arc<Shape>, batch: RecordBatch) -> Self {
        let (data, own) = batch.columns().split_at(shape.columns.len());
        Self {
            columns: data.iter().filter_map(Cells::of).collect(),
            ops: own[0].as_primitive::<UInt8Type>().clone(),
            versions: own[1].as_fixed_size_binary().clone(),
            missing: own[2].as_binary().clone(),
            links: own[3].as_binary().clone(),
            suspicions: Vec::new(),
            alterations: Vec::new(),
            shape,
            batch,
        }
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    /// Memory held, spare capacity included.
    pub fn bytes(&self) -> usize {
        Self::COLUMN_BYTES / 2 * self.columns.len() + self.batch.get_array_memory_size()
    }

    pub fn slice(&self, first: usize, rows: usize) -> Self {
        let slice = Self::new(self.shape.clone(), self.batch.slice(first, rows));
        Self { suspicions: self.suspicions.clone(), alterations: self.alterations.clone(), ..slice }
    }

    /// The changes whose records are chosen by their partition and offset. `None` if there are none. Unless it is
    /// all of them they are copied, so that they do not keep the others' memory.
    pub fn of_records(&self, is_chosen: impl Fn((i32, Offset)) -> bool) -> Option<Self> {
        let chosen: Vec<bool> = self.versions().map(|version| is_chosen(version.place())).collect();
        if !chosen.contains(&false) {
            return Some(self.clone());
        }
        let batch = arrow_select::filter::filter_record_batch(&self.batch, &BooleanArray::from(chosen))
            .expect("it has a choice for each row");
        (batch.num_rows() > 0)
            .then(|| Self::new(self.shape.clone(), batch).suspecting(self.suspicions.clone()))
    }

    #[must_use]
    pub fn suspecting(mut self, suspicions: impl IntoIterator<Item = Suspicion>) -> Self {
        self.suspicions.extend(suspicions);
        self
    }

    #[must_use]
    pub fn altering(self, alterations: Vec<Alteration>) -> Self {
        Self { alterations, ..self }
    }

    /// The same changes, of which these rows get these links.
    #[must_use]
    pub fn linking(&self, links: &HashMap<usize, Key>) -> Self {
        let link = |row: usize| links.get(&row).cloned().or_else(|| self.link(row));
        let links: BinaryArray =
            (0..self.rows()).map(|row| link(row).map(|key| key.as_bytes().to_vec())).collect();
        let mut arrays = self.batch.columns().to_vec();
        arrays.pop();
        arrays.push(Arc::new(links));
        let batch = RecordBatch::try_new(self.batch.schema(), arrays).expect("it has a link for each row");
        Self::new(self.shape.clone(), batch).suspecting(self.suspicions.clone())
    }

    /// The same changes as if they had no key, so that their columns can be added to a table that has another key.
    #[must_use]
    pub fn without_key(&self) -> Self {
        let fills = [&self.shape.fills[..], &self.shape.key_fills].concat();
        Self::new(Arc::new(Shape { key: Vec::new(), fills, ..Shape::clone(&self.shape) }), self.batch.clone())
    }

    /// The same changes, with NULL in the cells that are chosen by their column and their row.
    #[must_use]
    pub fn blanking(&self, is_chosen: impl Fn(usize, usize) -> bool) -> Self {
        let mut arrays = self.batch.columns().to_vec();
        for (at, column) in self.shape.columns.iter().enumerate() {
            if (0..self.rows()).any(|row| is_chosen(at, row)) {
                let mut builder = CellsBuilder::new(column.ty.physical());
                for row in 0..self.rows() {
                    builder.push(&if is_chosen(at, row) { Value::Null } else { self.value(at, row) });
                }
                arrays[at] = builder.finish();
            }
        }
        let batch = RecordBatch::try_new(self.batch.schema(), arrays).expect("each column keeps its type");
        Self::new(self.shape.clone(), batch)
    }

    pub fn alterations(&self) -> &[Alteration] {
        &self.alterations
    }

    /// Whether it is a statement, rather than changes to rows or a truncate.
    pub fn is_statement(&self) -> bool {
        self.op(0) == Op::Alter
    }

    pub fn suspicions(&self) -> &[Suspicion] {
        &self.suspicions
    }

    pub fn op(&self, row: usize) -> Op {
        Op::ALL[usize::from(self.ops.value(row))]
    }

    /// How many of its changes have this op.
    pub fn count(&self, op: Op) -> usize {
        self.ops.values().iter().filter(|own| **own == op as u8).count()
    }

    pub fn version(&self, row: usize) -> Version {
        Version::from_bytes(self.version_bytes(row)).unwrap_or_default()
    }

    pub fn versions(&self) -> impl Iterator<Item = Version> {
        (0..self.rows()).map(|row| self.version(row))
    }

    pub fn version_bytes(&self, row: usize) -> &[u8] {
        self.versions.value(row)
    }

    pub fn key(&self, row: usize) -> Key {
        Key::of(self.shape.key.iter().map(|&column| self.value(column, row)))
    }

    /// In a key change, the other key: the new one on the delete, the old one on the create.
    pub fn link(&self, row: usize) -> Option<Key> {
        if self.links.is_valid(row) { Some(Key::from_bytes(self.links.value(row))) } else { None }
    }

    /// Whether the change left out any column.
    pub fn is_partial(&self, row: usize) -> bool {
        self.missing.is_valid(row)
    }

    /// A bit for each column that the change left out.
    pub fn mask(&self, row: usize) -> &[u8] {
        self.missing.value(row)
    }

    /// Whether the change left this column out. One past the last stands for all that the shape lacks.
    pub fn is_missing(&self, column: usize, row: usize) -> bool {
        self.mask(row).get(column / 8).is_some_and(|byte| byte >> (column % 8) & 1 == 1)
    }

    #[inline]
    pub fn value(&self, column: usize, row: usize) -> Value<'_> {
        self.columns[column].value(row)
    }

    pub fn cells(&self, column: usize) -> &Cells {
        &self.columns[column]
    }

    /// The same changes with these cells. `None` unless there is a column of that length for each of the shape's.
    pub fn with_columns(&self, shape: Arc<Shape>, mut arrays: Vec<ArrayRef>) -> Option<Self> {
        if arrays.iter().filter_map(Cells::of).count() != shape.columns.len() {
            return None;
        }
        arrays.extend_from_slice(&self.batch.columns()[self.columns.len()..]);
        let batch = RecordBatch::try_new(schema(&shape, &arrays), arrays).ok()?;
        Some(Self::new(shape, batch))
    }
}

pub(super) fn schema(shape: &Shape, arrays: &[ArrayRef]) -> Arc<Schema> {
    let own = ["_freshet_op", "_freshet_version", "_freshet_missing", "_freshet_link"];
    let names = shape.columns.iter().map(|column| column.name.as_str()).chain(own);
    let fields = names.zip(arrays).map(|(name, array)| Field::new(name, array.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

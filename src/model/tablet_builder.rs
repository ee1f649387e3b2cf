//! Makes tablets, one change at a time.

use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, BinaryBuilder, FixedSizeBinaryBuilder, UInt8Builder};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::Schema;

use super::cells::CellsBuilder;
use super::key::Key;
use super::schema::Shape;
use super::suspicion::Suspicion;
use super::tablet::{Op, Tablet, schema};
use super::value::Value;
use super::version::Version;

/// One change on its way into a tablet.
pub struct Change<'a> {
    pub op: Op,
    pub version: Version,
    /// One for each of the shape's columns, of that column's physical type or NULL.
    pub values: &'a [Value<'a>],
    /// The columns that the change did not carry. One past the last stands for all that the shape lacks.
    pub missing: &'a [usize],
    /// In a key change, the other key: the new one on the delete, the old one on the create.
    pub link: Option<&'a Key>,
}

impl Change<'_> {
    /// What a change takes in a tablet beside its values: its version, its op, and two 4-byte offsets.
    pub const FIXED_BYTES: usize = Version::BYTES + 9;
}

/// Collects changes of one shape, counting their real bytes. It can be reused after `finish`.
pub struct TabletBuilder {
    shape: Arc<Shape>,
    schema: Option<Arc<Schema>>,
    columns: Vec<CellsBuilder>,
    ops: UInt8Builder,
    versions: FixedSizeBinaryBuilder,
    missing: BinaryBuilder,
    links: BinaryBuilder,
    suspicions: Vec<Suspicion>,
}

impl TabletBuilder {
    pub fn new(shape: Arc<Shape>) -> Self {
        let columns = shape.columns.iter().map(|column| CellsBuilder::new(column.ty.physical()));
        Self {
            columns: columns.collect(),
            shape,
            schema: None,
            ops: UInt8Builder::with_capacity(0),
            versions: FixedSizeBinaryBuilder::with_capacity(0, Version::BYTES as i32),
            missing: BinaryBuilder::with_capacity(0, 0),
            links: BinaryBuilder::with_capacity(0, 0),
            suspicions: Vec::new(),
        }
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.shape
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    /// Returns the bytes that the change takes.
    pub fn push(&mut self, change: &Change<'_>) -> usize {
        assert_eq!(change.values.len(), self.columns.len(), "a change has a value for each column");
        let mut bytes = Change::FIXED_BYTES + change.link.map_or(0, |link| link.as_bytes().len());
        for (builder, value) in self.columns.iter_mut().zip(change.values) {
            bytes += builder.push(value);
        }
        self.ops.append_value(change.op as u8);
        self.versions.append_value(change.version.to_bytes()).expect("versions have one width");
        self.links.append_option(change.link.map(Key::as_bytes));
        self.missing.append_option(change.missing.iter().max().map(|last| {
            let mut mask = vec![0u8; last / 8 + 1];
            for column in change.missing {
                mask[column / 8] |= 1 << (column % 8);
            }
            mask
        }));
        bytes
    }

    /// Takes over the changes of a builder whose columns are the first of this one's, with NULL in the others. It
    /// does nothing if that would alter their meaning. Returns the bytes that the NULLs take.
    pub fn take_over(&mut self, narrower: &mut Self) -> Option<usize> {
        let own = &self.shape;
        let theirs = &narrower.shape;
        let is_same = own.columns.starts_with(&theirs.columns)
            && own.table == theirs.table
            && own.origin == theirs.origin
            && own.key == theirs.key;
        // A partial change may count every column that its shape lacks as left out, and those must not become NULL.
        if !is_same || !self.is_empty() || !narrower.missing.values_slice().is_empty() {
            return None;
        }
        let empty = Self::new(Arc::new(Shape::default()));
        let mut taken = std::mem::replace(narrower, empty);
        let mut bytes = 0;
        for mut added in self.columns.split_off(taken.columns.len()) {
            for _ in 0..taken.ops.len() {
                bytes += added.push(&Value::Null);
            }
            taken.columns.push(added);
        }
        *self = Self { shape: self.shape.clone(), schema: None, ..taken };
        Some(bytes)
    }

    /// Attaches a suspicion to the changes that have been pushed.
    pub fn suspect(&mut self, suspicion: Suspicion) {
        if !self.suspicions.contains(&suspicion) {
            self.suspicions.push(suspicion);
        }
    }

    /// Takes the changes that have been pushed. `None` if there are none.
    pub fn finish(&mut self) -> Option<Tablet> {
        if self.is_empty() {
            return None;
        }
        let mut arrays: Vec<ArrayRef> = self.columns.iter_mut().map(CellsBuilder::finish).collect();
        arrays.push(Arc::new(self.ops.finish()));
        arrays.push(Arc::new(self.versions.finish()));
        arrays.push(Arc::new(self.missing.finish()));
        arrays.push(Arc::new(self.links.finish()));
        for array in &mut arrays {
            array.shrink_to_fit();
        }
        let schema = self.schema.get_or_insert_with(|| schema(&self.shape, &arrays));
        let batch = RecordBatch::try_new(schema.clone(), arrays).expect("every column grows with every push");
        Some(Tablet::new(self.shape.clone(), batch).suspecting(std::mem::take(&mut self.suspicions)))
    }
}

impl Tablet {
    /// A truncate or a statement, which is a tablet of one row. Any columns that it has are NULL.
    pub fn of_table(shape: Shape, op: Op, version: Version) -> Self {
        let values = vec![Value::Null; shape.columns.len()];
        let mut builder = TabletBuilder::new(Arc::new(shape));
        builder.push(&Change { op, version, values: &values, missing: &[], link: None });
        builder.finish().expect("it has a row")
    }
}

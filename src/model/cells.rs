//! One column of a tablet: an Arrow array of one of five physical types.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow_schema::DataType;

use super::column_type::Physical;
use super::value::Value;

/// A typed view of an array's own buffers, so that reading a cell needs no downcast.
#[derive(Clone)]
pub enum Cells {
    Bool(BooleanArray),
    Int(Int64Array),
    Float(Float64Array),
    Text(StringArray),
    Bytes(BinaryArray),
}

pub enum CellsBuilder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
}

impl Cells {
    /// `None` if the array is of none of the five types.
    pub fn of(array: &ArrayRef) -> Option<Self> {
        Some(match array.data_type() {
            DataType::Boolean => Self::Bool(array.as_boolean().clone()),
            DataType::Int64 => Self::Int(array.as_primitive().clone()),
            DataType::Float64 => Self::Float(array.as_primitive().clone()),
            DataType::Utf8 => Self::Text(array.as_string().clone()),
            DataType::Binary => Self::Bytes(array.as_binary().clone()),
            _ => return None,
        })
    }

    #[inline]
    pub fn value(&self, row: usize) -> Value<'_> {
        match self {
            Self::Bool(cells) if cells.is_valid(row) => Value::Bool(cells.value(row)),
            Self::Int(cells) if cells.is_valid(row) => Value::Int(cells.value(row)),
            Self::Float(cells) if cells.is_valid(row) => Value::Float(cells.value(row)),
            Self::Text(cells) if cells.is_valid(row) => cells.value(row).into(),
            Self::Bytes(cells) if cells.is_valid(row) => cells.value(row).into(),
            _ => Value::Null,
        }
    }

    pub fn text(&self, row: usize) -> Option<&str> {
        match self {
            Self::Text(cells) if cells.is_valid(row) => Some(cells.value(row)),
            _ => None,
        }
    }

    /// If the cells are text or bytes, adds each row's length to its total.
    pub fn add_lengths(&self, totals: &mut [usize]) {
        let offsets = match self {
            Self::Text(cells) => cells.offsets(),
            Self::Bytes(cells) => cells.offsets(),
            _ => return,
        };
        for (total, length) in totals.iter_mut().zip(offsets.lengths()) {
            *total += length;
        }
    }
}

impl CellsBuilder {
    pub fn new(physical: Physical) -> Self {
        match physical {
            Physical::Bool => Self::Bool(BooleanBuilder::with_capacity(0)),
            Physical::Int => Self::Int(Int64Builder::with_capacity(0)),
            Physical::Float => Self::Float(Float64Builder::with_capacity(0)),
            Physical::Text => Self::Text(StringBuilder::with_capacity(0, 0)),
            Physical::Bytes => Self::Bytes(BinaryBuilder::with_capacity(0, 0)),
        }
    }

    /// Returns the bytes that the value takes. It panics unless the value is NULL or of the column's type.
    #[inline(always)]
    pub fn push(&mut self, value: &Value<'_>) -> usize {
        match (self, value) {
            (Self::Bool(cells), Value::Bool(value)) => cells.append_value(*value),
            (Self::Int(cells), Value::Int(value)) => cells.append_value(*value),
            (Self::Float(cells), Value::Float(value)) => cells.append_value(*value),
            (Self::Text(cells), Value::Text(text)) => cells.append_value(text),
            (Self::Bytes(cells), Value::Bytes(bytes)) => cells.append_value(bytes),
            (Self::Bool(cells), Value::Null) => cells.append_null(),
            (Self::Int(cells), Value::Null) => cells.append_null(),
            (Self::Float(cells), Value::Null) => cells.append_null(),
            (Self::Text(cells), Value::Null) => cells.append_null(),
            (Self::Bytes(cells), Value::Null) => cells.append_null(),
            _ => unreachable!("decoders give each column values of its own type"),
        }
        match value {
            Value::Text(text) => 4 + text.len(),
            Value::Bytes(bytes) => 4 + bytes.len(),
            _ => 8,
        }
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(cells) => Arc::new(cells.finish()),
            Self::Int(cells) => Arc::new(cells.finish()),
            Self::Float(cells) => Arc::new(cells.finish()),
            Self::Text(cells) => Arc::new(cells.finish()),
            Self::Bytes(cells) => Arc::new(cells.finish()),
        }
    }
}

//! Steps of the write path with no database behind them, for the micro-benchmarks.

use bytes::BytesMut;

use super::rows::Fold;
use super::sql::Bulk;
use super::sql::postgres::wire::put_copy_row;
use super::table::{Table, TableColumn};
use crate::model::{Column, SortedBatch, Tablet};

/// Returns how many rows are left. The tablets must be of one shape.
pub fn fold(tablets: &[Tablet]) -> usize {
    let shape = tablets[0].shape();
    let column = |Column { name, ty, .. }: &Column| TableColumn::new(name, name.clone(), ty.clone());
    let table = Table {
        columns: shape.columns.iter().map(column).collect(),
        key: shape.key.clone(),
        ..Table::default()
    };
    let batch = SortedBatch::new(tablets.to_vec());
    let selection = batch.all();
    Fold::new(&table, &selection.tables()[0]).ordinary_winners().count()
}

/// Returns how many bytes it made.
pub fn encode_copy(tablet: &Tablet) -> usize {
    let parameters = tablet.shape().columns.iter().map(|column| column.ty.clone().into()).collect();
    let bulk = Bulk { parameters, rows: tablet.rows(), value: &|row, at| tablet.value(at, row) };
    let mut out = BytesMut::new();
    let mut rows = bulk.by_row();
    while let Some(cells) = rows.next_row() {
        put_copy_row(&mut out, &bulk.parameters, cells);
    }
    out.len()
}

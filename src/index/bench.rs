//! Steps of the write path with no database behind them, for the micro-benchmarks.

use bytes::BytesMut;

use super::ledger::catalog::{Table, TableColumn};
use super::rows::fold::Fold;
use super::sql::connection::Bulk;
use super::sql::postgres::wire::put_copy_row;
use crate::model::{Column, KeyRange, Tablet};

/// Returns how many rows are left. The tablets must be of one shape.
pub fn fold(tablets: &[Tablet]) -> usize {
    let shape = tablets[0].shape();
    let column = |Column { name, ty }: &Column| TableColumn {
        name: name.clone(),
        sql_name: name.clone(),
        ty: ty.clone(),
        sql_type: String::new(),
        is_adopted: false,
    };
    let table = Table {
        columns: shape.columns.iter().map(column).collect(),
        key: shape.key.clone(),
        ..Table::default()
    };
    let fold = Fold::new(&table, &Vec::from_iter(tablets), &KeyRange::default());
    fold.groups().filter_map(|group| fold.ordinary_winner(group)).count()
}

/// Returns how many bytes it made.
pub fn encode_copy(tablet: &Tablet) -> usize {
    let parameters = tablet.shape().columns.iter().map(|column| column.ty.clone().into()).collect();
    let bulk = Bulk { parameters, rows: tablet.rows(), value: &|row, at| tablet.value(at, row) };
    let mut out = BytesMut::new();
    (0..bulk.rows).for_each(|row| put_copy_row(&mut out, &bulk, row));
    out.len()
}

//! Reads an adopted table back as changes that are older than any other.

use std::sync::Arc;

use crate::index::sql::Connection;
use crate::index::table::{Table, TableColumn};
use crate::model::{Change, Error, Offset, Op, Result, Shape, Tablet, TabletBuilder, Version};

pub fn read(
    db: &mut dyn Connection,
    table: &Table,
    shape: &Shape,
    first_offset: Offset,
    max_bytes: usize,
    emit: &mut dyn FnMut(Tablet) -> Result<()>,
) -> Result<()> {
    let sql = db.dialect().scan_rows(table, &(0..shape.columns.len()).collect::<Vec<_>>());
    let mut builder = TabletBuilder::new(Arc::new(shape.clone()));
    let mut bytes = 0;
    let mut version = Version { log: Version::LOAD_LOG, offset: first_offset.0 as u64, ..Version::OLDEST };
    db.stream(&sql, &mut |row| {
        let mut values = Vec::with_capacity(row.len());
        for (value, column) in row.into_iter().zip(&table.columns) {
            values.push(column.ty.of_stored(column.read(value)).ok_or_else(|| misfit(column))?);
        }
        bytes += builder.push(&Change { op: Op::Create, version, values: &values, missing: &[], link: None });
        version.offset += 1;
        if bytes >= max_bytes
            && let Some(tablet) = builder.finish()
        {
            bytes = 0;
            emit(tablet)?;
        }
        Ok(())
    })?;
    builder.finish().map_or(Ok(()), emit)
}

pub(super) fn misfit(TableColumn { name, ty, .. }: &TableColumn) -> Error {
    Error::conflict(
        format!("column {name} holds a value that is not of the source's type, {ty}"),
        format!(
            "Correct the value. If the type is unknown, set table.column.{name}.type and wait for a change"
        ),
    )
}

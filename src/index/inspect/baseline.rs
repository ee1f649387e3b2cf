//! Reads an adopted table back as changes that are older than any other.

use std::sync::Arc;

use crate::index::sql::Connection;
use crate::index::table::{Table, TableColumn};
use crate::model::{
    Change, ColumnType, Error, Offset, Op, Physical, Result, Shape, Tablet, TabletBuilder, Value, Version,
    temporal,
};

pub fn read(
    db: &mut dyn Connection,
    table: &Table,
    shape: &Shape,
    first_offset: Offset,
    max_bytes: usize,
    emit: &mut dyn FnMut(Tablet) -> Result<()>,
) -> Result<()> {
    let sql = db.dialect().scan_rows(table, shape.columns.len());
    let mut builder = TabletBuilder::new(Arc::new(shape.clone()));
    let mut bytes = 0;
    let mut version = Version { log: Version::LOAD_LOG, offset: first_offset.0 as u64, ..Version::OLDEST };
    db.stream(&sql, &mut |row| {
        let mut values = Vec::with_capacity(row.len());
        for (value, column) in row.into_iter().zip(&table.columns) {
            values.push(typed(column.read(value), &column.ty).ok_or_else(|| misfit(column))?);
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

/// Undoes [`ColumnType::readable`]. `None` for a value that is not of the type, which SQLite lets any column hold.
fn typed(value: Value<'static>, ty: &ColumnType) -> Option<Value<'static>> {
    Some(match (ty, ty.physical(), ty.widened(value)) {
        (_, _, Value::Null) => Value::Null,
        (ColumnType::Unknown, ..) => return None,
        (ColumnType::Date, _, Value::Text(text)) => temporal::parse_date(&text)?.into(),
        (ColumnType::Timestamp | ColumnType::TimestampTz, _, Value::Text(text)) => {
            temporal::parse_timestamp(&text)?.into()
        }
        (_, Physical::Bool, Value::Int(flag @ (0 | 1))) => Value::Bool(flag == 1),
        (_, Physical::Float, Value::Text(text)) => Value::Float(text.parse().ok()?),
        (_, Physical::Bool, value @ Value::Bool(_))
        | (_, Physical::Int, value @ Value::Int(_))
        | (_, Physical::Float, value @ Value::Float(_))
        | (_, Physical::Text, value @ Value::Text(_))
        | (_, Physical::Bytes, value @ Value::Bytes(_)) => value,
        _ => return None,
    })
}

fn misfit(TableColumn { name, ty, .. }: &TableColumn) -> Error {
    Error::conflict(
        format!("column {name} holds a value that is not of the source's type, {ty}"),
        format!(
            "Correct the value. If the type is unknown, set table.column.{name}.type and wait for a change"
        ),
    )
}

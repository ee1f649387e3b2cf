//! Reads an adopted table back as changes that are older than any other.

use std::sync::Arc;

use crate::index::Transaction;
use crate::index::ledger::catalog::TableColumn;
use crate::index::sql::dialect::quote;
use crate::model::{
    Change, ColumnType, Error, Op, Physical, Result, Shape, Tablet, TabletBuilder, Value, Version, temporal,
};

impl Transaction<'_> {
    /// Hands over every row, in tablets of about `max_bytes`. Rows that changes have touched are included,
    /// since a change may have left columns as they were adopted. Offsets count on from `first_offset`.
    pub fn read_baseline(
        &mut self,
        shape: Shape,
        first_offset: i64,
        max_bytes: usize,
        emit: &mut dyn FnMut(Tablet) -> Result<()>,
    ) -> Result<()> {
        let (table, dialect) = (self.existing(&shape.table)?, self.dialect());
        let columns = &table.columns[..shape.columns.len()];
        let cells = columns.iter().map(|column| dialect.read_back(&quote(&column.sql_name), &column.ty));
        let sql = format!("SELECT {} FROM {}", Vec::from_iter(cells).join(", "), table.sql());
        let (mut builder, mut bytes) = (TabletBuilder::new(Arc::new(shape)), 0);
        let mut version = Version { log: Version::LOAD_LOG, offset: first_offset as u64, ..Version::OLDEST };
        self.db.stream(&sql, &mut |row| {
            let values = row
                .into_iter()
                .zip(columns)
                .map(|(value, column)| typed(value, &column.ty).ok_or_else(|| misfit(column)));
            let values = values.collect::<Result<Vec<_>>>()?;
            bytes +=
                builder.push(&Change { op: Op::Create, version, values: &values, missing: &[], link: None });
            version.offset += 1;
            if bytes < max_bytes {
                return Ok(());
            }
            bytes = 0;
            builder.finish().map_or(Ok(()), &mut *emit)
        })?;
        builder.finish().map_or(Ok(()), emit)
    }

    /// The archive now holds the first `columns` of the rows that the table was adopted with.
    pub fn note_baseline(&mut self, name: &str, columns: usize) -> Result<()> {
        self.amend(name, |table| table.had_rows &= table.columns.len() > columns)
    }
}

/// Undoes [`ColumnType::readable`]. `None` for a value that is not of the type, which SQLite lets any column hold.
fn typed(value: Value<'static>, ty: &ColumnType) -> Option<Value<'static>> {
    Some(match (ty, ty.physical(), ty.admit(value)) {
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

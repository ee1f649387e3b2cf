//! What each kind of source must provide.

use super::table::{Description, SourceColumn};
use crate::model::{ColumnType, Result, Value};

pub trait Database: Send {
    fn describe(&mut self) -> Result<Description>;

    /// Hands over a query's rows as they come.
    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Vec<Value<'static>>) -> Result<()>) -> Result<()>;

    /// Gives the time in milliseconds since 1970.
    fn now_sql(&self) -> &'static str;

    /// A value of the column's type, to compare with [`SourceColumn::as_key`].
    fn literal(&self, column: &SourceColumn, value: &Value<'_>) -> String;

    /// A condition that these columns, in this order, come after these literals. An index must be able to serve it.
    fn is_after(&self, columns: &[&str], literals: &[String]) -> String;

    /// A query's cells as text, with nothing for NULL.
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.stream(sql, &mut |row| {
            rows.push(row.iter().map(text_of).collect());
            Ok(())
        })?;
        Ok(rows)
    }
}

pub fn text_of(cell: &Value<'_>) -> String {
    match cell {
        Value::Bytes(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        other => ColumnType::Text
            .converted(&ColumnType::Unknown, other.borrowed())
            .as_text()
            .unwrap_or_default()
            .to_owned(),
    }
}

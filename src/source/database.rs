//! What each kind of source must provide.

use super::table::Description;
use crate::model::{ColumnType, Result, Value};

pub type EachRow<'a> = dyn FnMut(Vec<Value<'static>>) -> Result<()> + 'a;

pub trait Database: Send {
    fn describe(&mut self) -> Result<Description>;

    /// Hands over a query's rows as they come.
    fn stream(&mut self, sql: &str, each: &mut EachRow<'_>) -> Result<()>;

    /// A query for the time in milliseconds since 1970.
    fn now_sql(&self) -> &'static str;

    /// A value of this type as SQL, to compare with a column's `as_key`.
    fn literal(&self, ty: &ColumnType, value: &Value<'_>) -> String;

    /// A condition that these columns, in this order, come after these literals. An index must be able to serve it.
    fn is_after(&self, columns: &[&str], literals: &[String]) -> String;
}

/// The rows of a query that has `N` columns. Each cell is text, which is empty for NULL.
pub fn text_rows<const N: usize>(db: &mut dyn Database, sql: &str) -> Result<Vec<[String; N]>> {
    let mut rows = Vec::new();
    db.stream(sql, &mut |row| {
        rows.push(std::array::from_fn(|at| text_of(&row[at])));
        Ok(())
    })?;
    Ok(rows)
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

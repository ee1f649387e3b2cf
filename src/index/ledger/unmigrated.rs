//! Reads a ledger that may lack some of its tables. Commands that only read, such as `freshet status`, make no
//! migration, so they may meet the ledger of an earlier release.

use crate::index::sql::{Connection, Row};
use crate::model::{Result, Value};

pub fn has_table(db: &mut dyn Connection, name: &str) -> Result<bool> {
    db.finds(db.dialect().system_catalog().relation, &[name.into()])
}

/// Runs a query on `table`, or gives no rows if the ledger lacks that table.
pub fn query(db: &mut dyn Connection, table: &str, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
    if has_table(db, table)? { db.query(sql, parameters) } else { Ok(Vec::new()) }
}

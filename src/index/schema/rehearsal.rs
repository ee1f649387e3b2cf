//! A connection on which a change to a table can be planned without being made.

use crate::index::sql::{Access, Bulk, Connection, Dialect, Lock, Row};
use crate::model::{Result, Value};

/// Passes queries on to the database, and only records the statements that would alter it.
pub struct Rehearsal<'a> {
    pub db: &'a mut dyn Connection,
    pub statements: Vec<String>,
}

impl Connection for Rehearsal<'_> {
    fn dialect(&self) -> &'static dyn Dialect {
        self.db.dialect()
    }

    fn schema_for(&self, table: &str) -> Option<String> {
        self.db.schema_for(table)
    }

    fn begin(&mut self, access: Access) -> Result<()> {
        self.db.begin(access)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.statements.push(sql.to_owned());
        Ok(())
    }

    fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
        self.db.query(sql, parameters)
    }

    fn stream(&mut self, sql: &str, each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        self.db.stream(sql, each)
    }

    fn bulk(&mut self, sql: &str, _: &Bulk<'_>) -> Result<Vec<Row>> {
        self.script(sql)?;
        Ok(Vec::new())
    }

    fn lock(&mut self, _: Lock<'_>) -> Result<()> {
        Ok(())
    }
}

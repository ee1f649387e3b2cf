//! One transaction, and the handles through which each part of the index is reached.

use super::documents::Documents;
use super::inspect::Inspect;
use super::ledger::Ledger;
use super::rows::Rows;
use super::schema::Schema;
use super::sql::{Connection, Row};
use crate::model::{Result, Value};

/// Everything done through its handles commits together or not at all.
pub struct Transaction<'a> {
    db: &'a mut dyn Connection,
    /// Set to a table's name when a statement on that table fails.
    blamed: &'a mut Option<String>,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(db: &'a mut dyn Connection, blamed: &'a mut Option<String>) -> Self {
        Self { db, blamed }
    }

    pub fn ledger(&mut self) -> Ledger<'_> {
        Ledger::new(self.db)
    }

    pub fn rows(&mut self) -> Rows<'_> {
        Rows::new(self.db, self.blamed)
    }

    pub fn schema(&mut self) -> Schema<'_> {
        Schema::new(self.db)
    }

    pub fn inspect(&mut self) -> Inspect<'_> {
        Inspect::new(self.db, self.blamed)
    }

    pub fn documents(&mut self) -> Documents<'_> {
        Documents::new(self.db)
    }

    /// Has the constraints that allow it checked only at the commit.
    pub fn defer_constraints(&mut self) -> Result<()> {
        self.db.script(self.db.dialect().defer_constraints())
    }

    /// Runs any statement, with the parameters `$1`, `$2` and so on. It is for the demo and for tests.
    pub fn query(&mut self, sql: &str, parameters: &[Value<'_>]) -> Result<Vec<Row>> {
        self.db.query(sql, parameters)
    }
}

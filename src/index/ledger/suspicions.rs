//! `_freshet_suspicions`: the columns that may differ from their source, until someone says that they are mended.

use std::collections::BTreeMap;

use crate::index::sql::{Connection, ReadCell};
use crate::model::{Result, Suspicion, TableId};

/// To change a table's suspicions, hold the lock on its notes or the exclusive lock on the table.
pub struct Suspicions<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Suspicions<'a> {
    pub(in crate::index) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// `freshet status` migrates nothing, so this also works on a ledger that lacks the table.
    pub(super) fn all(&mut self) -> Result<BTreeMap<TableId, Vec<Suspicion>>> {
        let mut all: BTreeMap<TableId, Vec<Suspicion>> = BTreeMap::new();
        if !self.db.finds(self.db.dialect().system_catalog().relation, &["_freshet_suspicions".into()])? {
            return Ok(all);
        }
        let sql = "SELECT table_id, column_name, kind FROM _freshet_suspicions ORDER BY 1, 2, 3";
        for row in self.db.query(sql, &[])? {
            if let Some(suspicion) = Suspicion::from_stored(row.text(1), row.text(2)) {
                all.entry(TableId(row.int(0))).or_default().push(suspicion);
            }
        }
        Ok(all)
    }

    pub(in crate::index) fn raise(&mut self, table: TableId, suspicion: &Suspicion) -> Result<()> {
        let sql = "INSERT INTO _freshet_suspicions VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        self.db.execute(sql, &[table.into(), suspicion.column.as_str().into(), suspicion.stored().into()])
    }

    /// The column's suspicions follow it to its new name.
    pub(in crate::index) fn rename(&mut self, table: TableId, from: &str, to: &str) -> Result<()> {
        let names = [table.into(), from.into(), to.into()];
        let sql = "INSERT INTO _freshet_suspicions SELECT table_id, $3, kind FROM _freshet_suspicions
                   WHERE table_id = $1 AND column_name = $2 ON CONFLICT DO NOTHING";
        self.db.execute(sql, &names)?;
        self.db
            .execute("DELETE FROM _freshet_suspicions WHERE table_id = $1 AND column_name = $2", &names[..2])
    }

    /// Withdraws those of a table's suspicions that are chosen.
    pub(in crate::index) fn withdraw(
        &mut self,
        table: TableId,
        is_chosen: impl Fn(&Suspicion) -> bool,
    ) -> Result<()> {
        let sql = "DELETE FROM _freshet_suspicions WHERE table_id = $1 AND column_name = $2 AND kind = $3";
        for suspicion in self.all()?.remove(&table).unwrap_or_default().iter().filter(|it| is_chosen(it)) {
            self.db
                .execute(sql, &[table.into(), suspicion.column.as_str().into(), suspicion.stored().into()])?;
        }
        Ok(())
    }

    pub(super) fn clear(&mut self, table: TableId) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_suspicions WHERE table_id = $1", &[table.into()])
    }
}

//! `_freshet_suspicions`: the columns that may differ from their source, until someone says that they are mended.

use std::collections::BTreeMap;

use super::unmigrated;
use crate::index::sql::{Connection, ReadCell};
use crate::index::table::Table;
use crate::model::{Result, Suspicion, SuspicionKind, TableId};

/// To change a table's suspicions, hold the lock on its notes or the exclusive lock on the table.
pub struct Suspicions<'a> {
    db: &'a mut dyn Connection,
}

pub fn suspect_column(
    db: &mut dyn Connection,
    table: &Table,
    column: &str,
    kind: SuspicionKind,
) -> Result<()> {
    Suspicions::new(db).raise(table.id, &Suspicion::new(column, kind))
}

pub fn suspect_table(db: &mut dyn Connection, table: &Table, kind: SuspicionKind) -> Result<()> {
    Suspicions::new(db).raise(table.id, &Suspicion::of_table(kind))
}

impl<'a> Suspicions<'a> {
    pub(in crate::index) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    pub(super) fn all(&mut self) -> Result<BTreeMap<TableId, Vec<Suspicion>>> {
        let mut all: BTreeMap<TableId, Vec<Suspicion>> = BTreeMap::new();
        let sql = "SELECT table_id, column_name, kind FROM _freshet_suspicions ORDER BY 1, 2, 3";
        for row in unmigrated::query(self.db, "_freshet_suspicions", sql, &[])? {
            if let Some(suspicion) = Suspicion::from_stored(row.text(1), row.text(2)) {
                all.entry(TableId(row.int(0))).or_default().push(suspicion);
            }
        }
        Ok(all)
    }

    pub(super) fn of(&mut self, table: TableId) -> Result<Vec<Suspicion>> {
        Ok(self.all()?.remove(&table).unwrap_or_default())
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

    pub(in crate::index) fn withdraw(
        &mut self,
        table: TableId,
        is_chosen: impl Fn(&Suspicion) -> bool,
    ) -> Result<()> {
        let sql = "DELETE FROM _freshet_suspicions WHERE table_id = $1 AND column_name = $2 AND kind = $3";
        for suspicion in self.of(table)?.iter().filter(|it| is_chosen(it)) {
            self.db
                .execute(sql, &[table.into(), suspicion.column.as_str().into(), suspicion.stored().into()])?;
        }
        Ok(())
    }

    pub(super) fn clear(&mut self, table: TableId) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_suspicions WHERE table_id = $1", &[table.into()])
    }
}

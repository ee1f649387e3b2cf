//! Whole tables: described and emptied, for the archive.

use crate::config::TableSettings;
use crate::index::Transaction;
use crate::index::ledger::catalog::Table;
use crate::index::rows::stored::VERSION;
use crate::index::sql::connection::Lock;
use crate::model::{Column, Error, Millis, Result, Value};
use crate::policy::archive::manifest::TableManifest;

impl Transaction<'_> {
    pub fn outlines(&mut self) -> Result<Vec<TableManifest>> {
        let outline = |table: Table| TableManifest {
            columns: table
                .columns
                .into_iter()
                .map(|column| Column { name: column.name, ty: column.ty })
                .collect(),
            name: table.name,
            key: table.key,
            origins: table.origins,
            horizon_ms: table.horizon_ms,
            had_rows: table.had_rows,
            has_unarchived: table.has_unarchived,
        };
        Ok(self.tables()?.into_iter().map(outline).collect())
    }

    pub fn lock_table(&mut self, name: &str) -> Result<()> {
        self.lock(Lock::AlterTable(name))
    }

    /// Leaves a table that is empty and fits the outline. One that exists is not dropped, so that its grants
    /// and views stay. `risk` is told of whatever goes that the archive cannot bring back; `is_same` means
    /// that the table's rows came from that archive's own changes.
    pub fn make_empty(
        &mut self,
        outline: &TableManifest,
        settings: &TableSettings,
        is_same: bool,
        risk: &dyn Fn(&str) -> Result<()>,
    ) -> Result<()> {
        self.lock_table(&outline.name)?;
        if let Some(known) = self.table(&outline.name)? {
            self.query("DELETE FROM _freshet_notes WHERE table_id = $1", &[known.id.into()])?;
            if self.query(self.dialect().name_taken_sql(), &[known.sql_name.as_str().into()])?.is_empty() {
                self.query("DELETE FROM _freshet_tables WHERE name = $1", &[known.name.into()])?;
            }
        }
        // Secondary indexes are faster built at the end.
        let settings = TableSettings { may_merge: true, indexes: Default::default(), ..settings.clone() };
        let shapes = Vec::from_iter(outline.shapes());
        let table = self.evolve(&outline.name, &Vec::from_iter(&shapes), &settings)?;
        if !table.key.is_empty()
            && !self.query(&format!("SELECT 1 FROM {} LIMIT 1", table.sql()), &[])?.is_empty()
        {
            let (dialect, name) = (self.dialect(), [Value::from(table.sql_name.as_str())]);
            let known = Vec::from_iter(table.columns.iter().map(|column| &*column.sql_name).chain([VERSION]));
            let is_foreign = |row: &Vec<Value<'_>>| {
                !known
                    .iter()
                    .any(|known| row[0].as_text().is_some_and(|found| dialect.same_name(known, found)))
            };
            let hazards = [
                (table.had_rows || !is_same, "it has rows from elsewhere"),
                (
                    self.query(dialect.columns_sql(), &name)?.iter().any(is_foreign),
                    "it has columns that are not the source's",
                ),
                (
                    !self.query(dialect.referrers_sql(), &name)?.is_empty(),
                    "another table's foreign key refers to it",
                ),
            ];
            hazards.iter().filter(|(holds, _)| *holds).try_for_each(|(_, hazard)| risk(hazard))?;
            self.db.script(&format!("DELETE FROM {}", table.sql()))?;
        }
        self.put_table(&Table { floor: None, horizon_ms: 0, had_rows: false, has_unarchived: false, ..table })
    }

    pub fn add_indexes(&mut self, name: &str, settings: &TableSettings) -> Result<()> {
        self.evolve(name, &[], settings).map(drop)
    }

    /// From now on, changes from before this time may not be replayed.
    pub fn raise_horizon(&mut self, name: &str, horizon_ms: Millis) -> Result<()> {
        self.amend(name, |table| table.horizon_ms = table.horizon_ms.max(horizon_ms))
    }

    pub fn note_unarchived<'a>(&mut self, tables: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let tables = std::collections::BTreeSet::from_iter(tables);
        tables.into_iter().try_for_each(|name| self.amend(name, |table| table.has_unarchived = true))
    }

    pub fn amend(&mut self, name: &str, change: impl FnOnce(&mut Table)) -> Result<()> {
        self.lock(Lock::UseTable(name)).and_then(|()| self.lock(Lock::Notes(name)))?;
        let Some(mut table) = self.table(name)? else { return Ok(()) };
        change(&mut table);
        self.put_table(&table)
    }

    pub fn existing(&mut self, name: &str) -> Result<Table> {
        self.table(name)?
            .ok_or_else(|| Error::outage(format!("table {name} was dropped a moment ago"), "Try again"))
    }
}

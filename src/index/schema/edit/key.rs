//! Gives a table another key, for `freshet table rekey`. The caller reads the rows before, and writes them after.

use super::{EDITED, Editor};
use crate::index::ledger::check_first_release_gone;
use crate::index::schema::dependents::Dependents;
use crate::index::schema::{alter, diagnose, existing, remove};
use crate::index::sql::ReadCell;
use crate::index::table::Table;
use crate::model::{Column, Error, Millis, Result};
use crate::policy::history::{EditKind, PartitionEnd};

impl Editor<'_> {
    /// Says what [`Self::replace_key`] would do. `risk` is told of whatever would be lost, and may refuse.
    pub fn plan_key(mut self, risk: &dyn Fn(&str) -> Result<()>) -> Result<Vec<String>> {
        self.found()?;
        diagnose::check(self.db, &self.table)?;
        check_first_release_gone(self.db, EDITED)?;
        if let Some(relative) = self.table.relatives.first() {
            return Err(Error::conflict(
                format!(
                    "it shares its rows with table {}, since one is a partition of the other",
                    relative.name
                ),
                "Make new tables with the new key, point table.name at them, and run `freshet topic reset`",
            ));
        }
        if self.table.is_journal() {
            return Err(Error::usage(
                "it is a history, whose key is each change's place in the log",
                "Name its table",
            ));
        }
        remove::check_emptying(self.db, &self.table, risk)?;
        let is_made_again = self.db.dialect().system_catalog().drop_key.is_none();
        if is_made_again && self.table.is_adopted() {
            risk(
                "it was made beforehand, and SQLite cannot keep its own types and constraints under a new key",
            )?;
        }
        let dependents = Dependents::of(self.db, &self.table, None)?;
        self.say_what_is_made_again(&dependents);
        Ok(self.steps)
    }

    /// Leaves the table empty, with a key of these columns and types. Changes with the old key, up to `ends`,
    /// become void.
    pub fn replace_key(mut self, key: &[Column], ends: Vec<PartitionEnd>, now: Millis) -> Result<()> {
        let old = self.table.clone();
        self.table.key = key.iter().map(|column| self.column(&column.name)).collect::<Result<_>>()?;
        let is_made_again = self.db.dialect().system_catalog().drop_key.is_none();
        for own in &mut self.table.columns {
            let wanted = key.iter().find(|column| column.name == own.name && column.ty != own.ty);
            if let Some(wanted) = wanted {
                own.ty = wanted.ty.clone();
            }
            if wanted.is_some() || is_made_again {
                own.sql_type = self.db.dialect().column_type(own);
                own.disown();
            }
        }
        let script = self.key_statements(&old)?.join("; ");
        Dependents::of(self.db, &old, None)?.around(self.db, &script)?;
        remove::forget_notes(self.db, &old)?;

        let old_key = old.key_columns().map(|column| Column::new(&column.name, column.ty.clone())).collect();
        self.table.history.edit(EditKind::Rekeyed { old_key, ends }, now);
        self.table.history.key_scales.clear();
        // Every row is about to be stated again, and archived if there is an archive.
        self.table.had_rows = false;
        self.table.has_unarchived = false;
        self.store()
    }

    fn key_statements(&mut self, old: &Table) -> Result<Vec<String>> {
        let dialect = self.db.dialect();
        let table = &self.table;
        let name = table.quoted();
        let Some(drop_key) = dialect.system_catalog().drop_key else {
            return Ok(vec![format!("DROP TABLE {name}"), alter::create_sql(dialect, table)]);
        };
        let mut statements = vec![format!("DELETE FROM {name}")];
        for index in existing::indexes_on_key(self.db, old)? {
            statements
                .extend(self.db.query(drop_key, &[index.into()])?.iter().map(|row| row.text(0).to_owned()));
        }
        for (was, column) in
            old.columns.iter().zip(&table.columns).filter(|(was, column)| was.ty != column.ty)
        {
            statements.push(dialect.retype_column(table, column, &was.ty));
        }
        for &at in old.key.iter().filter(|at| !table.key.contains(at)) {
            statements.push(format!("ALTER TABLE {name} ALTER {} DROP NOT NULL", table.columns[at].quoted()));
        }
        statements
            .push(format!("ALTER TABLE {name} ADD PRIMARY KEY ({})", table.column_list(table.key.clone())));
        Ok(statements)
    }
}

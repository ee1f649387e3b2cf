//! `freshet table drop-column`, and `restore-column`, which undoes it.

use super::Editor;
use crate::index::ledger::{Suspicions, suspect_column};
use crate::index::rows::Reviser;
use crate::index::schema::dependents::Dependents;
use crate::index::schema::{aids, secondary};
use crate::index::sql::{DEPENDENT_REMEDY, ReadCell};
use crate::model::{Error, Result, SuspicionKind, table_command};
use crate::policy::history::EditKind;

impl Editor<'_> {
    /// The archive is left to the caller. Until it has erased the values there, the column is suspect.
    pub(super) fn drop_column(&mut self, name: &str) -> Result<()> {
        let is_dropped = self.table.history.dropped_columns().any(|dropped| dropped == name);
        if is_dropped && self.table.position(name).is_none() {
            self.say(format!("leave column {name} dropped"));
            return Ok(());
        }
        let at = self.column(name)?;
        if self.table.key.contains(&at) {
            return Err(Error::conflict(
                format!("column {name} is part of its key"),
                format!("First run {}", table_command("rekey", &[&self.table.name, "COLUMNS"])),
            ));
        }
        let is_there = self.found()?.has(&self.table.columns[at].sql_name);
        if is_there {
            self.check_droppable(at)?;
            self.say(format!("drop column {name}, with any index on it"));
        }
        self.say(format!("leave {name} out of every change, old or new"));

        let Some(now) = self.now else { return Ok(()) };
        if is_there {
            self.drop_from_database(at)?;
        }
        self.remove_from_entry(at)?;
        Suspicions::new(self.db)
            .withdraw(self.table.id, |it| it.column == name || it.old_name.as_deref() == Some(name))?;
        suspect_column(self.db, &self.table, name, SuspicionKind::NotErased)?;
        self.table.history.edit(EditKind::Dropped { column: name.to_owned() }, now);
        Ok(())
    }

    pub(super) fn restore_column(&mut self, name: &str) -> Result<()> {
        let dropped = EditKind::Dropped { column: name.to_owned() };
        if self.table.history.edits.iter().all(|edit| edit.kind != dropped) {
            return Err(Error::usage(
                format!("no column {name} has been dropped"),
                "See `freshet table list`",
            ));
        }
        self.say(format!(
            "add column {name} again when a change brings it. Older rows have NULL, so it is suspect"
        ));
        if self.now.is_none() {
            return Ok(());
        }
        self.table.history.edits.retain(|edit| edit.kind != dropped);
        Suspicions::new(self.db).withdraw(self.table.id, |it| it.column == name)?;
        suspect_column(self.db, &self.table, name, SuspicionKind::UnknownOlderValues)
    }

    /// Refuses a column that a view uses. SQLite shows that only when the column is dropped, so nothing is checked there.
    pub(super) fn check_droppable(&mut self, at: usize) -> Result<()> {
        if self.db.dialect().system_catalog().before_dropping.is_some() {
            return Ok(());
        }
        let column = &self.table.columns[at];
        let dependents = Dependents::of(self.db, &self.table, Some(&column.sql_name))?;
        match dependents.descriptions().find(|view| !aids::is_view(self.db, &self.table, view)) {
            Some(view) => Err(Error::conflict(
                format!("{view} uses column {}, and cannot be kept", column.name),
                DEPENDENT_REMEDY,
            )),
            None => Ok(()),
        }
    }

    pub(super) fn drop_from_database(&mut self, at: usize) -> Result<()> {
        secondary::drop_all_using(self.db, &mut self.table, at)?;
        let column = &self.table.columns[at];
        if let Some(question) = self.db.dialect().system_catalog().before_dropping {
            let names = [self.table.sql_name.as_str().into(), column.sql_name.as_str().into()];
            for row in self.db.query(question, &names)? {
                self.db.script(row.text(0))?;
            }
        }
        self.db.script(&format!("ALTER TABLE {} DROP COLUMN {}", self.table.quoted(), column.quoted()))
    }

    pub(super) fn remove_from_entry(&mut self, at: usize) -> Result<()> {
        Reviser::new(self.db, &self.table).remove_from_notes(at)?;
        let gone = self.table.columns.remove(at).name;
        for position in self.table.key.iter_mut().filter(|position| **position > at) {
            *position -= 1;
        }
        self.table.indexes.retain(|_, index| !index.columns.contains(&gone));
        self.table.history.excluded.remove(&gone);
        Ok(())
    }
}

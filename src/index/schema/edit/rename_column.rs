//! `freshet table rename-column`.

use super::{Editor, check_name};
use crate::index::ledger::Suspicions;
use crate::index::rows::Reviser;
use crate::index::schema::dependents::Dependents;
use crate::index::schema::{columns, diagnose, reshape};
use crate::index::sql::ReadCell;
use crate::index::table::TableColumn;
use crate::model::{Column, Error, REPAIR_COMMAND, Result, Value, table_command};
use crate::policy::history::EditKind;
use crate::policy::shaping::Applied;

impl Editor<'_> {
    pub(super) fn rename_column(&mut self, from: &str, to: &str) -> Result<()> {
        check_name(to)?;
        let old = self.column(from)?;
        if self.table.history.dropped_columns().any(|dropped| dropped == to) {
            return Err(Error::conflict(
                format!("a column {to} has been dropped, and stays out"),
                format!(
                    "If the source has given its name to {from}, run {} and {}, and then {REPAIR_COMMAND}",
                    table_command("restore-column", &[&self.table.name, to]),
                    table_command("drop-column", &[&self.table.name, from]),
                ),
            ));
        }
        let lacks_mask = |rules: &Applied| {
            rules.shaping.mask_of(to).is_some() && self.table.history.mask_of(rules, from).is_none()
        };
        if self.table.history.rules.values().any(lacks_mask) {
            return Err(Error::conflict(
                format!("{to} is masked, and {from} is not"),
                format!("First set table.column.{from}.mask too"),
            ));
        }
        let found = self.found()?;
        let is_there = found.has(&self.table.columns[old].sql_name);
        match self.table.position(to) {
            Some(new) if new == old => {
                return Err(Error::usage("the two names are the same", "Give a new one"));
            }
            Some(new) if is_there => self.join(old, new)?,
            // What was done to a partitioned table has been done to its partitions.
            Some(new) if !self.table.relatives.is_empty() => self.forget_column(new, old)?,
            None if !is_there && found.has(to) => {
                self.say(format!("record that column {from} has been renamed to {to}"));
                if self.now.is_some() {
                    columns::rename_in_entry(self.db, &mut self.table, old, to, to.to_owned())?;
                }
            }
            _ => {
                diagnose::check(self.db, &self.table)?;
                self.say(format!("rename column {from} to {to}, with its grants, indexes and views"));
                if self.now.is_some() {
                    columns::rename(self.db, &mut self.table, old, to)?;
                }
            }
        }
        self.say(format!("write to {to} whatever changes bring as {from}, until one has both"));
        if let Some(now) = self.now {
            self.table.history.edit(EditKind::Renamed { from: from.to_owned(), to: to.to_owned() }, now);
        }
        Ok(())
    }

    /// Changes have come under the new name already. The old column takes their values and then that name, since
    /// it is the one that has the indexes, grants and views.
    fn join(&mut self, old: usize, new: usize) -> Result<()> {
        let [from, to] = [old, new].map(|at| self.table.columns[at].clone());
        let table = self.table.name.clone();
        if [old, new].iter().any(|at| self.table.key.contains(at)) {
            return Err(Error::conflict(
                format!("{} and {} are two columns, and one is in the key", from.name, to.name),
                "Choose another name, or first drop the one that is not",
            ));
        }
        // Older rows have one and the same value in the new column if it came with a default.
        let has_default =
            self.table.history.addition_of(&to.name).is_some_and(|(_, fill)| fill.value != Value::Null);
        let sql = format!(
            "SELECT count(DISTINCT CAST({} AS TEXT)) FROM {} WHERE {} IS NOT NULL",
            to.quoted(),
            self.table.quoted(),
            from.quoted()
        );
        if self.db.query(&sql, &[])?.iter().any(|row| row.int(0) > i64::from(has_default)) {
            return Err(Error::conflict(
                format!("{} and {} are two columns: rows have a value in each", from.name, to.name),
                format!(
                    "If {} is no longer wanted, run {}",
                    from.name,
                    table_command("drop-column", &[&table, &from.name])
                ),
            ));
        }
        let Some(ty) = from.ty.join(&to.ty) else {
            return Err(Error::conflict(
                format!("{} is {} and {} is {}", from.name, from.ty, to.name, to.ty),
                format!("First run {}", table_command("retype", &[&table, &from.name, &to.ty.to_string()])),
            ));
        };
        self.check_droppable(new)?;
        if ty != from.ty {
            // This fails if widening the column would lose a view.
            Dependents::of(self.db, &self.table, Some(&from.sql_name))?;
        }
        self.say(format!(
            "make one column {1} of {0} and {1}, with the grants, indexes and views of {0}",
            from.name, to.name
        ));
        if self.now.is_none() {
            return Ok(());
        }
        let both = [&from.name, &to.name].map(|name| Column::new(name, ty.clone())).to_vec();
        reshape::reshape_columns(self.db, &mut self.table, both)?;
        Reviser::new(self.db, &self.table).join_columns(old, new)?;
        self.drop_from_database(new)?;
        columns::rename_in_database(self.db, &self.table, &from.sql_name, &to.sql_name)?;
        self.forget_column(new, old)
    }

    /// Takes the column at `gone` out of the entry, and gives its name to the one at `kept`.
    fn forget_column(&mut self, gone: usize, kept: usize) -> Result<()> {
        if self.now.is_none() {
            return Ok(());
        }
        let TableColumn { name, sql_name, .. } = self.table.columns[gone].clone();
        Suspicions::new(self.db).withdraw(self.table.id, |it| it.column == name)?;
        self.remove_from_entry(gone)?;
        columns::rename_in_entry(self.db, &mut self.table, kept - usize::from(gone < kept), &name, sql_name)
    }
}

//! An operator's changes to a table. Each changes the table, its notes and its entry in one transaction, and enters
//! itself in the table's history, so that older changes come to the same.
//!
//! Each is first planned, which only reads and is all that a dry run does. A plan refuses what would fail or lose
//! data, and says what will be done. A change that someone has made to the table by hand is only recorded.

mod drop_column;
mod key;
mod rename;
mod rename_column;
mod retype;

use itertools::Itertools;

use super::{diagnose, remove};
use crate::index::ledger::{ArchiveLedger, Catalog, Counter, Counters, lock_out_first_release, own_columns};
use crate::index::sql::{Columns, Connection, ReadCell};
use crate::index::table::Table;
use crate::model::{ColumnType, Error, Millis, RESERVED_PREFIX, Result};

#[derive(Clone)]
pub enum Edit {
    Rename {
        to: String,
    },
    RenameColumn {
        column: String,
        to: String,
    },
    DropColumn {
        column: String,
    },
    /// Lets a dropped column in again.
    RestoreColumn {
        column: String,
    },
    /// With `is_forced`, a column that has a value which cannot be converted is emptied.
    Retype {
        column: String,
        to: ColumnType,
        is_forced: bool,
    },
    Drop,
}

pub struct Editor<'a> {
    db: &'a mut dyn Connection,
    table: Table,
    /// What will be done, in sentences for the operator.
    steps: Vec<String>,
    /// `None` while only planning.
    now: Option<Millis>,
}

impl<'a> Editor<'a> {
    pub(super) fn new(db: &'a mut dyn Connection, name: &str) -> Result<Self> {
        Ok(Self { table: Catalog::new(db).existing(name)?, db, steps: Vec::new(), now: None })
    }

    /// Says what [`Self::make`] would do.
    pub fn plan(mut self, edit: &Edit) -> Result<Vec<String>> {
        self.run(edit)?;
        Ok(self.steps)
    }

    /// The caller holds the exclusive lock on the table, and on any name that it is to get.
    pub fn make(mut self, edit: &Edit, now: Millis) -> Result<()> {
        self.now = Some(now);
        if matches!(edit, Edit::Drop) {
            remove::drop_table(self.db, &self.table)?;
            return ArchiveLedger::new(self.db).remove(&[].into(), &[self.table.name.as_str()].into(), now);
        }
        self.run(edit)?;
        self.store()?;
        Counters::new(self.db).increment(Counter::Edits)?;
        Counters::new(self.db).increment(Counter::Archive).map(drop)
    }

    fn run(&mut self, edit: &Edit) -> Result<()> {
        match edit {
            Edit::Rename { to } => self.rename(to),
            Edit::RenameColumn { column, to } => self.rename_column(column, to),
            Edit::DropColumn { column } => self.drop_column(column),
            Edit::RestoreColumn { column } => self.restore_column(column),
            Edit::Retype { column, to, is_forced } => self.retype(column, to, *is_forced),
            Edit::Drop => {
                self.say(format!("drop table {} with its files in the archive", self.table.sql_name));
                self.say("if changes for it still come, they make a new table that has only those");
                Ok(())
            }
        }
    }

    fn store(&mut self) -> Result<()> {
        lock_out_first_release(self.db, "a table that has been edited")?;
        // Those that still hold are stored again with the entry.
        own_columns::forget_spellings(self.db, self.table.id)?;
        Catalog::new(self.db).store(&self.table)
    }

    fn say(&mut self, step: impl Into<String>) {
        self.steps.push(step.into());
    }

    /// The column with this name in the changes, or else in the database.
    fn column(&self, name: &str) -> Result<usize> {
        let columns = &self.table.columns;
        let found = self.table.position(name).or(columns.iter().position(|column| column.sql_name == name));
        found.ok_or_else(|| {
            let known = columns.iter().map(|column| &column.name).join(", ");
            Error::usage(format!("it has no column {name}"), format!("Name one of {known}"))
        })
    }

    /// The columns that the database has. It fails if the table itself is gone.
    fn found(&mut self) -> Result<Columns> {
        if !remove::is_there(self.db, &self.table)? {
            let absent = Error::conflict("it has had no row yet", "Try again once it has");
            let fault = if self.table.is_created() { diagnose::fault(self.db, &self.table)? } else { None };
            return Err(fault.unwrap_or(absent));
        }
        Columns::of(self.db, &self.table)
    }

    fn count(&mut self, condition: &str) -> Result<i64> {
        let rows =
            self.db.query(&format!("SELECT count(*) FROM {} WHERE {condition}", self.table.quoted()), &[])?;
        Ok(rows.first().map_or(0, |row| row.int(0)))
    }
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.to_ascii_lowercase().starts_with(RESERVED_PREFIX) {
        let cause = format!("the new name is empty or begins with {RESERVED_PREFIX}");
        return Err(Error::usage(cause, "Choose another"));
    }
    Ok(())
}

//! An operator's changes to a table. Each changes the table, its notes and its entry in one transaction, and enters
//! itself in the table's history, so that older changes come to the same.
//!
//! Each is first planned, which only reads and is all that a dry run does. A plan refuses what would fail or lose
//! data, and says what will be done. A change that someone has made to the table by hand is only recorded.

mod drop_column;
mod drop_table;
mod key;
mod rename;
mod rename_column;
mod retype;

use itertools::Itertools;

use super::dependents::Dependents;
use super::{aids, diagnose, existing, reshape};
use crate::index::ledger::{
    Catalog, Counter, Counters, all_rows_changed, lock_out_first_release, own_columns,
};
use crate::index::sql::{Columns, Connection};
use crate::index::table::Table;
use crate::model::{Column, ColumnType, Error, Millis, RESERVED_PREFIX, Result};

/// What release 0.1 would mishandle.
const EDITED: &str = "a table that has been edited";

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
    /// With `is_forced`, each value that cannot be converted becomes NULL.
    Retype {
        column: String,
        to: ColumnType,
        is_forced: bool,
    },
    Drop,
}

impl Edit {
    /// The name of the existing column that it changes, if it changes one.
    pub fn column_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::RenameColumn { column, .. } | Self::DropColumn { column } | Self::Retype { column, .. } => {
                Some(column)
            }
            Self::Rename { .. } | Self::RestoreColumn { .. } | Self::Drop => None,
        }
    }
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
        aids::drop_view(self.db, &self.table)?;
        self.run(edit)?;
        if !matches!(edit, Edit::Drop) {
            self.store()?;
            aids::make(self.db, &self.table)?;
        }
        Counters::new(self.db).increment(Counter::Edits)?;
        Counters::new(self.db).increment(Counter::Archive).map(drop)
    }

    /// Repeats an edit that has just been made to a column of `parent`. This table is its partition or its journal.
    pub fn follow(mut self, edit: &Edit, parent: &str, now: Millis) -> Result<()> {
        let is_known = match edit {
            Edit::RenameColumn { column, .. } | Edit::DropColumn { column } | Edit::Retype { column, .. } => {
                self.table.position(column).is_some()
            }
            Edit::RestoreColumn { column } => self.table.history.dropped_columns().contains(column.as_str()),
            Edit::Rename { .. } | Edit::Drop => false,
        };
        if is_known {
            return self.make(edit, now);
        }
        // None of its own changes has brought the column yet, so only later ones are concerned.
        let edits = Catalog::new(self.db).existing(parent)?.history.edits;
        self.table.history.edits.extend(edits.into_iter().filter(|edit| edit.made_ms == now));
        self.store()
    }

    /// For a journal whose table has been given this key. A key column that cannot hold both its old type and its new
    /// one becomes text.
    pub fn follow_key(mut self, key: &[Column], now: Millis) -> Result<()> {
        for Column { name, ty, .. } in key {
            if self.table.position(name).is_some_and(|at| self.table.columns[at].ty.join(ty).is_none()) {
                let edit = Edit::Retype { column: name.clone(), to: ColumnType::Text, is_forced: false };
                Editor::new(self.db, &self.table.name)?.make(&edit, now)?;
            }
        }
        self.table = Catalog::new(self.db).existing(&self.table.name)?;
        aids::make(self.db, &self.table)
    }

    fn run(&mut self, edit: &Edit) -> Result<()> {
        match edit {
            Edit::Rename { to } => self.rename(to),
            Edit::RenameColumn { column, to } => self.rename_column(column, to),
            Edit::DropColumn { column } => self.drop_column(column),
            Edit::RestoreColumn { column } => self.restore_column(column),
            Edit::Retype { column, to, is_forced } => self.retype(column, to, *is_forced),
            Edit::Drop => self.drop_table(),
        }
    }

    fn store(&mut self) -> Result<()> {
        lock_out_first_release(self.db, EDITED)?;
        all_rows_changed(self.db, &self.table)?;
        // The spellings that still hold are stored again with the entry.
        own_columns::forget_spellings(self.db, self.table.id)?;
        Catalog::new(self.db).store(&self.table)
    }

    fn say(&mut self, step: impl Into<String>) {
        self.steps.push(step.into());
    }

    fn say_what_is_made_again(&mut self, dependents: &Dependents) {
        let names = dependents.descriptions().join(", ");
        if !names.is_empty() {
            self.say(format!("drop and make again, as they are: {names}"));
        }
    }

    /// The position of a column that may be edited.
    fn column(&self, name: &str) -> Result<usize> {
        let table = &self.table;
        // The columns that Freshet has added are not the operator's to edit, except one that soft deletes have left behind.
        let needs_own = table.is_journal() || reshape::own_column(table).is_some();
        table.position(name).filter(|&at| !(needs_own && table.columns[at].is_own())).ok_or_else(|| {
            let known = table.columns.iter().filter(|it| !it.is_own()).map(|it| &it.name).join(", ");
            Error::usage(format!("it has no column {name}"), format!("Name one of {known}"))
        })
    }

    /// The columns that the database has. It fails if the table itself is gone.
    fn found(&mut self) -> Result<Columns> {
        if !existing::is_there(self.db, &self.table)? {
            if self.table.is_created() {
                diagnose::check(self.db, &self.table)?;
            }
            return Err(Error::conflict("it has had no row yet", "Try again once it has"));
        }
        Columns::of(self.db, &self.table)
    }
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.to_ascii_lowercase().starts_with(RESERVED_PREFIX) {
        let cause = format!("the new name is empty or begins with {RESERVED_PREFIX}");
        return Err(Error::usage(cause, "Choose another"));
    }
    Ok(())
}

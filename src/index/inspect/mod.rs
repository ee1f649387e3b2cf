//! Reads the user's tables back, for `verify`, `baseline` and `rebuild`. Nothing here changes or locks them.

mod baseline;
mod compare;

pub use self::compare::Found;
use super::ledger::Catalog;
use super::schema::has_versions;
use super::sql::{Connection, ReadCell};
use super::table::{Table, VERSION};
use crate::model::{Offset, Result, Shape, Tablet, Value, Version};

pub struct Inspect<'a> {
    db: &'a mut dyn Connection,
    /// Set to a table's name when a statement on that table fails.
    blamed: &'a mut Option<String>,
}

impl<'a> Inspect<'a> {
    pub(super) fn new(db: &'a mut dyn Connection, blamed: &'a mut Option<String>) -> Self {
        Self { db, blamed }
    }

    /// Looks up each of some whole rows by its key. The database itself compares, in each column's own type.
    pub fn compare(&mut self, name: &str, rows: &[Vec<Value<'_>>]) -> Result<Vec<Option<Found>>> {
        self.on_table(name, |db, table| compare::compare(db, table, rows))
    }

    /// Visits every row, holding one at a time.
    pub fn each_row(&mut self, name: &str, mut each: impl FnMut(Found) -> Result<()>) -> Result<()> {
        self.on_table(name, |db, table| {
            db.stream(&db.dialect().scan_keys(table), &mut |row| each(Found::of(&row)))
        })
    }

    /// Visits the version of every row that Freshet wrote. A table that has been dropped has none.
    pub fn each_version(&mut self, name: &str, mut each: impl FnMut(Version)) -> Result<()> {
        self.on_table(name, |db, table| {
            if !has_versions(db, table)? {
                return Ok(());
            }
            db.stream(&format!("SELECT {VERSION} FROM {}", table.quoted()), &mut |row| {
                if let Some(version) = Version::from_bytes(row.bytes(0)) {
                    each(version);
                }
                Ok(())
            })
        })
    }

    /// Hands over every row as a change that is older than any other, in tablets of about `max_bytes`. Offsets
    /// count on from `first_offset`. Rows that changes have touched are included, since a change may have left
    /// columns as they were adopted.
    pub fn read_baseline(
        &mut self,
        shape: &Shape,
        first_offset: Offset,
        max_bytes: usize,
        emit: &mut dyn FnMut(Tablet) -> Result<()>,
    ) -> Result<()> {
        self.on_table(&shape.table, |db, table| {
            baseline::read(db, table, shape, first_offset, max_bytes, emit)
        })
    }

    fn on_table<T>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut dyn Connection, &Table) -> Result<T>,
    ) -> Result<T> {
        let table = Catalog::new(self.db).existing(name)?;
        work(self.db, &table).inspect_err(|_| *self.blamed = Some(name.to_owned()))
    }
}

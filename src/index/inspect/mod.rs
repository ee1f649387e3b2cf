//! Reads the user's tables back, to compare, archive or rekey them. Nothing here changes or locks them.

mod baseline;
mod compare;
mod held;

pub use self::compare::Found;
pub use self::held::{Held, LeftOut, page};
use super::ledger::Catalog;
use super::rows::Notes;
use super::schema::has_versions;
use super::sql::{Connection, ReadCell};
use super::table::{Table, VERSION};
use crate::model::{Error, Key, Offset, Result, Shape, Tablet, Value, Version};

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

    /// What the table holds for each of these keys.
    pub fn held(&mut self, name: &str, keys: &[&Key]) -> Result<Vec<Held>> {
        self.on_table(name, |db, table| held::get(db, table, keys))
    }

    /// Visits the next rows in the order of their keys, with these columns. Returns where the page ends, for the
    /// next call's `after`, or `None` if it is the last.
    pub fn page(
        &mut self,
        name: &str,
        columns: &[&str],
        after: Option<&str>,
        rows: usize,
        each: &mut dyn FnMut(Vec<Value<'static>>) -> Result<()>,
    ) -> Result<Option<String>> {
        self.on_table(name, |db, table| {
            let positions: Option<Vec<usize>> = columns.iter().map(|name| table.position(name)).collect();
            let positions =
                positions.ok_or_else(|| Error::outage("it has just been altered", "Try again"))?;
            held::page(db, table, &positions, after, rows, each)
        })
    }

    /// Visits every row's values and version.
    pub fn each_whole_row(
        &mut self,
        name: &str,
        each: &mut dyn FnMut(Vec<Value<'static>>, Version) -> Result<()>,
    ) -> Result<()> {
        self.on_table(name, |db, table| held::each(db, table, each))
    }

    pub fn count(&mut self, name: &str) -> Result<u64> {
        self.on_table(name, |db, table| {
            let rows = db.query(&format!("SELECT count(*) FROM {}", table.quoted()), &[])?;
            Ok(rows.first().map_or(0, |row| row.int(0) as u64))
        })
    }

    /// Visits the key of each row that has an unresolved value.
    pub fn each_unresolved(&mut self, name: &str, each: &mut dyn FnMut(Key) -> Result<()>) -> Result<()> {
        self.on_table(name, |db, table| Notes::new(db, table.id).each_unresolved(each))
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

//! The columns that a table has in the database, whatever Freshet's catalog says.

use super::connection::{Connection, ReadCell, Row};
use super::dialect::Dialect;
use super::system_catalog::Filled;
use crate::index::table::Table;
use crate::model::Result;

pub struct Columns {
    dialect: &'static dyn Dialect,
    all: Vec<FoundColumn>,
}

pub struct FoundColumn {
    pub name: String,
    /// Without its length, so that a cast to it cuts nothing off.
    pub sql_type: String,
    /// The type of one value, with its length: that of a domain's base, or of an array's elements.
    pub base_type: String,
    pub filled: Filled,
}

impl Columns {
    pub fn of(db: &mut dyn Connection, table: &Table) -> Result<Self> {
        let dialect = db.dialect();
        let found = |row: &Row| FoundColumn {
            name: row.text(0).to_owned(),
            sql_type: row.text(1).to_owned(),
            base_type: row.text(2).to_owned(),
            filled: Filled::from_number(row.int(3)),
        };
        let rows = db.query(dialect.system_catalog().columns, &[table.sql_name.as_str().into()])?;
        Ok(Self { dialect, all: rows.iter().map(found).collect() })
    }

    pub fn iter(&self) -> impl Iterator<Item = &FoundColumn> {
        self.all.iter()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|column| column.name.as_str())
    }

    pub fn get(&self, sql_name: &str) -> Option<&FoundColumn> {
        self.all.iter().find(|column| self.dialect.same_name(&column.name, sql_name))
    }

    pub fn has(&self, sql_name: &str) -> bool {
        self.get(sql_name).is_some()
    }
}

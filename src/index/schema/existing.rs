//! What the database itself has under a name, whatever Freshet's catalog says.

use std::collections::BTreeMap;

use crate::index::sql::{Connection, Dialect, ReadCell, Relation, Row};
use crate::index::table::{SecondaryIndex, Table, VERSION};
use crate::model::Result;

pub fn relation(db: &mut dyn Connection, sql_name: &str) -> Result<Option<Relation>> {
    let rows = db.query(db.dialect().system_catalog().relation, &[sql_name.into()])?;
    Ok(rows.first().map(|row| Relation::from_number(row.int(0))))
}

/// The columns that a table has in the database.
pub struct Columns {
    dialect: &'static dyn Dialect,
    /// A name and a type each.
    rows: Vec<Row>,
}

impl Columns {
    pub fn of(db: &mut dyn Connection, table: &Table) -> Result<Self> {
        let dialect = db.dialect();
        Ok(Self {
            dialect,
            rows: db.query(dialect.system_catalog().columns, &[table.sql_name.as_str().into()])?,
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.rows.iter().map(|row| row.text(0))
    }

    /// `None` if there is no such column.
    pub fn type_of(&self, sql_name: &str) -> Option<&str> {
        self.rows.iter().find(|row| self.dialect.same_name(row.text(0), sql_name)).map(|row| row.text(1))
    }

    pub fn has(&self, sql_name: &str) -> bool {
        self.type_of(sql_name).is_some()
    }
}

/// Whether the table is there, with the column that holds its rows' versions.
pub fn has_versions(db: &mut dyn Connection, table: &Table) -> Result<bool> {
    Ok(table.is_created() && Columns::of(db, table)?.has(VERSION))
}

/// The columns of each of a table's unique indexes, its primary key included, by the index's name.
pub fn unique_keys(db: &mut dyn Connection, table: &Table) -> Result<BTreeMap<String, Vec<String>>> {
    let mut keys: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for row in db.query(db.dialect().system_catalog().unique_columns, &[table.sql_name.as_str().into()])? {
        let column = row[1].as_text().unwrap_or("(an expression)");
        keys.entry(row.text(0).to_owned()).or_default().push(column.to_owned());
    }
    Ok(keys)
}

/// Whether some unique index is on exactly the table's key, as an upsert needs.
pub fn has_key(db: &mut dyn Connection, table: &Table) -> Result<bool> {
    let dialect = db.dialect();
    let is_the_key = |names: &Vec<String>| {
        names.len() == table.key.len()
            && table
                .key_columns()
                .all(|column| names.iter().any(|name| dialect.same_name(name, &column.sql_name)))
    };
    Ok(unique_keys(db, table)?.values().any(is_the_key))
}

/// Whether the index of that name is still a plain one, on that table and those columns. If not, the user has
/// dropped it, and may have given its name to one of their own.
pub fn is_as_built(db: &mut dyn Connection, table: &Table, index: &SecondaryIndex) -> Result<bool> {
    let dialect = db.dialect();
    let rows = db.query(dialect.system_catalog().index_columns, &[index.sql_name.as_str().into()])?;
    let is_same = |(row, name): (&Row, &String)| {
        dialect.same_name(row.text(0), &table.sql_name)
            && table
                .position(name)
                .is_some_and(|at| dialect.same_name(row.text(1), &table.columns[at].sql_name))
    };
    Ok(rows.len() == index.columns.len() && rows.iter().zip(&index.columns).all(is_same))
}

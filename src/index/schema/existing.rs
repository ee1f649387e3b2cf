//! What the database itself has under a name, whatever Freshet's catalog says.

use std::collections::BTreeMap;

use crate::index::sql::{Columns, Connection, ReadCell, Relation, Row, SystemCatalogSql};
use crate::index::table::{SecondaryIndex, Table, VERSION};
use crate::model::Result;

pub fn relation(db: &mut dyn Connection, sql_name: &str) -> Result<Option<Relation>> {
    let rows = db.query(db.dialect().system_catalog().relation, &[sql_name.into()])?;
    Ok(rows.first().map(|row| Relation::from_number(row.int(0))))
}

/// Whether the database has a table of this entry's name.
pub fn is_there(db: &mut dyn Connection, table: &Table) -> Result<bool> {
    Ok(relation(db, &table.sql_name)? == Some(Relation::Table))
}

/// The answer to a question about a table or an index, if the database has such things and gives a row.
pub fn ask(
    db: &mut dyn Connection,
    question: fn(&SystemCatalogSql) -> Option<&'static str>,
    sql_name: &str,
) -> Result<Option<Row>> {
    let Some(sql) = question(db.dialect().system_catalog()) else { return Ok(None) };
    Ok(db.query(sql, &[sql_name.into()])?.pop())
}

pub fn is_partitioned(db: &mut dyn Connection, table: &Table) -> Result<bool> {
    Ok(ask(db, |sql| sql.is_partitioned, &table.sql_name)?.is_some())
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
    Ok(!indexes_on_key(db, table)?.is_empty())
}

/// The names of the unique indexes that are on exactly the table's key.
pub fn indexes_on_key(db: &mut dyn Connection, table: &Table) -> Result<Vec<String>> {
    let dialect = db.dialect();
    let is_the_key = |names: &[String]| {
        names.len() == table.key.len()
            && table
                .key_columns()
                .all(|column| names.iter().any(|name| dialect.same_name(name, &column.sql_name)))
    };
    let mut keys = unique_keys(db, table)?;
    keys.retain(|_, names| is_the_key(names));
    Ok(keys.into_keys().collect())
}

/// Whether the index of that name is still on that table, is not unique, and has those columns if it is a plain list
/// of them. If not, the user has dropped it, and may have given its name to one of their own.
pub fn is_as_built(db: &mut dyn Connection, table: &Table, index: &SecondaryIndex) -> Result<bool> {
    let dialect = db.dialect();
    if index.columns.iter().any(|item| table.position(item).is_none()) {
        let rows = db.query(dialect.system_catalog().index_table, &[index.sql_name.as_str().into()])?;
        return Ok(rows.iter().any(|row| dialect.same_name(row.text(0), &table.sql_name)));
    }
    let rows = db.query(dialect.system_catalog().index_columns, &[index.sql_name.as_str().into()])?;
    let is_same = |(row, name): (&Row, &String)| {
        dialect.same_name(row.text(0), &table.sql_name)
            && table
                .position(name)
                .is_some_and(|at| dialect.same_name(row.text(1), &table.columns[at].sql_name))
    };
    Ok(rows.len() == index.columns.len() && rows.iter().zip(&index.columns).all(is_same))
}

//! What the ledger knows of each table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::partitions::{from_json, to_json};
use crate::index::Transaction;
use crate::index::sql::connection::Parameter;
use crate::index::sql::dialect::quote;
use crate::model::{Column, ColumnType, Millis, Origin, Result, Shape, Version};

/// Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    pub id: i64,
    pub name: String,
    /// Differs from `name` only if the database could not take that.
    pub sql_name: String,
    /// Only ever appended to: notes refer to columns by position.
    pub columns: Vec<TableColumn>,
    /// Empty until the table is created, which a truncate alone does not do.
    pub key: Vec<usize>,
    pub origins: Vec<Origin>,
    pub indexes: BTreeMap<String, SecondaryIndex>,
    /// One that is being built or dropped concurrently, or was when that was cut short.
    pub unfinished_index: Option<String>,
    /// The newest truncate. Nothing older is written.
    pub floor: Option<Version>,
    /// Delete markers older than this may be gone, so nothing older may be replayed.
    pub horizon_ms: Millis,
    /// It held rows before Freshet first wrote to it, and the archive has no baseline of them.
    pub had_rows: bool,
    /// It has had changes that the archive does not and cannot hold.
    pub has_unarchived: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub sql_name: String,
    pub ty: ColumnType,
    /// The column's type in the database.
    pub sql_type: String,
    /// The user made the column, so its type is theirs to change.
    pub is_adopted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecondaryIndex {
    pub sql_name: String,
    pub columns: Vec<String>,
}

impl Table {
    pub fn sql(&self) -> String {
        quote(&self.sql_name)
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|&at| self.columns[at].name.as_str()).collect()
    }

    /// `"a", "b"`.
    pub fn column_list(&self, columns: impl IntoIterator<Item = usize>) -> String {
        Vec::from_iter(columns.into_iter().map(|at| quote(&self.columns[at].sql_name))).join(", ")
    }

    pub fn parameter(&self, column: usize) -> Parameter {
        Parameter { ty: self.columns[column].ty.clone(), is_key: self.key.contains(&column) }
    }
}

impl Transaction<'_> {
    pub fn table(&mut self, name: &str) -> Result<Option<Table>> {
        let rows = self.query("SELECT state FROM _freshet_tables WHERE name = $1", &[name.into()])?;
        rows.first().map(|row| from_json(&row[0])).transpose()
    }

    pub fn tables(&mut self) -> Result<Vec<Table>> {
        self.query("SELECT state FROM _freshet_tables ORDER BY name", &[])?
            .iter()
            .map(|row| from_json(&row[0]))
            .collect()
    }

    pub fn tables_of(&mut self, topic: &str) -> Result<Vec<Table>> {
        // Narrowed by text first, so that starting many topics does not parse every table for each.
        let mention = format!("%\"topic\":\"{topic}\"%");
        let rows = self.query(
            "SELECT state FROM _freshet_tables WHERE state LIKE $1 ORDER BY name",
            &[mention.into()],
        )?;
        let mut tables = rows.iter().map(|row| from_json(&row[0])).collect::<Result<Vec<Table>>>()?;
        tables.retain(|table| table.origins.iter().any(|origin| origin.topic == topic));
        Ok(tables)
    }

    pub fn put_table(&mut self, table: &Table) -> Result<()> {
        let sql = "INSERT INTO _freshet_tables VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
        self.query(sql, &[table.name.as_str().into(), to_json(table)]).map(drop)
    }

    /// Each table that a topic has filled, for a decoder that starts in the middle of the log.
    pub fn shapes_of(&mut self, topic: &str) -> Result<Vec<Shape>> {
        let mut shapes = Vec::new();
        for table in self.tables_of(topic)?.into_iter().filter(|table| !table.key.is_empty()) {
            let columns = table
                .columns
                .iter()
                .map(|column| Column { name: column.name.clone(), ty: column.ty.clone() });
            shapes.extend(table.origins.iter().filter(|origin| origin.topic == topic).map(|origin| Shape {
                table: table.name.clone(),
                origin: origin.clone(),
                key: table.key.clone(),
                columns: columns.clone().collect(),
            }));
        }
        Ok(shapes)
    }
}

//! The key that a table is to get.

use std::sync::Arc;

use itertools::Itertools;

use crate::model::{Column, ColumnType, Error, Result, Shape, Value};
use crate::policy::archive::manifest::TableManifest;

pub struct NewKey<'a> {
    /// A column keeps its type if it is `Unknown` here.
    pub columns: Vec<Column>,
    /// By column, the text of the value for the rows that have none.
    pub fills: &'a [(String, String)],
}

impl<'a> NewKey<'a> {
    /// A key whose columns keep their types.
    pub fn named(names: &[String], fills: &'a [(String, String)]) -> Self {
        Self { columns: names.iter().map(|name| Column::new(name, ColumnType::Unknown)).collect(), fills }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn check(&self) -> Result<()> {
        let fills_only_key = self.fills.iter().all(|(filled, _)| self.names().contains(&filled.as_str()));
        if self.names().all_unique() && fills_only_key {
            return Ok(());
        }
        Err(Error::usage("a column is named twice, or --fill names one outside the key", "Correct that"))
    }

    pub fn is_that_of(&self, table: &TableManifest) -> bool {
        table.key_names().eq(self.names()) && self.columns.iter().all(|it| it.ty == ColumnType::Unknown)
    }

    /// The shape of the table's rows under this key.
    pub fn shape_for(&self, table: &TableManifest) -> Result<Arc<Shape>> {
        let mut shape = Shape { key: Vec::new(), ..table.shapes().next().unwrap_or_default() };
        for Column { name, ty, .. } in &self.columns {
            let Some(at) = shape.columns.iter().position(|column| column.name == *name) else {
                return Err(Error::conflict(
                    format!("no change has brought a column {name} yet"),
                    "Check its spelling. If it is new at the source, change any row there, and run this again",
                ));
            };
            if *ty != ColumnType::Unknown {
                shape.columns[at].ty = ty.clone();
            }
            shape.key.push(at);
        }
        Ok(Arc::new(shape))
    }

    /// For each column of the key, what takes the place of NULL.
    pub fn fill_values(&self, shape: &Shape) -> Result<Vec<Value<'static>>> {
        let fill = |&at: &usize| {
            let Column { name, ty, .. } = &shape.columns[at];
            let Some((_, text)) = self.fills.iter().find(|(filled, _)| filled == name) else {
                return Ok(Value::Null);
            };
            ty.parse(text)
                .ok_or_else(|| Error::usage(format!("--fill {name} is not of its type, {ty}"), "Correct it"))
        };
        shape.key.iter().map(fill).collect()
    }
}

//! Keeps the views, and on SQLite the indexes and triggers, that stand in the way of a change to a column.

use crate::index::sql::{Connection, DEPENDENT_REMEDY, ReadCell};
use crate::index::table::Table;
use crate::model::{Error, ErrorKind, Response, Result};

/// In the order in which they are made.
pub struct Dependents(Vec<Dependent>);

struct Dependent {
    /// Such as `view totals`.
    description: String,
    drop: String,
    /// With its owner, grants and comments.
    create: String,
}

impl Dependents {
    /// Finds what depends on `column`, as the database names it, or on any column if that is `None`. It fails if one of
    /// them could not be made again.
    pub fn of(db: &mut dyn Connection, table: &Table, column: Option<&str>) -> Result<Self> {
        let names = [table.sql_name.as_str().into(), column.unwrap_or_default().into()];
        let mut all = Vec::new();
        for row in db.query(db.dialect().system_catalog().dependents, &names)? {
            let description = row.text(0).to_owned();
            let Some(create) = row[2].as_text() else {
                let cause = format!(
                    "{description} cannot be kept. Freshet makes a view again only if it may act as its owner, and if \
                     the view is not materialized and has no triggers, rules or defaults"
                );
                return Err(Error::conflict(cause, DEPENDENT_REMEDY));
            };
            all.push(Dependent { description, drop: row.text(1).to_owned(), create: create.to_owned() });
        }
        Ok(Self(all))
    }

    pub fn descriptions(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|dependent| dependent.description.as_str())
    }

    /// Drops them, runs the script, and makes them again. Readers see none of that until the transaction commits.
    pub fn around(&self, db: &mut dyn Connection, script: &str) -> Result<()> {
        for dependent in self.0.iter().rev() {
            db.script(&dependent.drop)?;
        }
        db.script(script)?;
        for Dependent { description, create, .. } in &self.0 {
            db.script(create).map_err(|error| match error.response() {
                Response::Retry => error,
                _ => Error { kind: ErrorKind::Conflict, remedy: DEPENDENT_REMEDY.into(), ..error }
                    .at(format!("{description} cannot be kept")),
            })?;
        }
        Ok(())
    }
}

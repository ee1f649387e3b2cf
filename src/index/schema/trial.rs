//! Writes changes to an empty, private copy of a table, to find what the table itself would refuse.

use super::alter;
use crate::index::rows::write_rows_alone;
use crate::index::sql::{Columns, Connection, ReadCell};
use crate::index::table::{Table, VERSION};
use crate::model::{Nature, Result, Tablet};

/// The copy has the table's types, defaults, checks and partitions' bounds, but neither its triggers nor its
/// foreign keys.
pub struct Trial {
    /// The table as it would be once it is altered, in the database's temporary schema.
    copy: Table,
    statements: Vec<String>,
}

impl Trial {
    /// `db` is the index, and is only read. `old` is the entry before it was widened to `table`.
    pub fn of(db: &mut dyn Connection, old: &Table, table: &Table) -> Result<Self> {
        let dialect = db.dialect();
        let mut copy = Table { schema: dialect.temporary_schema().map(String::from), ..table.clone() };
        // An enum's type, or a label of it, may not be there yet.
        for column in
            copy.columns.iter_mut().filter(|column| matches!(column.nature(), Some(Nature::Enum { .. })))
        {
            column.nature = None;
            column.sql_type = dialect.column_type(column);
        }
        let found = Columns::of(db, table)?;
        if found.names().next().is_none() {
            return Ok(Self { statements: vec![alter::create_sql(dialect, &copy)], copy });
        }
        let rows = db.query(dialect.system_catalog().empty_copy, &[table.sql_name.as_str().into()])?;
        let mut statements: Vec<String> = rows.iter().map(|row| row.text(0).to_owned()).collect();
        let add = |definition: String| format!("ALTER TABLE {} ADD COLUMN {definition}", copy.quoted());
        for (at, column) in copy.columns.iter().enumerate() {
            match found.get(&column.sql_name) {
                None => statements.push(add(alter::define(dialect, column))),
                Some(found) if !dialect.same_name(&found.sql_type, &column.sql_type) => {
                    let from = &old.columns.get(at).unwrap_or(column).ty;
                    statements.extend(dialect.widen_column(&copy, column, from));
                }
                Some(_) => {}
            }
        }
        if !found.has(VERSION) {
            statements.push(add(alter::define_version(dialect)));
        }
        let key = copy.column_list(copy.key.clone());
        statements.push(format!("CREATE UNIQUE INDEX _freshet_trial ON {} ({key})", copy.quoted()));
        Ok(Self { copy, statements })
    }

    /// `scratch` is a connection that nothing else has used, and that is closed afterwards.
    pub fn run(&self, scratch: &mut dyn Connection, tablets: &[Tablet]) -> Result<()> {
        for statement in &self.statements {
            scratch.script(statement)?;
        }
        write_rows_alone(scratch, &self.copy, tablets)
    }
}

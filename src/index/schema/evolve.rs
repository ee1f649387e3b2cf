//! Creates tables and widens them. Nothing narrows, since the newest schema may come first.

use crate::config::TableSettings;
use crate::index::ledger::catalog::{Table, TableColumn};
use crate::index::rows::stored::VERSION;
use crate::index::sql::connection::Lock;
use crate::index::sql::dialect::{Dialect, quote};
use crate::index::{Transaction, secondary};
use crate::model::{ColumnType, Error, ErrorKind, Result, Shape};

/// Columns that every PostgreSQL table has already.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub fn is_ready(table: &Table, shapes: &[&Shape], settings: &TableSettings, defers_indexes: bool) -> bool {
    holds(table, shapes) && (defers_indexes || secondary::unbuilt(table, settings).is_empty())
}

pub fn holds(table: &Table, shapes: &[&Shape]) -> bool {
    shapes.iter().all(|shape| {
        let key = shape.key.iter().map(|&at| shape.columns[at].name.as_str());
        let mut columns = shape.columns.iter().enumerate();
        table.origins.contains(&shape.origin)
            && (shape.key.is_empty() || key.eq(table.key_names()))
            && columns.all(|(guess, column)| {
                let known = table.columns.get(guess).filter(|known| known.name == column.name);
                let known = known.or_else(|| Some(&table.columns[table.position(&column.name)?]));
                known.is_some_and(|known| known.ty.widen(&column.ty).as_ref() == Some(&known.ty))
            })
    })
}

impl Transaction<'_> {
    pub fn evolve(&mut self, name: &str, shapes: &[&Shape], settings: &TableSettings) -> Result<Table> {
        if let Some(table) =
            self.table(name)?.filter(|table| is_ready(table, shapes, settings, self.defers_indexes))
        {
            return Ok(table);
        }
        self.lock(Lock::AlterTable(name))?;
        let old = match self.table(name)? {
            Some(old) => old,
            None => {
                let (id, others) = (self.next_number("table")?, self.tables()?);
                Table { id, ..self.name_table(name, &others) }
            }
        };
        // No single record is to blame if the database refuses a change to the whole table.
        let blameless = |error: Error| match error.kind {
            ErrorKind::BadRecord => Error::conflict(error.cause, error.remedy),
            _ => error,
        };
        let table = self
            .reshape(&old, shapes, settings)
            .map_err(|error| blameless(error).at(format!("table {name}")))?;
        self.put_table(&table)?;
        Ok(table)
    }

    /// Alters the database's table, and returns what its entry in the catalogue is to be.
    pub fn reshape(&mut self, old: &Table, shapes: &[&Shape], settings: &TableSettings) -> Result<Table> {
        let mut table = old.clone();
        shapes.iter().try_for_each(|shape| absorb(&mut table, shape, settings, self.dialect()))?;
        self.alter(old, &mut table)?;
        if !self.defers_indexes || (old.key.is_empty() && !table.had_rows) {
            self.create_indexes(&mut table, settings)?;
        }

        Ok(table)
    }

    /// Drops the tables that only this topic fills, and their archive.
    pub fn drop_tables_of(&mut self, topic: &str) -> Result<()> {
        let tables = self.tables_of(topic)?;
        for table in &tables {
            if let Some(other) =
                table.origins.iter().find(|origin| ![topic, ""].contains(&origin.topic.as_str()))
            {
                let cause = format!("table {} is also filled by topic {}", table.name, other.topic);
                return Err(Error::conflict(cause, "Remove the topic without --drop-tables"));
            }
            self.lock(Lock::AlterTable(&table.name))?;
            // A table that only a truncate has named was neither made nor adopted.
            if !table.key.is_empty() {
                self.db.script(&format!("DROP TABLE IF EXISTS {}", table.sql()))?;
            }
            self.query("DELETE FROM _freshet_notes WHERE table_id = $1", &[table.id.into()])?;
            self.query("DELETE FROM _freshet_tables WHERE name = $1", &[table.name.as_str().into()])?;
        }
        self.drop_archived(Some(topic), &Vec::from_iter(tables.into_iter().map(|table| table.name)))
    }

    pub fn name_table(&self, name: &str, others: &[Table]) -> Table {
        let dialect = self.dialect();
        let mut names = others
            .iter()
            .flat_map(|other| other.indexes.values().map(|index| &index.sql_name).chain([&other.sql_name]));
        let is_taken = names.any(|other| dialect.same_name(other, name));
        // SQLite keeps these names for itself.
        let reserved = dialect == Dialect::Sqlite && name.to_ascii_lowercase().starts_with("sqlite_");
        let sql_name =
            fit_name(dialect, &if reserved { format!("_{name}") } else { name.to_owned() }, is_taken);
        Table { name: name.to_owned(), sql_name, ..Table::default() }
    }

    /// Brings the database's table up to `table`. One that the user made keeps its own types.
    fn alter(&mut self, old: &Table, table: &mut Table) -> Result<()> {
        if table.key.is_empty() || old.columns == table.columns {
            return Ok(());
        }
        let dialect = self.dialect();
        let version = format!("{VERSION} {}", dialect.sql_type(&ColumnType::Bytes));
        let define =
            |column: &TableColumn| format!("{} {}", quote(&column.sql_name), dialect.sql_type(&column.ty));
        let existing = self.query(dialect.columns_sql(), &[table.sql_name.as_str().into()])?;
        let type_of = |name: &str| {
            let row = existing
                .iter()
                .find(|row| row[0].as_text().is_some_and(|found| dialect.same_name(found, name)));
            row.and_then(|row| row[1].as_text())
        };
        let sql = table.sql();
        if existing.is_empty() && old.key.is_empty() {
            table.columns.iter_mut().for_each(|column| column.sql_type = dialect.sql_type(&column.ty));
            let columns = Vec::from_iter(table.columns.iter().map(define)).join(", ");
            let key = table.column_list(table.key.clone());
            tracing::info!(table = table.sql_name, "creating table");
            return self
                .db
                .script(&format!("CREATE TABLE {sql} ({columns}, {version}, PRIMARY KEY ({key}))"));
        }
        // A sink that does not quote names has had PostgreSQL fold them to lower case.
        for at in old.columns.len()..table.columns.len() {
            let folded = table.columns[at].sql_name.to_ascii_lowercase();
            let is_free = table.columns.iter().all(|column| column.sql_name != folded);
            if is_free && type_of(&table.columns[at].sql_name).is_none() && type_of(&folded).is_some() {
                table.columns[at].sql_name = folded;
            }
        }
        if old.key.is_empty() {
            self.check_key_fits(table)?;
            table.had_rows = !self.query(&format!("SELECT 1 FROM {sql} LIMIT 1"), &[])?.is_empty();
        }
        if type_of(VERSION).is_none() {
            self.db.script(&format!("ALTER TABLE {sql} ADD COLUMN {version}"))?;
        }
        // A truncate that came before the table was adopted could not yet reach its rows.
        if let Some(floor) = table.floor.filter(|_| old.key.is_empty()) {
            self.delete_rows_below(table, floor)?;
        }
        for at in 0..table.columns.len() {
            let column = table.columns[at].clone();
            let wanted = dialect.sql_type(&column.ty);
            table.columns[at].sql_type = match (type_of(&column.sql_name), old.columns.get(at)) {
                (None, _) => {
                    tracing::info!(table = table.sql_name, column = column.sql_name, "adding column");
                    self.db.script(&format!("ALTER TABLE {sql} ADD COLUMN {}", define(&column)))?;
                    wanted
                }
                (Some(_), Some(was)) if !was.is_adopted && was.sql_type != wanted => {
                    tracing::info!(
                        table = table.sql_name,
                        column = column.sql_name,
                        "widening {} to {}",
                        was.ty,
                        column.ty
                    );
                    self.widen(table, at)?;
                    wanted
                }
                (Some(_), Some(was)) if !was.is_adopted => wanted,
                (Some(found), _) => {
                    super::adopted::check_type(dialect, &column, found)?;
                    table.columns[at].is_adopted = true;
                    // A baseline that was made before the source named this column lacks its values.
                    if at >= old.columns.len()
                        && !old.key.is_empty()
                        && table.columns[table.key[0]].is_adopted
                    {
                        table.had_rows = true;
                    }
                    found.to_owned()
                }
            };
        }
        Ok(())
    }

    fn widen(&mut self, table: &mut Table, at: usize) -> Result<()> {
        let (sql, column) = (table.sql(), table.columns[at].clone());
        let (name, ty) = (quote(&column.sql_name), self.dialect().sql_type(&column.ty));
        match self.dialect() {
            // By way of text, a `real` keeps the digits that it was sent with.
            Dialect::Postgres => {
                self.db.script(&format!("ALTER TABLE {sql} ALTER {name} TYPE {ty} USING {name}::text::{ty}"))
            }
            // Only a numeric column's affinity would spoil new values: it turns exact text into floats.
            Dialect::Sqlite if column.ty == ColumnType::Decimal => {
                for (_, index) in
                    table.indexes.extract_if(.., |_, index| index.columns.contains(&column.name))
                {
                    self.db.script(&format!("DROP INDEX IF EXISTS {}", quote(&index.sql_name)))?;
                }
                self.db.script(&format!(
                    "ALTER TABLE {sql} ADD COLUMN _freshet_wider TEXT;
                     UPDATE {sql} SET _freshet_wider = _freshet_decimal({name});
                     ALTER TABLE {sql} DROP COLUMN {name}; ALTER TABLE {sql} RENAME COLUMN _freshet_wider TO {name}"
                ))
            }
            Dialect::Sqlite => Ok(()),
        }
    }
}

/// Widens the catalogue's entry to hold a shape.
fn absorb(table: &mut Table, shape: &Shape, settings: &TableSettings, dialect: Dialect) -> Result<()> {
    if !table.origins.contains(&shape.origin) {
        let source = &shape.origin.source;
        let rival = table
            .origins
            .iter()
            .find(|known| !known.source.is_empty() && !source.is_empty() && known.source != *source);
        if let Some(rival) = rival.filter(|_| !settings.may_merge) {
            return Err(Error::conflict(
                format!("both {} and {source} would be written to it", rival.source),
                "Keep them apart with a table.name such as {schema}_{table} or {topic}, or set table.name={table} to merge them",
            ));
        }
        table.origins.push(shape.origin.clone());
    }
    for column in &shape.columns {
        let Some(at) = table.position(&column.name) else {
            let is_taken = table.columns.iter().any(|other| dialect.same_name(&other.sql_name, &column.name))
                || (dialect == Dialect::Postgres && SYSTEM_COLUMNS.contains(&column.name.as_str()));
            let sql_name = fit_name(dialect, &column.name, is_taken);
            table.columns.push(TableColumn {
                name: column.name.clone(),
                sql_name,
                ty: column.ty.clone(),
                sql_type: String::new(),
                is_adopted: false,
            });
            continue;
        };
        let known = &mut table.columns[at];
        // Notes are filed under a key's bytes, which another physical type would change.
        let keeps_keys = |ty: &ColumnType| {
            !table.key.contains(&at)
                || (ty.physical() == known.ty.physical() && ty.physical() == column.ty.physical())
        };
        known.ty = known.ty.widen(&column.ty).filter(keeps_keys).ok_or_else(|| {
            Error::conflict(
                format!("column {} is {} and a change has it as {}", known.name, known.ty, column.ty),
                format!("Set table.column.{}.type if the messages have no schema, or write to a new table with table.name", known.name),
            )
        })?;
    }
    let key: Vec<usize> =
        shape.key.iter().filter_map(|&at| table.position(&shape.columns[at].name)).collect();
    if table.key.is_empty() {
        table.key = key;
    } else if !key.is_empty() && key != table.key {
        let known = table.key_names().join(",");
        return Err(Error::conflict(
            format!(
                "its key is ({known}) and a change has ({})",
                Vec::from_iter(key.iter().map(|&at| &*table.columns[at].name)).join(",")
            ),
            format!("Set table.key={known}, or write to a new table with table.name"),
        ));
    }
    Ok(())
}

fn fit_name(dialect: Dialect, name: &str, is_taken: bool) -> String {
    let fitted = dialect.fit_name(name, is_taken);
    if fitted != name {
        tracing::warn!(name, stored_as = fitted, "the name is too long or clashes with another");
    }
    fitted
}

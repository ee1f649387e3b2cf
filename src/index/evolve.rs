//! Creates tables and indexes, and widens them. Nothing narrows, since the newest schema may come first.

use super::Transaction;
use super::catalog::{SecondaryIndex, Table, TableColumn};
use super::database::{Dialect, Lock, quote};
use super::rows::VERSION;
use crate::config::TableSettings;
use crate::model::{ColumnType, Error, ErrorKind, Result, Shape};

/// Columns that every PostgreSQL table has already.
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];

pub fn is_ready(table: &Table, shapes: &[&Shape], settings: &TableSettings) -> bool {
    holds(table, shapes) && unbuilt_indexes(table, settings).next().is_none()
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

/// An index waits for its columns: on a topic with several tables, some will never have them.
fn unbuilt_indexes<'a>(
    table: &'a Table,
    settings: &'a TableSettings,
) -> impl Iterator<Item = (&'a String, &'a Vec<String>)> {
    settings.indexes.iter().filter(|(name, columns)| {
        table.indexes.get(*name).is_none_or(|built| built.columns != **columns)
            && columns.iter().all(|column| table.position(column).is_some())
    })
}

impl Transaction<'_> {
    pub(super) fn evolve(
        &mut self,
        name: &str,
        shapes: &[&Shape],
        settings: &TableSettings,
    ) -> Result<Table> {
        if let Some(table) = self.table(name)?.filter(|table| is_ready(table, shapes, settings)) {
            return Ok(table);
        }
        self.lock(Lock::AlterTable(name))?;
        let old = self.table(name)?.map_or_else(|| self.new_table(name), Ok)?;
        let mut table = old.clone();
        let evolved = shapes
            .iter()
            .try_for_each(|shape| absorb(&mut table, shape, settings, self.dialect()))
            .and_then(|()| self.alter(&old, &mut table))
            .and_then(|()| self.create_indexes(&mut table, settings));
        // No single record is to blame if the database refuses a change to the whole table.
        let blameless = |error: Error| match error.kind {
            ErrorKind::BadRecord => Error::conflict(error.cause, error.remedy),
            _ => error,
        };
        evolved.map_err(|error| blameless(error).at(format!("table {name}")))?;
        self.put_table(&table)?;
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
            self.db.script(&format!("DROP TABLE IF EXISTS {}", table.sql()))?;
            self.query("DELETE FROM _freshet_notes WHERE table_id = $1", &[table.id.into()])?;
            self.query("DELETE FROM _freshet_tables WHERE name = $1", &[table.name.as_str().into()])?;
        }
        self.drop_archived(Some(topic), &Vec::from_iter(tables.into_iter().map(|table| table.name)))
    }

    fn new_table(&mut self, name: &str) -> Result<Table> {
        let id = self.next_number("table")?;
        let dialect = self.dialect();
        let others = self.tables()?;
        let mut names = others
            .iter()
            .flat_map(|other| other.indexes.values().map(|index| &index.sql_name).chain([&other.sql_name]));
        let is_taken = names.any(|other| dialect.same_name(other, name));
        // SQLite keeps these names for itself.
        let reserved = dialect == Dialect::Sqlite && name.to_ascii_lowercase().starts_with("sqlite_");
        let sql_name =
            fit_name(dialect, &if reserved { format!("_{name}") } else { name.to_owned() }, is_taken);
        Ok(Table { id, name: name.to_owned(), sql_name, ..Table::default() })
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
                    super::fit::check_type(dialect, &column, found)?;
                    table.columns[at].is_adopted = true;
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

    /// Never unique: while a gap is open, a new row and a stale one may share a value.
    fn create_indexes(&mut self, table: &mut Table, settings: &TableSettings) -> Result<()> {
        let unbuilt: Vec<_> =
            unbuilt_indexes(table, settings).map(|(name, columns)| (name.clone(), columns.clone())).collect();
        for (name, columns) in unbuilt {
            if let Some(outdated) = table.indexes.remove(&name) {
                self.db.script(&format!("DROP INDEX IF EXISTS {}", quote(&outdated.sql_name)))?;
            }
            let wanted = format!("{}_{name}_idx", table.sql_name);
            let is_taken =
                !self.query(self.dialect().name_taken_sql(), &[wanted.as_str().into()])?.is_empty();
            let sql_name = self.dialect().fit_name(&wanted, is_taken);
            let list = table.column_list(columns.iter().filter_map(|column| table.position(column)));
            tracing::info!(table = table.sql_name, index = sql_name, "building index");
            self.db.script(&format!("CREATE INDEX {} ON {} ({list})", quote(&sql_name), table.sql()))?;
            table.indexes.insert(name, SecondaryIndex { sql_name, columns });
        }
        for (name, columns) in settings.indexes.iter().filter(|_| !table.key.is_empty()) {
            if let Some(column) = columns.iter().find(|column| table.position(column).is_none()) {
                tracing::warn!(
                    table = table.name,
                    "table.index.{name} is not built here: there is no column {column} yet"
                );
            }
        }
        Ok(())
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

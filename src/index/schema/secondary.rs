//! Secondary indexes. They are never unique: while a gap is open, a new row and a stale one may share a value.

use crate::config::TableSettings;
use crate::index::ledger::catalog::{SecondaryIndex, Table};
use crate::index::sql::dialect::quote;
use crate::index::{Index, Transaction};
use crate::model::{Error, Result, Value};

/// An index waits for its columns: on a topic with several tables, some will never have them.
pub fn unbuilt(table: &Table, settings: &TableSettings) -> Vec<(String, Vec<String>)> {
    let wanted = settings.indexes.iter().filter(|(name, columns)| {
        table.indexes.get(*name).is_none_or(|built| built.columns != **columns)
            && !table.key.is_empty()
            && columns.iter().all(|column| table.position(column).is_some())
    });
    wanted.map(|(name, columns)| (name.clone(), columns.clone())).collect()
}

/// Why each index that lacks a column is not built.
pub fn waiting(table: &Table, settings: &TableSettings) -> impl Iterator<Item = Error> {
    settings.indexes.iter().filter(|_| !table.key.is_empty()).filter_map(|(name, columns)| {
        let column = columns.iter().find(|column| table.position(column).is_none())?;
        Some(Error::conflict(
            format!("table.index.{name} is not built here: there is no column {column} yet"),
            "Check its spelling, unless it is meant for another table",
        ))
    })
}

pub fn warn_of_waiting(table: &Table, settings: &TableSettings) {
    waiting(table, settings).for_each(|why| tracing::warn!(table = table.name, "{why}"));
}

fn definition(table: &Table, index: &SecondaryIndex) -> String {
    tracing::info!(table = table.sql_name, index = index.sql_name, "building index");
    let list = table.column_list(index.columns.iter().filter_map(|column| table.position(column)));
    format!("{} ON {} ({list})", quote(&index.sql_name), table.sql())
}

impl Transaction<'_> {
    pub fn create_indexes(&mut self, table: &mut Table, settings: &TableSettings) -> Result<()> {
        for (name, columns) in unbuilt(table, settings) {
            if let Some(outdated) = table.indexes.remove(&name) {
                self.db.script(&format!("DROP INDEX IF EXISTS {}", quote(&outdated.sql_name)))?;
            }
            let index = self.name_index(table, &name, columns)?;
            self.db.script(&format!("CREATE INDEX {}", definition(table, &index)))?;
            table.indexes.insert(name, index);
        }
        Ok(())
    }

    fn name_index(&mut self, table: &Table, name: &str, columns: Vec<String>) -> Result<SecondaryIndex> {
        let wanted = format!("{}_{name}_idx", table.sql_name);
        let is_taken = !self.query(self.dialect().name_taken_sql(), &[wanted.as_str().into()])?.is_empty();
        Ok(SecondaryIndex { sql_name: self.dialect().fit_name(&wanted, is_taken), columns })
    }
}

impl Index {
    /// Builds the secondary indexes that the tables of a topic still lack.
    pub fn build_indexes(&mut self, topic: &str, settings: &TableSettings) -> Result<()> {
        for table in self.read(|tx| tx.tables_of(topic))? {
            warn_of_waiting(&table, settings);
            if !self.defers_indexes() {
                if !settings.indexes.is_empty() {
                    self.transact(|tx| tx.evolve(&table.name, &[], settings))?;
                }
            } else if table.unfinished_index.is_some() || !unbuilt(&table, settings).is_empty() {
                let built = self.build_concurrently(&table.name, settings);
                // This gives up the session's lock and settings.
                self.disconnect();
                built.map_err(|error| error.at(format!("table {}", table.name)))?;
            }
        }
        Ok(())
    }

    /// No transaction covers this, so the catalogue names an index as unfinished before it is made or
    /// dropped. Whoever next holds the lock drops what an interruption has left.
    fn build_concurrently(&mut self, name: &str, settings: &TableSettings) -> Result<()> {
        let take_lock = "SELECT pg_try_advisory_lock(hashtextextended(format('freshet index %I.%I', current_schema(), $1), 0))";
        if self.read(|tx| tx.query(take_lock, &[name.into()]))? != [[Value::Bool(true)]] {
            return Err(Error::outage(
                "another controller is building its indexes",
                "There is nothing to do",
            ));
        }
        while let Some(table) = self.read(|tx| tx.table(name))? {
            if let Some(unfinished) = &table.unfinished_index {
                self.run_concurrently(
                    &table,
                    &format!("DROP INDEX CONCURRENTLY IF EXISTS {}", quote(unfinished)),
                )?;
                self.transact(|tx| tx.amend(name, |table| table.unfinished_index = None))?;
                continue;
            }
            let Some((label, columns)) = unbuilt(&table, settings).pop() else { break };
            if table.indexes.contains_key(&label) {
                let retire = |table: &mut Table| {
                    table.unfinished_index = table.indexes.remove(&label).map(|index| index.sql_name)
                };
                self.transact(|tx| tx.amend(name, retire))?;
                continue;
            }
            let index = self.read(|tx| tx.name_index(&table, &label, columns))?;
            self.transact(|tx| {
                tx.amend(name, |table| table.unfinished_index = Some(index.sql_name.clone()))
            })?;
            self.run_concurrently(
                &table,
                &format!("CREATE INDEX CONCURRENTLY {}", definition(&table, &index)),
            )?;
            self.transact(|tx| {
                tx.amend(name, |table| {
                    table.unfinished_index = None;
                    table.indexes.insert(label, index);
                })
            })?;
        }
        Ok(())
    }

    /// It steps aside for a lock on the table, but once begun it outwaits any reader's transaction.
    fn run_concurrently(&mut self, table: &Table, sql: &str) -> Result<()> {
        self.transact(|tx| tx.db.script(&format!("LOCK {} IN SHARE UPDATE EXCLUSIVE MODE", table.sql())))?;
        let db = self.database.as_mut().expect("a transaction that succeeds keeps its connection");
        let restore = format!("SET lock_timeout = {}", self.lock_timeout.as_millis());
        ["SET lock_timeout = 0", sql, &restore].into_iter().try_for_each(|sql| db.script(sql))
    }
}

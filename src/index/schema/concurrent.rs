//! Builds and drops secondary indexes while writes go on, which only PostgreSQL can do.
//!
//! No transaction covers that, so an interruption can leave an index behind. While one is being built or
//! dropped it therefore has a name that only Freshet uses, and the catalog records that as unfinished. Whoever
//! next holds the lock drops it. An index gets or gives up its proper name in the same transaction that
//! changes the catalog, so a user's index is never mistaken for it.

use super::existing;
use super::secondary::{self, Failures, Wanted};
use crate::index::ledger::Catalog;
use crate::index::sql::{Lock, Session};
use crate::index::table::{SecondaryIndex, Table, quote};
use crate::model::{Error, RESERVED_PREFIX, Result};
use crate::policy::shaping::RuleBook;

/// Gives a row if this connection now holds the lock on building the indexes of the table `$1`. It keeps that until
/// it closes.
const TRY_LOCK: &str = "SELECT 1 WHERE pg_try_advisory_lock(hashtextextended(format('freshet index %I.%I', current_schema(), $1), 0))";
/// Gives a row if the index `$1` was left half built.
const IS_INVALID: &str = "SELECT 1 FROM pg_index WHERE NOT indisvalid AND indexrelid = to_regclass(format('%I.%I', current_schema(), $1))";

/// Builds the indexes that a table lacks.
pub fn build_concurrently(
    session: &mut Session,
    table: &Table,
    book: &RuleBook,
    failures: &mut Failures,
) -> Result<()> {
    if table.unfinished_index.is_none()
        && secondary::unbuilt(session.dialect(), table, book, failures).is_empty()
    {
        return Ok(());
    }
    let result = Builder { session, failures }.run(&table.name, book);
    // This gives up the connection's lock and its changed timeout.
    session.disconnect();
    result.map_err(|error| error.at(format!("table {}", table.name)))
}

struct Builder<'a> {
    session: &'a mut Session,
    failures: &'a mut Failures,
}

impl Builder<'_> {
    fn run(&mut self, name: &str, book: &RuleBook) -> Result<()> {
        if !self.session.read(|db| db.finds(TRY_LOCK, &[name.into()]))? {
            return Err(Error::outage(
                "another controller is building its indexes",
                "There is nothing to do",
            ));
        }
        while let Some(table) = self.session.read(|db| Catalog::new(db).get(name))? {
            if let Some(unfinished) = &table.unfinished_index {
                self.drop_unfinished(&table, unfinished)?;
                continue;
            }
            let Some(wanted) = secondary::unbuilt(self.session.dialect(), &table, book, self.failures).pop()
            else {
                break;
            };
            // PostgreSQL can neither build nor drop the index of a partitioned table concurrently.
            if self.session.read(|db| existing::is_partitioned(db, &table))? {
                return self.session.write(|db| secondary::add_indexes(db, name, book, self.failures));
            }
            match table.indexes.get(&wanted.label) {
                Some(outdated) => self.retire(&table, &wanted.label, outdated)?,
                None => self.build(&table, &wanted)?,
            }
        }
        Ok(())
    }

    fn drop_unfinished(&mut self, table: &Table, name: &str) -> Result<()> {
        self.wait_for(table)?;
        // Release 0.1 builds under the proper name, which the user may have taken since. No query can be using
        // an invalid index.
        let is_ours =
            name == working_name(table) || self.session.read(|db| db.finds(IS_INVALID, &[name.into()]))?;
        if is_ours {
            self.run_patiently(&drop_sql(name))?;
        } else if self.session.read(|db| existing::relation(db, name))?.is_some() {
            tracing::warn!(
                table = table.sql_name,
                index = name,
                "an interrupted build had this name. It is kept, since it may be yours; if it is not, drop it"
            );
        }
        self.session.write(|db| Catalog::new(db).amend(&table.name, |table| table.unfinished_index = None))
    }

    /// Takes an index out of the catalog, and leaves it to be dropped as unfinished.
    fn retire(&mut self, table: &Table, label: &str, index: &SecondaryIndex) -> Result<()> {
        self.session.write(|db| {
            Catalog::new(db).amend(&table.name, |table| {
                table.indexes.remove(label);
                table.unfinished_index = Some(working_name(table));
            })?;
            if existing::is_as_built(db, table, index)? {
                db.script(&rename_sql(&index.sql_name, &working_name(table)))?;
            }
            Ok(())
        })
    }

    fn build(&mut self, table: &Table, wanted: &Wanted) -> Result<()> {
        let working = working_name(table);
        self.session.write(|db| {
            Catalog::new(db).amend(&table.name, |table| table.unfinished_index = Some(working_name(table)))
        })?;
        self.wait_for(table)?;
        let planned = self.session.read(|db| secondary::free_name(db, table, &wanted.label))?;
        tracing::info!(table = table.sql_name, index = planned, "building index");
        if let Err(error) = self.run_patiently(&create_sql(table, &working, &wanted.definition)) {
            // What it has left behind is dropped as unfinished.
            self.failures.insert(wanted.label.clone(), secondary::as_failure(error)?);
            return Ok(());
        }
        self.session.write(|db| {
            db.lock(Lock::UseTable(&table.name))?;
            // A load or a rebuild may have built it meanwhile. This one then stays unfinished, and is dropped.
            if Catalog::new(db).get(&table.name)?.is_none_or(|now| now.indexes.contains_key(&wanted.label)) {
                return Ok(());
            }
            let name = secondary::free_name(db, table, &wanted.label)?;
            Catalog::new(db).amend(&table.name, |table| {
                table.unfinished_index = None;
                table.indexes.insert(wanted.label.clone(), SecondaryIndex::new(name.clone(), &wanted.items));
            })?;
            db.script(&rename_sql(&working, &name))
        })
    }

    /// Fails as an outage if the table stays locked, where the build itself would wait in silence.
    fn wait_for(&mut self, table: &Table) -> Result<()> {
        let sql = format!("LOCK {} IN SHARE UPDATE EXCLUSIVE MODE", table.quoted());
        self.session.write(|db| db.script(&sql))
    }

    /// Once begun, a build must wait for every older transaction, however long that takes.
    fn run_patiently(&mut self, sql: &str) -> Result<()> {
        self.session.script("SET lock_timeout = 0")?;
        self.session.script(sql)?;
        self.session.script(&format!("SET lock_timeout = {}", self.session.lock_timeout.as_millis()))
    }
}

fn working_name(table: &Table) -> String {
    format!("{RESERVED_PREFIX}_building_{}", table.id)
}

/// To be run outside any transaction. `definition` is what follows the table's name.
pub fn create_sql(table: &Table, name: &str, definition: &str) -> String {
    format!("CREATE INDEX CONCURRENTLY {} ON {} {definition}", quote(name), table.quoted())
}

/// To be run outside any transaction.
pub fn drop_sql(name: &str) -> String {
    format!("DROP INDEX CONCURRENTLY IF EXISTS {}", quote(name))
}

fn rename_sql(name: &str, new_name: &str) -> String {
    format!("ALTER INDEX {} RENAME TO {}", quote(name), quote(new_name))
}

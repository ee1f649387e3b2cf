//! Reads documents out of the tables for a follower, and puts its watches on them.

mod join;
mod keys;
mod read;

use std::collections::BTreeSet;
use std::ops::ControlFlow;

pub use self::join::{Field, Join};
pub use self::read::{Contents, Document};
use super::inspect;
use super::ledger::{Catalog, Outbox, lock_out_first_release};
use super::rows::Lookup;
use super::sql::{Connection, Lock};
use super::table::Table;
use crate::model::{Key, Result};
use crate::policy::follow::{DocumentSpec, Relation};

pub struct Documents<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Documents<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// Finds the tables and columns that documents are made of.
    pub fn join(self, follower: &str, spec: &DocumentSpec) -> Result<Join> {
        Join::of(self.db, follower, spec)
    }

    /// Whether the tables are still as the join found them. Ask this after reading, in a later transaction.
    pub fn is_current(&mut self, join: &Join) -> Result<bool> {
        join.is_current(self.db)
    }

    /// PostgreSQL shows a table as empty to a snapshot from before an `ALTER TABLE` rewrote it. Ask this after reading, in
    /// the same transaction.
    pub fn is_any_rewritten(&mut self, join: &Join) -> Result<bool> {
        let Some(sql) = self.db.dialect().system_catalog().is_rewritten else { return Ok(false) };
        for table in join.tables() {
            if self.db.finds(sql, &[table.sql_name.as_str().into()])? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the table has been made.
    pub fn has_table(self, name: &str) -> Result<bool> {
        Ok(!self.created(&[name.to_owned()])?.is_empty())
    }

    /// The document for each key, or `None` if together they take more than `max_bytes`.
    pub fn read(self, join: &Join, keys: &[Key], max_bytes: usize) -> Result<Option<Vec<Document>>> {
        join.lock(self.db)?;
        read::read(self.db, join, keys, max_bytes)
    }

    /// The next keys of the root table, and where the page ends, or `None` if it is the last.
    pub fn page(self, join: &Join, after: Option<&str>, rows: usize) -> Result<(Vec<Key>, Option<String>)> {
        join.lock(self.db)?;
        let root = join.root();
        let mut found = Vec::new();
        let end = inspect::page(self.db, root, &root.key, after, rows, &mut |values| {
            found.push(keys::canonical(root, values));
            Ok(())
        })?;
        Ok((found, end))
    }

    /// Visits the key of each document that an entry of the outbox concerns. `limit` is for a caller that will stop
    /// after that many.
    pub fn each_concerned(
        self,
        join: &Join,
        role: &str,
        entered: &[Key],
        limit: Option<usize>,
        each: &mut dyn FnMut(Key) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let root = join.root();
        let Some(embedded) = join.embedded().iter().find(|embedded| embedded.name == role) else {
            let own = entered.iter().filter(|key| role.is_empty() && key.values().count() == root.key.len());
            return Ok(own.map(|key| keys::canonical(root, key.values())).try_for_each(each));
        };
        let Some(table) = embedded.table() else { return Ok(ControlFlow::Continue(())) };
        let on = &embedded.on[..];
        if embedded.relation == Relation::Children {
            let links =
                entered.iter().filter_map(|link| keys::carry(link.values(), (table, on), (root, &root.key)));
            return Ok(links.map(|key| keys::canonical(root, key.values())).try_for_each(each));
        }
        join.lock(self.db)?;
        let links: Vec<Key> = entered
            .iter()
            .filter_map(|key| keys::carry(key.values(), (table, &table.key), (root, on)))
            .collect();
        let dependants = Lookup { table: root, by: on, read: &root.key, limit };
        dependants.each(self.db, &links, &mut |_, values| each(keys::canonical(root, values)))
    }

    /// Gives the tables the watches that `spec` needs, takes the follower's off any others, and empties its outbox. It must
    /// go on to read every row. Every write that commits after this tells the outbox.
    pub fn watch_afresh(self, follower: &str, spec: Option<&DocumentSpec>) -> Result<()> {
        let watched = Catalog::new(self.db).watched_by(follower)?.into_iter().map(|table| table.name);
        let wanted = spec.into_iter().flat_map(DocumentSpec::table_names);
        for name in watched.chain(wanted).collect::<BTreeSet<String>>() {
            self.db.lock(Lock::AlterTable(&name))?;
            let Some(mut table) = Catalog::new(self.db).get(&name)?.filter(Table::is_created) else {
                continue;
            };
            table.watches.retain(|watch| watch.follower != follower);
            table.watches.extend(spec.into_iter().flat_map(|spec| spec.watches_of(follower, &name)));
            Catalog::new(self.db).store(&table)?;
        }
        Outbox::new(self.db, follower).clear()?;
        lock_out_first_release(self.db, "a table that is followed")
    }

    /// Those of these tables that have rows and lack the follower's watch, so that its outbox does not speak for them.
    pub fn unwatched(self, follower: &str, tables: &[String]) -> Result<Vec<String>> {
        let mut tables = self.created(tables)?;
        tables.retain(|table| table.watches.iter().all(|watch| watch.follower != follower));
        Ok(tables.into_iter().map(|table| table.name).collect())
    }

    /// The topics that fill these tables.
    pub fn topics(self, tables: &[String]) -> Result<BTreeSet<String>> {
        Ok(self.created(tables)?.iter().flat_map(Table::topics).map(String::from).collect())
    }

    fn created(self, names: &[String]) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for name in names {
            tables.extend(Catalog::new(self.db).get_alone(name)?.filter(Table::is_created));
        }
        Ok(tables)
    }
}

//! `_freshet_tables`: the catalog, which has an entry for each of the user's tables.
//!
//! To change an entry, hold either the exclusive lock on its table, or the shared one and the lock on its
//! notes. Lists come in the byte order of the tables' names, which is the order in which to lock them.

use std::collections::{BTreeMap, BTreeSet};

use super::counters::{Counter, Counters};
use super::json::{all_from_json, to_json};
use super::suspicions::Suspicions;
use super::{history, index_states, own_columns, unarchived};
use crate::index::sql::{Connection, Lock, Row};
use crate::index::table::Table;
use crate::model::{Error, Millis, Offset, Origin, Result, Shape, Suspicion, SuspicionKind, TableId};
use crate::policy::archive::manifest::{EditedTables, TableManifest};
use crate::policy::history::History;
use crate::policy::shaping::RuleBook;

pub struct Catalog<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Catalog<'a> {
    pub(in crate::index) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// The entry as a write needs it, with its history and with the present types of the columns that the user made.
    pub fn get(&mut self, name: &str) -> Result<Option<Table>> {
        let Some(mut table) = self.get_alone(name)? else { return Ok(None) };
        table.history = history::get(self.db, table.id)?;
        own_columns::look_up(self.db, &mut table)?;
        Ok(Some(table))
    }

    /// The entry without its history or its columns' spellings. To store it again would lose the history.
    pub(in crate::index) fn get_alone(&mut self, name: &str) -> Result<Option<Table>> {
        let rows = self.db.query("SELECT state FROM _freshet_tables WHERE name = $1", &[name.into()])?;
        Ok(self.sorted(&rows)?.pop())
    }

    /// Whether some entry has this name, in any case.
    pub(in crate::index) fn has_name_like(&mut self, name: &str) -> Result<bool> {
        self.db.finds("SELECT 1 FROM _freshet_tables WHERE lower(name) = lower($1)", &[name.into()])
    }

    /// For a table that the caller has just seen in the catalog.
    pub fn existing(&mut self, name: &str) -> Result<Table> {
        self.get(name)?
            .ok_or_else(|| Error::outage(format!("table {name} was dropped a moment ago"), "Try again"))
    }

    pub fn all(&mut self) -> Result<Vec<Table>> {
        let rows = self.db.query("SELECT state FROM _freshet_tables", &[])?;
        self.sorted(&rows)
    }

    /// The tables that a topic has filled. The empty name stands for loads.
    pub fn tables_of(&mut self, topic: &str) -> Result<Vec<Table>> {
        // The pattern only spares parsing every entry for each topic. A table that links topics to tables would
        // be faster, but release 0.1 may run beside this one and would add origins without adding links.
        let mut tables = self.matching(&format!("%\"topic\":\"{topic}\"%"))?;
        tables.retain(|table| table.is_filled_by(topic));
        Ok(tables)
    }

    /// The tables that a source table's rows have filled, by way of that same topic.
    pub(in crate::index) fn tables_with(&mut self, origin: &Origin) -> Result<Vec<Table>> {
        // In a LIKE pattern a backslash is an escape on PostgreSQL and not on SQLite, so a wildcard takes its place.
        let source = serde_json::Value::from(origin.source.as_str()).to_string().replace('\\', "_");
        let mut tables = self.matching(&format!("%\"source\":{source}%"))?;
        let is_same = |own: &Origin| {
            own.topic == origin.topic && own.source == origin.source && own.is_journal == origin.is_journal
        };
        tables.retain(|table| table.origins.iter().any(is_same));
        Ok(tables)
    }

    /// The tables that a follower watches. A follower's name has no character that JSON would escape.
    pub(in crate::index) fn watched_by(&mut self, follower: &str) -> Result<Vec<Table>> {
        self.matching(&format!("%\"follower\":\"{follower}\"%"))
    }

    fn matching(&mut self, pattern: &str) -> Result<Vec<Table>> {
        let rows =
            self.db.query("SELECT state FROM _freshet_tables WHERE state LIKE $1", &[pattern.into()])?;
        self.sorted(&rows)
    }

    /// The tables that an operator has edited, each with its history.
    pub fn edited(&mut self) -> Result<EditedTables> {
        let mut edited =
            EditedTables { revision: Counters::new(self.db).get(Counter::Edits)?, tables: Vec::new() };
        for (id, history) in history::with_edits(self.db)? {
            let entry = self.matching(&format!("%\"id\":{id},%"))?.into_iter().find(|table| table.id == id);
            edited.tables.extend(entry.map(|table| Table { history, ..table }.manifest()));
        }
        Ok(edited)
    }

    /// Fails unless these are the rules under which a topic is recorded to fill its tables.
    pub fn check_rules(&mut self, topic: &str, book: &RuleBook) -> Result<()> {
        let mut histories = history::with_rules(self.db)?;
        if histories.is_empty() && !book.any(|rules| !rules.applied.shaping.is_plain()) {
            return Ok(());
        }
        histories.append(&mut history::with_edits(self.db)?);
        for table in self.manifests_of(topic, histories)? {
            table.check_rules(topic, book).map_err(|error| error.at(format!("table {}", table.name)))?;
        }
        Ok(())
    }

    /// Describes each table that a topic has created. One that is not among `histories` is given an empty history.
    fn manifests_of(
        &mut self,
        topic: &str,
        mut histories: BTreeMap<TableId, History>,
    ) -> Result<Vec<TableManifest>> {
        let tables = self.tables_of(topic)?.into_iter().filter(Table::is_created);
        let describe = |table: Table| {
            Table { history: histories.remove(&table.id).unwrap_or_default(), ..table }.manifest()
        };
        Ok(tables.map(describe).collect())
    }

    /// Marks a table, or a column, as suspect. It takes its own locks.
    pub fn suspect(&mut self, name: &str, suspicion: &Suspicion) -> Result<()> {
        self.lock_notes(name)?;
        let id = self.existing(name)?.id;
        Suspicions::new(self.db).raise(id, suspicion)
    }

    pub fn is_suspect(&mut self, name: &str, kind: SuspicionKind) -> Result<bool> {
        let id = self.existing(name)?.id;
        Ok(Suspicions::new(self.db).of(id)?.iter().any(|it| it.kind == kind))
    }

    /// Withdraws the chosen suspicions of a table. It takes its own locks.
    pub fn trust(&mut self, name: &str, is_chosen: impl Fn(&Suspicion) -> bool) -> Result<()> {
        self.lock_notes(name)?;
        let id = self.existing(name)?.id;
        Suspicions::new(self.db).withdraw(id, is_chosen)
    }

    fn lock_notes(&mut self, name: &str) -> Result<()> {
        self.db.lock(Lock::UseTable(name))?;
        self.db.lock(Lock::Notes(name))
    }

    /// The shape of each table that a topic has filled, for a decoder that starts in the middle of the topic.
    pub fn shapes_of(&mut self, topic: &str) -> Result<Vec<Shape>> {
        let histories = history::with_edits(self.db)?;
        let tables = self.manifests_of(topic, histories)?;
        Ok(tables
            .iter()
            .flat_map(TableManifest::shapes)
            .filter(|shape| shape.origin.topic == topic)
            .collect())
    }

    /// From now on, changes from before this time may not be replayed.
    pub fn raise_horizon(&mut self, name: &str, horizon_ms: Millis) -> Result<()> {
        self.amend(name, |table| table.horizon_ms = table.horizon_ms.max(horizon_ms))
    }

    /// Gives a table the suspicions that a manifest has for it. With `drops_others` it has only those afterwards.
    pub fn restore_suspicions(&mut self, described: &TableManifest, drops_others: bool) -> Result<()> {
        let Some(table) = self.get_alone(&described.name)? else { return Ok(()) };
        let mut stored = Suspicions::new(self.db);
        if drops_others {
            stored.clear(table.id)?;
        }
        described.suspicions().try_for_each(|suspicion| stored.raise(table.id, &suspicion))
    }

    /// Records that these tables have had changes that the archive will never hold.
    pub fn mark_unarchived<'n>(&mut self, names: impl IntoIterator<Item = &'n str>) -> Result<()> {
        let names: BTreeSet<&str> = names.into_iter().collect();
        for name in &names {
            self.db.lock(Lock::UseTable(name))?;
        }
        for name in names {
            self.amend(name, |table| table.has_unarchived = true)?;
            if let Some(table) = self.get_alone(name)? {
                unarchived::forget(self.db, table.id)?;
            }
        }
        Ok(())
    }

    /// See [`History::mark_shown`]. It takes its own locks.
    pub fn mark_shown(&mut self, name: &str, first: Offset) -> Result<()> {
        self.amend(name, |table| table.history.mark_shown(first))
    }

    /// Records that the archive now holds the first `columns` of the rows that the table was adopted with.
    pub fn mark_baseline(&mut self, name: &str, columns: usize) -> Result<()> {
        self.amend(name, |table| table.had_rows &= table.columns.len() > columns)
    }

    /// Changes an entry, if there is one, in a way that writers need not stop for. It takes its own locks.
    pub(in crate::index) fn amend(&mut self, name: &str, change: impl FnOnce(&mut Table)) -> Result<()> {
        self.lock_notes(name)?;
        let Some(mut table) = self.get(name)? else { return Ok(()) };
        change(&mut table);
        self.store(&table)
    }

    pub(in crate::index) fn store(&mut self, table: &Table) -> Result<()> {
        let sql = "INSERT INTO _freshet_tables VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
        self.db.execute(sql, &[table.name.as_str().into(), to_json(table)])?;
        history::store(self.db, table.id, &table.history)?;
        own_columns::store_spellings(self.db, table)
    }

    /// Deletes only the entry itself, as when it is about to be stored under another name.
    pub(in crate::index) fn vacate(&mut self, name: &str) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_tables WHERE name = $1", &[name.into()])
    }

    /// Deletes the entry, and what is kept beside it.
    pub(in crate::index) fn delete(&mut self, table: &Table) -> Result<()> {
        history::store(self.db, table.id, &History::default())?;
        own_columns::forget_spellings(self.db, table.id)?;
        Suspicions::new(self.db).clear(table.id)?;
        unarchived::forget(self.db, table.id)?;
        index_states::forget(self.db, table.id)?;
        self.vacate(&table.name)
    }

    /// The database's own `ORDER BY` would follow its collation, which is not the order in which writers lock.
    fn sorted(&self, rows: &[Row]) -> Result<Vec<Table>> {
        let mut tables: Vec<Table> = all_from_json(rows)?;
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        for table in &mut tables {
            table.schema = self.db.schema_for(&table.sql_name);
        }
        Ok(tables)
    }
}

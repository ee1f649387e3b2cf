//! `_freshet_cuts`: the cut that each group stands at, by its transaction topic. The lock on that topic's first
//! partition covers an entry. All but the last two columns are for the index's readers, and are public.

use std::collections::BTreeMap;

use super::catalog::Catalog;
use super::json::{from_json, to_json};
use super::lock_out::lock_out_first_release;
use super::unmigrated;
use crate::index::sql::{Connection, ReadCell};
use crate::model::{Error, Result, Suspicion, SuspicionKind, Value};
use crate::policy::ledger::group::{GroupEntry, Standing};

pub struct Cuts<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Cuts<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    pub fn all(&mut self) -> Result<BTreeMap<String, GroupEntry>> {
        let mut entries = BTreeMap::new();
        let sql = "SELECT topic, is_consistent, state FROM _freshet_cuts";
        for row in unmigrated::query(self.db, "_freshet_cuts", sql, &[])? {
            let entry = GroupEntry { standing: from_json(&row[2])?, is_consistent: row.int(1) == 1 };
            entries.insert(row.text(0).to_owned(), entry);
        }
        Ok(entries)
    }

    /// The transaction topic and the entry of the group that a topic is in.
    pub fn of_member(&mut self, topic: &str) -> Result<Option<(String, GroupEntry)>> {
        Ok(self.all()?.into_iter().find(|(_, entry)| entry.standing.topics.contains_key(topic)))
    }

    /// It fails as `Fenced` unless this is the entry's next revision, or there is no entry and it `is_first`.
    pub fn store(
        &mut self,
        leader: &str,
        standing: &Standing,
        is_consistent: bool,
        is_first: bool,
    ) -> Result<()> {
        let progress = &standing.progress;
        let row = [
            leader.into(),
            progress.position.as_deref().map_or(Value::Null, Value::from),
            progress.source_ms.into(),
            i64::from(is_consistent).into(),
            (standing.revision as i64).into(),
            to_json(standing),
        ];
        let update = "UPDATE _freshet_cuts SET source_position = $2, source_time_ms = nullif($3, 0), is_consistent = $4,
                          revision = $5, state = $6
                      WHERE topic = $1 AND revision = $5 - 1 RETURNING topic";
        if self.db.finds(update, &row)? {
            return Ok(());
        }
        lock_out_first_release(self.db, "whole transactions")?;
        let insert = "INSERT INTO _freshet_cuts VALUES ($1, $2, nullif($3, 0), $4, $5, $6) ON CONFLICT DO NOTHING RETURNING topic";
        if is_first && self.db.finds(insert, &row)? {
            Ok(())
        } else {
            Err(Error::fenced("the group's entry in the ledger has changed since it was read"))
        }
    }

    /// Deletes the entry of each group that a topic has been in, except the group of `leader`. If a group's other
    /// topics go on, it starts anew.
    pub fn leave(&mut self, topic: &str, leader: Option<&str>) -> Result<()> {
        for (other, entry) in self.all()? {
            if Some(&*other) != leader && entry.standing.topics.contains_key(topic) {
                self.db.execute("DELETE FROM _freshet_cuts WHERE topic = $1", &[other.into()])?;
            }
        }
        Ok(())
    }

    /// Shows each table of these topics as suspect, and returns their names.
    pub fn suspect<'t>(
        &mut self,
        topics: impl IntoIterator<Item = &'t String>,
        kind: SuspicionKind,
    ) -> Result<Vec<String>> {
        let mut catalog = Catalog::new(self.db);
        let mut tables = Vec::new();
        for topic in topics {
            tables.extend(catalog.tables_of(topic)?);
        }
        tables.retain(|table| table.is_created() && !table.is_journal());
        for table in &tables {
            catalog.suspect(&table.name, &Suspicion::of_table(kind))?;
        }
        Ok(tables.into_iter().map(|table| table.sql_name).collect())
    }
}

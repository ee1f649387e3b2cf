//! `_freshet_removals`: the updates and deletes of tables with no key, each with the row that it has taken.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::fold::ChangeRef;
use crate::index::ledger::unreadable;
use crate::index::sql::{Connection, ReadCell, Row};
use crate::model::{Millis, Op, Result, TableId, Version};
use crate::policy::shaping::removals::{Occurrence, Removal};

/// A statement lists no more rows or digests than this.
const MAX_LISTED: usize = 200;

/// A hash of a row's values, in hex.
pub type Digest = String;
pub type ByDigest = BTreeMap<Digest, Vec<Removal>>;

/// A change to a table with no key.
pub struct KeylessChange<'a> {
    pub row: ChangeRef<'a>,
    pub id: Vec<u8>,
    pub digest: Digest,
}

/// What [`Removals::delete_old`] has done.
pub struct Deleted {
    /// No removal from before this time is left.
    pub before_ms: Millis,
    pub has_more: bool,
}

/// One table's removals. They are locked with its notes.
pub struct Removals<'a> {
    db: &'a mut dyn Connection,
    table: TableId,
}

impl<'a> Removals<'a> {
    pub fn new(db: &'a mut dyn Connection, table: TableId) -> Self {
        Self { db, table }
    }

    /// The removals that have any of these digests.
    pub fn get(&mut self, digests: &[&Digest]) -> Result<ByDigest> {
        self.select(digests.iter().map(|digest| format!("digest = '{digest}'")))
    }

    /// The removals that have any of these digests, and have taken no row.
    pub fn free(&mut self, digests: &[&Digest]) -> Result<ByDigest> {
        self.select(digests.iter().map(|digest| format!("digest = '{digest}' AND taken_id IS NULL")))
    }

    /// The ids of those changes that have been seen before: deletes that are stored as removals, and rows that a removal
    /// has taken. It may give other ids too.
    pub fn known(&mut self, changes: &[KeylessChange<'_>]) -> Result<HashSet<Vec<u8>>> {
        let found = self.select(changes.iter().map(|KeylessChange { row, id, digest }| {
            let column = if row.op() == Op::Delete { "id" } else { "taken_id" };
            format!("digest = '{digest}' AND {column} = '{}'", hex::encode(id))
        }))?;
        let occurrences =
            found.into_values().flatten().flat_map(|removal| [Some(removal.own), removal.taken]);
        Ok(occurrences.flatten().map(|occurrence| occurrence.id).collect())
    }

    /// The removals that meet any of the conditions. An index must serve each condition.
    fn select(&mut self, conditions: impl Iterator<Item = String>) -> Result<ByDigest> {
        let mut found = ByDigest::new();
        if !self.has_any("true")? {
            return Ok(found);
        }
        let table = self.table;
        for conditions in &conditions.chunks(MAX_LISTED) {
            let any =
                conditions.map(|condition| format!("(table_id = {table} AND {condition})")).join(" OR ");
            let sql = format!(
                "SELECT digest, id, version, taken_id, taken_version FROM _freshet_removals WHERE {any}"
            );
            self.db.stream(&sql, &mut |row| {
                let taken = if row[3].as_text().is_some() { Some(occurrence(&row, 3)?) } else { None };
                found
                    .entry(row.text(0).into())
                    .or_default()
                    .push(Removal { own: occurrence(&row, 1)?, taken });
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// The next digests that any removal has, in order.
    pub fn digests_after(&mut self, after: &str) -> Result<Vec<Digest>> {
        let sql = "SELECT DISTINCT digest FROM _freshet_removals WHERE table_id = $1 AND digest > $2 ORDER BY 1 LIMIT $3";
        let rows = self.db.query(sql, &[self.table.into(), after.into(), (MAX_LISTED as i64).into()])?;
        Ok(rows.iter().map(|row| row.text(0).into()).collect())
    }

    pub fn store(&mut self, removals: &[(&Digest, Removal)]) -> Result<()> {
        let listed =
            |it: &Occurrence| format!("'{}', '{}'", hex::encode(&it.id), hex::encode(it.version.to_bytes()));
        for removals in removals.chunks(MAX_LISTED) {
            let mut rows = removals.iter().map(|(digest, Removal { own, taken })| {
                let taken = taken.as_ref().map_or("NULL, NULL".into(), listed);
                format!(
                    "({}, '{digest}', {}, {}, {taken})",
                    self.table,
                    listed(own),
                    own.version.timestamp_ms
                )
            });
            let sql = format!(
                "INSERT INTO _freshet_removals VALUES {} ON CONFLICT (table_id, digest, id)
                 DO UPDATE SET taken_id = excluded.taken_id, taken_version = excluded.taken_version",
                rows.join(", ")
            );
            self.db.script(&sql)?;
        }
        Ok(())
    }

    pub fn delete(&mut self, digests: &[Digest]) -> Result<()> {
        self.delete_where(&format!("digest IN ('{}')", digests.join("', '")))
    }

    pub fn delete_all(&mut self) -> Result<()> {
        self.delete_where("true")
    }

    /// Whether any from before this time has taken no row.
    pub fn has_free_before(&mut self, time_ms: Millis) -> Result<bool> {
        self.has_any(&format!("timestamp_ms < {time_ms} AND taken_id IS NULL"))
    }

    /// Deletes about `max` of the oldest, if they are from before `horizon_ms`. `None` if there were none.
    pub fn delete_old(&mut self, horizon_ms: Millis, max: usize) -> Result<Option<Deleted>> {
        let sql = "SELECT max(timestamp_ms), count(*) FROM (SELECT timestamp_ms FROM _freshet_removals
                   WHERE table_id = $1 AND timestamp_ms < $2 ORDER BY 1 LIMIT $3) AS oldest";
        let found = self.db.query(sql, &[self.table.into(), horizon_ms.into(), (max as i64).into()])?;
        let Some(oldest) = found.first().filter(|row| row.int(1) > 0) else { return Ok(None) };
        self.delete_where(&format!("timestamp_ms <= {}", oldest.int(0)))?;
        Ok(Some(Deleted { before_ms: oldest.int(0) + 1, has_more: oldest.int(1) == max as i64 }))
    }

    /// The statement is streamed, since `finds` would keep each one that it is given prepared.
    fn has_any(&mut self, condition: &str) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM _freshet_removals WHERE table_id = {} AND {condition} LIMIT 1",
            self.table
        );
        let mut is_found = false;
        self.db.stream(&sql, &mut |_| {
            is_found = true;
            Ok(())
        })?;
        Ok(is_found)
    }

    fn delete_where(&mut self, condition: &str) -> Result<()> {
        self.db
            .script(&format!("DELETE FROM _freshet_removals WHERE table_id = {} AND {condition}", self.table))
    }
}

/// Reads an id from the cell at this position, and a version from the next.
fn occurrence(row: &Row, at: usize) -> Result<Occurrence> {
    let version = hex::decode(row.text(at + 1)).ok().and_then(|bytes| Version::from_bytes(&bytes));
    Ok(Occurrence {
        id: hex::decode(row.text(at)).map_err(unreadable)?,
        version: version.ok_or_else(|| unreadable("a removal has no version"))?,
    })
}

//! `_freshet_lost_topics`: the topics whose entry in `_freshet_topics` was found to be gone.
//!
//! A topic's entry is made before its first table, and Freshet never deletes it. So tables without an entry prove
//! damage, but only until a command or a stored failure makes the entry again. The mark here outlasts that, and
//! only the topic's own reset takes it away.

use std::collections::BTreeSet;

use super::unmigrated;
use crate::index::sql::{Connection, ReadCell};
use crate::model::{Millis, Result};

/// To change a mark, hold its topic's lock.
pub struct LostTopics<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> LostTopics<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// When the topic's entry was found to be gone, if it is marked.
    pub fn found_ms(&mut self, name: &str) -> Result<Option<Millis>> {
        let sql = "SELECT found_ms FROM _freshet_lost_topics WHERE name = $1";
        Ok(self.db.query(sql, &[name.into()])?.first().map(|row| row.int(0)))
    }

    pub(super) fn all(&mut self) -> Result<BTreeSet<String>> {
        let sql = "SELECT name, found_ms FROM _freshet_lost_topics";
        let rows = unmigrated::query(self.db, "_freshet_lost_topics", sql, &[])?;
        Ok(rows.iter().map(|row| row.text(0).to_owned()).collect())
    }

    pub(super) fn mark(&mut self, name: &str, now: Millis) -> Result<()> {
        let sql = "INSERT INTO _freshet_lost_topics VALUES ($1, $2) ON CONFLICT (name) DO NOTHING";
        self.db.execute(sql, &[name.into(), now.into()])
    }

    pub(super) fn unmark(&mut self, name: &str) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_lost_topics WHERE name = $1", &[name.into()])
    }
}

//! `_freshet_controllers` and `_freshet_properties`: who is running, and with what. Each controller writes only its
//! own entries, so there is no lock.

use std::collections::BTreeMap;

use super::json::{from_json, to_json};
use crate::index::sql::{Connection, ReadCell};
use crate::model::{Millis, Result};
use crate::policy::ledger::view::Presence;

pub struct Controllers<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Controllers<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    pub fn all(&mut self) -> Result<BTreeMap<String, Presence>> {
        let rows = self.db.query("SELECT id, state FROM _freshet_controllers", &[])?;
        rows.iter().map(|row| Ok((row.text(0).to_owned(), from_json(&row[1])?))).collect()
    }

    /// Records that a controller is there, or has left, and forgets those last seen before `forget_ms`.
    pub fn store(&mut self, id: &str, presence: &Presence, forget_ms: Millis) -> Result<()> {
        let sql = "INSERT INTO _freshet_controllers VALUES ($1, $2, $3)
                   ON CONFLICT (id) DO UPDATE SET seen_ms = excluded.seen_ms, state = excluded.state";
        self.db.execute(sql, &[id.into(), presence.seen_ms.into(), to_json(presence)])?;
        self.db.execute("DELETE FROM _freshet_controllers WHERE seen_ms < $1", &[forget_ms.into()])
    }

    /// What a controller has reported of its properties. Only one whose presence has a version reports any.
    pub fn properties(&mut self, id: &str) -> Result<Option<String>> {
        let rows =
            self.db.query("SELECT state FROM _freshet_properties WHERE controller = $1", &[id.into()])?;
        Ok(rows.first().map(|row| row.text(0).to_owned()))
    }

    /// Also drops the properties of controllers that have been forgotten.
    pub fn store_properties(&mut self, id: &str, report: &str) -> Result<()> {
        let sql = "INSERT INTO _freshet_properties VALUES ($1, $2)
                   ON CONFLICT (controller) DO UPDATE SET state = excluded.state";
        self.db.execute(sql, &[id.into(), report.into()])?;
        let sql =
            "DELETE FROM _freshet_properties WHERE controller NOT IN (SELECT id FROM _freshet_controllers)";
        self.db.execute(sql, &[])
    }
}

//! `_freshet_followers` and `_freshet_set_aside`: each follower's entry, and the documents that it could not send.
//!
//! To change either, hold the follower's lock.

use std::collections::BTreeMap;

use super::json::{from_json, to_json};
use super::outbox::Outbox;
use super::unmigrated;
use crate::index::sql::{Connection, Lock, ReadCell, Row};
use crate::model::{Key, Result};
use crate::policy::follow::{FollowerEntry, FollowerState, SetAside};

pub struct Followers<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> Followers<'a> {
    pub(in crate::index) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    pub fn all(&mut self) -> Result<BTreeMap<String, FollowerEntry>> {
        let sql = "SELECT state, rebuilds_asked, last_forced, name FROM _freshet_followers";
        let rows = unmigrated::query(self.db, "_freshet_followers", sql, &[])?;
        rows.iter().map(|row| Ok((row.text(3).to_owned(), entry(row)?))).collect()
    }

    pub fn get(&mut self, name: &str) -> Result<Option<FollowerEntry>> {
        let sql = "SELECT state, rebuilds_asked, last_forced FROM _freshet_followers WHERE name = $1";
        self.db.query(sql, &[name.into()])?.first().map(entry).transpose()
    }

    /// With `to_claim`, a frozen owner that holds the lock is put out of the way for the next try.
    pub fn lock(&mut self, name: &str, to_claim: bool) -> Result<Option<FollowerEntry>> {
        self.db.lock(Lock::Follower { name, to_claim })?;
        self.get(name)
    }

    /// `max_keys` is for the writers, who keep the outbox within it.
    pub fn store(&mut self, name: &str, state: &FollowerState, max_keys: i64) -> Result<()> {
        let sql = "INSERT INTO _freshet_followers VALUES ($1, 0, 0, $2, $3)
                   ON CONFLICT (name) DO UPDATE SET max_keys = excluded.max_keys, state = excluded.state";
        self.db.execute(sql, &[name.into(), max_keys.into(), to_json(state)])
    }

    /// It takes the lock itself.
    pub fn ask_for_rebuild(&mut self, name: &str, is_forced: bool) -> Result<()> {
        self.lock(name, false)?;
        let sql = "INSERT INTO _freshet_followers AS f VALUES ($1, 1, 0, 0, '{}')
                   ON CONFLICT (name) DO UPDATE SET rebuilds_asked = f.rebuilds_asked + 1";
        self.db.execute(sql, &[name.into()])?;
        if is_forced {
            let sql = "UPDATE _freshet_followers SET last_forced = rebuilds_asked WHERE name = $1";
            self.db.execute(sql, &[name.into()])?;
        }
        Ok(())
    }

    /// Deletes the entry, the outbox and what is set aside. No table may have its watches any more.
    pub fn delete(&mut self, name: &str) -> Result<()> {
        Outbox::new(self.db, name).clear()?;
        self.forget_set_aside(name)?;
        self.db.execute("DELETE FROM _freshet_followers WHERE name = $1", &[name.into()])
    }

    pub fn set_aside(&mut self, name: &str) -> Result<Vec<SetAside>> {
        let sql = "SELECT key, label, cause FROM _freshet_set_aside WHERE follower = $1 ORDER BY label";
        let document = |row: &Row| SetAside {
            key: Key::from_bytes(row.bytes(0)),
            label: row.text(1).to_owned(),
            cause: row.text(2).to_owned(),
        };
        Ok(self.db.query(sql, &[name.into()])?.iter().map(document).collect())
    }

    pub fn put_aside(&mut self, name: &str, document: &SetAside) -> Result<()> {
        let SetAside { key, label, cause } = document;
        let sql = "INSERT INTO _freshet_set_aside VALUES ($1, $2, $3, $4)
                   ON CONFLICT (follower, label) DO UPDATE SET cause = excluded.cause";
        self.db
            .execute(sql, &[name.into(), label.as_str().into(), key.as_bytes().into(), cause.as_str().into()])
    }

    /// For a document that has been sent after all.
    pub fn take_back(&mut self, name: &str, label: &str) -> Result<()> {
        let sql = "DELETE FROM _freshet_set_aside WHERE follower = $1 AND label = $2";
        self.db.execute(sql, &[name.into(), label.into()])
    }

    pub fn forget_set_aside(&mut self, name: &str) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_set_aside WHERE follower = $1", &[name.into()])
    }
}

fn entry(row: &Row) -> Result<FollowerEntry> {
    Ok(FollowerEntry { state: from_json(&row[0])?, rebuilds_asked: row.int(1), last_forced: row.int(2) })
}

//! `_freshet_topics`: each topic's own ledger, by its name.

use std::collections::BTreeMap;

use super::catalog::Catalog;
use super::json::{from_json, to_json};
use super::lost_topics::LostTopics;
use crate::index::sql::{Connection, Lock, ReadCell};
use crate::model::{Error, Millis, Result, TopicNumber};
use crate::policy::ledger::topic::TopicLedger;

pub struct Topics<'a> {
    db: &'a mut dyn Connection,
}

/// A topic's ledger while its lock is held. Change `ledger`, and give this to [`Topics::store`].
pub struct LockedTopic {
    pub ledger: TopicLedger,
    name: String,
    stored: TopicLedger,
}

impl<'a> Topics<'a> {
    pub(super) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// It takes no lock.
    pub fn get(&mut self, name: &str) -> Result<Option<TopicLedger>> {
        let rows = self.db.query("SELECT state FROM _freshet_topics WHERE name = $1", &[name.into()])?;
        rows.first().map(|row| from_json(&row[0])).transpose()
    }

    /// The topic's ledger, for work that was begun under `number`. It fails as `Fenced` if the topic no longer has
    /// that number: after a failover of the index the number may be another topic's, whose epochs count from the
    /// start again, so epochs alone would not tell. A topic that has no entry yet has no number.
    pub fn under_number(&mut self, name: &str, number: TopicNumber) -> Result<TopicLedger> {
        let topic = self.get(name)?.unwrap_or_default();
        if topic.log != number {
            return Err(Error::fenced("the ledger no longer has the topic under the number that it had"));
        }
        Ok(topic)
    }

    pub fn all(&mut self) -> Result<BTreeMap<String, TopicLedger>> {
        let rows = self.db.query("SELECT name, state FROM _freshet_topics", &[])?;
        rows.iter().map(|row| Ok((row.text(0).to_owned(), from_json(&row[1])?))).collect()
    }

    /// A topic that has no ledger gets the default one. If it has tables all the same, it is marked as lost.
    pub fn lock(&mut self, name: &str, now: Millis) -> Result<LockedTopic> {
        self.db.lock(Lock::Topic(name))?;
        let stored = self.get(name)?;
        if stored.is_none() && !Catalog::new(self.db).tables_of(name)?.is_empty() {
            LostTopics::new(self.db).mark(name, now)?;
        }
        let stored = stored.unwrap_or_default();
        Ok(LockedTopic { ledger: stored.clone(), name: name.to_owned(), stored })
    }

    /// If the ledger has changed, stores it with the next revision. Returns it as it now stands.
    pub fn store(&mut self, topic: LockedTopic) -> Result<TopicLedger> {
        let LockedTopic { mut ledger, name, stored } = topic;
        if ledger != stored {
            ledger.revision = stored.revision + 1;
            let sql = "INSERT INTO _freshet_topics VALUES ($1, $2)
                       ON CONFLICT (name) DO UPDATE SET state = excluded.state";
            self.db.execute(sql, &[name.into(), to_json(&ledger)])?;
        }
        Ok(ledger)
    }
}

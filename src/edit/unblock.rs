//! `freshet topic unblock`.

use std::time::Duration;

use crate::archive::open_ledger;
use crate::config::Config;
use crate::index::Index;
use crate::model::{Error, Result, SuspicionKind};
use crate::telemetry::now_ms;

/// Long enough for a cut that is being written.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Lets the group that `topic` is in apply every transaction so far, complete or not, and clears the group's failure.
/// Returns the group's transaction topic, and the tables that are now suspect.
pub fn unblock(config: &Config, topic: &str) -> Result<(String, Vec<String>)> {
    let mut index = Index::for_command(config).with_lock_timeout(LOCK_TIMEOUT);
    open_ledger(config, &mut index)?;
    let no_group = || {
        let cause = format!("topic {topic} is in no group that a controller has begun to apply");
        Error::conflict(cause, "Name a transaction topic that `freshet status` shows")
    };
    let (leader, _) = index.read(|tx| tx.ledger().cuts().of_member(topic))?.ok_or_else(no_group)?;
    let tables = index.transact(|tx| {
        let mut locked = tx.ledger().topics().lock(&leader, now_ms())?;
        tx.ledger().fence_owners(locked.ledger.log)?;
        locked.ledger.failure = None;
        tx.ledger().topics().store(locked)?;
        let mut standing = tx.ledger().cuts().all()?.remove(&leader).ok_or_else(no_group)?.standing;
        standing.unblock(now_ms());
        let tables =
            tx.ledger().cuts().suspect(standing.topics.keys(), SuspicionKind::TransactionIncomplete)?;
        tx.ledger().cuts().store(&leader, &standing, false, false)?;
        Ok(tables)
    })?;
    Ok((leader, tables))
}

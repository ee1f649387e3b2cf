//! Shuts release 0.1 out of an index, the first time that it needs something which that release would mishandle.

use super::controllers::Controllers;
use super::counters::{Counter, Counters};
use crate::index::sql::Connection;
use crate::model::{Error, Result};
use crate::policy::ledger::view::LEDGER_FORMAT;
use crate::telemetry::now_ms;

/// Release 0.1 looks at the format only when it starts, so this fails as an outage while one of its controllers runs.
/// `reason` names what it would mishandle.
pub fn lock_out_first_release(db: &mut dyn Connection, reason: &str) -> Result<()> {
    if Counters::new(db).get(Counter::Format)? >= LEDGER_FORMAT {
        return Ok(());
    }
    check_first_release_gone(db, reason)?;
    tracing::info!(
        "the ledger now has format {LEDGER_FORMAT}, which earlier releases refuse, because of {reason}"
    );
    Counters::new(db).raise(Counter::Format, LEDGER_FORMAT)
}

/// Fails if a controller of release 0.1 is running. It only reads, so long work can call it before it begins.
pub fn check_first_release_gone(db: &mut dyn Connection, reason: &str) -> Result<()> {
    let now = now_ms();
    let controllers = Controllers::new(db).all()?;
    let older =
        controllers.iter().find(|(_, presence)| presence.is_live(now) && presence.format < LEDGER_FORMAT);
    if let Some((id, _)) = older {
        return Err(Error::outage(
            format!("controller {id} runs an earlier release, which would mishandle {reason}"),
            "Upgrade or stop that controller. This goes on once it has gone",
        ));
    }
    Ok(())
}

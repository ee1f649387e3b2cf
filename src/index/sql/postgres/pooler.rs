//! Finds a pooler in transaction mode before anything is set that its other clients would inherit.
//!
//! Freshet needs sessions of its own, for its settings, its prepared statements and the lock that a concurrent
//! build holds. Nothing in the protocol says whether it has one, but two connections can tell: each must always be
//! answered by the same process of the server, and never by the other's.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;

use super::client::Client;
use super::errors::{POOLER_REMEDY, REACH_REMEDY};
use crate::config::PostgresUrl;
use crate::model::{Error, Result};

const OWN_PATIENCE: Duration = Duration::from_secs(30);
const OTHER_PATIENCE: Duration = Duration::from_secs(1);

/// The URLs that have passed the check, so that a process opens the second connection only once for each.
static PASSED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Opens a second connection to compare `own` with. If that fails, or waits for a place in a full pool, only `own` is
/// checked, and the next connection tries again.
pub fn refuse_transaction_mode(url: &PostgresUrl, own: &Client) -> Result<()> {
    if PASSED.lock().contains(&url.to_string()) {
        return Ok(());
    }
    let ask_own = || own.backend(OWN_PATIENCE).ok_or_else(|| Error::outage("no answer", REACH_REMEDY));
    // The turns are uneven, since a pool that lends its connections in rotation could pass even ones.
    let first = ask_own()?;
    let other = Client::open(url, None).ok();
    let others: Vec<String> = (0..3).map_while(|_| other.as_ref()?.backend(OTHER_PATIENCE)).collect();
    let is_steady = ask_own()? == first && ask_own()? == first && others.iter().all_equal();
    if !is_steady || others.contains(&first) {
        return Err(Error::conflict("it is a pooler in transaction mode", POOLER_REMEDY));
    }
    if !others.is_empty() {
        PASSED.lock().insert(url.to_string());
    }
    Ok(())
}

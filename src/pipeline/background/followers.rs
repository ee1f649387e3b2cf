//! The threads that keep search indexes up to date, one for each, and the thread that samples their lag.

use std::collections::BTreeMap;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use crate::config::{IndexUrl, SearchSettings};
use crate::follow::Owner;
use crate::index::Identity;
use crate::model::{Millis, Result};
use crate::pipeline::shared::Shared;
use crate::search;
use crate::telemetry::metrics::{OUTBOX_KEYS, SEARCH_FAILING, SEARCH_LAG, SET_ASIDE};
use crate::telemetry::now_ms;
use crate::threads;

const INTERVAL: Duration = Duration::from_secs(1);

/// Starts a thread for each search index that the properties have, now or after a reload.
pub fn run(shared: &Shared, identity: &Identity) {
    std::thread::scope(|scope| {
        let mut running: BTreeMap<String, ScopedJoinHandle<'_, ()>> = BTreeMap::new();
        loop {
            running.retain(|_, thread| !thread.is_finished());
            for (name, settings) in shared.config.search_indexes().iter() {
                if running.contains_key(name) {
                    continue;
                }
                let settings = settings.clone();
                let work =
                    move || follow(shared, identity, &settings).unwrap_or_else(|error| shared.fail(error));
                match threads::spawn_scoped(scope, "follower", work) {
                    Ok(thread) => running.extend([(name.clone(), thread)]),
                    Err(error) => shared.fail(error),
                }
            }
            if !shared.pause(INTERVAL / 4) {
                return;
            }
        }
    });
}

/// Until the controller stops, or these are no longer the settings.
fn follow(shared: &Shared, identity: &Identity, settings: &SearchSettings) -> Result<()> {
    let is_alone = matches!(shared.config.settings.index_url, IndexUrl::Sqlite(_));
    let mut follower =
        search::follower(settings, identity, Owner { id: shared.id.clone(), is_alone }, shared.index())?;
    let is_wanted = || shared.config.search_indexes().get(&settings.follower.name) == Some(settings);
    while is_wanted() && shared.pause(follower.step()) {}
    follower.stop();
    Ok(())
}

/// It does no I/O, so it samples whatever the followers, the index and the search server are doing.
pub fn sample_lag(shared: &Shared) {
    let mut wanted_since: BTreeMap<String, Millis> = BTreeMap::new();
    loop {
        let wanted = shared.config.search_indexes();
        for name in wanted.keys() {
            let wanted_ms = *wanted_since.entry(name.clone()).or_insert_with(now_ms);
            let status = shared.view(|view| view.search_status(name, now_ms(), wanted_ms));
            SEARCH_LAG.record([name], status.lag_seconds);
            set_gauges(name, status.outbox_keys, status.set_aside, status.error.is_some());
        }
        for (gone, _) in wanted_since.extract_if(.., |name, _| !wanted.contains_key(name)) {
            set_gauges(&gone, 0, 0, false);
        }
        if !shared.pause(INTERVAL) {
            return;
        }
    }
}

fn set_gauges(name: &str, outbox_keys: i64, set_aside: i64, is_failing: bool) {
    OUTBOX_KEYS.set([name], outbox_keys as f64);
    SET_ASIDE.set([name], set_aside as f64);
    SEARCH_FAILING.set([name], is_failing.into());
}

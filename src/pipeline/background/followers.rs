//! The threads that keep search indexes up to date, one for each.

use std::collections::BTreeMap;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use crate::config::{IndexUrl, SearchSettings};
use crate::follow::Owner;
use crate::index::Identity;
use crate::model::Result;
use crate::pipeline::shared::Shared;
use crate::search;
use crate::threads;

/// How soon a search index that a reload has added gets its thread.
const INTERVAL: Duration = Duration::from_millis(250);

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
                    Ok(thread) => {
                        running.insert(name.clone(), thread);
                    }
                    Err(error) => shared.fail(error),
                }
            }
            if !shared.pause(INTERVAL) {
                return;
            }
        }
    });
}

/// Runs a follower until the controller stops, or a reload changes or removes its settings.
fn follow(shared: &Shared, identity: &Identity, settings: &SearchSettings) -> Result<()> {
    let is_alone = matches!(shared.config.settings.index_url, IndexUrl::Sqlite(_));
    let mut follower =
        search::follower(settings, identity, Owner { id: shared.id.clone(), is_alone }, shared.index())?;
    let is_wanted = || shared.config.search_indexes().get(&settings.follower.name) == Some(settings);
    while is_wanted() && shared.pause(follower.step()) {}
    follower.stop();
    Ok(())
}
